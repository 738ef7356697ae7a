//! `orchctl log`: the event log and its archive as a whole.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use orch_events::archive::Archive;
use orch_events::log::{embedded, jetstream};
use orch_events::record::Role;
use orch_events::{Entropy, Epoch, Timestamp};
use orch_projections::history::{Restorable, Verification};
use serde_json::Value;

use crate::client::{Client, PATIENCE, Route, Target};
use crate::output::{self, counted};

const CONNECT_TIME: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check the archive's hash chain, and name what is altered, cut short or missing
    Verify {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Save all the history that a running cluster keeps, as one new file
    Backup {
        /// It must not exist yet
        file: PathBuf,
    },
    /// Fill an empty log from a backup. No control service may be running
    Restore(Restore),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("log").required(true))]
pub struct Restore {
    /// A file from `orchctl log backup`
    file: PathBuf,
    /// Restore to these NATS servers, as nats://HOST:PORT, separated by commas
    #[arg(long, group = "log", value_name = "URL")]
    nats: Option<String>,
    #[command(flatten)]
    nats_access: orch::NatsAccess,
    /// Restore to the embedded log of `orchd dev --data-dir DIR`
    #[arg(long, group = "log", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// How many NATS servers hold the log
    #[arg(long, env = "ORCH_REPLICAS", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=5), value_name = "N")]
    replicas: u8,
    /// Keep the archive in this directory, as orchd's flag of the same name does
    #[arg(long, env = "ORCH_ARCHIVE_DIR", value_name = "DIR")]
    archive_dir: Option<PathBuf>,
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
    if json {
        output::json(&reply)?;
    } else if found.faults.is_empty() {
        let (segments, bases) = (counted(found.segments as u64, "segment"), counted(found.bases as u64, "base"));
        output::line(&format!("The log is sound. It holds {}, with {segments} and {bases} archived.", span(&found)))?;
    } else {
        for fault in &found.faults {
            output::line(&output::printable(&format!("{}: {}", fault.blob, fault.problem)))?;
        }
    }
    Ok(if found.faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The file gets its name only once it is whole, synced and checked.
fn back_up(client: &Client, file: &Path) -> Result<()> {
    if file.symlink_metadata().is_ok() {
        bail!("{} exists, and a backup replaces no file; give another name", file.display());
    }
    let dir = file.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let cannot_write = || format!("cannot write to {}", dir.display());
    let mut partial = tempfile::Builder::new().prefix(".orch-backup-").tempfile_in(dir).with_context(cannot_write)?;
    let mut reply = client.stream(Route::new(["orch", "log", "backup"]), Some(PATIENCE))?;
    let broke_off =
        "the backup broke off, and nothing was saved; `orchctl log verify` shows if the archive is the cause";
    let bytes = io::copy(&mut reply, &mut partial).context(broke_off)?;
    partial.as_file().sync_all().with_context(cannot_write)?;
    let backup = block_on(async { Restorable::open(partial.path()).await.context("nothing was saved") })?;
    partial.persist_noclobber(file).with_context(cannot_write)?;
    File::open(dir).and_then(|dir| dir.sync_all()).with_context(cannot_write)?;
    output::line(&format!("Saved {} to {} ({bytes} bytes).", span(&backup.contents), file.display()))
}

impl Restore {
    async fn run(self) -> Result<()> {
        let unusable = || format!("cannot restore {}, and nothing was changed", self.file.display());
        let backup = Restorable::open(&self.file).await.with_context(unusable)?;
        let mut entropy = Entropy::from_os();
        let (epoch, first) = (Epoch::random(&mut entropy), backup.contents.last_index.next());
        let actor = Role::User.named(std::env::var("USER").unwrap_or_else(|_| "anonymous".to_owned()));
        let chosen = self.archive_dir.map(Archive::in_directory);
        let stage = async |archive: Archive| {
            let staged = backup.stage(&archive, epoch, actor, Timestamp::now(), &mut entropy).await;
            staged.context("the restore did not finish; run it again")
        };
        match (self.nats, self.data_dir) {
            (Some(urls), _) => {
                let connecting = jetstream::connect(self.nats_access.control_options(&urls, "orchctl log restore")?);
                let connected = tokio::time::timeout(CONNECT_TIME, connecting).await;
                let connection = connected.ok().context("NATS cannot be reached; check the address")??;
                let reserved = connection.reserve_log(epoch, first, self.replicas.into()).await?;
                reserved
                    .complete(&stage(chosen.unwrap_or_else(|| Archive::in_object_store(&connection))).await?)
                    .await?;
            }
            (None, Some(dir)) => {
                let reserved = embedded::Reserved::new(&dir.join("log"), epoch, first)?;
                reserved
                    .complete(&stage(chosen.unwrap_or_else(|| Archive::in_directory(dir.join("archive")))).await?)?;
            }
            (None, None) => bail!("say where to restore to, with --nats or --data-dir"),
        }
        output::line(&format!("Restored {} under the new epoch {epoch}.", span(&backup.contents)))?;
        output::line(
            "Delete the `state` folder in every data directory. Then start the nodes, and last the control services.",
        )
    }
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
