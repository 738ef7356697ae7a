//! `orchctl eval`.

use anyhow::Result;
use orch_nomad::eval::Evaluation;

use crate::client::{Client, route};
use crate::list_flags::ListFlags;
use crate::output::{Format, Sections, unix_time};
use crate::{resolve, views};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show an eval: what triggered it, what it placed, and what it left waiting
    Status {
        /// The eval's ID, or a prefix of it
        eval: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the evals, newest first
    List(List),
}

#[derive(clap::Args)]
pub struct List {
    /// List only the evals of this job
    #[arg(long)]
    job: Option<String>,
    /// List only the evals with this status
    #[arg(long, value_parser = ["pending", "blocked", "complete", "failed", "canceled"])]
    status: Option<String>,
    #[command(flatten)]
    list: ListFlags,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Status { eval, format } => show_status(client, &eval, &format),
            Self::List(list) => list.run(client),
        }
    }
}

impl List {
    fn run(self, client: &Client) -> Result<()> {
        let (client, route) = match &self.job {
            Some(prefix) => {
                let (client, job) = resolve::job(client, prefix)?;
                (client, route!["job", job, "evaluations"])
            }
            None => (client.clone(), route!["evaluations"]),
        };
        let reply = self.list.fetch_newest(&client, route.with_optional("status", self.status))?;
        if self.format.json {
            return reply.print_json();
        }
        let mut sections = Sections::default();
        views::add_evals(&mut sections, "", &reply.parse::<Vec<_>>()?, &self.format);
        sections.print_or("No evals.")
    }
}

fn show_status(client: &Client, prefix: &str, format: &Format) -> Result<()> {
    let (client, listed) = resolve::eval(client, prefix)?;
    let reply = client.get_reply(route!["evaluation", listed.id])?;
    if format.json {
        return reply.print_json();
    }
    let eval: Evaluation = reply.parse()?;
    let follow_up = if eval.blocked_eval.0.is_some() { eval.blocked_eval } else { eval.next_eval };
    let mut sections = Sections::default();
    sections.fields(
        "",
        &[
            ("ID", &eval.id),
            ("Job", &eval.job_id),
            ("Namespace", &eval.namespace),
            ("Triggered by", &eval.triggered_by),
            ("Status", &views::with_detail(eval.status, &eval.status_description)),
            ("Created", &unix_time(eval.create_time)),
            ("Follows", &format.optional_id(eval.previous_eval)),
            ("Followed by", &format.optional_id(follow_up)),
        ],
    );
    sections.lines(if eval.is_open() { "Waiting" } else { "Left waiting" }, views::unplaced_lines(&eval));
    let allocs: Vec<_> = client.get(route!["evaluation", eval.id, "allocations"])?;
    views::add_allocs(&mut sections, &allocs, format);
    sections.print()
}
