//! The scheduler's configuration.

use orch_model::Index;
use orch_model::eval::Algorithm;
use serde::{Deserialize, Serialize};

use crate::QueryMeta;

/// The scheduler's settings. Only `PreemptionConfig` and `SchedulerAlgorithm` can be changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct SchedulerConfig {
    pub create_index: Index,
    /// Always true.
    pub memory_oversubscription_enabled: bool,
    pub modify_index: Index,
    /// Always false.
    pub pause_eval_broker: bool,
    pub preemption_config: PreemptionConfig,
    /// Always false.
    pub reject_job_registration: bool,
    pub scheduler_algorithm: Algorithm,
}

/// Which types of job may preempt allocs of a lower priority.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct PreemptionConfig {
    #[serde(rename = "BatchSchedulerEnabled")]
    pub batch: bool,
    #[serde(rename = "ServiceSchedulerEnabled")]
    pub service: bool,
    #[serde(rename = "SysBatchSchedulerEnabled")]
    pub sysbatch: bool,
    #[serde(rename = "SystemSchedulerEnabled")]
    pub system: bool,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct SchedulerConfigReply {
    #[serde(flatten, skip_deserializing)]
    pub meta: QueryMeta,
    pub scheduler_config: SchedulerConfig,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct SchedulerUpdateReply {
    pub index: Index,
    pub updated: bool,
}
