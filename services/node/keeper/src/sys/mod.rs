//! The few system calls that have no safe wrapper. All of the crate's unsafe code is here and in [`user`].
#![allow(unsafe_code)]

pub mod user;

use std::ffi::{CStr, CString, c_char, c_long};
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use rustix::process::Pid;

/// The kernel's signal sets have one bit for each of 64 signals.
const SIGNAL_SET_BYTES: usize = size_of::<u64>();

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Proof that the process has one thread, which makes forking sound. Code that holds it must not start a thread.
#[derive(Clone, Copy)]
pub struct SingleThreaded(PhantomData<*const ()>);

pub enum Forked {
    Parent { child: Pid },
    Child,
}

impl SingleThreaded {
    /// Checks that there is one thread, and closes every descriptor above 2. Call it before anything is opened.
    pub fn check_and_close_descriptors() -> io::Result<Self> {
        if std::fs::read_dir("/proc/self/task")?.count() != 1 {
            return Err(io::Error::other("the program has started threads already"));
        }
        // SAFETY: nothing in the process has opened a descriptor yet, so those that are closed have no owner.
        checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })?;
        Ok(Self(PhantomData))
    }

    pub fn fork(self) -> io::Result<Forked> {
        // SAFETY: with one thread, the child inherits no lock or allocation in mid-change.
        checked(unsafe { libc::fork() }.into()).map(Self::forked)
    }

    /// Forks straight into a v2 cgroup, which avoids the delay of moving a process there. The C library is not told of
    /// this fork, so the child must soon `exec` or [`exit_now`].
    pub fn fork_into(self, cgroup: BorrowedFd<'_>) -> io::Result<Forked> {
        const CLONE_INTO_CGROUP: u64 = 1 << 33;
        // `struct clone_args`, with `flags`, `exit_signal` and `cgroup` set.
        let args: [u64; 11] =
            [CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as u64];
        // SAFETY: the kernel reads `args`, whose size it is told. Without CLONE_VM this is a fork, sound as above.
        checked(unsafe { libc::syscall(libc::SYS_clone3, args.as_ptr(), size_of_val(&args)) }).map(Self::forked)
    }

    fn forked(pid: c_long) -> Forked {
        Pid::from_raw(pid as i32).map_or(Forked::Child, |child| Forked::Parent { child })
    }

    /// Closes every descriptor above 2. Call it only in a forked child that ends with [`exit_now`], and that neither
    /// uses nor drops any value which owns such a descriptor.
    pub fn close_inherited(self) -> io::Result<()> {
        // SAFETY: the owners of these descriptors are neither used nor dropped again, as the caller has promised.
        checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) }).map(drop)
    }

    /// Makes new namespaces of the kinds in `flags`.
    pub fn unshare(self, flags: i32) -> io::Result<()> {
        // SAFETY: with one thread, no other code can find its descriptors or its root changed under it.
        checked(unsafe { libc::unshare(flags) }.into()).map(drop)
    }

    /// Overwrites the start of an environment variable's value in place, so that `/proc/PID/environ` shows the change.
    /// It does nothing unless the current value is at least as long.
    pub fn overwrite_variable(self, name: &str, value: &str) {
        let Ok(name) = CString::new(name) else { return };
        // SAFETY: no other thread uses the environment, and Rust keeps no references into it. The string lies in
        // writable memory, and the copy does not reach its terminating NUL.
        unsafe {
            let place = libc::getenv(name.as_ptr());
            if !place.is_null() && libc::strlen(place) >= value.len() {
                place.cast::<u8>().copy_from_nonoverlapping(value.as_ptr(), value.len());
            }
        }
    }

    /// Gives every signal its default action, also those that the C library reserves for its own use.
    pub fn reset_signal_actions(self) {
        // This is the kernel's `struct sigaction`, not the C library's. All zeros is SIG_DFL on every architecture.
        let default = [0u64; 4];
        for signal in 1..=64 {
            // SAFETY: the kernel only reads `default`. It refuses SIGKILL and SIGSTOP, which need no reset.
            unsafe {
                libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), null_mut::<u64>(), SIGNAL_SET_BYTES)
            };
        }
    }

    /// Chooses whether the kernel reaps children by itself, or leaves them for `wait`.
    pub fn reap_automatically(self, automatic: bool) {
        // SAFETY: neither action runs any code of ours.
        unsafe { libc::signal(libc::SIGCHLD, if automatic { libc::SIG_IGN } else { libc::SIG_DFL }) };
    }

    pub fn block_all_signals(self) {
        self.set_signal_mask(u64::MAX);
    }

    pub fn unblock_all_signals(self) {
        self.set_signal_mask(0);
    }

    fn set_signal_mask(self, set: u64) {
        // SAFETY: the kernel only reads `set`, whose size it is told.
        unsafe {
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &set, null_mut::<u64>(), SIGNAL_SET_BYTES)
        };
    }
}

