//! Access control: who may do what, and which secrets they may see. `docs/operate/security.md` describes it for users.
//!
//! Every route declares its [`Need`], which the middleware in `gate` checks before the handler runs. The [`Caller`] is
//! checked again, against the current tokens and policies, when a read queries the cluster, when a write is decided,
//! and for as long as a stream is open. Reads and writes also check the namespace of the object that the request is
//! about.

pub(crate) mod arguments;
mod caller;
pub(crate) mod gate;
mod identity;
pub(crate) mod jobs;
pub(crate) mod policy;
mod rights;
pub(crate) mod variables;
mod visibility;

use std::path::PathBuf;

use orch_model::Index;

pub use self::caller::{Caller, Denial};
pub(crate) use self::identity::Identity;
pub use self::rights::{Need, Rights};

#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// Whether to require tokens even before the ACLs have been bootstrapped. After a bootstrap they are always
    /// required.
    pub acl: bool,
    /// Allows one more bootstrap, if the last one was at this index.
    pub reset: Option<Index>,
    /// A file to read keys from. If the log has no key and this file does not exist, the first key is created in it.
    pub key_file: Option<PathBuf>,
    /// The directory that stores all other keys, and the audit trail's waiting entries. Without one, they are kept only
    /// in memory.
    pub data_dir: Option<PathBuf>,
}
