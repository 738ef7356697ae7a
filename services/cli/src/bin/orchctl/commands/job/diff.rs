//! Formats the differences between two versions of a job.

use orch_nomad::diff::{DiffKind, FieldDiff, JobDiff, ObjectDiff};

/// With `verbose`, blocks also show their unchanged fields, and an added or removed group or task shows its content.
pub fn lines(job: &JobDiff, verbose: bool) -> Vec<String> {
    let mut writer = DiffWriter { lines: Vec::new(), verbose };
    writer.heading(0, job.kind, &format!("Job {:?}", job.name), &job.fields, &job.objects);
    for group in job.task_groups.iter() {
        let updates: Vec<_> = group.updates.iter().map(|(update, count)| format!("{count} {update}")).collect();
        let title = format!("Group {:?}{}", group.name, in_parentheses(&updates));
        writer.heading(1, group.kind, &title, &group.fields, &group.objects);
        for task in group.tasks.iter() {
            let title = format!("Task {:?}{}", task.name, in_parentheses(&task.annotations));
            writer.heading(2, task.kind, &title, &task.fields, &task.objects);
        }
    }
    writer.lines
}

struct DiffWriter {
    lines: Vec<String>,
    verbose: bool,
}

impl DiffWriter {
    /// Writes the line of a job, a group or a task, followed by its own changes.
    fn heading(&mut self, depth: usize, kind: DiffKind, title: &str, fields: &[FieldDiff], objects: &[ObjectDiff]) {
        self.line(depth, kind, title);
        if self.verbose || kind == DiffKind::Edited {
            self.contents(depth + 1, fields, objects);
        }
    }

    fn contents(&mut self, depth: usize, fields: &[FieldDiff], objects: &[ObjectDiff]) {
        let verbose = self.verbose;
        for field in fields.iter().filter(|field| verbose || field.kind != DiffKind::None) {
            self.line(
                depth,
                field.kind,
                &format!("{}: {}{}", field.name, values(field), in_parentheses(&field.annotations)),
            );
        }
        for object in objects {
            self.line(depth, object.kind, &object.name);
            self.contents(depth + 1, &object.fields, &object.objects);
        }
    }

    fn line(&mut self, depth: usize, kind: DiffKind, text: &str) {
        self.lines.push(format!("{}{} {text}", "  ".repeat(depth), mark(kind)));
    }
}

pub fn mark(kind: DiffKind) -> char {
    match kind {
        DiffKind::Added => '+',
        DiffKind::Deleted => '-',
        DiffKind::Edited => '~',
        DiffKind::None => ' ',
    }
}

pub fn values(FieldDiff { kind, old, new, .. }: &FieldDiff) -> String {
    match kind {
        DiffKind::Edited => format!("{old:?} => {new:?}"),
        DiffKind::Deleted => format!("{old:?}"),
        DiffKind::Added | DiffKind::None => format!("{new:?}"),
    }
}

fn in_parentheses(notes: &[impl std::borrow::Borrow<str>]) -> String {
    if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) }
}
