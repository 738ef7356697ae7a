//! Computes the running hash of the history from the records themselves, and not from the archive's own hashes.

use orch_model::archive::{Checkpoint, RunningHash};
use orch_model::recovery::Hole;
use orch_model::{FormatLevel, Index};
use orch_runtime::Meter;

use super::{History, HistoryError};

/// A checkpoint as the history gives it now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hashed {
    pub checkpoint: Checkpoint,
    /// The first index whose record was read. Of earlier ones, only the hash in the catalog is left.
    pub first: Index,
    /// The spans that the hash leaves out, because their records are lost.
    pub holes: Vec<Hole>,
}

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error(
        "checkpoints need format level 2, and the log is at level {0}, where an older process may encode records \
         anew; upgrade every control service first"
    )]
    Level(FormatLevel),
    #[error(
        "the checkpoint at index {index} has expired: history is kept from index {first}. Use a later checkpoint, or \
         check this one against an older backup with --backup"
    )]
    Expired { index: Index, first: Index },
    #[error(
        "the checkpoint is at index {index}, and this history ends at index {last}. Either it is an earlier or \
         another one, or it has lost its end"
    )]
    Future { index: Index, last: Index },
    #[error(
        "the history has {0}, so its hash cannot be computed. Put the records back, or accept their loss with \
         `orchctl log recover`"
    )]
    Hole(Hole),
    #[error(transparent)]
    History(#[from] HistoryError),
}

impl History {
    /// Computes the checkpoint at `index`, or else at the history's end. `level` is the log's format level.
    pub async fn checkpoint(
        &self,
        index: Option<Index>,
        level: FormatLevel,
        meter: &Meter,
    ) -> Result<Hashed, CheckpointError> {
        if level < FormatLevel::TWO {
            return Err(CheckpointError::Level(level));
        }
        let status = self.archive_status().await?;
        let origin = status.catalog.hash_at_origin();
        let first = origin.through.next();
        let last = self.last().await?;
        let index = index.unwrap_or(last);
        if index > last {
            return Err(CheckpointError::Future { index, last });
        } else if index < first {
            return Err(CheckpointError::Expired { index, first });
        }
        let mut holes = Vec::new();
        let checkpoint = self.extend_hash(origin, index, &mut holes, meter).await?.checkpoint();
        let known = status.holes();
        let is_accepted = |hole: &&Hole| known.iter().any(|known| known.accepted && known.covers(hole));
        match holes.iter().find(|hole| !is_accepted(hole)) {
            Some(&hole) => Err(CheckpointError::Hole(hole)),
            None => Ok(Hashed { checkpoint, first, holes }),
        }
    }

    /// Adds the records up to and including `through` to `hash`. It skips each hole, and adds that to `holes`.
    pub async fn extend_hash(
        &self,
        mut hash: RunningHash,
        through: Index,
        holes: &mut Vec<Hole>,
        meter: &Meter,
    ) -> Result<RunningHash, HistoryError> {
        let after = hash.through;
        meter.begin("hashing the history", through.0.saturating_sub(after.0));
        let mut entries = self.read(after, through);
        while let Some(delivery) = entries.next_skipping_holes(holes).await? {
            hash = self.archive().work(move || hash.extended(&delivery)).await;
            meter.set(hash.through.0 - after.0);
        }
        Ok(hash)
    }
}
