//! The flags that say where to restore a backup to, and the creation of the log there.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use orch_log::archive::Archive;
use orch_log::{embedded, jetstream};
use orch_model::draft::Batch;
use orch_model::{Epoch, Index};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("log").required(true))]
pub struct Destination {
    /// Restore to these NATS servers, as nats://HOST:PORT, separated by commas
    #[arg(long, group = "log", value_name = "URL")]
    nats: Option<String>,
    #[command(flatten)]
    nats_access: orch::NatsAccess,
    /// Restore to the embedded log of `orchd dev --data-dir DIR`
    #[arg(long, group = "log", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// How many NATS servers hold the log [default: 3 in a cluster]
    #[arg(long, env = "ORCH_REPLICAS", value_parser = clap::value_parser!(u8).range(1..=5), value_name = "N")]
    replicas: Option<u8>,
    /// Keep the archive in this directory, as orchd's flag of the same name does
    #[arg(long, env = "ORCH_ARCHIVE_DIR", value_name = "DIR")]
    archive_dir: Option<PathBuf>,
}

impl Destination {
    /// Creates a log that starts at `first`. `stage` is called to copy the backup into the new log's archive, and
    /// returns the log's first record.
    pub async fn create_log(
        &self,
        epoch: Epoch,
        first: Index,
        stage: impl AsyncFnOnce(Archive) -> Result<Batch>,
    ) -> Result<()> {
        let chosen_archive = self.archive_dir.as_ref().map(Archive::in_directory);
        match (&self.nats, &self.data_dir) {
            (Some(urls), _) => {
                let options = self.nats_access.control_options(urls, "orchctl log restore", self.replicas)?;
                let connecting = jetstream::connect(options);
                let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
                let connection = connected.ok().context("NATS cannot be reached; check the address")??;
                let reserved = connection.reserve_log(epoch, first).await?;
                let archive = chosen_archive.unwrap_or_else(|| Archive::in_object_store(&connection));
                reserved.complete(&stage(archive).await?).await?;
            }
            (None, Some(dir)) => {
                let reserved = embedded::Reserved::new(&dir.join("log"), epoch, first)?;
                let archive = chosen_archive.unwrap_or_else(|| Archive::in_directory(dir.join("archive")));
                reserved.complete(&stage(archive).await?)?;
            }
            (None, None) => bail!("say where to restore to, with --nats or --data-dir"),
        }
        Ok(())
    }
}
