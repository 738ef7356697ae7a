//! A task's own namespaces, root and capabilities.
//!
//! The task's directory becomes its root, and an earlier attempt may have filled it with symbolic links. So every mount
//! source is cloned first, and attached only after `pivot_root`, when no link can lead into the host's tree.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::resolver;
use super::system_dirs::{self, PendingMount};
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::sys::{self, Forked, SingleThreaded};
use crate::{Bind, Failure, Sandbox, name};

/// The character devices in `/dev`, each with its major and minor number.
const DEVICES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// The parts of `/proc` through which root could change the host's kernel.
const READ_ONLY_PROC: [&str; 5] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"];

/// Whether this process could build a sandbox. It changes nothing.
pub fn is_possible() -> bool {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::MKNOD | CapabilitySet::SETPCAP | CapabilitySet::SETUID;
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
        && clone_mount(Path::new("/"), true).is_ok()
        // Empty paths give ENOENT only if the call is allowed. A seccomp filter would refuse it with another error.
        && rustix::process::pivot_root("", "") == Err(Errno::NOENT)
}

/// Makes the keeper's next child the second process of a new PID namespace.
///
/// The first process only reaps orphans. If the task were PID 1, it would ignore every signal that it has no handler
/// for.
pub fn begin_pid_namespace(single_thread: SingleThreaded, cgroup: &Cgroup) -> Result<(), Failure> {
    single_thread.unshare(libc::CLONE_NEWPID).or_could_not("make a PID namespace")?;
    if let Forked::Child = single_thread.fork().or_could_not("fork the namespace's first process")? {
        // This process must not be taken for the attempt's keeper.
        single_thread.overwrite_variable(name::KEEPER_VARIABLE, name::ENDED);
        single_thread.reap_automatically(true);
        let _ = rustix::thread::set_name(c"orch-init");
        if cgroup.join(false).and_then(|()| single_thread.close_inherited()).is_ok()
            && super::child::tie_to_keeper(None).is_ok()
        {
            loop {
                rustix::event::pause();
            }
        }
        sys::exit_now(127)
    }
    Ok(())
}

/// Makes `root` the root of the calling process, in a mount namespace of its own.
pub fn enter(
    single_thread: SingleThreaded,
    sandbox: &Sandbox,
    root: &Path,
    resolver: Option<&Path>,
) -> Result<(), Failure> {
    let ipc = if sandbox.host_ipc { 0 } else { libc::CLONE_NEWIPC };
    unshare_mounts(single_thread, ipc)?;

    let clone =
        |bind: &Bind| clone_mount(&bind.source, bind.read_only).or_could_not(format_args!("bind {:?}", bind.source));
    let trees = sandbox.binds.iter().map(clone).collect::<Result<Vec<_>, _>>()?;
    let clone = |directory: &PathBuf| clone_mount(directory, true).or_could_not(format_args!("bind {directory:?}"));
    let system = sandbox.system.iter().map(clone).collect::<Result<Vec<_>, _>>()?;
    let resolver = resolver.map(|file| clone_mount(file, true)).transpose().or_could_not(resolver::ACTION)?;
    let binds = sandbox.binds.iter().zip(&trees);
    let pending = binds.clone().map(|(bind, tree)| PendingMount {
        target: &bind.target,
        tree,
        needs_mount_point: !bind.target.exists(),
    });
    // The task's `resolv.conf` needs a mount point in the task's own `/etc`. A mount on the host's file would vanish
    // when that file is replaced.
    let own_resolver =
        resolver.iter().map(|tree| PendingMount { target: Path::new(resolver::PATH), tree, needs_mount_point: true });
    let pending: Vec<_> = pending.chain(own_resolver).collect();
    pivot(root).or_could_not("give the task its root")?;

    let umask = rustix::process::umask(Mode::empty());
    mount_kernel_file_systems().or_could_not("mount /proc, /sys and /dev for the task")?;
    for (directory, tree) in sandbox.system.iter().zip(&system) {
        system_dirs::mount(directory, tree, &pending).or_could_not(format_args!("mount {directory:?}"))?;
    }
    for (bind, tree) in binds {
        attach(tree, &bind.target, bind.follows_host).or_could_not(format_args!("mount {:?}", bind.target))?;
    }
    if let Some(file) = &resolver {
        attach(file, Path::new(resolver::PATH), false).or_could_not(resolver::ACTION)?;
    }
    rustix::process::umask(umask);
    Ok(())
}

/// Makes a mount namespace whose mounts do not propagate to the host, and the namespaces in `other_flags`.
pub fn unshare_mounts(single_thread: SingleThreaded, other_flags: i32) -> Result<(), Failure> {
    single_thread.unshare(libc::CLONE_NEWNS | other_flags).or_could_not("make the task's namespaces")?;
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", one_way).or_could_not("keep the task's mounts from the host")
}

