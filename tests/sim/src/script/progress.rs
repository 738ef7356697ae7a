//! The verbs that let time pass and check the outcome, and the final phase that every run has.
//!
//! A failure starts with the guarantee that was broken, P1 to P10. `docs/internals/simulator.md` lists them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use orch_api_core::{Command, DeploymentAction, Operation};
use orch_model::alloc::Outcome;
use orch_model::deployment::GroupProgress;
use orch_model::node::Drain;
use orch_model::task::Exit;
use orch_model::{AllocId, JobKey};

use super::{Line, Verb, operations, requests, rewinds};
use crate::check::{self, after_rewind, launches, settled};
use crate::simulation::Simulation;
use crate::world::Note;

pub const VERBS: &[(&str, Verb)] = &[("wait", wait), ("expect", expect), ("status", status), ("settle", settle_early)];

/// The longest that a healed cluster may take to settle. A system job's backoff takes most of it.
const SETTLING_TIME: Duration = Duration::from_mins(20);
/// How long the log must go without an append for the cluster to count as quiet. This is longer than any append can be
/// delayed, and than any grace period of a healthy cluster.
const SILENCE: Duration = Duration::from_secs(20);
/// How often the simulated operator may have to act. A rollout can be resumed, promoted and failed, and so can the
/// revert that follows.
const MAX_INTERVENTIONS: usize = 20;
const SECOND: Duration = Duration::from_secs(1);

/// `wait TIME`
fn wait(sim: &mut Simulation, line: &Line) -> Result<()> {
    sim.run_for(humantime::parse_duration(line.target()?)?)
}

/// `expect JOB WHAT=N...` checks that the job has N of each WHAT, such as `processes` or `evals`. The job can be a
/// prefix that ends in `*`, and `WHAT<=N` gives an upper bound.
fn expect(sim: &mut Simulation, line: &Line) -> Result<()> {
    let pattern = line.target()?;
    let matches_job = |job: &JobKey| line.is_about(job.id());
    let truth = &sim.truth;
    let cluster = &sim.truth.view.cluster;
    let matches_alloc =
        |alloc| truth.allocs.get(&alloc).map_or(pattern == "*", |alloc| matches_job(&alloc.placement.job));
    let families = || cluster.families().filter(|(_, family)| matches_job(&family.job));
    let live = || cluster.allocs(..).filter(|alloc| alloc.is_live() && matches_job(&alloc.placement.job));
    for key in line.options.keys() {
        let (what, is_bound) = key.strip_suffix('<').map_or((key.as_str(), false), |what| (what, true));
        let found: usize = match what {
            "processes" => {
                let machines = sim.services.machines.iter();
                machines
                    .map(|machine| machine.table().processes.keys().filter(|id| matches_alloc(id.alloc)).count())
                    .sum()
            }
            "starts" => truth.started.iter().filter(|id| matches_alloc(id.alloc)).count(),
            "placed" => truth.allocs.keys().filter(|&&alloc| matches_alloc(alloc)).count(),
            "live" => truth.live().filter(|alloc| matches_job(&alloc.placement.job)).count(),
            // The slots in which an alloc has completed.
            "done" => {
                let is_done = |id: &AllocId| matches_alloc(*id) && truth.allocs[id].outcome == Some(Outcome::Complete);
                truth.slots.values().filter(|occupants| occupants.iter().any(is_done)).count()
            }
            // The live allocs that run their job's latest version.
            "current" => live()
                .filter(|alloc| truth.jobs[&alloc.placement.incarnation].latest.version == alloc.version())
                .count(),
            "healthy" => {
                live().filter(|alloc| alloc.stop.is_none() && alloc.health.is_some_and(|health| health.healthy)).count()
            }
            "unreachable" => live().filter(|alloc| alloc.unreachable.is_some()).count(),
            // How many allocs have written to the disks that the live allocs now have.
            "writers" => {
                let on_disk = |alloc: AllocId| sim.services.machines.iter().find_map(|machine| machine.files_of(alloc));
                live().filter_map(|alloc| on_disk(alloc.id())).map(|files| files.len()).sum()
            }
            "nodes" => live().map(|alloc| alloc.node()).collect::<BTreeSet<_>>().len(),
            "rollouts" => {
                cluster.deployments(..).filter(|rollout| rollout.is_active() && matches_job(&rollout.state.job)).count()
            }
            "drains" => cluster.nodes(..).filter(|node| node.drain().is_some()).count(),
            "allocs" => families().map(|(_, family)| family.allocs.len()).sum(),
            "evals" => families().map(|(_, family)| family.evals.len()).sum(),
            "open-evals" => families().map(|(_, family)| family.open_evals.len()).sum(),
            "most-open-evals" => families().map(|(_, family)| family.open_evals.len()).max().unwrap_or(0),
            "waiting" => families().flat_map(|(id, _)| cluster.backlog(id)).map(|waiting| waiting.count as usize).sum(),
            "jobs" => cluster.jobs(..).filter(|job| matches_job(job.key())).count(),
            "versions" => cluster.jobs(..).filter(|job| matches_job(job.key())).flat_map(|job| job.revisions()).count(),
            "orphans" => cluster
                .findings()
                .flat_map(|finding| &finding.orphans)
                .filter(|orphan| matches_alloc(orphan.alloc))
                .count(),
            "open-orphans" => cluster
                .open_findings()
                .flat_map(|finding| &finding.orphans)
                .filter(|orphan| matches_alloc(orphan.alloc))
                .count(),
            _ => bail!("{what} is not something that can be counted"),
        };
        let expected = line.get(key, 0)?;
        ensure!(found == expected || (is_bound && found < expected), "{pattern} has {what}={found}");
    }
    Ok(())
}

