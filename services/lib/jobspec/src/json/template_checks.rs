//! Finds the errors that would make a job's templates fail on a node.

use orch_model::job::{JobSpec, Task, Template, TemplateSource};
use orch_model::query::Query;
use orch_model::variable::{KV_PREFIX, task_may_read};
use orch_template::{Source, TemplateInput};

use super::object_reader::ObjectReader;

/// The directories that every task has at the top of its own.
const DIRECTORIES: [&str; 4] = ["alloc", "local", "secrets", "tmp"];

pub fn check(cursor: &ObjectReader, id: &str, job: &JobSpec) {
    for (group_index, group) in job.groups.iter().enumerate() {
        for (task_index, task) in group.tasks.iter().enumerate() {
            for (index, template) in task.templates.iter().enumerate() {
                let mut template_cursor = cursor
                    .below(&format!("/TaskGroups/{group_index}/Tasks/{task_index}/Templates/{index}/EmbeddedTmpl"));
                template_cursor.name_place("group", &group.name);
                template_cursor.name_place("task", &task.name);
                check_one(&template_cursor, template, |need| why_unreadable([id, &group.name, &task.name], task, need));
            }
        }
    }
}

fn check_one(
    template_cursor: &ObjectReader,
    template: &Template,
    why_unreadable: impl Fn(&TemplateInput) -> Option<String> + Sync,
) {
    let TemplateSource::Text(text) = &template.source else { return };
    let source = Source { text: text.as_bytes(), left: &template.left_delimiter, right: &template.right_delimiter };
    let errors = source.check(template.error_on_missing_key, &why_unreadable);
    if let Some(error) = errors.certain {
        template_cursor.error("", format!("in the template's {error}"));
    }
    if let Some(error) = errors.possible {
        template_cursor.warn("", format!("the template fails if it reaches its {error}"));
    }
}

/// Why the task could never read `need`, if so. `names` are those of its job, its group and itself.
fn why_unreadable(names: [&str; 3], task: &Task, need: &TemplateInput) -> Option<String> {
    match need {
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

/// Whether the task's directory can have an entry `name` before the task has run.
fn may_exist(task: &Task, name: &str) -> bool {
    let rendered = task.templates.iter().map(|template| first_component(&template.destination));
    let mut destinations = rendered.chain(task.artifacts.iter().map(|artifact| first_component(&artifact.destination)));
    DIRECTORIES.contains(&name)
        || destinations.any(|first| first == name || matches!(first, "" | "..") || first.contains("${"))
}

fn first_component(path: &str) -> &str {
    path.split('/').find(|part| !matches!(*part, "" | ".")).unwrap_or_default()
}
