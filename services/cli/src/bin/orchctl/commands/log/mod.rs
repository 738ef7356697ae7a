//! `orchctl log`: the event log and its archive as a whole.

mod backup;
mod checkpoint;
mod destination;
mod keys;
mod recover;
mod restore;
mod source;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use orch_log::fault::Severity;
use orch_model::archive::Checkpoint;
use orch_replica::history::Verification;
use serde_json::json;

use self::backup::back_up;
use self::restore::Restore;
use self::source::Source;
use super::block_on;
use crate::client::ClusterFlags;
use crate::output::{self, counted};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the archive's hash chain, and list what is altered, truncated or missing
    Verify {
        /// Also check that no record has changed since `orchctl log checkpoint` printed this
        #[arg(long, value_name = "INDEX-HASH")]
        checkpoint: Option<Checkpoint>,
        #[command(flatten)]
        source: source::Flags,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a short hash of all history so far. Keep it outside the cluster, for `log verify --checkpoint`
    Checkpoint {
        #[command(flatten)]
        source: source::Flags,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Save all the history that a running cluster keeps to a new file, and the keys of its secrets to FILE.key
    Backup {
        /// The file to write, which must not exist yet
        file: PathBuf,
    },
    /// Restore a backup into an empty log. No control service may be running
    Restore(Restore),
    /// Continue with a log that was rewound or has lost records, and list what is known to be missing
    Recover {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self, cluster: &ClusterFlags) -> Result<ExitCode> {
        if cluster.at.is_some() {
            bail!("this command works on the whole log; leave out --at");
        }
        match self {
            Self::Verify { checkpoint, source, json } => return verify(&source.open(cluster)?, checkpoint, json),
            Self::Checkpoint { source, json } => checkpoint::print(&source.open(cluster)?, json)?,
            Self::Backup { file } => back_up(&cluster.client()?, &file)?,
            Self::Recover { json } => recover::recover(&cluster.client()?, json)?,
            Self::Restore(restore) => restore.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn verify(source: &Source, kept: Option<Checkpoint>, json: bool) -> Result<ExitCode> {
    let result = source.verify()?;
    let checked = kept.map(|kept| checkpoint::check(source, kept)).transpose();
    let is_complete = result.faults.is_empty() && result.holes.iter().all(|hole| hole.accepted);
    let is_sound =
        is_complete && checked.is_ok() && result.log_faults.iter().all(|fault| fault.severity == Severity::Risk);
    if json {
        let mut reply = serde_json::to_value(&result)?;
        if let Some(checked) = checked.transpose() {
            let holds = checked.is_ok();
            let message = checked.unwrap_or_else(|error| format!("{error:#}"));
            reply["Checkpoint"] = json!({"Holds": holds, "Message": message});
        }
        output::json(&reply)?;
    } else {
        print_verification(&result, is_sound)?;
        if let Some(proof) = checked? {
            output::line(&proof)?;
        }
    }
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_verification(result: &Verification, is_sound: bool) -> Result<()> {
    if is_sound {
        let segments = counted(result.segments as u64, "segment");
        let bases = counted(result.bases as u64, "base");
        let summary = if result.holes.is_empty() { "The log is sound" } else { "What is left of the log is sound" };
        let range = describe_range(result);
        output::line(&format!("{summary}. It holds {range}, with {segments} and {bases} archived."))?;
    }
    print_holes(result)?;
    for fault in &result.faults {
        output::line(&format!("{}: {}", fault.blob, fault.problem))?;
    }
    for fault in &result.log_faults {
        output::line(&fault.message)?;
    }
    Ok(())
}

fn print_holes(history: &Verification) -> Result<()> {
    for hole in &history.holes {
        output::line(&format!("The history has {hole}{}.", if hole.accepted { ", which was accepted" } else { "" }))?;
    }
    Ok(())
}

fn describe_range(history: &Verification) -> String {
    if history.last_index < history.first_index {
        return format!("the state at index {}", history.last_index);
    }
    format!("indexes {} to {}", history.first_index, history.last_index)
}
