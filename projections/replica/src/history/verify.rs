//! Reads the whole archive back, and reports every blob that is not as it was written.

use std::collections::BTreeSet;

use orch_log::archive::{ArchiveError, Damage, DecodedBlob, Header};
use orch_log::fault;
use orch_model::Index;
use orch_model::archive::{Blob, BlobName, Catalog, Digest};
use orch_model::recovery::Hole;
use orch_runtime::Meter;
use serde::{Deserialize, Serialize};

use super::{ArchiveStatus, History, HistoryError, MAX_ATTEMPTS};

/// The result of `orchctl log verify`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Verification {
    pub first_index: Index,
    pub archived_through: Index,
    pub last_index: Index,
    pub segments: usize,
    pub bases: usize,
    pub bytes: u64,
    /// The damaged blobs.
    pub faults: Vec<BlobFault>,
    /// The spans of which no records are left. A damaged segment is listed in `faults` instead.
    #[serde(default)]
    pub holes: Vec<Hole>,
    /// What is wrong with the log itself, or with the servers that hold it.
    #[serde(default)]
    pub log_faults: Vec<fault::Fault>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct BlobFault {
    pub blob: BlobName,
    /// A sentence that says which part of history it is, and what is wrong with it.
    pub problem: String,
}

impl History {
    /// Checks each blob against the catalog, the catalog against the log, the hash chain, and that the log's own
    /// records can be read. It fails only if it cannot check. Damage is reported in the result.
    pub async fn verify(&self, meter: &Meter) -> Result<Verification, HistoryError> {
        let mut intact = BTreeSet::new();
        for _ in 0..MAX_ATTEMPTS {
            let status = match self.archive_status().await {
                Err(HistoryError::Archive(ArchiveError::Damaged { name, damage })) => {
                    return Ok(Verification {
                        faults: vec![fault(name, "the catalog", &damage)],
                        ..Default::default()
                    });
                }
                status => status?,
            };
            let mut faults = Vec::new();
            let mut damaged = Vec::new();
            let catalog_blob = status.commit.as_ref().map(|commit| &commit.compacted.catalog);
            meter.begin("checking the archive", status.catalog.bytes());
            for ExpectedBlob { what, blob, link } in expected_blobs(catalog_blob, &status.catalog, &status.holes()) {
                meter.advance(blob.bytes);
                if intact.contains(&blob.name) {
                    continue;
                }
                match self.check_blob(blob, link).await? {
                    None => drop(intact.insert(blob.name.clone())),
                    Some(damage) => {
                        damaged.push(blob.name.clone());
                        faults.push(fault(blob.name.clone(), &what, &damage));
                    }
                }
            }
            // A compaction that has finished meanwhile deletes blobs legitimately. In that case, check again.
            if faults.is_empty() || !self.has_dropped(&damaged).await? {
                return self.verify_log(&status, faults, meter).await;
            }
        }
        Err(HistoryError::CatalogKeptChanging)
    }

    async fn check_blob(&self, blob: &Blob, link: ChainLink) -> Result<Option<Damage>, HistoryError> {
        let linked = match link {
            ChainLink::None => self.archive().fetch(blob).await.map(|_| true),
            link => self.archive().read_decoded(blob).await.map(|pack| link.holds(&pack)),
        };
        match linked {
            Ok(linked) => Ok((!linked).then_some(Damage::Unchained)),
            Err(ArchiveError::Damaged { damage, .. }) => Ok(Some(damage)),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether any of these blobs is no longer listed in the current catalog.
    async fn has_dropped(&self, names: &[BlobName]) -> Result<bool, HistoryError> {
        let status = self.archive_status().await?;
        let catalog_blob = status.commit.as_ref().map(|commit| &commit.compacted.catalog);
        let named: BTreeSet<_> = status.catalog.blobs().chain(catalog_blob).map(|blob| &blob.name).collect();
        Ok(names.iter().any(|name| !named.contains(name)))
    }

    async fn verify_log(
        &self,
        status: &ArchiveStatus,
        faults: Vec<BlobFault>,
        meter: &Meter,
    ) -> Result<Verification, HistoryError> {
        let catalog = &status.catalog;
        let mut holes = status.holes();
        let cut = catalog.cut().index;
        let last = self.last().await?;
        let mut tail = self.read(cut, last);
        meter.begin("checking the log", last.0.saturating_sub(cut.0));
        while let Some(delivery) = tail.next_skipping_holes(&mut holes).await? {
            meter.set(delivery.cursor.index.0 - cut.0);
        }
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
                    status.without_accepted_holes(log.faults().await)
                }
                None => Vec::new(),
            },
        })
    }
}

struct ExpectedBlob<'a> {
    /// The blob's description for an operator, such as `the catalog`.
    what: String,
    blob: &'a Blob,
    link: ChainLink,
}

/// What a blob's header must say about its place in the hash chain.
#[derive(Clone, Copy)]
enum ChainLink {
    None,
    Segment(Header),
    Part { previous: Option<Digest> },
}

impl ChainLink {
    fn holds(self, pack: &DecodedBlob) -> bool {
        match self {
            Self::None => true,
            Self::Segment(header) => pack.header == header,
            Self::Part { previous } => pack.header.previous == previous,
        }
    }
}

/// Lists the blobs to check, starting with those that compactions replace soonest. A blob whose loss was accepted is
/// left out.
fn expected_blobs<'a>(catalog_blob: Option<&'a Blob>, catalog: &'a Catalog, holes: &[Hole]) -> Vec<ExpectedBlob<'a>> {
    let is_accepted_loss = |span: Hole| holes.iter().any(|hole| hole.accepted && hole.covers(&span));
    let mut segments = Vec::new();
    let mut after = catalog.origin().index;
    let mut previous = catalog.anchor;
    for segment in &catalog.segments {
        let what = format!("the segment of indexes {} to {}", segment.after.next(), segment.through.index);
        let link = ChainLink::Segment(Header { after, through: segment.through, previous });
        segments.extend((!is_accepted_loss(segment.as_hole())).then_some(ExpectedBlob {
            what,
            blob: &segment.blob,
            link,
        }));
        after = segment.through.index;
        previous = Some(segment.blob.sha256);
    }

    let mut all = Vec::from_iter(catalog_blob.map(|blob| ExpectedBlob {
        what: "the catalog".to_owned(),
        blob,
        link: ChainLink::None,
    }));
    all.extend(segments.pop());
    let start = catalog.start.iter().filter(|start| !is_accepted_loss(start.as_hole()));
    for base in start.chain(&catalog.bases).rev() {
        let mut previous = None;
        for (number, blob) in base.parts.iter().enumerate() {
            let what = format!("part {number} of the base at index {}", base.cut.index);
            all.push(ExpectedBlob { what, blob, link: ChainLink::Part { previous } });
            previous = Some(blob.sha256);
        }
    }
    all.extend(segments);
    all
}

fn fault(blob: BlobName, what: &str, damage: &Damage) -> BlobFault {
    BlobFault { blob, problem: format!("{what} {damage}") }
}
