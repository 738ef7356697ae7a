//! `orchctl events replay`, which reads from a cluster or from a backup and changes nothing.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, bail};
use orch_model::{Index, JobKey, Timestamp};
use orch_nomad::history::HistoryExtent;
use orch_replica::History;
use orch_replica::replay::{Change, Fields, Focus, Page, Step};

use crate::client::{ClusterFlags, route};
use crate::output;

/// The longest pause between two records with `--speed`, however long the cluster was idle.
const MAX_PAUSE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Replay {
    /// The first index to replay. With 0, start at the oldest record that is kept
    #[arg(long, default_value_t = 0, value_name = "INDEX")]
    from: u64,
    /// The last index to replay [default: the current end of the log]
    #[arg(long, value_name = "INDEX")]
    to: Option<u64>,
    /// Only this job, with its evals and allocs. Give the job's full ID
    #[arg(long)]
    job: Option<String>,
    /// Wait for Enter before each record. Type q to quit
    #[arg(long)]
    step: bool,
    /// Replay at this multiple of real time, with no pause over 5 seconds [default: no pauses]
    #[arg(long, value_name = "FACTOR", conflicts_with = "step", value_parser = parse_speed)]
    speed: Option<f64>,
    /// Replay a file from `orchctl log backup`, which needs no cluster
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    /// Print each record as one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('x').parse().ok().filter(|&speed| speed > 0.0).ok_or("give a number above 0, such as 10")
}

impl Replay {
    pub fn run(&self, cluster: &ClusterFlags) -> Result<()> {
        if cluster.at.is_some() {
            bail!("--at does not apply to a replay; choose a span with --from and --to");
        }
        if self.to.is_some_and(|to| to < self.from) {
            bail!("--to must be no less than --from");
        }
        let Some(path) = &self.backup else { return self.replay_cluster(cluster) };
        let namespace = cluster.namespace().unwrap_or_else(|| JobKey::DEFAULT_NAMESPACE.to_owned());
        let focus = Focus { namespace: (namespace != "*").then_some(namespace), job: self.job.clone() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.replay_backup(path, focus)).with_context(|| format!("cannot replay {}", path.display()))
    }

    fn replay_cluster(&self, cluster: &ClusterFlags) -> Result<()> {
        let client = cluster.client()?;
        if self.from == 0 {
            warn_if_history_is_trimmed(client.get::<HistoryExtent>(route!["orch", "log"])?.first_index);
        }
        let mut next = Some(Index(self.from));
        let mut to = self.to.map(Index);
        let mut previous_time = None;
        while let Some(from) = next {
            let route = route!["orch", "replay"].with("from", from).with_optional("to", to);
            let page: Page = client.get(route.with_optional("job", self.job.as_ref()))?;
            // The first page fixes the end, so that the replay does not chase a growing log.
            to = Some(page.to);
            next = self.print_page(page, &mut previous_time)?;
        }
        Ok(())
    }

    async fn replay_backup(&self, path: &Path, focus: Focus) -> Result<()> {
        let history = History::open_backup(path).await?;
        let mut from = history.first().await?;
        match self.from {
            0 => warn_if_history_is_trimmed(from),
            chosen => from = Index(chosen),
        }
        let last = history.last().await?;
        let to = self.to.map_or(last, |to| last.min(Index(to)));
        let mut moment = history.moment(from.previous()).await?;
        let mut previous_time = None;
        loop {
            let page;
            (page, moment) = history.replay(moment, to, &focus).await?;
            if self.print_page(page, &mut previous_time)?.is_none() {
                return Ok(());
            }
        }
    }

    /// Returns the index of the next page, or `None` at the end or when the user quits.
    fn print_page(&self, page: Page, previous_time: &mut Option<Timestamp>) -> Result<Option<Index>> {
        for step in page.steps {
            if let Some(previous_time) = previous_time.replace(step.time) {
                if self.step && !user_continues()? {
                    return Ok(None);
                }
                if let Some(speed) = self.speed {
                    let pause = Duration::try_from_secs_f64(step.time.since(previous_time).as_secs_f64() / speed);
                    thread::sleep(pause.unwrap_or(MAX_PAUSE).min(MAX_PAUSE));
                }
            }
            if self.json {
                output::line(&serde_json::to_string(&step)?)?;
            } else {
                print_step(&step)?;
            }
        }
        Ok(page.next)
    }
}

fn warn_if_history_is_trimmed(first: Index) {
    if first > Index(1) {
        output::notice(&format!("history is kept from index {first}, so the replay starts there"));
    }
}

fn user_continues() -> Result<bool> {
    let mut typed = String::new();
    Ok(io::stdin().read_line(&mut typed)? > 0 && typed.trim() != "q")
}

fn print_step(step: &Step) -> Result<()> {
    output::line(&format!("{}  {}  {}", step.index, step.time, step.actor))?;
    for line in step.events.iter().cloned().chain(step.changes.iter().map(describe_change)) {
        output::line(&format!("    {line}"))?;
    }
    Ok(())
}

fn describe_change(Change { kind, id, before, after }: &Change) -> String {
    let id = if kind == "job" { id } else { output::short_id(id) };
    match (before, after) {
        (None, Some(after)) => format!("+ {kind} {id}: {}", join_fields(after)),
        (Some(before), Some(after)) => {
            let mut transitions = Fields::new();
            for name in before.keys().chain(after.keys()) {
                let [old, new] = [before, after].map(|fields| fields.get(name).map_or("none", String::as_str));
                transitions.insert(name.clone(), format!("{old} -> {new}"));
            }
            format!("~ {kind} {id}: {}", join_fields(&transitions))
        }
        (_, None) => format!("- {kind} {id}"),
    }
}

fn join_fields(fields: &Fields) -> String {
    fields.iter().map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
}
