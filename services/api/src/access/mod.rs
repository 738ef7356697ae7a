//! Who may do what, and the secrets that they may see. `docs/operate/security.md` describes it for users.
//!
//! Every route states its [`Need`], which the gate checks before the handler runs. The [`Caller`] is judged again,
//! by the present tokens and policies, when a read looks at the cluster, when a write is decided, and for as long as a
//! stream is open. The first two also check the namespace of the object that the request is about.

mod caller;
pub(crate) mod gate;
pub(crate) mod jobs;
pub(crate) mod policy;
mod rights;
pub(crate) mod variables;
mod visibility;

use std::path::PathBuf;

use orch_model::Index;

pub use self::caller::{Caller, Denial};
pub use self::rights::{Need, Rights};

#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// Whether to ask for tokens even before the log has been bootstrapped. After that they are always asked for.
    pub acl: bool,
    /// Allows one more bootstrap, if the last one was at this index.
    pub reset: Option<Index>,
    /// A file of keys to read. If the log has no key and the file is not there, the first key is made there.
    pub key_file: Option<PathBuf>,
    /// Where all other keys are kept. Without one, they last as long as this service does.
    pub data_dir: Option<PathBuf>,
}
