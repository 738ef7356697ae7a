//! `orchctl whatif`, which asks a cluster or reads a backup, and changes nothing.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use chrono::{DateTime, Utc};
use orch_jobspec::json::{self, Translated};
use orch_model::forecast::{Progress, SubmittedJob};
use orch_model::{Index, JobKey, Name};
use orch_nomad::whatif::{WhatIfChange, WhatIfCounts, WhatIfGroup, WhatIfReply, WhatIfRequest};
use orch_replica::History;
use orch_replica::history::At;
use orch_state::Cluster;
use serde_json::{Map, Value};

use super::block_on;
use super::job::{JobFile, VariableFlags};
use super::node::DrainFlags;
use crate::client::{ClusterFlags, route};
use crate::output::{self, Format, Sections, row};
use crate::progress::with_bar;

/// The most changes that are listed without `--verbose`.
const MAX_CHANGES_SHOWN: usize = 20;
/// The region of a cluster that has no job to tell it from.
const DEFAULT_REGION: &str = "global";

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("scenario").required(true).multiple(true),
    group = clap::ArgGroup::new("of_drain").multiple(true).requires("drain")
        .args(["deadline", "no_deadline", "force", "ignore_system"]),
)]
pub struct WhatIf {
    /// Suppose that this node goes down for good. Give its name, or a prefix of its ID. May be repeated
    #[arg(long, group = "scenario", value_name = "NODE")]
    lose_node: Vec<String>,
    /// Suppose that this node is drained. May be repeated
    #[arg(long, group = "scenario", value_name = "NODE")]
    drain: Vec<String>,
    #[command(flatten)]
    drain_flags: DrainFlags,
    /// Suppose that this many nodes join
    #[arg(long, group = "scenario", value_name = "COUNT")]
    add_nodes: Vec<u32>,
    /// The node that the added ones are copies of [default: one of the commonest shape]
    #[arg(long, requires = "add_nodes", value_name = "NODE")]
    like: Option<String>,
    /// Suppose that this job file is run. May be repeated
    #[arg(long, group = "scenario", value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    run: Vec<PathBuf>,
    #[command(flatten)]
    variables: VariableFlags,
    /// Start from a file from `orchctl log backup`, which needs no cluster
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl WhatIf {
    pub fn run(&self, cluster: &ClusterFlags) -> Result<()> {
        let check = |file: &PathBuf| Ok(JobFile::new(file, &self.variables).check(cluster.namespace())?.job);
        let request = WhatIfRequest {
            lose_nodes: Some(self.lose_node.clone()),
            drain_nodes: Some(self.drain.clone()),
            drain_spec: Some(self.drain_flags.to_spec()),
            add_nodes: Some(self.add_nodes.iter().copied().fold(0, u32::saturating_add)),
            like: self.like.clone(),
            jobs: Some(self.run.iter().map(check).collect::<Result<_>>()?),
        };
        let reply = match &self.backup {
            Some(path) => forecast_from_backup(path, cluster.at.as_deref(), request)?,
            None => {
                // Each job names its own namespace by now, and the answer covers all of them.
                let client = cluster.client()?.in_namespace("*");
                client.query_with_progress(route!["orch", "whatif"], Some(serde_json::to_vec(&request)?))?.parse()?
            }
        };
        if self.format.json { output::json(&serde_json::to_value(reply)?) } else { print(&reply, &self.format) }
    }
}

fn forecast_from_backup(path: &Path, at: Option<&str>, mut request: WhatIfRequest) -> Result<WhatIfReply> {
    with_bar(|meter| {
        meter.begin("reading the backup", 1);
        let cluster = block_on(read_backup(path, at)).with_context(|| format!("cannot read {}", path.display()))?;
        let index = cluster.changes().index;
        let region = cluster.jobs(..).next().map_or(Name::new_static(DEFAULT_REGION), |job| job.spec().region.clone());
        let jobs =
            request.jobs.take().into_iter().flatten().map(|job| to_submitted(job, &region)).collect::<Result<_>>()?;
        let scenario = request.into_scenario(jobs, region);
        let forecast = orch_scheduler_core::forecast(cluster, &scenario, &mut |Progress { stage, done, total }| {
            meter.begin(stage, total);
            meter.set(done);
            ControlFlow::Continue(())
        })?;
        Ok(WhatIfReply::new(index, forecast, &|_| true))
    })
}

/// `at` is an index or a time in RFC 3339. The default is the backup's end.
async fn read_backup(path: &Path, at: Option<&str>) -> Result<Cluster> {
    let history = History::open_backup(path).await?;
    let at = match at {
        None => At::Index(history.last().await?),
        Some(text) => match text.parse() {
            Ok(index) => At::Index(Index(index)),
            Err(_) => {
                let time = text.parse::<DateTime<Utc>>()?;
                anyhow::ensure!(time <= Utc::now(), "{text} is in the future");
                At::Time(time.into())
            }
        },
    };
    Ok(history.view_at(at).await?.cluster)
}

/// A backup does not say which region its api services served, so the job is taken to be for that one.
fn to_submitted(job: Map<String, Value>, region: &Name) -> Result<SubmittedJob> {
    let Translated { key, mut spec, stop, .. } =
        json::to_model(&job.into()).map_err(|_| anyhow!("a job is not valid"))?;
    spec.region = region.clone();
    Ok(SubmittedJob { key, spec, stop })
}

fn print(reply: &WhatIfReply, format: &Format) -> Result<()> {
    let mut sections = Sections::default();
    sections.lines("", reply.summary.iter().cloned());
    let head = ["Group", "Before", "After", "Moved", "Replaced", "Placed", "Stopped", "Lost", "Preempted", "Unplaced"];
    let rows = reply.groups.iter().map(|group| {
        let WhatIfCounts { before, after, moved, replaced, placed, stopped, lost, preempted, unplaced, .. } =
            group.counts;
        row![group_name(group), before, after, moved, replaced, placed, stopped, lost, preempted, unplaced]
    });
    sections.table("", head, rows);
    let notes =
        reply.groups.iter().flat_map(|group| group.notes.iter().map(|note| format!("{}: {note}", group_name(group))));
    sections.lines("", notes);

    let shown = if format.verbose { reply.changes.len() } else { reply.changes.len().min(MAX_CHANGES_SHOWN) };
    let rows = reply.changes[..shown].iter().map(|WhatIfChange { namespace, name, from, to, cause, .. }| {
        row![qualified(namespace, name), from.as_deref().unwrap_or("-"), to.as_deref().unwrap_or("-"), cause]
    });
    sections.table("", ["Alloc", "From", "To", "Why"], rows);
    let omitted = (reply.changes.len() - shown) as u64 + reply.omitted_changes;
    let advice = if shown < reply.changes.len() { "; --verbose shows more" } else { "" };
    sections.lines("", (omitted > 0).then(|| format!("{omitted} more{advice}")));
    sections.print()
}

fn group_name(group: &WhatIfGroup) -> String {
    qualified(&group.namespace, &format!("{}.{}", group.job_id, group.task_group))
}

/// Puts the namespace before a name, unless it is the default.
pub(super) fn qualified(namespace: &str, name: &str) -> String {
    if namespace == JobKey::DEFAULT_NAMESPACE { name.to_owned() } else { format!("{namespace}/{name}") }
}
