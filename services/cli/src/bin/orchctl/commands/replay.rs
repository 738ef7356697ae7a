//! `orchctl events replay`. It only reads, from a cluster or from a backup.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, bail};
use orch_model::{Index, Timestamp};
use orch_replica::History;
use orch_replica::replay::{Change, Fields, Focus, Page, Step};

use crate::client::{Route, Target};
use crate::output;

/// However long the cluster was idle.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Replay {
    /// The first index to play; 0 is the first that is kept
    #[arg(long, default_value_t = 0, value_name = "INDEX")]
    from: u64,
    /// The last index to play [default: the present end]
    #[arg(long, value_name = "INDEX")]
    to: Option<u64>,
    /// Only this job, with its evals and allocs. Give its whole ID
    #[arg(long)]
    job: Option<String>,
    /// Wait for Enter before each record; q ends it
    #[arg(long)]
    step: bool,
    /// Play at this many times the real speed, with no pause over 5 seconds [default: at once]
    #[arg(long, value_name = "FACTOR", conflicts_with = "step", value_parser = speed)]
    speed: Option<f64>,
    /// Play a file from `orchctl log backup`, with no cluster
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    /// Print each record as one JSON object
    #[arg(long)]
    json: bool,
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('x').parse().ok().filter(|&speed| speed > 0.0).ok_or("give a number above 0, such as 10")
}

impl Replay {
    pub fn run(&self, target: &Target) -> Result<()> {
        if target.at.is_some() {
            bail!("--at does not apply to a replay; choose a span with --from and --to");
        }
        if self.to.is_some_and(|to| to < self.from) {
            bail!("--to must be no less than --from");
        }
        let Some(path) = &self.backup else { return self.play_cluster(target) };
        let namespace = Some(target.namespace().unwrap_or_else(|| "default".to_owned())).filter(|name| name != "*");
        let focus = Focus { namespace, job: self.job.clone() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.play_backup(path, focus)).with_context(|| format!("cannot replay {}", path.display()))
    }

    fn play_cluster(&self, target: &Target) -> Result<()> {
        let client = target.client()?;
        if self.from == 0 {
            let extent = client.get_json(Route::new(["orch", "log"]))?;
            note_start(Index(extent["FirstIndex"].as_u64().unwrap_or_default()));
        }
        let (mut next, mut to, mut clock) = (Some(Index(self.from)), self.to.map(Index), None);
        while let Some(from) = next {
            let route = Route::new(["orch", "replay"]).with("from", from).with_some("to", to);
            let page: Page = client.get(route.with_some("job", self.job.as_ref()))?;
            to = Some(page.to);
            next = self.play(page, &mut clock)?;
        }
        Ok(())
    }

    async fn play_backup(&self, path: &Path, focus: Focus) -> Result<()> {
        let history = History::open_backup(path).await?;
        let (first, last) = (history.first().await?, history.last().await?);
        let from = if self.from == 0 { note_start(first) } else { Index(self.from) };
        let to = self.to.map_or(last, |to| last.min(Index(to)));
        let (mut moment, mut clock) = (history.moment(from.previous()).await?, None);
        loop {
            let page;
            (page, moment) = history.replay(moment, to, &focus).await?;
            if self.play(page, &mut clock)?.is_none() {
                return Ok(());
            }
        }
    }

    /// Returns where to go on, unless that was the end or the user has seen enough.
    fn play(&self, page: Page, clock: &mut Option<Timestamp>) -> Result<Option<Index>> {
        for step in page.steps {
            match (clock.replace(step.time), self.speed) {
                (Some(_), _) if self.step && !wants_more()? => return Ok(None),
                (Some(before), Some(speed)) => {
                    let pause = Duration::try_from_secs_f64(step.time.since(before).as_secs_f64() / speed);
                    thread::sleep(pause.map_or(LONGEST_PAUSE, |pause| pause.min(LONGEST_PAUSE)));
                }
                _ => {}
            }
            let lines = if self.json { vec![serde_json::to_string(&step)?] } else { lines(&step) };
            lines.iter().try_for_each(|line| output::line(line))?;
        }
        Ok(page.next)
    }
}

fn note_start(first: Index) -> Index {
    if first > Index(1) {
        output::notice(&format!("history is kept from index {first}, so the replay starts there"));
    }
    first
}

fn wants_more() -> Result<bool> {
    let mut answer = String::new();
    Ok(io::stdin().read_line(&mut answer)? > 0 && answer.trim() != "q")
}

fn lines(step: &Step) -> Vec<String> {
    let head = format!("{}  {}  {}", step.index, step.time, step.actor);
    let body = step.events.iter().cloned().chain(step.changes.iter().map(change));
    [head].into_iter().chain(body.map(|line| format!("    {line}"))).collect()
}

fn change(Change { kind, id, before, after }: &Change) -> String {
    let id = if kind == "job" { id } else { output::short(id) };
    let listed = |fields: &Fields| fields.iter().map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>();
    match (before, after) {
        (None, Some(after)) => format!("+ {kind} {id}: {}", listed(after).join(", ")),
        (Some(before), Some(after)) => {
            let mut moves = Fields::new();
            for name in before.keys().chain(after.keys()) {
                let [old, new] = [before, after].map(|fields| fields.get(name).map_or("none", String::as_str));
                moves.insert(name.clone(), format!("{old} -> {new}"));
            }
            format!("~ {kind} {id}: {}", listed(&moves).join(", "))
        }
        (_, None) => format!("- {kind} {id}"),
    }
}
