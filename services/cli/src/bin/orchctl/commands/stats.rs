//! `orchctl alloc stats` and `orchctl node stats`.

use std::time::Duration;

use anyhow::Result;
use orch_nomad::usage::{AllocStats, HostStats, ResourceUsage};

use crate::client::{Client, route};
use crate::output::{Sections, row};
use crate::resolve;

#[derive(clap::Args)]
pub struct Stats {
    /// An ID or a prefix of it. A node can also be given by its name
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Stats {
    pub fn show_alloc(self, client: &Client) -> Result<()> {
        let (client, alloc) = resolve::alloc(client, &self.id)?;
        let reply = client.get_reply(route!["client", "allocation", alloc.id, "stats"])?;
        if self.json {
            return reply.print_json();
        }
        let stats: AllocStats = reply.parse()?;
        let rows = stats.tasks.iter().map(|(name, task)| {
            let ResourceUsage { cpu_stats: cpu, memory_stats: memory, .. } = &task.resource_usage;
            row![name, megahertz(cpu.total_ticks), format!("{:.0}%", cpu.percent), mebibytes(memory.resident_bytes)]
        });
        let mut sections = Sections::default();
        sections.table("", ["Task", "CPU", "Of one core", "Memory"], rows);
        sections.print_or("No task of the alloc is running.")
    }

    pub fn show_node(self, client: &Client) -> Result<()> {
        let node = resolve::node(client, &self.id)?;
        let reply = client.get_reply(route!["client", "stats"].with("node_id", node.id))?;
        if self.json {
            return reply.print_json();
        }
        let HostStats { cpu_ticks_consumed, memory, alloc_dir_stats: disk, uptime, .. } = reply.parse()?;
        let mut sections = Sections::default();
        sections.fields(
            "",
            &[
                ("CPU", &megahertz(cpu_ticks_consumed)),
                ("Memory", &format!("{} of {}", mebibytes(memory.used), mebibytes(memory.total))),
                ("Disk", &format!("{} of {}", mebibytes(disk.used), mebibytes(disk.size))),
                ("Uptime", &humantime::format_duration(Duration::from_secs(uptime))),
            ],
        );
        sections.print()
    }
}

fn megahertz(value: f64) -> String {
    format!("{value:.0} MHz")
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
