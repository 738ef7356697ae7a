//! Reads a `group`.

use std::collections::BTreeSet;

use orch_events::Name;
use orch_events::job::{Group, JobKind};

use super::cursor::Cursor;
use super::job::check_name;
use super::policy::{self, Reschedule};
use super::{Level, constraint, driver, limits, network, task, unsupported, volume};

const DEFAULT_DISK_MB: u64 = 300;

/// `taken` holds the names of the groups before this one.
pub fn read(group: &mut Cursor, kind: JobKind, inherited: Reschedule, taken: &mut BTreeSet<Name>) -> Group {
    let name = Name::from(group.required_text("Name", "a group"));
    group.name_place("group", &name);
    check_name(group, "Name", &name, limits::NAME_BYTES);
    if !taken.insert(name.clone()) {
        group.error("Name", "another group has the same name");
    }

    let count = group.number("Count", 0..=limits::COUNT).unwrap_or(1);
    if kind.runs_on_every_node() && count > 1 {
        let message = format!("count is {count}, but a {} job runs once on each node", kind.as_str());
        group.error_with_help("Count", message, "remove count");
    }
    let disk_mb = group.block("EphemeralDisk", |disk| {
        unsupported::refuse(disk, unsupported::DISK);
        disk.number("SizeMB", 10..=limits::RESOURCE).unwrap_or(DEFAULT_DISK_MB)
    });
    let restart = policy::restart(group, policy::default_restart(kind), Level::JobOrGroup);

    let mut siblings = task::Siblings::default();
    let tasks = group.blocks("Tasks", limits::TASKS, |task| task::read(task, restart, disk_mb, &mut siblings));
    if tasks.is_empty() {
        group.error("Tasks", "the group has no task");
    } else if tasks.iter().all(|task| task.lifecycle.is_some()) {
        group.error_with_help("Tasks", "the group has no main task", "one task must have no lifecycle block");
    }

    unsupported::refuse(group, unsupported::GROUP);
    let model = Group {
        name,
        count,
        constraints: constraint::read_all(group, Level::JobOrGroup),
        meta: group.labels("Meta"),
        restart,
        reschedule: inherited.overridden(group, "ReschedulePolicy", kind).checked(group, kind),
        disk_mb,
        ports: network::group_ports(group),
        volumes: volume::read_volumes(group),
        shutdown_delay: group.duration("ShutdownDelay", limits::STOP_WAIT).unwrap_or_default(),
        tasks,
        ..Group::default()
    };
    driver::check_ports(group, &model);
    volume::check(group, &model);
    model
}
