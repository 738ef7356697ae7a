//! Pause containers, through which a task's container joins its alloc's network namespace.
//!
//! The engine cannot put a container into an arbitrary network namespace, only into that of another container's first
//! process. So the first process of a pause container enters the alloc's namespace, drops root, and sleeps. The
//! namespace itself is created by the agent, and survives a restart of the engine. The pause container's image is
//! empty, and the programs that it runs are mounted from the host.
//!
//! In the names of the image and the containers, `door` stands for "pause container". Running containers are found by
//! those names, so they cannot change.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use async_trait::async_trait;
use orch_keeper::engine::{self, Engine, EngineError, NODE_LABEL, container_name};
use orch_model::{AllocId, NodeId};
use orch_node_core::AttemptId;
use serde_json::{Value, json};

use super::containers::ALLOC_LABEL;
use super::spec::merge;
use crate::Error;
use crate::drivers::sandbox::SANDBOX_PATH;
use crate::host::network::PauseContainerRemover;
use crate::host::pool::Pool;

/// No registry can have this host name, so the image is never someone else's.
const IMAGE: &str = "orch.invalid/door:1";
const EMPTY_ARCHIVE: [u8; 1024] = [0; 1024];
const PROGRAM_DIRECTORIES: [&str; 4] = ["/bin", "/lib", "/lib64", "/usr"];
const NOBODY: &str = "65534";
/// What the pause container prints once it is inside the namespace.
const READY_LINE: &str = "open";
const MAX_RESPONSE_BYTES: u64 = 4096;

/// The description of a pause container. A task has one at a time, from which its container takes its host name,
/// `hosts` and `resolv.conf`.
pub struct PauseContainer {
    node: NodeId,
    id: orch_keeper::AttemptId,
    spec: Value,
}

fn pause_id(alloc: AllocId, task: &str) -> orch_keeper::AttemptId {
    orch_keeper::AttemptId { alloc: format!("{alloc}-door"), task: task.into(), number: 0 }
}

/// The network mode of a task's container that joins this attempt's pause container.
pub fn network_mode(attempt: &AttemptId) -> String {
    format!("container:{}", container_name(&pause_id(attempt.alloc, &attempt.task)))
}

/// Starts and removes pause containers.
pub struct PauseManager {
    engine: Engine,
    node: NodeId,
    /// A single thread, so that a removal comes after an earlier start, even one whose caller was cancelled.
    pool: Pool,
}

impl PauseManager {
    pub fn new(engine: Engine, node: NodeId) -> Result<Self, Error> {
        Ok(Self { engine, node, pool: Pool::new("orch-pause", 1)? })
    }

    pub async fn start(&self, pause: PauseContainer) -> Result<(), EngineError> {
        let engine = self.engine.clone();
        self.pool.run(move || pause.start(&engine)).await
    }
}

#[async_trait]
impl PauseContainerRemover for PauseManager {
    async fn remove(&self, alloc: AllocId, task: &str) -> io::Result<()> {
        let engine = self.engine.clone();
        let node = self.node.to_string();
        let id = pause_id(alloc, task);
        self.pool.run(move || engine.remove(&node, &id)).await.map_err(io::Error::other)
    }
}

impl PauseContainer {
    /// `name_resolution` holds the engine's host settings for DNS and for `hosts`.
    pub fn new(node: NodeId, attempt: &AttemptId, namespace: &Path, hostname: &str, name_resolution: Value) -> Self {
        let bind = |from: &Path, to: &str| json!({"Type": "bind", "Source": from, "Target": to, "ReadOnly": true});
        let programs = PROGRAM_DIRECTORIES.into_iter().filter(|directory| Path::new(directory).exists());
        let mounts: Vec<_> =
            programs.map(|path| bind(Path::new(path), path)).chain([bind(namespace, "/network")]).collect();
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
        let script = format!("echo {READY_LINE}; exec sleep infinity");
        let spec = json!({
            "Image": IMAGE,
            "Cmd": ["nsenter", "--net=/network", "--setuid", NOBODY, "--setgid", NOBODY, "sh", "-c", script],
            "Env": [format!("PATH={SANDBOX_PATH}")],
            "Hostname": hostname,
            "Tty": true,
            "Labels": {NODE_LABEL: node, ALLOC_LABEL: attempt.alloc},
            "HostConfig": merge([host, name_resolution]),
        });
        Self { node, id: pause_id(attempt.alloc, &attempt.task), spec }
    }

    /// Replaces the task's earlier pause container, and returns once this one is inside the namespace. This blocks.
    fn start(&self, engine: &Engine) -> Result<(), EngineError> {
        engine.remove(&self.node.to_string(), &self.id)?;
        if engine.find(&format!("/images/{IMAGE}/json"))?.is_none() {
            import_image(engine)?;
        }
        let name = container_name(&self.id);
        engine.call("POST", &format!("/containers/create?name={name}"), Some(&self.spec))?;
        let output = engine.open("POST", &format!("/containers/{name}/attach?stream=1&stdout=1&stderr=1"), None)?;
        engine.call("POST", &format!("/containers/{name}/start"), None)?;
        let mut first_line = String::new();
        BufReader::new(output.take(MAX_RESPONSE_BYTES)).read_line(&mut first_line)?;
        match first_line.trim() {
            READY_LINE => Ok(()),
            other => {
                Err(EngineError::Refused { status: 500, message: format!("its pause container printed {other:?}") })
            }
        }
    }
}

/// Creates the empty image.
fn import_image(engine: &Engine) -> Result<(), EngineError> {
    let path = format!("/images/create?fromSrc=-&repo={IMAGE}");
    let header = ("Content-Type", "application/x-tar");
    let mut stream = engine.send("POST", &path, header, EMPTY_ARCHIVE.len() as u64)?;
    stream.write_all(&EMPTY_ARCHIVE)?;
    let mut response = Vec::new();
    stream.take(MAX_RESPONSE_BYTES).read_to_end(&mut response)?;
    match engine::status(&response)? {
        200 => Ok(()),
        status => Err(io::Error::other(format!("it answered {status} to the import of {IMAGE}")).into()),
    }
}
