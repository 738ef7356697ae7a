//! Reads and writes the `config` of the `raw_exec` driver.

use orch_model::job::RawExec;
use serde_json::{Value, json};

use super::process::read_work_dir;
use super::values::{number, required_text};
use crate::json::limits;
use crate::json::object_reader::ObjectReader;
use crate::json::unsupported::{self, Unsupported, refused_if_set};
use crate::json::write::without_zeros;

const UNSUPPORTED: &[Unsupported] = &[
    refused_if_set("cgroup_v1_override", "cgroup_v1_override"),
    refused_if_set("cgroup_v2_override", "cgroup_v2_override"),
];

pub fn read(config: &mut ObjectReader) -> RawExec {
    unsupported::refuse(config, UNSUPPORTED);
    RawExec {
        command: required_text(config, "command", "config"),
        args: config.texts("args"),
        work_dir: read_work_dir(config),
        oom_score_adj: number(config, "oom_score_adj", limits::OOM_SCORE),
        denied_envvars: config.texts("denied_envvars"),
    }
}

pub fn write(raw_exec: &RawExec) -> Value {
    without_zeros(json!({
        "command": raw_exec.command,
        "args": raw_exec.args,
        "work_dir": raw_exec.work_dir,
        "oom_score_adj": raw_exec.oom_score_adj,
        "denied_envvars": raw_exec.denied_envvars,
    }))
}
