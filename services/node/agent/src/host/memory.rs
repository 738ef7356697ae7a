//! Mounts a tmpfs on the directories that hold secrets, so that the secrets never reach a disk.

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{fs, io};

use rustix::mount::{MountFlags, UnmountFlags};
use rustix::thread::CapabilitySet;

use super::confined::Owner;
use super::fs_util::{ignore_error, open_directory};

/// How large a task's `secrets` may grow unless the operator says otherwise. Only what it holds takes memory.
const DEFAULT_MB: u64 = 64;

/// Where a node keeps its tasks' secrets.
pub enum SecretsStorage {
    Disk,
    /// On a tmpfs of this many MB, which the operator has asked for. A failure to mount it is an error.
    Memory(u64),
    /// On a tmpfs if one can be mounted for the task, and otherwise on disk. This is the default.
    Preferred,
}

/// Finds out whether the Docker engine sees the agent's mounts.
pub struct EngineMounts {
    socket: PathBuf,
    sees_agent_mounts: OnceLock<bool>,
}

impl EngineMounts {
    pub fn new(socket: &Path) -> Self {
        Self { socket: socket.into(), sees_agent_mounts: OnceLock::new() }
    }

    /// Whether the agent may mount, and the engine shares its mount namespace, so that a container would see what the
    /// agent mounts. The result is cached once the engine has been reached.
    pub fn sees_agent_mounts(&self) -> bool {
        let ask =
            || shares_mount_namespace(&self.socket).is_ok_and(|seen| *self.sees_agent_mounts.get_or_init(|| seen));
        can_mount() && self.sees_agent_mounts.get().copied().unwrap_or_else(ask)
    }
}

impl SecretsStorage {
    /// `secrets_mb` is the flag `--secrets-mb`.
    pub fn choose(secrets_mb: Option<u64>) -> Result<Self, &'static str> {
        match (secrets_mb, can_mount()) {
            (Some(0), _) | (None, false) => Ok(Self::Disk),
            (Some(size_mb), true) => Ok(Self::Memory(size_mb)),
            (Some(_), false) => Err("--secrets-mb needs the right to mount; run the agent as root, or leave it out"),
            (None, true) => Ok(Self::Preferred),
        }
    }

    /// Calls `mount` with the size in MB if the task's secrets belong in memory. Pass `engine` if the task is a
    /// container.
    pub fn mount_if_wanted(
        &self,
        engine: Option<&EngineMounts>,
        mount: impl FnOnce(u64) -> io::Result<()>,
    ) -> io::Result<()> {
        match self {
            Self::Disk => Ok(()),
            &Self::Memory(size_mb) => mount(size_mb),
            Self::Preferred if engine.is_some_and(|engine| !engine.sees_agent_mounts()) => Ok(()),
            // A security module such as AppArmor can forbid the mount even though the agent has `CAP_SYS_ADMIN`.
            Self::Preferred => ignore_error(io::ErrorKind::PermissionDenied, mount(DEFAULT_MB)),
        }
    }
}

fn can_mount() -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

pub fn is_mounted(directory: &Path) -> bool {
    let device = |path: &Path| path.symlink_metadata().ok().map(|found| found.dev());
    device(directory).zip(directory.parent().and_then(device)).is_some_and(|(own, parents)| own != parents)
}

/// Mounts a tmpfs on the directory, unless it has one already, or has files that the mount would hide. No link is
/// followed.
pub fn mount(directory: &Path, size_mb: Option<u64>, owner: Option<Owner>) -> io::Result<()> {
    if is_mounted(directory) {
        return Ok(());
    }
    let handle = open_directory(directory)?;
    let target = format!("/proc/self/fd/{}", handle.as_raw_fd());
    if fs::read_dir(&target)?.next().is_some() {
        return Ok(());
    }
    let size = size_mb.map(|mb| format!(",size={mb}m")).unwrap_or_default();
    let owner = owner.map(|(uid, gid)| format!(",uid={uid},gid={gid}")).unwrap_or_default();
    let options = CString::new(format!("mode=700{size}{owner}"))?;
    Ok(rustix::mount::mount("tmpfs", target, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options.as_c_str())?)
}

/// Unmounts `name` in each of the directories in `parent`.
pub fn unmount_each(parent: &Path, name: &str) -> io::Result<()> {
    fs::read_dir(parent).into_iter().flatten().flatten().try_for_each(|entry| unmount(&entry.path().join(name)))
}

pub fn unmount(directory: &Path) -> io::Result<()> {
    if is_mounted(directory) {
        rustix::mount::unmount(directory, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?;
    }
    Ok(())
}

/// Whether the process behind a socket is in the agent's mount namespace. If not, it would see an empty directory in
/// place of a tmpfs.
fn shares_mount_namespace(socket: &Path) -> io::Result<bool> {
    let peer = rustix::net::sockopt::socket_peercred(UnixStream::connect(socket)?);
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    let theirs = peer.ok().and_then(|peer| namespace(&peer.pid.as_raw_pid().to_string()));
    Ok(theirs.is_some() && theirs == namespace("self"))
}
