//! The verbs that ask what would happen, then make it happen, and compare. They need a cluster that has settled, and
//! whose tasks all work, as after the verb `settle`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Result, ensure};
use orch_model::alloc::{Phase, StopCause};
use orch_model::eval::WaitReason;
use orch_model::forecast::{Forecast, GroupCounts, NodeFate, Scenario};
use orch_model::job::Disconnect;
use orch_model::{Index, JobKey, Name, NodeId};
use orch_scheduler_core::forecast;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, AllocState};

use super::progress::wait_until;
use super::{Line, Verb, perform};
use crate::services::{LOST_AFTER, NODE_GRACE};
use crate::simulation::Simulation;
use crate::world::Note;

pub const VERBS: &[(&str, Verb)] = &[("whatif-drain", drain), ("whatif-lose", lose)];

/// How long the log must go without an append before the outcome is read.
const QUIET: Duration = Duration::from_secs(2);
/// How long a lost node stays away after it is marked down. That is enough for preempted allocs to exit.
const ABSENCE: Duration = Duration::from_secs(30);

/// What happens to one group, in terms that can be read from a real cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Outcome {
    running: u32,
    ended: u32,
    new: u32,
    moved: u32,
    preempted: u32,
    unplaced: u32,
}

type Outcomes = BTreeMap<(JobKey, Name), Outcome>;

/// `whatif-drain NODE [ignore-system] [deadline=TIME]`
fn drain(sim: &mut Simulation, line: &Line) -> Result<()> {
    let scenario = Scenario {
        drained_nodes: vec![line.target()?.to_owned()],
        drain_time: line.text("deadline").map(humantime::parse_duration).transpose()?,
        drains_ignore_system_jobs: line.has("ignore-system"),
        ..Scenario::default()
    };
    let mut drain = line.clone();
    drain.verb = "drain".to_owned();
    foretell_and_compare(sim, line, &scenario, |sim| perform(sim, &drain).and_then(|()| sim.run_for(QUIET)))
}

/// `whatif-lose NODE` crashes the node's agent. It comes back by itself, some time after the comparison.
fn lose(sim: &mut Simulation, line: &Line) -> Result<()> {
    let name = line.target()?;
    let scenario = Scenario { lost_nodes: vec![name.to_owned()], ..Scenario::default() };
    // A forecast supposes that the node never comes back, so it stays away for as long as a replacement may wait.
    let cluster = &sim.truth.view.cluster;
    let rules =
        cluster.live_allocs_on(sim.services.machine(name)?.id).flat_map(|alloc| disconnect_rules(cluster, alloc));
    let rules: Vec<_> = rules.collect();
    let longest = rules.iter().map(|rule| rule.lost_after.max(LOST_AFTER)).max();
    let until_lost = longest.filter(|_| rules.iter().any(|&rule| delays_replacement(rule))).unwrap_or_default();
    let absence = NODE_GRACE + until_lost + ABSENCE;
    foretell_and_compare(sim, line, &scenario, |sim| {
        perform(sim, &Line::parse(&format!("crash {name} for={}s", absence.as_secs())))?;
        wait_until(sim, |sim| {
            ensure!(sim.truth.view.cluster.nodes(..).any(|node| node.is_down()), "P2: {name} is not marked down");
            Ok(())
        })
    })
}

/// The `disconnect` blocks of the alloc's own version and of its job's latest version, which both apply.
fn disconnect_rules(cluster: &Cluster, alloc: &Alloc) -> impl Iterator<Item = Disconnect> + use<> {
    let latest =
        cluster.incarnation(alloc.placement.incarnation).and_then(|job| job.spec().group(&alloc.placement.group));
    [cluster.group_of(alloc), latest].map(|group| group.map(|group| group.disconnect)).into_iter().flatten()
}

fn delays_replacement(rule: Disconnect) -> bool {
    rule.irreplaceable || rule.stop_on_node_after.is_some()
}

fn foretell_and_compare(
    sim: &mut Simulation,
    line: &Line,
    scenario: &Scenario,
    make_it_happen: impl FnOnce(&mut Simulation) -> Result<()>,
) -> Result<()> {
    let node = sim.services.machine(line.target()?)?.id;
    let before = sim.truth.view.cluster.clone();
    let foretold = forecast(before.clone(), scenario, &mut |_| ControlFlow::Continue(()))?;
    let places_batch_work = foretold.groups.iter().any(|group| {
        group.counts.placed > 0 && before.job(&group.job).is_some_and(|job| job.spec().kind.runs_to_completion())
    });
    // A forecast cannot know when batch work finishes, and lets it run on.
    if places_batch_work {
        return Ok(());
    }
    make_it_happen(sim)?;
    wait_until(sim, is_at_rest)?;
    if has_new_unhealthy_alloc(sim, before.changes().index) { Ok(()) } else { compare(sim, &before, &foretold, node) }
}

