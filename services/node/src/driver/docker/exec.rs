//! One more command inside a running container.

use std::io::{self, ErrorKind, Read};
use std::time::Instant;

use orch_events::task::Exit;
use orch_keeper::engine::{Engine, EngineError, Escaped, NODE_LABEL, container_name};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::json;

use crate::core::Exec;
use crate::driver::Executed;
use crate::driver::keepers::keeper_id;
use crate::host::environment::{Environment, Variables};
use crate::host::folders::TaskFolders;

const MAX_OUTPUT_BYTES: usize = 4096;

/// This blocks.
pub fn run(engine: &Engine, exec: &Exec) -> Result<Executed, EngineError> {
    let task = &exec.task;
    let found = engine.find(&format!("/containers/{}/json", container_name(&keeper_id(&task.attempt))))?;
    let own = found.filter(|it| it["Config"]["Labels"][NODE_LABEL] == *task.placement().node.to_string());
    let Some(container) = own.as_ref().and_then(|it| it["Id"].as_str()) else {
        return Ok(Executed::NotStarted("its container is gone".into()));
    };
    let environment = Environment::new(task, task.node(), &TaskFolders::as_mounted(), Variables::new());
    let command: Vec<_> = [&exec.command].into_iter().chain(&exec.args).map(|it| environment.fill_known(it)).collect();

    // With a terminal, the output comes as it is, and not in frames.
    let wanted = json!({"Cmd": command, "Tty": true, "AttachStdout": true, "AttachStderr": true});
    let created = engine.call("POST", &format!("/containers/{}/exec", Escaped(container)), Some(&wanted))?;
    let path = format!("/exec/{}", Escaped(created["Id"].as_str().unwrap_or_default()));
    let mut stream = engine.open("POST", &format!("{path}/start"), Some(&json!({"Tty": true})))?;
    let (mut output, mut buffer, began) = (Vec::new(), [0; MAX_OUTPUT_BYTES], Instant::now());
    while let Some(left) = exec.timeout.checked_sub(began.elapsed()).filter(|left| !left.is_zero()) {
        stream.set_read_timeout(Some(left))?;
        match stream.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => output.extend(&buffer[..length.min(MAX_OUTPUT_BYTES - output.len())]),
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(_) => break,
        }
    }

    let state = engine.call("GET", &format!("{path}/json"), None)?;
    let number = |key: &str| state[key].as_i64().and_then(|number| i32::try_from(number).ok());
    if let Some(code) = number("ExitCode").filter(|_| state["Running"] == false) {
        return Ok(Executed::Ended { exit: Exit::Code(code), output });
    }
    if let Some(pid) = number("Pid").filter(|&pid| pid > 0).and_then(Pid::from_raw) {
        let _ = kill_if_inside(pid, container);
    }
    Ok(Executed::TimedOut)
}

/// The engine has no call to end such a command. Its cgroup proves it to be of this container, and the descriptor, which
/// is opened first, that the pid has not passed to another process since.
fn kill_if_inside(pid: Pid, container: &str) -> io::Result<()> {
    let process = pidfd_open(pid, PidfdFlags::empty())?;
    let cgroups = std::fs::read_to_string(format!("/proc/{}/cgroup", pid.as_raw_pid()))?;
    if container.len() == 64 && cgroups.contains(container) {
        pidfd_send_signal(process, Signal::KILL)?;
    }
    Ok(())
}
