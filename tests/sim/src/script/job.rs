//! Makes a job out of the options of its `run` lines.

use std::time::Duration;

use anyhow::{Result, bail};
use orch_events::job::{
    Backoff, Constraint, Driver, Group, Hook, JobKind, JobSpec, Lifecycle, Operator, Port, RawExec, ReschedulePolicy,
    RestartMode, RestartPolicy, RetryLimit, Task,
};

use super::Line;
use crate::services::REGION;

/// Longer than any run and any clock's error, so attempts that are used up stay so.
const RETRY_INTERVAL: Duration = Duration::from_hours(24 * 30);

pub fn build(name: &str, line: &Line) -> Result<JobSpec> {
    let kind = match line.text("type").unwrap_or("service") {
        "service" => JobKind::Service,
        "batch" => JobKind::Batch,
        "system" => JobKind::System,
        "sysbatch" => JobKind::Sysbatch,
        other => bail!("there is no job type {other}"),
    };
    let on =
        |node: &str| Constraint { left: "${node.unique.name}".into(), operator: Operator::Equal, right: node.into() };
    Ok(JobSpec {
        name: name.into(),
        kind,
        region: REGION.into(),
        priority: line.get("priority", 50)?,
        datacenters: vec!["*".into()],
        node_pool: "default".into(),
        constraints: line.text("on").filter(|&node| node != "any").map(on).into_iter().collect(),
        groups: (1..=line.get("groups", 1)?).map(|number| group(number, kind, line)).collect::<Result<_>>()?,
        ..JobSpec::default()
    })
}

fn group(number: u32, kind: JobKind, line: &Line) -> Result<Group> {
    let limit = |attempts| RetryLimit { attempts, interval: RETRY_INTERVAL };
    let restart = RestartPolicy {
        render_templates: false,
        limit: limit(line.get("restarts", 1)?),
        delay: Duration::from_secs(1),
        mode: RestartMode::Fail,
    };
    let reschedule = ReschedulePolicy {
        limit: line.find("reschedules")?.map(limit),
        delay: Duration::from_secs(5),
        backoff: Backoff::Exponential,
        max_delay: Duration::from_secs(10),
    };
    let port = |fixed| vec![Port { label: "http".into(), fixed, ..Port::default() }];
    let count = line.get("count", 1)?;
    let tasks = line.text("tasks").unwrap_or("main:ok").split(',');
    Ok(Group {
        name: format!("g{number}").into(),
        count: if kind.runs_on_every_node() { count.min(1) } else { count },
        restart,
        reschedule: (!kind.runs_on_every_node()).then_some(reschedule),
        disk_mb: 1,
        ports: match line.text("port") {
            None | Some("none") => Vec::new(),
            Some("dynamic") => port(None),
            Some(_) => port(line.find("port")?),
        },
        shutdown_delay: line.time("shutdown-delay", "0s")?,
        tasks: tasks.map(|text| task(text, restart, line)).collect::<Result<_>>()?,
        ..Group::default()
    })
}

/// `NAME:PROGRAM`, and then any of `:prestart`, `:poststart`, `:poststop`, `:sidecar` and `:leader`.
fn task(text: &str, restart: RestartPolicy, line: &Line) -> Result<Task> {
    let parts: Vec<&str> = text.split(':').collect();
    let [name, program, marks @ ..] = &parts[..] else { bail!("the task {text} needs a name and a program") };
    let hooks = [("prestart", Hook::Prestart), ("poststart", Hook::Poststart), ("poststop", Hook::Poststop)];
    let hook = hooks.into_iter().find(|(mark, _)| marks.contains(mark));
    Ok(Task {
        name: (*name).into(),
        driver: Driver::RawExec(RawExec { command: (*program).to_owned(), ..RawExec::default() }),
        env: line.text("release").map(|release| ("RELEASE".into(), release.to_owned())).into_iter().collect(),
        cpu_mhz: 100,
        memory_mb: line.get("memory", 10)?,
        restart,
        kill_timeout: line.time("kill-timeout", "5s")?,
        leader: marks.contains(&"leader"),
        lifecycle: hook.map(|(_, hook)| Lifecycle { hook, sidecar: marks.contains(&"sidecar") }),
        ..Task::default()
    })
}
