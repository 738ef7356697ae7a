//! Reading the process table, and signalling a process only once it is proved to be the one that is meant.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open, pidfd_send_signal};
use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

use crate::error::if_present;
use crate::protocol::{COMMAND_SIGNAL, KeeperCommand};
use crate::{AttemptId, Label, Signal, name, sys};

/// Identifies one process among all since boot. A pid alone does not, since pids are reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    pub start_ticks: u64,
}

impl ProcessId {
    /// The process that has this pid now.
    pub fn of(pid: u32) -> io::Result<Self> {
        Stat::read(pid)?.map(|stat| stat.id).ok_or_else(|| Errno::SRCH.into())
    }

    /// Whether the process still has its pid, if only as a zombie.
    pub fn exists(self) -> io::Result<bool> {
        Ok(Stat::read(self.pid)?.is_some_and(|stat| stat.id == self))
    }

    pub fn is_alive(self) -> io::Result<bool> {
        Ok(Stat::read(self.pid)?.is_some_and(|stat| stat.id == self && stat.alive))
    }

    /// Opens a pidfd, or returns `None` if the process is gone. The start time is checked after the pidfd is opened, so
    /// the pidfd cannot refer to a later process with the same pid.
    pub fn pidfd(self) -> io::Result<Option<OwnedFd>> {
        let Some(pid) = i32::try_from(self.pid).ok().and_then(Pid::from_raw) else { return Ok(None) };
        let pidfd = pidfd_open(pid, PidfdFlags::empty());
        if self.exists()? { if_present(pidfd) } else { Ok(None) }
    }

    /// Sends a signal. It is not an error if the process is gone.
    pub fn signal(self, signal: Signal) -> io::Result<()> {
        let (Some(pidfd), Some(signal)) = (self.pidfd()?, signal.deliverable()) else { return Ok(()) };
        if_present(pidfd_send_signal(pidfd, signal)).map(drop)
    }

    /// Sends a command to a keeper. It is not an error if the keeper is gone.
    pub fn send_command(self, command: KeeperCommand) -> io::Result<()> {
        let Some(pidfd) = self.pidfd()? else { return Ok(()) };
        if_present(sys::queue_signal(pidfd.as_fd(), COMMAND_SIGNAL, command.encode())).map(drop)
    }
}

/// The fields of `/proc/PID/stat` that matter here.
#[derive(Debug, PartialEq, Eq)]
pub struct Stat {
    pub id: ProcessId,
    pub parent: u32,
    /// False for a zombie, which holds nothing but its pid.
    pub alive: bool,
    /// Whether its process name is that of a keeper or a spawner.
    pub is_keeper_or_spawner: bool,
}

impl Stat {
    pub fn read(pid: u32) -> io::Result<Option<Self>> {
        let mut bytes = [0; 1024];
        let read = File::open(format!("/proc/{pid}/stat")).and_then(|mut file| file.read(&mut bytes));
        Ok(if_readable(read)?.and_then(|length| Self::parse(pid, &bytes[..length])))
    }

    /// The process name stands in parentheses and can hold anything, parentheses too.
    fn parse(pid: u32, line: &[u8]) -> Option<Self> {
        let (open, close) = (line.iter().position(|&b| b == b'(')?, line.iter().rposition(|&b| b == b')')?);
        let process_name = line.get(open + 1..close)?;
        let mut fields = str::from_utf8(&line[close + 1..]).ok()?.split_ascii_whitespace();
        let (state, parent, threads, start_ticks) = (fields.next()?, fields.next()?, fields.nth(15)?, fields.nth(1)?);
        Some(Self {
            id: ProcessId { pid, start_ticks: start_ticks.parse().ok()? },
            parent: parent.parse().ok()?,
            // A process whose first thread has exited reads as a zombie while its other threads run.
            alive: !matches!(state, "Z" | "X") || threads.parse::<u32>().ok()? > 1,
            is_keeper_or_spawner: [name::KEEPER_PROCESS, name::SPAWNER_PROCESS]
                .iter()
                .any(|name| name.to_bytes() == process_name),
        })
    }
}

