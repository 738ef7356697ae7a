//! The reply to a long request that has `progress=true`.

use orch_model::Name;
use serde::{Deserialize, Serialize};

/// One line of the reply. The last line is a `Result` or an `Error`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all_fields = "PascalCase")]
pub enum ProgressLine<T> {
    Progress {
        stage: Name,
        done: u64,
        total: u64,
    },
    /// What the request returns without `progress`.
    Result(T),
    Error {
        /// The HTTP status that the request fails with without `progress`.
        status: u16,
        message: String,
    },
}
