//! Follows a job after a change, and tells what happens until there is an outcome.
//!
//! Two threads hold blocking queries, on the job's evals and on its allocs. `verdict` decides from what they bring.

mod narrator;
mod verdict;

use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use narrator::Narrator;
pub use verdict::Goal;
use verdict::{Change, Outcome};

use crate::client::{self, Client, Route};
use crate::output::{self, short};
use crate::shapes::{Alloc, Eval, Job};

/// How long an outcome that the next moment could undo must hold. A task that dies at once is "running" at first.
const SETTLE: Duration = Duration::from_millis(500);
const RETRIES: u32 = 15;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The flags of a command that waits for its effect.
#[derive(clap::Args)]
pub struct Wait {
    /// Return once the request is saved, and print its eval's ID
    #[arg(long)]
    detach: bool,
    /// Stop waiting after this long. The cluster goes on with the request
    #[arg(long, env = "ORCH_TIMEOUT", default_value = "10m", value_name = "DURATION")]
    timeout: humantime::Duration,
}

/// The allocs are never older than the evals, so what a finished eval placed is always among them.
struct Update {
    evals: Option<Vec<Eval>>,
    allocs: Vec<Alloc>,
    allocs_index: u64,
}

impl Wait {
    /// Follows `eval`, which the server made for `job`.
    pub fn follow(&self, client: &Client, job: Job, eval: &str, goal: Goal) -> Result<ExitCode> {
        if !eval.is_empty() {
            say(&format!("Evaluation ID: {eval}"));
        }
        if self.detach {
            return Ok(ExitCode::SUCCESS);
        }
        let change = Change { job, eval: eval.to_owned(), goal };
        let outcome = self.watch(client, &change).with_context(|| {
            format!("the request is saved, and `orchctl job status {}` shows how it is going", change.job.id)
        })?;
        outcome.lines.iter().for_each(|line| say(line));
        Ok(outcome.code.into())
    }

    fn watch(&self, client: &Client, change: &Change) -> Result<Outcome> {
        let updates = start_watchers(client, &change.job.id, change.goal);
        let started = Instant::now();
        let mut narrator = Narrator::default();
        let (mut evals, mut allocs, mut allocs_index) = (None, Vec::new(), 0);
        let mut settling: Option<(Outcome, Instant)> = None;
        loop {
            let left = match &settling {
                Some((_, since)) => SETTLE.saturating_sub(since.elapsed()),
                None => self.timeout.saturating_sub(started.elapsed()),
            };
            let next = if left.is_zero() { Err(RecvTimeoutError::Timeout) } else { updates.recv_timeout(left) };
            let update = match (next, &settling) {
                (Ok(update), _) => update?,
                (Err(_), Some((outcome, _))) => return Ok(outcome.clone()),
                (Err(_), None) => bail!("gave up on eval {} after {}", short(&change.eval), self.timeout),
            };
            evals = update.evals.or(evals);
            if update.allocs_index >= allocs_index {
                (allocs, allocs_index) = (update.allocs, update.allocs_index);
            }
            let Some(evals) = &evals else { continue };
            narrator.news(change, evals, &allocs).iter().for_each(|line| say(line));
            settling = match change.outcome(evals, &allocs) {
                Some(outcome) if outcome.is_final => return Ok(outcome),
                Some(outcome) => {
                    let same = settling.filter(|(earlier, _)| earlier.code == outcome.code);
                    Some((outcome, same.map_or_else(Instant::now, |(_, since)| since)))
                }
                None => None,
            };
        }
    }
}

/// The exit code must tell the outcome even when nobody reads the progress.
pub fn say(line: &str) {
    let _ = output::line(line);
}

fn start_watchers(client: &Client, job: &str, goal: Goal) -> mpsc::Receiver<Result<Update>> {
    let (sender, updates) = mpsc::sync_channel(0);
    // Only `all` shows what belongs to a job that has been purged.
    let [evals, allocs] =
        ["evaluations", "allocations"].map(|list| Route::new(["job", job, list]).with("all", goal == Goal::Stopped));
    spawn_watcher(sender.clone(), {
        let (client, allocs) = (client.clone(), allocs.clone());
        move |index| {
            let (evals, index) = client.get_after(evals.clone(), index)?;
            let (allocs, allocs_index) = client.get_after(allocs.clone(), 0)?;
            Ok((Update { evals: Some(evals), allocs, allocs_index }, index))
        }
    });
    let client = client.clone();
    spawn_watcher(sender, move |index| {
        let (allocs, allocs_index) = client.get_after(allocs.clone(), index)?;
        Ok((Update { evals: None, allocs, allocs_index }, allocs_index))
    });
    updates
}

/// The thread ends with the program, or once its updates are no longer taken.
fn spawn_watcher(updates: SyncSender<Result<Update>>, query: impl Fn(u64) -> Result<(Update, u64)> + Send + 'static) {
    thread::spawn(move || {
        let (mut index, mut failures) = (0, 0);
        loop {
            let result = match query(index) {
                Ok((update, next)) => {
                    // A query at index 0 would not block.
                    (index, failures) = (next.max(1), 0);
                    Ok(update)
                }
                Err(error) if failures < RETRIES && client::is_transient(&error) => {
                    failures += 1;
                    thread::sleep(RETRY_DELAY);
                    continue;
                }
                Err(error) => Err(error),
            };
            if updates.send(result).is_err() {
                return;
            }
        }
    });
}
