//! Follows a job after a change, and tells what happens until there is an outcome.
//!
//! Two threads hold blocking queries, on the job's evals and deployments and on its allocs. `verdict` decides from what
//! they bring.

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
use crate::output;
use crate::shapes::{Alloc, Deployment, Eval, Job};

/// How long an outcome that the next moment could undo must hold. A task that dies at once is "running" at first.
const SETTLE: Duration = Duration::from_millis(500);
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);
const RETRIES: u32 = 15;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The flags of a command that waits for its effect.
#[derive(Default, clap::Args)]
pub struct Wait {
    /// Return once the request is saved, and print its eval's ID
    #[arg(long)]
    detach: bool,
    /// Stop waiting after this long. The cluster goes on with the request [default: 10m, or until a deployment ends]
    #[arg(long, env = "ORCH_TIMEOUT", value_name = "DURATION")]
    timeout: Option<humantime::Duration>,
}

/// Each list is no older than the one before it, so what a finished eval started or placed is always there.
struct Update {
    plans: Option<(Vec<Eval>, Vec<Deployment>)>,
    allocs: Vec<Alloc>,
    allocs_index: u64,
}

impl Wait {
    /// As [`follow`](Self::follow), until the job runs. With `--detach` it reads nothing, and so needs no right to.
    pub fn follow_id(&self, client: &Client, job: &str, eval: &str) -> Result<ExitCode> {
        let read = || client.get(Route::new(["job", job])).context("the request is saved, but cannot be followed");
        self.follow(client, if self.detach { Job::default() } else { read()? }, eval, Goal::Running)
    }

    /// Follows `eval`, which the server made for `job`.
    pub fn follow(&self, client: &Client, job: Job, eval: &str, goal: Goal) -> Result<ExitCode> {
        self.see_through(client, Change { job, eval: eval.to_owned(), deployment: None, goal })
    }

    /// `eval` is that of the request which steered it, or empty.
    pub fn follow_deployment(&self, client: &Client, deployment: &Deployment, eval: &str) -> Result<ExitCode> {
        let (job, deployment) = (client.get(Route::new(["job", &deployment.job]))?, Some(deployment.id.clone()));
        self.see_through(client, Change { job, eval: eval.to_owned(), deployment, goal: Goal::Deployed })
    }

    fn see_through(&self, client: &Client, change: Change) -> Result<ExitCode> {
        if !change.eval.is_empty() {
            say(&format!("Evaluation ID: {}", change.eval));
        }
        if self.detach {
            return Ok(ExitCode::SUCCESS);
        }
        let outcome = self.watch(client, &change).with_context(|| {
            format!("the request is saved, and `orchctl job status {}` shows how it is going", change.job.id)
        })?;
        outcome.lines.iter().for_each(|line| say(line));
        Ok(outcome.code.into())
    }

    fn watch(&self, client: &Client, change: &Change) -> Result<Outcome> {
        let updates = start_watchers(client, &change.job.id, change.goal);
        let mut started = Instant::now();
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT.into());
        let mut narrator = Narrator::default();
        let mut is_deploying = false;
        let (mut plans, mut allocs, mut allocs_index) = (None, Vec::new(), 0);
        let mut settling: Option<(Outcome, Instant)> = None;
        loop {
            let left = match &settling {
                Some((_, since)) => SETTLE.saturating_sub(since.elapsed()),
                None => timeout.saturating_sub(started.elapsed()),
            };
            let next = if left.is_zero() { Err(RecvTimeoutError::Timeout) } else { updates.recv_timeout(left) };
            let update = match (next, &settling) {
                (Ok(update), _) => update?,
                (Err(_), Some((outcome, _))) => return Ok(outcome.clone()),
                (Err(RecvTimeoutError::Timeout), None) if is_deploying && self.timeout.is_none() => {
                    started = Instant::now();
                    continue;
                }
                (Err(_), None) => bail!("gave up waiting after {timeout}"),
            };
            plans = update.plans.or(plans);
            if update.allocs_index >= allocs_index {
                (allocs, allocs_index) = (update.allocs, update.allocs_index);
            }
            let Some((evals, deployments)) = &plans else { continue };
            is_deploying = change.deployments(evals, deployments).iter().any(Deployment::is_active);
            narrator.news(change, evals, deployments, &allocs).iter().for_each(|line| say(line));
            settling = match change.outcome(evals, deployments, &allocs) {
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
    let [evals, deployments, allocs] = ["evaluations", "deployments", "allocations"]
        .map(|list| Route::new(["job", job, list]).with("all", goal == Goal::Stopped));
    spawn_watcher(sender.clone(), {
        let (client, allocs) = (client.clone(), allocs.clone());
        move |index| {
            let (evals, index) = client.get_after(evals.clone(), index)?;
            let deployments = client.get(deployments.clone())?;
            let (allocs, allocs_index) = client.get_after(allocs.clone(), 0)?;
            Ok((Update { plans: Some((evals, deployments)), allocs, allocs_index }, index))
        }
    });
    let client = client.clone();
    spawn_watcher(sender, move |index| {
        let (allocs, allocs_index) = client.get_after(allocs.clone(), index)?;
        Ok((Update { plans: None, allocs, allocs_index }, allocs_index))
    });
    updates
}

/// The thread ends with the program, or once its updates are no longer taken.
fn spawn_watcher(updates: SyncSender<Result<Update>>, query: impl Fn(u64) -> Result<(Update, u64)> + Send + 'static) {
    thread::spawn(move || {
        let mut index = 0;
        loop {
            let result = patiently(|| query(index)).map(|(update, next)| {
                // A query at index 0 would not block.
                index = next.max(1);
                update
            });
            if updates.send(result).is_err() {
                return;
            }
        }
    });
}

/// Asks again while the server is away, as it is during a restart.
pub fn patiently<T>(read: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..RETRIES {
        match read() {
            Err(error) if client::is_transient(&error) => thread::sleep(RETRY_DELAY),
            result => return result,
        }
    }
    read()
}
