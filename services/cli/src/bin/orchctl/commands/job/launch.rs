//! The commands that launch a job's child: `job dispatch` and `job periodic force`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use orch_model::job::Payload;
use serde_json::json;

use crate::client::{Client, Route};
use crate::monitor::{Wait, say};
use crate::shapes::{Accepted, Eval, Job};
use crate::{input, resolve};

#[derive(clap::Args)]
pub struct Dispatch {
    /// Its ID, or the start of it
    job: String,
    /// The file that holds the payload, or - for standard input
    payload: Option<PathBuf>,
    /// A meta key that the job takes, and its value. Repeat it for each
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    meta: Vec<(String, String)>,
    /// A request that repeats this launches nothing, and names the child of the first
    #[arg(long, value_name = "TOKEN")]
    idempotency_token: Option<String>,
    /// Text to put into the child's ID
    #[arg(long, value_name = "TEXT")]
    id_prefix_template: Option<String>,
    /// The child's priority, in place of the job's
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=100))]
    priority: Option<u8>,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Subcommand)]
pub enum Periodic {
    /// Launch a periodic job now, even if an earlier launch still runs
    Force {
        /// Its ID, or the start of it
        job: String,
        #[command(flatten)]
        wait: Wait,
    },
}

impl Dispatch {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let payload = self.payload.map(|file| input::bytes(&file, Payload::MAX_BYTES)).transpose();
        let payload = payload.context("the payload cannot be used")?.map(|bytes| Payload(bytes.into()));
        let (client, Job { id, .. }) = resolve::parent(client, &self.job)?;
        let body = json!({
            "Payload": payload,
            "Meta": BTreeMap::from_iter(self.meta),
            "IdPrefixTemplate": self.id_prefix_template,
            "Priority": self.priority,
        });
        let route = Route::new(["job", &id, "dispatch"]).with_some("idempotency_token", self.idempotency_token);
        let Accepted { child, eval, .. } = client.put(route, &body)?;
        say(&format!("Dispatched Job ID: {child}"));
        // The token was used before, and its child may be long gone. Or the child is periodic, and has nothing to run yet.
        if eval.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
        self.wait.follow_id(&client, &child, &eval)
    }
}

impl Periodic {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let Self::Force { job, wait } = self;
        let (client, Job { id, .. }) = resolve::parent(client, &job)?;
        let Accepted { eval, .. } = client.put(Route::new(["job", &id, "periodic", "force"]), &json!({}))?;
        let Eval { job: child, .. } =
            client.get(Route::new(["evaluation", &eval])).context("the job is launched, but cannot be followed")?;
        say(&format!("Launched Job ID: {child}"));
        wait.follow_id(&client, &child, &eval)
    }
}
