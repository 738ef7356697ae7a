//! The lines that let time pass and look at the outcome, and the ending that every run has.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use orch_api_core::{Command, Operation, Steer};
use orch_model::alloc::Outcome;
use orch_model::deployment::GroupProgress;
use orch_model::node::Drain;
use orch_model::task::Exit;
use orch_model::{AllocId, JobKey};

use super::{Line, Verb, operations, requests, setbacks};
use crate::check::{self, aftermath, launches, rest};
use crate::simulation::Simulation;
use crate::world::Note;

pub const VERBS: &[(&str, Verb)] = &[("wait", wait), ("expect", expect), ("status", status)];

/// The longest that a healed cluster may take to settle. A system job's backoff takes most of it.
const SETTLING_TIME: Duration = Duration::from_mins(20);
/// Longer than any append is on its way, and than any grace that a healthy cluster waits out.
const SILENCE: Duration = Duration::from_secs(20);
/// A rollout can be resumed, promoted and failed, and so can the revert that follows.
const MAX_INTERVENTIONS: usize = 20;
const SECOND: Duration = Duration::from_secs(1);

/// `wait TIME`
fn wait(sim: &mut Simulation, line: &Line) -> Result<()> {
    sim.run_for(humantime::parse_duration(line.target()?)?)
}

/// `expect JOB WHAT=N...`, where the job can be a prefix that ends in `*`. `WHAT<=N` gives a bound.
fn expect(sim: &mut Simulation, line: &Line) -> Result<()> {
    let pattern = line.target()?;
    let is_meant = |job: &JobKey| line.is_about(job.id());
    let (truth, cluster) = (&sim.truth, &sim.truth.view.cluster);
    let is_its = |alloc| truth.allocs.get(&alloc).map_or(pattern == "*", |it| is_meant(&it.placement.job));
    let families = || cluster.families().filter(|(_, family)| is_meant(&family.job));
    let live = || cluster.allocs(..).filter(|alloc| alloc.is_live() && is_meant(&alloc.placement.job));
    for key in line.options.keys() {
        let (what, is_bound) = key.strip_suffix('<').map_or((key.as_str(), false), |what| (what, true));
        let found: usize = match what {
            "processes" => {
                let machines = sim.services.machines.iter();
                machines.map(|it| it.table().processes.keys().filter(|id| is_its(id.alloc)).count()).sum()
            }
            "starts" => truth.started.iter().filter(|id| is_its(id.alloc)).count(),
            "placed" => truth.allocs.keys().filter(|&&alloc| is_its(alloc)).count(),
            "live" => truth.live().filter(|alloc| is_meant(&alloc.placement.job)).count(),
            "done" => {
                let is_done = |id: &AllocId| is_its(*id) && truth.allocs[id].outcome == Some(Outcome::Complete);
                truth.slots.values().filter(|occupants| occupants.iter().any(is_done)).count()
            }
            "current" => {
                live().filter(|it| truth.jobs[&it.placement.incarnation].latest.version == it.version()).count()
            }
            "healthy" => live().filter(|it| it.stop.is_none() && it.health.is_some_and(|it| it.healthy)).count(),
            "unreachable" => live().filter(|alloc| alloc.unreachable.is_some()).count(),
            "writers" => {
                let on_disk = |alloc: AllocId| sim.services.machines.iter().find_map(|it| it.files_of(alloc));
                live().filter_map(|alloc| on_disk(alloc.id())).map(|files| files.len()).sum()
            }
            "nodes" => live().map(|alloc| alloc.node()).collect::<BTreeSet<_>>().len(),
            "rollouts" => cluster.deployments(..).filter(|it| it.is_active() && is_meant(&it.state.job)).count(),
            "drains" => cluster.nodes(..).filter(|node| node.drain().is_some()).count(),
            "allocs" => families().map(|(_, family)| family.allocs.len()).sum(),
            "evals" => families().map(|(_, family)| family.evals.len()).sum(),
            "open-evals" => families().map(|(_, family)| family.open_evals.len()).sum(),
            "most-open-evals" => families().map(|(_, family)| family.open_evals.len()).max().unwrap_or(0),
            "waiting" => families().flat_map(|(id, _)| cluster.backlog(id)).map(|it| it.count as usize).sum(),
            "jobs" => cluster.jobs(..).filter(|job| is_meant(job.key())).count(),
            "versions" => cluster.jobs(..).filter(|job| is_meant(job.key())).flat_map(|job| job.revisions()).count(),
            "orphans" => cluster.findings().flat_map(|it| &it.orphans).filter(|it| is_its(it.alloc)).count(),
            "open-orphans" => {
                cluster.open_findings().flat_map(|it| &it.orphans).filter(|orphan| is_its(orphan.alloc)).count()
            }
            _ => bail!("{what} is not something that can be counted"),
        };
        let expected = line.get(key, 0)?;
        ensure!(found == expected || (is_bound && found < expected), "{pattern} has {what}={found}");
    }
    Ok(())
}

