//! What allocs and hosts use. Nomad's "ticks" are megahertz.

use orch_model::node::NodeInfo;
use orch_rpc::usage::{AllocUsage, CpuShare, HostUsage, TaskUsage};
use serde_json::{Map, Value, json};

fn megahertz(cpu: CpuShare, core_mhz: u64) -> f64 {
    cpu.total() / 100.0 * core_mhz as f64
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub fn of_alloc(AllocUsage { at, core_mhz, tasks }: &AllocUsage) -> Value {
    let shape = |&TaskUsage { cpu, resident_bytes }: &TaskUsage| {
        let usage = json!({
            "CpuStats": {
                "Percent": cpu.total(), "UserMode": cpu.user, "SystemMode": cpu.system,
                "TotalTicks": megahertz(cpu, *core_mhz), "Measured": ["System Mode", "User Mode", "Percent"],
            },
            "MemoryStats": {"RSS": resident_bytes, "Measured": ["RSS"]},
            "DeviceStats": [],
        });
        json!({"ResourceUsage": usage, "Timestamp": at.as_nanos()})
    };
    let mut whole = shape(&tasks.values().fold(TaskUsage::default(), |sum, task| TaskUsage {
        cpu: CpuShare { user: sum.cpu.user + task.cpu.user, system: sum.cpu.system + task.cpu.system },
        resident_bytes: sum.resident_bytes.saturating_add(task.resident_bytes),
    }));
    whole["Tasks"] = tasks.iter().map(|(name, task)| (name.to_string(), shape(task))).collect::<Map<_, _>>().into();
    whole
}

pub fn of_host(node: &NodeInfo, HostUsage { at, uptime, core_mhz, cores, memory, disk }: &HostUsage) -> Value {
    let core = |&(ref name, cpu): &(_, CpuShare)| {
        json!({
            "CPU": name, "User": cpu.user, "System": cpu.system, "Idle": 100.0 - cpu.total(),
            "TotalPercent": cpu.total(), "TotalTicks": megahertz(cpu, *core_mhz),
        })
    };
    // Nomad's command line shows only the disk whose device this attribute names.
    let device = node.attributes.get("unique.storage.volume").map_or("", String::as_str);
    let disk = json!({
        "Device": device, "Mountpoint": disk.directory,
        "Size": disk.total_bytes, "Used": disk.used_bytes, "Available": disk.available_bytes,
        "UsedPercent": percent(disk.used_bytes, disk.used_bytes.saturating_add(disk.available_bytes)),
        "InodesUsedPercent": percent(disk.used_inodes, disk.inodes),
    });
    json!({
        "Timestamp": at.as_nanos(),
        "Uptime": uptime.as_secs(),
        "CPU": cores.iter().map(core).collect::<Value>(),
        "CPUTicksConsumed": cores.iter().map(|&(_, cpu)| megahertz(cpu, *core_mhz)).sum::<f64>(),
        "Memory": {
            "Total": memory.total_bytes, "Free": memory.free_bytes, "Available": memory.available_bytes,
            "Used": memory.total_bytes.saturating_sub(memory.available_bytes),
        },
        "AllocDirStats": disk,
        "DiskStats": [disk],
        "DeviceStats": null,
    })
}
