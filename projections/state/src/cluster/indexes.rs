//! What is derived from the cluster's tables to make reads quick. None of it is stored.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::alloc::{Outcome, Phase};
use orch_model::deployment::Deployment;
use orch_model::ledger::RescheduleTracker;
use orch_model::{AllocId, DeploymentId, EvalId, FindingId, Incarnation, Index, JobKey, Name, NodeId, Version};

use super::catalog::{self, Catalog};
use super::{Alloc, AllocState, Eval, Job, Occupancy};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Indexes {
    /// The incarnation that holds each name now.
    pub names: BTreeMap<JobKey, Incarnation>,
    /// Every incarnation that has left anything under each name.
    pub lives: BTreeMap<JobKey, BTreeSet<Incarnation>>,
    pub families: BTreeMap<Incarnation, Family>,
    pub occupancies: BTreeMap<NodeId, Occupancy>,
    pub catalog: Catalog,
    /// An alloc that comes back beside its replacement can be replaced again.
    pub successors: BTreeMap<AllocId, BTreeSet<(Index, AllocId)>>,
    /// The jobs that hold a name, and depend on others.
    pub dependents: BTreeSet<Incarnation>,
    /// The open evals that are no follow-ups.
    pub unplanned: BTreeSet<EvalId>,
    pub open_findings: BTreeSet<FindingId>,
}

/// All that belongs to one incarnation of a job. It can outlive the job's row: a placement may race with a collection.
#[derive(Debug, Clone, PartialEq)]
pub struct Family {
    pub job: JobKey,
    pub allocs: BTreeSet<AllocId>,
    pub evals: BTreeSet<EvalId>,
    pub open_evals: BTreeSet<EvalId>,
    /// By the version that each rolls out.
    pub deployments: BTreeMap<Version, DeploymentId>,
    /// Its allocs by group, the collected ones aside.
    pub counts: BTreeMap<Name, Counts>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub pending: u64,
    pub running: u64,
    pub unreachable: u64,
    pub ended: RescheduleTracker,
}

/// An alloc's state, and whether it is unreachable.
pub(super) type Standing = (AllocState, bool);

pub(super) fn standing(alloc: &Alloc) -> Standing {
    (alloc.state, alloc.unreachable.is_some())
}

impl Counts {
    fn of(&mut self, (state, unreachable): Standing) -> &mut u64 {
        match state {
            AllocState::Live(_) if unreachable => &mut self.unreachable,
            AllocState::Live(Phase::Pending) => &mut self.pending,
            AllocState::Live(Phase::Running) => &mut self.running,
            AllocState::Ended(Outcome::Complete | Outcome::Stopped) => &mut self.ended.complete,
            AllocState::Ended(Outcome::Failed) => &mut self.ended.failed,
            AllocState::Ended(Outcome::Lost) | AllocState::Lost(_) => &mut self.ended.lost,
        }
    }
}

impl Family {
    pub fn live_allocs(&self) -> u64 {
        self.counts.values().map(|counts| counts.pending + counts.running + counts.unreachable).sum()
    }
}

impl Indexes {
    pub fn family(&mut self, job: &JobKey, incarnation: Incarnation) -> &mut Family {
        self.families.entry(incarnation).or_insert_with(|| {
            self.lives.entry(job.clone()).or_default().insert(incarnation);
            let (allocs, evals, open_evals, deployments, counts) = Default::default();
            Family { job: job.clone(), allocs, evals, open_evals, deployments, counts }
        })
    }

    pub fn remove_family(&mut self, incarnation: Incarnation) {
        let Some(Family { job, .. }) = self.families.remove(&incarnation) else { return };
        if self.lives.get_mut(&job).is_some_and(|lives| lives.remove(&incarnation) && lives.is_empty()) {
            self.lives.remove(&job);
        }
    }

    pub fn job_changed(&mut self, job: &Job) {
        self.family(job.key(), job.incarnation());
        if job.is_purged() {
            self.release_name(job);
        } else {
            self.names.insert(job.key().clone(), job.incarnation());
            if job.spec().dependencies.is_empty() {
                self.dependents.remove(&job.incarnation());
            } else {
                self.dependents.insert(job.incarnation());
            }
        }
    }

