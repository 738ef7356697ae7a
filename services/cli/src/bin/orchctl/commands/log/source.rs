//! The history that `log verify` and `log checkpoint` read: a running cluster's, or that in a backup.

use std::path::{Path, PathBuf};

use anyhow::Result;
use orch_model::Index;
use orch_nomad::audit::LogCheckpoint;
use orch_replica::History;
use orch_replica::history::{Hashed, Verification};

use super::block_on;
use crate::client::{Client, ClusterFlags, route};
use crate::progress::with_bar;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Read a file from `orchctl log backup`, which needs no cluster
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
}

pub enum Source {
    Cluster(Client),
    Backup(History),
}

impl Flags {
    pub fn open(&self, cluster: &ClusterFlags) -> Result<Source> {
        let open_backup = |path: &Path| block_on(async { Ok(History::open_backup(path).await?) });
        Ok(match &self.backup {
            Some(path) => Source::Backup(open_backup(path)?),
            None => Source::Cluster(cluster.client()?),
        })
    }
}

impl Source {
    pub fn verify(&self) -> Result<Verification> {
        match self {
            Self::Cluster(client) => client.query_with_progress(route!["orch", "log", "verify"], None)?.parse(),
            Self::Backup(history) => with_bar(|meter| block_on(async { Ok(history.verify(meter).await?) })),
        }
    }

    /// Computes the checkpoint at `index`, or else at the history's end.
    pub fn checkpoint(&self, index: Option<Index>) -> Result<LogCheckpoint> {
        let history = match self {
            Self::Cluster(client) => {
                let route = route!["orch", "log", "checkpoint"].with_optional("to", index);
                return client.query_with_progress(route, None)?.parse();
            }
            Self::Backup(history) => history,
        };
        let Hashed { checkpoint, first, holes } = with_bar(|meter| {
            block_on(async {
                let level = history.salvage().await?.view.cluster.level();
                Ok(history.checkpoint(index, level, meter).await?)
            })
        })?;
        Ok(LogCheckpoint { checkpoint, index: checkpoint.index, first_index: first, holes })
    }
}
