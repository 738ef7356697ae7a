//! `orchctl alloc stats` and `orchctl node stats`.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::client::{Client, Route};
use crate::output::{self, Page};
use crate::resolve;

#[derive(clap::Args)]
pub struct Stats {
    /// Its ID, the start of that, or a node's name
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn whole(number: &Value, unit: &str) -> String {
    format!("{:.0}{unit}", number.as_f64().unwrap_or(0.0))
}

fn mebibytes(bytes: &Value) -> String {
    format!("{:.1} MiB", bytes.as_f64().unwrap_or(0.0) / f64::from(1 << 20))
}

impl Stats {
    pub fn of_alloc(self, client: &Client) -> Result<()> {
        let (client, alloc) = resolve::alloc(client, &self.id)?;
        let stats = client.get_json(Route::new(["client", "allocation", &alloc.id, "stats"]))?;
        if self.json {
            return output::json(&stats);
        }
        let row = |(name, task): (&String, &Value)| {
            let (cpu, memory) = (&task["ResourceUsage"]["CpuStats"], &task["ResourceUsage"]["MemoryStats"]);
            [name.clone(), whole(&cpu["TotalTicks"], " MHz"), whole(&cpu["Percent"], "%"), mebibytes(&memory["RSS"])]
        };
        let mut page = Page::default();
        page.table(
            "",
            ["Task", "CPU", "Of one core", "Memory"],
            stats["Tasks"].as_object().into_iter().flatten().map(row),
        );
        page.print_or("No task of the alloc is running.")
    }

    pub fn of_node(self, client: &Client) -> Result<()> {
        let node = resolve::node(client, &self.id)?;
        let stats = client.get_json(Route::new(["client", "stats"]).with("node_id", node.id))?;
        if self.json {
            return output::json(&stats);
        }
        let share = |of: &Value, total: &str| format!("{} of {}", mebibytes(&of["Used"]), mebibytes(&of[total]));
        let uptime = humantime::format_duration(Duration::from_secs(stats["Uptime"].as_u64().unwrap_or(0)));
        let mut page = Page::default();
        page.fields(
            "",
            [
                ("CPU", whole(&stats["CPUTicksConsumed"], " MHz")),
                ("Memory", share(&stats["Memory"], "Total")),
                ("Disk", share(&stats["AllocDirStats"], "Size")),
                ("Uptime", uptime.to_string()),
            ],
        );
        page.print()
    }
}
