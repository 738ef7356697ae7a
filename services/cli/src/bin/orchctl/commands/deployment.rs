//! `orchctl deployment`.

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::Result;
use orch_model::{EvalId, Name};
use orch_nomad::deployment::{Deployment, DeploymentUpdateReply, PauseRequest, PromoteRequest};

use super::exit_success;
use crate::client::{Client, Reply, route};
use crate::list_flags::ListFlags;
use crate::monitor::WaitFlags;
use crate::output::{self, Format, Sections, row, unix_time};
use crate::{resolve, views};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the deployments, newest first
    List {
        #[command(flatten)]
        list: ListFlags,
        #[command(flatten)]
        format: Format,
    },
    /// Show a deployment: each group's progress, and what it is waiting for
    Status {
        /// The deployment's ID, or a prefix of it
        deployment: String,
        /// Follow the deployment until it ends, and exit as `job run` would
        #[arg(long, conflicts_with = "json")]
        monitor: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Promote a deployment's canaries, so that the remaining allocs are replaced
    Promote {
        /// The deployment's ID, or a prefix of it
        deployment: String,
        #[command(flatten)]
        promotion: Promotion,
    },
    /// Pause a deployment. Until it is resumed, it replaces no allocs and its deadlines do not run
    Pause {
        /// The deployment's ID, or a prefix of it
        deployment: String,
    },
    /// Resume a paused deployment
    Resume {
        /// The deployment's ID, or a prefix of it
        deployment: String,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Mark a deployment as failed. With auto_revert, its job goes back to the last stable version
    Fail {
        /// The deployment's ID, or a prefix of it
        deployment: String,
    },
}

#[derive(clap::Args)]
pub struct Promotion {
    /// Promote only this group. Repeat the flag for several
    #[arg(long)]
    group: Vec<String>,
    #[command(flatten)]
    wait: WaitFlags,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        match self {
            Self::List { list, format } => {
                print_list(&list.fetch_newest(client, route!["deployments"])?, &format).map(exit_success)
            }
            Self::Status { deployment, monitor, format } => {
                let (client, deployment) = resolve::deployment(client, &deployment)?;
                if monitor {
                    WaitFlags::default().follow_deployment(&client, &deployment, None)
                } else {
                    show_status(&client, &deployment, &format).map(exit_success)
                }
            }
            Self::Promote { deployment, promotion } => {
                let (client, deployment) = resolve::deployment(client, &deployment)?;
                promotion.run(&client, &deployment)
            }
            Self::Pause { deployment } => {
                let (client, deployment) = resolve::deployment(client, &deployment)?;
                let request = PauseRequest { deployment_id: None, pause: true };
                let reply = client.put(route!["deployment", "pause", deployment.id], &request)?;
                confirm_update(&reply, &deployment, "is paused")?;
                Ok(ExitCode::SUCCESS)
            }
            Self::Resume { deployment, wait } => {
                let (client, deployment) = resolve::deployment(client, &deployment)?;
                let request = PauseRequest { deployment_id: None, pause: false };
                let reply = client.put(route!["deployment", "pause", deployment.id], &request)?;
                wait.follow_deployment(&client, &deployment, confirm_update(&reply, &deployment, "is resumed")?)
            }
            Self::Fail { deployment } => {
                let (client, deployment) = resolve::deployment(client, &deployment)?;
                let reply = client.put_empty(route!["deployment", "fail", deployment.id])?;
                confirm_update(&reply, &deployment, "has failed")?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

impl Promotion {
    pub fn run(self, client: &Client, deployment: &Deployment) -> Result<ExitCode> {
        let promotes_all = self.group.is_empty();
        let groups = Some(self.group.iter().map(Name::new).collect());
        let request = PromoteRequest { deployment_id: None, all: Some(promotes_all), groups };
        let reply = client.put(route!["deployment", "promote", deployment.id], &request)?;
        let eval = confirm_update(&reply, deployment, "is promoted")?;

        // While another group still awaits promotion, the deployment cannot end without an operator.
        let is_promoted_now = |name: &Name| promotes_all || self.group.iter().any(|group| group == name);
        if deployment.task_groups.iter().any(|(name, group)| group.awaits_promotion() && !is_promoted_now(name)) {
            return Ok(ExitCode::SUCCESS);
        }
        self.wait.follow_deployment(client, deployment, eval)
    }
}

/// Prints the deployment's `new_state`, and returns the eval that the update created.
fn confirm_update(reply: &Reply, deployment: &Deployment, new_state: &str) -> Result<Option<EvalId>> {
    let reply: DeploymentUpdateReply = reply.parse()?;
    output::progress(&format!("Deployment {} of job {:?} {new_state}.", deployment.id.short(), deployment.job_id));
    Ok(reply.eval_id.0)
}

pub fn print_list(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let mut deployments: Vec<Deployment> = reply.parse()?;
    deployments.sort_by_key(|deployment| Reverse(deployment.create_index));
    let rows = deployments.iter().map(|deployment| {
        row![
            format.id(deployment.id),
            deployment.job_id,
            deployment.job_version,
            unix_time(deployment.create_time),
            deployment.status,
            deployment.status_description,
        ]
    });
    let mut sections = Sections::default();
    sections.table("", ["ID", "Job", "Version", "Started", "Status", "Description"], rows);
    sections.print_or("No deployments.")
}

fn show_status(client: &Client, deployment: &Deployment, format: &Format) -> Result<()> {
    if format.json {
        return client.get_reply(route!["deployment", deployment.id])?.print_json();
    }
    let mut sections = Sections::default();
    add_summary(&mut sections, "", deployment, format);
    sections.lines("Waiting", deployment.waiting.iter().map(views::group_wait_line));
    let allocs: Vec<_> = client.get(route!["deployment", "allocations", deployment.id])?;
    views::add_allocs(&mut sections, &allocs, format);
    sections.print()
}

/// Adds the deployment's status, and a table of its groups.
pub fn add_summary(sections: &mut Sections, title: &str, deployment: &Deployment, format: &Format) {
    sections.fields(
        title,
        &[
            ("ID", &format.id(deployment.id)),
            ("Job", &format!("{}, version {}", deployment.job_id, deployment.job_version)),
            ("Status", &views::with_detail(deployment.status, &deployment.status_description)),
        ],
    );
    let rows = deployment.task_groups.iter().map(|(name, group)| {
        let canaries = match group.desired_canaries {
            0 => "none".to_owned(),
            count => format!("{count}, {}promoted", if group.promoted { "" } else { "not " }),
        };
        let due = group.require_progress_by.map(output::time).unwrap_or_default();
        row![
            name,
            group.desired_total,
            canaries,
            group.placed_allocs,
            group.healthy_allocs,
            group.unhealthy_allocs,
            due
        ]
    });
    sections.table("", ["Group", "Desired", "Canaries", "Placed", "Healthy", "Unhealthy", "Progress due"], rows);
}
