//! The allocs' directories, laid out as Nomad's, and the directories that the agent keeps beside them for each task.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::{Path, PathBuf};

use orch_keeper::User;
use orch_model::AllocId;
use orch_node_core::{DiskUse, TaskDirs};

use super::fs_util::{create_directory, ignore_error, list_allocs, remove_tree, set_mode};
use super::{memory, pins, privacy};
use crate::Error;

/// The name of a subdirectory of a task's staging directory. If the task's `secrets` is a tmpfs, this is one too, and
/// holds the agent's own copies of the task's secrets.
pub const IN_MEMORY: &str = "memory";

#[derive(Debug, Clone)]
pub struct Directories {
    allocs: PathBuf,
    pins: PathBuf,

    staging_dirs: PathBuf,
}

impl Directories {
    /// `data_dir` is an absolute path.
    pub fn open(data_dir: &Path) -> Result<Self, Error> {
        let directories = Self {
            allocs: data_dir.join("allocs"),
            pins: data_dir.join("pins"),
            staging_dirs: data_dir.join("workshops"),
        };
        create_directory(&directories.allocs, 0o711).map_err(Error::file("create", &directories.allocs))?;
        for directory in directories.list()?.into_iter().map(|alloc| directories.of_alloc(alloc)) {
            if let Err(error) = privacy::restrict_if_world_accessible(&directory) {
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

    /// Where a task's artifacts and templates are prepared and recorded. The first hook that needs it creates it.
    pub fn staging_dir(&self, alloc: AllocId, task: &str) -> PathBuf {
        self.staging_dirs.join(alloc.to_string()).join(task)
    }

    /// Where the sources of a container's binds are [pinned](pins).
    pub fn pins(&self, alloc: AllocId, task: &str) -> PathBuf {
        self.pins.join(alloc.to_string()).join(task)
    }

    pub fn list(&self) -> Result<Vec<AllocId>, Error> {
        list_allocs(&self.allocs)
    }

    /// Removes the secrets of an alloc that has no process left: its tasks' `secrets` and `private`, and its staging
    /// directories.
    pub fn wipe_secrets(&self, alloc: AllocId) -> io::Result<()> {
        let released = pins::release_all(&self.pins.join(alloc.to_string()));
        let wiped = privacy::wipe(&self.of_alloc(alloc));
        let staging_dirs = self.staging_dirs.join(alloc.to_string());
        for staging_dir in fs::read_dir(&staging_dirs).into_iter().flatten() {
            privacy::empty_and_unmount(&staging_dir?.path().join(IN_MEMORY))?;
        }
        remove_tree(&staging_dirs).and(wiped).and(released)
    }

    /// Unmounts the alloc's pins and its tmpfs mounts.
    pub fn unmount(&self, alloc: AllocId) -> io::Result<()> {
        pins::release_all(&self.pins.join(alloc.to_string()))?;
        memory::unmount_each(&self.staging_dirs.join(alloc.to_string()), IN_MEMORY)?;
        memory::unmount_each(&self.of_alloc(alloc), "secrets")
    }

    /// Removes the alloc's directory and its staging directories.
    pub fn remove(&self, alloc: AllocId) -> io::Result<()> {
        self.unmount(alloc)?;
        ignore_error(ErrorKind::NotFound, fs::remove_dir_all(self.staging_dirs.join(alloc.to_string())))?;
        remove_tree(&self.of_alloc(alloc))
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

/// Creates whichever of a task's directories are missing. The task's own directory belongs to its user, who may have
/// put links in it, so nothing in there is changed by a call that follows links.
pub fn create_task_dirs(directories: &TaskDirs, user: Option<&User>) -> io::Result<()> {
    create_directory(&directories.root, 0o700)?;
    // These two can exist already with another mode, from a sticky disk or an earlier release.
    for directory in [&directories.shared, &directories.logs] {
        create_directory(directory, 0o700).and_then(|()| set_mode(directory, 0o1777))?;
    }
    create_directory(&directories.shared.join("data"), 0o777)?;
    create_directory(&directories.shared.join("tmp"), 0o1777)?;
    let (tmp, private) = (directories.task.join("tmp"), directories.task.join("private"));
    let own = [
        (&directories.task, 0o755),
        (&directories.local, 0o755),
        (&tmp, 0o755),
        (&directories.secrets, 0o700),
        (&private, 0o700),
    ];
    for (directory, mode) in own {
        ignore_error(ErrorKind::AlreadyExists, DirBuilder::new().mode(mode).create(directory))?;
        if let Some(user) = user {
            lchown(directory, Some(user.uid), Some(user.gid))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    const ALLOC: AllocId = AllocId::from_u128(7);

    #[test]
    fn a_task_name_never_leads_out_of_its_directory() {
        for name in ["", ".", "..", "../x", "a/b", "alloc"] {
            assert!(TaskDirs::new("/allocs/a".into(), name).is_none(), "{name:?}");
        }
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

        assert_eq!(directories.list().unwrap(), [ALLOC]);

        directories.remove(ALLOC).unwrap();
        directories.remove(ALLOC).unwrap();
        assert!(directories.list().unwrap().is_empty());
        assert!(outside.path().join("kept").exists());
    }
}
