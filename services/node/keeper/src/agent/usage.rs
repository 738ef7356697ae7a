//! The CPU time and memory of an attempt's processes. They are read from the process table, which works with or without
//! cgroups.

use std::time::Duration;
use std::{fs, io};

use crate::process::ProcessId;

/// Resource usage. The times are totals since the start, and include children that have been reaped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub user: Duration,
    pub system: Duration,
    /// A page that several processes share counts for each.
    pub resident_bytes: u64,
}

impl Usage {
    /// The usage of the attempt whose main process is `main`.
    pub(super) fn of_tree(main: ProcessId) -> io::Result<Self> {
        let tree = super::tree::descendants_of_keeper(main)?;
        let lines = tree.into_iter().filter_map(|process| fs::read(format!("/proc/{}/stat", process.pid)).ok());
        let [mut user, mut system, mut pages] = [0_u64; 3];
        for [user_ticks, system_ticks, resident_pages] in lines.filter_map(|line| counters(&line)) {
            user = user.saturating_add(user_ticks);
            system = system.saturating_add(system_ticks);
            pages = pages.saturating_add(resident_pages);
        }
        let time =
            |ticks: u64| Duration::from_millis(ticks.saturating_mul(1000) / rustix::param::clock_ticks_per_second());
        let resident_bytes = pages.saturating_mul(rustix::param::page_size() as u64);
        Ok(Self { user: time(user), system: time(system), resident_bytes })
    }
}

/// Ticks in user mode and in the kernel, and resident pages. The fields are numbered as in proc_pid_stat(5).
fn counters(line: &[u8]) -> Option<[u64; 3]> {
    let after_name = str::from_utf8(line.rsplit(|&byte| byte == b')').next()?).ok()?;
    let field = |number: usize| after_name.split_ascii_whitespace().nth(number - 3)?.parse::<u64>().ok();
    Some([field(14)? + field(16)?, field(15)? + field(17)?, field(24)?])
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_process_counts_with_the_children_that_it_has_reaped() {
        let line = b"42 (x) 9 9) S 7 42 42 0 -1 4194304 90 0 0 0 100 20 3 4 20 0 1 0 12345 2654208 230";
        assert_eq!(super::counters(line), Some([103, 24, 230]));
    }
}
