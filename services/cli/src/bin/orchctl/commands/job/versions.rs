//! The commands that show a job's versions, or that create a new version without a job file.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use orch_model::Version;
use orch_nomad::job::{Job, JobRequest, JobSubmission, JobVersions, RevertRequest};
use orch_nomad::scaling::{ScaleRequest, ScaleTarget};
use serde_json::{Map, Value, json};

use super::diff;
use super::run::follow_new_version;
use crate::client::{Client, route};
use crate::monitor::WaitFlags;
use crate::output::{self, Format, Sections, row, unix_time, yes_no};
use crate::resolve;

#[derive(clap::Args)]
pub struct History {
    /// The job's ID, or a prefix of it
    job: String,
    /// Show what each version changed
    #[arg(long, short = 'p')]
    diffs: bool,
    /// Show how each version differs from this version
    #[arg(long, value_name = "VERSION")]
    diff_version: Option<u64>,
    /// Show how each version differs from the version with this tag
    #[arg(long, value_name = "TAG", conflicts_with = "diff_version")]
    diff_tag: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl History {
    pub fn run(self, client: &Client) -> Result<()> {
        let (client, id) = resolve::job(client, &self.job)?;
        let route = route!["job", id, "versions"]
            .with("diffs", self.diffs)
            .with_optional("diff_version", self.diff_version)
            .with_optional("diff_tag", self.diff_tag);
        let reply = client.get_reply(route)?;
        if self.format.json {
            return reply.print_json();
        }
        let history: JobVersions = reply.parse()?;
        let rows = history.versions.iter().enumerate().map(|(position, Job { definition, state, version_tag })| {
            let author = history.authors.get(position).map_or("", String::as_str);
            let tag = version_tag.as_ref().map_or("", |tag| &tag.name);
            let description = version_tag.as_ref().map_or("", |tag| &tag.description);
            let submitted = unix_time(state.submit_time);
            row![definition.version, submitted, yes_no(state.stable), yes_no(state.stop), author, tag, description]
        });
        let mut sections = Sections::default();
        sections.table("", ["Version", "Submitted", "Stable", "Stopped", "Author", "Tag", "Description"], rows);
        for (job, changes) in history.versions.iter().zip(history.diffs.iter()) {
            sections.lines(&format!("Version {}", job.definition.version), diff::lines(changes, self.format.verbose));
        }
        sections.print()
    }
}

#[derive(clap::Args)]
pub struct Inspect {
    /// The job's ID, or a prefix of it
    job: String,
    /// The version to print [default: the latest]
    #[arg(long)]
    version: Option<u64>,
    /// Print the file that the job was submitted from, and print its variables on standard error
    #[arg(long)]
    hcl: bool,
}

impl Inspect {
    pub fn run(self, client: &Client) -> Result<()> {
        let (client, id) = resolve::job(client, &self.job)?;
        if self.hcl {
            return print_source(client.get(route!["job", id, "submission"].with_optional("version", self.version))?);
        }
        let job: Value = match self.version {
            None => client.get(route!["job", id])?,
            Some(version) => {
                let history: JobVersions<Value> = client.get(route!["job", id, "versions"])?;
                let job = history.versions.into_iter().find(|job| job["Version"] == version);
                job.with_context(|| format!("job {id:?} has no version {version}; `orchctl job history` lists them"))?
            }
        };
        output::json(&json!({"Job": job}))
    }
}

/// The file is printed byte for byte, unless the output is a terminal.
fn print_source(submission: JobSubmission) -> Result<()> {
    for (name, value) in submission.variable_flags.unwrap_or_default() {
        output::notice(&format!("--var {name}={}", Value::String(value)));
    }
    output::notice(&submission.variables.unwrap_or_default());
    if std::io::stdout().is_terminal() {
        submission.source.lines().try_for_each(output::line)
    } else {
        output::bytes(submission.source.as_bytes())
    }
}

pub fn revert(client: &Client, prefix: &str, version_or_tag: &str, wait: &WaitFlags) -> Result<ExitCode> {
    let (client, id) = resolve::job(client, prefix)?;
    let job_version = match version_or_tag.parse() {
        Ok(number) => Version(number),
        Err(_) => find_tagged_version(&client, &id, version_or_tag)?,
    };
    let request = RevertRequest { job_id: None, namespace: None, job_version, enforce_prior_version: None };
    follow_new_version(&client, &id, &client.put(route!["job", id, "revert"], &request)?.parse()?, wait)
}

fn find_tagged_version(client: &Client, id: &str, name: &str) -> Result<Version> {
    let history: JobVersions = client.get(route!["job", id, "versions"])?;
    match history.versions.iter().find(|job| job.version_tag.as_ref().is_some_and(|tag| tag.name == name)) {
        Some(job) => Ok(job.definition.version),
        None => bail!("job {id:?} has no tag {name:?}; `orchctl job history` lists them"),
    }
}

/// Registers the stopped job's definition again, unless somebody changes the job in between.
pub fn start(client: &Client, prefix: &str, wait: &WaitFlags) -> Result<ExitCode> {
    let (client, id) = resolve::job(client, prefix)?;
    let reply = client.get_reply(route!["job", id])?;
    let state = reply.parse::<Job>()?.state;
    if !state.stop {
        bail!("job {id:?} is not stopped");
    }
    let mut job: Map<String, Value> = reply.parse()?;
    job.insert("Stop".to_owned(), false.into());
    let request = JobRequest {
        job: Some(job),
        enforce_index: Some(true),
        job_modify_index: Some(state.job_modify_index),
        ..JobRequest::default()
    };
    follow_new_version(&client, &id, &client.put(route!["jobs"], &request)?.parse()?, wait)
}

#[derive(clap::Args)]
#[command(override_usage = "orchctl job scale [OPTIONS] <JOB> [GROUP] <COUNT>")]
pub struct Scale {
    /// The job's ID, or a prefix of it
    job: String,
    /// The new count. If the job has several groups, give the group's name before it
    #[arg(required = true, num_args = 1..=2, value_name = "COUNT")]
    group_and_count: Vec<String>,
    #[command(flatten)]
    wait: WaitFlags,
}

impl Scale {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let (client, id) = resolve::job(client, &self.job)?;
        let job: Job = client.get(route!["job", id])?;
        let (group, count) = match (&self.group_and_count[..], &job.definition.task_groups[..]) {
            ([group, count], _) => (group.into(), count),
            ([count], [only]) => (only.name.clone(), count),
            _ => bail!("job {id:?} has several groups; name one before the count"),
        };
        let count =
            count.parse().ok().with_context(|| format!("the count must be a whole number, and is {count:?}"))?;
        let request = ScaleRequest {
            target: ScaleTarget { group, ..ScaleTarget::default() },
            count: Some(count),
            message: Some("scaled with orchctl".to_owned()),
            ..ScaleRequest::default()
        };
        follow_new_version(&client, &id, &client.put(route!["job", id, "scale"], &request)?.parse()?, &self.wait)
    }
}
