//! Clocks, and what the kernel says about a process.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Far more than any workload should take.
const GIVE_UP: Duration = Duration::from_mins(10);

pub const MIB: f64 = 1024.0 * 1024.0;

/// Polls at a fixed pace. The tests' waits slow down as they go on, which would blur a figure.
#[track_caller]
pub fn poll(what: &str, every_ms: u64, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < GIVE_UP, "waited {GIVE_UP:?} in vain for: {what}");
        sleep(Duration::from_millis(every_ms));
    }
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The proportional set size, in which a page that processes share counts once among them.
pub fn memory_mib(pid: u32) -> f64 {
    size_mib(pid, "smaps_rollup", "Pss:")
}

/// The largest that the resident set has ever been.
pub fn peak_memory_mib(pid: u32) -> f64 {
    size_mib(pid, "status", "VmHWM:")
}

fn size_mib(pid: u32, file: &str, label: &str) -> f64 {
    let text = read(pid, file);
    let kib = text.lines().find_map(|line| line.strip_prefix(label)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kib.expect("the process is alive") / 1024.0
}

/// User and system time, which other work on the machine disturbs far less than the clock's.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = read(pid, "stat");
    let (_, from_third_field) = stat.rsplit_once(") ").expect("the command's name is in parentheses");
    let ticks = from_third_field.split(' ').skip(11).take(2).map(|it| it.parse::<f64>().expect("a number of ticks"));
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

fn read(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).expect("the process is alive")
}
