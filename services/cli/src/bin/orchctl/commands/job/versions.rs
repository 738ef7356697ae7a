//! The commands that show a job's versions, or make a new one without a job file.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use super::{diff, follow_version};
use crate::client::{Client, Route};
use crate::monitor::Wait;
use crate::output::{self, Format, Page, time_of};
use crate::resolve;
use crate::shapes::{self, Job, Tag, Versions};

#[derive(clap::Args)]
pub struct History {
    /// Its ID, or the start of it
    job: String,
    /// Show what each version changed
    #[arg(long, short = 'p')]
    diffs: bool,
    /// Show how each version differs from this one
    #[arg(long, value_name = "VERSION")]
    diff_version: Option<u64>,
    /// Show how each version differs from the one with this tag
    #[arg(long, value_name = "TAG", conflicts_with = "diff_version")]
    diff_tag: Option<String>,
    #[command(flatten)]
    format: Format,
}

impl History {
    pub fn run(self, client: &Client) -> Result<()> {
        let (client, Job { id, .. }) = resolve::job(client, &self.job)?;
        let route = Route::new(["job", &id, "versions"]).with("diffs", self.diffs);
        let history =
            client.get_json(route.with_some("diff_version", self.diff_version).with_some("diff_tag", self.diff_tag))?;
        if self.format.json {
            return output::json(&history);
        }
        let Versions { versions, diffs } = shapes::read(history)?;
        let yes = |holds| if holds { "yes" } else { "no" }.to_owned();
        let row = |it: &Job| {
            let Tag { name, description } = it.version_tag.clone();
            [it.version.to_string(), time_of(it.submit_time), yes(it.stable), yes(it.stop), name, description]
        };
        let mut page = Page::default();
        page.table("", ["Version", "Submitted", "Stable", "Stopped", "Tag", "Description"], versions.iter().map(row));
        for (version, changes) in versions.iter().zip(&diffs) {
            page.lines(&format!("Version {}", version.version), diff::lines(changes, self.format.verbose));
        }
        page.print()
    }
}

pub fn inspect(client: &Client, prefix: &str, version: Option<u64>) -> Result<()> {
    let (client, Job { id, .. }) = resolve::job(client, prefix)?;
    let job = match version {
        None => client.get_json(Route::new(["job", &id]))?,
        Some(wanted) => {
            let history = client.get_json(Route::new(["job", &id, "versions"]))?;
            let found = history["Versions"].as_array().into_iter().flatten().find(|job| job["Version"] == wanted);
            found
                .cloned()
                .with_context(|| format!("job {id:?} has no version {wanted}; `orchctl job history` lists them"))?
        }
    };
    output::json(&json!({"Job": job}))
}

/// The file is passed on byte for byte, unless it goes to a terminal.
pub fn source(client: &Client, prefix: &str, version: Option<u64>) -> Result<()> {
    let (client, Job { id, .. }) = resolve::job(client, prefix)?;
    let kept = client.get_json(Route::new(["job", &id, "submission"]).with_some("version", version))?;
    for (name, value) in kept["VariableFlags"].as_object().into_iter().flatten() {
        output::notice(&format!("--var {name}={value}"));
    }
    output::notice(kept["Variables"].as_str().unwrap_or_default());
    let text = kept["Source"].as_str().unwrap_or_default();
    if std::io::stdout().is_terminal() {
        text.lines().try_for_each(output::line)
    } else {
        output::bytes(text.as_bytes())
    }
}

pub fn revert(client: &Client, prefix: &str, wanted: &str, wait: &Wait) -> Result<ExitCode> {
    let (client, Job { id, .. }) = resolve::job(client, prefix)?;
    let version: u64 = wanted.parse().or_else(|_| {
        let Versions { versions, .. } = client.get(Route::new(["job", &id, "versions"]))?;
        let tagged = versions.iter().find(|it| !wanted.is_empty() && it.version_tag.name == wanted);
        tagged
            .map(|it| it.version)
            .with_context(|| format!("job {id:?} has no tag {wanted:?}; `orchctl job history` lists them"))
    })?;
    let accepted = client.put(Route::new(["job", &id, "revert"]), &json!({"JobVersion": version}))?;
    follow_version(&client, &id, &accepted, wait)
}

pub fn start(client: &Client, prefix: &str, wait: &Wait) -> Result<ExitCode> {
    let (client, Job { id, .. }) = resolve::job(client, prefix)?;
    let mut job = client.get_json(Route::new(["job", &id]))?;
    match job.get_mut("Stop") {
        Some(Value::Bool(stop @ true)) => *stop = false,
        _ => bail!("job {id:?} is not stopped"),
    }
    let body = json!({"EnforceIndex": true, "JobModifyIndex": job["JobModifyIndex"], "Job": job});
    follow_version(&client, &id, &client.put(Route::new(["jobs"]), &body)?, wait)
}

#[derive(clap::Args)]
#[command(override_usage = "orchctl job scale [OPTIONS] <JOB> [GROUP] <COUNT>")]
pub struct Scale {
    /// Its ID, or the start of it
    job: String,
    /// The group, unless the job has only one, and then the new count
    #[arg(required = true, num_args = 1..=2, value_name = "COUNT")]
    words: Vec<String>,
    #[command(flatten)]
    wait: Wait,
}

impl Scale {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let (client, Job { id, .. }) = resolve::job(client, &self.job)?;
        let job: Job = client.get(Route::new(["job", &id]))?;
        let (group, count) = match (&self.words[..], &job.task_groups[..]) {
            ([group, count], _) => (group, count),
            ([count], [only]) => (&only.name, count),
            _ => bail!("job {id:?} has several groups; name one before the count"),
        };
        let count: u32 =
            count.parse().ok().with_context(|| format!("the count must be a whole number, and is {count:?}"))?;
        let body = json!({"Count": count, "Target": {"Group": group}, "Message": "scaled with orchctl"});
        follow_version(&client, &id, &client.put(Route::new(["job", &id, "scale"]), &body)?, &self.wait)
    }
}
