//! `orchctl deployment`.

use std::cmp::Reverse;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use super::succeeded;
use crate::client::{Client, Route};
use crate::monitor::{Wait, say};
use crate::output::{self, Format, Page, short, time, time_of};
use crate::selection::Selection;
use crate::shapes::{self, Accepted, Deployment, Progress};
use crate::{resolve, views};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the deployments, newest first
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        format: Format,
    },
    /// Show a deployment: how far each group has come, and what it waits for
    Status {
        /// Its ID, or the start of it
        deployment: String,
        /// Follow it until it ends, and exit as `job run` would
        #[arg(long, conflicts_with = "json")]
        monitor: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Accept a deployment's canaries, so that the other allocs are replaced
    Promote {
        /// Its ID, or the start of it
        deployment: String,
        #[command(flatten)]
        promotion: Promotion,
    },
    /// Replace no more allocs, and stop the deployment's clock, until it is resumed
    Pause {
        /// Its ID, or the start of it
        deployment: String,
    },
    /// Let a paused deployment go on
    Resume {
        /// Its ID, or the start of it
        deployment: String,
        #[command(flatten)]
        wait: Wait,
    },
    /// Give up a deployment. With auto_revert, its job goes back to the last stable version
    Fail {
        /// Its ID, or the start of it
        deployment: String,
    },
}

#[derive(clap::Args)]
pub struct Promotion {
    /// Promote only this group. It can be repeated
    #[arg(long)]
    group: Vec<String>,
    #[command(flatten)]
    wait: Wait,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        match self {
            Self::List { selection, format } => {
                list(selection.get_newest(client, Route::new(["deployments"]))?, &format).map(succeeded)
            }
            Self::Status { deployment, monitor, format } => {
                let (client, found) = resolve::deployment(client, &deployment)?;
                if monitor {
                    Wait::default().follow_deployment(&client, &found, "")
                } else {
                    status(&client, &found, &format).map(succeeded)
                }
            }
            Self::Promote { deployment, promotion } => {
                let (client, found) = resolve::deployment(client, &deployment)?;
                promotion.run(&client, &found)
            }
            Self::Pause { deployment } => {
                let (client, found) = resolve::deployment(client, &deployment)?;
                steer(&client, &found, ("pause", "is paused"), &json!({"Pause": true})).map(|_| ExitCode::SUCCESS)
            }
            Self::Resume { deployment, wait } => {
                let (client, found) = resolve::deployment(client, &deployment)?;
                let eval = steer(&client, &found, ("pause", "is resumed"), &json!({"Pause": false}))?;
                wait.follow_deployment(&client, &found, &eval)
            }
            Self::Fail { deployment } => {
                let (client, found) = resolve::deployment(client, &deployment)?;
                steer(&client, &found, ("fail", "has failed"), &json!({})).map(|_| ExitCode::SUCCESS)
            }
        }
    }
}

impl Promotion {
    pub fn run(self, client: &Client, deployment: &Deployment) -> Result<ExitCode> {
        let body = json!({"All": self.group.is_empty(), "Groups": self.group});
        let eval = steer(client, deployment, ("promote", "is promoted"), &body)?;
        // With another group still on trial, only an operator could end the wait.
        let is_left = |(name, it): (&String, &Progress)| it.awaits_promotion() && !self.group.contains(name);
        if !self.group.is_empty() && deployment.task_groups.iter().any(is_left) {
            return Ok(ExitCode::SUCCESS);
        }
        self.wait.follow_deployment(client, deployment, &eval)
    }
}

/// Gives the id of the request's eval.
fn steer(client: &Client, it: &Deployment, (action, result): (&str, &str), body: &Value) -> Result<String> {
    let accepted: Accepted = client.put(Route::new(["deployment", action, &it.id]), body)?;
    say(&format!("Deployment {} of job {:?} {result}.", short(&it.id), it.job));
    Ok(accepted.eval)
}

pub fn list(deployments: Value, format: &Format) -> Result<()> {
    if format.json {
        return output::json(&deployments);
    }
    let mut deployments: Vec<Deployment> = shapes::read(deployments)?;
    deployments.sort_by_key(|it| Reverse(it.create_index));
    let row = |it: Deployment| {
        [
            format.id(&it.id),
            it.job,
            it.job_version.to_string(),
            time_of(it.create_time),
            it.status,
            it.status_description,
        ]
    };
    let mut page = Page::default();
    page.table("", ["ID", "Job", "Version", "Started", "Status", "Description"], deployments.into_iter().map(row));
    page.print_or("No deployments.")
}

fn status(client: &Client, it: &Deployment, format: &Format) -> Result<()> {
    if format.json {
        return output::json(&client.get_json(Route::new(["deployment", &it.id]))?);
    }
    let mut page = Page::default();
    show(&mut page, "", it, format);
    page.lines("Waiting", it.waiting.iter().map(views::group_wait));
    views::allocs(&mut page, client.get(Route::new(["deployment", "allocations", &it.id]))?, format);
    page.print()
}

pub fn show(page: &mut Page, title: &str, it: &Deployment, format: &Format) {
    let (job, status) =
        (format!("{}, version {}", it.job, it.job_version), views::described(&it.status, &it.status_description));
    page.fields(title, [("ID", format.id(&it.id)), ("Job", job), ("Status", status)]);
    let row = |(name, group): (&String, &Progress)| {
        let canaries = match group.desired_canaries {
            0 => "none".to_owned(),
            count => format!("{count}, {}promoted", if group.promoted { "" } else { "not " }),
        };
        let counts = [group.desired_total, group.placed_allocs, group.healthy_allocs, group.unhealthy_allocs];
        let [desired, placed, healthy, unhealthy] = counts.map(|count| count.to_string());
        [
            name.clone(),
            desired,
            canaries,
            placed,
            healthy,
            unhealthy,
            group.require_progress_by.map(time).unwrap_or_default(),
        ]
    };
    let head = ["Group", "Desired", "Canaries", "Placed", "Healthy", "Unhealthy", "Progress due"];
    page.table("", head, it.task_groups.iter().map(row));
}