/// `status JOB` adds what the job waits for to the transcript.
fn status(sim: &mut Simulation, line: &Line) -> Result<()> {
    let cluster = &sim.truth.view.cluster;
    let key = JobKey::in_default_namespace(line.target()?);
    for waiting in cluster.incarnations(&key).flat_map(|incarnation| cluster.backlog(incarnation)) {
        sim.world.journal.add(Note::Remark(format!("{} waiting for {}", waiting.count, waiting.reason)));
    }
    if let Some(rollout) = operations::latest_deployment(sim, line)? {
        sim.world.journal.add(Note::Remark(format!("its deployment {}", rollout.state.status)));
    }
    Ok(())
}

/// `settle` does in the middle of a script what [`finish`] begins with. From then on, every task works.
fn settle_early(sim: &mut Simulation, _: &Line) -> Result<()> {
    // An append that a fault has delayed may still land.
    let silence = if sim.has_faults && !sim.world.healed.get() { SILENCE } else { SECOND };
    sim.run_for(SECOND)?;
    heal(sim)?;
    stop_periodic_jobs(sim)?;
    unblock_rollouts_and_drains(sim)?;
    wait_until(sim, |sim| {
        settled::is_settled(sim)?;
        ensure!(sim.truth.last_append + silence <= sim.world.clock.now(), "P4: the log does not fall silent");
        Ok(())
    })
}

/// Heals every fault, and requires that the cluster settles (see `check::settled`): first with its jobs, and again
/// after they are all purged.
pub fn finish(sim: &mut Simulation) -> Result<()> {
    sim.announce("(the faults are healed)");
    heal(sim)?;
    if sim.after_rewind.is_some() {
        return finish_after_rewind(sim);
    }
    stop_periodic_jobs(sim)?;
    unblock_rollouts_and_drains(sim)?;
    settle(sim)?;
    check::history_matches_what_was_written(sim)?;
    sim.announce("(every job is purged)");
    for job in sim.truth.view.cluster.jobs(..) {
        requests::submit(sim, Command::Deregister { job: job.key().clone(), purge: true, skip_shutdown_delay: false });
    }
    sim.run_for(SECOND)?;
    wait_until(sim, settled::is_settled)?;
    collect(sim)?;
    settled::nothing_is_left(sim)
}

/// The final phase after a rewind. An operator ends the strays and purges the jobs, repeatedly, because periodic jobs
/// launch meanwhile.
fn finish_after_rewind(sim: &mut Simulation) -> Result<()> {
    wait_until(sim, after_rewind::every_stray_is_reported)?;
    sim.announce("(every stray is ended, and every job purged)");
    let deadline = sim.world.clock.now() + SETTLING_TIME;
    loop {
        rewinds::end_strays(sim);
        for job in sim.truth.view.cluster.jobs(..) {
            requests::submit(
                sim,
                Command::Deregister { job: job.key().clone(), purge: true, skip_shutdown_delay: false },
            );
        }
        sim.run_for(5 * SECOND)?;
        match after_rewind::nothing_runs(sim) {
            Err(_) if sim.world.clock.now() < deadline => {}
            result => return result,
        }
    }
}

