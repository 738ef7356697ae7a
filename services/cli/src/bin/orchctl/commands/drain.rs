//! `orchctl node drain`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::client::{Client, Route};
use crate::monitor::{patiently, say};
use crate::shapes::Node;
use crate::{resolve, views};

/// What holds up a drain can change on another node, which does not wake a query on this one.
const LOOK_AGAIN: &str = "2s";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true), group = clap::ArgGroup::new("limit"))]
pub struct Drain {
    /// Its name, its ID, or the start of its ID
    node: String,
    /// Start a drain, or change the one that is under way
    #[arg(long, group = "action")]
    enable: bool,
    /// Cancel the drain, and let the node get allocs again
    #[arg(long, group = "action", conflicts_with_all = ["limit", "ignore_system", "message"])]
    disable: bool,
    /// Only follow the drain that is under way
    #[arg(long, group = "action", conflicts_with_all = ["limit", "ignore_system", "message", "detach"])]
    monitor: bool,
    /// Stop whatever is left after this long [default: 1h]
    #[arg(long, group = "limit", value_name = "DURATION")]
    deadline: Option<humantime::Duration>,
    /// Wait for as long as it takes
    #[arg(long, group = "limit")]
    no_deadline: bool,
    /// Stop everything at once
    #[arg(long, group = "limit")]
    force: bool,
    /// Leave system and sysbatch jobs running
    #[arg(long)]
    ignore_system: bool,
    /// After --disable, still place nothing new on it
    #[arg(long, conflicts_with_all = ["enable", "monitor"])]
    keep_ineligible: bool,
    /// Why, for those who look at the node later
    #[arg(long, short)]
    message: Option<String>,
    /// Return once the request is saved
    #[arg(long)]
    detach: bool,
    /// Accepted as in Nomad. orchctl does not ask
    #[arg(long)]
    yes: bool,
}

impl Drain {
    pub fn run(self, client: &Client) -> Result<()> {
        let Node { id, name, .. } = resolve::node(client, &self.node)?;
        let set = |body: Value| client.put::<Value>(Route::new(["node", &id, "drain"]), &body);
        if self.disable {
            set(json!({"MarkEligible": !self.keep_ineligible}))?;
            say(&format!("Node {name} is not being drained."));
            return Ok(());
        }
        if self.enable {
            let spec = json!({"Deadline": self.deadline_nanos(), "IgnoreSystemJobs": self.ignore_system});
            set(json!({"DrainSpec": spec, "Meta": self.message.as_ref().map(|message| json!({"message": message}))}))?;
            say(&format!("Node {name} is being drained."));
        }
        if self.detach { Ok(()) } else { follow(client, &id) }
    }

    /// The API takes 0 for none, and a negative one for "at once".
    fn deadline_nanos(&self) -> i64 {
        match self.deadline.map_or(Duration::from_hours(1), Into::into) {
            _ if self.no_deadline => 0,
            length if self.force || length.is_zero() => -1,
            length => length.as_nanos().try_into().unwrap_or(i64::MAX),
        }
    }
}

fn follow(client: &Client, id: &str) -> Result<()> {
    let (mut index, mut said) = (0, BTreeSet::new());
    loop {
        let route = Route::new(["node", id]).with("index", index).with("wait", LOOK_AGAIN);
        let (node, next): (Node, _) = patiently(|| client.get_after(route.clone(), 0))
            .context("the drain goes on, and `orchctl node drain --monitor` follows it again")?;
        match node.last_drain.status.as_str() {
            "draining" => {}
            "complete" => {
                say(&format!(
                    "Node {} is drained. It stays {} for new allocs.",
                    node.name, node.scheduling_eligibility
                ));
                return Ok(());
            }
            "canceled" => bail!("the drain of node {} was cancelled", node.name),
            _ => bail!("node {} is not being drained; start that with --enable", node.name),
        }
        let waits: BTreeSet<_> = node.waiting.iter().map(views::wait).collect();
        waits.difference(&said).for_each(|line| say(&format!("  {line}")));
        (index, said) = (next, waits);
    }
}
