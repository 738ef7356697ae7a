//! Folders that are kept in memory, so that secrets reach no disk.

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use rustix::mount::{MountFlags, UnmountFlags};
use rustix::thread::CapabilitySet;

use super::confined::Owner;
use super::folders::enter;

pub fn is_possible() -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

pub fn is_mounted(folder: &Path) -> bool {
    let device = |path: &Path| path.symlink_metadata().ok().map(|found| found.dev());
    device(folder).zip(folder.parent().and_then(device)).is_some_and(|(own, parents)| own != parents)
}

/// Puts a tmpfs on the folder, unless it has one, or has files that this would hide. No link is followed.
pub fn mount(folder: &Path, size_mb: Option<u64>, owner: Option<Owner>) -> io::Result<()> {
    if is_mounted(folder) {
        return Ok(());
    }
    let held = enter(folder)?;
    let target = format!("/proc/self/fd/{}", held.as_raw_fd());
    if fs::read_dir(&target)?.next().is_some() {
        return Ok(());
    }
    let size = size_mb.map(|mb| format!(",size={mb}m")).unwrap_or_default();
    let owner = owner.map(|(uid, gid)| format!(",uid={uid},gid={gid}")).unwrap_or_default();
    let options = CString::new(format!("mode=700{size}{owner}"))?;
    Ok(rustix::mount::mount("tmpfs", target, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options.as_c_str())?)
}

/// Unmounts `name` in each of the folders in `parent`.
pub fn unmount_each(parent: &Path, name: &str) -> io::Result<()> {
    let folders = fs::read_dir(parent).into_iter().flatten().flatten().map(|entry| entry.path().join(name));
    for folder in folders.filter(|folder| is_mounted(folder)) {
        rustix::mount::unmount(folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
    }
    Ok(())
}
