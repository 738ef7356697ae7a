//! How events describe the archive: its blobs, and the catalog that lists them. `orch-log` reads and writes the blobs.

mod blob;
mod catalog;
mod checkpoint;

pub use self::blob::{Blob, BlobName, CompactionAttempt, Digest};
pub use self::catalog::{Base, Catalog, Compacted, Segment};
pub use self::checkpoint::{Checkpoint, ParseCheckpointError, RunningHash};
