//! The allocs' folders, laid out as Nomad's, and their seals.
//!
//! A seal is a symbolic link, `seals/ALLOC`, whose target is a format version and an outcome. A link is made in one
//! step, and takes neither a descriptor nor a block of the disk. The mark of a restart, `restarts/ALLOC/NUMBER.TASK`,
//! is such a link too, with a cause in place of the outcome. So is a tally, `restarts/ALLOC/before-NUMBER.TASK`, whose
//! target goes on `FAILURES.OPENED.STARTED`, with each time in nanoseconds or left out. The target of
//! `provenances/ALLOC` goes on with a [`Provenance`] in JSON.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use orch_events::alloc::Outcome;
use orch_events::{AllocId, Timestamp};
use orch_keeper::User;
use rustix::fs::{Mode, OFlags};
use serde_json::json;

use super::{memory, pins, privacy};
use crate::Error;
use crate::core::{AttemptId, DiskUse, Provenance, RestartCause, Tally};

/// The folder in a workshop that is kept in memory if the task's `secrets` is.
pub const IN_MEMORY: &str = "memory";

const SEAL_FORMAT: u32 = 1;
const TALLY_PREFIX: &str = "before-";
const OUTCOMES: [(Outcome, &str); 3] =
    [(Outcome::Stopped, "stopped"), (Outcome::Failed, "failed"), (Outcome::Complete, "complete")];
const CAUSES: [(RestartCause, &str); 4] = [
    (RestartCause::Requested, "requested"),
    (RestartCause::AllTasks, "all-tasks"),
    (RestartCause::Unhealthy, "unhealthy"),
    (RestartCause::Fatal, "fatal"),
];

#[derive(Debug, Clone)]
pub struct Folders {
    allocs: PathBuf,
    pins: PathBuf,
    provenances: PathBuf,
    seals: PathBuf,
    restarts: PathBuf,
    workshops: PathBuf,
}

/// The folders that one task sees.
#[derive(Debug, Clone)]
pub struct TaskFolders {
    root: PathBuf,
    pub shared: PathBuf,
    pub logs: PathBuf,
    pub task: PathBuf,
    pub local: PathBuf,
    pub secrets: PathBuf,
}

