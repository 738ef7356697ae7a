//! Reads a task's `driver` and its `config`.

use orch_model::job::{Docker, Driver, Exec, Group, RawExec, capability};

use super::config::{amount, required_text};
use super::cursor::{Cursor, quote, suggest};
use super::{docker, limits, unsupported};

const SUPPORTED: [&str; 3] = [Docker::NAME, Exec::NAME, RawExec::NAME];

/// Nomad's own drivers and its common plugins.
const NOT_YET: [&str; 4] = ["exec2", "java", "podman", "qemu"];

pub fn read(task: &mut Cursor) -> Driver {
    match task.required_text("Driver", "the task") {
        RawExec::NAME => return Driver::RawExec(task.block("Config", raw_exec)),
        Exec::NAME => return Driver::Exec(task.block("Config", exec)),
        Docker::NAME => return Driver::Docker(Box::new(task.block("Config", docker::read))),
        "" => {}
        name if NOT_YET.contains(&name) => unsupported::refuse_one(task, "Driver", &format!("the {name} driver")),
        name => {
            task.error_with_help("Driver", format!("orch has no driver {}", quote(name)), suggest(name, &SUPPORTED))
        }
    }
    // The job is refused already, and only the driver could judge its config. A container stands in, since it
    // suits every mount and network, and so draws no findings that are untrue of the real driver.
    task.take("Config");
    Driver::Docker(Box::default())
}

fn raw_exec(config: &mut Cursor) -> RawExec {
    unsupported::refuse(config, unsupported::RAW_EXEC);
    RawExec {
        command: required_text(config, "command", "config"),
        args: config.texts("args"),
        work_dir: work_dir(config),
        oom_score_adj: amount(config, "oom_score_adj", limits::OOM_SCORE),
        denied_envvars: config.texts("denied_envvars"),
    }
}

fn exec(config: &mut Cursor) -> Exec {
    const IS_HOSTS: [(&str, bool); 2] = [("private", false), ("host", true)];
    Exec {
        command: required_text(config, "command", "config"),
        args: config.texts("args"),
        work_dir: work_dir(config),
        host_pid: config.choice("pid_mode", &IS_HOSTS).unwrap_or(false),
        host_ipc: config.choice("ipc_mode", &IS_HOSTS).unwrap_or(false),
        cap_add: capabilities(config, "cap_add"),
        cap_drop: capabilities(config, "cap_drop"),
    }
}

fn work_dir(config: &mut Cursor) -> Option<String> {
    let path = config.text("work_dir")?;
    if !path.starts_with('/') && !path.starts_with("${") {
        config.error("work_dir", "work_dir must be an absolute path");
    }
    Some(path.to_owned())
}

pub fn capabilities(config: &mut Cursor, key: &'static str) -> Vec<String> {
    let names = config.texts(key);
    let known = |name: String| {
        if capability(&name).is_none() {
            config.error(key, format!("Linux has no capability {}", quote(&name)));
        }
        capability(&name).map(str::to_owned)
    };
    names.into_iter().filter_map(known).collect()
}

/// Checks that containers publish only ports that their group has.
pub fn check_ports(cursor: &Cursor, group: &Group) {
    for (at, task) in group.tasks.iter().enumerate() {
        let Driver::Docker(docker) = &task.driver else { continue };
        let mapped = docker.port_map.keys().map(|label| ("port_map", label.as_str()));
        let labels = docker.ports.iter().map(|label| ("ports", label.as_str())).chain(mapped);
        let own = || group.ports.iter().filter(|port| port.task.as_ref().is_none_or(|owner| *owner == task.name));
        for (key, label) in labels.filter(|(_, it)| !it.contains("${") && own().all(|port| port.label != *it)) {
            let message =
                format!("task {} publishes the port {}, which the group lacks", quote(&task.name), quote(label));
            let place = cursor.below(&format!("/Tasks/{at}/Config/{key}"));
            place.error_with_help("", message, "add it to the group's network block");
        }
    }
}