/// Returns a detached copy of the mounts at and below `path`.
pub fn clone_mount(path: &Path, read_only: bool) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(CWD, path, flags)?;
    sys::restrict_mounts(tree.as_fd(), read_only)?;
    Ok(tree)
}

fn pivot(root: &Path) -> io::Result<()> {
    let tree = clone_mount(root, false)?;
    rustix::mount::move_mount(&tree, "", CWD, root, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    rustix::process::fchdir(&tree)?;
    // This stacks the old root on top of the new one, from where it is then unmounted.
    rustix::process::pivot_root(".", ".")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}

fn make_directory(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o755).create(path)
}

pub fn make_mount_point(tree: &OwnedFd, target: &Path) -> io::Result<()> {
    if FileType::from_raw_mode(rustix::fs::fstat(tree)?.st_mode).is_dir() {
        make_directory(target)?;
    } else if !target.exists() {
        target.parent().map(make_directory).transpose()?;
        rustix::fs::open(target, OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC, Mode::from_raw_mode(0o644))?;
    }
    Ok(())
}

/// Mounts a tree from [`clone_mount`] on `target`. With `follows_host`, mounts that the host later makes below the
/// source appear there too.
pub fn attach(tree: &OwnedFd, target: &Path, follows_host: bool) -> io::Result<()> {
    make_mount_point(tree, target)?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    rustix::mount::move_mount(tree, "", CWD, target, flags)?;
    if !follows_host {
        rustix::mount::mount_change(target, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    }
    Ok(())
}

fn mount_kernel_file_systems() -> io::Result<()> {
    let restricted = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    for (kind, target, flags, options) in [
        ("proc", "/proc", restricted, c""),
        ("sysfs", "/sys", restricted | MountFlags::RDONLY, c""),
        ("tmpfs", "/dev", MountFlags::NOSUID | MountFlags::NOEXEC, c"mode=755,size=64k"),
        ("tmpfs", "/dev/shm", restricted, c"mode=1777,size=64m"),
        ("mqueue", "/dev/mqueue", restricted, c""),
        ("devpts", "/dev/pts", MountFlags::NOSUID | MountFlags::NOEXEC, c"newinstance,ptmxmode=666,mode=620"),
    ] {
        make_directory(Path::new(target))?;
        rustix::mount::mount(kind, target, kind, flags, options)?;
    }
    for (name, major, minor) in DEVICES {
        let mode = Mode::from_raw_mode(0o666);
        let device = rustix::fs::makedev(major, minor);
        rustix::fs::mknodat(CWD, format!("/dev/{name}"), FileType::CharacterDevice, mode, device)?;
    }
    for (name, target) in DEVICE_LINKS {
        std::os::unix::fs::symlink(target, format!("/dev/{name}"))?;
    }
    // Every other mount is `nodev`. So with `/dev` read-only, a task cannot reach any further device.
    rustix::mount::mount_remount("/dev", MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID, "")?;
    let mut present = READ_ONLY_PROC.into_iter().map(Path::new).filter(|path| path.exists());
    present.try_for_each(|path| attach(&clone_mount(path, true)?, path, false))
}

fn capabilities_in(bits: u64) -> impl Iterator<Item = CapabilitySet> {
    (0..64).map(|number| 1 << number).filter(move |bit| bits & bit != 0).map(CapabilitySet::from_bits_retain)
}

/// Runs `become_user`, and leaves the process with only the capabilities that `sandbox` allows, and no way to gain
/// more.
pub fn drop_privileges(sandbox: &Sandbox, become_user: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    const ACTION: &str = "drop the task's capabilities";
    for capability in capabilities_in(!sandbox.bounding_capabilities) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // This kernel does not have the capability.
            Err(Errno::INVAL) => {}
            other => other.or_could_not(ACTION)?,
        }
    }
    rustix::thread::set_keep_capabilities(true).or_could_not(ACTION)?;
    become_user()?;
    let own = rustix::thread::capabilities(None).or_could_not(ACTION)?.permitted;
    let wanted =
        if rustix::process::geteuid().is_root() { sandbox.bounding_capabilities } else { sandbox.capabilities };
    let held = own & CapabilitySet::from_bits_retain(wanted & sandbox.bounding_capabilities);
    let sets = CapabilitySets { effective: held, permitted: held, inheritable: held };
    rustix::thread::set_capabilities(None, sets).or_could_not(ACTION)?;
    let raise = |capability| rustix::thread::configure_capability_in_ambient_set(capability, true);
    capabilities_in(held.bits())
        .try_for_each(raise)
        .and_then(|()| rustix::thread::set_no_new_privs(true))
        .or_could_not(ACTION)
}
