//! `orchctl system`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::client::{Client, Route};
use crate::output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Collect everything that has ended, whatever its age
    Gc,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Gc => {
                client.put::<Value>(Route::new(["system", "gc"]), &json!({}))?;
                output::line("Collected what has ended.")
            }
        }
    }
}
