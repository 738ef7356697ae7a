//! Reports orphans, node by node. The orphan projection lists *suspicions*: allocs about which a node and the log
//! disagree. Once a suspicion has lasted for its grace period, this module puts it in a finding.
//!
//! Grace periods are measured only on gc's own steady clock. Once gc has seen a suspicion for its grace period, at
//! least that much time has passed, whatever the clock of the record's writer said and however the wall clock has
//! jumped.

mod schedule;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::record::encoded_len;
use orch_model::{AllocId, Entropy, Event, FindingId, Incarnation, Index, NodeId};
use orch_state::View;
use orch_state::cluster::Finding;
use orch_state::orphans::{StrayReason, Suspicion, SuspicionReason};

use self::schedule::Schedule;
use crate::{Budget, Events, Graces};

/// A node's open findings name at most this many orphans of one kind. Further orphans wait until those findings are
/// resolved.
pub(crate) const MAX_NAMED: usize = 500;

/// Orphans past this size go into the node's next finding.
const MAX_FINDING_BYTES: usize = 256 * 1024;

/// A node with an open finding is checked this often, even if nothing shows that it has changed.
const RECHECK: Duration = Duration::from_secs(30);

/// A busy node is checked this many times in a grace period. Nearly every suspicion begins and ends between two checks,
/// and so never needs a timer.
const CHECKS_PER_GRACE: u32 = 8;

#[derive(Debug, Clone)]
pub(crate) struct Watcher {
    graces: Graces,
    /// The nodes that changed up to this index have been scheduled.
    scheduled_through: Index,
    /// How often the view had been rebuilt at the last round. After a rebuild, every node is checked again.
    rebuilds: u64,
    schedule: Schedule,
    /// The open findings of each node.
    open: BTreeMap<NodeId, Vec<FindingId>>,
    timers: BTreeMap<NodeId, BTreeMap<(AllocId, OrphanKind), Timer>>,
    /// The jobs whose allocs the scheduler is evidently still stopping, because one of their unwanted allocs has just
    /// ceased to be a suspect. Their other unwanted allocs are not reported before the given time.
    stopping: BTreeMap<Incarnation, Duration>,
}

/// The grace period of one suspicion.
#[derive(Debug, Clone, Copy)]
struct Timer {
    /// The index of the record that caused the suspicion, as of when gc first saw it.
    since: Index,
    due: Duration,
    /// The alloc's job, if the suspicion is that the alloc is unwanted.
    job: Option<Incarnation>,
}

