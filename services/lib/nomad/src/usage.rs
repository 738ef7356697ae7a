//! The CPU, memory and disk that allocs and hosts are using. Nomad's "ticks" are MHz.

use std::collections::BTreeMap;

use orch_model::Name;
use serde::{Deserialize, Serialize};

/// What an alloc is using, in total and for each running task.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct AllocStats {
    pub resource_usage: ResourceUsage,
    pub tasks: BTreeMap<Name, TaskStats>,
    /// Nanoseconds since 1970.
    pub timestamp: i64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct TaskStats {
    pub resource_usage: ResourceUsage,
    /// Nanoseconds since 1970.
    pub timestamp: i64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ResourceUsage {
    pub cpu_stats: CpuStats,
    /// Always empty.
    #[serde(skip_deserializing)]
    pub device_stats: [(); 0],
    pub memory_stats: MemoryStats,
}

/// CPU use, in percent of one core.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct CpuStats {
    /// Which of Nomad's measurements are present.
    #[serde(skip_deserializing)]
    pub measured: &'static [&'static str],
    pub percent: f64,
    pub system_mode: f64,
    /// MHz.
    pub total_ticks: f64,
    pub user_mode: f64,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct MemoryStats {
    /// Which of Nomad's measurements are present.
    #[serde(skip_deserializing)]
    pub measured: &'static [&'static str],
    #[serde(rename = "RSS")]
    pub resident_bytes: u64,
}

/// What is in use on a node's host.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct HostStats {
    /// The file system that holds the allocs' directories.
    pub alloc_dir_stats: DiskStats,
    #[serde(rename = "CPU")]
    pub cores: Vec<CoreStats>,
    /// MHz.
    #[serde(rename = "CPUTicksConsumed")]
    pub cpu_ticks_consumed: f64,
    /// Always null.
    #[serde(skip_deserializing)]
    pub device_stats: (),
    /// The same file system as in `AllocDirStats`.
    pub disk_stats: [DiskStats; 1],
    pub memory: HostMemoryStats,
    /// Nanoseconds since 1970.
    pub timestamp: i64,
    /// Seconds.
    pub uptime: u64,
}

/// One core's use, in percent.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct CoreStats {
    /// Such as `cpu0`.
    #[serde(rename = "CPU")]
    pub name: Name,
    pub idle: f64,
    pub system: f64,
    pub total_percent: f64,
    /// MHz.
    pub total_ticks: f64,
    pub user: f64,
}

/// The use of a file system. Sizes are in bytes.
#[derive(Clone, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct DiskStats {
    pub available: u64,
    pub device: String,
    pub inodes_used_percent: f64,
    pub mountpoint: String,
    pub size: u64,
    pub used: u64,
    pub used_percent: f64,
}

/// The use of the host's memory, in bytes.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct HostMemoryStats {
    pub available: u64,
    pub free: u64,
    pub total: u64,
    pub used: u64,
}
