//! Converts a node's measurements of what its allocs and its host are using.

use orch_model::node::NodeInfo;
use orch_nomad::usage::{
    AllocStats, CoreStats, CpuStats, DiskStats, HostMemoryStats, HostStats, MemoryStats, ResourceUsage, TaskStats,
};
use orch_rpc::usage::{AllocUsage, CpuShare, HostUsage, TaskUsage};

/// Converts CPU use from percent of one core to MHz.
fn megahertz(cpu: CpuShare, core_mhz: u64) -> f64 {
    cpu.total() / 100.0 * core_mhz as f64
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub fn alloc_stats(AllocUsage { at, core_mhz, tasks }: &AllocUsage) -> AllocStats {
    let timestamp = at.as_nanos();
    let mut total = TaskUsage::default();
    for task in tasks.values() {
        total.cpu.user += task.cpu.user;
        total.cpu.system += task.cpu.system;
        total.resident_bytes = total.resident_bytes.saturating_add(task.resident_bytes);
    }
    let task_stats = |task| TaskStats { resource_usage: resource_usage(task, *core_mhz), timestamp };
    AllocStats {
        resource_usage: resource_usage(&total, *core_mhz),
        tasks: tasks.iter().map(|(name, task)| (name.clone(), task_stats(task))).collect(),
        timestamp,
    }
}

fn resource_usage(&TaskUsage { cpu, resident_bytes }: &TaskUsage, core_mhz: u64) -> ResourceUsage {
    ResourceUsage {
        cpu_stats: CpuStats {
            measured: &["System Mode", "User Mode", "Percent"],
            percent: cpu.total(),
            system_mode: cpu.system,
            total_ticks: megahertz(cpu, core_mhz),
            user_mode: cpu.user,
        },
        device_stats: [],
        memory_stats: MemoryStats { measured: &["RSS"], resident_bytes },
    }
}

pub fn host_stats(node: &NodeInfo, HostUsage { at, uptime, core_mhz, cores, memory, disk }: &HostUsage) -> HostStats {
    let mut core_stats = Vec::new();
    for (name, cpu) in cores {
        core_stats.push(CoreStats {
            name: name.clone(),
            idle: 100.0 - cpu.total(),
            system: cpu.system,
            total_percent: cpu.total(),
            total_ticks: megahertz(*cpu, *core_mhz),
            user: cpu.user,
        });
    }
    let disk_stats = DiskStats {
        available: disk.available_bytes,
        // Nomad's command line shows only the disk whose device this attribute names.
        device: node.attributes.get("unique.storage.volume").cloned().unwrap_or_default(),
        inodes_used_percent: percent(disk.used_inodes, disk.inodes),
        mountpoint: disk.directory.clone(),
        size: disk.total_bytes,
        used: disk.used_bytes,
        used_percent: percent(disk.used_bytes, disk.used_bytes.saturating_add(disk.available_bytes)),
    };
    HostStats {
        alloc_dir_stats: disk_stats.clone(),
        cpu_ticks_consumed: core_stats.iter().map(|core| core.total_ticks).sum(),
        cores: core_stats,
        device_stats: (),
        disk_stats: [disk_stats],
        memory: HostMemoryStats {
            available: memory.available_bytes,
            free: memory.free_bytes,
            total: memory.total_bytes,
            used: memory.total_bytes.saturating_sub(memory.available_bytes),
        },
        timestamp: at.as_nanos(),
        uptime: uptime.as_secs(),
    }
}
