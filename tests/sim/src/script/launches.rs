//! The script syntax for periodic jobs, parameterized jobs and dependencies: the options of their `run` lines, and the
//! verbs `force` and `dispatch`.

use anyhow::{Result, bail};
use orch_api_core::{Command, DispatchCommand, Launch, dispatched_child};
use orch_model::job::{Condition, Dependency, Dispatch, Periodic};

use super::requests::{key, submit};
use super::{Line, Verb};
use crate::simulation::Simulation;

pub const VERBS: &[(&str, Verb)] = &[("force", force), ("dispatch", dispatch)];

/// `every=TIME [overlap=false]` makes the job periodic. A minute must be a multiple of the time.
pub fn periodic(line: &Line) -> Result<Option<Periodic>> {
    let prohibit_overlap = !line.get("overlap", true)?;
    Ok(line.nonzero_time("every")?.map(|period| Periodic {
        crons: vec![format!("*/{} * * * * * *", period.as_secs())],
        singular: false,
        time_zone: "UTC".into(),
        prohibit_overlap,
        enabled: true,
    }))
}

/// `after=JOB:healthy`, `after=JOB:complete` or `after=none`.
pub fn dependencies(line: &Line) -> Result<Vec<Dependency>> {
    let Some((job, condition)) = line.text("after").and_then(|text| text.split_once(':')) else {
        return Ok(Vec::new());
    };
    let condition = match condition {
        "healthy" => Condition::Healthy,
        "complete" => Condition::Complete,
        other => bail!("there is no condition {other}"),
    };
    Ok(vec![Dependency { job: job.into(), condition }])
}

/// `force JOB` launches a child of a periodic job at once.
fn force(sim: &mut Simulation, line: &Line) -> Result<()> {
    submit(sim, Command::Launch { job: key(line)?, launch: Launch::Force { now: sim.world.now() } });
    Ok(())
}

/// `dispatch JOB [token=TEXT] [times=N]`
fn dispatch(sim: &mut Simulation, line: &Line) -> Result<()> {
    for _ in 0..line.get("times", 1)? {
        let job = key(line)?;
        let order = DispatchCommand {
            child: dispatched_child(&job, "", sim.world.now(), &mut sim.world.rng.entropy()),
            meta: Default::default(),
            dispatch: Dispatch { token: line.text("token").map(Into::into), ..Dispatch::default() },
            priority: None,
        };
        submit(sim, Command::Launch { job, launch: Launch::Dispatch(Box::new(order)) });
    }
    Ok(())
}
