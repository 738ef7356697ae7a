//! `orchctl node drain`.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use orch_model::NodeId;
use orch_nomad::node::{DrainRequest, DrainSpec, DrainStatus, Node, NodeDetails};

use crate::client::{Client, route, with_retries};
use crate::{output, resolve, views};

/// The `wait` of the blocking query. It is short because what holds up a drain can change on another node, which does
/// not end a blocking query on this one.
const POLL_WAIT: &str = "2s";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true), group = clap::ArgGroup::new("limit"))]
pub struct Drain {
    /// The node's name, its ID, or a prefix of its ID
    node: String,
    /// Start a drain, or change the one that is under way
    #[arg(long, group = "action")]
    enable: bool,
    /// Cancel the drain, and allow new allocs on the node again
    #[arg(long, group = "action", conflicts_with_all = ["limit", "ignore_system", "message"])]
    disable: bool,
    /// Only follow the drain that is under way
    #[arg(long, group = "action", conflicts_with_all = ["limit", "ignore_system", "message", "detach"])]
    monitor: bool,
    #[command(flatten)]
    flags: DrainFlags,
    /// With --disable, keep the node ineligible for new allocs
    #[arg(long, conflicts_with_all = ["enable", "monitor"])]
    keep_ineligible: bool,
    /// The reason for the drain, which `node status` shows
    #[arg(long, short)]
    message: Option<String>,
    /// Return once the request is saved
    #[arg(long)]
    detach: bool,
    /// Accepted for compatibility with Nomad. orchctl does not ask for confirmation
    #[arg(long)]
    yes: bool,
}

/// The settings of a drain, which `whatif` takes too.
#[derive(clap::Args)]
pub struct DrainFlags {
    /// Stop the allocs that remain after this long [default: 1h]
    #[arg(long, group = "limit", value_name = "DURATION")]
    deadline: Option<humantime::Duration>,
    /// Let the drain take as long as it needs
    #[arg(long, group = "limit")]
    no_deadline: bool,
    /// Stop all of the node's allocs at once
    #[arg(long, group = "limit")]
    force: bool,
    /// Leave system and sysbatch jobs running
    #[arg(long)]
    ignore_system: bool,
}

impl Drain {
    pub fn run(self, client: &Client) -> Result<()> {
        let Node { id, name, .. } = resolve::node(client, &self.node)?;
        if self.disable {
            let request = DrainRequest { mark_eligible: Some(!self.keep_ineligible), ..DrainRequest::default() };
            client.put(route!["node", id, "drain"], &request)?;
            output::progress(&format!("Node {name} is not being drained."));
            return Ok(());
        }
        if self.enable {
            let spec = self.flags.to_spec();
            let meta = self.message.map(|message| [("message".into(), message)].into());
            let request = DrainRequest { drain_spec: Some(spec), meta, ..DrainRequest::default() };
            client.put(route!["node", id, "drain"], &request)?;
            output::progress(&format!("Node {name} is being drained."));
        }
        if self.detach { Ok(()) } else { follow_drain(client, id) }
    }
}

impl DrainFlags {
    pub fn to_spec(&self) -> DrainSpec {
        DrainSpec { deadline: Some(self.deadline_nanos()), ignore_system_jobs: Some(self.ignore_system) }
    }

    /// The API takes 0 for no deadline, and a negative value for "at once".
    fn deadline_nanos(&self) -> i64 {
        let deadline = self.deadline.map_or(DrainSpec::DEFAULT_TIME, Into::into);
        if self.no_deadline {
            0
        } else if self.force || deadline.is_zero() {
            -1
        } else {
            deadline.as_nanos().try_into().unwrap_or(i64::MAX)
        }
    }
}

fn follow_drain(client: &Client, id: NodeId) -> Result<()> {
    let mut index = 0;
    let mut previous_waits = BTreeSet::new();
    loop {
        let route = route!["node", id].with("index", index).with("wait", POLL_WAIT);
        let reply = with_retries(|| client.get_reply(route.clone()))
            .context("the drain goes on, and `orchctl node drain --monitor` follows it again")?;
        let Node { name, last_drain, scheduling_eligibility, .. } = reply.parse()?;
        match last_drain.map(|drain| drain.status) {
            Some(DrainStatus::Draining) => {}
            Some(DrainStatus::Complete) => {
                output::progress(&format!("Node {name} is drained. It stays {scheduling_eligibility} for new allocs."));
                return Ok(());
            }
            Some(DrainStatus::Canceled) => bail!("the drain of node {name} was cancelled"),
            None => bail!("node {name} is not being drained; start that with --enable"),
        }
        let waits: BTreeSet<_> = reply.parse::<NodeDetails>()?.waiting.iter().map(views::wait_line).collect();
        for line in waits.difference(&previous_waits) {
            output::progress(&format!("  {line}"));
        }
        previous_waits = waits;
        index = reply.index()?;
    }
}
