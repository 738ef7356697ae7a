//! `orchctl node`.

mod drain;
mod meta;
mod status;

use anyhow::Result;
use orch_nomad::node::{Eligibility, EligibilityRequest};

pub use self::drain::DrainFlags;
pub use self::status::print_list;
use super::{scope, stats};
use crate::client::{Client, route};
use crate::list_flags::ListFlags;
use crate::output::{self, Format};
use crate::resolve;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the nodes, or show one with its allocs
    #[command(visible_alias = "list")]
    Status {
        /// The node's name, its ID, or a prefix of its ID
        #[arg(conflicts_with = ListFlags::GROUP)]
        node: Option<String>,
        #[command(flatten)]
        list: ListFlags,
        #[command(flatten)]
        format: Format,
    },
    /// Show the CPU, memory and disk that are in use on a node's host
    Stats(stats::Stats),
    /// Move every alloc off a node, and follow the drain until their processes are gone
    Drain(drain::Drain),
    /// Show or change a node's metadata. Changes survive a restart of the node's agent
    Meta(meta::Meta),
    /// Manage node pools, which jobs use to choose their nodes
    #[command(subcommand)]
    Pool(scope::PoolCommand),
    /// Remove a node that is down and will not come back
    Purge {
        /// The node's name, its ID, or a prefix of its ID
        node: String,
    },
    /// Choose whether a node gets new allocs. Its current allocs keep running
    #[command(group = clap::ArgGroup::new("choice").required(true))]
    Eligibility {
        /// The node's name, its ID, or a prefix of its ID
        node: String,
        /// Allow new allocs on the node
        #[arg(long, group = "choice")]
        enable: bool,
        /// Place no new allocs on the node
        #[arg(long, group = "choice")]
        disable: bool,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Status { node: None, list, format } => print_list(&list.fetch(client, route!["nodes"])?, &format),
            Self::Status { node: Some(node), format, .. } => status::show(client, &node, &format),
            Self::Stats(stats) => stats.show_node(client),
            Self::Drain(drain) => drain.run(client),
            Self::Meta(meta) => meta.run(client),
            Self::Pool(command) => command.run(client),
            Self::Purge { node } => {
                let node = resolve::node(client, &node)?;
                client.put_empty(route!["node", node.id, "purge"])?;
                output::line(&format!("Node {} ({}) is purged.", node.name, node.id.short()))
            }
            Self::Eligibility { node, enable, .. } => {
                let node = resolve::node(client, &node)?;
                let eligibility = Eligibility::from_flag(enable);
                let request = EligibilityRequest { node_id: None, eligibility: Some(eligibility.to_string()) };
                client.put(route!["node", node.id, "eligibility"], &request)?;
                output::line(&format!("Node {} ({}) is {eligibility} for new allocs.", node.name, node.id.short()))
            }
        }
    }
}
