//! Shows the difference between two versions of a job.

use crate::shapes::{Diff, FieldDiff};

/// With `verbose`, blocks also show the fields that stay, and all that an added or removed group or task holds.
pub fn lines(job: &Diff, verbose: bool) -> Vec<String> {
    let mut lines = Vec::new();
    owner(&mut lines, "Job", job, 0, verbose);
    lines
}

fn owner(lines: &mut Vec<String>, kind: &str, diff: &Diff, depth: usize, verbose: bool) {
    let updates = diff.updates.iter().map(|(what, count)| format!("{count} {what}"));
    let notes = noted(&updates.chain(diff.annotations.iter().cloned()).collect::<Vec<_>>());
    lines.push(line(depth, &diff.change, &format!("{kind} {:?}{notes}", diff.name)));
    if verbose || diff.change == "Edited" {
        contents(lines, diff, depth + 1, verbose);
    }
    diff.task_groups.iter().for_each(|group| owner(lines, "Group", group, depth + 1, verbose));
    diff.tasks.iter().for_each(|task| owner(lines, "Task", task, depth + 1, verbose));
}

fn contents(lines: &mut Vec<String>, diff: &Diff, depth: usize, verbose: bool) {
    for FieldDiff { change, name, old, new, annotations } in &diff.fields {
        let values = match change.as_str() {
            "None" if !verbose => continue,
            "Edited" => format!("{old:?} => {new:?}"),
            "Deleted" => format!("{old:?}"),
            _ => format!("{new:?}"),
        };
        lines.push(line(depth, change, &format!("{name}: {values}{}", noted(annotations))));
    }
    for object in &diff.objects {
        lines.push(line(depth, &object.change, &object.name));
        contents(lines, object, depth + 1, verbose);
    }
}

fn line(depth: usize, change: &str, text: &str) -> String {
    let mark = match change {
        "Added" => '+',
        "Deleted" => '-',
        "Edited" => '~',
        _ => ' ',
    };
    format!("{}{mark} {text}", "  ".repeat(depth))
}

fn noted(notes: &[String]) -> String {
    if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) }
}
