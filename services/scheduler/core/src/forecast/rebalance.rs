//! Plans a rebalance. It makes improving moves in a sandbox until none is left, so a cluster in which all of the moves
//! have been made has nothing to improve.
//!
//! A move frees room, which may allow a move of a group that has had its turn. So the groups take turns until a whole
//! pass moves nothing. An alloc that moves again in a later pass still has one move in the plan: to its last node.

use std::collections::BTreeMap;

use orch_model::alloc::{Outcome, Placement};
use orch_model::forecast::{ForecastError, Observer, Progress};
use orch_model::job::Group;
use orch_model::rebalance::{Consent, Hindrance, JobMoves, Move, PlannedMove, Rebalance, RebalancePlan, SkippedGroup};
use orch_model::{AllocId, Entropy, Event, JobKey, Name, NodeId, Subject};
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Job};

use super::sandbox::Sandbox;
use crate::placement::{AllocCounts, Fleet, Improvements, Placer, Reservation, has_preferences};
use crate::reconcile::hindrance_of_alloc;

/// Plans the moves that would improve the spreads and affinities of `jobs`.
pub fn plan_rebalance(
    cluster: Cluster,
    jobs: &[JobKey],
    consent: Consent,
    observer: Observer,
) -> Result<RebalancePlan, ForecastError> {
    let running = jobs.iter().filter_map(|key| cluster.job(key)).filter(|job| !job.is_stopped());
    let mut jobs: Vec<_> = running.filter(|job| !job.spec().kind.runs_on_every_node()).cloned().collect();
    jobs.sort_by(|one, other| (other.spec().priority, one.key()).cmp(&(one.spec().priority, other.key())));
    jobs.dedup_by_key(|job| job.incarnation());
    let mut planner = Planner { fleet: Fleet::of(&cluster), sandbox: Sandbox::new(cluster), consent };
    let mut moves: Vec<Moves> = jobs.iter().map(|_| Moves::default()).collect();
    loop {
        let mut skipped = Vec::new();
        let mut has_moved = false;
        for (done, (job, moves)) in jobs.iter().zip(&mut moves).enumerate() {
            for group in job.spec().groups.iter().filter(|group| has_preferences(job.spec(), group)) {
                let progress = Progress { stage: "looking for moves", done: done as u64, total: jobs.len() as u64 };
                observer(progress).continue_value().ok_or(ForecastError::Cancelled)?;
                match planner.improve(job, group, moves) {
                    Ok(count) => has_moved |= count > 0,
                    Err(hindrance) => {
                        skipped.push(SkippedGroup { job: job.key().clone(), group: group.name.clone(), hindrance })
                    }
                }
            }
        }
        if !has_moved {
            let plans = jobs.iter().zip(moves).map(|(job, moves)| moves.into_plan(&planner.sandbox.cluster, job));
            return Ok(RebalancePlan { jobs: plans.filter(|plan| !plan.moves.is_empty()).collect(), skipped });
        }
    }
}

struct Planner {
    sandbox: Sandbox,
    fleet: Fleet,
    consent: Consent,
}

/// One job's moves so far.
#[derive(Default)]
struct Moves {
    /// Each move, with the node that its alloc really runs on.
    steps: Vec<(NodeId, Move)>,
    /// For each alloc that exists only in the sandbox, the position of the move that made it.
    made_by: BTreeMap<AllocId, usize>,
}

impl Planner {
    /// Makes the group's improving moves, and returns how many there were. It fails if the group has one that it may
    /// not make.
    fn improve(&mut self, job: &Job, group: &Group, moves: &mut Moves) -> Result<usize, Hindrance> {
        let cluster = &self.sandbox.cluster;
        let live = cluster.allocs_of(job.incarnation()).filter(|alloc| alloc.is_live() && alloc.stop.is_none());
        let mut allocs: Vec<&Alloc> =
            live.map(AsRef::as_ref).filter(|alloc| alloc.placement.group == group.name).collect();
        allocs.sort_by_key(|alloc| (!moves.made_by.contains_key(&alloc.id()), alloc.placement.ordinal));

        let of_group =
            self.consent.refusal(job.spec().kind, group).or_else(|| hindrance_of(cluster, job, group, &allocs));
        let hindrance = |alloc: &Alloc| match moves.made_by.contains_key(&alloc.id()) {
            true => None,
            false if moves.steps.len() >= Rebalance::MAX_MOVES => of_group.or(Some(Hindrance::TooManyMoves)),
            false => of_group.or_else(|| hindrance_of_alloc(cluster, job, alloc, self.sandbox.now)),
        };
        let (movable, hindered): (Vec<&Alloc>, Vec<&Alloc>) =
            allocs.iter().partition(|alloc| hindrance(alloc).is_none());
        let mut search = Search { cluster, fleet: &mut self.fleet, entropy: &mut self.sandbox.entropy, job, group };

        let found = search.find(&movable, (Rebalance::MAX_MOVES - moves.steps.len()).max(1));
        if found.is_empty() {
            let wanted = search.find(&hindered, 1).pop();
            return wanted.and_then(|(alloc, _)| hindrance(alloc)).map_or(Ok(0), Err);
        }
        let found: Vec<_> = found.into_iter().map(|(alloc, to)| (alloc.placement.clone(), to)).collect();
        let count = found.len();
        for (old, reservation) in found {
            self.make_move(job, old, reservation, moves);
        }
        Ok(count)
    }

