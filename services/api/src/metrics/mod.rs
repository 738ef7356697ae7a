//! A control process's counts of the cluster's state, as metrics.
//!
//! Metrics are served without a token, so they contain no name that a user chose.

mod exposition;

use std::collections::BTreeMap;
use std::time::Duration;

use orch_log::Extent;
use orch_log::fault::{Fault, FaultKind};
use orch_model::{FormatLevel, Index, Name};
use orch_replica::Replica;
use orch_replica::replica::short_log_fault;
use orch_state::Cluster;
use orch_state::cluster::{JobStatus, NodeStatus};
use strum::VariantArray;
use tokio::time::timeout;

pub use self::exposition::{CONTENT_TYPE, Exposition};

/// Metrics matter most when the log is down, so they wait no longer than this for it.
const LOG_TIMEOUT: Duration = Duration::from_secs(2);

type Counts = BTreeMap<&'static str, u64>;

#[derive(Debug)]
pub struct ControlMetrics {
    /// The last record that this process has folded.
    pub index: Index,
    /// `None` when the log did not answer.
    pub log: Option<HotLog>,
    /// `None` when the archive did not answer.
    pub archive: Option<Archived>,
    pub faults: Vec<Fault>,
    pub counts: StatusCounts,
}

#[derive(Debug)]
pub struct HotLog {
    pub last_index: Index,
    pub records: u64,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct Archived {
    /// Zero for a log that was never compacted.
    pub compacted_through: Index,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct StatusCounts {
    /// The format level that the cluster may write.
    pub format_level: FormatLevel,
    /// The scheduler that was elected last.
    pub leader: Option<Name>,
    pub nodes: Counts,
    pub jobs: Counts,
    /// The live allocs, and the placements that are queued.
    pub allocs: Counts,
    /// The evals that no plan has completed yet.
    pub open_evals: u64,
    /// The orphans in unresolved findings.
    pub orphans: u64,
}

impl StatusCounts {
    pub fn of(cluster: &Cluster) -> Self {
        let nodes = cluster.nodes(..).map(|node| match node.status() {
            NodeStatus::Initializing => ("initializing", 1),
            NodeStatus::Ready if node.takes_allocs() => ("ready", 1),
            NodeStatus::Ready => ("ineligible", 1),
            NodeStatus::Down { .. } => ("down", 1),
        });
        let jobs = cluster.jobs(..).map(|job| match cluster.job_status(job) {
            JobStatus::Pending => ("pending", 1),
            JobStatus::Running => ("running", 1),
            JobStatus::Dead => ("dead", 1),
        });
        let live = cluster.families().flat_map(|(_, family)| family.counts.values());
        let live = live.flat_map(|counts| {
            [("pending", counts.pending), ("running", counts.running), ("unknown", counts.unreachable)]
        });
        let waiting = cluster.jobs(..).filter(|job| !cluster.backlog(job.incarnation()).is_empty());
        let queued = waiting.flat_map(|job| cluster.summary(job).into_values()).map(|group| ("queued", group.queued));
        Self {
            format_level: cluster.level(),
            leader: cluster.election().map(|election| election.name.clone()),
            nodes: count_by_status(&["initializing", "ready", "ineligible", "down"], nodes),
            jobs: count_by_status(&["pending", "running", "dead"], jobs),
            allocs: count_by_status(&["queued", "pending", "running", "unknown"], live.chain(queued)),
            open_evals: cluster.families().map(|(_, family)| family.open_evals.len() as u64).sum(),
            orphans: cluster.open_findings().map(|finding| finding.orphans.len() as u64).sum(),
        }
    }
}

/// Sums counts by status. Every status is included, even with 0, because an alert cannot rely on a series that comes
/// and goes.
fn count_by_status(statuses: &[&'static str], items: impl Iterator<Item = (&'static str, u64)>) -> Counts {
    let mut counts: Counts = statuses.iter().map(|&status| (status, 0)).collect();
    for (status, count) in items {
        *counts.entry(status).or_default() += count;
    }
    counts
}

impl ControlMetrics {
    pub async fn measure(replica: &Replica, mut faults: Vec<Fault>) -> Self {
        let read = replica.read().index();
        let (extent, archive_status) = tokio::join!(
            timeout(LOG_TIMEOUT, replica.log().extent()),
            timeout(LOG_TIMEOUT, replica.history().archive_status())
        );
        let log = extent.ok().and_then(Result::ok).map(|Extent { first, last, bytes }| HotLog {
            last_index: last,
            records: last.next().0.saturating_sub(first.0),
            bytes,
        });
        // If the log was unreachable while `faults` were gathered, they cannot say that it was rewound. It may have
        // answered since, so that is checked here.
        if faults.iter().all(|fault| fault.kind != FaultKind::LogRewound) {
            faults.extend(log.as_ref().and_then(|log| short_log_fault(read, log.last_index)));
        }
        let archive = archive_status.ok().and_then(Result::ok).map(|archive_status| Archived {
            compacted_through: archive_status.commit.map_or(Index::ZERO, |commit| commit.compacted.cut),
            bytes: archive_status.catalog.bytes(),
        });
        let view = replica.read();
        Self { index: view.index(), log, archive, faults, counts: StatusCounts::of(&view.cluster) }
    }

    pub fn expose(&self, page: &mut Exposition) {
        let Self { index, log, archive, faults, counts } = self;
        page.flag("log_up", "Whether the log answered.", log.is_some());
        page.gauge("folded_index", "The last record that this process has folded.", index);
        if let Some(HotLog { last_index, records, bytes }) = log {
            page.gauge(
                "lag_records",
                "Records that this process has yet to fold.",
                last_index.0.saturating_sub(index.0),
            );
            page.gauge("log_last_index", "The log's last record.", last_index);
            page.gauge("log_records", "Records that have not been compacted.", records);
            page.gauge("log_bytes", "The size of those records.", bytes);
        }
        if let Some(Archived { compacted_through, bytes }) = archive {
            page.gauge("compacted_index", "The cut of the last compaction.", compacted_through);
            page.gauge("archive_bytes", "The size of the archive.", bytes);
        }
        let kinds: Vec<&str> = FaultKind::VARIANTS.iter().map(<&str>::from).collect();
        let faults = count_by_status(&kinds, faults.iter().map(|fault| (fault.kind.into(), 1)));
        page.by_label("faults", "kind", "What is wrong with the log, its archive or its keys.", &faults);
        page.gauge("format_level", "The format level that the cluster may write.", counts.format_level);
        page.by_status("nodes", "Nodes.", &counts.nodes);
        page.by_status("jobs", "Jobs.", &counts.jobs);
        page.by_status("allocs", "Allocs that are live, or queued for a place.", &counts.allocs);
        page.gauge("open_evals", "Evals that are unanswered or blocked.", counts.open_evals);
        page.gauge("orphans", "Orphans that were found, and are not resolved.", counts.orphans);
    }
}
