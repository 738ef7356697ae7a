//! Reads a `group`.

use std::collections::BTreeSet;
use std::time::Duration;

use orch_model::Name;
use orch_model::job::{DiskPolicy, Group, JobKind};

use super::job::check_name;
use super::object_reader::ObjectReader;
use super::policy::{self, Reschedule};
use super::rollout::{self, Strategies};
use super::{Level, constraint, driver, limits, network, preferences, scaling, service, task, unsupported, volume};

const DEFAULT_DISK_MB: u64 = 300;

/// Reads one group. `inherited` is the job's reschedule policy, and `strategies` are its `update` and `migrate` blocks.
/// `earlier_names` holds the names of the groups before this one.
pub fn read(
    group: &mut ObjectReader,
    kind: JobKind,
    inherited: Reschedule,
    strategies: Strategies,
    earlier_names: &mut BTreeSet<Name>,
) -> Group {
    let name = Name::from(group.required_text("Name", "a group"));
    group.prefix_messages("group", &name);
    check_name(group, "Name", &name, limits::NAME_BYTES);
    if !earlier_names.insert(name.clone()) {
        group.error("Name", "another group has the same name");
    }

    let (count, scaling) = scaling::read(group, kind);
    let (disk_mb, disk_policy) = group.block("EphemeralDisk", ephemeral_disk);
    let Strategies { update, migrate, .. } = strategies.overridden(group);
    let restart = policy::restart(group, policy::default_restart(kind), Level::JobOrGroup);

    let mut siblings = task::Siblings::default();
    let tasks = group.blocks("Tasks", limits::TASKS, |task| task::read(task, restart, disk_mb, &mut siblings));
    if tasks.is_empty() {
        group.error("Tasks", "the group has no task");
    } else if tasks.iter().all(|task| task.lifecycle.is_some()) {
        group.error_with_help("Tasks", "the group has no main task", "one task must have no lifecycle block");
    }

    unsupported::check_consul(group);
    let (network, ports) = network::read(group, siblings.ports);
    let model = Group {
        name,
        count,
        scaling,
        constraints: constraint::read_all(group, Level::JobOrGroup),
        meta: group.string_map("Meta"),
        restart,
        reschedule: inherited.overridden(group, "ReschedulePolicy", kind).checked(group, kind),
        affinities: preferences::affinities(group),
        spreads: preferences::spreads(group),
        update,
        migrate,
        disconnect: rollout::disconnect(group, kind),
        disk_mb,
        disk_policy,
        network,
        ports,
        volumes: volume::read_volumes(group),
        services: service::read_all(group),
        max_run_duration: max_run_duration(group, kind),
        shutdown_delay: group.duration("ShutdownDelay", limits::SHORT_DURATION).unwrap_or_default(),
        tasks,
    };
    network::check(group, &model);
    driver::check_ports(group, &model);
    rollout::check(group, kind, &model);
    volume::check(group, &model);
    service::check_references(group, &model);
    model
}

/// Returns the disk's size in MB, and its policy. As in Nomad, `migrate` implies `sticky`.
fn ephemeral_disk(block: &mut ObjectReader) -> (u64, DiskPolicy) {
    let policy = match (block.flag("Migrate"), block.flag("Sticky")) {
        (Some(true), _) => DiskPolicy::Migrate,
        (_, Some(true)) => DiskPolicy::Sticky,
        _ => DiskPolicy::Scratch,
    };
    (block.number("SizeMB", 10..=limits::RESOURCE).unwrap_or(DEFAULT_DISK_MB), policy)
}

fn max_run_duration(group: &mut ObjectReader, kind: JobKind) -> Option<Duration> {
    let limit = group.duration("MaxRunDuration", limits::LONG_DURATION).filter(|limit| !limit.is_zero());
    if limit.is_some() && !kind.runs_to_completion() {
        group.error("MaxRunDuration", "max_run_duration is only for batch and sysbatch jobs");
    }
    limit
}
