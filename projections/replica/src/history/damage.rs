//! What the history has lost, as far as that shows without reading all of it.

use std::collections::BTreeSet;

use orch_log::fault::{Fault, FaultKind};
use orch_model::Index;
use orch_model::archive::{Base, BlobName, Catalog};
use orch_model::recovery::{Hole, Loss};

use super::{ArchiveStatus, History, HistoryError, ROUNDS};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Damages {
    /// Those on record, and those that lost segments leave.
    pub holes: Vec<Hole>,
    /// The cuts of the lost bases that compaction can do without, or make anew.
    pub bases: Vec<Index>,
    /// Whether the stored catalog is lost, which this process still has in memory.
    pub catalog: bool,
}

impl History {
    /// Lists the archive, and reads only the blobs that were damaged when they were last read.
    pub async fn damages(&self) -> Result<Damages, HistoryError> {
        let mut standing = self.archive_status().await?;
        for _ in 0..ROUNDS {
            let own = standing.commit.as_ref().map(|commit| &commit.compacted.catalog);
            let lost = self.archive().lost(standing.catalog.blobs().chain(own).collect()).await?;
            let damages = Damages::of(&standing, &lost);
            // A compaction that has finished meanwhile removes blobs with every right.
            let now = if lost.is_empty() { None } else { Some(self.archive_status().await?) };
            match now.filter(|now| now.commit != standing.commit) {
                Some(now) => standing = now,
                None => return Ok(damages),
            }
        }
        Err(HistoryError::Overtaken)
    }
}

impl Damages {
    fn of(standing: &ArchiveStatus, lost: &BTreeSet<&BlobName>) -> Self {
        let Catalog { start, segments, bases, .. } = &*standing.catalog;
        let is_lost = |base: &&Base| base.parts.iter().any(|part| lost.contains(&part.name));
        let mut holes = standing.holes();
        let of_segments = segments.iter().filter(|it| lost.contains(&it.blob.name)).map(|it| it.as_hole());
        of_segments.chain(start.iter().filter(is_lost).map(Base::as_hole)).for_each(|hole| hole.add_to(&mut holes));
        Self {
            holes,
            bases: bases.iter().filter(is_lost).map(|base| base.cut.index).collect(),
            catalog: standing.commit.as_ref().is_some_and(|commit| lost.contains(&commit.compacted.catalog.name)),
        }
    }

    /// Whether there is nothing for an operator to decide.
    pub fn is_settled(&self) -> bool {
        self.holes.iter().all(|hole| hole.accepted) && self.bases.is_empty() && !self.catalog
    }

    pub fn faults(&self) -> Vec<Fault> {
        let remake = "put it back from a copy, or have gc make a new one with `orchctl log recover`";
        let bases = self.bases.iter().map(|cut| format!("the base at index {cut}"));
        let parts = bases.chain(self.catalog.then(|| "the catalog".to_owned()));
        let parts =
            parts.map(|it| Fault::new(FaultKind::ArchiveDamaged, format!("the archive has lost {it}; {remake}")));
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
    match hole.accepted {
        true => Fault::new(FaultKind::AcceptedHole, format!("the history has {hole}, which was accepted")),
        false => Fault::new(kind, format!("the history has {hole}, {advice}")),
    }
}
