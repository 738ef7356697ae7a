//! Reads a task's `driver` and its `config`.

use orch_events::job::{Driver, RawExec};

use super::cursor::{Cursor, quote, suggest};
use super::unsupported;

const SUPPORTED: [&str; 1] = [RawExec::NAME];

/// Nomad's own drivers and its common plugins.
const NOT_YET: [&str; 6] = ["docker", "exec", "exec2", "java", "podman", "qemu"];

pub fn read(task: &mut Cursor) -> Driver {
    match task.required_text("Driver", "the task") {
        RawExec::NAME => return Driver::RawExec(task.block("Config", raw_exec)),
        "" => {}
        name if NOT_YET.contains(&name) => unsupported::refuse_one(task, "Driver", &format!("the {name} driver")),
        name => {
            task.error_with_help("Driver", format!("orch has no driver {}", quote(name)), suggest(name, &SUPPORTED))
        }
    }
    // The job is refused already, and only the driver could judge its config.
    task.take("Config");
    Driver::RawExec(RawExec::default())
}

fn raw_exec(config: &mut Cursor) -> RawExec {
    unsupported::refuse(config, unsupported::RAW_EXEC);
    let work_dir = config.text("work_dir");
    if work_dir.is_some_and(|path| !path.starts_with('/') && !path.starts_with("${")) {
        config.error("work_dir", "work_dir must be an absolute path");
    }
    RawExec {
        command: config.required_text("command", "config").to_owned(),
        args: config.texts("args"),
        work_dir: work_dir.map(str::to_owned),
        oom_score_adj: config.number("oom_score_adj", 0..=1000).unwrap_or(0),
        denied_envvars: config.texts("denied_envvars"),
    }
}
