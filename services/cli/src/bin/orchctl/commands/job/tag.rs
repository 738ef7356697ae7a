//! `orchctl job tag`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::client::{Client, Route};
use crate::shapes::Job;
use crate::{output, resolve};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Name a version, which keeps it and its job from being collected
    Apply {
        /// Its ID, or the start of it
        job: String,
        /// The tag, which no other version of the job may have
        #[arg(long)]
        name: String,
        /// What the version is kept for
        #[arg(long)]
        description: Option<String>,
        /// One that `job history` lists [default: the latest]
        #[arg(long)]
        version: Option<u64>,
    },
    /// Remove a tag
    Unset {
        /// Its ID, or the start of it
        job: String,
        /// The tag
        #[arg(long)]
        name: String,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        let route = |id: &str, name: &str| Route::new(["job", id, "versions", name, "tag"]);
        match self {
            Self::Apply { job, name, description, version } => {
                let (client, Job { id, .. }) = resolve::job(client, &job)?;
                let version =
                    version.map_or_else(|| client.get(Route::new(["job", &id])).map(|it: Job| it.version), Ok)?;
                client.put::<Value>(route(&id, &name), &json!({"Version": version, "Description": description}))?;
                output::line(&format!("Version {version} of job {id:?} is tagged {name:?}."))
            }
            Self::Unset { job, name } => {
                let (client, Job { id, .. }) = resolve::job(client, &job)?;
                client.delete::<Value>(route(&id, &name))?;
                output::line(&format!("The tag {name:?} is removed from job {id:?}."))
            }
        }
    }
}
