//! Indexes that are derived from the cluster's tables to make reads quick. They are rebuilt on loading, and not stored.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::alloc::{Outcome, Phase};
use orch_model::deployment::Deployment;
use orch_model::ledger::OutcomeCounts;
use orch_model::{AllocId, DeploymentId, EvalId, FindingId, Incarnation, Index, JobKey, Name, NodeId, Version};

use super::catalog::{self, Catalog};
use super::{Alloc, AllocState, Eval, Job, Occupancy, Rows};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Indexes {
    /// The current incarnation of each job that is not purged.
    pub names: BTreeMap<JobKey, Incarnation>,
    /// For each job key, every incarnation that has a [`Family`].
    pub incarnations: BTreeMap<JobKey, BTreeSet<Incarnation>>,
    pub families: BTreeMap<Incarnation, Family>,
    /// Each node's allocs, and the resources that they hold.
    pub occupancies: BTreeMap<NodeId, Occupancy>,
    pub catalog: Catalog,
    /// The allocs that have replaced each alloc, in the order of placement. There can be several, because an
    /// unreachable alloc can reconnect beside its replacement and later be replaced again.
    pub successors: BTreeMap<AllocId, BTreeSet<(Index, AllocId)>>,
    /// The jobs that have dependencies and are not purged.
    pub dependents: BTreeSet<Incarnation>,
    /// The evals that no plan has completed yet, apart from follow-up evals (Nomad's blocked and delayed evals).
    pub unplanned: BTreeSet<EvalId>,
    pub open_findings: BTreeSet<FindingId>,
}

/// The ids of everything that belongs to one incarnation of a job. A family can outlive the job's row, because a
/// placement can race with the job's collection.
#[derive(Debug, Clone, PartialEq)]
pub struct Family {
    pub job: JobKey,
    pub allocs: BTreeSet<AllocId>,
    pub evals: BTreeSet<EvalId>,
    /// The evals that no plan has completed yet.
    pub open_evals: BTreeSet<EvalId>,
    /// The deployments, by the job version that each rolls out.
    pub deployments: BTreeMap<Version, DeploymentId>,
    /// How many allocs each group has in each state. Collected allocs are not counted.
    pub counts: BTreeMap<Name, Counts>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub pending: u64,
    pub running: u64,
    pub unreachable: u64,
    pub ended: OutcomeCounts,
}

/// The part of an alloc's row that decides which of the [`Counts`] it is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CountedState {
    state: AllocState,
    is_unreachable: bool,
}

pub(super) fn counted_state(alloc: &Alloc) -> CountedState {
    CountedState { state: alloc.state, is_unreachable: alloc.unreachable.is_some() }
}

impl Counts {
    fn counter(&mut self, CountedState { state, is_unreachable }: CountedState) -> &mut u64 {
        match state {
            AllocState::Live(_) if is_unreachable => &mut self.unreachable,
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
    pub fn build(rows: &Rows) -> Self {
        let mut indexes = Self::default();
        for job in rows.jobs.values() {
            indexes.job_changed(job);
        }
        for eval in rows.evals.values() {
            indexes.add_eval(eval);
        }
        for (_, alloc) in rows.allocs.unordered() {
            indexes.add_alloc(alloc);
        }
        for deployment in rows.deployments.values() {
            indexes.add_deployment(&deployment.state);
        }
        for (&incarnation, ledger) in rows.ledgers.iter() {
            indexes.family(&ledger.job, incarnation);
        }
        let open_findings = rows.findings.values().filter(|finding| finding.resolution.is_none());
        indexes.open_findings = open_findings.map(|finding| finding.id).collect();
        indexes
    }

    /// Returns the incarnation's family, and creates it if there is none.
    pub fn family(&mut self, job: &JobKey, incarnation: Incarnation) -> &mut Family {
        self.families.entry(incarnation).or_insert_with(|| {
            self.incarnations.entry(job.clone()).or_default().insert(incarnation);
            Family {
                job: job.clone(),
                allocs: BTreeSet::new(),
                evals: BTreeSet::new(),
                open_evals: BTreeSet::new(),
                deployments: BTreeMap::new(),
                counts: BTreeMap::new(),
            }
        })
    }

    pub fn remove_family(&mut self, incarnation: Incarnation) {
        let Some(Family { job, .. }) = self.families.remove(&incarnation) else { return };
        let Some(incarnations) = self.incarnations.get_mut(&job) else { return };
        incarnations.remove(&incarnation);
        if incarnations.is_empty() {
            self.incarnations.remove(&job);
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

    /// Removes a purged or collected job from `names` and `dependents`. Its key is left alone if a newer incarnation
    /// has taken it.
    pub fn release_name(&mut self, job: &Job) {
        self.dependents.remove(&job.incarnation());
        if self.names.get(job.key()) == Some(&job.incarnation()) {
            self.names.remove(job.key());
        }
    }

    pub fn add_deployment(&mut self, state: &Deployment) {
        self.family(&state.job, state.incarnation).deployments.insert(state.version, state.deployment);
    }

    pub fn add_eval(&mut self, eval: &Eval) {
        let family = self.family(&eval.evaluation.job, eval.evaluation.incarnation);
        family.evals.insert(eval.id());
        if eval.answer.is_none() {
            family.open_evals.insert(eval.id());
            if eval.backlog().is_none() {
                self.unplanned.insert(eval.id());
            }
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
        *family.counts.entry(placement.group.clone()).or_default().counter(counted_state(alloc)) += 1;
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

    /// Updates the indexes for an alloc that was live in state `from`. If it has ended, its resources are freed.
    pub fn update_alloc_state(&mut self, alloc: &Alloc, from: CountedState) {
        let placement = &alloc.placement;
        let family = self.family(&placement.job, placement.incarnation);
        if let Some(counts) = family.counts.get_mut(&placement.group) {
            *counts.counter(from) -= 1;
            *counts.counter(counted_state(alloc)) += 1;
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

    /// Removes an alloc that has ended from the indexes.
    pub fn remove_alloc(&mut self, alloc: &Alloc) {
        let placement = &alloc.placement;
        let family = self.family(&placement.job, placement.incarnation);
        family.allocs.remove(&alloc.id());
        if let Some(counts) = family.counts.get_mut(&placement.group) {
            *counts.counter(counted_state(alloc)) -= 1;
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
