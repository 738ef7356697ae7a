//! Measures the host's use of CPU, memory and disk.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use orch_model::{Name, Timestamp};
use orch_rpc::usage::{CpuShare, DiskUsage, HostUsage, MemoryUsage};

/// Each core's CPU time so far, in ticks: in user mode, in the kernel, and in total.
pub struct Ticks(Vec<(Name, [u64; 3])>);

impl Ticks {
    pub fn read() -> io::Result<Self> {
        fs::read_to_string("/proc/stat").map(|text| Self::parse(&text))
    }

    fn parse(text: &str) -> Self {
        let core = |line: &str| {
            let (name, numbers) = line.split_once(' ').filter(|(name, _)| name.starts_with("cpu") && *name != "cpu")?;
            let numbers: Vec<u64> = numbers.split_whitespace().map_while(|word| word.parse().ok()).collect();
            let &[user, nice, system, idle, waiting, hard, soft, stolen] = numbers.first_chunk()?;
            let (user, system) = (user + nice, system + hard + soft);
            Some((name.into(), [user, system, user + system + idle + waiting + stolen]))
        };
        Self(text.lines().filter_map(core).collect())
    }

    fn since(&self, before: &Self) -> Vec<(Name, CpuShare)> {
        let share = |(name, now): &(Name, [u64; 3])| {
            let (_, then) = before.0.iter().find(|(known, _)| known == name)?;
            let [user, system, all] = std::array::from_fn(|at| now[at].saturating_sub(then[at]) as f64);
            let percent = |part: f64| 100.0 * part / all.max(1.0);
            Some((name.clone(), CpuShare { user: percent(user), system: percent(system) }))
        };
        self.0.iter().filter_map(share).collect()
    }
}

/// The CPU figures are for the time from `before` to `now`.
pub fn of_host(before: &Ticks, now: &Ticks, allocs: &Path, core_mhz: u64) -> io::Result<HostUsage> {
    let (memory, disk) = (fs::read_to_string("/proc/meminfo")?, rustix::fs::statvfs(allocs)?);
    let bytes = |key: &str| {
        let kib = memory.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
        kib.map_or(0, |kib: u64| kib.saturating_mul(1024))
    };
    let blocks = |count: u64| count.saturating_mul(disk.f_frsize);
    Ok(HostUsage {
        at: Timestamp::now(),
        uptime: Duration::from_secs(rustix::system::sysinfo().uptime.try_into().unwrap_or(0)),
        core_mhz,
        cores: now.since(before),
        memory: MemoryUsage {
            total_bytes: bytes("MemTotal:"),
            free_bytes: bytes("MemFree:"),
            available_bytes: bytes("MemAvailable:"),
        },
        disk: DiskUsage {
            directory: allocs.to_string_lossy().into_owned(),
            total_bytes: blocks(disk.f_blocks),
            used_bytes: blocks(disk.f_blocks.saturating_sub(disk.f_bfree)),
            available_bytes: blocks(disk.f_bavail),
            inodes: disk.f_files,
            used_inodes: disk.f_files.saturating_sub(disk.f_ffree),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_core_gets_its_share_of_the_time_between_two_readings() {
        let before = Ticks::parse("cpu  9 9 9 9 9 9 9 9\ncpu0 10 0 10 10 0 0 0 0 0 0\ncpu1 1 0 1 1 0 0 0 0\nintr 5\n");
        let after = Ticks::parse("cpu0 15 5 15 15 0 0 0 0 7 7\ncpu1 1 0 1 1 0 0 0 0\ncpu2 1 0 1 1 0 0 0 0\n");
        let expected = [("cpu0".into(), CpuShare { user: 50.0, system: 25.0 }), ("cpu1".into(), CpuShare::default())];
        assert_eq!(after.since(&before), expected);
    }
}
