//! Runs a command inside a running container, through the engine's exec API.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use orch_keeper::engine::{Engine, EngineError, Escaped, NODE_LABEL, container_name};
use orch_model::task::Exit;
use orch_node_core::environment::Variables;
use orch_node_core::{AttemptSpec, Exec, TaskDirs};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::{Value, json};

use crate::drivers::keepers::keeper_id;
use crate::drivers::{ExecOutcome, TaskHost};

const MAX_OUTPUT_BYTES: usize = 4096;

/// Runs a script and waits for its end or its timeout. This blocks.
pub fn run(engine: &Engine, task_host: &TaskHost, exec: &Exec) -> Result<ExecOutcome, EngineError> {
    let task = &exec.task;
    let Some(container) = find_container(engine, task)? else {
        return Ok(ExecOutcome::NotStarted("its container is gone".into()));
    };
    let environment = match task_host.environment(task, &TaskDirs::as_mounted(), Variables::new()) {
        Ok(environment) => environment,
        Err(failure) => return Ok(ExecOutcome::NotStarted(failure.to_string())),
    };
    let command: Vec<_> =
        [&exec.command].into_iter().chain(&exec.args).map(|word| environment.fill_known(word)).collect();

    // With a terminal, the engine sends the output as it is, and not multiplexed into frames.
    let exec_config = json!({"Cmd": command, "Tty": true, "AttachStdout": true, "AttachStderr": true});
    let (command_handle, mut stream) = ContainerExec::start(engine, container, &exec_config)?;
    let mut output = Vec::new();
    let mut buffer = [0; MAX_OUTPUT_BYTES];
    let began = Instant::now();
    while let Some(left) = exec.timeout.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) {
        stream.set_read_timeout(Some(left))?;
        match stream.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => output.extend(&buffer[..length.min(MAX_OUTPUT_BYTES - output.len())]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(_) => break,
        }
    }

    if let Some(code) = command_handle.exit_code()? {
        return Ok(ExecOutcome::Exited { exit: Exit::Code(code), output });
    }
    command_handle.kill();
    Ok(ExecOutcome::TimedOut)
}

/// The id of the attempt's container, if it has one that is provably this node's.
pub fn find_container(engine: &Engine, task: &AttemptSpec) -> Result<Option<String>, EngineError> {
    let found = engine.find(&format!("/containers/{}/json", container_name(&keeper_id(&task.attempt))))?;
    let own = found.filter(|container| container["Config"]["Labels"][NODE_LABEL] == *task.placement().node.to_string());
    Ok(own.as_ref().and_then(|container| container["Id"].as_str()).map(Into::into))
}

/// A command that the engine has started. Its methods block.
#[derive(Clone)]
pub struct ContainerExec {
    engine: Engine,
    container: String,
    path: String,
}

impl ContainerExec {
    /// Also returns the connection that carries the command's streams.
    pub fn start(engine: &Engine, container: String, exec_config: &Value) -> Result<(Self, UnixStream), EngineError> {
        let created = engine.call("POST", &format!("/containers/{}/exec", Escaped(&container)), Some(exec_config))?;
        let path = format!("/exec/{}", Escaped(created["Id"].as_str().unwrap_or_default()));
        let stream = engine.open("POST", &format!("{path}/start"), Some(&json!({"Tty": exec_config["Tty"]})))?;
        Ok((Self { engine: engine.clone(), container, path }, stream))
    }

    fn state(&self) -> Result<Value, EngineError> {
        self.engine.call("GET", &format!("{}/json", self.path), None)
    }

    /// `None` while it runs.
    pub fn exit_code(&self) -> Result<Option<i32>, EngineError> {
        self.state().map(|state| number(&state["ExitCode"]).filter(|_| state["Running"] == false))
    }

    pub fn resize(&self, rows: u16, columns: u16) -> Result<(), EngineError> {
        self.engine.call("POST", &format!("{}/resize?h={rows}&w={columns}", self.path), None).map(drop)
    }

    /// Kills the command if it still runs. If that fails, it ends with its container.
    pub fn kill(&self) {
        let running = self.state().ok().filter(|state| state["Running"] == true);
        let pid = running.and_then(|state| number(&state["Pid"])).filter(|&pid| pid > 0).and_then(Pid::from_raw);
        if let Some(pid) = pid {
            let _ = kill_if_inside(pid, &self.container);
        }
    }
}

fn number(value: &Value) -> Option<i32> {
    value.as_i64()?.try_into().ok()
}

/// Kills the process if its cgroup shows that it belongs to the container. The engine has no call to kill an exec
/// command, so this goes by pid. The pidfd is opened before the cgroup is checked, so the signal cannot reach a process
/// that has reused the pid.
fn kill_if_inside(pid: Pid, container: &str) -> io::Result<()> {
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    let cgroups = std::fs::read_to_string(format!("/proc/{}/cgroup", pid.as_raw_pid()))?;
    if container.len() == 64 && cgroups.contains(container) {
        pidfd_send_signal(process, Signal::KILL)?;
    }
    Ok(())
}
