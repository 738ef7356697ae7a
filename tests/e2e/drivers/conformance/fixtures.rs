//! One fixture for each driver.

use orch_tests::cluster::task;
use serde_json::{Value, json};

use crate::drivers::engine::Engine;
use crate::drivers::java::Jar;

/// Makes tasks of one driver, in Nomad's JSON.
pub trait Fixture {
    /// `None`, after [`skip_test`](crate::drivers::skip_test), if the host lacks something that the fixture needs.
    fn new() -> Option<Self>
    where
        Self: Sized;

    /// A task that runs `script` with `sh -c`. It must have the script's output and exit code, and pass SIGHUP, SIGUSR1
    /// and SIGTERM on to it. The cases never replace its `Config`, `Resources`, `Templates` or `Artifacts`.
    fn task(&self, name: &str, script: &str) -> Value;

    /// Tasks that the job reader accepts and that fail at once on the node, one for each way in which that can happen.
    fn broken_tasks(&self, name: &str) -> Vec<BrokenTask>;

    /// Like [`task`](Self::task), with whatever the driver needs to let the host reach the group's port `main`.
    fn task_with_port(&self, name: &str, script: &str) -> Value {
        self.task(name, script)
    }

    /// Returns a task and the secret in its config. The task completes only if that secret reaches the node. `None` for
    /// a driver that has no secret setting.
    fn task_with_secret(&self, _name: &str) -> Option<(Value, &'static str)> {
        None
    }

    /// What the driver still holds for this fixture's tasks, apart from processes.
    fn leftovers(&self) -> Vec<String> {
        Vec::new()
    }
}

pub struct BrokenTask {
    pub task: Value,
    /// Text that one of the task's events must contain.
    pub reason: &'static str,
}

fn with_missing_command(mut task: Value) -> BrokenTask {
    task["Config"]["command"] = "/bin/nonesuch".into();
    BrokenTask { task, reason: "nonesuch" }
}

pub struct RawExecFixture;

impl Fixture for RawExecFixture {
    fn new() -> Option<Self> {
        Some(Self)
    }

    fn task(&self, name: &str, script: &str) -> Value {
        task(name, script)
    }

    fn broken_tasks(&self, name: &str) -> Vec<BrokenTask> {
        vec![with_missing_command(self.task(name, ""))]
    }
}

pub struct ExecFixture;

impl Fixture for ExecFixture {
    fn new() -> Option<Self> {
        Some(Self)
    }

    fn task(&self, name: &str, script: &str) -> Value {
        let mut task = task(name, script);
        task["Driver"] = "exec".into();
        task
    }

    fn broken_tasks(&self, name: &str) -> Vec<BrokenTask> {
        vec![with_missing_command(self.task(name, ""))]
    }
}

pub struct JavaFixture(Jar);

impl Fixture for JavaFixture {
    fn new() -> Option<Self> {
        Jar::new().map(Self)
    }

    fn task(&self, name: &str, script: &str) -> Value {
        self.0.task(name, json!({"jar_path": "local/script.jar", "args": [script]}))
    }

    fn broken_tasks(&self, name: &str) -> Vec<BrokenTask> {
        let without_jar = self.0.task(name, json!({"jar_path": "local/nonesuch.jar"}));
        let without_directory = self.0.task(name, json!({"jar_path": "local/script.jar", "work_dir": "/nonesuch"}));
        vec![
            BrokenTask { task: without_jar, reason: "exited with code 1" },
            BrokenTask { task: without_directory, reason: "nonesuch" },
        ]
    }
}

pub struct DockerFixture(Engine);

impl Fixture for DockerFixture {
    fn new() -> Option<Self> {
        Engine::new().map(Self)
    }

    fn task(&self, name: &str, script: &str) -> Value {
        self.0.task(name, script, json!({}))
    }

    fn broken_tasks(&self, name: &str) -> Vec<BrokenTask> {
        let without_image = self.0.task(name, "", json!({"image": self.0.registry.image("mistyped")}));
        vec![with_missing_command(self.task(name, "")), BrokenTask { task: without_image, reason: "manifest unknown" }]
    }

    fn task_with_port(&self, name: &str, script: &str) -> Value {
        self.0.task(name, script, json!({"network_mode": "bridge", "ports": ["main"]}))
    }

    fn task_with_secret(&self, name: &str) -> Option<(Value, &'static str)> {
        self.0.registry.require_password();
        let auth = json!([{"username": "reader", "password": "sesame"}]);
        Some((self.0.task(name, "true", json!({"image": self.0.registry.image("served"), "auth": auth})), "sesame"))
    }

    fn leftovers(&self) -> Vec<String> {
        self.0.containers()
    }
}
