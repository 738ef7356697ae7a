//! `orchctl node`.

use anyhow::Result;
use serde_json::{Value, json};

use super::drain::Drain;
use crate::client::{Client, Route};
use crate::output::{self, Format, Page, short};
use crate::selection::Selection;
use crate::shapes::{self, Alloc, Node};
use crate::{resolve, views};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes, or show one with its allocs
    #[command(visible_alias = "list")]
    Status {
        /// Its name, its ID, or the start of its ID
        #[arg(conflicts_with = Selection::GROUP)]
        node: Option<String>,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        format: Format,
    },
    /// Show the CPU, memory and disk that are in use on a node's host
    Stats(super::usage::Stats),
    /// Move every alloc off a node, and follow that until their processes are gone
    Drain(Drain),
    /// Show or change a node's metadata. Changes outlast a restart of its agent
    Meta(super::client::NodeMeta),
    /// Divide nodes into pools, which jobs choose among
    #[command(subcommand)]
    Pool(super::scope::PoolCommand),
    /// Forget a node that is down for good
    Purge {
        /// Its name, its ID, or the start of its ID
        node: String,
    },
    /// Choose whether a node gets new allocs. Those that it has keep running
    #[command(group = clap::ArgGroup::new("choice").required(true))]
    Eligibility {
        /// Its name, its ID, or the start of its ID
        node: String,
        /// Let it get new allocs
        #[arg(long, group = "choice")]
        enable: bool,
        /// Place nothing new on it
        #[arg(long, group = "choice")]
        disable: bool,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Status { node: None, selection, format } => {
                list(selection.get(client, Route::new(["nodes"]))?, &format)
            }
            Self::Status { node: Some(node), format, .. } => status(client, &node, &format),
            Self::Stats(stats) => stats.of_node(client),
            Self::Drain(drain) => drain.run(client),
            Self::Meta(meta) => meta.run(client),
            Self::Pool(command) => command.run(client),
            Self::Purge { node } => {
                let node = resolve::node(client, &node)?;
                client.put::<Value>(Route::new(["node", &node.id, "purge"]), &json!({}))?;
                output::line(&format!("Node {} ({}) is purged.", node.name, short(&node.id)))
            }
            Self::Eligibility { node, enable, .. } => {
                let node = resolve::node(client, &node)?;
                let eligibility = if enable { "eligible" } else { "ineligible" };
                let body = json!({"NodeID": node.id, "Eligibility": eligibility});
                client.put::<Value>(Route::new(["node", &node.id, "eligibility"]), &body)?;
                output::line(&format!("Node {} ({}) is {eligibility} for new allocs.", node.name, short(&node.id)))
            }
        }
    }
}

pub fn list(nodes: Value, format: &Format) -> Result<()> {
    if format.json {
        return output::json(&nodes);
    }
    let mut nodes: Vec<Node> = shapes::read(nodes)?;
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let row = |node: Node| {
        let id = format.id(&node.id);
        let eligibility = if node.drain { "draining".to_owned() } else { node.scheduling_eligibility };
        [id, node.name, node.datacenter, node.node_pool, node.node_class, eligibility, node.status]
    };
    let mut page = Page::default();
    page.table("", ["ID", "Name", "Datacenter", "Pool", "Class", "Eligibility", "Status"], nodes.into_iter().map(row));
    page.print_or("No nodes. Start one with `orchd node`.")
}

fn status(client: &Client, wanted: &str, format: &Format) -> Result<()> {
    let node = client.get_json(Route::new(["node", &resolve::node(client, wanted)?.id]))?;
    if format.json {
        return output::json(&node);
    }
    let node: Node = shapes::read(node)?;
    let allocs: Vec<Alloc> = client.get(Route::new(["node", &node.id, "allocations"]))?;
    let drivers = node.drivers.iter().filter(|(_, driver)| driver.healthy).map(|(name, _)| name.as_str());
    let mut page = Page::default();
    page.fields(
        "",
        [
            ("ID", node.id.clone()),
            ("Name", node.name.clone()),
            ("Datacenter", node.datacenter.clone()),
            ("Pool", node.node_pool.clone()),
            ("Class", node.node_class.clone()),
            ("Status", views::described(&node.status, &node.status_description)),
            ("Eligibility", node.scheduling_eligibility.clone()),
            (
                "Last drain",
                views::described(
                    &node.last_drain.status,
                    node.last_drain.meta.get("message").map_or("", String::as_str),
                ),
            ),
            ("Drivers", drivers.collect::<Vec<_>>().join(", ")),
        ],
    );
    page.lines("Waiting", node.waiting.iter().map(views::wait));
    page.fields("Allocated", allocated(&node, &allocs));
    views::allocs(&mut page, allocs, format);
    if format.verbose {
        for (title, pairs) in [("Attributes", &node.attributes), ("Meta", &node.meta)] {
            page.fields(title, pairs.iter().map(|(name, value)| (name.as_str(), value.clone())));
        }
    }
    page.print()
}

fn allocated(node: &Node, allocs: &[Alloc]) -> [(&'static str, String); 3] {
    let held = || allocs.iter().filter(|alloc| !alloc.has_ended()).map(|alloc| &alloc.allocated_resources);
    let tasks = || held().flat_map(|resources| resources.tasks.values());
    let total = &node.node_resources;
    [
        ("CPU", format!("{} of {} MHz", tasks().map(|task| task.cpu.mhz).sum::<u64>(), total.cpu.mhz)),
        ("Memory", format!("{} of {} MB", tasks().map(|task| task.memory.mb).sum::<u64>(), total.memory.mb)),
        ("Disk", format!("{} of {} MB", held().map(|held| held.shared.disk_mb).sum::<u64>(), total.disk.mb)),
    ]
}
