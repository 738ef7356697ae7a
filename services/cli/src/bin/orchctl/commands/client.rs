//! What `orchctl alloc` and `orchctl node` ask of one node: checks, restarts, signals and metadata.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::client::{Client, Route};
use crate::output::{self, Format, Page, short, text, time_of};
use crate::{input, resolve};

#[derive(clap::Args)]
pub struct Tasks {
    /// The alloc's ID, or the start of it
    alloc: String,
    /// One of its tasks. Without it, all that are running
    task: Option<String>,
}

impl Tasks {
    pub fn restart(self, client: &Client, all_tasks: bool) -> Result<()> {
        let id = self.send(client, "restart", json!({"TaskName": self.task, "AllTasks": all_tasks}))?;
        output::line(&format!("Alloc {} is restarting.", short(&id)))
    }

    pub fn signal(self, client: &Client, signal: &str) -> Result<()> {
        let id = self.send(client, "signal", json!({"Task": self.task, "Signal": signal}))?;
        output::line(&format!("Alloc {} was sent {signal}.", short(&id)))
    }

    fn send(&self, client: &Client, action: &str, body: Value) -> Result<String> {
        let (client, alloc) = resolve::alloc(client, &self.alloc)?;
        // A stop can take longer than a request may.
        client.put::<Value>(Route::new(["client", "allocation", &alloc.id, action]).with("detach", true), &body)?;
        Ok(alloc.id)
    }
}

pub fn show_checks(page: &mut Page, client: &Client, alloc: &str) -> Result<()> {
    let checks: BTreeMap<String, Value> = client.get(Route::new(["client", "allocation", alloc, "checks"]))?;
    let row = |check: &Value| {
        let [service, name, status, output] = ["Service", "Check", "Status", "Output"].map(|key| text(&check[key]));
        let since = time_of(check["Timestamp"].as_i64().unwrap_or(0).saturating_mul(1_000_000_000));
        [service, name, status, since, output]
    };
    let mut rows: Vec<_> = checks.values().map(row).collect();
    rows.sort();
    page.table("Checks", ["Service", "Check", "Status", "Since", "Output"], rows);
    Ok(())
}

#[derive(clap::Args)]
pub struct NodeMeta {
    /// Its name, its ID, or the start of its ID
    node: String,
    /// Keys to set
    #[arg(value_name = "KEY=VALUE", value_parser = input::pair)]
    set: Vec<(String, String)>,
    /// A key to remove, even if the node was started with it
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
    #[command(flatten)]
    format: Format,
}

impl NodeMeta {
    pub fn run(self, client: &Client) -> Result<()> {
        let mut changes: BTreeMap<&str, Option<&str>> = self.unset.iter().map(|key| (key.as_str(), None)).collect();
        changes.extend(self.set.iter().map(|(key, value)| (key.as_str(), Some(value.as_str()))));
        let route = Route::new(["client", "metadata"]).with("node_id", resolve::node(client, &self.node)?.id);
        let meta =
            if changes.is_empty() { client.get_json(route)? } else { client.put(route, &json!({"Meta": changes}))? };
        if self.format.json {
            return output::json(&meta);
        }
        let row = |(key, value): (&String, &Value)| {
            let source = if meta["Dynamic"][key].is_null() { "flag" } else { "request" };
            [key.clone(), text(value), source.to_owned()]
        };
        let mut page = Page::default();
        page.table("", ["Key", "Value", "Set by"], meta["Meta"].as_object().into_iter().flatten().map(row));
        page.print_or("The node has no metadata.")
    }
}