/// `status JOB` says what it waits for.
fn status(sim: &mut Simulation, line: &Line) -> Result<()> {
    let (cluster, key) = (&sim.truth.view.cluster, JobKey::in_default_namespace(line.target()?));
    for waiting in cluster.lives(&key).flat_map(|incarnation| cluster.backlog(incarnation)) {
        sim.world.journal.add(Note::Remark(format!("{} waiting for {}", waiting.count, waiting.reason)));
    }
    if let Some(rollout) = operations::rollout(sim, line)? {
        sim.world.journal.add(Note::Remark(format!("its deployment {}", rollout.state.status)));
    }
    Ok(())
}

/// Heals every fault, and demands that the cluster settles, first with its jobs and then with none.
pub fn finish(sim: &mut Simulation) -> Result<()> {
    sim.announce("(the faults are healed)");
    heal(sim)?;
    if sim.aftermath.is_some() {
        return clear_the_aftermath(sim);
    }
    end_the_schedules(sim)?;
    end_the_waits(sim)?;
    settle(sim)?;
    check::past_reads_as_it_did(sim)?;
    sim.announce("(every job is purged)");
    for job in sim.truth.view.cluster.jobs(..) {
        requests::submit(sim, Command::Deregister { job: job.key().clone(), purge: true, skip_shutdown_delay: false });
    }
    sim.run_for(SECOND)?;
    wait_until(sim, rest::is_settled)?;
    collect(sim)?;
    rest::nothing_is_left(sim)
}

/// An operator ends the strays and purges the jobs, until nothing is left. Periodic jobs launch meanwhile.
fn clear_the_aftermath(sim: &mut Simulation) -> Result<()> {
    wait_until(sim, aftermath::every_stray_is_reported)?;
    sim.announce("(every stray is ended, and every job purged)");
    let deadline = sim.world.clock.now() + SETTLING_TIME;
    loop {
        setbacks::end_strays(sim);
        for job in sim.truth.view.cluster.jobs(..) {
            requests::submit(
                sim,
                Command::Deregister { job: job.key().clone(), purge: true, skip_shutdown_delay: false },
            );
        }
        sim.run_for(5 * SECOND)?;
        match aftermath::nothing_runs(sim) {
            Err(_) if sim.world.clock.now() < deadline => {}
            verdict => return verdict,
        }
    }
}

fn heal(sim: &mut Simulation) -> Result<()> {
    sim.world.healed.set(true);
    sim.services.machines.iter().for_each(|machine| setbacks::upgrade(machine));
    let mut over = Duration::ZERO;
    for host in &sim.services.hosts {
        over = over.max(host.silent_until());
        let mut ailments = host.ailments();
        (ailments.fuse, ailments.skew) = (None, 0);
        (ailments.flaky, ailments.lagging) = Default::default();
    }
    for machine in &sim.services.machines {
        machine.table_mut().starved = Duration::ZERO;
        // These are for an operator to end.
        let foreign: Vec<_> = sim.truth.strays.iter().filter(|&(_, &foreign)| foreign).map(|(id, _)| id).collect();
        foreign.into_iter().for_each(|id| machine.exit(&sim.world, id, Exit::Signal(9)));
    }
    sim.run_for(over.saturating_sub(sim.world.clock.now()) + SECOND)?;
    // A request that a fault has held up would undo what is done from here on.
    wait_until(sim, |sim| {
        ensure!(!sim.services.apis.running().iter().any(|api| api.is_busy()), "a request gets no answer");
        Ok(())
    })
}

