//! The verbs for users' everyday requests.

use anyhow::Result;
use orch_api_core::audit::Who;
use orch_api_core::{Command, Preserve, Request};
use orch_model::audit::Act;
use orch_model::record::Role;
use orch_model::variable::VariableKey;
use orch_model::{AllocId, Index, JobKey};

use super::{Line, Verb, job};
use crate::simulation::Simulation;

pub const VERBS: &[(&str, Verb)] = &[
    ("run", run),
    ("stop", stop),
    ("evaluate", evaluate),
    ("stop-alloc", stop_alloc),
    ("eligibility", eligibility),
    ("gc", gc),
    ("read-secret", read_secret),
];

/// `run JOB [preserve] [OPTION...] [copies=N]`. `copies=N` registers N such jobs, named `JOB-1` and so on. Options that
/// are left out stay as the last `run` of that job had them.
fn run(sim: &mut Simulation, line: &Line) -> Result<()> {
    let name = line.target()?;
    let file = sim.job_files.entry(name.to_owned()).or_default();
    file.options.extend(line.options.clone());
    let file = file.clone();
    let copies = line.find::<u32>("copies")?;
    for name in
        copies.map_or(vec![name.to_owned()], |copies| (1..=copies).map(|number| format!("{name}-{number}")).collect())
    {
        let (job, spec) = (JobKey::in_default_namespace(&name), Box::new(job::build(&name, &file)?));
        let preserve = Preserve { counts: line.has("preserve"), resources: line.has("preserve") };
        submit(sim, Command::Register { job, spec, stop: false, check_index: None, source: None, preserve });
    }
    Ok(())
}

/// `stop JOB [purge] [now]`, where `now` skips the shutdown delay.
fn stop(sim: &mut Simulation, line: &Line) -> Result<()> {
    submit(
        sim,
        Command::Deregister { job: key(line)?, purge: line.has("purge"), skip_shutdown_delay: line.has("now") },
    );
    Ok(())
}

/// `evaluate JOB [force]`
fn evaluate(sim: &mut Simulation, line: &Line) -> Result<()> {
    submit(sim, Command::Evaluate { job: key(line)?, force_reschedule: line.has("force") });
    Ok(())
}

/// `stop-alloc JOB [now]` stops a random live alloc of the job.
fn stop_alloc(sim: &mut Simulation, line: &Line) -> Result<()> {
    if let Some(alloc) = any_alloc(sim, line)? {
        submit(sim, Command::StopAlloc { alloc, skip_shutdown_delay: line.has("now") });
    }
    Ok(())
}

/// `eligibility NODE [off]`
fn eligibility(sim: &mut Simulation, line: &Line) -> Result<()> {
    submit(sim, Command::SetEligibility { node: sim.services.machine(line.target()?)?.id, eligible: !line.has("off") });
    Ok(())
}

/// `gc` is `system gc`.
fn gc(sim: &mut Simulation, _: &Line) -> Result<()> {
    if let Some(gc) = sim.world.rng.pick(sim.services.gcs.running()) {
        gc.force(&sim.world);
    }
    Ok(())
}

/// `read-secret PATH [times=N]` has one of two users read a variable, each time through a random api service.
fn read_secret(sim: &mut Simulation, line: &Line) -> Result<()> {
    let key = VariableKey::new(JobKey::DEFAULT_NAMESPACE, line.target()?);
    for _ in 0..line.get("times", 1)? {
        if let Some(api) = sim.world.rng.pick(sim.services.apis.running()) {
            let who = Who { actor: Role::User.named(sim.world.rng.of(&["ann", "bob"])), sender: None };
            api.read(&sim.world, who, Act::VariableRead { key: key.clone(), modified: Index(1), alloc: None });
        }
    }
    Ok(())
}

/// A random live alloc of the line's job.
pub fn any_alloc(sim: &Simulation, line: &Line) -> Result<Option<AllocId>> {
    let job = key(line)?;
    let live = sim.truth.live().filter(|alloc| alloc.placement.job == job);
    Ok(sim.world.rng.pick(live.map(|alloc| alloc.placement.alloc)))
}

pub fn key(line: &Line) -> Result<JobKey> {
    line.target().map(JobKey::in_default_namespace)
}

/// Sends a command to a random api service. If none is running, the request is lost.
pub fn submit(sim: &Simulation, command: Command) {
    if let Some(api) = sim.world.rng.pick(sim.services.apis.running()) {
        api.submit(&sim.world, Request { actor: Role::User.named("operator"), sender: None, command });
    }
}