impl Folders {
    /// `data_dir` is an absolute path.
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let folders = Self {
            allocs: data_dir.join("allocs"),
            pins: data_dir.join("pins"),
            provenances: data_dir.join("provenances"),
            seals: data_dir.join("seals"),
            restarts: data_dir.join("restarts"),
            workshops: data_dir.join("workshops"),
        };
        make(&folders.restarts, 0o700).map_err(Error::file("create", &folders.restarts))?;
        make(&folders.allocs, 0o711).map_err(Error::file("create", &folders.allocs))?;
        make(&folders.provenances, 0o700).map_err(Error::file("create", &folders.provenances))?;
        make(&folders.seals, 0o700).map_err(Error::file("create", &folders.seals))?;
        for folder in folders.list()?.into_iter().map(|alloc| folders.of_alloc(alloc)) {
            if let Err(error) = privacy::close_if_open(&folder) {
                tracing::warn!("other users of this host can still enter {}: {error}", folder.display());
            }
        }
        Ok(folders)
    }

    /// Where the allocs' folders are.
    pub fn allocs(&self) -> &Path {
        &self.allocs
    }

    pub fn of_alloc(&self, alloc: AllocId) -> PathBuf {
        self.allocs.join(alloc.to_string())
    }

    /// Where a task's artifacts and templates are recorded and prepared. Whoever needs it makes it.
    pub fn workshop(&self, alloc: AllocId, task: &str) -> PathBuf {
        self.workshops.join(alloc.to_string()).join(task)
    }

    /// Where the sources of a container's binds are [pinned](pins).
    pub fn pins(&self, alloc: AllocId, task: &str) -> PathBuf {
        self.pins.join(alloc.to_string()).join(task)
    }

    pub fn list(&self) -> Result<Vec<AllocId>, Error> {
        ids(&self.allocs)
    }

    /// It need not outlast a loss of power: the alloc's processes would not either.
    pub fn note(&self, alloc: AllocId, provenance: &Provenance) -> io::Result<()> {
        let (target, link) = (format!("{SEAL_FORMAT}.{}", json!(provenance)), self.provenances.join(alloc.to_string()));
        match symlink(&target, &link) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let draft = self.provenances.join("draft");
                allow(ErrorKind::NotFound, fs::remove_file(&draft))?;
                symlink(target, &draft).and_then(|()| fs::rename(draft, link))
            }
            made => made,
        }
    }

    pub fn provenances(&self) -> Result<BTreeMap<AllocId, Provenance>, Error> {
        let mut found = BTreeMap::new();
        for alloc in ids(&self.provenances)? {
            let note = read_mark(self.provenances.join(alloc.to_string()))?;
            found.extend(serde_json::from_str(&note).ok().map(|provenance| (alloc, provenance)));
        }
        Ok(found)
    }

    pub fn seal(&self, alloc: AllocId, outcome: Outcome) -> io::Result<()> {
        let word = OUTCOMES.iter().find(|(known, _)| *known == outcome).map_or("stopped", |(_, word)| word);
        allow(ErrorKind::AlreadyExists, symlink(format!("{SEAL_FORMAT}.{word}"), self.seals.join(alloc.to_string())))
    }

    /// Makes the seals outlast a loss of power.
    pub fn sync_seals(&self) -> io::Result<()> {
        File::open(&self.seals)?.sync_all()
    }

    /// A seal that cannot be understood still says that its alloc is not to run again.
    pub fn seals(&self) -> Result<BTreeMap<AllocId, Outcome>, Error> {
        let read = |alloc: AllocId| {
            let word = read_mark(self.seals.join(alloc.to_string()))?;
            Ok((alloc, OUTCOMES.iter().find(|(_, known)| *known == word).map_or(Outcome::Stopped, |found| found.0)))
        };
        ids(&self.seals)?.into_iter().map(read).collect()
    }

    /// It need not outlast a loss of power: the attempt would not either.
    pub fn mark_restart(&self, attempt: &AttemptId, cause: RestartCause) -> io::Result<()> {
        self.mark("", attempt, CAUSES.iter().find(|(known, _)| *known == cause).map_or("", |(_, word)| word))
    }

    pub fn restarts(&self) -> Result<BTreeMap<AttemptId, RestartCause>, Error> {
        self.marks("", |word| CAUSES.iter().find(|(_, known)| *known == word).map(|&(cause, _)| cause))
    }

    /// Makes it outlast a loss of power, and then removes the marks and tallies that it stands for.
    pub fn tally(&self, next: &AttemptId, Tally { started, opened, failures }: Tally) -> io::Result<()> {
        let nanos = |time: Option<Timestamp>| time.map(|time| time.as_nanos().to_string()).unwrap_or_default();
        self.mark(TALLY_PREFIX, next, &format!("{failures}.{}.{}", nanos(opened), nanos(started)))?;
        let folder = self.restarts.join(next.alloc.to_string());
        [&folder, &self.restarts].into_iter().try_for_each(|folder| File::open(folder)?.sync_all())?;
        for entry in fs::read_dir(&folder)?.flatten() {
            let name = entry.file_name();
            let id = name.to_str().and_then(|name| marked(next.alloc, name.trim_start_matches(TALLY_PREFIX)));
            if id.is_some_and(|id| id.task == next.task && id.number < next.number) {
                allow(ErrorKind::NotFound, fs::remove_file(entry.path()))?;
            }
        }
        Ok(())
    }

    pub fn tallies(&self) -> Result<BTreeMap<AttemptId, Tally>, Error> {
        self.marks(TALLY_PREFIX, |word| {
            let (mut parts, time) = (word.split('.'), |nanos: &str| nanos.parse().ok().map(Timestamp::from_nanos));
            let failures = parts.next()?.parse().ok()?;
            Some(Tally { failures, opened: time(parts.next()?), started: time(parts.next()?) })
        })
    }

    fn mark(&self, prefix: &str, AttemptId { alloc, task, number }: &AttemptId, word: &str) -> io::Result<()> {
        let folder = self.restarts.join(alloc.to_string());
        make(&folder, 0o700)?;
        let made = symlink(format!("{SEAL_FORMAT}.{word}"), folder.join(format!("{prefix}{number}.{task}")));
        allow(ErrorKind::AlreadyExists, made)
    }

    fn marks<T>(&self, prefix: &str, parse: impl Fn(&str) -> Option<T>) -> Result<BTreeMap<AttemptId, T>, Error> {
        let mut marks = BTreeMap::new();
        for alloc in ids(&self.restarts)? {
            let folder = self.restarts.join(alloc.to_string());
            for entry in fs::read_dir(&folder).map_err(Error::file("list", &folder))?.flatten() {
                let (word, name) = (read_mark(entry.path())?, entry.file_name());
                let id = name.to_str().and_then(|name| marked(alloc, name.strip_prefix(prefix)?));
                marks.extend(id.zip(parse(&word)));
            }
        }
        Ok(marks)
    }

    /// Removes the secrets of an alloc that has no process left: its tasks' folders for them, and its workshops.
    pub fn wipe(&self, alloc: AllocId) -> io::Result<()> {
        let released = pins::release_all(&self.pins.join(alloc.to_string()));
        let (wiped, workshops) = (privacy::wipe(&self.of_alloc(alloc)), self.workshops.join(alloc.to_string()));
        for workshop in fs::read_dir(&workshops).into_iter().flatten() {
            privacy::empty(&workshop?.path().join(IN_MEMORY))?;
        }
        remove_tree(&workshops).and(wiped).and(released)
    }

    /// Drops the alloc's pins, and what it has in memory.
    pub fn unmount(&self, alloc: AllocId) -> io::Result<()> {
        pins::release_all(&self.pins.join(alloc.to_string()))?;
        memory::unmount_each(&self.workshops.join(alloc.to_string()), IN_MEMORY)?;
        memory::unmount_each(&self.of_alloc(alloc), "secrets")
    }

    /// Removes the alloc's workshops and its folder, and then its seal.
    pub fn remove(&self, alloc: AllocId) -> io::Result<()> {
        self.unmount(alloc)?;
        allow(ErrorKind::NotFound, fs::remove_dir_all(self.workshops.join(alloc.to_string())))?;
        remove_tree(&self.of_alloc(alloc))?;
        allow(ErrorKind::NotFound, fs::remove_dir_all(self.restarts.join(alloc.to_string())))?;
        allow(ErrorKind::NotFound, fs::remove_file(self.provenances.join(alloc.to_string())))?;
        allow(ErrorKind::NotFound, fs::remove_file(self.seals.join(alloc.to_string())))
    }

    pub fn disk_use(&self) -> io::Result<DiskUse> {
        let stat = rustix::fs::statvfs(&self.allocs)?;
        let percent = |used: u64, free: u64| {
            (u128::from(used) * 100).checked_div(u128::from(used) + u128::from(free)).unwrap_or(0) as u8
        };
        let has_inodes = stat.f_files == 0 || stat.f_ffree > 0;
        Ok(DiskUse {
            free_mb: Some(if has_inodes { stat.f_bavail.saturating_mul(stat.f_frsize) >> 20 } else { 0 }),
            bytes_percent: percent(stat.f_blocks.saturating_sub(stat.f_bfree), stat.f_bavail),
            inodes_percent: percent(stat.f_files.saturating_sub(stat.f_ffree), stat.f_ffree),
        })
    }
}

