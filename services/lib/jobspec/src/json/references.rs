//! Finds the `${...}` references in a driver's settings that no node could resolve.
//!
//! Errors and warnings here are reported with an empty first argument, which puts them on the setting itself.

use std::collections::BTreeSet;

use orch_model::job::{Driver, Group, Isolation, JobSpec, SandboxOptions, Task};
use serde_json::{Value, json};

use super::object_reader::ObjectReader;
use crate::file::setting;

/// The prefixes of a port's environment variables, after `NOMAD_`.
const PORT_PREFIXES: [&str; 7] = ["PORT_", "IP_", "ADDR_", "HOST_PORT_", "HOST_IP_", "HOST_ADDR_", "ALLOC_PORT_"];

pub fn check(reader: &ObjectReader, job: &JobSpec) {
    for (group_index, group) in job.groups.iter().enumerate() {
        for (task_index, task) in group.tasks.iter().enumerate() {
            let config = settings(&task.driver);
            let mut variables = None;
            for (key, value) in config.as_object().into_iter().flatten() {
                let setting_reader =
                    || reader.reporter_at(&format!("/TaskGroups/{group_index}/Tasks/{task_index}/Config/{key}"));
                for text in texts(value).into_iter().filter(|text| text.contains('{')) {
                    let names = setting::names(text).unwrap_or_else(|error| {
                        setting_reader().error("", format!("in {key} of task {:?}: {error}", task.name));
                        Vec::new()
                    });
                    let variables = variables.get_or_insert_with(|| TaskVariables::of(job, group, task));
                    if let Some((name, help)) =
                        names.into_iter().find_map(|name| Some((name, variables.help_if_undefined(name)?)))
                    {
                        let message = format!(
                            "{key} of task {:?} refers to ${{{name}}}, but the task has no such variable",
                            task.name
                        );
                        setting_reader().error_with_help("", message, help);
                    }
                }
            }
        }
    }
}

/// A driver's settings as JSON. The registry password is blanked, because a bad reference in it is not an error: the
/// node then uses the password as it is written.
fn settings(driver: &Driver) -> Value {
    let mut driver = driver.clone();
    if let Some(password) = driver.config_mut().credential_mut() {
        *password = String::new().into();
    }
    json!(driver)[driver.name()].take()
}

/// Every string in `value`, at any depth.
fn texts(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        Value::Object(fields) => fields.values().flat_map(texts).collect(),
        _ => Vec::new(),
    }
}

/// What can be known from the job about a task's environment variables. Meta keys and port labels are compared ignoring
/// case and punctuation. That accepts some names which turn out not to exist, and the node reports those.
struct TaskVariables<'a> {
    task: &'a Task,
    meta: BTreeSet<String>,
    ports: BTreeSet<String>,
    /// Whether the task can have variables whose names the job does not show.
    has_unknown_names: bool,
}

impl<'a> TaskVariables<'a> {
    fn of(job: &JobSpec, group: &Group, task: &'a Task) -> Self {
        let dispatched = job
            .parameterized
            .iter()
            .flat_map(|parameters| parameters.meta_required.iter().chain(&parameters.meta_optional));
        let meta = || job.meta.keys().chain(group.meta.keys()).chain(task.meta.keys()).chain(dispatched.clone());
        let labels = group.ports.iter().flat_map(|port| {
            let with_task_name = port.task.as_ref().map(|task| normalise(&format!("{task}{}", port.label)));
            with_task_name.into_iter().chain([normalise(&port.label)])
        });
        let has_unknown_names = task.templates.iter().any(|template| template.env)
            || meta().chain(task.env.keys()).any(|key| key.contains("${"));
        Self { task, meta: meta().map(|key| normalise(key)).collect(), ports: labels.collect(), has_unknown_names }
    }

    /// If the task certainly has no variable `name`, returns help on how to define it.
    fn help_if_undefined(&self, name: &str) -> Option<&'static str> {
        let is_node_property = ["attr.", "meta.", "node.", "env."].iter().any(|prefix| name.starts_with(prefix));
        if self.has_unknown_names || is_node_property || self.task.env.contains_key(name) {
            return None;
        }
        let Some(name) = name.strip_prefix("NOMAD_") else {
            // A task without isolation inherits the agent's environment, which is unknown here. A sandbox adds a fixed
            // set of variables, and an image's own variables cannot be interpolated.
            let may_have = match self.task.driver.isolation() {
                Isolation::None => true,
                Isolation::Sandbox => SandboxOptions::VARIABLES.contains(&name),
                Isolation::Image => false,
            };
            return (!may_have).then_some("set it in env, or write $$${ in a job file to leave it to the task's shell");
        };
        if let Some(key) = name.strip_prefix("META_") {
            return (!self.meta.contains(&normalise(key))).then_some("add the key to a meta block");
        }
        let label = PORT_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))?;
        (!self.ports.contains(&normalise(label))).then_some("add the port to the group's network block")
    }
}

fn normalise(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}
