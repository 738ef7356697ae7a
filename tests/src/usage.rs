//! Reads a process's memory and CPU usage from `/proc`.

use std::fs;

/// Returns the proportional set size, which divides each shared page among the processes that share it.
pub fn memory_mib(pid: u32) -> f64 {
    size_mib(pid, "smaps_rollup", "Pss:")
}

/// Returns the peak resident set size.
pub fn peak_memory_mib(pid: u32) -> f64 {
    size_mib(pid, "status", "VmHWM:")
}

/// Returns how far the resident set size peaks above its current value while `work` runs.
pub fn growth_mib(pid: u32, work: impl FnOnce()) -> f64 {
    // Writing 5 resets the peak to the current resident set size.
    fs::write(format!("/proc/{pid}/clear_refs"), "5").expect("the process is the test's own");
    let before = peak_memory_mib(pid);
    work();
    peak_memory_mib(pid) - before
}

fn size_mib(pid: u32, file: &str, label: &str) -> f64 {
    let text = read(pid, file);
    let kib = text.lines().find_map(|line| line.strip_prefix(label)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kib.expect("the process is alive") / 1024.0
}

/// Returns user plus system time, which other work on the machine disturbs far less than it does wall time.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = read(pid, "stat");
    let (_, from_third_field) = stat.rsplit_once(") ").expect("the command's name is in parentheses");
    let ticks =
        from_third_field.split(' ').skip(11).take(2).map(|field| field.parse::<f64>().expect("a number of ticks"));
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

fn read(pid: u32, file: &str) -> String {
    fs::read_to_string(format!("/proc/{pid}/{file}")).expect("the process is alive")
}
