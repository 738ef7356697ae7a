//! `orchctl log`: the event log and its archive as a whole.

mod backup;
mod destination;
mod keys;
mod recover;
mod restore;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use orch_log::fault::Severity;
use orch_replica::history::Verification;

use self::backup::back_up;
use self::restore::Restore;
use crate::client::{Client, ClusterFlags, route};
use crate::output::{self, counted};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the archive's hash chain, and list what is altered, truncated or missing
    Verify {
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
            Self::Verify { json } => return verify(&cluster.client()?, json),
            Self::Backup { file } => back_up(&cluster.client()?, &file)?,
            Self::Recover { json } => recover::recover(&cluster.client()?, json)?,
            Self::Restore(restore) => restore.run()?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn verify(client: &Client, json: bool) -> Result<ExitCode> {
    let reply = client.query_with_progress(route!["orch", "log", "verify"], None)?;
    let result: Verification = reply.parse()?;
    let is_complete = result.faults.is_empty() && result.holes.iter().all(|hole| hole.accepted);
    let is_sound = is_complete && result.log_faults.iter().all(|fault| fault.severity == Severity::Risk);
    if json {
        reply.print_json()?;
    } else {
        if is_sound {
            let segments = counted(result.segments as u64, "segment");
            let bases = counted(result.bases as u64, "base");
            let summary = if result.holes.is_empty() { "The log is sound" } else { "What is left of the log is sound" };
            let range = describe_range(&result);
            output::line(&format!("{summary}. It holds {range}, with {segments} and {bases} archived."))?;
        }
        print_holes(&result)?;
        for fault in &result.faults {
            output::line(&format!("{}: {}", fault.blob, fault.problem))?;
        }
        for fault in &result.log_faults {
            output::line(&fault.message)?;
        }
    }
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
