//! Applies the clock to the orphan projection's suspicions, node by node.
//!
//! Only gc's own steady clock counts. Once gc has seen a suspicion for its grace, at least that much time has passed,
//! whatever the clock of the record's writer said and however the wall clock has jumped.

mod agenda;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::record::encoded_len;
use orch_model::{AllocId, Entropy, Event, FindingId, Incarnation, Index, NodeId};
use orch_state::View;
use orch_state::cluster::Finding;
use orch_state::orphans::{Ground, StrayReason, Suspicion};

use self::agenda::Agenda;
use crate::{Budget, Events, Graces};

/// A node's open findings name at most this many orphans of one kind. More wait until those are resolved.
pub(crate) const MAX_NAMED: usize = 500;

/// Orphans past this size go into the node's next finding.
const MAX_FINDING_BYTES: usize = 256 * 1024;

/// A node with an open finding is looked at this often even when nothing says that it has changed.
const RECHECK: Duration = Duration::from_secs(30);

/// A busy node is looked at this many times in a grace. Nearly every suspect is cleared in between, at no cost to gc.
const LOOKS_PER_GRACE: u32 = 8;

#[derive(Debug, Clone)]
pub(crate) struct Watcher {
    graces: Graces,
    /// The changes up to here are on the agenda.
    noticed: Index,
    rebuilds: u64,
    agenda: Agenda,
    open: BTreeMap<NodeId, Vec<FindingId>>,
    clocks: BTreeMap<NodeId, BTreeMap<(AllocId, OrphanKind), Clock>>,
    /// When an unwanted alloc of each job was last seen to be dealt with. While that goes on, the scheduler is at work.
    stopping: BTreeMap<Incarnation, Duration>,
}

#[derive(Debug, Clone, Copy)]
struct Clock {
    /// The record that gave rise to the suspicion, when gc first saw it.
    since: Index,
    due: Duration,
    /// For an unwanted alloc.
    job: Option<Incarnation>,
}

impl Watcher {
    pub fn new(graces: Graces) -> Self {
        let (noticed, agenda, open, clocks, stopping) = Default::default();
        Self { graces, noticed, rebuilds: 0, agenda, open, clocks, stopping }
    }

    pub fn restart(&mut self) {
        *self = Self::new(self.graces);
    }

    pub fn next(&self) -> Option<Duration> {
        self.agenda.next()
    }

    pub fn decide(&mut self, view: &View, caught_up: Duration, now: Duration, entropy: &mut Entropy) -> Events {
        self.notice(view, now);
        let (mut record, mut budget, mut again) = (Events::default(), Budget::full(), Vec::new());
        while budget.left() > 0
            && let Some(node) = self.agenda.take_due(now)
        {
            let suspicions: Vec<Suspicion<'_>> = view.orphans.suspicions(node).collect();
            let open = self.open.get(&node).into_iter().flatten().filter_map(|&id| view.cluster.finding(id));
            let open: Vec<&Finding> = open.map(AsRef::as_ref).collect();
            budget.spend(1 + suspicions.len() + open.iter().map(|finding| finding.orphans.len()).sum::<usize>());

            self.wind_clocks(node, &suspicions, now);
            let (overdue, next) = self.overdue(node, &suspicions, caught_up);
            let mut events: Vec<Event> = open.iter().filter_map(|finding| resolution(view, finding)).collect();
            let orphans = self.unreported(view, &open, &overdue);
            if !orphans.is_empty() {
                events.push(Event::OrphanDetected { finding: FindingId::random(entropy), node, orphans });
            }
            if events.is_empty() {
                again.extend(next.into_iter().chain((!open.is_empty()).then(|| now + RECHECK)).map(|at| (node, at)));
                continue;
            }
            // The next look shows whether these have landed.
            again.push((node, now));
            if !events.into_iter().all(|event| record.add(vec![event])) {
                break;
            }
        }
        again.into_iter().for_each(|(node, at)| self.agenda.look_by(node, at));
        record
    }

    /// Puts the nodes that have changed on the agenda.
    fn notice(&mut self, view: &View, now: Duration) {
        let rebuilds = view.cluster.changes().rebuilds;
        if std::mem::replace(&mut self.rebuilds, rebuilds) != rebuilds {
            self.noticed = Index::ZERO;
        }
        if view.cluster.changes().any_finding > self.noticed {
            let before = std::mem::take(&mut self.open);
            view.cluster
                .open_findings()
                .for_each(|finding| self.open.entry(finding.node).or_default().push(finding.id));
            for &node in before.keys().chain(self.open.keys()).filter(|&node| before.get(node) != self.open.get(node)) {
                self.agenda.look_by(node, now);
            }
        }
        let leisure = self.graces.unacked.min(self.graces.stop) / LOOKS_PER_GRACE;
        for &node in view.orphans.changes().since(self.noticed) {
            let urgent = self.open.contains_key(&node) || view.orphans.has_inventory(node);
            self.agenda.look_by(node, if urgent { now } else { now.saturating_add(leisure) });
        }
        self.noticed = view.index();
        self.stopping.retain(|_, until| *until > now);
    }

