//! `orchctl log`: the event log and its archive as a whole.

mod backup;
mod destination;
mod keys;
mod recover;
mod restore;

use std::io::BufReader;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use orch_log::fault::Severity;
use orch_replica::history::Verification;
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
    /// Go on with a log that was rewound or has holes, and tell what is known to be missing
    Recover {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self, target: &Target) -> Result<ExitCode> {
        if target.at.is_some() {
            bail!("this command works on the whole log; leave out --at");
        }
        match self {
            Self::Verify { json } => return verify(&target.client()?, json),
            Self::Backup { file } => back_up(&target.client()?, &file)?,
            Self::Recover { json } => recover::recover(&target.client()?, json)?,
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
    let is_whole = found.faults.is_empty() && found.holes.iter().all(|hole| hole.accepted);
    let is_sound = is_whole && found.log_faults.iter().all(|fault| fault.severity == Severity::Risk);
    if json {
        output::json(&reply)?;
    } else {
        if is_sound {
            let (segments, bases) = (counted(found.segments as u64, "segment"), counted(found.bases as u64, "base"));
            let verdict = if found.holes.is_empty() { "The log is sound" } else { "What is left of the log is sound" };
            output::line(&format!("{verdict}. It holds {}, with {segments} and {bases} archived.", span(&found)))?;
        }
        tell_of_holes(&found)?;
        for fault in &found.faults {
            output::line(&output::printable(&format!("{}: {}", fault.blob, fault.problem)))?;
        }
        for fault in &found.log_faults {
            output::line(&output::printable(&fault.message))?;
        }
    }
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn tell_of_holes(history: &Verification) -> Result<()> {
    history.holes.iter().try_for_each(|hole| {
        output::line(&format!("The history has {hole}{}.", if hole.accepted { ", which was accepted" } else { "" }))
    })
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