impl TaskFolders {
    /// `None` when the task's name cannot be that of a folder of its own.
    pub fn new(root: PathBuf, task: &str) -> Option<Self> {
        if matches!(task, "" | "." | ".." | "alloc") || task.contains(['/', '\0']) {
            return None;
        }
        let (shared, task) = (root.join("alloc"), root.join(task));
        let (logs, local, secrets) = (shared.join("logs"), task.join("local"), task.join("secrets"));
        Some(Self { root, shared, logs, task, local, secrets })
    }

    /// The folders as a task with a root of its own sees them.
    pub fn as_mounted() -> Self {
        let [root, shared, logs, task, local, secrets] =
            ["/", "/alloc", "/alloc/logs", "/", "/local", "/secrets"].map(PathBuf::from);
        Self { root, shared, logs, task, local, secrets }
    }

    /// Makes what is missing. The task's own folder belongs to its user, who may have put links in it, so nothing in
    /// there is changed by a call that follows one.
    pub fn create(&self, user: Option<&User>) -> io::Result<()> {
        make(&self.root, 0o700)?;
        // They can be there already, from a sticky disk or an earlier release.
        for folder in [&self.shared, &self.logs] {
            make(folder, 0o700).and_then(|()| set_mode(folder, 0o1777))?;
        }
        make(&self.shared.join("data"), 0o777)?;
        make(&self.shared.join("tmp"), 0o1777)?;
        let (tmp, private) = (self.task.join("tmp"), self.task.join("private"));
        let own = [(&self.task, 0o755), (&self.local, 0o755), (&tmp, 0o755), (&self.secrets, 0o700), (&private, 0o700)];
        for (folder, mode) in own {
            allow(ErrorKind::AlreadyExists, DirBuilder::new().mode(mode).create(folder))?;
            if let Some(user) = user {
                lchown(folder, Some(user.uid), Some(user.gid))?;
            }
        }
        Ok(())
    }
}

