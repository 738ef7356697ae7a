//! Gives freed memory back to the kernel after a burst of work. glibc would keep it for as long as the process lives.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const LOOK_EVERY: Duration = Duration::from_secs(2);

/// With more CPU time than this between two looks, what was freed is about to be used again.
const BUSY: Duration = Duration::from_millis(200);

/// With less than this since the last trim, little can have been freed.
const WORTHWHILE: Duration = Duration::from_millis(100);

pub async fn keep_trimmed() {
    allocator::fix_thresholds();
    let (mut looked, mut trimmed) = (Duration::ZERO, Duration::ZERO);
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let now = cpu_time();
        if now < looked + BUSY && now >= trimmed + WORTHWHILE {
            drop(tokio::task::spawn_blocking(allocator::trim).await);
            trimmed = cpu_time();
        }
        looked = now;
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
mod allocator {
    const THRESHOLD_BYTES: libc::c_int = 1 << 20;

    /// Left alone, glibc raises both after each large block, until every thread's arena keeps up to 64 MiB free at its
    /// end. A trim does not reach that.
    pub fn fix_thresholds() {
        for threshold in [libc::M_MMAP_THRESHOLD, libc::M_TRIM_THRESHOLD] {
            // SAFETY: it takes no pointer, and sets one number under the main arena's lock.
            unsafe { libc::mallopt(threshold, THRESHOLD_BYTES) };
        }
    }

    pub fn trim() {
        // SAFETY: it takes no pointer, and locks each arena that it works on.
        unsafe { libc::malloc_trim(0) };
    }
}

/// musl gives memory back by itself.
#[cfg(not(target_env = "gnu"))]
mod allocator {
    pub fn fix_thresholds() {}

    pub fn trim() {}
}
