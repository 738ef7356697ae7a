//! Finds the errors that would make a job's templates fail on a node.
//!
//! An error or a warning whose key is `""` is about the whole block or setting, not about one key in it.

use orch_model::job::{JobSpec, Task, Template, TemplateSource};
use orch_model::query::Query;
use orch_model::variable::{KV_PREFIX, task_may_read};
use orch_template::{Source, TemplateInput};

use super::object_reader::ObjectReader;

/// The top-level entries of every task directory.
const STANDARD_ENTRIES: [&str; 4] = ["alloc", "local", "secrets", "tmp"];

pub fn check(reader: &ObjectReader, job_id: &str, job: &JobSpec) {
    for (group_index, group) in job.groups.iter().enumerate() {
        for (task_index, task) in group.tasks.iter().enumerate() {
            for (index, template) in task.templates.iter().enumerate() {
                let mut template_reader = reader.reporter_at(&format!(
                    "/TaskGroups/{group_index}/Tasks/{task_index}/Templates/{index}/EmbeddedTmpl"
                ));
                template_reader.prefix_messages("group", &group.name);
                template_reader.prefix_messages("task", &task.name);
                check_one(&template_reader, template, |input| {
                    why_unreadable([job_id, &group.name, &task.name], task, input)
                });
            }
        }
    }
}

fn check_one(
    template_reader: &ObjectReader,
    template: &Template,
    why_unreadable: impl Fn(&TemplateInput) -> Option<String> + Sync,
) {
    let TemplateSource::Text(text) = &template.source else { return };
    let source = Source { text: text.as_bytes(), left: &template.left_delimiter, right: &template.right_delimiter };
    let errors = source.check(template.error_on_missing_key, &why_unreadable);
    if let Some(error) = errors.certain {
        template_reader.error("", format!("in the template's {error}"));
    }
    if let Some(error) = errors.possible {
        template_reader.warn("", format!("the template fails if it reaches its {error}"));
    }
}

/// Returns the reason if the task could never read `input`. `names` are the job's ID, the group's name and the task's
/// name.
fn why_unreadable(names: [&str; 3], task: &Task, input: &TemplateInput) -> Option<String> {
    match input {
        TemplateInput::Cluster(Query::Variable { path }) if !task_may_read(names, path) => Some(format!(
            "the task reads only nomad/jobs/{}, the levels above that, and {KV_PREFIX}; move the variable there",
            names.join("/")
        )),
        TemplateInput::File(path) if path.starts_with('/') && !may_exist(task, first_component(path)) => {
            Some("a template cannot read the host's files; name one in local/, secrets/ or ../alloc/".into())
        }
        _ => None,
    }
}

/// Whether the task's directory can have an entry `name` before the task has run. A template or an artifact can create
/// one. If a destination is the task's directory itself, starts with `..` or is interpolated, any name is possible.
fn may_exist(task: &Task, name: &str) -> bool {
    let rendered = task.templates.iter().map(|template| first_component(&template.destination));
    let mut destinations = rendered.chain(task.artifacts.iter().map(|artifact| first_component(&artifact.destination)));
    STANDARD_ENTRIES.contains(&name)
        || destinations.any(|first| first == name || matches!(first, "" | "..") || first.contains("${"))
}

fn first_component(path: &str) -> &str {
    path.split('/').find(|part| !matches!(*part, "" | ".")).unwrap_or_default()
}
