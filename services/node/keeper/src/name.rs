//! An attempt's name in file names, cgroup names and environment variables. Every name can be parsed back, so that an
//! attempt can be identified even when its name is all that is left of it.

use std::fmt::Write;

use crate::{AttemptId, Error, Label};

/// The longest node id, alloc id or epoch, and the longest task name after escaping. With these limits, the longest
/// cgroup name stays within the 255 bytes of a file name.
const MAX_ID_BYTES: usize = 40;
const MAX_TASK_BYTES: usize = 160;

/// The environment variable that holds a task's [`mark`].
pub const TASK_VARIABLE: &str = "ORCH_ATTEMPT";
/// The environment variable that holds a keeper's [`mark`], padded with spaces. The spawner starts with a blank value,
/// which each keeper overwrites in place.
pub const KEEPER_VARIABLE: &str = "ORCH_KEEPER_OF";
/// A prefix that invalidates a keeper's mark, so that the process is not counted as part of any attempt.
pub const ENDED: &str = "ended:";
/// The longest value of [`KEEPER_VARIABLE`].
pub const MARK_BYTES: usize = ENDED.len() + MAX_ID_BYTES + 1 + 255;

/// What `ps` and `top` call the two kinds of process.
pub const SPAWNER_PROCESS: &std::ffi::CStr = c"orch-spawner";
pub const KEEPER_PROCESS: &std::ffi::CStr = c"orch-keeper";

fn is_unreserved(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}

/// Checks an id that is used unescaped in names. `what` names it in the error message.
pub fn check_id(what: &str, id_text: &str) -> Result<(), Error> {
    if (1..=MAX_ID_BYTES).contains(&id_text.len()) && id_text.chars().all(is_unreserved) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "the {what} {id_text:?} must be 1 to {MAX_ID_BYTES} ASCII letters, digits, '-' and '_'"
    )))
}

pub fn check(id: &AttemptId, epoch: &str) -> Result<(), Error> {
    check_id("alloc id", &id.alloc)?;
    check_id("epoch", epoch)?;
    if escape(&id.task).len() > MAX_TASK_BYTES {
        return Err(Error::Invalid(format!(
            "the task name {:?} is too long; use at most {MAX_TASK_BYTES} bytes",
            id.task
        )));
    }
    Ok(())
}

fn escape(text: &str) -> String {
    text.chars().fold(String::new(), |mut escaped, c| {
        if is_unreserved(c) || !c.is_ascii() {
            escaped.push(c);
        } else {
            let _ = write!(escaped, "%{:02x}", u32::from(c));
        }
        escaped
    })
}

fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('%');
    let mut unescaped = parts.next()?.to_owned();
    for part in parts {
        let (hex, rest) = part.split_at_checked(2)?;
        unescaped.push(u8::from_str_radix(hex, 16).ok()?.into());
        unescaped.push_str(rest);
    }
    Some(unescaped)
}

/// `ALLOC.NUMBER.TASK`: the name of the record.
pub fn file(id: &AttemptId) -> String {
    format!("{}.{}.{}", escape(&id.alloc), id.number, escape(&id.task))
}

pub fn parse_file(name: &str) -> Option<AttemptId> {
    let (alloc, rest) = name.split_once('.')?;
    let (number, task) = rest.split_once('.')?;
    let id = AttemptId { alloc: alloc.to_owned(), task: unescape(task)?, number: number.parse().ok()? };
    (check(&id, "any").is_ok() && file(&id) == name).then_some(id)
}

/// `EPOCH.ALLOC.NUMBER.TASK`: the name of the cgroup.
pub fn cgroup(epoch: &str, id: &AttemptId) -> String {
    format!("{epoch}.{}", file(id))
}

pub fn parse_cgroup(name: &str) -> Option<(String, AttemptId)> {
    let (epoch, rest) = name.split_once('.')?;
    check_id("epoch", epoch).ok()?;
    Some((epoch.to_owned(), parse_file(rest)?))
}

/// `NODE/EPOCH.ALLOC.NUMBER.TASK`: the *mark*, which in a process's environment says which attempt it belongs to.
pub fn mark(node: &str, epoch: &str, id: &AttemptId) -> String {
    format!("{node}/{}", cgroup(epoch, id))
}

pub fn parse_mark(mark: &str) -> Option<(Label, AttemptId)> {
    let (node, rest) = mark.trim_end_matches(' ').split_once('/')?;
    let (epoch, id) = parse_cgroup(rest)?;
    Some((Label { node: node.to_owned(), epoch }, id))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(task: &str) -> AttemptId {
        AttemptId { alloc: "a1".into(), task: task.into(), number: 7 }
    }

    #[test]
    fn any_task_name_is_one_path_component_and_reads_back() {
        for task in ["web", "", "..", "../../etc", "a.b c ", "100%2f", "line\nbreak\0", "größe 日本"] {
            let name = file(&id(task));
            assert!(!name.contains(['/', '\n', '\0', ' ']), "{name:?}");
            assert_eq!(parse_file(&name), Some(id(task)));
            let label = Label { node: "n".into(), epoch: "e".into() };
            assert_eq!(parse_mark(&format!("{}  ", mark("n", "e", &id(task)))), Some((label, id(task))));
        }
    }

    #[test]
    fn the_format_of_a_mark_is_stable() {
        assert_eq!(mark("n1", "e1", &id("my.task")), "n1/e1.a1.7.my%2etask");
    }

    #[test]
    fn names_that_are_not_an_attempts_do_not_parse() {
        for name in [".new-12", "a1.07.web", "a1.7.web.bak", "a1.7.%zz", "a1.7.%77eb", "memory.stat"] {
            assert_eq!(parse_file(name), None, "{name}");
        }
    }

    #[test]
    fn the_longest_name_fits() {
        let id_text = "w".repeat(MAX_ID_BYTES);
        let longest = AttemptId { alloc: id_text.clone(), task: "t".repeat(MAX_TASK_BYTES), number: u32::MAX };
        assert!(check(&longest, &id_text).is_ok());
        assert!(cgroup(&id_text, &longest).len() <= 255 && mark(&id_text, &id_text, &longest).len() <= MARK_BYTES);
        assert!(check(&id(&"t".repeat(MAX_TASK_BYTES + 1)), "e").is_err());
    }
}
