//! `orchctl job`.

mod action;
pub mod diff;
mod file;
mod launch;
mod plan;
mod restart;
mod run;
mod status;
mod stop;
mod tag;
mod versions;

use std::process::ExitCode;

use anyhow::{Context, Result};
use orch_nomad::deployment::Deployment;
use orch_nomad::job::{EvalOptions, EvaluateRequest, JobWriteReply};

pub use self::file::{JobFile, VariableFlags};
pub use self::plan::PLAN_ERROR;
pub use self::status::print_list;
use super::deployment::{self, Promotion};
use super::exit_success;
use crate::client::{Client, ClusterFlags, route};
use crate::list_flags::ListFlags;
use crate::monitor::WaitFlags;
use crate::output::Format;
use crate::resolve;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit a job file, and follow the job until it is running and its deployment has ended
    ///
    /// Exits with 0 when the job runs, 1 when it is invalid or its deployment fails, and 2 when it cannot be placed.
    Run(run::Run),
    /// Show what running a job file would change, without changing anything
    ///
    /// Exits with 0 when no alloc would start or stop, 1 when one would, and 255 on an error.
    Plan(plan::Plan),
    /// Check that job files are valid and that orch supports all that they use. This needs no server
    Validate(file::Validate),
    /// List the jobs, or show one with its allocs and what it is waiting for
    #[command(visible_alias = "list")]
    Status {
        /// The job's ID, or a prefix of it
        #[arg(conflicts_with = ListFlags::GROUP)]
        job: Option<String>,
        #[command(flatten)]
        list: ListFlags,
        /// Show the job's evals too
        #[arg(long)]
        evals: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print a job as JSON, with every default filled in
    Inspect(versions::Inspect),
    /// Run one of a job's actions inside its task, or list the actions
    Action(action::Action),
    /// List the versions of a job that are kept
    History(versions::History),
    /// Tag a version of a job, so that it is kept and can be reverted to by name
    #[command(subcommand)]
    Tag(tag::Command),
    /// List a job's deployments
    Deployments {
        /// The job's ID, or a prefix of it
        job: String,
        #[command(flatten)]
        format: Format,
    },
    /// Promote the canaries of a job's latest deployment
    Promote {
        /// The job's ID, or a prefix of it
        job: String,
        #[command(flatten)]
        promotion: Promotion,
    },
    /// Run an earlier version of a job again
    Revert {
        /// The job's ID, or a prefix of it
        job: String,
        /// A version number or a tag that `job history` lists
        version: String,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Change the count of a task group
    Scale(versions::Scale),
    /// Restart a job's allocs in batches
    Restart(restart::Restart),
    /// Run a stopped job again
    Start {
        /// The job's ID, or a prefix of it
        job: String,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Launch a child of a parameterized job, and follow it until it is running
    Dispatch(launch::Dispatch),
    /// Work with periodic jobs
    #[command(subcommand)]
    Periodic(launch::Periodic),
    /// Stop a job, and wait until its processes are gone
    Stop(stop::Stop),
    /// Create an eval, so that the scheduler reconciles a job again
    Eval {
        /// The job's ID, or a prefix of it
        job: String,
        /// Replace the job's failed allocs now, whatever their reschedule policy says
        #[arg(long)]
        force_reschedule: bool,
        #[command(flatten)]
        wait: WaitFlags,
    },
}

impl Command {
    pub fn run(self, cluster: &ClusterFlags) -> Result<ExitCode> {
        match self {
            Self::Run(run) => run.run(cluster),
            Self::Plan(plan) => Ok(plan.run(cluster)),
            Self::Validate(files) => files.run(cluster.namespace()).map(exit_success),
            Self::Status { job: None, list, format, .. } => {
                print_list(&list.fetch(&cluster.client()?, route!["jobs"])?, &format).map(exit_success)
            }
            Self::Status { job: Some(job), evals, format, .. } => {
                status::show(&cluster.client()?, &job, evals, &format).map(exit_success)
            }
            Self::Inspect(inspect) => inspect.run(&cluster.client()?).map(exit_success),
            Self::Action(action) => action.run(&cluster.client()?),
            Self::History(history) => history.run(&cluster.client()?).map(exit_success),
            Self::Tag(tag) => tag.run(&cluster.client()?).map(exit_success),
            Self::Deployments { job, format } => {
                let (client, id) = resolve::job(&cluster.client()?, &job)?;
                deployment::print_list(&client.get_reply(route!["job", id, "deployments"])?, &format).map(exit_success)
            }
            Self::Promote { job, promotion } => {
                let (client, id) = resolve::job(&cluster.client()?, &job)?;
                let latest: Option<Deployment> = client.get(route!["job", id, "deployment"])?;
                promotion.run(&client, &latest.with_context(|| format!("job {id:?} has no deployment"))?)
            }
            Self::Revert { job, version, wait } => versions::revert(&cluster.client()?, &job, &version, &wait),
            Self::Scale(scale) => scale.run(&cluster.client()?),
            Self::Restart(restart) => restart.run(&cluster.client()?).map(exit_success),
            Self::Start { job, wait } => versions::start(&cluster.client()?, &job, &wait),
            Self::Dispatch(dispatch) => dispatch.run(&cluster.client()?),
            Self::Periodic(periodic) => periodic.run(&cluster.client()?),
            Self::Stop(stop) => stop.run(&cluster.client()?),
            Self::Eval { job, force_reschedule, wait } => {
                let options = EvalOptions { force_reschedule: Some(force_reschedule) };
                evaluate(&cluster.client()?, &job, options, &wait)
            }
        }
    }
}

fn evaluate(client: &Client, prefix: &str, options: EvalOptions, wait: &WaitFlags) -> Result<ExitCode> {
    let (client, id) = resolve::job(client, prefix)?;
    let request = EvaluateRequest { eval_options: Some(options), ..EvaluateRequest::default() };
    let reply: JobWriteReply = client.put(route!["job", id, "evaluate"], &request)?.parse()?;
    wait.follow_until_running(&client, &id, reply.eval_id.0)
}
