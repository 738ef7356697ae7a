//! The resource usage of tasks and hosts. It is measured on request, and never stored.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

/// The CPU usage during a short sample, in percent of one core.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuShare {
    pub user: f64,
    pub system: f64,
}

impl CpuShare {
    pub fn total(self) -> f64 {
        self.user + self.system
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskUsage {
    pub cpu: CpuShare,
    pub resident_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AllocUsage {
    pub at: Timestamp,
    /// The speed of one of the node's cores.
    pub core_mhz: u64,
    /// The usage of each task that is running.
    pub tasks: BTreeMap<Name, TaskUsage>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HostUsage {
    pub at: Timestamp,
    pub uptime: Duration,
    pub core_mhz: u64,
    /// The usage of each core, by the kernel's name for it, such as `cpu0`.
    pub cores: Vec<(Name, CpuShare)>,
    pub memory: MemoryUsage,
    /// The usage of the file system that holds the allocs' directories.
    pub disk: DiskUsage,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUsage {
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// The free memory, plus the caches that the kernel can reclaim.
    pub available_bytes: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskUsage {
    #[serde(rename = "folder")]
    pub directory: String,
    pub total_bytes: u64,
    pub used_bytes: u64,
    pub available_bytes: u64,
    pub inodes: u64,
    pub used_inodes: u64,
}
