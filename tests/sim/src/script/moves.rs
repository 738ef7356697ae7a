//! The options of a `run` line that configure health checks, updates, migration, disconnects and disks. If a kind of
//! job cannot have one of these blocks, its options are ignored.

use std::time::Duration;

use anyhow::{Result, bail};
use orch_model::job::{
    Check, CheckRestart, Disconnect, DiskPolicy, HealthCheck, HealthRule, JobKind, MigrateStrategy, Reconcile, Service,
    UpdateStrategy,
};

use super::Line;

/// `parallel=N [canaries=N] [auto-promote=true] [auto-revert=true] [progress=TIME]`
pub fn update(kind: JobKind, line: &Line) -> Result<Option<UpdateStrategy>> {
    let max_parallel = line.get("parallel", 0)?;
    let canary = line.get("canaries", 0)?;
    let update = UpdateStrategy {
        max_parallel,
        health: health(line)?,
        progress_deadline: line.time("progress", "20s")?,
        canary,
        auto_promote: canary > 0 && line.get("auto-promote", false)?,
        auto_revert: line.get("auto-revert", false)?,
        stagger: Duration::ZERO,
    };
    Ok((max_parallel > 0 && !kind.runs_to_completion()).then_some(update))
}

/// `migrate=N` adds a `migrate` block with that `max_parallel`.
pub fn migrate(kind: JobKind, line: &Line) -> Result<Option<MigrateStrategy>> {
    let mut health = health(line)?;
    if health.check == HealthCheck::Manual {
        health.check = HealthCheck::Checks;
    }
    let max_parallel = line.find("migrate")?.filter(|_| kind == JobKind::Service);
    Ok(max_parallel.map(|max_parallel| MigrateStrategy { max_parallel, health }))
}

/// `[health=checks|task_states|manual] [min-healthy=TIME] [healthy-by=TIME]`
fn health(line: &Line) -> Result<HealthRule> {
    let check = match line.text("health").unwrap_or("checks") {
        "checks" => HealthCheck::Checks,
        "task_states" => HealthCheck::TaskStates,
        "manual" => HealthCheck::Manual,
        other => bail!("there is no health check {other}"),
    };
    Ok(HealthRule {
        check,
        min_healthy_time: line.time("min-healthy", "1s")?,
        deadline: line.time("healthy-by", "10s")?,
    })
}

/// `[lost-after=TIME | stop-after=TIME] [replace=false] [reconcile=RULE]`
pub fn disconnect(kind: JobKind, line: &Line) -> Result<Disconnect> {
    let reconcile = match line.text("reconcile").unwrap_or("best_score") {
        "best_score" => Reconcile::BestScore,
        "keep_original" => Reconcile::KeepOriginal,
        "keep_replacement" => Reconcile::KeepReplacement,
        "longest_running" => Reconcile::LongestRunning,
        other => bail!("there is no way to reconcile by {other}"),
    };
    let lost_after = line.time("lost-after", "0s")?;
    Ok(Disconnect {
        lost_after,
        irreplaceable: !line.get("replace", true)?,
        reconcile,
        stop_on_node_after: line
            .nonzero_time("stop-after")?
            .filter(|_| lost_after.is_zero() && !kind.runs_on_every_node()),
    })
}

/// `disk=scratch|sticky|migrate`
pub fn disk(line: &Line) -> Result<DiskPolicy> {
    Ok(match line.text("disk").unwrap_or("scratch") {
        "scratch" => DiskPolicy::Scratch,
        "sticky" => DiskPolicy::Sticky,
        "migrate" => DiskPolicy::Migrate,
        other => bail!("there is no disk {other}"),
    })
}

/// `check=none|plain|restart` adds a service with a check on the task `main`.
pub fn services(kind: JobKind, line: &Line) -> Result<Vec<Service>> {
    let second = Duration::from_secs(1);
    let restart = match line.text("check").filter(|_| !kind.runs_to_completion()).unwrap_or("none") {
        "none" => return Ok(Vec::new()),
        "plain" => None,
        "restart" => Some(CheckRestart { limit: 2, grace: second, ignore_warnings: false }),
        other => bail!("there is no check {other}"),
    };
    let check = Check { name: "alive".into(), interval: 2 * second, timeout: second, restart, ..Check::default() };
    Ok(vec![Service { name: "main".into(), task: Some("main".into()), checks: vec![check], ..Service::default() }])
}