/// Reads `NUMBER.TASK`.
fn marked(alloc: AllocId, name: &str) -> Option<AttemptId> {
    let (number, task) = name.split_once('.')?;
    Some(AttemptId { alloc, task: task.into(), number: number.parse().ok()? })
}

/// The word in a seal or a mark.
pub(super) fn read_mark(path: PathBuf) -> Result<String, Error> {
    let target = fs::read_link(&path).unwrap_or_default();
    let (version, word) = target.to_str().and_then(|text| text.split_once('.')).unwrap_or_default();
    match version.parse().ok().filter(|&version| version > SEAL_FORMAT) {
        Some(version) => Err(Error::NewerFormat { path, version }),
        None => Ok(word.to_owned()),
    }
}

/// Makes a folder with exactly this mode, whatever the umask. One that is there is left as it is.
///
/// One that is for its owner alone takes no descriptor.
pub(super) fn make(folder: &Path, mode: u32) -> io::Result<()> {
    let made = DirBuilder::new().mode(mode).create(folder);
    let widen = || set_mode(folder, mode).inspect_err(|_| drop(fs::remove_dir(folder)));
    allow(ErrorKind::AlreadyExists, made.and_then(|()| if mode == 0o700 { Ok(()) } else { widen() }))
}

/// A link that a task has put in the folder's place is not followed.
pub fn set_mode(folder: &Path, mode: u32) -> io::Result<()> {
    enter(folder)?.set_permissions(Permissions::from_mode(mode))
}

pub(super) fn enter(folder: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
}

pub(super) fn remove_tree(folder: &Path) -> io::Result<()> {
    match allow(ErrorKind::NotFound, fs::remove_dir_all(folder)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            make_removable(folder, 0).and_then(|()| fs::remove_dir_all(folder))
        }
        result => result,
    }
}

/// An agent that is not root cannot empty a folder that a task has made read-only.
fn make_removable(folder: &Path, depth: usize) -> io::Result<()> {
    const MAX_DEPTH: usize = 128;
    fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if depth < MAX_DEPTH && entry.file_type()?.is_dir() {
            make_removable(&entry.path(), depth + 1)?;
        }
    }
    Ok(())
}

pub(super) fn allow(kind: ErrorKind, result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == kind { Ok(()) } else { Err(error) })
}

