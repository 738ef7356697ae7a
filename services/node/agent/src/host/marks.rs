//! The small facts about allocs that must survive the agent and the loss of its `state` directory.
//!
//! A *provenance* records which log and job an alloc came from. An *end mark* says that an alloc is not to run again. A
//! *restart mark* says why the agent stopped an attempt in order to restart its task. A *restart checkpoint* summarises
//! a task's earlier attempts, so that their claims can be removed.
//!
//! Each mark is a symbolic link, and its content is the link's target. A link is created atomically, and takes neither
//! a file descriptor nor a block of the disk, so marks can be written on a host that has run out of either. Every
//! target begins with a format version and a dot.
//!
//! | Link | The rest of its target |
//! |---|---|
//! | `provenances/ALLOC` | A [`Provenance`] in JSON |
//! | `seals/ALLOC` | An end mark: the alloc's outcome |
//! | `restarts/ALLOC/NUMBER.TASK` | A restart mark: its cause |
//! | `restarts/ALLOC/before-NUMBER.TASK` | A restart checkpoint: `FAILURES.OPENED.STARTED`, with times in ns or empty |

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use orch_model::alloc::Outcome;
use orch_model::{AllocId, Timestamp};
use orch_node_core::{AttemptId, Provenance, RestartCause, RestartCheckpoint};
use serde_json::json;

use super::fs_util::{create_directory, ignore_error, list_allocs};
use crate::Error;

const FORMAT: u32 = 1;
const CHECKPOINT_PREFIX: &str = "before-";
const OUTCOMES: [(Outcome, &str); 3] =
    [(Outcome::Stopped, "stopped"), (Outcome::Failed, "failed"), (Outcome::Complete, "complete")];
const CAUSES: [(RestartCause, &str); 4] = [
    (RestartCause::Requested, "requested"),
    (RestartCause::AllTasks, "all-tasks"),
    (RestartCause::Unhealthy, "unhealthy"),
    (RestartCause::Fatal, "fatal"),
];

#[derive(Debug)]
pub struct Marks {
    provenances: PathBuf,
    end_marks: PathBuf,
    restarts: PathBuf,
}

