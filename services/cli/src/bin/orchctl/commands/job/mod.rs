//! `orchctl job`.

mod file;
mod status;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Result, bail};
use file::JobFile;
use serde_json::json;

use super::succeeded;
use crate::client::{Client, Route, Target};
use crate::monitor::{Goal, Wait, say};
use crate::output::{self, Format};
use crate::resolve;
use crate::shapes::{Accepted, Job};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit a job file, and follow the job until it runs
    ///
    /// Exits with 0 when the job runs, 1 when it is invalid or a service's task fails, and 2 when it cannot be placed.
    Run {
        #[command(flatten)]
        file: JobFile,
        /// Print the job as Nomad's API JSON, and submit nothing
        #[arg(long)]
        output: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Check that orch can run all that a job file asks for. It needs no server
    Validate(JobFile),
    /// List the jobs, or show one with its allocs and what it waits for
    Status {
        /// Its ID, or the start of it
        job: Option<String>,
        /// Show its evals too
        #[arg(long)]
        evals: bool,
        #[command(flatten)]
        format: Format,
    },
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
            Self::Run { file, output: true, .. } => output::json(&json!({"Job": file.read()?.job})).map(succeeded),
            Self::Run { file, wait, .. } => run(target, &file, &wait),
            Self::Validate(file) => {
                let checked = file.check(target.namespace())?;
                output::line(&format!("Job {:?} is valid.", checked.key.id())).map(succeeded)
            }
            Self::Status { job: None, format, .. } => status::list(&target.client()?, &format).map(succeeded),
            Self::Status { job: Some(job), evals, format } => {
                status::show(&target.client()?, &job, evals, &format).map(succeeded)
            }
            Self::Stop(stop) => stop.run(&target.client()?),
            Self::Eval { job, force_reschedule, wait } => {
                let (client, Job { id, .. }) = resolve::job(&target.client()?, &job)?;
                let body = json!({"JobID": id, "EvalOptions": {"ForceReschedule": force_reschedule}});
                let accepted: Accepted = client.put(Route::new(["job", &id, "evaluate"]), &body)?;
                wait.follow(&client, client.get(Route::new(["job", &id]))?, &accepted.eval, Goal::Running)
            }
        }
    }
}

fn run(target: &Target, file: &JobFile, wait: &Wait) -> Result<ExitCode> {
    let checked = file.check(target.namespace())?;
    let client = target.client()?.in_namespace(checked.key.namespace());
    let accepted: Accepted = client.put(Route::new(["jobs"]), &json!({"Job": checked.job}))?;
    // The server repeats the file's warnings, which were shown with their lines.
    if !checked.had_warnings {
        output::notice(&accepted.warnings);
    }
    let job: Job = client.get(Route::new(["job", checked.key.id()]))?;
    say(&format!("Job {:?} is registered, at version {}.", job.id, job.version));
    wait.follow(&client, job, &accepted.eval, Goal::Running)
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
