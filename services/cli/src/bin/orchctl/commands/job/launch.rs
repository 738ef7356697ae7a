//! The commands that launch a job's child: `job dispatch` and `job periodic force`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use orch_model::job::Payload;
use orch_nomad::eval::Evaluation;
use orch_nomad::job::{DispatchReply, DispatchRequest, JobWriteReply};

use crate::client::{Client, route};
use crate::monitor::WaitFlags;
use crate::{input, output, resolve};

#[derive(clap::Args)]
pub struct Dispatch {
    /// The job's ID, or a prefix of it
    job: String,
    /// The file that holds the payload, or - for standard input
    payload: Option<PathBuf>,
    /// A meta key that the job accepts, and its value. Repeat the flag for several
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::parse_pair)]
    meta: Vec<(String, String)>,
    /// If this token was used before, launch nothing and print the child that was launched then
    #[arg(long, value_name = "TOKEN")]
    idempotency_token: Option<String>,
    /// Text to put into the child's ID
    #[arg(long, value_name = "TEXT")]
    id_prefix_template: Option<String>,
    /// The child's priority [default: the job's]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=100))]
    priority: Option<u8>,
    #[command(flatten)]
    wait: WaitFlags,
}

#[derive(clap::Subcommand)]
pub enum Periodic {
    /// Launch a periodic job now, even if an earlier launch is still running
    Force {
        /// The job's ID, or a prefix of it
        job: String,
        #[command(flatten)]
        wait: WaitFlags,
    },
}

impl Dispatch {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let payload = self.payload.map(|file| input::read_bytes(&file, Payload::MAX_BYTES)).transpose();
        let payload = payload.context("the payload cannot be used")?.map(|bytes| Payload(bytes.into()));
        let (client, job) = resolve::parent_job(client, &self.job)?;
        let request = DispatchRequest {
            payload,
            meta: Some(self.meta.into_iter().map(|(key, value)| (key.into(), value)).collect()),
            id_prefix_template: self.id_prefix_template,
            priority: self.priority.map(Into::into),
            ..DispatchRequest::default()
        };
        let route = route!["job", job, "dispatch"].with_optional("idempotency_token", self.idempotency_token);
        let reply: DispatchReply = client.put(route, &request)?.parse()?;
        output::progress(&format!("Dispatched Job ID: {}", reply.dispatched_job_id));
        match reply.eval_id.0 {
            Some(eval) => self.wait.follow_until_running(&client, &reply.dispatched_job_id, Some(eval)),
            // There is no eval to follow if the token was used before, or if the child is itself periodic.
            None => Ok(ExitCode::SUCCESS),
        }
    }
}

impl Periodic {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        const NOT_FOLLOWED: &str = "the job is launched, but cannot be followed";
        let Self::Force { job, wait } = self;
        let (client, job) = resolve::parent_job(client, &job)?;
        let reply: JobWriteReply = client.put_empty(route!["job", job, "periodic", "force"])?.parse()?;
        // The reply does not name the child, but its eval does.
        let eval_id = reply.eval_id.0.context(NOT_FOLLOWED)?;
        let eval: Evaluation = client.get(route!["evaluation", eval_id]).context(NOT_FOLLOWED)?;
        output::progress(&format!("Launched Job ID: {}", eval.job_id));
        wait.follow_until_running(&client, &eval.job_id, Some(eval_id))
    }
}
