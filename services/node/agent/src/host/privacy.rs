//! Keeps the host's other users out of an alloc's directory, and wipes its secrets.
//!
//! Only the permissions of the alloc's directory itself keep them out. What is inside keeps the modes that tasks need
//! in order to share files.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;
use rustix::io::Errno;

use super::confined::Owner;
use super::fs_util::{ignore_error, open_directory, remove_tree};
use super::memory;

/// The directories of a task that are emptied when its alloc ends.
const SECRET_DIRECTORIES: [&str; 2] = ["secrets", "private"];
/// The mount points that a sandbox creates in its task's directory. A task directory that has all of them belongs to a
/// sandboxed task.
const MOUNT_POINTS: [&str; 4] = ["alloc", "dev", "proc", "sys"];

/// Lets only the agent and these users into the directory. A sandboxed task or a container needs no access, because
/// root mounts its directories for it.
pub fn admit_only(directory: &Path, mut users: Vec<Owner>) -> io::Result<()> {
    users.retain(|&(uid, _)| uid != 0 && uid != rustix::process::geteuid().as_raw());
    users.sort_unstable();
    users.dedup_by_key(|&mut (uid, _)| uid);
    let directory = open_directory(directory)?;
    let Some(&(_, group)) = users.first() else { return directory.set_permissions(Permissions::from_mode(0o700)) };
    match rustix::fs::fsetxattr(&directory, "system.posix_acl_access", &access_list(&users), XattrFlags::empty()) {
        Err(Errno::OPNOTSUPP) if users.iter().all(|&(_, gid)| gid == group) => fchown(&directory, None, Some(group))
            .and_then(|()| directory.set_permissions(Permissions::from_mode(0o750))),
        Err(Errno::OPNOTSUPP) => Err(io::Error::other(
            "its raw_exec tasks run as users of several groups, which needs ACLs on the data directory's file system",
        )),
        result => Ok(result?),
    }
}

/// A POSIX ACL as Linux takes it: a version, and then a tag, the rights and an id for each entry.
fn access_list(users: &[Owner]) -> Vec<u8> {
    const VERSION: u32 = 2;
    const NO_ID: u32 = u32::MAX;
    let [owner, user, group, mask, others]: [u16; 5] = [0x01, 0x02, 0x04, 0x10, 0x20];
    let named = users.iter().map(|&(uid, _)| (user, 0o5_u16, uid));
    let rest = [(group, 0, NO_ID), (mask, 0o5, NO_ID), (others, 0, NO_ID)];
    let entries = [(owner, 0o7, NO_ID)].into_iter().chain(named).chain(rest);
    let bytes = entries
        .flat_map(|(tag, rights, id)| [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    VERSION.to_le_bytes().into_iter().chain(bytes).collect()
}

/// Restricts an alloc's directory that an earlier release left open to all. Its tasks may be running, so the owners of
/// their directories are still let in.
pub fn restrict_if_world_accessible(alloc: &Path) -> io::Result<()> {
    if alloc.symlink_metadata()?.mode() & 0o007 == 0 {
        return Ok(());
    }
    let on_host =
        task_dirs(alloc)?.into_iter().filter(|task| !MOUNT_POINTS.iter().all(|name| task.join(name).is_dir()));
    admit_only(
        alloc,
        on_host.filter_map(|task| task.metadata().ok()).map(|metadata| (metadata.uid(), metadata.gid())).collect(),
    )
}

/// Empties the secret directories of an alloc that has no process left, and closes its directory to all but the agent.
pub fn wipe(alloc: &Path) -> io::Result<()> {
    let Some(tasks) = alloc.exists().then(|| task_dirs(alloc)).transpose()? else { return Ok(()) };
    let directories = tasks.iter().flat_map(|task| SECRET_DIRECTORIES.map(|name| task.join(name)));
    // A failure on one directory does not keep the others from being wiped.
    directories.map(|directory| empty_and_unmount(&directory)).fold(admit_only(alloc, Vec::new()), Result::and)
}

/// Empties a directory and unmounts it. The files go first, because another mount namespace may hold a copy of the
/// mount.
pub fn empty_and_unmount(directory: &Path) -> io::Result<()> {
    let Ok(found) = directory.symlink_metadata() else { return Ok(()) };
    if !found.is_dir() {
        return fs::remove_file(directory);
    }
    // A task may have removed its own permissions on the directory.
    if found.mode() & 0o700 != 0o700 {
        fs::set_permissions(directory, Permissions::from_mode(0o700))?;
    }
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        } else {
            ignore_error(ErrorKind::NotFound, fs::remove_file(entry.path()))?;
        }
    }
    memory::unmount(directory)
}

fn task_dirs(alloc: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(alloc)?.collect::<io::Result<Vec<_>>>()?.into_iter();
    let tasks =
        entries.filter(|entry| entry.file_name() != "alloc" && entry.file_type().is_ok_and(|kind| kind.is_dir()));
    Ok(tasks.map(|entry| entry.path()).collect())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use orch_node_core::TaskDirs;

    use super::*;

    #[test]
    fn a_wipe_takes_only_secrets_and_follows_no_link() {
        let dir = tempfile::tempdir().unwrap();
        let [web, hostile] = ["web", "hostile"].map(|task| TaskDirs::new(dir.path().join("alloc"), task).unwrap());
        crate::host::directories::create_task_dirs(&web, None)
            .and_then(|()| crate::host::directories::create_task_dirs(&hostile, None))
            .unwrap();
        fs::create_dir(web.secrets.join("inner")).unwrap();
        for file in [web.secrets.join("inner/key"), web.task.join("private/key"), web.local.join("kept")] {
            fs::write(file, "text").unwrap();
        }
        fs::set_permissions(web.secrets.join("inner"), Permissions::from_mode(0o500)).unwrap();
        fs::remove_dir(&hostile.secrets).and_then(|()| symlink(&web.local, &hostile.secrets)).unwrap();
        symlink(&web.local, web.secrets.join("link")).unwrap();

        wipe(&dir.path().join("alloc")).unwrap();
        let count = |directory: &Path| fs::read_dir(directory).unwrap().count();
        assert_eq!([count(&web.secrets), count(&web.task.join("private")), count(&web.local)], [0, 0, 1]);
    }
}
