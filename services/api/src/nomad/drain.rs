//! A node's drain, and what that still waits for.

use orch_model::eval::WaitReason;
use orch_model::job::{JobKind, Labels};
use orch_model::node::Drain;
use orch_model::record::Stamp;
use orch_model::{JobKey, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Node, OwedCopy};
use serde::Serialize;

use super::nanos;
use super::waiting::Wait;

/// The allocs that a node's `Waiting` names. The others are counted.
const ALLOCS_NAMED: usize = 50;

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Strategy {
    /// Zero is none, and a negative one is "at once".
    deadline: i64,
    ignore_system_jobs: bool,
    force_deadline: Option<Timestamp>,
    started_at: Timestamp,
}

impl Strategy {
    pub fn new((drain, at): (&Drain, Stamp)) -> Self {
        let length = |deadline: Timestamp| if deadline > at.time { nanos(deadline.since(at.time)) } else { -1 };
        Self {
            deadline: drain.deadline.map_or(0, length),
            ignore_system_jobs: drain.ignore_system_jobs,
            force_deadline: drain.deadline,
            started_at: at.time,
        }
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct LastDrain {
    /// A cancellation supersedes the drain, so after one both times are its own.
    started_at: Timestamp,
    updated_at: Timestamp,
    pub status: &'static str,
    meta: Option<Labels>,
    /// The log names the user who asked, and not a token.
    #[serde(rename = "AccessorID")]
    accessor: &'static str,
    #[serde(skip)]
    pub updated: Stamp,
}

impl LastDrain {
    pub fn new(node: Node<'_>) -> Option<Self> {
        let (drain, set) = node.decisions.drain.as_ref()?;
        let (status, updated) = match node.decisions.drained.filter(|&(index, _)| index == set.index) {
            _ if drain.is_none() => ("canceled", *set),
            Some((_, at)) => ("complete", at),
            None => ("draining", *set),
        };
        let meta = drain.as_ref().map(|drain| drain.meta.clone()).filter(|meta| !meta.is_empty());
        Some(Self { started_at: set.time, updated_at: updated.time, status, meta, accessor: "", updated })
    }
}

/// The allocs of jobs that the reader may not `see` are only counted.
pub fn waits(cluster: &Cluster, node: Node<'_>, see: impl Fn(&JobKey) -> bool) -> Vec<Wait> {
    let Some((drain, _)) = node.drain() else { return Vec::new() };
    let kind = |alloc: &Alloc| cluster.incarnation(alloc.placement.incarnation).map(|job| job.spec().kind);
    let stays = |alloc: &Alloc| drain.ignore_system_jobs && kind(alloc).is_some_and(JobKind::runs_on_every_node);
    let leaving: Vec<_> = cluster.live_allocs_on(node.id).filter(|alloc| !stays(alloc)).collect();

    let named = leaving.iter().filter(|alloc| see(&alloc.placement.job)).take(ALLOCS_NAMED);
    let mut waits: Vec<_> = named.map(|alloc| of_alloc(cluster, drain, alloc, kind(alloc))).collect();
    let copies = if node.is_down() { Vec::new() } else { cluster.owed_copies(&[node.id].into()) };
    let named = copies.iter().filter(|copy| see(&copy.job)).take(ALLOCS_NAMED - waits.len());
    waits.extend(named.map(|copy| Wait { what: of_copy(copy), until: drain.deadline }));
    let more = leaving.len() + copies.len() - waits.len();
    waits.extend(
        (more > 0).then(|| Wait { what: format!("{more} more of its allocs to leave"), until: drain.deadline }),
    );
    waits
}

fn of_copy(OwedCopy { job, group, ordinal, holder, receiver }: &OwedCopy) -> String {
    let files = format!("the files of alloc {} ({}.{group}[{ordinal}])", holder.alloc.short(), job.id());
    match receiver {
        Some(receiver) => format!("{files} to be copied to alloc {}", receiver.short()),
        None => format!("{files} to be copied, once its replacement is placed on another node"),
    }
}

fn of_alloc(cluster: &Cluster, drain: &Drain, alloc: &Alloc, kind: Option<JobKind>) -> Wait {
    let who = format!("alloc {} ({})", alloc.id().short(), alloc.placement.name());
    if let Some(stop) = &alloc.stop {
        let until = cluster.group_of(alloc).map(|group| stop.at.time + group.stop_allowance());
        return Wait { what: format!("{who} to exit"), until };
    }
    let what = match kind {
        Some(JobKind::Batch) => format!("{who} to finish its work"),
        Some(JobKind::System | JobKind::Sysbatch) => format!("{who} to be stopped, once the other allocs have left"),
        Some(JobKind::Service) | None => {
            let mut backlog = cluster.backlog(alloc.placement.incarnation).iter();
            let is_stuck = |reason| !matches!(reason, &WaitReason::Drain { .. } | &WaitReason::Exit { .. });
            match backlog.find(|it| it.group == alloc.placement.group && is_stuck(&it.reason)) {
                Some(blocker) => format!("{who} to get its turn, behind a copy that waits for {}", blocker.reason),
                None => format!("{who} to get its turn, once enough other copies are healthy"),
            }
        }
    };
    Wait { what, until: drain.deadline }
}
