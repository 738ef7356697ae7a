//! `orchctl system`.

use anyhow::Result;

use crate::client::{Client, route};
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Garbage-collect everything that has ended, whatever its age
    Gc,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Gc => {
                client.put_empty(route!["system", "gc"])?;
                output::line("Collected what has ended.")
            }
        }
    }
}
