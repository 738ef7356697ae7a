//! Builds a job's spec from the options on a script's `run` lines.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use orch_model::FormatLevel;
use orch_model::job::{
    Affinity, Artifact, Backoff, Constraint, Driver, Group, JobKind, JobSpec, Lifecycle, LifecycleHook, Network,
    NetworkMode, OnChange, Operator, Port, RawExec, ReschedulePolicy, RestartMode, RestartPolicy, RetryLimit, Spread,
    Task, Template,
};

use super::{Line, launches, moves};
use crate::services::REGION;

/// Longer than any run plus any clock skew, so that attempts which are used up stay used up.
const RETRY_INTERVAL: Duration = Duration::from_hours(24 * 30);

const NODE_NAME: &str = "${node.unique.name}";

pub fn kind(name: &str) -> Result<JobKind> {
    let kinds = [JobKind::Service, JobKind::Batch, JobKind::System, JobKind::Sysbatch];
    kinds.into_iter().find(|kind| kind.as_str() == name).with_context(|| format!("there is no job type {name}"))
}

pub fn build(name: &str, line: &Line) -> Result<JobSpec> {
    let kind = kind(line.text("type").unwrap_or("service"))?;
    let condition = |key, operator| {
        let node = line.text(key).filter(|&node| node != "any")?;
        Some(Constraint { left: NODE_NAME.into(), operator, right: node.into() })
    };
    let spread = Spread { attribute: NODE_NAME.into(), weight: 50, targets: Vec::new() };
    Ok(JobSpec {
        name: name.into(),
        kind,
        region: REGION.into(),
        priority: line.get("priority", 50)?,
        datacenters: vec!["*".into()],
        node_pool: "default".into(),
        constraints: condition("on", Operator::Equal)
            .into_iter()
            .chain(condition("not-on", Operator::NotEqual))
            .collect(),
        affinities: Vec::from_iter(
            condition("prefer", Operator::Equal).map(|condition| Affinity { condition, weight: 50 }),
        ),
        spreads: Vec::from_iter(line.get("spread", false)?.then_some(spread)),
        periodic: launches::periodic(line)?,
        parameterized: line.get("parameterized", false)?.then(Default::default),
        dependencies: launches::dependencies(line)?,
        groups: (1..=line.get("groups", 1)?).map(|number| group(number, kind, line)).collect::<Result<_>>()?,
        level: FormatLevel(line.get("level", 1)?),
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
    let distinct = Constraint { left: String::new(), operator: Operator::DistinctHosts, right: "true".into() };
    Ok(Group {
        name: format!("g{number}").into(),
        count: if kind.runs_on_every_node() { count.min(1) } else { count },
        restart,
        reschedule: (!kind.runs_on_every_node()).then_some(reschedule),
        constraints: Vec::from_iter(line.get("distinct", false)?.then_some(distinct)),
        update: moves::update(kind, line)?,
        migrate: moves::migrate(kind, line)?,
        disconnect: moves::disconnect(kind, line)?,
        services: moves::services(kind, line)?,
        max_run_duration: line.nonzero_time("max-run")?.filter(|_| kind.runs_to_completion()),
        network: Network { mode: network_mode(line)?, ..Network::default() },
        disk_mb: 1,
        disk_policy: moves::disk(line)?,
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

/// `network=host` or `network=none`. The mode `none` has a namespace of its own, and needs nothing of the node.
fn network_mode(line: &Line) -> Result<NetworkMode> {
    match line.text("network").unwrap_or("host") {
        "host" => Ok(NetworkMode::Host),
        "none" => Ok(NetworkMode::None),
        other => bail!("there is no network mode {other}"),
    }
}

/// `template=CHANGE_MODE` gives every task a template.
fn template(line: &Line) -> Result<Option<Template>> {
    let on_change = match line.text("template").unwrap_or("none") {
        "none" => return Ok(None),
        "noop" => OnChange::Noop,
        "restart" => OnChange::Restart,
        other => bail!("there is no change mode {other}"),
    };
    Ok(Some(Template { on_change, ..Template::default() }))
}

/// `NAME:PROGRAM`, where `world::machine` lists the programs, and then any of `:prestart`, `:poststart`, `:poststop`,
/// `:sidecar` and `:leader`.
fn task(text: &str, restart: RestartPolicy, line: &Line) -> Result<Task> {
    let parts: Vec<&str> = text.split(':').collect();
    let [name, program, flags @ ..] = &parts[..] else { bail!("the task {text} needs a name and a program") };
    let hooks = [
        ("prestart", LifecycleHook::Prestart),
        ("poststart", LifecycleHook::Poststart),
        ("poststop", LifecycleHook::Poststop),
    ];
    let hook = hooks.into_iter().find(|(flag, _)| flags.contains(flag));
    Ok(Task {
        name: (*name).into(),
        driver: Driver::RawExec(RawExec { command: (*program).to_owned(), ..RawExec::default() }),
        env: line.text("release").map(|release| ("RELEASE".into(), release.to_owned())).into_iter().collect(),
        cpu_mhz: 100,
        cores: if *name == "main" { line.get("cores", 0)? } else { 0 },
        memory_mb: line.get("memory", 10)?,
        restart,
        artifacts: Vec::from_iter(line.get("artifact", false)?.then(Artifact::default)),
        templates: Vec::from_iter(template(line)?),
        kill_timeout: line.time("kill-timeout", "5s")?,
        leader: flags.contains(&"leader"),
        lifecycle: hook.map(|(_, hook)| Lifecycle { hook, sidecar: flags.contains(&"sidecar") }),
        ..Task::default()
    })
}