impl Marks {
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let marks = Self {
            provenances: data_dir.join("provenances"),
            end_marks: data_dir.join("seals"),
            restarts: data_dir.join("restarts"),
        };
        for directory in [&marks.provenances, &marks.end_marks, &marks.restarts] {
            create_directory(directory, 0o700).map_err(Error::file("create", directory))?;
        }
        Ok(marks)
    }

    /// Replaces any earlier provenance. It is not fsynced, because a power cut would end the alloc's processes too.
    pub fn save_provenance(&self, alloc: AllocId, provenance: &Provenance) -> io::Result<()> {
        let target = format!("{FORMAT}.{}", json!(provenance));
        let link = self.provenances.join(alloc.to_string());
        match symlink(&target, &link) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let temporary = self.provenances.join("draft");
                ignore_error(ErrorKind::NotFound, fs::remove_file(&temporary))?;
                symlink(target, &temporary).and_then(|()| fs::rename(temporary, link))
            }
            made => made,
        }
    }

    pub fn provenances(&self) -> Result<BTreeMap<AllocId, Provenance>, Error> {
        let mut found = BTreeMap::new();
        for alloc in list_allocs(&self.provenances)? {
            let json = read_mark(self.provenances.join(alloc.to_string()))?;
            found.extend(serde_json::from_str(&json).ok().map(|provenance| (alloc, provenance)));
        }
        Ok(found)
    }

    /// If the alloc has an end mark already, that one stays.
    pub fn mark_end(&self, alloc: AllocId, outcome: Outcome) -> io::Result<()> {
        let word = OUTCOMES.iter().find(|(known, _)| *known == outcome).map_or("stopped", |(_, word)| word);
        ignore_error(
            ErrorKind::AlreadyExists,
            symlink(format!("{FORMAT}.{word}"), self.end_marks.join(alloc.to_string())),
        )
    }

    /// Fsyncs the directory of the end marks.
    pub fn sync_end_marks(&self) -> io::Result<()> {
        File::open(&self.end_marks)?.sync_all()
    }

    /// An end mark that cannot be parsed still says that its alloc is not to run again.
    pub fn end_marks(&self) -> Result<BTreeMap<AllocId, Outcome>, Error> {
        let read = |alloc: AllocId| {
            let word = read_mark(self.end_marks.join(alloc.to_string()))?;
            Ok((alloc, OUTCOMES.iter().find(|(_, known)| *known == word).map_or(Outcome::Stopped, |found| found.0)))
        };
        list_allocs(&self.end_marks)?.into_iter().map(read).collect()
    }

    /// It is not fsynced, because a power cut would end the attempt too.
    pub fn mark_restart(&self, attempt: &AttemptId, cause: RestartCause) -> io::Result<()> {
        self.write_attempt_mark(
            "",
            attempt,
            CAUSES.iter().find(|(known, _)| *known == cause).map_or("", |(_, word)| word),
        )
    }

    pub fn restarts(&self) -> Result<BTreeMap<AttemptId, RestartCause>, Error> {
        self.read_attempt_marks("", |word| CAUSES.iter().find(|(_, known)| *known == word).map(|&(cause, _)| cause))
    }

    /// Writes and fsyncs the checkpoint, and then removes the task's earlier restart marks and checkpoints.
    pub fn save_restart_checkpoint(
        &self,
        next: &AttemptId,
        RestartCheckpoint { started, opened, failures }: RestartCheckpoint,
    ) -> io::Result<()> {
        let nanos = |time: Option<Timestamp>| time.map(|time| time.as_nanos().to_string()).unwrap_or_default();
        self.write_attempt_mark(CHECKPOINT_PREFIX, next, &format!("{failures}.{}.{}", nanos(opened), nanos(started)))?;
        let directory = self.restarts.join(next.alloc.to_string());
        [&directory, &self.restarts].into_iter().try_for_each(|directory| File::open(directory)?.sync_all())?;
        for entry in fs::read_dir(&directory)?.flatten() {
            let name = entry.file_name();
            let id =
                name.to_str().and_then(|name| parse_attempt(next.alloc, name.trim_start_matches(CHECKPOINT_PREFIX)));
            if id.is_some_and(|id| id.task == next.task && id.number < next.number) {
                ignore_error(ErrorKind::NotFound, fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    }

    pub fn restart_checkpoints(&self) -> Result<BTreeMap<AttemptId, RestartCheckpoint>, Error> {
        self.read_attempt_marks(CHECKPOINT_PREFIX, |word| {
            let mut parts = word.split('.');
            let time = |nanos: &str| nanos.parse().ok().map(Timestamp::from_nanos);
            let failures = parts.next()?.parse().ok()?;
            Some(RestartCheckpoint { failures, opened: time(parts.next()?), started: time(parts.next()?) })
        })
    }

    fn write_attempt_mark(
        &self,
        prefix: &str,
        AttemptId { alloc, task, number }: &AttemptId,
        word: &str,
    ) -> io::Result<()> {
        let directory = self.restarts.join(alloc.to_string());
        create_directory(&directory, 0o700)?;
        let made = symlink(format!("{FORMAT}.{word}"), directory.join(format!("{prefix}{number}.{task}")));
        ignore_error(ErrorKind::AlreadyExists, made)
    }

    fn read_attempt_marks<T>(
        &self,
        prefix: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<BTreeMap<AttemptId, T>, Error> {
        let mut marks = BTreeMap::new();
        for alloc in list_allocs(&self.restarts)? {
            let directory = self.restarts.join(alloc.to_string());
            for entry in fs::read_dir(&directory).map_err(Error::file("list", &directory))?.flatten() {
                let (word, name) = (read_mark(entry.path())?, entry.file_name());
                let id = name.to_str().and_then(|name| parse_attempt(alloc, name.strip_prefix(prefix)?));
                marks.extend(id.zip(parse(&word)));
            }
        }
        Ok(marks)
    }

    /// Removes all of an alloc's marks. The end mark goes last, so that a crash cannot make the alloc look unfinished.
    pub fn remove(&self, alloc: AllocId) -> io::Result<()> {
        let name = alloc.to_string();
        ignore_error(ErrorKind::NotFound, fs::remove_dir_all(self.restarts.join(&name)))?;
        ignore_error(ErrorKind::NotFound, fs::remove_file(self.provenances.join(&name)))?;
        ignore_error(ErrorKind::NotFound, fs::remove_file(self.end_marks.join(&name)))
    }
}

/// Parses `NUMBER.TASK`.
fn parse_attempt(alloc: AllocId, name: &str) -> Option<AttemptId> {
    let (number, task) = name.split_once('.')?;
    Some(AttemptId { alloc, task: task.into(), number: number.parse().ok()? })
}

/// Returns a mark's target without its version, or an empty string if it cannot be read. A newer version is an error.
pub(super) fn read_mark(path: PathBuf) -> Result<String, Error> {
    let target = fs::read_link(&path).unwrap_or_default();
    let (version, word) = target.to_str().and_then(|text| text.split_once('.')).unwrap_or_default();
    match version.parse().ok().filter(|&version| version > FORMAT) {
        Some(version) => Err(Error::NewerFormat { path, version }),
        None => Ok(word.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOC: AllocId = AllocId::from_u128(7);

    #[test]
    fn the_first_end_mark_wins_and_keeps_its_format() {
        let dir = tempfile::tempdir().unwrap();
        let marks = Marks::open(dir.path()).unwrap();
        marks.mark_end(ALLOC, Outcome::Failed).unwrap();
        marks.mark_end(ALLOC, Outcome::Stopped).unwrap();
        assert_eq!(marks.end_marks().unwrap(), [(ALLOC, Outcome::Failed)].into());
        let link = dir.path().join("seals/00000000-0000-0000-0000-000000000007");
        assert_eq!(fs::read_link(&link).unwrap(), Path::new("1.failed"));

        fs::remove_file(&link).unwrap();
        symlink("2.new", &link).unwrap();
        assert!(matches!(marks.end_marks(), Err(Error::NewerFormat { version: 2, .. })));
    }

    #[test]
    fn a_provenance_keeps_its_format_and_the_last_one_stands() {
        let dir = tempfile::tempdir().unwrap();
        let marks = Marks::open(dir.path()).unwrap();
        let stored = r#"1.{"epoch":"00000000-0000-0000-0000-000000000002","index":9,"forgotten":false,
            "group":{"job":"default/a.b","name":"web"}}"#;
        symlink(stored, dir.path().join(format!("provenances/{ALLOC}"))).unwrap();
        let found = marks.provenances().unwrap().remove(&ALLOC).unwrap();
        assert_eq!((found.index.0, found.group.job.id()), (9, "a.b"));

        let later = Provenance { forgotten: true, ..found };
        marks.save_provenance(ALLOC, &later).unwrap();
        assert_eq!(marks.provenances().unwrap(), [(ALLOC, later)].into());
        marks.remove(ALLOC).unwrap();
        assert!(marks.provenances().unwrap().is_empty());
    }

    #[test]
    fn a_restart_checkpoint_keeps_its_format_and_replaces_the_earlier_marks_of_its_task() {
        let dir = tempfile::tempdir().unwrap();
        let marks = Marks::open(dir.path()).unwrap();
        let id = |task: &str, number| AttemptId { alloc: ALLOC, task: task.into(), number };
        for attempt in [id("web", 31), id("web", 32), id("other", 0)] {
            marks.mark_restart(&attempt, RestartCause::Requested).unwrap();
        }
        let checkpoint = RestartCheckpoint { failures: 3, opened: Some(Timestamp::from_nanos(5)), started: None };
        for number in [16, 32] {
            marks.save_restart_checkpoint(&id("web", number), checkpoint).unwrap();
        }
        assert_eq!(marks.restart_checkpoints().unwrap(), [(id("web", 32), checkpoint)].into());
        assert!(marks.restarts().unwrap().into_keys().eq([id("other", 0), id("web", 32)]));
        let link = dir.path().join(format!("restarts/{ALLOC}/before-32.web"));
        assert_eq!(fs::read_link(link).unwrap(), Path::new("1.3.5."));
    }

    #[test]
    fn removal_takes_every_mark_and_can_be_repeated() {
        let dir = tempfile::tempdir().unwrap();
        let marks = Marks::open(dir.path()).unwrap();
        marks.mark_end(ALLOC, Outcome::Stopped).unwrap();
        marks.mark_restart(&AttemptId { alloc: ALLOC, task: "web".into(), number: 0 }, RestartCause::Fatal).unwrap();
        marks.remove(ALLOC).unwrap();
        marks.remove(ALLOC).unwrap();
        assert!(marks.end_marks().unwrap().is_empty() && marks.restarts().unwrap().is_empty());
    }
}
