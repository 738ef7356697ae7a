//! Finds the `${...}` in a driver's settings that no node could fill in.

use std::collections::BTreeSet;

use orch_model::job::{Driver, Group, Isolation, JobSpec, SandboxOptions, Task};
use serde_json::{Value, json};

use super::cursor::Cursor;
use crate::file::setting;

/// What the name of a port's variable begins with, after `NOMAD_`.
const OF_PORTS: [&str; 7] = ["PORT_", "IP_", "ADDR_", "HOST_PORT_", "HOST_IP_", "HOST_ADDR_", "ALLOC_PORT_"];

pub fn check(cursor: &Cursor, job: &JobSpec) {
    for (group_at, group) in job.groups.iter().enumerate() {
        for (task_at, task) in group.tasks.iter().enumerate() {
            let (config, mut known) = (settings(&task.driver), None);
            for (key, value) in config.as_object().into_iter().flatten() {
                let place = || cursor.below(&format!("/TaskGroups/{group_at}/Tasks/{task_at}/Config/{key}"));
                for text in texts(value).into_iter().filter(|text| text.contains('{')) {
                    let names = setting::names(text).unwrap_or_else(|error| {
                        place().error("", format!("in {key} of task {:?}: {error}", task.name));
                        Vec::new()
                    });
                    let known = known.get_or_insert_with(|| Known::of(job, group, task));
                    if let Some((name, help)) = names.into_iter().find_map(|it| Some((it, known.lacks(it)?))) {
                        let message =
                            format!("{key} of task {:?} names ${{{name}}}, which it does not have", task.name);
                        place().error_with_help("", message, help);
                    }
                }
            }
        }
    }
}

/// A password is left out, since it is taken as it is if it cannot be filled in.
fn settings(driver: &Driver) -> Value {
    let mut driver = driver.clone();
    if let Some(password) = driver.config_mut().credential_mut() {
        *password = String::new().into();
    }
    json!(driver)[driver.name()].take()
}

fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// What the job says of a task's variables. Names are compared without their case and their marks, so this errs only
/// towards leaving a name to the node.
struct Known<'a> {
    task: &'a Task,
    meta: BTreeSet<String>,
    ports: BTreeSet<String>,
    /// Whether it can have variables whose names the job does not show.
    is_open: bool,
}

impl<'a> Known<'a> {
    fn of(job: &JobSpec, group: &Group, task: &'a Task) -> Self {
        let sent = job.parameterized.iter().flat_map(|it| it.meta_required.iter().chain(&it.meta_optional));
        let meta = || job.meta.keys().chain(group.meta.keys()).chain(task.meta.keys()).chain(sent.clone());
        let labels = group.ports.iter().flat_map(|port| {
            let of_another = port.task.as_ref().map(|task| bare(&format!("{task}{}", port.label)));
            of_another.into_iter().chain([bare(&port.label)])
        });
        let is_open =
            task.templates.iter().any(|it| it.env) || meta().chain(task.env.keys()).any(|key| key.contains("${"));
        Self { task, meta: meta().map(|key| bare(key)).collect(), ports: labels.collect(), is_open }
    }

    /// What to do about a name that the task is sure to lack.
    fn lacks(&self, name: &str) -> Option<&'static str> {
        let is_of_node = ["attr.", "meta.", "node.", "env."].iter().any(|table| name.starts_with(table));
        if self.is_open || is_of_node || self.task.env.contains_key(name) {
            return None;
        }
        let Some(name) = name.strip_prefix("NOMAD_") else {
            let may_have = match self.task.driver.isolation() {
                Isolation::None => true,
                Isolation::Sandbox => SandboxOptions::VARIABLES.contains(&name),
                Isolation::Image => false,
            };
            return (!may_have).then_some("set it in env, or write $$${ in a job file to leave it to the task's shell");
        };
        if let Some(key) = name.strip_prefix("META_") {
            return (!self.meta.contains(&bare(key))).then_some("add the key to a meta block");
        }
        let label = OF_PORTS.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        (!self.ports.contains(&bare(label))).then_some("add the port to the group's network block")
    }
}

fn bare(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}