    /// Starts a clock for each new suspicion, and drops those of the suspicions that are gone.
    fn wind_clocks(&mut self, node: NodeId, suspicions: &[Suspicion<'_>], now: Duration) {
        let mut cleared = self.clocks.remove(&node).unwrap_or_default();
        let mut clocks = BTreeMap::new();
        for suspicion in suspicions {
            let (key, since) = ((suspicion.alloc, suspicion.kind()), suspicion.since.index);
            let job = if let Ground::Unwanted(job, _) = suspicion.ground { Some(job) } else { None };
            // A repeated order or inventory goes on with the old suspicion, but a job may have run between two stops.
            let running = cleared.remove(&key).filter(|clock| job.is_none() || clock.since == since);
            clocks.insert(key, running.unwrap_or(Clock { since, due: now.saturating_add(self.grace(suspicion)), job }));
        }
        for job in cleared.values().filter_map(|clock| clock.job) {
            self.stopping.insert(job, now.saturating_add(self.graces.stop));
        }
        // A node that is working through earlier orders is slow, not stuck. Those are finitely many, so this ends.
        for (kind, grace) in [(OrphanKind::Unacked, self.graces.unacked), (OrphanKind::Unstopped, self.graces.stop)] {
            let done = cleared.iter().filter(|(key, _)| key.1 == kind).map(|(_, clock)| clock.since).min();
            for (_, clock) in clocks.iter_mut().filter(|(key, _)| key.1 == kind) {
                if done.is_some_and(|done| done <= clock.since) {
                    clock.due = clock.due.max(now.saturating_add(grace));
                }
            }
        }
        if !clocks.is_empty() {
            self.clocks.insert(node, clocks);
        }
    }

    /// The suspicions whose time is up, and when the next one's will be.
    fn overdue<'a>(
        &self,
        node: NodeId,
        suspicions: &[Suspicion<'a>],
        caught_up: Duration,
    ) -> (Vec<Suspicion<'a>>, Option<Duration>) {
        let due = |suspicion: &Suspicion<'_>| {
            let clock = self.clocks.get(&node)?.get(&(suspicion.alloc, suspicion.kind()))?;
            let reprieve = clock.job.and_then(|job| self.stopping.get(&job).copied());
            // With no grace there is nothing to wait for, not even a later view.
            Some(if self.grace(suspicion).is_zero() { caught_up } else { clock.due.max(reprieve.unwrap_or_default()) })
        };
        let overdue = suspicions.iter().filter(|it| due(it).is_some_and(|due| due <= caught_up)).copied().collect();
        (overdue, suspicions.iter().filter_map(due).filter(|&due| due > caught_up).min())
    }

    /// What goes into a node's next finding. Foreign strays get one of their own, since it may never be resolved.
    fn unreported(&self, view: &View, open: &[&Finding], overdue: &[Suspicion<'_>]) -> Vec<Orphan> {
        if overdue.is_empty() {
            return Vec::new();
        }
        let mut named: BTreeMap<(OrphanKind, bool), BTreeSet<AllocId>> = BTreeMap::new();
        for orphan in open.iter().flat_map(|finding| &finding.orphans) {
            named.entry((orphan.kind, orphan.foreign)).or_default().insert(orphan.alloc);
        }
        let unwanted = named.get(&(OrphanKind::Unwanted, false)).cloned().unwrap_or_default();
        let (mut orphans, mut bytes) = (Vec::new(), 0);
        for foreign in [false, true] {
            for suspicion in overdue.iter().filter(|suspicion| suspicion.is_foreign() == foreign) {
                let same_episode = suspicion.kind() == OrphanKind::Unstopped && unwanted.contains(&suspicion.alloc);
                let named = named.entry((suspicion.kind(), foreign)).or_default();
                if !same_episode
                    && bytes < MAX_FINDING_BYTES
                    && named.len() < MAX_NAMED
                    && named.insert(suspicion.alloc)
                {
                    let orphan = wording::accuse(view, suspicion, self.grace(suspicion));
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
        suspicion.allowance.saturating_add(match suspicion.ground {
            Ground::Unwanted(..) | Ground::Unstopped => self.graces.stop,
            Ground::Unacked => self.graces.unacked,
            Ground::Stray(_, StrayReason::Ended(outcome)) if outcome != Outcome::Lost => self.graces.stray,
            Ground::Stray(..) => self.graces.abandoned,
            Ground::Zombie => self.graces.zombie,
        })
    }
}

fn resolution(view: &View, finding: &Finding) -> Option<Event> {
    let &Finding { id, node, ref orphans, .. } = finding;
    let over = !orphans.iter().any(|orphan| view.orphans.persists(node, orphan));
    over.then(|| Event::OrphanResolved { finding: id, node, resolution: wording::resolution(view, finding) })
}