impl Watcher {
    pub fn new(graces: Graces) -> Self {
        Self {
            graces,
            scheduled_through: Index::ZERO,
            rebuilds: 0,
            schedule: Schedule::default(),
            open: BTreeMap::new(),
            timers: BTreeMap::new(),
            stopping: BTreeMap::new(),
        }
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.graces);
    }

    pub fn next(&self) -> Option<Duration> {
        self.schedule.next()
    }

    pub fn decide(&mut self, view: &View, caught_up: Duration, now: Duration, entropy: &mut Entropy) -> Events {
        self.schedule_changed_nodes(view, now);
        let mut record = Events::default();
        let mut budget = Budget::full();
        let mut rechecks = Vec::new();
        while budget.left() > 0
            && let Some(node) = self.schedule.take_due(now)
        {
            let suspicions: Vec<Suspicion<'_>> = view.orphans.suspicions(node).collect();
            let open = self.open.get(&node).into_iter().flatten().filter_map(|&id| view.cluster.finding(id));
            let open: Vec<&Finding> = open.map(AsRef::as_ref).collect();
            budget.spend(1 + suspicions.len() + open.iter().map(|finding| finding.orphans.len()).sum::<usize>());

            self.update_timers(node, &suspicions, now);
            let (overdue, next) = self.overdue(node, &suspicions, caught_up);
            let mut events: Vec<Event> = open.iter().filter_map(|finding| resolution(view, finding)).collect();
            let orphans = self.unreported(view, &open, &overdue);
            if !orphans.is_empty() {
                events.push(Event::OrphanDetected { finding: FindingId::random(entropy), node, orphans });
            }
            if events.is_empty() {
                rechecks.extend(next.into_iter().chain((!open.is_empty()).then(|| now + RECHECK)).map(|at| (node, at)));
                continue;
            }
            // The next check shows whether these events have reached the log.
            rechecks.push((node, now));
            if !events.into_iter().all(|event| record.add(vec![event])) {
                break;
            }
        }
        for (node, at) in rechecks {
            self.schedule.check_by(node, at);
        }
        record
    }

    /// Schedules a check of each node that has changed.
    fn schedule_changed_nodes(&mut self, view: &View, now: Duration) {
        let rebuilds = view.cluster.changes().rebuilds;
        if std::mem::replace(&mut self.rebuilds, rebuilds) != rebuilds {
            self.scheduled_through = Index::ZERO;
        }
        if view.cluster.changes().any_finding > self.scheduled_through {
            let before = std::mem::take(&mut self.open);
            for finding in view.cluster.open_findings() {
                self.open.entry(finding.node).or_default().push(finding.id);
            }
            for &node in before.keys().chain(self.open.keys()).filter(|&node| before.get(node) != self.open.get(node)) {
                self.schedule.check_by(node, now);
            }
        }
        let check_delay = self.graces.unacked.min(self.graces.stop) / CHECKS_PER_GRACE;
        for &node in view.orphans.changes().since(self.scheduled_through) {
            let urgent = self.open.contains_key(&node) || view.orphans.has_inventory(node);
            self.schedule.check_by(node, if urgent { now } else { now.saturating_add(check_delay) });
        }
        self.scheduled_through = view.index();
        self.stopping.retain(|_, until| *until > now);
    }

    /// Starts a timer for each new suspicion, and drops the timers of the suspicions that are gone.
    fn update_timers(&mut self, node: NodeId, suspicions: &[Suspicion<'_>], now: Duration) {
        let mut cleared = self.timers.remove(&node).unwrap_or_default();
        let mut timers = BTreeMap::new();
        for suspicion in suspicions {
            let key = (suspicion.alloc, suspicion.kind());
            let since = suspicion.since.index;
            let job = if let SuspicionReason::Unwanted(job, _) = suspicion.reason { Some(job) } else { None };
            // A suspicion keeps its timer even if a newer order or inventory is now its cause. The exception is an
            // unwanted alloc with a newer cause: its job may have run between two stops, so it gets a new timer.
            let running = cleared.remove(&key).filter(|timer| job.is_none() || timer.since == since);
            timers.insert(key, running.unwrap_or(Timer { since, due: now.saturating_add(self.grace(suspicion)), job }));
        }
        for job in cleared.values().filter_map(|timer| timer.job) {
            self.stopping.insert(job, now.saturating_add(self.graces.stop));
        }
        // A node that is working through earlier orders is slow, not stuck, so its timers are extended. Only progress
        // on orders up to a timer's own extends that timer, so it cannot be extended for ever.
        for (kind, grace) in [(OrphanKind::Unacked, self.graces.unacked), (OrphanKind::Unstopped, self.graces.stop)] {
            let done = cleared.iter().filter(|(key, _)| key.1 == kind).map(|(_, timer)| timer.since).min();
            for (_, timer) in timers.iter_mut().filter(|(key, _)| key.1 == kind) {
                if done.is_some_and(|done| done <= timer.since) {
                    timer.due = timer.due.max(now.saturating_add(grace));
                }
            }
        }
        if !timers.is_empty() {
            self.timers.insert(node, timers);
        }
    }

    /// Returns the suspicions whose grace period is over, and when the next one's will be.
    fn overdue<'a>(
        &self,
        node: NodeId,
        suspicions: &[Suspicion<'a>],
        caught_up: Duration,
    ) -> (Vec<Suspicion<'a>>, Option<Duration>) {
        let due = |suspicion: &Suspicion<'_>| {
            let timer = self.timers.get(&node)?.get(&(suspicion.alloc, suspicion.kind()))?;
            let extension = timer.job.and_then(|job| self.stopping.get(&job).copied());
            // With no grace period there is nothing to wait for, not even a later view.
            Some(if self.grace(suspicion).is_zero() { caught_up } else { timer.due.max(extension.unwrap_or_default()) })
        };
        let overdue =
            suspicions.iter().filter(|suspicion| due(suspicion).is_some_and(|due| due <= caught_up)).copied().collect();
        (overdue, suspicions.iter().filter_map(due).filter(|&due| due > caught_up).min())
    }

    /// The orphans for a node's next finding. A *foreign* stray is one that this log did not place, as after a restore.
    /// orch never ends one by itself, so foreign strays get a separate finding, which may stay open for ever.
    fn unreported(&self, view: &View, open: &[&Finding], overdue: &[Suspicion<'_>]) -> Vec<Orphan> {
        if overdue.is_empty() {
            return Vec::new();
        }
        let mut named: BTreeMap<(OrphanKind, bool), BTreeSet<AllocId>> = BTreeMap::new();
        for orphan in open.iter().flat_map(|finding| &finding.orphans) {
            named.entry((orphan.kind, orphan.foreign)).or_default().insert(orphan.alloc);
        }
        let unwanted = named.get(&(OrphanKind::Unwanted, false)).cloned().unwrap_or_default();
        let mut orphans = Vec::new();
        let mut bytes = 0;
        for foreign in [false, true] {
            for suspicion in overdue.iter().filter(|suspicion| suspicion.is_foreign() == foreign) {
                // An alloc that was reported as unwanted is not reported again for being slow to stop.
                let is_already_reported =
                    suspicion.kind() == OrphanKind::Unstopped && unwanted.contains(&suspicion.alloc);
                let named = named.entry((suspicion.kind(), foreign)).or_default();
                if !is_already_reported
                    && bytes < MAX_FINDING_BYTES
                    && named.len() < MAX_NAMED
                    && named.insert(suspicion.alloc)
                {
                    let orphan = wording::describe_orphan(view, suspicion, self.grace(suspicion));
                    bytes += encoded_len(&orphan);
                    orphans.push(orphan);
                }
            }
            if !orphans.is_empty() {
                break;
            }
        }
        orphans
    }

    fn grace(&self, suspicion: &Suspicion<'_>) -> Duration {
        suspicion.allowance.saturating_add(match suspicion.reason {
            SuspicionReason::Unwanted(..) | SuspicionReason::Unstopped => self.graces.stop,
            SuspicionReason::Unacked => self.graces.unacked,
            SuspicionReason::Stray(_, StrayReason::Ended(outcome)) if outcome != Outcome::Lost => self.graces.stray,
            SuspicionReason::Stray(..) => self.graces.abandoned,
            SuspicionReason::Zombie => self.graces.zombie,
        })
    }
}

fn resolution(view: &View, finding: &Finding) -> Option<Event> {
    let &Finding { id, node, ref orphans, .. } = finding;
    let over = !orphans.iter().any(|orphan| view.orphans.persists(node, orphan));
    over.then(|| Event::OrphanResolved { finding: id, node, resolution: wording::resolution(view, finding) })
}
