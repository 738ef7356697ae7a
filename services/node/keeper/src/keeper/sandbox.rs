//! A task's own namespaces, root and capabilities.
//!
//! The task's directory becomes its root, and the task may have filled that with links in an earlier attempt. So all that
//! is to be mounted is picked up first, and attached only once the host's tree is out of reach.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::resolver;
use super::system::{self, Later};
use crate::cgroup::Cgroup;
use crate::error::Context;
use crate::sys::{self, Alone, Forked};
use crate::{Bind, Failure, Sandbox, name};

/// Each with its major and minor number.
const DEVICES: [(&str, u32, u32); 6] =
    [("null", 1, 3), ("zero", 1, 5), ("full", 1, 7), ("random", 1, 8), ("urandom", 1, 9), ("tty", 5, 0)];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// Where root could change the host's kernel through `/proc`.
const READ_ONLY_PROC: [&str; 5] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"];

/// Whether this process could build a sandbox. It changes nothing.
pub fn is_possible() -> bool {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::MKNOD | CapabilitySet::SETPCAP | CapabilitySet::SETUID;
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
        && pick_up(Path::new("/"), true).is_ok()
        // A filter on system calls would refuse it before its arguments are looked at.
        && rustix::process::pivot_root("", "") == Err(Errno::NOENT)
}

/// Has the keeper's next child born into a new PID namespace, as its second process.
///
/// The first only reaps orphans. As PID 1 the task itself would be deaf to every signal that it does not handle.
pub fn begin_pid_namespace(alone: Alone, cgroup: &Cgroup) -> Result<(), Failure> {
    alone.unshare(libc::CLONE_NEWPID).or_could_not("make a PID namespace")?;
    if let Forked::Child = alone.fork().or_could_not("fork the namespace's first process")? {
        alone.overwrite_variable(name::KEEPER_VARIABLE, name::ENDED);
        alone.reap_automatically(true);
        let _ = rustix::thread::set_name(c"orch-init");
        if cgroup.join(false).and_then(|()| alone.close_inherited()).is_ok() && super::exec::tie_to_keeper(None).is_ok()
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
pub fn enter(alone: Alone, sandbox: &Sandbox, root: &Path, resolver: Option<&Path>) -> Result<(), Failure> {
    let ipc = if sandbox.host_ipc { 0 } else { libc::CLONE_NEWIPC };
    part_from_host(alone, ipc)?;

    let pick = |bind: &Bind| pick_up(&bind.source, bind.read_only).or_could_not(format_args!("bind {:?}", bind.source));
    let trees = sandbox.binds.iter().map(pick).collect::<Result<Vec<_>, _>>()?;
    let pick = |directory: &PathBuf| pick_up(directory, true).or_could_not(format_args!("bind {directory:?}"));
    let system = sandbox.system.iter().map(pick).collect::<Result<Vec<_>, _>>()?;
    let resolver = resolver.map(|file| pick_up(file, true)).transpose().or_could_not(resolver::ACTION)?;
    let binds = sandbox.binds.iter().zip(&trees);
    let later = binds.clone().map(|(it, tree)| Later { target: &it.target, tree, needs_place: !it.target.exists() });
    // The kernel would take a mount away with the host's file, when that is replaced.
    let own_resolver = resolver.iter().map(|tree| Later { target: Path::new(resolver::PATH), tree, needs_place: true });
    let later: Vec<_> = later.chain(own_resolver).collect();
    pivot(root).or_could_not("give the task its root")?;

    let umask = rustix::process::umask(Mode::empty());
    kernel_file_systems().or_could_not("mount /proc, /sys and /dev for the task")?;
    for (directory, tree) in sandbox.system.iter().zip(&system) {
        system::show(directory, tree, &later).or_could_not(format_args!("mount {directory:?}"))?;
    }
    for (bind, tree) in binds {
        attach(tree, &bind.target, bind.follows_host).or_could_not(format_args!("mount {:?}", bind.target))?;
    }
    resolver
        .iter()
        .try_for_each(|file| attach(file, Path::new(resolver::PATH), false))
        .or_could_not(resolver::ACTION)?;
    rustix::process::umask(umask);
    Ok(())
}

/// Makes a mount namespace, and those of the kinds in `more`.
pub fn part_from_host(alone: Alone, more: i32) -> Result<(), Failure> {
    alone.unshare(libc::CLONE_NEWNS | more).or_could_not("make the task's namespaces")?;
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", one_way).or_could_not("keep the task's mounts from the host")
}

/// A copy of the mounts at and below `path`, attached nowhere.
pub fn pick_up(path: &Path, read_only: bool) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = rustix::mount::open_tree(CWD, path, flags)?;
    sys::restrict_mounts(tree.as_fd(), read_only)?;
    Ok(tree)
}

fn pivot(root: &Path) -> io::Result<()> {
    let tree = pick_up(root, false)?;
    rustix::mount::move_mount(&tree, "", CWD, root, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    rustix::process::fchdir(&tree)?;
    // This stacks the old root on the new one, from where it is then taken off.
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

pub fn attach(tree: &OwnedFd, target: &Path, follows_host: bool) -> io::Result<()> {
    make_mount_point(tree, target)?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
    rustix::mount::move_mount(tree, "", CWD, target, flags)?;
    if !follows_host {
        rustix::mount::mount_change(target, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    }
    Ok(())
}

fn kernel_file_systems() -> io::Result<()> {
    let inert = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    for (kind, target, flags, options) in [
        ("proc", "/proc", inert, c""),
        ("sysfs", "/sys", inert | MountFlags::RDONLY, c""),
        ("tmpfs", "/dev", MountFlags::NOSUID | MountFlags::NOEXEC, c"mode=755,size=64k"),
        ("tmpfs", "/dev/shm", inert, c"mode=1777,size=64m"),
        ("mqueue", "/dev/mqueue", inert, c""),
        ("devpts", "/dev/pts", MountFlags::NOSUID | MountFlags::NOEXEC, c"newinstance,ptmxmode=666,mode=620"),
    ] {
        make_directory(Path::new(target))?;
        rustix::mount::mount(kind, target, kind, flags, options)?;
    }
    for (name, major, minor) in DEVICES {
        let (mode, device) = (Mode::from_raw_mode(0o666), rustix::fs::makedev(major, minor));
        rustix::fs::mknodat(CWD, format!("/dev/{name}"), FileType::CharacterDevice, mode, device)?;
    }
    for (name, target) in DEVICE_LINKS {
        std::os::unix::fs::symlink(target, format!("/dev/{name}"))?;
    }
    // No other mount honours a device file, so with this one read-only a task can get at no further device.
    rustix::mount::mount_remount("/dev", MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID, "")?;
    let mut present = READ_ONLY_PROC.into_iter().map(Path::new).filter(|path| path.exists());
    present.try_for_each(|path| attach(&pick_up(path, true)?, path, false))
}

fn each(bits: u64) -> impl Iterator<Item = CapabilitySet> {
    (0..64).map(|number| 1 << number).filter(move |bit| bits & bit != 0).map(CapabilitySet::from_bits_retain)
}

/// Runs `become_user`, and leaves the process no capability but the sandbox's, and no way to gain one.
pub fn drop_privileges(sandbox: &Sandbox, become_user: impl FnOnce() -> Result<(), Failure>) -> Result<(), Failure> {
    const ACTION: &str = "drop the task's capabilities";
    for capability in each(!sandbox.bounding_capabilities) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // One that this kernel does not have.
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
    each(held.bits()).try_for_each(raise).and_then(|()| rustix::thread::set_no_new_privs(true)).or_could_not(ACTION)
}