/// Gives `None` if the process is gone, or if its `/proc` files may not be read because it is another user's.
fn if_readable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
        other => if_present(other),
    }
}

pub fn all_pids() -> io::Result<Vec<u32>> {
    let mut pids = Vec::new();
    for entry in fs::read_dir("/proc")? {
        pids.extend(entry?.file_name().to_str().and_then(|name| name.parse::<u32>().ok()));
    }
    Ok(pids)
}

pub fn all() -> io::Result<Vec<Stat>> {
    all_pids()?.into_iter().filter_map(|pid| Stat::read(pid).transpose()).collect()
}

/// The children of the calling process, which must have one thread.
pub fn children() -> io::Result<Vec<u32>> {
    let me = std::process::id();
    match if_present(fs::read_to_string(format!("/proc/{me}/task/{me}/children")))? {
        Some(list) => Ok(list.split_ascii_whitespace().filter_map(|pid| pid.parse().ok()).collect()),
        None => children_of(me),
    }
}

/// The children of any process. The pids can be out of date by the time that they are used.
pub fn children_of(pid: u32) -> io::Result<Vec<u32>> {
    // Not every kernel is built with these files.
    if !fs::exists("/proc/thread-self/children")? {
        return Ok(all()?.into_iter().filter(|stat| stat.parent == pid).map(|stat| stat.id.pid).collect());
    }
    let mut children = Vec::new();
    for thread in threads_of(pid)? {
        let list = if_readable(fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")))?;
        children.extend(list.unwrap_or_default().split_ascii_whitespace().filter_map(|pid| pid.parse::<u32>().ok()));
    }
    Ok(children)
}

pub fn threads_of(pid: u32) -> io::Result<Vec<u32>> {
    let entries = if_readable(fs::read_dir(format!("/proc/{pid}/task")))?.into_iter().flatten().flatten();
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

pub fn cpu_set(cores: &[u16]) -> CpuSet {
    let mut set = CpuSet::new();
    for core in cores.iter().map(|&core| usize::from(core)).filter(|&core| core < CpuSet::MAX_CPU) {
        set.set(core);
    }
    set
}

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// The [mark](name::mark) in a process's environment, which says which attempt it belongs to.
pub struct Mark {
    pub id: AttemptId,
    pub label: Label,
    pub is_keeper: bool,
}

impl Mark {
    pub fn read(pid: u32) -> io::Result<Option<Self>> {
        let mut environment = Vec::with_capacity(8192);
        let read = File::open(format!("/proc/{pid}/environ")).and_then(|mut file| file.read_to_end(&mut environment));
        if if_readable(read)?.is_none() {
            return Ok(None);
        }
        Ok(String::from_utf8_lossy(&environment).split('\0').find_map(|entry| {
            let (is_keeper, rest) = match entry.strip_prefix(name::KEEPER_VARIABLE) {
                Some(rest) => (true, rest),
                None => (false, entry.strip_prefix(name::TASK_VARIABLE)?),
            };
            let (label, id) = name::parse_mark(rest.strip_prefix('=')?)?;
            Some(Self { id, label, is_keeper })
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_with_parentheses_is_not_parsed_as_other_fields() {
        let line = b"42 (x) Z 1 \xff) S 7 42 42 0 -1 4194304 90 0 0 0 0 0 0 0 20 0 1 0 12345 2654208 230";
        let id = ProcessId { pid: 42, start_ticks: 12345 };
        assert_eq!(Stat::parse(42, line), Some(Stat { id, parent: 7, alive: true, is_keeper_or_spawner: false }));
    }

    #[test]
    fn a_zombie_is_alive_while_it_has_threads() {
        let alive = |threads: u32| {
            let line = format!("42 (x) Z 7 42 42 0 -1 4194304 90 0 0 0 0 0 0 0 20 0 {threads} 0 12345 0 0");
            Stat::parse(42, line.as_bytes()).unwrap().alive
        };
        assert!(!alive(1) && alive(2));
    }
}
