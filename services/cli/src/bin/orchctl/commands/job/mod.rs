//! `orchctl job`.

mod diff;
mod file;
mod launch;
mod plan;
mod restart;
mod status;
mod tag;
mod versions;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use file::JobFile;
pub use plan::PLAN_ERROR;
use serde_json::json;
pub use status::list;
use ureq::http::StatusCode;

use super::deployment::{self, Promotion};
use super::succeeded;
use crate::client::{Client, Route, Target, has_status};
use crate::monitor::{Goal, Wait, say};
use crate::output::{self, Format};
use crate::selection::Selection;
use crate::shapes::{Accepted, Deployment, Job, Summary};
use crate::{resolve, views};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit a job file, and follow the job until it runs and its deployment has ended
    ///
    /// Exits with 0 when the job runs, 1 when it is invalid or its deployment fails, and 2 when it cannot be placed.
    Run {
        #[command(flatten)]
        file: JobFile,
        /// Print the job as Nomad's API JSON, and submit nothing
        #[arg(long)]
        output: bool,
        /// Only if the job is still at this index, which `job plan` prints. With 0, only if it does not exist
        #[arg(long, value_name = "INDEX")]
        check_index: Option<u64>,
        #[command(flatten)]
        preserve: Preserve,
        #[command(flatten)]
        wait: Wait,
    },
    /// Show what running a job file would change, and change nothing
    ///
    /// Exits with 0 when no alloc would start or stop, 1 when one would, and 255 on an error.
    Plan(plan::Plan),
    /// Check that orch can run all that job files ask for. It needs no server
    Validate(file::Validate),
    /// List the jobs, or show one with its allocs and what it waits for
    #[command(visible_alias = "list")]
    Status {
        /// Its ID, or the start of it
        #[arg(conflicts_with = Selection::GROUP)]
        job: Option<String>,
        #[command(flatten)]
        selection: Selection,
        /// Show its evals too
        #[arg(long)]
        evals: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print a job as JSON, with every default filled in
    Inspect {
        /// Its ID, or the start of it
        job: String,
        /// An earlier version
        #[arg(long)]
        version: Option<u64>,
        /// Print the file that it was submitted from, and name its variables on standard error
        #[arg(long)]
        hcl: bool,
    },
    /// Run one of a job's actions inside its task, or list them
    Action(super::exec::Action),
    /// List the versions of a job that are kept
    History(versions::History),
    /// Name a version of a job, to keep it and to come back to it
    #[command(subcommand)]
    Tag(tag::Command),
    /// List a job's deployments
    Deployments {
        /// Its ID, or the start of it
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Accept the canaries of a job's latest deployment
    Promote {
        /// Its ID, or the start of it
        job: String,
        #[command(flatten)]
        promotion: Promotion,
    },
    /// Run an earlier version of a job again
    Revert {
        /// Its ID, or the start of it
        job: String,
        /// A number or a tag that `job history` lists
        version: String,
        #[command(flatten)]
        wait: Wait,
    },
    /// Change the count of a group
    Scale(versions::Scale),
    /// Restart a job's allocs, a few at a time
    Restart(restart::Restart),
    /// Run a stopped job again
    Start {
        /// Its ID, or the start of it
        job: String,
        #[command(flatten)]
        wait: Wait,
    },
    /// Launch a child of a parameterized job, and follow it until it runs
    Dispatch(launch::Dispatch),
    /// Work with periodic jobs
    #[command(subcommand)]
    Periodic(launch::Periodic),
    /// Stop a job, and wait until its processes are gone
    Stop(Stop),
    /// Have the scheduler look at a job again
    Eval {
        /// Its ID, or the start of it
        job: String,
        /// Replace its failed allocs now, whatever their reschedule policy says
        #[arg(long)]
        force_reschedule: bool,
        #[command(flatten)]
        wait: Wait,
    },
}

/// What a job keeps as it is now, whatever its file says.
#[derive(Clone, Copy, clap::Args)]
pub struct Preserve {
    /// Keep the count that each group has now
    #[arg(long)]
    preserve_counts: bool,
    /// Keep the CPU and the memory that each task has now
    #[arg(long)]
    preserve_resources: bool,
}

#[derive(clap::Args)]
pub struct Stop {
    /// Its ID, or the start of it
    job: String,
    /// Also remove it from the list of jobs
    #[arg(long)]
    purge: bool,
    /// Signal its tasks without waiting for their shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// Do not ask before stopping a job that was named by the start of its ID
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    wait: Wait,
}

impl Command {
    pub fn run(self, target: &Target) -> Result<ExitCode> {
        match self {
            Self::Run { file, output: true, .. } => output::json(&json!({"Job": file.read()?.0.job})).map(succeeded),
            Self::Run { file, check_index, preserve, wait, .. } => run(target, &file, check_index, preserve, &wait),
            Self::Plan(plan) => Ok(plan.run(target)),
            Self::Action(action) => action.run(&target.client()?),
            Self::Inspect { job, version, hcl: true } => {
                versions::source(&target.client()?, &job, version).map(succeeded)
            }
            Self::Inspect { job, version, .. } => versions::inspect(&target.client()?, &job, version).map(succeeded),
            Self::History(history) => history.run(&target.client()?).map(succeeded),
            Self::Tag(tag) => tag.run(&target.client()?).map(succeeded),
            Self::Deployments { job, format } => {
                let (client, Job { id, .. }) = resolve::job(&target.client()?, &job)?;
                deployment::list(client.get_json(Route::new(["job", &id, "deployments"]))?, &format).map(succeeded)
            }
            Self::Promote { job, promotion } => {
                let (client, Job { id, .. }) = resolve::job(&target.client()?, &job)?;
                let latest: Option<Deployment> = client.get(Route::new(["job", &id, "deployment"]))?;
                promotion.run(&client, &latest.with_context(|| format!("job {id:?} has no deployment"))?)
            }
            Self::Revert { job, version, wait } => versions::revert(&target.client()?, &job, &version, &wait),
            Self::Scale(scale) => scale.run(&target.client()?),
            Self::Restart(restart) => restart.run(&target.client()?).map(succeeded),
            Self::Start { job, wait } => versions::start(&target.client()?, &job, &wait),
            Self::Validate(files) => files.run(target.namespace()).map(succeeded),
            Self::Status { job: None, selection, format, .. } => {
                list(selection.get(&target.client()?, Route::new(["jobs"]))?, &format).map(succeeded)
            }
            Self::Status { job: Some(job), evals, format, .. } => {
                status::show(&target.client()?, &job, evals, &format).map(succeeded)
            }
            Self::Dispatch(dispatch) => dispatch.run(&target.client()?),
            Self::Periodic(periodic) => periodic.run(&target.client()?),
            Self::Stop(stop) => stop.run(&target.client()?),
            Self::Eval { job, force_reschedule, wait } => {
                let (client, Job { id, .. }) = resolve::job(&target.client()?, &job)?;
                let body = json!({"JobID": id, "EvalOptions": {"ForceReschedule": force_reschedule}});
                let accepted: Accepted = client.put(Route::new(["job", &id, "evaluate"]), &body)?;
                wait.follow_id(&client, &id, &accepted.eval)
            }
        }
    }
}

fn run(target: &Target, file: &JobFile, check_index: Option<u64>, preserve: Preserve, wait: &Wait) -> Result<ExitCode> {
    let checked = file.check(target.namespace())?;
    let client = target.client()?.in_namespace(checked.key.namespace());
    let body = json!({
        "Job": checked.job, "Submission": checked.source,
        "EnforceIndex": check_index.is_some(), "JobModifyIndex": check_index,
        "PreserveCounts": preserve.preserve_counts, "PreserveResources": preserve.preserve_resources,
    });
    let accepted: Accepted = client.put(Route::new(["jobs"]), &body)?;
    // The server repeats the file's warnings, which were shown with their lines.
    let is_news = |line: &&str| !checked.had_warnings || line.contains("source is not kept");
    accepted.warnings.lines().filter(is_news).for_each(output::notice);
    follow_version(&client, checked.key.id(), &accepted, wait)
}

/// Follows a request that has registered a job.
fn follow_version(client: &Client, id: &str, accepted: &Accepted, wait: &Wait) -> Result<ExitCode> {
    let job: Job = match client.get(Route::new(["job", id])) {
        Err(error) if has_status(&error, StatusCode::FORBIDDEN) => {
            say(&format!("Job {id:?} is registered."));
            return wait.follow_id(client, id, &accepted.eval);
        }
        found => found?,
    };
    say(&format!("Job {:?} is registered, at version {}.", job.id, job.version));
    if job.is_parent() {
        let summary: Summary = client.get(Route::new(["job", id, "summary"]))?;
        summary.waiting.iter().for_each(|waiting| say(&format!("It is {}.", views::wait(waiting))));
        return Ok(ExitCode::SUCCESS);
    }
    wait.follow(client, job, &accepted.eval, Goal::Deployed)
}

impl Stop {
    fn run(self, client: &Client) -> Result<ExitCode> {
        let (client, job) = resolve::job(client, &self.job)?;
        if job.id != self.job && !self.yes && !confirm(&format!("Stop job {:?}? [y/N]", job.id))? {
            bail!("job {:?} was not stopped; give its whole ID, or add --yes", job.id);
        }
        let route = Route::new(["job", &job.id]).with("purge", self.purge);
        let accepted: Accepted = client.delete(route.with("no_shutdown_delay", self.no_shutdown_delay))?;
        say(&format!("Job {:?} is {}.", job.id, if self.purge { "purged" } else { "told to stop" }));
        self.wait.follow(&client, job, &accepted.eval, Goal::Stopped)
    }
}

/// With nobody there to ask, the answer is no.
fn confirm(question: &str) -> Result<bool> {
    let mut answer = String::new();
    if io::stdin().is_terminal() {
        output::notice(question);
        io::stdin().read_line(&mut answer)?;
    }
    Ok(matches!(answer.trim(), "y" | "Y" | "yes"))
}
