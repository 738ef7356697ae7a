//! `orchctl job tag`.

use anyhow::Result;
use orch_model::Version;
use orch_nomad::job::{Job, TagRequest};

use crate::client::{Client, route};
use crate::{output, resolve};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Tag a version, which keeps it and its job from being collected
    Apply {
        /// The job's ID, or a prefix of it
        job: String,
        /// The tag's name, which no other version of the job may have
        #[arg(long)]
        name: String,
        /// Why the version is kept
        #[arg(long)]
        description: Option<String>,
        /// A version that `job history` lists [default: the latest]
        #[arg(long)]
        version: Option<u64>,
    },
    /// Remove a tag
    Unset {
        /// The job's ID, or a prefix of it
        job: String,
        /// The tag's name
        #[arg(long)]
        name: String,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Apply { job, name, description, version } => {
                let (client, id) = resolve::job(client, &job)?;
                let version = match version {
                    Some(number) => Version(number),
                    None => client.get::<Job>(route!["job", id])?.definition.version,
                };
                let request = TagRequest { namespace: None, version: Some(version), description };
                client.put(route!["job", id, "versions", name, "tag"], &request)?;
                output::line(&format!("Version {version} of job {id:?} is tagged {name:?}."))
            }
            Self::Unset { job, name } => {
                let (client, id) = resolve::job(client, &job)?;
                client.delete(route!["job", id, "versions", name, "tag"])?;
                output::line(&format!("The tag {name:?} is removed from job {id:?}."))
            }
        }
    }
}
