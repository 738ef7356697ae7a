//! Reads and writes the settings that are shared by the drivers that run a process directly, such as `exec` and
//! `raw_exec`.

use orch_model::job::SandboxOptions;
use serde_json::{Value, json};

use super::values::capabilities;
use crate::json::object_reader::ObjectReader;
use crate::json::write::without_zeros;

/// The values of `pid_mode` and `ipc_mode`, each with whether it shares the host's namespace.
const NAMESPACE_MODES: [(&str, bool); 2] = [("private", false), ("host", true)];

pub fn read_work_dir(config: &mut ObjectReader) -> Option<String> {
    let path = config.text("work_dir")?;
    if !path.starts_with('/') && !path.starts_with("${") {
        config.error("work_dir", "work_dir must be an absolute path");
    }
    Some(path.to_owned())
}

/// Reads `pid_mode`, `ipc_mode`, `cap_add` and `cap_drop`.
pub fn read_sandbox(config: &mut ObjectReader) -> SandboxOptions {
    SandboxOptions {
        host_pid: config.choice("pid_mode", &NAMESPACE_MODES).unwrap_or(false),
        host_ipc: config.choice("ipc_mode", &NAMESPACE_MODES).unwrap_or(false),
        cap_add: capabilities(config, "cap_add"),
        cap_drop: capabilities(config, "cap_drop"),
    }
}

/// Adds the sandbox's settings to `config`, which must be a JSON object, and leaves out all that is not set.
pub fn with_sandbox(mut config: Value, sandbox: &SandboxOptions) -> Value {
    config["pid_mode"] = json!(sandbox.host_pid.then_some("host"));
    config["ipc_mode"] = json!(sandbox.host_ipc.then_some("host"));
    config["cap_add"] = json!(sandbox.cap_add);
    config["cap_drop"] = json!(sandbox.cap_drop);
    without_zeros(config)
}
