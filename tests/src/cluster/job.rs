//! Builds small jobs in Nomad's JSON format.

use std::ops::{Deref, DerefMut};

use serde_json::{Value, json};

/// A script that outlasts any test. It exits after ten minutes, so that it does not linger if its test was killed.
pub const FOREVER: &str = "exec sleep 600";

/// A builder for a job, which dereferences to the job's JSON.
#[derive(Debug, Clone)]
pub struct Job(Value);

/// Returns a `raw_exec` task that runs a shell script. The node interpolates `${NAME}`, so write shell variables as
/// `$NAME`.
pub fn task(name: &str, script: &str) -> Value {
    json!({
        "Name": name,
        "Driver": "raw_exec",
        "Config": { "command": "/bin/sh", "args": ["-c", script] },
        "Resources": { "CPU": 10, "MemoryMB": 64 },
        "LogConfig": { "MaxFiles": 2, "MaxFileSizeMB": 1 },
    })
}

/// Returns a group of count 1 with a 10 MB ephemeral disk.
pub fn group(name: &str, tasks: impl IntoIterator<Item = Value>) -> Value {
    json!({ "Name": name, "Count": 1, "Tasks": Vec::from_iter(tasks), "EphemeralDisk": { "SizeMB": 10 } })
}

impl Job {
    /// Returns a service job with one group, `group`, and one task, `task`. A new version replaces all allocs at once,
    /// with no deployment. Alloc health is not decided for an hour, so no health event changes an alloc during a test.
    pub fn service(id: &str, script: &str) -> Self {
        const HOUR: u64 = 3_600_000_000_000;
        let slow_health = json!({ "MinHealthyTime": HOUR, "HealthyDeadline": 2 * HOUR });
        Self::new("service", id, script).set("Update", json!({ "MaxParallel": 0 })).set("Migrate", slow_health)
    }

    pub fn batch(id: &str, script: &str) -> Self {
        Self::new("batch", id, script)
    }

    pub fn system(id: &str, script: &str) -> Self {
        Self::new("system", id, script).set("Update", json!({ "MaxParallel": 0 }))
    }

    pub fn sysbatch(id: &str, script: &str) -> Self {
        Self::new("sysbatch", id, script)
    }

    fn new(kind: &str, id: &str, script: &str) -> Self {
        Self(json!({ "ID": id, "Name": id, "Type": kind, "TaskGroups": [group("group", [task("task", script)])] }))
    }

    /// Sets a field of the job. Null selects the default.
    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0[field] = value.into();
        self
    }

    /// Sets a field of every group.
    pub fn set_in_groups(mut self, field: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        for group in elements(&mut self.0["TaskGroups"]) {
            group[field] = value.clone();
        }
        self
    }

    /// Sets a field of every task.
    pub fn set_in_tasks(mut self, field: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        let tasks = elements(&mut self.0["TaskGroups"]).flat_map(|group| elements(&mut group["Tasks"]));
        for task in tasks {
            task[field] = value.clone();
        }
        self
    }

    pub fn count(self, count: usize) -> Self {
        self.set_in_groups("Count", count)
    }

    /// Enables rolling updates, in which an alloc is healthy after 200 ms.
    pub fn rolling(self, max_parallel: usize) -> Self {
        self.set("Update", json!({ "MaxParallel": max_parallel, "MinHealthyTime": 200_000_000 }))
    }

    /// Disables restarts, so that a task's first failure fails its alloc.
    pub fn no_restarts(self) -> Self {
        self.set_in_groups("RestartPolicy", json!({ "Attempts": 0, "Mode": "fail" }))
    }

    /// Sets a restart policy with a delay of 100 ms.
    pub fn quick_restarts(self) -> Self {
        self.set_in_groups("RestartPolicy", json!({ "Attempts": 100, "Delay": 100_000_000, "Mode": "delay" }))
    }

    /// Disables rescheduling, so that a failed alloc is not replaced.
    pub fn no_reschedules(self) -> Self {
        self.set_in_groups("ReschedulePolicy", json!({ "Attempts": 0, "Unlimited": false }))
    }

    pub fn kill_timeout_secs(self, seconds: u64) -> Self {
        self.set_in_tasks("KillTimeout", seconds * 1_000_000_000)
    }

    /// Adds a static port labelled `main`. Take the port from [`orch_harness::free_port`].
    pub fn static_port(self, port: u16) -> Self {
        self.set_in_groups("Networks", json!([{ "ReservedPorts": [{ "Label": "main", "Value": port }] }]))
    }

    /// Adds a dynamic port labelled `main`.
    pub fn dynamic_port(self) -> Self {
        self.set_in_groups("Networks", json!([{ "DynamicPorts": [{ "Label": "main" }] }]))
    }

    pub fn only_on(self, node: &str) -> Self {
        self.set("Constraints", json!([{ "LTarget": "${node.unique.name}", "Operand": "=", "RTarget": node }]))
    }
}

fn elements(list: &mut Value) -> impl Iterator<Item = &mut Value> {
    list.as_array_mut().into_iter().flatten()
}

impl Deref for Job {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl DerefMut for Job {
    fn deref_mut(&mut self) -> &mut Value {
        &mut self.0
    }
}
