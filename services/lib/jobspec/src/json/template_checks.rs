//! Finds what would make a job's templates fail on a node.

use orch_model::job::{JobSpec, Task, Template, TemplateSource};
use orch_model::query::Query;
use orch_model::variable::{KV_PREFIX, task_may_read};
use orch_template::{Need, Source};

use super::cursor::Cursor;

/// What every task has at the top of its directory, as a path names them.
const DIRECTORIES: [&str; 4] = ["alloc", "local", "secrets", "tmp"];

pub fn check(cursor: &Cursor, id: &str, job: &JobSpec) {
    for (group_at, group) in job.groups.iter().enumerate() {
        for (task_at, task) in group.tasks.iter().enumerate() {
            for (at, template) in task.templates.iter().enumerate() {
                let mut place =
                    cursor.below(&format!("/TaskGroups/{group_at}/Tasks/{task_at}/Templates/{at}/EmbeddedTmpl"));
                place.name_place("group", &group.name);
                place.name_place("task", &task.name);
                check_one(&place, template, |need| obstacle([id, &group.name, &task.name], task, need));
            }
        }
    }
}

fn check_one(place: &Cursor, template: &Template, obstacle: impl Fn(&Need) -> Option<String> + Sync) {
    let TemplateSource::Text(text) = &template.source else { return };
    let source = Source { text: text.as_bytes(), left: &template.left_delimiter, right: &template.right_delimiter };
    let findings = source.check(template.error_on_missing_key, &obstacle);
    if let Some(fault) = findings.certain {
        place.error("", format!("in the template's {fault}"));
    }
    if let Some(fault) = findings.possible {
        place.warn("", format!("the template fails if it comes to its {fault}"));
    }
}

/// Why the task could never read this. `levels` are the names of its job, its group and itself.
fn obstacle(levels: [&str; 3], task: &Task, need: &Need) -> Option<String> {
    match need {
        Need::Cluster(Query::Variable { path }) if !task_may_read(levels, path) => Some(format!(
            "the task reads only nomad/jobs/{}, the levels above that, and {KV_PREFIX}; move the variable there",
            levels.join("/")
        )),
        Need::File(path) if path.starts_with('/') && !may_have(task, top(path)) => {
            Some("a template cannot read the host's files; name one in local/, secrets/ or ../alloc/".into())
        }
        _ => None,
    }
}

/// Whether the task's directory can hold something of this name before the task has run.
fn may_have(task: &Task, name: &str) -> bool {
    let rendered = task.templates.iter().map(|it| top(&it.destination));
    let mut written = rendered.chain(task.artifacts.iter().map(|it| top(&it.destination)));
    DIRECTORIES.contains(&name) || written.any(|top| top == name || matches!(top, "" | "..") || top.contains("${"))
}

fn top(path: &str) -> &str {
    path.split('/').find(|part| !matches!(*part, "" | ".")).unwrap_or_default()
}
