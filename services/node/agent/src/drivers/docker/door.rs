//! Doors: how a container gets into its alloc's network namespace.
//!
//! The engine lets a container join only the namespace of another container's first process. A door is a container whose
//! first process has moved into the alloc's namespace, given up root, and gone to sleep. So the namespace is the node's
//! own, and outlives the engine. A door's image is empty, and its programs are the host's.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use orch_keeper::engine::{self, Engine, EngineError, NODE_LABEL, container_name};
use orch_model::{AllocId, NodeId};
use orch_node_core::AttemptId;
use serde_json::{Value, json};

use super::containers::ALLOC_LABEL;
use crate::drivers::launch::SANDBOX_PATH;

/// No registry can have this name, so it is never another's image.
const IMAGE: &str = "orch.invalid/door:1";
const EMPTY_ARCHIVE: [u8; 1024] = [0; 1024];
const PROGRAM_DIRECTORIES: [&str; 4] = ["/bin", "/lib", "/lib64", "/usr"];
const NOBODY: &str = "65534";
const GREETING: &str = "open";
const MAX_ANSWER_BYTES: u64 = 4096;

/// A task has one at a time. The task's container takes its host name, `hosts` and `resolv.conf` from it.
pub struct Door {
    node: NodeId,
    id: orch_keeper::AttemptId,
    spec: Value,
}

fn id(alloc: AllocId, task: &str) -> orch_keeper::AttemptId {
    orch_keeper::AttemptId { alloc: format!("{alloc}-door"), task: task.into(), number: 0 }
}

/// The network mode of the container that goes through this task's door.
pub fn network_mode(attempt: &AttemptId) -> String {
    format!("container:{}", container_name(&id(attempt.alloc, &attempt.task)))
}

pub fn remove(engine: &Engine, node: NodeId, alloc: AllocId, task: &str) -> Result<(), EngineError> {
    engine.remove(&node.to_string(), &id(alloc, task))
}

impl Door {
    /// `names` holds the engine's host settings for DNS and for `hosts`.
    pub fn new(node: NodeId, attempt: &AttemptId, namespace: &Path, hostname: &str, names: Value) -> Self {
        let bind = |from: &Path, to: &str| json!({"Type": "bind", "Source": from, "Target": to, "ReadOnly": true});
        let programs = PROGRAM_DIRECTORIES.into_iter().filter(|directory| Path::new(directory).exists());
        let mounts: Vec<_> = programs.map(|it| bind(Path::new(it), it)).chain([bind(namespace, "/network")]).collect();
        let host = json!({
            "NetworkMode": "none",
            "Mounts": mounts,
            "ReadonlyRootfs": true,
            "Init": false,
            "UsernsMode": "host",
            "CapDrop": ["ALL"],
            "CapAdd": ["SYS_ADMIN", "SETUID", "SETGID"],
            "SecurityOpt": ["no-new-privileges"],
            "LogConfig": {"Type": "none"},
        });
        let script = format!("echo {GREETING}; exec sleep infinity");
        let spec = json!({
            "Image": IMAGE,
            "Cmd": ["nsenter", "--net=/network", "--setuid", NOBODY, "--setgid", NOBODY, "sh", "-c", script],
            "Env": [format!("PATH={SANDBOX_PATH}")],
            "Hostname": hostname,
            "Tty": true,
            "Labels": {NODE_LABEL: node, ALLOC_LABEL: attempt.alloc},
            "HostConfig": super::spec::merged([host, names]),
        });
        Self { node, id: id(attempt.alloc, &attempt.task), spec }
    }

    /// Replaces the task's earlier door, and returns once this one is inside the namespace. This blocks.
    pub fn open(&self, engine: &Engine) -> Result<(), EngineError> {
        engine.remove(&self.node.to_string(), &self.id)?;
        if engine.find(&format!("/images/{IMAGE}/json"))?.is_none() {
            import(engine)?;
        }
        let name = container_name(&self.id);
        engine.call("POST", &format!("/containers/create?name={name}"), Some(&self.spec))?;
        let output = engine.open("POST", &format!("/containers/{name}/attach?stream=1&stdout=1&stderr=1"), None)?;
        engine.call("POST", &format!("/containers/{name}/start"), None)?;
        let mut said = String::new();
        BufReader::new(output.take(MAX_ANSWER_BYTES)).read_line(&mut said)?;
        match said.trim() {
            GREETING => Ok(()),
            other => Err(EngineError::Refused { status: 500, message: format!("its door said {other:?}") }),
        }
    }
}

fn import(engine: &Engine) -> Result<(), EngineError> {
    let (path, header) = (format!("/images/create?fromSrc=-&repo={IMAGE}"), ("Content-Type", "application/x-tar"));
    let mut stream = engine.send("POST", &path, header, EMPTY_ARCHIVE.len() as u64)?;
    stream.write_all(&EMPTY_ARCHIVE)?;
    let mut answer = Vec::new();
    stream.take(MAX_ANSWER_BYTES).read_to_end(&mut answer)?;
    match engine::status(&answer)? {
        200 => Ok(()),
        status => Err(io::Error::other(format!("it answered {status} to the import of {IMAGE}")).into()),
    }
}
