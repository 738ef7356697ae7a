//! `orchctl eval`.

use anyhow::Result;

use crate::client::{Client, Route};
use crate::output::{self, Format, Page, time_of};
use crate::selection::Selection;
use crate::shapes::{self, Eval};
use crate::{resolve, views};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show an eval: why it was made, what it placed, and what it left waiting
    Status {
        /// Its ID, or the start of it
        eval: String,
        #[command(flatten)]
        format: Format,
    },
    /// List evals, newest first
    List {
        /// Only this job's
        #[arg(long)]
        job: Option<String>,
        /// Only those with this status
        #[arg(long, value_parser = ["pending", "blocked", "complete", "failed", "canceled"])]
        status: Option<String>,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Status { eval, format } => status(client, &eval, &format),
            Self::List { job, status, selection, format } => {
                list(client, job.as_deref(), status.as_deref(), &selection, &format)
            }
        }
    }
}

fn list(
    client: &Client,
    job: Option<&str>,
    status: Option<&str>,
    selection: &Selection,
    format: &Format,
) -> Result<()> {
    let (client, route) = match job {
        Some(prefix) => {
            let (client, job) = resolve::job(client, prefix)?;
            (client, Route::new(["job", &job.id, "evaluations"]))
        }
        None => (client.clone(), Route::new(["evaluations"])),
    };
    let evals = selection.get_newest(&client, route.with_some("status", status))?;
    if format.json {
        return output::json(&evals);
    }
    let mut page = Page::default();
    views::evals(&mut page, "", shapes::read(evals)?, format);
    page.print_or("No evals.")
}

fn status(client: &Client, prefix: &str, format: &Format) -> Result<()> {
    let (client, found) = resolve::eval(client, prefix)?;
    let eval = client.get_json(Route::new(["evaluation", &found.id]))?;
    if format.json {
        return output::json(&eval);
    }
    let eval: Eval = shapes::read(eval)?;
    let follow_up = if eval.blocked_eval.is_empty() { &eval.next_eval } else { &eval.blocked_eval };
    let mut page = Page::default();
    page.fields(
        "",
        [
            ("ID", eval.id.clone()),
            ("Job", eval.job.clone()),
            ("Namespace", eval.namespace.clone()),
            ("Triggered by", eval.triggered_by.clone()),
            ("Status", views::described(&eval.status, &eval.status_description)),
            ("Created", time_of(eval.create_time)),
            ("Follows", format.id(&eval.previous_eval)),
            ("Followed by", format.id(follow_up)),
        ],
    );
    page.lines(if eval.is_open() { "Waiting" } else { "Left waiting" }, views::unplaced(&eval));
    views::allocs(&mut page, client.get(Route::new(["evaluation", &eval.id, "allocations"]))?, format);
    page.print()
}