pub(super) fn ids(folder: &Path) -> Result<Vec<AllocId>, Error> {
    let names = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let names: Vec<_> = names.map_err(Error::file("list", folder))?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOC: AllocId = AllocId::from_u128(7);

    #[test]
    fn a_task_name_never_leads_out_of_its_folder() {
        for name in ["", ".", "..", "../x", "a/b", "alloc"] {
            assert!(TaskFolders::new("/allocs/a".into(), name).is_none(), "{name:?}");
        }
    }

    #[test]
    fn the_first_seal_stands_and_keeps_its_format() {
        let dir = tempfile::tempdir().unwrap();
        let folders = Folders::open(dir.path()).unwrap();
        folders.seal(ALLOC, Outcome::Failed).unwrap();
        folders.seal(ALLOC, Outcome::Stopped).unwrap();
        assert_eq!(folders.seals().unwrap(), [(ALLOC, Outcome::Failed)].into());
        let seal = dir.path().join("seals/00000000-0000-0000-0000-000000000007");
        assert_eq!(fs::read_link(&seal).unwrap(), Path::new("1.failed"));

        fs::remove_file(&seal).unwrap();
        symlink("2.new", &seal).unwrap();
        assert!(matches!(folders.seals(), Err(Error::NewerFormat { version: 2, .. })));
    }

    #[test]
    fn a_provenance_keeps_its_format_and_the_last_one_stands() {
        let dir = tempfile::tempdir().unwrap();
        let folders = Folders::open(dir.path()).unwrap();
        let stored = r#"1.{"epoch":"00000000-0000-0000-0000-000000000002","index":9,"forgotten":false,
            "group":{"job":"default/a.b","name":"web"}}"#;
        symlink(stored, dir.path().join(format!("provenances/{ALLOC}"))).unwrap();
        let found = folders.provenances().unwrap().remove(&ALLOC).unwrap();
        assert_eq!((found.index.0, found.group.job.id()), (9, "a.b"));

        let later = Provenance { forgotten: true, ..found };
        folders.note(ALLOC, &later).unwrap();
        assert_eq!(folders.provenances().unwrap(), [(ALLOC, later)].into());
        folders.remove(ALLOC).unwrap();
        assert!(folders.provenances().unwrap().is_empty());
    }

    #[test]
    fn a_tally_keeps_its_format_and_replaces_what_its_task_had_before() {
        let dir = tempfile::tempdir().unwrap();
        let folders = Folders::open(dir.path()).unwrap();
        let id = |task: &str, number| AttemptId { alloc: ALLOC, task: task.into(), number };
        for attempt in [id("web", 31), id("web", 32), id("other", 0)] {
            folders.mark_restart(&attempt, RestartCause::Requested).unwrap();
        }
        let tally = Tally { failures: 3, opened: Some(Timestamp::from_nanos(5)), started: None };
        [16, 32].into_iter().for_each(|number| folders.tally(&id("web", number), tally).unwrap());
        assert_eq!(folders.tallies().unwrap(), [(id("web", 32), tally)].into());
        assert!(folders.restarts().unwrap().into_keys().eq([id("other", 0), id("web", 32)]));
        let link = dir.path().join(format!("restarts/{ALLOC}/before-32.web"));
        assert_eq!(fs::read_link(link).unwrap(), Path::new("1.3.5."));
    }

    #[test]
    fn removal_takes_all_of_an_alloc_and_follows_no_link() {
        let (dir, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("kept"), "").unwrap();
        let folders = Folders::open(dir.path()).unwrap();
        let task = TaskFolders::new(folders.of_alloc(ALLOC), "web").unwrap();
        task.create(None).unwrap();
        symlink(outside.path(), task.local.join("link")).unwrap();
        fs::set_permissions(&task.local, Permissions::from_mode(0o500)).unwrap();
        folders.seal(ALLOC, Outcome::Stopped).unwrap();
        assert_eq!(folders.list().unwrap(), [ALLOC]);

        folders.remove(ALLOC).unwrap();
        folders.remove(ALLOC).unwrap();
        assert!(folders.list().unwrap().is_empty() && folders.seals().unwrap().is_empty());
        assert!(outside.path().join("kept").exists());
    }
}
