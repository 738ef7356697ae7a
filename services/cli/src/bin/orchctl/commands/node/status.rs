//! `orchctl node status`.

use anyhow::Result;
use orch_nomad::alloc::Allocation;
use orch_nomad::node::{LastDrain, Node, NodeDetails};
use orch_nomad::resources::NodeResources;

use crate::client::{Client, Reply, route};
use crate::output::{Format, Sections, row};
use crate::{resolve, views};

pub fn print_list(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let listed: Vec<Node> = reply.parse()?;
    let mut nodes: Vec<_> = listed.iter().collect();
    nodes.sort_by_key(|node| &node.name);
    let rows = nodes.iter().map(|node| {
        let eligibility = if node.drain { "draining".to_owned() } else { node.scheduling_eligibility.to_string() };
        row![format.id(node.id), node.name, node.datacenter, node.node_pool, node.node_class, eligibility, node.status]
    });
    let mut sections = Sections::default();
    sections.table("", ["ID", "Name", "Datacenter", "Pool", "Class", "Eligibility", "Status"], rows);
    sections.print_or("No nodes. Start one with `orchd node`.")
}

pub fn show(client: &Client, name_or_prefix: &str, format: &Format) -> Result<()> {
    let reply = client.get_reply(route!["node", resolve::node(client, name_or_prefix)?.id])?;
    if format.json {
        return reply.print_json();
    }
    let node: Node = reply.parse()?;
    let details: NodeDetails = reply.parse()?;
    let allocs: Vec<Allocation> = client.get(route!["node", node.id, "allocations"])?;
    let drivers: Vec<_> = node.drivers.iter().filter(|(_, info)| info.healthy).map(|(name, _)| name.as_str()).collect();

    let mut sections = Sections::default();
    sections.fields(
        "",
        &[
            ("ID", &node.id),
            ("Name", &node.name),
            ("Datacenter", &node.datacenter),
            ("Pool", &node.node_pool),
            ("Class", &node.node_class),
            ("Status", &views::with_detail(node.status, &node.status_description)),
            ("Eligibility", &node.scheduling_eligibility),
            ("Last drain", &node.last_drain.as_deref().map(describe_drain).unwrap_or_default()),
            ("Drivers", &drivers.join(", ")),
        ],
    );
    sections.lines("Waiting", details.waiting.iter().map(views::wait_line));
    if let Some(capacity) = &node.node_resources {
        add_allocated(&mut sections, capacity, &allocs);
    }
    views::add_allocs(&mut sections, &allocs, format);
    if format.verbose {
        sections.labels("Attributes", &node.attributes.unwrap_or_default());
        sections.labels("Meta", &details.meta);
    }
    sections.print()
}

fn describe_drain(drain: &LastDrain) -> String {
    views::with_detail(drain.status, drain.meta.get("message").map_or("", String::as_str))
}

/// Adds how much of the node's capacity its live allocs hold.
fn add_allocated(sections: &mut Sections, capacity: &NodeResources, allocs: &[Allocation]) {
    let live_allocs = allocs.iter().filter(|alloc| !alloc.has_ended());
    let allocated: Vec<_> = live_allocs.filter_map(|alloc| alloc.allocated_resources.as_ref()).collect();
    let tasks = || allocated.iter().flat_map(|resources| resources.tasks.values());
    let cpu_mhz: u64 = tasks().map(|task| task.cpu.cpu_shares).sum();
    let memory_mb: u64 = tasks().map(|task| task.memory.memory_mb).sum();
    let disk_mb: u64 = allocated.iter().map(|resources| resources.shared.disk_mb).sum();
    sections.fields(
        "Allocated",
        &[
            ("CPU", &format!("{cpu_mhz} of {} MHz", capacity.cpu.cpu_shares)),
            ("Memory", &format!("{memory_mb} of {} MB", capacity.memory.memory_mb)),
            ("Disk", &format!("{disk_mb} of {} MB", capacity.disk.disk_mb)),
        ],
    );
}
