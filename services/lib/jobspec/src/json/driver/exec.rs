//! Reads and writes the `config` of the `exec` driver.

use orch_model::job::{Exec, SandboxOptions};
use serde_json::{Value, json};

use super::process::{read_sandbox, read_work_dir, with_sandbox};
use super::values::required_text;
use crate::json::object_reader::ObjectReader;

pub fn read(config: &mut ObjectReader) -> Exec {
    let command = required_text(config, "command", "config");
    let args = config.texts("args");
    let work_dir = read_work_dir(config);
    let SandboxOptions { host_pid, host_ipc, cap_add, cap_drop } = read_sandbox(config);
    Exec { command, args, work_dir, host_pid, host_ipc, cap_add, cap_drop }
}

pub fn write(exec: &Exec) -> Value {
    with_sandbox(json!({"command": exec.command, "args": exec.args, "work_dir": exec.work_dir}), &exec.sandbox())
}
