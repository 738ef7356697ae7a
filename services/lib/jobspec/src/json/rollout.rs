//! Reads and writes `update`, `migrate` and `disconnect`. A group's block changes only the fields that it sets, and
//! inherits the rest from the job's.

use std::time::Duration;

use humantime::format_duration;
use orch_model::job::{
    Disconnect, DiskPolicy, Group, HealthCheck, HealthRule, JobKind, MigrateStrategy, Reconcile, UpdateStrategy,
};
use serde_json::Value;

use super::limits;
use super::object::object;
use super::object_reader::{ObjectReader, quote};
use super::write::{keyword_for, nanos};

const HEALTH_CHECKS: [(&str, HealthCheck); 3] =
    [("checks", HealthCheck::Checks), ("task_states", HealthCheck::TaskStates), ("manual", HealthCheck::Manual)];
const RECONCILES: [(&str, Reconcile); 4] = [
    ("best_score", Reconcile::BestScore),
    ("keep_original", Reconcile::KeepOriginal),
    ("keep_replacement", Reconcile::KeepReplacement),
    ("longest_running", Reconcile::LongestRunning),
];

const DEFAULT_HEALTH: HealthRule = HealthRule {
    check: HealthCheck::Checks,
    min_healthy_time: Duration::from_secs(10),
    deadline: Duration::from_mins(5),
};
const DEFAULT_UPDATE: UpdateStrategy = UpdateStrategy {
    max_parallel: 1,
    health: DEFAULT_HEALTH,
    progress_deadline: Duration::from_mins(10),
    canary: 0,
    auto_promote: false,
    auto_revert: false,
    stagger: Duration::from_secs(30),
};
const DEFAULT_MIGRATE: MigrateStrategy = MigrateStrategy { max_parallel: 1, health: DEFAULT_HEALTH };

/// The `update` and `migrate` blocks while they are merged from the defaults, the job and the group. A block is `None`
/// if this type of job cannot have it.
#[derive(Clone, Copy)]
pub struct Strategies {
    kind: JobKind,
    pub update: Option<UpdateStrategy>,
    pub migrate: Option<MigrateStrategy>,
}

impl Strategies {
    pub fn default_for(kind: JobKind) -> Self {
        let update = (!kind.runs_to_completion()).then_some(DEFAULT_UPDATE);
        Self { kind, update, migrate: (kind == JobKind::Service).then_some(DEFAULT_MIGRATE) }
    }

    /// These strategies, overridden by the fields that a job or a group sets.
    pub fn overridden(self, owner: &mut ObjectReader) -> Self {
        let blocks = [("Update", "update", self.update.is_some()), ("Migrate", "migrate", self.migrate.is_some())];
        for (key, name, _) in blocks.into_iter().filter(|&(.., is_allowed)| !is_allowed) {
            if owner.take_is_set(key) {
                let message = format!("a {} job cannot have the block {name}", self.kind.as_str());
                owner.error_with_help(key, message, "remove it");
            }
        }
        Self {
            update: self.update.map(|inherited| owner.block("Update", |block| update(block, inherited))),
            migrate: self.migrate.map(|inherited| owner.block("Migrate", |block| migrate(block, inherited))),
            ..self
        }
    }
}

/// Reads a duration for which zero means "not set".
fn nonzero_duration(block: &mut ObjectReader, key: &'static str) -> Option<Duration> {
    block.duration(key, limits::LONG_DURATION).filter(|duration| !duration.is_zero())
}

fn health(block: &mut ObjectReader, inherited: HealthRule, choices: &[(&str, HealthCheck)]) -> HealthRule {
    HealthRule {
        check: block.choice("HealthCheck", choices).unwrap_or(inherited.check),
        min_healthy_time: block.duration("MinHealthyTime", limits::LONG_DURATION).unwrap_or(inherited.min_healthy_time),
        deadline: nonzero_duration(block, "HealthyDeadline").unwrap_or(inherited.deadline),
    }
}

