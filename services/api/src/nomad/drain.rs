//! Converts a node's drain, and explains what the drain is still waiting for.

use orch_model::eval::WaitReason;
use orch_model::job::JobKind;
use orch_model::node::Drain;
use orch_model::record::Stamp;
use orch_model::{Index, JobKey};
use orch_nomad::NullIfEmpty;
use orch_nomad::node::{DrainStatus, DrainStrategy, LastDrain};
use orch_nomad::wait::Wait;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Node, PendingDiskCopy};

use super::nanos;

/// How many allocs a node's `Waiting` names. The others are only counted.
const MAX_ALLOCS_NAMED: usize = 50;

pub(super) fn strategy(drain: &Drain, started: Stamp) -> DrainStrategy {
    DrainStrategy {
        // In Nomad, 0 means no deadline, and a negative one means at once.
        deadline: match drain.deadline {
            None => 0,
            Some(deadline) if deadline > started.time => nanos(deadline.since(started.time)),
            Some(_) => -1,
        },
        ignore_system_jobs: drain.ignore_system_jobs,
        force_deadline: drain.deadline,
        started_at: started.time,
    }
}

/// The node's latest drain, and the index at which its status last changed.
pub(super) fn last_drain(node: Node<'_>) -> Option<(LastDrain, Index)> {
    let (drain, requested) = node.decisions.drain.as_ref()?;
    let (status, updated) = match node.decisions.drained {
        _ if drain.is_none() => (DrainStatus::Canceled, *requested),
        Some((request_index, completed)) if request_index == requested.index => (DrainStatus::Complete, completed),
        _ => (DrainStatus::Draining, *requested),
    };
    let meta = NullIfEmpty(drain.as_ref().map(|drain| drain.meta.clone()).unwrap_or_default());
    let last_drain = LastDrain { started_at: requested.time, updated_at: updated.time, status, meta, accessor: "" };
    Some((last_drain, updated.index))
}

/// Explains what the node's drain is waiting for. The allocs of jobs for which `is_visible` is false are counted, but
/// not named.
pub fn waits(cluster: &Cluster, node: Node<'_>, is_visible: impl Fn(&JobKey) -> bool) -> Vec<Wait> {
    let Some((drain, _)) = node.drain() else { return Vec::new() };
    let may_stay =
        |alloc: &Alloc| drain.ignore_system_jobs && job_kind(cluster, alloc).is_some_and(JobKind::runs_on_every_node);
    let leaving: Vec<_> = cluster.live_allocs_on(node.id).filter(|alloc| !may_stay(alloc)).collect();
    let disk_copies = if node.is_down() { Vec::new() } else { cluster.pending_disk_copies(&[node.id].into()) };

    let alloc_waits =
        leaving.iter().filter(|alloc| is_visible(&alloc.placement.job)).map(|alloc| alloc_wait(cluster, drain, alloc));
    let copy_waits = disk_copies.iter().filter(|copy| is_visible(&copy.job)).map(|copy| disk_copy_wait(drain, copy));
    let mut waits: Vec<_> = alloc_waits.chain(copy_waits).take(MAX_ALLOCS_NAMED).collect();
    let unnamed = leaving.len() + disk_copies.len() - waits.len();
    if unnamed > 0 {
        waits.push(Wait { what: format!("{unnamed} more of its allocs to leave"), until: drain.deadline });
    }
    waits
}

fn job_kind(cluster: &Cluster, alloc: &Alloc) -> Option<JobKind> {
    cluster.incarnation(alloc.placement.incarnation).map(|job| job.spec().kind)
}

fn disk_copy_wait(drain: &Drain, PendingDiskCopy { job, group, ordinal, holder, receiver }: &PendingDiskCopy) -> Wait {
    let files = format!("the files of alloc {} ({}.{group}[{ordinal}])", holder.alloc.short(), job.id());
    let what = match receiver {
        Some(receiver) => format!("{files} to be copied to alloc {}", receiver.short()),
        None => format!("{files} to be copied, once its replacement is placed on another node"),
    };
    Wait { what, until: drain.deadline }
}

fn alloc_wait(cluster: &Cluster, drain: &Drain, alloc: &Alloc) -> Wait {
    let label = format!("alloc {} ({})", alloc.id().short(), alloc.placement.name());
    if let Some(stop) = &alloc.stop {
        let until = cluster.group_of(alloc).map(|group| stop.at.time + group.max_stop_duration());
        return Wait { what: format!("{label} to exit"), until };
    }
    let what = match job_kind(cluster, alloc) {
        Some(JobKind::Batch) => format!("{label} to finish its work"),
        Some(JobKind::System | JobKind::Sysbatch) => format!("{label} to be stopped, once the other allocs have left"),
        Some(JobKind::Service) | None => {
            // Waiting for a drain or for an exit is normal progress, so only another reason is worth naming.
            let blocker = cluster.backlog(alloc.placement.incarnation).iter().find(|waiting| {
                waiting.group == alloc.placement.group
                    && !matches!(
                        waiting.reason,
                        WaitReason::Drain { .. } | WaitReason::Exit { .. } | WaitReason::Rebalance { .. }
                    )
            });
            match blocker {
                Some(blocker) => format!("{label} to get its turn, behind a copy that waits for {}", blocker.reason),
                None => format!("{label} to get its turn, once enough other copies are healthy"),
            }
        }
    };
    Wait { what, until: drain.deadline }
}
