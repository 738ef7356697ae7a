//! `orchctl job action`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use orch_nomad::alloc::{Allocation, ClientStatus};
use orch_nomad::job::JobAction;

use crate::client::{Client, route};
use crate::commands::alloc::exec::StreamFlags;
use crate::commands::exit_success;
use crate::output::{Sections, row};
use crate::resolve;

#[derive(clap::Args)]
pub struct Action {
    /// The job's ID, or a prefix of it
    job: String,
    /// The action to run. Without it, the job's actions are listed
    action: Option<String>,
    /// The task, if several tasks have an action of that name
    #[arg(long)]
    task: Option<String>,
    /// The alloc's ID, or a prefix of it [default: the newest running alloc that has the action]
    #[arg(long)]
    alloc: Option<String>,
    #[command(flatten)]
    streams: StreamFlags,
}

impl Action {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let (client, job) = resolve::job(client, &self.job)?;
        let actions: Vec<JobAction> = client.get(route!["job", job, "actions"])?;
        let Some(name) = self.action else { return print_actions(&actions).map(exit_success) };

        let mut allocs: Vec<Allocation> = client.get(route!["job", job, "allocations"])?;
        let prefix = self.alloc.unwrap_or_default();
        allocs
            .retain(|alloc| alloc.client_status == ClientStatus::Running && alloc.id.to_string().starts_with(&prefix));
        let mut targets = Vec::new();
        for action in actions {
            if action.name == name
                && self.task.as_ref().is_none_or(|task| *task == action.task_name)
                && let Some(newest) = allocs.iter().rfind(|alloc| alloc.task_group == action.task_group_name)
            {
                targets.push((newest.id, action.task_name));
            }
        }
        let (alloc, task) = match &targets[..] {
            [only] => only,
            [] => bail!("no running alloc has the action {name:?}; `orchctl job action JOB` lists them"),
            _ => bail!("several tasks have the action {name:?}; choose one with --task or --alloc"),
        };
        let route = route!["job", job, "action"].with("action", name).with("allocID", alloc).with("task", task);
        self.streams.run_session(&client, route)
    }
}

fn print_actions(actions: &[JobAction]) -> Result<()> {
    let rows = actions.iter().map(|action| row![action.name, action.task_group_name, action.task_name, action.command]);
    let mut sections = Sections::default();
    sections.table("", ["Action", "Group", "Task", "Command"], rows);
    sections.print_or("The job has no actions.")
}