fn update(block: &mut ObjectReader, inherited: UpdateStrategy) -> UpdateStrategy {
    let progress_deadline = block.duration("ProgressDeadline", limits::LONG_DURATION);
    let stagger = nonzero_duration(block, "Stagger").unwrap_or(inherited.stagger);
    if stagger != inherited.stagger {
        block.warn("Stagger", "update's stagger has no effect; max_parallel and min_healthy_time pace a rollout");
    }
    UpdateStrategy {
        max_parallel: block.number("MaxParallel", 0..=limits::COUNT).unwrap_or(inherited.max_parallel),
        health: health(block, inherited.health, &HEALTH_CHECKS),
        progress_deadline: progress_deadline.unwrap_or(inherited.progress_deadline),
        canary: block.number("Canary", 0..=limits::COUNT).unwrap_or(inherited.canary),
        auto_promote: block.flag("AutoPromote").unwrap_or(inherited.auto_promote),
        auto_revert: block.flag("AutoRevert").unwrap_or(inherited.auto_revert),
        stagger,
    }
}

fn migrate(block: &mut ObjectReader, inherited: MigrateStrategy) -> MigrateStrategy {
    let max_parallel = block.number("MaxParallel", 0..=limits::COUNT).unwrap_or(inherited.max_parallel);
    if max_parallel == 0 {
        block.warn("MaxParallel", "migrate's max_parallel of 0 counts as 1, or no drain could move anything");
    }
    // `migrate` allows all health checks but the last, `manual`.
    MigrateStrategy { max_parallel: max_parallel.max(1), health: health(block, inherited.health, &HEALTH_CHECKS[..2]) }
}

/// Checks the merged blocks that are in force for a group.
pub fn check(reader: &ObjectReader, kind: JobKind, group: &Group) {
    for problem in group.update.iter().flat_map(|update| update_problems(kind, group, update)) {
        reader.error("Update", format!("update's {problem}"));
    }
    if group.update.is_some_and(|update| update.max_parallel == 0 && update.auto_revert) {
        reader.warn("Update", "update's auto_revert has no effect, as a max_parallel of 0 makes no deployments");
    }
    let has_canaries = !kind.runs_on_every_node() && group.rollout().is_some_and(|update| update.canary > 0);
    if has_canaries && group.disk_policy != DiskPolicy::Scratch {
        let message = "a canary starts with an empty ephemeral_disk, and keeps that once it is promoted, whatever \
                       sticky and migrate say; set canary to 0 to keep every copy's files";
        reader.warn("EphemeralDisk", message);
    }
    if let Some(problem) = group.migrate.and_then(|migrate| health_problem(migrate.health)) {
        reader.error("Migrate", format!("migrate's {problem}"));
    }
}

fn health_problem(HealthRule { min_healthy_time, deadline, .. }: HealthRule) -> Option<String> {
    if min_healthy_time < deadline {
        return None;
    }
    let min_healthy_time = format_duration(min_healthy_time);
    let deadline = format_duration(deadline);
    Some(format!("min_healthy_time, {min_healthy_time}, must be less than its healthy_deadline, {deadline}"))
}

fn update_problems(kind: JobKind, group: &Group, update: &UpdateStrategy) -> Vec<String> {
    let mut problems = Vec::new();
    if update.auto_promote && update.canary == 0 {
        problems.push("auto_promote needs a canary of 1 or more".to_owned());
    }
    if kind.runs_on_every_node() && update.canary > 100 {
        problems.push("canary is a percentage of the nodes in a system job, so it may be at most 100".to_owned());
    }
    if update.max_parallel == 0 {
        if update.canary > 0 {
            problems.push("canary needs a max_parallel of 1 or more".to_owned());
        }
        return problems;
    }
    problems.extend(health_problem(update.health));
    if !update.progress_deadline.is_zero() {
        let progress = format!("progress_deadline, {},", format_duration(update.progress_deadline));
        if update.health.deadline >= update.progress_deadline {
            problems.push(format!(
                "{progress} must be more than its healthy_deadline, {}",
                format_duration(update.health.deadline)
            ));
        }
        for task in group.tasks.iter().filter(|task| task.kill_timeout > update.progress_deadline) {
            problems.push(format!("{progress} must be at least the kill_timeout of task {}", quote(&task.name)));
        }
    }
    problems
}

