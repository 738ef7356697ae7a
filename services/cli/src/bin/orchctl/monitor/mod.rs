//! Follows a job after a change, and prints its progress until the change has an outcome.
//!
//! Two threads run blocking queries: one on the job's evals and deployments, and one on its allocs. The main thread
//! passes their results to [`progress`] and to [`outcome`].

mod outcome;
mod progress;

use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use orch_model::EvalId;
use orch_nomad::alloc::Allocation;
use orch_nomad::deployment::Deployment;
use orch_nomad::eval::Evaluation;
use orch_nomad::job::Job;

pub use self::outcome::{Goal, TrackedJob};
use self::outcome::{JobSnapshot, Outcome, TrackedChange};
use self::progress::ProgressTracker;
use crate::client::{Client, Route, route, with_retries};
use crate::output;

/// How long an outcome that is not final must stay the same before it is accepted. Without this delay, a task that
/// exits at once would be reported as running.
const SETTLE_TIME: Duration = Duration::from_millis(500);
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(10);

/// The flags of a command that waits for its effect.
#[derive(Default, clap::Args)]
pub struct WaitFlags {
    /// Return once the request is saved, and print its eval's ID
    #[arg(long)]
    detach: bool,
    /// Stop waiting after this long. The request stays in effect [default: 10m, or until a deployment ends]
    #[arg(long, env = "ORCH_TIMEOUT", value_name = "DURATION")]
    timeout: Option<humantime::Duration>,
}

impl WaitFlags {
    /// Follows `eval`, which the server created for a request about `job`.
    pub fn follow(&self, client: &Client, job: TrackedJob, eval: Option<EvalId>, goal: Goal) -> Result<ExitCode> {
        self.follow_change(client, &TrackedChange { job, eval, deployment: None, goal })
    }

    /// With `--detach` this reads nothing, so the token needs no right to read the job.
    pub fn follow_until_running(&self, client: &Client, job_id: &str, eval: Option<EvalId>) -> Result<ExitCode> {
        let job = if self.detach {
            TrackedJob::with_only_id(job_id)
        } else {
            let job: Job = client.get(route!["job", job_id]).context("the request is saved, but cannot be followed")?;
            TrackedJob::new(&job)
        };
        self.follow(client, job, eval, Goal::Running)
    }

    /// `eval` is that of the request that promoted or resumed the deployment, if there was one.
    pub fn follow_deployment(
        &self,
        client: &Client,
        deployment: &Deployment,
        eval: Option<EvalId>,
    ) -> Result<ExitCode> {
        let job = TrackedJob::new(&client.get(route!["job", deployment.job_id])?);
        self.follow_change(client, &TrackedChange { job, eval, deployment: Some(deployment.id), goal: Goal::Deployed })
    }

    fn follow_change(&self, client: &Client, change: &TrackedChange) -> Result<ExitCode> {
        if let Some(eval) = change.eval {
            output::progress(&format!("Evaluation ID: {eval}"));
        }
        if self.detach {
            return Ok(ExitCode::SUCCESS);
        }
        let outcome = self.wait_for_outcome(client, change).with_context(|| {
            format!("the request is saved, but its outcome is not known (see `orchctl job status {}`)", change.job.id)
        })?;
        for line in &outcome.lines {
            output::progress(line);
        }
        Ok(outcome.exit_code.into())
    }

