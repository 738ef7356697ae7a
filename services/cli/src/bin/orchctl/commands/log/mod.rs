//! `orchctl log`: the event log and its archive as a whole.

mod backup;
mod destination;
mod keys;
mod restore;

use std::io::BufReader;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use orch_events::fault::Severity;
use orch_projections::history::Verification;
use serde_json::Value;

use self::backup::back_up;
use self::restore::Restore;
use crate::client::{Client, Route, Target};
use crate::output::{self, counted};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the archive's hash chain, and name what is altered, cut short or missing
    Verify {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Save all the history that a running cluster keeps, as one new file, and its keys as FILE.key
    Backup {
        /// It must not exist yet
        file: PathBuf,
    },
    /// Fill an empty log from a backup. No control service may be running
    Restore(Restore),
}

impl Command {
    pub fn run(self, target: &Target) -> Result<ExitCode> {
        if target.at.is_some() {
            bail!("this command works on the whole log; leave out --at");
        }
        match self {
            Self::Verify { json } => return verify(&target.client()?, json),
            Self::Backup { file } => back_up(&target.client()?, &file)?,
            Self::Restore(restore) => block_on(restore.run())?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn verify(client: &Client, json: bool) -> Result<ExitCode> {
    // The answer takes as long as reading the archive does.
    let reply = BufReader::new(client.stream(Route::new(["orch", "log", "verify"]), None)?);
    let reply: Value = serde_json::from_reader(reply).context("the server's reply cannot be read")?;
    let found: Verification = serde_json::from_value(reply.clone()).context("the server's reply cannot be read")?;
    let is_sound = found.faults.is_empty() && found.log_faults.iter().all(|fault| fault.severity == Severity::Risk);
    if json {
        output::json(&reply)?;
    } else {
        if is_sound {
            let (segments, bases) = (counted(found.segments as u64, "segment"), counted(found.bases as u64, "base"));
            output::line(&format!(
                "The log is sound. It holds {}, with {segments} and {bases} archived.",
                span(&found)
            ))?;
        }
        for fault in &found.faults {
            output::line(&output::printable(&format!("{}: {}", fault.blob, fault.problem)))?;
        }
        for fault in &found.log_faults {
            output::line(&output::printable(&fault.message))?;
        }
    }
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn span(history: &Verification) -> String {
    if history.last_index < history.first_index {
        return format!("the state at index {}", history.last_index);
    }
    format!("indexes {} to {}", history.first_index, history.last_index)
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
