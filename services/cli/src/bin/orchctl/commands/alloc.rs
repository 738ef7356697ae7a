//! `orchctl alloc`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::client::{Tasks, show_checks};
use super::{exec, files, logs, succeeded, usage};
use crate::client::{Client, Route};
use crate::monitor::Wait;
use crate::output::{self, Format, Page, counted, time_of};
use crate::selection::Selection;
use crate::shapes::{self, Accepted, Alloc};
use crate::{resolve, views};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the allocs, those that have not ended first
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        format: Format,
    },
    /// Show an alloc: its tasks, their last events, and what it waits for
    Status {
        /// Its ID, or the start of it
        alloc: String,
        #[command(flatten)]
        format: Format,
    },
    /// Print what a task wrote
    Logs(logs::Logs),
    /// List a directory of an alloc, or print a file
    Fs(files::Files),
    /// Run a command inside a task, and exit as it does
    Exec(exec::Exec),
    /// Show the CPU and memory that its tasks use now
    Stats(usage::Stats),
    /// Restart tasks where they are. This does not count against their restart policy
    Restart {
        #[command(flatten)]
        tasks: Tasks,
        /// Also run those again that have done their work, such as prestart tasks, and start all in their order
        #[arg(long, conflicts_with = "task")]
        all_tasks: bool,
    },
    /// Send a signal to the main process of tasks
    Signal {
        #[command(flatten)]
        tasks: Tasks,
        /// Such as SIGHUP
        #[arg(long, short)]
        signal: String,
    },
    /// Stop an alloc, so that the scheduler replaces it
    Stop {
        /// Its ID, or the start of it
        alloc: String,
        /// Signal its tasks without waiting for their shutdown_delay
        #[arg(long)]
        no_shutdown_delay: bool,
        #[command(flatten)]
        wait: Wait,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        match self {
            Self::List { selection, format } => list(client, &selection, &format).map(succeeded),
            Self::Status { alloc, format } => status(client, &alloc, &format).map(succeeded),
            Self::Logs(logs) => logs.run(client).map(succeeded),
            Self::Fs(files) => files.run(client).map(succeeded),
            Self::Exec(exec) => exec.run(client),
            Self::Stats(stats) => stats.of_alloc(client).map(succeeded),
            Self::Restart { tasks, all_tasks } => tasks.restart(client, all_tasks).map(succeeded),
            Self::Signal { tasks, signal } => tasks.signal(client, &signal).map(succeeded),
            Self::Stop { alloc, no_shutdown_delay, wait } => {
                let (client, alloc) = resolve::alloc(client, &alloc)?;
                let route = Route::new(["allocation", &alloc.id, "stop"]).with("no_shutdown_delay", no_shutdown_delay);
                let accepted: Accepted = client.put(route, &json!({}))?;
                wait.follow_id(&client, &alloc.job_id, &accepted.eval)
            }
        }
    }
}

fn list(client: &Client, selection: &Selection, format: &Format) -> Result<()> {
    let allocs = selection.get_newest(client, Route::new(["allocations"]))?;
    if format.json {
        return output::json(&allocs);
    }
    let mut page = Page::default();
    views::allocs(&mut page, shapes::read(allocs)?, format);
    page.print_or("No allocs.")
}

fn status(client: &Client, prefix: &str, format: &Format) -> Result<()> {
    let (client, found) = resolve::alloc(client, prefix)?;
    let alloc = client.get_json(Route::new(["allocation", &found.id]))?;
    if format.json {
        return output::json(&alloc);
    }
    let alloc: Alloc = shapes::read(alloc)?;
    let mut page = Page::default();
    page.fields(
        "",
        [
            ("ID", alloc.id.clone()),
            ("Name", alloc.name.clone()),
            ("Job", format!("{}, version {}", alloc.job_id, alloc.version())),
            ("Namespace", alloc.namespace.clone()),
            ("Group", alloc.task_group.clone()),
            ("Node", views::described(&format.id(&alloc.node), &alloc.node_name)),
            ("Eval", format.id(&alloc.eval)),
            ("Desired", views::described(&alloc.desired_status, &alloc.desired_description)),
            ("Status", views::described(&alloc.client_status, &alloc.client_description)),
            ("Replaces", format.id(&alloc.previous_allocation)),
            ("Replaced by", format.id(&alloc.next_allocation)),
            ("Created", time_of(alloc.create_time)),
            ("Modified", time_of(alloc.modify_time)),
        ],
    );
    page.lines("Waiting", alloc.waiting.iter().map(views::wait));
    let held = &alloc.allocated_resources;
    let ports = held.shared.ports.iter().map(|port| [port.label.clone(), port.host_ip.clone(), port.value.to_string()]);
    page.table("Ports", ["Label", "Address", "Port"], ports);
    show_checks(&mut page, &client, &alloc.id)?;
    for (name, task) in &alloc.task_states {
        let state = match alloc.client_status.as_str() {
            _ if task.failed => "has failed".to_owned(),
            "lost" | "unknown" => format!("was {} when its node was last heard", task.state),
            _ => format!("is {}", task.state),
        };
        let size = held.tasks.get(name).map(|size| format!("{} MHz, {} MB, ", size.cpu.mhz, size.memory.mb));
        let title =
            format!("Task {name:?} {state} ({}{})", size.unwrap_or_default(), counted(task.restarts, "restart"));
        if task.events.is_empty() {
            page.lines("", [title]);
        } else {
            page.table(&title, ["Time", "Type", "Description"], views::task_events(task));
        }
    }
    page.print()
}