/// Warns if only some groups have `auto_promote`. Canaries are promoted together, so one group that waits for an
/// operator holds up all the others.
pub fn check_promotion(job: &ObjectReader, groups: &[Group]) {
    let with_canaries = || groups.iter().filter_map(Group::rollout).filter(|update| update.canary > 0);
    if with_canaries().any(|update| update.auto_promote) && !with_canaries().all(|update| update.auto_promote) {
        job.warn("Update", "auto_promote takes effect only once every group with canaries has it or is promoted");
    }
}

/// Reads the `disconnect` block, or the three deprecated settings of a group that it replaced.
pub fn disconnect(group: &mut ObjectReader, kind: JobKind) -> Disconnect {
    let deprecated = Disconnect {
        lost_after: nonzero_duration(group, "MaxClientDisconnect").unwrap_or_default(),
        irreplaceable: group.flag("PreventRescheduleOnLost").unwrap_or(false),
        stop_on_node_after: nonzero_duration(group, "StopAfterClientDisconnect"),
        reconcile: Reconcile::default(),
    };
    let block = group.optional_block("Disconnect", |block| Disconnect {
        lost_after: nonzero_duration(block, "LostAfter").unwrap_or_default(),
        irreplaceable: block.flag("Replace") == Some(false),
        stop_on_node_after: nonzero_duration(block, "StopOnClientAfter"),
        reconcile: block.choice("Reconcile", &RECONCILES).unwrap_or_default(),
    });
    if block.is_some() && deprecated != Disconnect::default() {
        let help = "remove max_client_disconnect, stop_after_client_disconnect and prevent_reschedule_on_lost";
        group.error_with_help("Disconnect", "disconnect cannot be combined with its older spellings", help);
    }
    let disconnect = block.unwrap_or(deprecated);
    if disconnect.stop_on_node_after.is_some() {
        if !disconnect.lost_after.is_zero() {
            let message = "lost_after keeps a node's allocs while it is cut off, and stop_on_client_after stops them";
            group.error_with_help("Disconnect", message, "set only one of them");
        }
        if kind.runs_on_every_node() {
            group.error("Disconnect", format!("a {} job cannot have stop_on_client_after", kind.as_str()));
        }
    }
    disconnect
}

pub fn write_update(update: UpdateStrategy) -> Value {
    let mut block = write_migrate(MigrateStrategy { max_parallel: update.max_parallel, health: update.health });
    block["ProgressDeadline"] = nanos(update.progress_deadline).into();
    block["Stagger"] = nanos(update.stagger).into();
    block["Canary"] = update.canary.into();
    block["AutoPromote"] = update.auto_promote.into();
    block["AutoRevert"] = update.auto_revert.into();
    block
}

pub fn write_migrate(MigrateStrategy { max_parallel, health }: MigrateStrategy) -> Value {
    object!({
        "MaxParallel": max_parallel,
        "HealthCheck": keyword_for(&HEALTH_CHECKS, health.check),
        "MinHealthyTime": nanos(health.min_healthy_time),
        "HealthyDeadline": nanos(health.deadline),
    })
}

pub fn write_disconnect(disconnect: Disconnect) -> Option<Value> {
    (disconnect != Disconnect::default()).then(|| {
        object!({
            "LostAfter": nanos(disconnect.lost_after),
            "Replace": !disconnect.irreplaceable,
            "Reconcile": keyword_for(&RECONCILES, disconnect.reconcile),
            "StopOnClientAfter": disconnect.stop_on_node_after.map(nanos),
        })
    })
}