    fn make_move(&mut self, job: &Job, old: Placement, reservation: Reservation, moves: &mut Moves) {
        let Reservation { node, resources, ports, cores } = reservation;
        let step = Move { alloc: old.alloc, group: old.group.clone(), ordinal: old.ordinal, to: node };
        let position = moves.made_by.remove(&old.alloc).unwrap_or_else(|| {
            moves.steps.push((old.node, step));
            moves.steps.len() - 1
        });
        moves.steps[position].1.to = node;
        let alloc = AllocId::random(&mut self.sandbox.entropy);
        moves.made_by.insert(alloc, position);

        let from = old.node;
        let ended =
            Event::AllocEnded { alloc: old.alloc, job: old.job.clone(), outcome: Outcome::Stopped, tasks: [].into() };
        let new = Placement { alloc, version: job.version(), node, resources, ports, cores, canary: false, ..old };
        self.sandbox.append(Subject::Report(from), vec![ended]);
        self.sandbox.append(Subject::Assign(node), vec![Event::AllocPlaced(new)]);
        for id in [from, node] {
            self.fleet.refresh(id, self.sandbox.cluster.node(id));
        }
    }
}

/// A search for one group's moves, which leaves the fleet as it found it.
struct Search<'s, 'c> {
    cluster: &'c Cluster,
    fleet: &'s mut Fleet,
    entropy: &'s mut Entropy,
    job: &'s Job,
    group: &'s Group,
}

impl<'c> Search<'_, 'c> {
    fn find(&mut self, allocs: &[&'c Alloc], limit: usize) -> Vec<(&'c Alloc, Reservation)> {
        if allocs.is_empty() {
            return Vec::new();
        }
        let mut counts = AllocCounts::new();
        for alloc in
            self.cluster.allocs_of(self.job.incarnation()).filter(|alloc| alloc.is_live() && alloc.stop.is_none())
        {
            *counts.entry(alloc.placement.group.clone()).or_default().entry(alloc.node()).or_default() += 1;
        }
        let placer = Placer::new(self.fleet, self.cluster, self.job.spec(), self.group, &mut counts);
        let mut improvements = Improvements::new(placer, allocs);
        let found = std::iter::from_fn(|| improvements.next(self.entropy)).take(limit).collect();
        for id in self.fleet.take_reserved_nodes() {
            self.fleet.refresh(id, self.cluster.node(id));
        }
        found
    }
}

impl Moves {
    fn into_plan(self, cluster: &Cluster, job: &Job) -> JobMoves {
        let name_of = |node| cluster.node(node).map_or_else(Name::default, |node| node.info().name.clone());
        let steps = self.steps.into_iter().filter(|(from, step)| *from != step.to);
        let moves = steps.map(|(from, step)| PlannedMove { from: name_of(from), to: name_of(step.to), step });
        JobMoves { job: job.key().clone(), version: job.version(), moves: moves.collect() }
    }
}

/// Returns what keeps the group from being rebalanced now. `allocs` are its live allocs that are not stopping.
fn hindrance_of(cluster: &Cluster, job: &Job, group: &Group, allocs: &[&Alloc]) -> Option<Hindrance> {
    let is_on_a_steady_node =
        |alloc: &&Alloc| cluster.node(alloc.node()).is_some_and(|node| !node.is_down() && node.drain().is_none());
    let is_complete = job.spec().kind.runs_to_completion() || allocs.len() == group.count as usize;
    if cluster.is_rolling_out(job) {
        Some(Hindrance::Deployment)
    } else if cluster.active_rebalance(job.incarnation()).is_some() {
        Some(Hindrance::Rebalancing)
    } else if !is_complete
        || !allocs.iter().all(|alloc| is_on_a_steady_node(alloc) && alloc.is_healthy() != Some(false))
    {
        Some(Hindrance::Unsettled)
    } else {
        None
    }
}