/// Sees each periodic job keep its schedule, and then stops it, or the cluster would never rest.
fn end_the_schedules(sim: &mut Simulation) -> Result<()> {
    for _ in 0..MAX_INTERVENTIONS {
        wait_until(sim, launches::schedules_are_kept)?;
        let jobs = sim.truth.view.cluster.jobs(..);
        let periodic: Vec<_> = jobs.filter(|job| !job.is_stopped() && job.spec().schedule().is_some()).collect();
        if periodic.is_empty() {
            return Ok(());
        }
        sim.announce("(the periodic jobs are stopped)");
        for job in periodic.into_iter().map(|job| job.key().clone()) {
            requests::submit(sim, Command::Deregister { job, purge: false, skip_shutdown_delay: false });
        }
        sim.run_for(SECOND)?;
    }
    bail!("a periodic job cannot be stopped")
}

/// Does what each rollout and drain that is left says it waits for, until none is left.
fn end_the_waits(sim: &mut Simulation) -> Result<()> {
    for _ in 0..MAX_INTERVENTIONS {
        wait_until(sim, rest::is_settled)?;
        let (cluster, now) = (&sim.truth.view.cluster, sim.world.now());
        let steps = cluster.deployments(..).filter(|rollout| rollout.is_active()).map(|rollout| {
            let mut on_trial = rollout.state.groups.values().filter(|group| group.awaits_promotion()).peekable();
            let steer = match on_trial.peek().is_some() && on_trial.all(GroupProgress::is_satisfied) {
                _ if rollout.steering.paused => Steer::Pause(false),
                true => Steer::Promote(None),
                false => Steer::Fail,
            };
            Operation::Steer { deployment: rollout.id(), steer }
        });
        let forced = cluster.nodes(..).filter_map(|node| {
            let ignore_system_jobs = node.drain()?.0.ignore_system_jobs;
            let drain = Drain { ignore_system_jobs, ..Drain::new(now, Some(Duration::ZERO)) };
            Some(Operation::Drain { node: node.id, drain })
        });
        let operations: Vec<_> = steps.chain(forced).collect();
        if operations.is_empty() {
            return Ok(());
        }
        sim.announce("(an operator acts on what waits for one)");
        operations.into_iter().for_each(|operation| operations::operate(sim, operation));
        sim.run_for(2 * SECOND)?;
    }
    bail!("P2: a rollout or a drain does not end, though an operator has acted {MAX_INTERVENTIONS} times")
}

/// Waits until all is as it should be, and stays so with nothing appended, after a forced GC too.
fn settle(sim: &mut Simulation) -> Result<()> {
    wait_until(sim, rest::is_settled)?;
    collect(sim)?;
    wait_until(sim, |sim| {
        rest::is_settled(sim)?;
        ensure!(sim.truth.last_append + SILENCE <= sim.world.clock.now(), "P4: the log does not fall silent");
        Ok(())
    })
}

/// A straggling append can end an alloc just after a collection, so it may take more than one.
fn collect(sim: &mut Simulation) -> Result<()> {
    // A crash on top of a crash can keep a service down for longer than its last fault said.
    wait_until(sim, |sim| {
        ensure!(!sim.services.gcs.running().is_empty(), "no gc service comes back");
        Ok(())
    })?;
    let mut tries = 0;
    loop {
        sim.announce("(system gc)");
        sim.services.gcs.running().into_iter().take(1).for_each(|gc| gc.force(&sim.world));
        wait_until(sim, |sim| {
            ensure!(!sim.services.gcs.running().iter().any(|gc| gc.is_busy()), "P4: a forced GC does not end");
            rest::is_settled(sim)
        })?;
        tries += 1;
        match rest::only_live_state_is_left(sim) {
            Err(_) if tries < 3 => {}
            verdict => return verdict,
        }
    }
}

fn wait_until(sim: &mut Simulation, demand: impl Fn(&Simulation) -> Result<()>) -> Result<()> {
    let deadline = sim.world.clock.now() + SETTLING_TIME;
    while let Err(unmet) = demand(sim) {
        ensure!(sim.world.clock.now() < deadline, "{unmet}, {SETTLING_TIME:?} after the last fault");
        sim.run_for(2 * SECOND)?;
    }
    Ok(())
}
