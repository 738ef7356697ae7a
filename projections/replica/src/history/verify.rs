//! Reads the whole archive back, and says what is not as it was written.

use std::collections::BTreeSet;

use orch_log::archive::{ArchiveError, Damage, Header, Pack};
use orch_log::fault;
use orch_model::Index;
use orch_model::archive::{Blob, BlobName, Catalog, Digest};
use orch_model::recovery::Hole;
use serde::{Deserialize, Serialize};

use super::{ArchiveStatus, History, HistoryError, ROUNDS};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Verification {
    pub first_index: Index,
    pub archived_through: Index,
    pub last_index: Index,
    pub segments: usize,
    pub bases: usize,
    pub bytes: u64,
    /// Empty when all is well.
    pub faults: Vec<Fault>,
    /// The spans of which no records are left. A damaged segment is among the faults instead.
    #[serde(default)]
    pub holes: Vec<Hole>,
    /// What is wrong with the log itself, or with the servers that hold it.
    #[serde(default)]
    pub log_faults: Vec<fault::Fault>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Fault {
    pub blob: BlobName,
    /// A sentence that says which part of history it is, and what is wrong with it.
    pub problem: String,
}

impl History {
    /// Checks each blob against the catalog, the catalog against the log, the hash chain, and that the log's own records
    /// can be read. It fails only when it cannot look; damage is in the result.
    pub async fn verify(&self) -> Result<Verification, HistoryError> {
        let mut sound = BTreeSet::new();
        for _ in 0..ROUNDS {
            let standing = match self.archive_status().await {
                Err(HistoryError::Archive(ArchiveError::Damaged { name, damage })) => {
                    return Ok(Verification {
                        faults: vec![fault(name, "the catalog", &damage)],
                        ..Default::default()
                    });
                }
                standing => standing?,
            };
            let (mut faults, mut damaged) = (Vec::new(), Vec::new());
            let own = standing.commit.as_ref().map(|commit| &commit.compacted.catalog);
            for Expected { what, blob, link } in expectations(own, &standing.catalog, &standing.holes()) {
                if sound.contains(&blob.name) {
                    continue;
                }
                match self.examine(blob, link).await? {
                    None => drop(sound.insert(blob.name.clone())),
                    Some(damage) => {
                        damaged.push(blob.name.clone());
                        faults.push(fault(blob.name.clone(), &what, &damage));
                    }
                }
            }
            // A compaction that has finished meanwhile removes blobs with every right.
            if faults.is_empty() || !self.has_dropped(&damaged).await? {
                return self.conclude(&standing, faults).await;
            }
        }
        Err(HistoryError::Overtaken)
    }

    async fn examine(&self, blob: &Blob, link: Link) -> Result<Option<Damage>, HistoryError> {
        let linked = match link {
            Link::None => self.archive().fetch(blob).await.map(|_| true),
            link => self.archive().read_pack(blob).await.map(|pack| link.holds(&pack)),
        };
        match linked {
            Ok(linked) => Ok((!linked).then_some(Damage::Unchained)),
            Err(ArchiveError::Damaged { damage, .. }) => Ok(Some(damage)),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether the current catalog has no more use for one of these.
    async fn has_dropped(&self, names: &[BlobName]) -> Result<bool, HistoryError> {
        let standing = self.archive_status().await?;
        let own = standing.commit.as_ref().map(|commit| &commit.compacted.catalog);
        let named: BTreeSet<_> = standing.catalog.blobs().chain(own).map(|blob| &blob.name).collect();
        Ok(names.iter().any(|name| !named.contains(name)))
    }

    async fn conclude(&self, standing: &ArchiveStatus, faults: Vec<Fault>) -> Result<Verification, HistoryError> {
        let (catalog, mut holes) = (&standing.catalog, standing.holes());
        let (cut, last) = (catalog.cut().index, self.last().await?);
        let mut tail = self.read(cut, last);
        while tail.next_across(&mut holes).await?.is_some() {}
        Ok(Verification {
            first_index: catalog.first(),
            archived_through: cut,
            last_index: last,
            segments: catalog.segments.len(),
            bases: catalog.all_bases().count(),
            bytes: catalog.bytes(),
            faults,
            holes,
            log_faults: match &self.0.log {
                Some(log) => {
                    log.scrub().await?;
                    standing.unaccepted(log.faults().await)
                }
                None => Vec::new(),
            },
        })
    }
}

struct Expected<'a> {
    what: String,
    blob: &'a Blob,
    link: Link,
}

/// What a blob's header must say.
#[derive(Clone, Copy)]
enum Link {
    None,
    Segment(Header),
    Part { previous: Option<Digest> },
}

impl Link {
    fn holds(self, pack: &Pack) -> bool {
        match self {
            Self::None => true,
            Self::Segment(header) => pack.header == header,
            Self::Part { previous } => pack.header.previous == previous,
        }
    }
}

/// What compactions replace soonest comes first. Nothing is expected of a blob whose loss was accepted.
fn expectations<'a>(own: Option<&'a Blob>, catalog: &'a Catalog, holes: &[Hole]) -> Vec<Expected<'a>> {
    let is_given_up = |span: Hole| holes.iter().any(|hole| hole.accepted && hole.covers(&span));
    let mut segments = Vec::new();
    let (mut after, mut previous) = (catalog.origin().index, catalog.anchor);
    for segment in &catalog.segments {
        let what = format!("the segment of indexes {} to {}", segment.after.next(), segment.through.index);
        let link = Link::Segment(Header { after, through: segment.through, previous });
        segments.extend((!is_given_up(segment.as_hole())).then_some(Expected { what, blob: &segment.blob, link }));
        (after, previous) = (segment.through.index, Some(segment.blob.sha256));
    }

    let mut all = Vec::from_iter(own.map(|blob| Expected { what: "the catalog".to_owned(), blob, link: Link::None }));
    all.extend(segments.pop());
    let start = catalog.start.iter().filter(|start| !is_given_up(start.as_hole()));
    for base in start.chain(&catalog.bases).rev() {
        let mut previous = None;
        for (number, blob) in base.parts.iter().enumerate() {
            let what = format!("part {number} of the base at index {}", base.cut.index);
            all.push(Expected { what, blob, link: Link::Part { previous } });
            previous = Some(blob.sha256);
        }
    }
    all.extend(segments);
    all
}

fn fault(blob: BlobName, what: &str, damage: &Damage) -> Fault {
    Fault { blob, problem: format!("{what} {damage}") }
}
