//! The machine that the agent runs on: what it is, what the agent keeps on it, and what tasks see of it.

pub mod confined;
pub mod directories;
pub mod disks;
pub mod files;
pub mod fingerprint;
pub mod fs_util;
pub mod identity;
pub mod inherited;
pub mod logs;
pub mod marks;
pub mod masking;
pub mod memory;
pub mod meta;
pub mod network;
pub mod payload;
pub mod pins;
pub mod pool;
pub mod prestart_record;
pub mod privacy;
pub mod probe;
pub mod task_layout;
pub mod usage;