    fn wait_for_outcome(&self, client: &Client, change: &TrackedChange) -> Result<Outcome> {
        let updates = start_watchers(client, &change.job.id, change.goal);
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT.into());
        let mut timeout_start = Instant::now();
        let mut tracker = ProgressTracker::default();
        let mut is_deploying = false;
        let mut scheduling = None;
        let mut allocs = AllocList::default();
        let mut provisional: Option<(Outcome, Instant)> = None;
        loop {
            let time_left = match &provisional {
                Some((_, since)) => SETTLE_TIME.saturating_sub(since.elapsed()),
                None => timeout.saturating_sub(timeout_start.elapsed()),
            };
            let received =
                if time_left.is_zero() { Err(RecvTimeoutError::Timeout) } else { updates.recv_timeout(time_left) };
            let update = match (received, &provisional) {
                (Ok(update), _) => update?,
                (Err(_), Some((outcome, _))) => return Ok(outcome.clone()),
                // A deployment has deadlines of its own, so the default timeout does not apply while one is active.
                (Err(RecvTimeoutError::Timeout), None) if is_deploying && self.timeout.is_none() => {
                    timeout_start = Instant::now();
                    continue;
                }
                (Err(_), None) => bail!("gave up waiting after {timeout}"),
            };
            scheduling = update.scheduling.or(scheduling);
            if update.allocs.index >= allocs.index {
                allocs = update.allocs;
            }
            let Some(Scheduling { evals, deployments }) = &scheduling else { continue };
            let snapshot = JobSnapshot { evals, deployments, allocs: &allocs.rows };
            is_deploying = change.tracked_deployments(snapshot).iter().any(Deployment::is_active);
            for line in tracker.new_lines(change, snapshot) {
                output::progress(&line);
            }
            provisional = match change.outcome(snapshot) {
                Some(outcome) if outcome.is_final => return Ok(outcome),
                Some(outcome) => match provisional {
                    Some((earlier, since)) if earlier.exit_code == outcome.exit_code => Some((outcome, since)),
                    _ => Some((outcome, Instant::now())),
                },
                None => None,
            };
        }
    }
}

/// What a watcher thread has read. The evals are read first and the allocs last, so that the deployments and allocs
/// that a completed eval created are always included.
struct Update {
    /// `None` from the thread that only watches the allocs.
    scheduling: Option<Scheduling>,
    allocs: AllocList,
}

struct Scheduling {
    evals: Vec<Evaluation>,
    deployments: Vec<Deployment>,
}

#[derive(Default)]
struct AllocList {
    rows: Vec<Allocation>,
    index: u64,
}

impl AllocList {
    fn fetch(client: &Client, route: &Route, after_index: u64) -> Result<Self> {
        let reply = client.get_blocking(route.clone(), after_index)?;
        Ok(Self { rows: reply.parse()?, index: reply.index()? })
    }
}

fn start_watchers(client: &Client, job_id: &str, goal: Goal) -> Receiver<Result<Update>> {
    let (sender, updates) = mpsc::sync_channel(0);
    // The lists include the objects of a purged job only with `all`.
    let [evals_route, deployments_route, allocs_route] = ["evaluations", "deployments", "allocations"]
        .map(|list| route!["job", job_id, list].with("all", goal == Goal::Stopped));
    spawn_watcher(sender.clone(), {
        let client = client.clone();
        let allocs_route = allocs_route.clone();
        Box::new(move |index| {
            let evals = client.get_blocking(evals_route.clone(), index)?;
            let scheduling = Scheduling { evals: evals.parse()?, deployments: client.get(deployments_route.clone())? };
            let allocs = AllocList::fetch(&client, &allocs_route, 0)?;
            Ok((Update { scheduling: Some(scheduling), allocs }, evals.index()?))
        })
    });
    let client = client.clone();
    spawn_watcher(
        sender,
        Box::new(move |index| {
            let allocs = AllocList::fetch(&client, &allocs_route, index)?;
            let next_index = allocs.index;
            Ok((Update { scheduling: None, allocs }, next_index))
        }),
    );
    updates
}

/// A blocking query. It takes the index to wait beyond, and returns the index for the next query with its result.
type Query = Box<dyn Fn(u64) -> Result<(Update, u64)> + Send>;

/// The thread ends with the program, or once the receiver of its updates is dropped.
fn spawn_watcher(updates: SyncSender<Result<Update>>, query: Query) {
    thread::spawn(move || {
        let mut index = 0;
        loop {
            let result = with_retries(|| query(index)).map(|(update, next_index)| {
                // A query at index 0 would not block.
                index = next_index.max(1);
                update
            });
            if updates.send(result).is_err() {
                return;
            }
        }
    });
}
