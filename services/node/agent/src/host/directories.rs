//! The allocs' directories, laid out as Nomad's, and their seals.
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

use orch_keeper::User;
use orch_model::alloc::Outcome;
use orch_model::{AllocId, Timestamp};
use orch_node_core::TaskDirs;
use orch_node_core::{AttemptId, DiskUse, Provenance, RestartCause, Tally};
use rustix::fs::{Mode, OFlags};
use serde_json::json;

use super::{memory, pins, privacy};
use crate::Error;

/// The directory in a staging directory that is kept in memory if the task's `secrets` is.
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
pub struct Directories {
    allocs: PathBuf,
    pins: PathBuf,
    provenances: PathBuf,
    seals: PathBuf,
    restarts: PathBuf,
    staging_dirs: PathBuf,
}

impl Directories {
    /// `data_dir` is an absolute path.
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let directories = Self {
            allocs: data_dir.join("allocs"),
            pins: data_dir.join("pins"),
            provenances: data_dir.join("provenances"),
            seals: data_dir.join("seals"),
            restarts: data_dir.join("restarts"),
            staging_dirs: data_dir.join("workshops"),
        };
        make(&directories.restarts, 0o700).map_err(Error::file("create", &directories.restarts))?;
        make(&directories.allocs, 0o711).map_err(Error::file("create", &directories.allocs))?;
        make(&directories.provenances, 0o700).map_err(Error::file("create", &directories.provenances))?;
        make(&directories.seals, 0o700).map_err(Error::file("create", &directories.seals))?;
        for directory in directories.list()?.into_iter().map(|alloc| directories.of_alloc(alloc)) {
            if let Err(error) = privacy::close_if_open(&directory) {
                tracing::warn!("other users of this host can still enter {}: {error}", directory.display());
            }
        }
        Ok(directories)
    }

    /// Where the allocs' directories are.
    pub fn allocs(&self) -> &Path {
        &self.allocs
    }

    pub fn of_alloc(&self, alloc: AllocId) -> PathBuf {
        self.allocs.join(alloc.to_string())
    }

    /// Where a task's artifacts and templates are recorded and prepared. Whoever needs it makes it.
    pub fn staging_dir(&self, alloc: AllocId, task: &str) -> PathBuf {
        self.staging_dirs.join(alloc.to_string()).join(task)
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
        let directory = self.restarts.join(next.alloc.to_string());
        [&directory, &self.restarts].into_iter().try_for_each(|directory| File::open(directory)?.sync_all())?;
        for entry in fs::read_dir(&directory)?.flatten() {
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
        let directory = self.restarts.join(alloc.to_string());
        make(&directory, 0o700)?;
        let made = symlink(format!("{SEAL_FORMAT}.{word}"), directory.join(format!("{prefix}{number}.{task}")));
        allow(ErrorKind::AlreadyExists, made)
    }

    fn marks<T>(&self, prefix: &str, parse: impl Fn(&str) -> Option<T>) -> Result<BTreeMap<AttemptId, T>, Error> {
        let mut marks = BTreeMap::new();
        for alloc in ids(&self.restarts)? {
            let directory = self.restarts.join(alloc.to_string());
            for entry in fs::read_dir(&directory).map_err(Error::file("list", &directory))?.flatten() {
                let (word, name) = (read_mark(entry.path())?, entry.file_name());
                let id = name.to_str().and_then(|name| marked(alloc, name.strip_prefix(prefix)?));
                marks.extend(id.zip(parse(&word)));
            }
        }
        Ok(marks)
    }

    /// Removes the secrets of an alloc that has no process left: its tasks' directories for them, and its staging directories.
    pub fn wipe(&self, alloc: AllocId) -> io::Result<()> {
        let released = pins::release_all(&self.pins.join(alloc.to_string()));
        let (wiped, staging_dirs) = (privacy::wipe(&self.of_alloc(alloc)), self.staging_dirs.join(alloc.to_string()));
        for staging_dir in fs::read_dir(&staging_dirs).into_iter().flatten() {
            privacy::empty(&staging_dir?.path().join(IN_MEMORY))?;
        }
        remove_tree(&staging_dirs).and(wiped).and(released)
    }

    /// Drops the alloc's pins, and what it has in memory.
    pub fn unmount(&self, alloc: AllocId) -> io::Result<()> {
        pins::release_all(&self.pins.join(alloc.to_string()))?;
        memory::unmount_each(&self.staging_dirs.join(alloc.to_string()), IN_MEMORY)?;
        memory::unmount_each(&self.of_alloc(alloc), "secrets")
    }

    /// Removes the alloc's staging directories and its directory, and then its seal.
    pub fn remove(&self, alloc: AllocId) -> io::Result<()> {
        self.unmount(alloc)?;
        allow(ErrorKind::NotFound, fs::remove_dir_all(self.staging_dirs.join(alloc.to_string())))?;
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

/// Makes what is missing. The task's own directory belongs to its user, who may have put links in it, so nothing in
/// there is changed by a call that follows one.
pub fn create_task_dirs(directories: &TaskDirs, user: Option<&User>) -> io::Result<()> {
    make(&directories.root, 0o700)?;
    // They can be there already, from a sticky disk or an earlier release.
    for directory in [&directories.shared, &directories.logs] {
        make(directory, 0o700).and_then(|()| set_mode(directory, 0o1777))?;
    }
    make(&directories.shared.join("data"), 0o777)?;
    make(&directories.shared.join("tmp"), 0o1777)?;
    let (tmp, private) = (directories.task.join("tmp"), directories.task.join("private"));
    let own = [
        (&directories.task, 0o755),
        (&directories.local, 0o755),
        (&tmp, 0o755),
        (&directories.secrets, 0o700),
        (&private, 0o700),
    ];
    for (directory, mode) in own {
        allow(ErrorKind::AlreadyExists, DirBuilder::new().mode(mode).create(directory))?;
        if let Some(user) = user {
            lchown(directory, Some(user.uid), Some(user.gid))?;
        }
    }
    Ok(())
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

/// Makes a directory with exactly this mode, whatever the umask. One that is there is left as it is.
///
/// One that is for its owner alone takes no descriptor.
pub(super) fn make(directory: &Path, mode: u32) -> io::Result<()> {
    let made = DirBuilder::new().mode(mode).create(directory);
    let widen = || set_mode(directory, mode).inspect_err(|_| drop(fs::remove_dir(directory)));
    allow(ErrorKind::AlreadyExists, made.and_then(|()| if mode == 0o700 { Ok(()) } else { widen() }))
}

/// A link that a task has put in the directory's place is not followed.
pub fn set_mode(directory: &Path, mode: u32) -> io::Result<()> {
    enter(directory)?.set_permissions(Permissions::from_mode(mode))
}

pub(super) fn enter(directory: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(directory, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
}

pub(super) fn remove_tree(directory: &Path) -> io::Result<()> {
    match allow(ErrorKind::NotFound, fs::remove_dir_all(directory)) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            make_removable(directory, 0).and_then(|()| fs::remove_dir_all(directory))
        }
        result => result,
    }
}

/// An agent that is not root cannot empty a directory that a task has made read-only.
fn make_removable(directory: &Path, depth: usize) -> io::Result<()> {
    const MAX_DEPTH: usize = 128;
    fs::set_permissions(directory, Permissions::from_mode(0o700))?;
    for entry in fs::read_dir(directory)? {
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

pub(super) fn ids(directory: &Path) -> Result<Vec<AllocId>, Error> {
    let names = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let names: Vec<_> = names.map_err(Error::file("list", directory))?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOC: AllocId = AllocId::from_u128(7);

    #[test]
    fn a_task_name_never_leads_out_of_its_directory() {
        for name in ["", ".", "..", "../x", "a/b", "alloc"] {
            assert!(TaskDirs::new("/allocs/a".into(), name).is_none(), "{name:?}");
        }
    }

    #[test]
    fn the_first_seal_stands_and_keeps_its_format() {
        let dir = tempfile::tempdir().unwrap();
        let directories = Directories::open(dir.path()).unwrap();
        directories.seal(ALLOC, Outcome::Failed).unwrap();
        directories.seal(ALLOC, Outcome::Stopped).unwrap();
        assert_eq!(directories.seals().unwrap(), [(ALLOC, Outcome::Failed)].into());
        let seal = dir.path().join("seals/00000000-0000-0000-0000-000000000007");
        assert_eq!(fs::read_link(&seal).unwrap(), Path::new("1.failed"));

        fs::remove_file(&seal).unwrap();
        symlink("2.new", &seal).unwrap();
        assert!(matches!(directories.seals(), Err(Error::NewerFormat { version: 2, .. })));
    }

    #[test]
    fn a_provenance_keeps_its_format_and_the_last_one_stands() {
        let dir = tempfile::tempdir().unwrap();
        let directories = Directories::open(dir.path()).unwrap();
        let stored = r#"1.{"epoch":"00000000-0000-0000-0000-000000000002","index":9,"forgotten":false,
            "group":{"job":"default/a.b","name":"web"}}"#;
        symlink(stored, dir.path().join(format!("provenances/{ALLOC}"))).unwrap();
        let found = directories.provenances().unwrap().remove(&ALLOC).unwrap();
        assert_eq!((found.index.0, found.group.job.id()), (9, "a.b"));

        let later = Provenance { forgotten: true, ..found };
        directories.note(ALLOC, &later).unwrap();
        assert_eq!(directories.provenances().unwrap(), [(ALLOC, later)].into());
        directories.remove(ALLOC).unwrap();
        assert!(directories.provenances().unwrap().is_empty());
    }

    #[test]
    fn a_tally_keeps_its_format_and_replaces_what_its_task_had_before() {
        let dir = tempfile::tempdir().unwrap();
        let directories = Directories::open(dir.path()).unwrap();
        let id = |task: &str, number| AttemptId { alloc: ALLOC, task: task.into(), number };
        for attempt in [id("web", 31), id("web", 32), id("other", 0)] {
            directories.mark_restart(&attempt, RestartCause::Requested).unwrap();
        }
        let tally = Tally { failures: 3, opened: Some(Timestamp::from_nanos(5)), started: None };
        [16, 32].into_iter().for_each(|number| directories.tally(&id("web", number), tally).unwrap());
        assert_eq!(directories.tallies().unwrap(), [(id("web", 32), tally)].into());
        assert!(directories.restarts().unwrap().into_keys().eq([id("other", 0), id("web", 32)]));
        let link = dir.path().join(format!("restarts/{ALLOC}/before-32.web"));
        assert_eq!(fs::read_link(link).unwrap(), Path::new("1.3.5."));
    }

    #[test]
    fn removal_takes_all_of_an_alloc_and_follows_no_link() {
        let (dir, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("kept"), "").unwrap();
        let directories = Directories::open(dir.path()).unwrap();
        let task = TaskDirs::new(directories.of_alloc(ALLOC), "web").unwrap();
        create_task_dirs(&task, None).unwrap();
        symlink(outside.path(), task.local.join("link")).unwrap();
        fs::set_permissions(&task.local, Permissions::from_mode(0o500)).unwrap();
        directories.seal(ALLOC, Outcome::Stopped).unwrap();
        assert_eq!(directories.list().unwrap(), [ALLOC]);

        directories.remove(ALLOC).unwrap();
        directories.remove(ALLOC).unwrap();
        assert!(directories.list().unwrap().is_empty() && directories.seals().unwrap().is_empty());
        assert!(outside.path().join("kept").exists());
    }
}