/// Whether an alloc has turned out unhealthy after the index `since`. A task that works can still miss its health
/// deadline, if its disk's copy and its prestart task take that long. No forecast can know that.
pub fn has_new_unhealthy_alloc(sim: &Simulation, since: Index) -> bool {
    let mut verdicts = sim.truth.view.cluster.allocs(..).filter_map(|alloc| alloc.health);
    verdicts.any(|health| !health.healthy && health.at.index > since)
}

/// Whether nothing is going to happen by itself, except that an unreachable alloc is marked as lost.
fn is_at_rest(sim: &Simulation) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    ensure!(sim.truth.last_append + QUIET <= sim.world.clock.now(), "P2: the log does not fall silent");
    for alloc in cluster.allocs(..).filter(|alloc| alloc.is_live() && alloc.unreachable.is_none()) {
        let has_rule = cluster.group_of(alloc).and_then(|group| alloc.placement.health_rule(group, alloc.version()));
        let is_up = alloc.state == AllocState::Live(Phase::Running) && (has_rule.is_none() || alloc.health.is_some());
        ensure!(is_up && alloc.stop.is_none(), "P2: alloc {} does not come to rest", alloc.id().short());
    }
    let is_awaited = |alloc: &Alloc| {
        alloc.unreachable.is_some_and(|mark| mark.until.is_some())
            && disconnect_rules(cluster, alloc).any(delays_replacement)
    };
    ensure!(!cluster.allocs(..).any(|alloc| alloc.is_live() && is_awaited(alloc)), "P2: an alloc stays unreachable");
    let has_deadline = cluster.nodes(..).any(|node| node.drain().is_some_and(|(drain, _)| drain.deadline.is_some()));
    ensure!(!has_deadline, "P2: a drain outlasts its deadline");
    Ok(())
}

fn compare(sim: &mut Simulation, before: &Cluster, foretold: &Forecast, node: NodeId) -> Result<()> {
    let mut real = real_outcomes(sim, before);
    for group in &foretold.groups {
        let GroupCounts { after, moved, replaced, placed, stopped, lost, preempted, unplaced, .. } = group.counts;
        let (ended, new) = (moved + replaced + stopped + lost, moved + replaced + placed);
        let expected = Outcome { running: after, ended, new, moved, preempted, unplaced };
        let found = real.remove(&(group.job.clone(), group.group.clone())).unwrap_or_default();
        let name = format!("{}.{}", group.job, group.group);
        sim.world.journal.add(Note::Remark(format!("{name} is foretold as {expected:?}")));
        ensure!(found == expected || group.is_contested, "{name} was foretold as {expected:?}, and is {found:?}");
        let kinds =
            [(moved, "a foretold move"), (preempted, "a foretold preemption"), (unplaced, "a foretold lack of room")];
        let exercised = kinds.into_iter().filter(|&(count, _)| count > 0 && !group.is_contested);
        sim.exercised.extend(exercised.map(|(_, kind)| kind));
    }
    sim.exercised.insert("a forecast");
    if foretold.groups.iter().any(|group| group.is_contested) {
        sim.exercised.insert("a contested forecast");
        return Ok(());
    }
    for ((job, group), found) in real {
        let is_unchanged = found == Outcome { running: found.running, ..Outcome::default() };
        ensure!(is_unchanged, "{job}.{group} was foretold to stay as it was, and is {found:?}");
    }
    let is_draining = sim.truth.view.cluster.node(node).is_some_and(|node| node.drain().is_some());
    let fates: Vec<_> = foretold.nodes.iter().map(|&(_, fate)| fate).collect();
    ensure!(is_draining == (fates == [NodeFate::StillDraining]), "the node was foretold as {fates:?}, and is not");
    Ok(())
}

/// Compares the allocs that run now with those that ran `before`.
fn real_outcomes(sim: &Simulation, before: &Cluster) -> Outcomes {
    let now = &sim.truth.view.cluster;
    let running = |cluster: &Cluster| -> BTreeSet<_> {
        let up = cluster.nodes(..).filter(|node| !node.is_down());
        up.flat_map(|node| &node.occupancy.live).copied().collect()
    };
    let (ran, runs) = (running(before), running(now));
    let mut outcomes = Outcomes::new();
    for id in ran.union(&runs) {
        let alloc = &sim.truth.allocs[id];
        let outcome = outcomes.entry((alloc.placement.job.clone(), alloc.placement.group.clone())).or_default();
        outcome.running += u32::from(runs.contains(id));
        outcome.new += u32::from(!ran.contains(id));
        if !runs.contains(id) {
            let mut in_slot = sim.truth.occupants(&sim.truth.slot_of(&alloc.placement)).map(|other| &other.placement);
            outcome.ended += 1;
            outcome.moved +=
                u32::from(in_slot.any(|other| runs.contains(&other.alloc) && other.node != alloc.placement.node));
            outcome.preempted += u32::from(alloc.stop_cause == Some(StopCause::Preempted));
        }
    }
    for job in now.jobs(..) {
        for waiting in
            now.backlog(job.incarnation()).iter().filter(|waiting| matches!(waiting.reason, WaitReason::NoRoom(_)))
        {
            outcomes.entry((job.key().clone(), waiting.group.clone())).or_default().unplaced += waiting.count;
        }
    }
    outcomes
}
