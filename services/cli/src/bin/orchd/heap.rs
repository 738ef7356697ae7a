//! Returns freed memory to the kernel after a burst of work. glibc would otherwise keep it until the process exits.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// If the process used more CPU time than this since the last check, it is busy and will reuse the freed memory.
const BUSY_CPU_TIME: Duration = Duration::from_millis(200);

/// If the process used less CPU time than this since the last trim, it cannot have freed much.
const MIN_CPU_TIME_BETWEEN_TRIMS: Duration = Duration::from_millis(100);

pub async fn keep_trimmed() {
    allocator::pin_thresholds();
    let mut at_last_check = Duration::ZERO;
    let mut at_last_trim = Duration::ZERO;
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let now = cpu_time();
        if now < at_last_check + BUSY_CPU_TIME && now >= at_last_trim + MIN_CPU_TIME_BETWEEN_TRIMS {
            drop(tokio::task::spawn_blocking(allocator::trim).await);
            at_last_trim = cpu_time();
        }
        at_last_check = now;
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
mod allocator {
    const THRESHOLD_BYTES: libc::c_int = 1 << 20;

    /// Turns off glibc's dynamic thresholds. By default glibc raises both after it frees a large block, until each
    /// thread's arena keeps up to 64 MiB free at its top, which `malloc_trim` does not release.
    pub fn pin_thresholds() {
        for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
            // SAFETY: `mallopt` takes no pointer, and sets one number under the main arena's lock.
            unsafe { libc::mallopt(threshold, THRESHOLD_BYTES) };
        }
    }

    pub fn trim() {
        // SAFETY: `malloc_trim` takes no pointer, and locks each arena that it works on.
        unsafe { libc::malloc_trim(0) };
    }
}

/// musl returns freed memory to the kernel by itself.
#[cfg(not(target_env = "gnu"))]
mod allocator {
    pub fn pin_thresholds() {}

    pub fn trim() {}
}