/// Sets `nosuid` and `nodev` on a tree of mounts, and makes it read-only if `read_only`.
pub fn restrict_mounts(tree: BorrowedFd<'_>, read_only: bool) -> io::Result<()> {
    const NO_SUID_NO_DEV: u64 = 2 | 4;
    // `struct mount_attr`, with `attr_set` alone. Its lowest bit is for read-only.
    let attributes: [u64; 4] = [NO_SUID_NO_DEV | u64::from(read_only), 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let size = size_of_val(&attributes);
    // SAFETY: the kernel only reads the empty path, and `attributes`, whose size it is told.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, tree.as_raw_fd(), c"".as_ptr(), flags, &attributes, size) })
        .map(drop)
}

/// Ends a forked process without running the exit handlers that it shares with its parent.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Replaces the process, and returns only if that fails.
pub fn exec(program: &CStr, args: &[CString], env: &[CString]) -> io::Error {
    let pointers =
        |list: &[CString]| list.iter().map(|text| text.as_ptr()).chain([null()]).collect::<Vec<*const c_char>>();
    let (args, env) = (pointers(args), pointers(env));
    // SAFETY: both lists end in a null pointer, and point to terminated strings that outlive the call.
    unsafe { libc::execve(program.as_ptr(), args.as_ptr(), env.as_ptr()) };
    io::Error::last_os_error()
}

/// A signalfd, from which blocked signals are read.
pub struct SignalQueue(pub OwnedFd);

impl SignalQueue {
    pub fn new(signals: &[i32]) -> io::Result<Self> {
        let set = signals.iter().fold(0u64, |set, signal| set | 1 << (signal - 1));
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the kernel only reads `set`, whose size it is told.
        let fd = checked(unsafe { libc::syscall(libc::SYS_signalfd4, -1, &set, SIGNAL_SET_BYTES, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd as i32) }))
    }

    /// The next waiting signal, and the value that came with it.
    pub fn take(&self) -> Option<(i32, u64)> {
        let mut bytes = [0u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut bytes).ok()?;
        // SAFETY: the struct holds only integers, so any bytes of its size are a value of it.
        let info: libc::signalfd_siginfo = unsafe { std::mem::transmute(bytes) };
        Some((info.ssi_signo as i32, info.ssi_ptr))
    }
}

/// Sends a signal that carries a value.
pub fn queue_signal(pidfd: BorrowedFd<'_>, signal: i32, value: u64) -> io::Result<()> {
    /// `siginfo_t` as `sigqueue` fills it in on a 64-bit system.
    #[repr(C)]
    struct Info {
        signal_errno_code_padding: [i32; 4],
        pid_uid: [u32; 2],
        value: u64,
        unused: [u64; 12],
    }
    const { assert!(size_of::<Info>() == size_of::<libc::siginfo_t>() && size_of::<usize>() == 8) };
    let pid_uid = [std::process::id(), rustix::process::getuid().as_raw()];
    let info = Info { signal_errno_code_padding: [signal, 0, libc::SI_QUEUE, 0], pid_uid, value, unused: [0; 12] };
    // SAFETY: the kernel only reads `info`, which has the size of a `siginfo_t`.
    checked(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, &info, 0) }).map(drop)
}

/// Gives the calling thread a descriptor table of its own, with only 0, 1 and 2 in it. The limit on open files applies
/// to each table separately, so this thread can still open files when the rest of the process cannot.
///
/// From here on no descriptor may pass between this thread and another. That rules out code from outside the crate,
/// such as a logger or an async waker, which may write to one.
pub fn use_private_descriptors() -> io::Result<()> {
    // SAFETY: descriptors are closed in the new table only, and the caller keeps to the rule above.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_UNSHARE) }).map(drop)
}
