//! `orchctl alloc`.

pub mod exec;
mod files;
mod logs;
mod status;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use orch_model::{AllocId, Name};
use orch_nomad::alloc::{AllocStopReply, Allocation, ClientStatus, RestartRequest, SignalRequest};
use orch_nomad::history::Whereabouts;
use ureq::http::StatusCode;

use super::{exit_success, stats};
use crate::client::{Client, has_status, route};
use crate::list_flags::ListFlags;
use crate::monitor::WaitFlags;
use crate::output::{self, Format, Sections};
use crate::{resolve, views};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the allocs, with the live ones first
    List {
        #[command(flatten)]
        list: ListFlags,
        #[command(flatten)]
        format: Format,
    },
    /// Show an alloc: its tasks, their latest events, and what it is waiting for
    Status {
        /// The alloc's ID, or a prefix of it
        alloc: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print a task's output
    Logs(logs::Logs),
    /// List a directory of an alloc, or print a file
    Fs(files::Files),
    /// Run a command inside a task, and exit with the command's exit code
    Exec(exec::Exec),
    /// Show the CPU and memory that an alloc's tasks are using
    Stats(stats::Stats),
    /// Restart an alloc's tasks in place. This does not count against their restart policy
    Restart {
        #[command(flatten)]
        tasks: TaskArgs,
        /// Also rerun the tasks that have finished, such as prestart tasks, and start all tasks in lifecycle order
        #[arg(long, conflicts_with = "task")]
        all_tasks: bool,
    },
    /// Send a signal to the main process of an alloc's tasks
    Signal {
        #[command(flatten)]
        tasks: TaskArgs,
        /// The signal's name, such as SIGHUP
        #[arg(long, short)]
        signal: String,
    },
    /// Stop an alloc, so that the scheduler replaces it
    Stop {
        /// The alloc's ID, or a prefix of it
        alloc: String,
        /// Signal the tasks without waiting for their shutdown_delay
        #[arg(long)]
        no_shutdown_delay: bool,
        #[command(flatten)]
        wait: WaitFlags,
    },
}

#[derive(clap::Args)]
pub struct TaskArgs {
    /// The alloc's ID, or a prefix of it
    alloc: String,
    /// One of the alloc's tasks [default: all that are running]
    task: Option<String>,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        match self {
            Self::List { list, format } => list_allocs(client, &list, &format).map(exit_success),
            Self::Status { alloc, format } => status::show(client, &alloc, &format).map(exit_success),
            Self::Logs(logs) => logs.run(client).map(exit_success),
            Self::Fs(files) => files.run(client).map(exit_success),
            Self::Exec(exec) => exec.run(client),
            Self::Stats(stats) => stats.show_alloc(client).map(exit_success),
            Self::Restart { tasks, all_tasks } => {
                let (client, alloc) = resolve::alloc(client, &tasks.alloc)?;
                begin_restart(&client, alloc.id, &RestartRequest { task_name: tasks.task.map(Name::from), all_tasks })?;
                output::line(&format!("Alloc {} is restarting.", alloc.id.short())).map(exit_success)
            }
            Self::Signal { tasks, signal } => {
                let (client, alloc) = resolve::alloc(client, &tasks.alloc)?;
                let request = SignalRequest { task: tasks.task.map(Name::from), signal: Some(Name::new(&signal)) };
                client.put(route!["client", "allocation", alloc.id, "signal"], &request)?;
                output::line(&format!("Alloc {} was sent {signal}.", alloc.id.short())).map(exit_success)
            }
            Self::Stop { alloc, no_shutdown_delay, wait } => {
                let (client, alloc) = resolve::alloc(client, &alloc)?;
                let route = route!["allocation", alloc.id, "stop"].with("no_shutdown_delay", no_shutdown_delay);
                let reply: AllocStopReply = client.put_empty(route)?.parse()?;
                wait.follow_until_running(&client, &alloc.job_id, reply.eval_id.0)
            }
        }
    }
}

fn list_allocs(client: &Client, list: &ListFlags, format: &Format) -> Result<()> {
    let reply = list.fetch_newest(client, route!["allocations"])?;
    if format.json {
        return reply.print_json();
    }
    let mut sections = Sections::default();
    views::add_allocs(&mut sections, &reply.parse::<Vec<_>>()?, format);
    sections.print_or("No allocs.")
}

/// Asks the node to restart an alloc's tasks. It does not wait for the restart, because stopping a task can take longer
/// than a request's timeout.
pub fn begin_restart(client: &Client, alloc: AllocId, request: &RestartRequest) -> Result<()> {
    client.put(route!["client", "allocation", alloc, "restart"].with("detach", true), request).map(drop)
}

/// Resolves the ALLOC argument. With `--job` it names a job, and the result is that job's newest running alloc, or
/// else its newest alloc.
fn resolve_alloc_or_job(client: &Client, prefix: &str, is_job: bool) -> Result<(Client, Allocation)> {
    if !is_job {
        ensure!(resolve::is_uuid_prefix(prefix), "{prefix:?} is no alloc's ID; add --job if it names a job");
        return resolve::alloc(client, prefix);
    }
    let (client, job) = resolve::job(client, prefix)?;
    let allocs: Vec<Allocation> = client.get(route!["job", job, "allocations"])?;
    let newest =
        allocs.into_iter().max_by_key(|alloc| (alloc.client_status == ClientStatus::Running, alloc.create_index));
    Ok((
        client,
        newest.ok_or_else(|| resolve::NoMatch(format!("job {job:?} has no allocs; `orchctl job status` says why")))?,
    ))
}

/// Like [`resolve_alloc_or_job`], but also finds an alloc that has been collected.
fn locate(client: &Client, prefix: &str, is_job: bool) -> Result<(Client, Whereabouts)> {
    let not_live = match resolve_alloc_or_job(client, prefix, is_job) {
        Ok((client, Allocation { id, namespace, node_id, task_states, .. })) => {
            let tasks = task_states.keys().cloned().collect();
            return Ok((client, Whereabouts { id, namespace, node_id, tasks }));
        }
        Err(error) if error.is::<resolve::NoMatch>() => error,
        Err(error) => return Err(error),
    };
    let asking = if is_job { client.clone() } else { client.in_any_namespace() };
    match asking.get::<Whereabouts>(route!["orch", "whereabouts", prefix].with("job", is_job)) {
        Ok(found) => Ok((client.in_namespace(&found.namespace), found)),
        Err(error) if has_status(&error, StatusCode::NOT_FOUND) => Err(not_live),
        Err(error) => Err(error),
    }
}

fn choose_task(alloc: &Allocation, named: Option<String>) -> Result<String> {
    choose_among(&Vec::from_iter(alloc.task_states.keys().cloned()), named)
}

/// Returns the task that the user named, or the alloc's only task.
fn choose_among(tasks: &[Name], named: Option<String>) -> Result<String> {
    let tasks: Vec<_> = tasks.iter().map(Name::as_str).collect();
    match (named, &tasks[..]) {
        (_, []) => bail!("no task of the alloc has started; `orchctl alloc status` says what it waits for"),
        (None, [only]) => Ok((*only).to_owned()),
        (Some(named), _) if tasks.contains(&named.as_str()) => Ok(named),
        (Some(named), _) => bail!("the alloc has no task {named:?}; name one of its tasks: {}", tasks.join(", ")),
        (None, _) => bail!("name one of the alloc's tasks: {}", tasks.join(", ")),
    }
}
