//! The text of a finding for an operator: the evidence for an orphan, and how it was resolved.

use std::collections::BTreeMap;
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::{AllocId, NodeId};
use orch_state::View;
use orch_state::cluster::{Alloc, Finding};
use orch_state::orphans::{Sighting, StrayReason, Suspicion, SuspicionReason, UnwantedReason};

/// The most characters that evidence quotes from a node's report.
const MAX_QUOTE: usize = 128;

pub(super) fn describe_orphan(view: &View, suspicion: &Suspicion<'_>, grace: Duration) -> Orphan {
    let &Suspicion { alloc, job, since, reason, .. } = suspicion;
    let evidence = match reason {
        SuspicionReason::Unwanted(_, reason) => {
            let job_state = match reason {
                UnwantedReason::Stopped => "was stopped",
                UnwantedReason::Purged => "was purged",
                UnwantedReason::Gone => "no longer exists",
            };
            format!("its job {job_state}, and after {grace:?} it had neither ended nor been told to stop")
        }
        SuspicionReason::Unstopped => {
            format!("it was told to stop, and after {grace:?} its node had not reported its end")
        }
        SuspicionReason::Unacked => format!("it was placed, and after {grace:?} its node had not acknowledged it"),
        SuspicionReason::Stray(sighting, why) => stray_evidence(view, alloc, sighting, why),
        SuspicionReason::Zombie => {
            format!("its node found no process of it, and after {grace:?} it still read as running")
        }
    };
    let kind = suspicion.kind();
    let foreign = suspicion.is_foreign();
    Orphan { kind, alloc, job: job.cloned(), since, deadline: since.time + grace, evidence, foreign }
}

fn stray_evidence(view: &View, alloc: AllocId, sighting: &Sighting, why: StrayReason) -> String {
    let quote = |text: &str| text.chars().filter(|c| !c.is_control()).take(MAX_QUOTE).collect::<String>();
    let more = if sighting.workloads > 1 { format!(" and {} more", sighting.workloads - 1) } else { String::new() };
    let why = match why {
        StrayReason::Unknown => "the log does not know its alloc".to_owned(),
        StrayReason::PlacedOn(node) => {
            let name = view.cluster.node(node).map_or_else(|| node.short(), |node| quote(&node.info().name));
            format!("its alloc is on node {name}")
        }
        StrayReason::Ended(Outcome::Lost) => "its alloc had been given up as lost".to_owned(),
        StrayReason::Ended(_) => "its alloc had ended".to_owned(),
    };
    let caveat = if sighting.foreign {
        format!(
            "; this log did not place it, as after a restore or a recovery, so orch will never end it unasked, and \
             starts no copy of its group beside it; `orchctl orphans end {}` ends it",
            alloc.short()
        )
    } else {
        String::new()
    };
    format!("the node runs task \"{}\" ({}){more}, but {why}{caveat}", quote(&sighting.task), quote(&sighting.handle))
}

/// Describes how a finding's orphans were resolved, with a count for each way if there are several orphans.
pub(super) fn resolution(view: &View, finding: &Finding) -> String {
    let mut ways: BTreeMap<&str, usize> = BTreeMap::new();
    for orphan in &finding.orphans {
        *ways.entry(how_resolved(view, finding.node, orphan)).or_default() += 1;
    }
    let total = finding.orphans.len();
    let describe =
        |(way, count): (&str, usize)| if total == 1 { way.to_owned() } else { format!("{way} ({count} of {total})") };
    ways.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}

fn how_resolved(view: &View, node: NodeId, orphan: &Orphan) -> &'static str {
    let is_down = view.cluster.node(node).is_none_or(|node| node.is_down());
    match (orphan.kind, view.cluster.alloc(orphan.alloc).map(AsRef::as_ref).map(Alloc::outcome)) {
        (OrphanKind::Stray, _) if is_down => "the node went down, and will say what it runs when it is back",
        // A stray can change between foreign and not foreign, and the two kinds have separate findings.
        (OrphanKind::Stray, _)
            if view.orphans.persists(node, &Orphan { foreign: !orphan.foreign, ..orphan.clone() }) =>
        {
            "the workload still runs, and a new finding takes its place"
        }
        (OrphanKind::Stray, _) => "the workload is gone",
        (_, Some(Some(Outcome::Lost))) => "the alloc was given up as lost",
        (_, Some(Some(_)) | None) => "the alloc ended",
        _ if is_down => "the node went down",
        (OrphanKind::Unacked, _) => "the node acknowledged the alloc",
        (OrphanKind::Zombie, _) => "the node accounted for the alloc",
        (OrphanKind::Unwanted | OrphanKind::Unstopped, _) => "the job was started again",
    }
}
