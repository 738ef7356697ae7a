//! `orchctl log restore`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use orch_events::archive::Archive;
use orch_events::record::Role;
use orch_events::{Entropy, Epoch, Timestamp};
use orch_projections::history::Restorable;

use super::destination::Destination;
use super::span;
use crate::output;

#[derive(clap::Args)]
pub struct Restore {
    /// A file from `orchctl log backup`
    file: PathBuf,
    #[command(flatten)]
    destination: Destination,
}

impl Restore {
    pub async fn run(self) -> Result<()> {
        let unusable = || format!("cannot restore {}, and nothing was changed", self.file.display());
        let backup = Restorable::open(&self.file).await.with_context(unusable)?;
        let mut entropy = Entropy::from_os();
        let (epoch, first) = (Epoch::random(&mut entropy), backup.contents.last_index.next());
        let actor = Role::User.named(std::env::var("USER").unwrap_or_else(|_| "anonymous".to_owned()));
        let stage = async |archive: Archive| {
            let staged = backup.stage(&archive, epoch, actor, Timestamp::now(), &mut entropy).await;
            staged.context("the restore did not finish; run it again")
        };
        self.destination.fill(epoch, first, stage).await?;
        output::line(&format!("Restored {} under the new epoch {epoch}.", span(&backup.contents)))?;
        output::line(
            "Delete the `state` folder in every data directory. Then start the nodes, and last the control services.",
        )
    }
}
