//! `orchctl job run`.

use std::process::ExitCode;

use anyhow::Result;
use orch_model::Index;
use orch_nomad::job::{Job, JobRequest, JobSummary, JobWriteReply};
use serde_json::json;
use ureq::http::StatusCode;

use super::file::JobFile;
use crate::client::{Client, ClusterFlags, has_status, route};
use crate::commands::exit_success;
use crate::monitor::{Goal, TrackedJob, WaitFlags};
use crate::{output, views};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    file: JobFile,
    /// Print the job in Nomad's JSON format, and submit nothing
    #[arg(long)]
    output: bool,
    /// Submit only if the job is still at this index, which `job plan` prints. With 0, only if the job does not exist
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    #[command(flatten)]
    preserve: PreserveFlags,
    #[command(flatten)]
    wait: WaitFlags,
}

/// The flags that keep some of a job's current settings, whatever its file says.
#[derive(clap::Args)]
pub struct PreserveFlags {
    /// Keep the current count of each group
    #[arg(long)]
    preserve_counts: bool,
    /// Keep the current CPU and memory of each task
    #[arg(long)]
    preserve_resources: bool,
}

impl PreserveFlags {
    /// A request that has only these flags set.
    pub fn to_request(&self) -> JobRequest {
        JobRequest {
            preserve_counts: Some(self.preserve_counts),
            preserve_resources: Some(self.preserve_resources),
            ..JobRequest::default()
        }
    }
}

impl Run {
    pub fn run(self, cluster: &ClusterFlags) -> Result<ExitCode> {
        if self.output {
            let (document, _) = self.file.parse()?;
            return output::json(&json!({"Job": document.job})).map(exit_success);
        }
        let checked = self.file.check(cluster.namespace())?;
        let client = cluster.client()?.in_namespace(checked.key.namespace());
        let request = JobRequest {
            job: Some(checked.job),
            source: Some(checked.source),
            enforce_index: Some(self.check_index.is_some()),
            job_modify_index: self.check_index.map(Index),
            ..self.preserve.to_request()
        };
        let reply: JobWriteReply = client.put(route!["jobs"], &request)?.parse()?;
        // The server repeats the file's warnings, which have already been shown with their lines.
        for warning in reply.warnings.lines() {
            if !checked.had_warnings || warning.contains("source is not kept") {
                output::notice(warning);
            }
        }
        follow_new_version(&client, checked.key.id(), &reply, &self.wait)
    }
}

/// Prints the progress of a newly registered version of a job until it is deployed, and returns the exit code.
pub fn follow_new_version(client: &Client, id: &str, reply: &JobWriteReply, wait: &WaitFlags) -> Result<ExitCode> {
    let job: Job = match client.get(route!["job", id]) {
        // A token may be allowed to submit a job and not to read it, which is enough with `--detach`.
        Err(error) if has_status(&error, StatusCode::FORBIDDEN) => {
            output::progress(&format!("Job {id:?} is registered."));
            return wait.follow_until_running(client, id, reply.eval_id.0);
        }
        result => result?,
    };
    output::progress(&format!("Job {:?} is registered, at version {}.", job.definition.id, job.definition.version));
    if job.definition.is_parent() {
        let summary: JobSummary = client.get(route!["job", id, "summary"])?;
        for waiting in &summary.waiting {
            output::progress(&format!("It is {}.", views::wait_line(&waiting.wait)));
        }
        return Ok(ExitCode::SUCCESS);
    }
    wait.follow(client, TrackedJob::new(&job), reply.eval_id.0, Goal::Deployed)
}