    pub fn release_name(&mut self, job: &Job) {
        self.dependents.remove(&job.incarnation());
        if self.names.get(job.key()) == Some(&job.incarnation()) {
            self.names.remove(job.key());
        }
    }

    pub fn add_deployment(&mut self, it: &Deployment) {
        self.family(&it.job, it.incarnation).deployments.insert(it.version, it.deployment);
    }

    pub fn add_eval(&mut self, eval: &Eval) {
        let family = self.family(&eval.evaluation.job, eval.evaluation.incarnation);
        family.evals.insert(eval.id());
        if eval.answer.is_none() {
            family.open_evals.insert(eval.id());
            self.unplanned.extend(eval.backlog().is_none().then(|| eval.id()));
        }
    }

    pub fn remove_eval(&mut self, eval: &Eval) {
        let family = self.family(&eval.evaluation.job, eval.evaluation.incarnation);
        family.evals.remove(&eval.id());
        family.open_evals.remove(&eval.id());
        self.unplanned.remove(&eval.id());
    }

    pub fn add_alloc(&mut self, alloc: &Alloc) {
        let placement = &alloc.placement;
        let family = self.family(&placement.job, placement.incarnation);
        family.allocs.insert(alloc.id());
        *family.counts.entry(placement.group.clone()).or_default().of(standing(alloc)) += 1;
        if let Some(succession) = &placement.replaces {
            self.successors.entry(succession.previous).or_default().insert((alloc.placed.index, alloc.id()));
        }
        for key in catalog::keys(catalog::entries(alloc)) {
            self.catalog.entry(key).or_default().insert(alloc.id());
        }
        let occupancy = self.occupancies.entry(alloc.node()).or_default();
        if alloc.is_live() {
            occupancy.live.insert(alloc.id());
            occupancy.used = occupancy.used + placement.resources;
            occupancy.ports.extend(placement.held_ports());
            occupancy.cores.extend(&placement.cores);
        } else {
            occupancy.ended.insert(alloc.id());
        }
    }

    /// Follows a live alloc that was in state `from`.
    pub fn move_alloc(&mut self, alloc: &Alloc, from: Standing) {
        let placement = &alloc.placement;
        let family = self.family(&placement.job, placement.incarnation);
        if let Some(counts) = family.counts.get_mut(&placement.group) {
            *counts.of(from) -= 1;
            *counts.of(standing(alloc)) += 1;
        }
        if !alloc.is_live()
            && let Some(occupancy) = self.occupancies.get_mut(&alloc.node())
        {
            occupancy.live.remove(&alloc.id());
            occupancy.ended.insert(alloc.id());
            occupancy.used = occupancy.used - placement.resources;
            for port in placement.held_ports() {
                occupancy.ports.remove(&port);
            }
            occupancy.cores.retain(|core| !placement.cores.contains(core));
        }
    }

    /// Forgets an alloc that has ended.
    pub fn remove_alloc(&mut self, alloc: &Alloc) {
        let placement = &alloc.placement;
        let family = self.family(&placement.job, placement.incarnation);
        family.allocs.remove(&alloc.id());
        if let Some(counts) = family.counts.get_mut(&placement.group) {
            *counts.of(standing(alloc)) -= 1;
            if *counts == Counts::default() {
                family.counts.remove(&placement.group);
            }
        }
        if let Some(succession) = &placement.replaces
            && let Some(successors) = self.successors.get_mut(&succession.previous)
            && successors.remove(&(alloc.placed.index, alloc.id()))
            && successors.is_empty()
        {
            self.successors.remove(&succession.previous);
        }
        if let Some(occupancy) = self.occupancies.get_mut(&alloc.node()) {
            occupancy.ended.remove(&alloc.id());
            if occupancy.live.is_empty() && occupancy.ended.is_empty() {
                self.occupancies.remove(&alloc.node());
            }
        }
    }
}
