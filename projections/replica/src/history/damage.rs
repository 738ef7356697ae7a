//! Finds what the history has lost, as far as that is possible without reading all of it.

use std::collections::BTreeSet;

use orch_log::fault::{Fault, FaultKind};
use orch_model::Index;
use orch_model::archive::{Base, BlobName, Catalog, Segment};
use orch_model::recovery::{Hole, Loss};

use super::{ArchiveStatus, History, HistoryError, MAX_ATTEMPTS};

/// What the history has lost.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Damages {
    /// The holes that the catalog or a recovery lists, and one for each segment, or for the oldest base, that is lost.
    pub holes: Vec<Hole>,
    /// The cuts of the other lost bases. Losing one of these loses no history, because it can be rebuilt from the
    /// segments.
    pub bases: Vec<Index>,
    /// Whether the stored catalog is lost. This process still has it in memory.
    pub catalog: bool,
}

impl History {
    /// Finds what is lost. This lists the archive's blobs, and reads only the blobs that were damaged when they were
    /// last read.
    pub async fn damages(&self) -> Result<Damages, HistoryError> {
        let mut status = self.archive_status().await?;
        for _ in 0..MAX_ATTEMPTS {
            let catalog_blob = status.commit.as_ref().map(|commit| &commit.compacted.catalog);
            let lost = self.archive().find_lost(status.catalog.blobs().chain(catalog_blob).collect()).await?;
            let damages = Damages::of(&status, &lost);
            // A compaction that has finished meanwhile deletes blobs legitimately, so check that the catalog is still
            // current.
            let current = if lost.is_empty() { None } else { Some(self.archive_status().await?) };
            match current.filter(|current| current.commit != status.commit) {
                Some(current) => status = current,
                None => return Ok(damages),
            }
        }
        Err(HistoryError::CatalogKeptChanging)
    }
}

impl Damages {
    fn of(status: &ArchiveStatus, lost: &BTreeSet<&BlobName>) -> Self {
        let Catalog { start, segments, bases, .. } = &*status.catalog;
        let is_lost = |base: &&Base| base.parts.iter().any(|part| lost.contains(&part.name));
        let mut holes = status.holes();
        let of_segments = segments.iter().filter(|segment| lost.contains(&segment.blob.name)).map(Segment::as_hole);
        for hole in of_segments.chain(start.iter().filter(is_lost).map(Base::as_hole)) {
            hole.add_to(&mut holes);
        }
        Self {
            holes,
            bases: bases.iter().filter(is_lost).map(|base| base.cut.index).collect(),
            catalog: status.commit.as_ref().is_some_and(|commit| lost.contains(&commit.compacted.catalog.name)),
        }
    }

    /// Whether there is no loss that an operator still has to accept.
    pub fn is_settled(&self) -> bool {
        self.holes.iter().all(|hole| hole.accepted) && self.bases.is_empty() && !self.catalog
    }

    pub fn faults(&self) -> Vec<Fault> {
        let remedy = "put it back from a copy, or have gc make a new one with `orchctl log recover`";
        let bases = self.bases.iter().map(|cut| format!("the base at index {cut}"));
        let parts = bases.chain(self.catalog.then(|| "the catalog".to_owned()));
        let parts =
            parts.map(|part| Fault::new(FaultKind::ArchiveDamaged, format!("the archive has lost {part}; {remedy}")));
        self.holes.iter().map(fault).chain(parts).collect()
    }
}

fn fault(hole: &Hole) -> Fault {
    let (kind, advice) = match hole.loss {
        Loss::History => (
            FaultKind::ArchiveDamaged,
            "and only reads of that span fail. `orchctl log verify` names the file to put back from a copy, and \
             `orchctl log recover` goes on without it",
        ),
        Loss::State => (
            FaultKind::LogHole,
            "and a service that starts without its state cannot pass it. `orchctl log recover` goes on without it",
        ),
    };
    if hole.accepted {
        Fault::new(FaultKind::AcceptedHole, format!("the history has {hole}, which was accepted"))
    } else {
        Fault::new(kind, format!("the history has {hole}, {advice}"))
    }
}