fn heal(sim: &mut Simulation) -> Result<()> {
    sim.world.healed.set(true);
    for machine in sim.services.machines.iter() {
        rewinds::upgrade_agent(machine);
    }
    let mut unreachable_until = Duration::ZERO;
    for host in &sim.services.hosts {
        unreachable_until = unreachable_until.max(host.unreachable_until());
        let mut faults = host.faults();
        faults.pending_fault = None;
        faults.skew = 0;
        faults.flaky = Duration::ZERO;
        faults.lagging = Duration::ZERO;
    }
    for machine in &sim.services.machines {
        machine.table_mut().starved_until = Duration::ZERO;
        // orch never kills a foreign stray by itself, so the simulated operator does.
        let foreign: Vec<_> = sim.truth.strays.iter().filter(|&(_, &foreign)| foreign).map(|(id, _)| id).collect();
        for id in foreign {
            machine.exit(&sim.world, id, Exit::Signal(9));
        }
    }
    sim.run_for(unreachable_until.saturating_sub(sim.world.clock.now()) + SECOND)?;
    // A request that a fault has delayed could undo what is done from here on, so wait for all replies.
    wait_until(sim, |sim| {
        ensure!(!sim.services.apis.running().iter().any(|api| api.is_busy()), "a request gets no answer");
        Ok(())
    })
}

/// Checks that each periodic job keeps its schedule, and then stops it, because the cluster would otherwise never
/// settle.
fn stop_periodic_jobs(sim: &mut Simulation) -> Result<()> {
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

/// Does what an operator would, until no deployment or drain is left: it resumes, promotes or fails each deployment,
/// and forces each drain.
fn unblock_rollouts_and_drains(sim: &mut Simulation) -> Result<()> {
    for _ in 0..MAX_INTERVENTIONS {
        wait_until(sim, settled::is_settled)?;
        let cluster = &sim.truth.view.cluster;
        let now = sim.world.now();
        let steps = cluster.deployments(..).filter(|rollout| rollout.is_active()).map(|rollout| {
            let mut unpromoted = rollout.state.groups.values().filter(|group| group.awaits_promotion()).peekable();
            let action = if rollout.steering.paused {
                DeploymentAction::Pause(false)
            } else if unpromoted.peek().is_some() && unpromoted.all(GroupProgress::is_satisfied) {
                DeploymentAction::Promote(None)
            } else {
                DeploymentAction::Fail
            };
            Operation::DeploymentAction { deployment: rollout.id(), action }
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
        sim.announce("(an operator unblocks the deployments and drains)");
        for operation in operations {
            operations::operate(sim, operation);
        }
        sim.run_for(2 * SECOND)?;
    }
    bail!("P2: a rollout or a drain does not end, though an operator has acted {MAX_INTERVENTIONS} times")
}

/// Waits until the cluster has settled, forces a GC, and waits until it has settled again with no more appends.
fn settle(sim: &mut Simulation) -> Result<()> {
    wait_until(sim, settled::is_settled)?;
    collect(sim)?;
    wait_until(sim, |sim| {
        settled::is_settled(sim)?;
        ensure!(sim.truth.last_append + SILENCE <= sim.world.clock.now(), "P4: the log does not fall silent");
        Ok(())
    })
}

/// Forces a GC, and checks what is left. A delayed append can end an alloc just after a collection, so it may take more
/// than one GC.
fn collect(sim: &mut Simulation) -> Result<()> {
    // A second, shorter crash overwrites the end of the first, so a service can be down for longer than `heal` has
    // waited.
    wait_until(sim, |sim| {
        ensure!(!sim.services.gcs.running().is_empty(), "no gc service comes back");
        Ok(())
    })?;
    let mut tries = 0;
    loop {
        sim.announce("(system gc)");
        if let Some(gc) = sim.services.gcs.running().first() {
            gc.force(&sim.world);
        }
        wait_until(sim, |sim| {
            ensure!(!sim.services.gcs.running().iter().any(|gc| gc.is_busy()), "P4: a forced GC does not end");
            settled::is_settled(sim)
        })?;
        tries += 1;
        match settled::only_live_state_is_left(sim) {
            Err(_) if tries < 3 => {}
            result => return result,
        }
    }
}

pub fn wait_until(sim: &mut Simulation, condition: impl Fn(&Simulation) -> Result<()>) -> Result<()> {
    let deadline = sim.world.clock.now() + SETTLING_TIME;
    while let Err(unmet) = condition(sim) {
        ensure!(sim.world.clock.now() < deadline, "{unmet}, {SETTLING_TIME:?} after the last fault");
        sim.run_for(2 * SECOND)?;
    }
    Ok(())
}
