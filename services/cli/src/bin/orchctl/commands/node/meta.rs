//! `orchctl node meta`.

use anyhow::Result;
use orch_model::node::MetaChanges;
use orch_nomad::node::{NodeMeta, NodeMetaRequest};

use crate::client::{Client, route};
use crate::output::{Format, Sections, row};
use crate::{input, resolve};

#[derive(clap::Args)]
pub struct Meta {
    /// The node's name, its ID, or a prefix of its ID
    node: String,
    /// The keys to set
    #[arg(value_name = "KEY=VALUE", value_parser = input::parse_pair)]
    set: Vec<(String, String)>,
    /// A key to remove, even if the node was started with it
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    #[command(flatten)]
    format: Format,
}

impl Meta {
    pub fn run(self, client: &Client) -> Result<()> {
        let mut changes: MetaChanges = self.unset.into_iter().map(|key| (key.into(), None)).collect();
        changes.extend(self.set.into_iter().map(|(key, value)| (key.into(), Some(value))));
        let route = route!["client", "metadata"].with("node_id", resolve::node(client, &self.node)?.id);
        let reply = if changes.is_empty() {
            client.get_reply(route)?
        } else {
            client.put(route, &NodeMetaRequest { node_id: None, meta: changes })?
        };
        if self.format.json {
            return reply.print_json();
        }
        let NodeMeta { meta, dynamic, .. } = reply.parse()?;
        let rows = meta.iter().map(|(key, value)| {
            let set_by = if dynamic.get(key).is_some_and(Option::is_some) { "request" } else { "flag" };
            row![key, value, set_by]
        });
        let mut sections = Sections::default();
        sections.table("", ["Key", "Value", "Set by"], rows);
        sections.print_or("The node has no metadata.")
    }
}
