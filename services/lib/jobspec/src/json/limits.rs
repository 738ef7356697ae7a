//! The bounds on what one job may ask for. `docs/jobs/job-files.md` lists them for users.

use std::time::Duration;

use orch_model::job::Group;

/// Bytes in a job's ID or name, or a group's name.
pub const NAME_BYTES: usize = 256;
/// Bytes in a name that becomes part of a file's or a variable's name.
pub const SHORT_NAME_BYTES: usize = 128;
pub const GROUPS: usize = 1_000;
pub const TASKS: usize = 128;
/// In one task.
pub const ACTIONS: usize = 128;
pub const COUNT: u32 = Group::MAX_COUNT;
/// Ports in a group.
pub const PORTS: usize = 1_024;
/// Volumes in a group, and mounts or devices of one kind in a task.
pub const MOUNTS: usize = 256;
/// In a task.
pub const TEMPLATES: usize = 128;
pub const ARTIFACTS: usize = 64;
/// Services and checks in a group with its tasks, and the bytes that they take together.
pub const SERVICES: usize = 64;
pub const CHECKS: usize = 128;
pub const SERVICE_BYTES: usize = 64 * 1024;
/// A check's `interval` or `timeout`.
pub const SHORTEST_CHECK_PERIOD: Duration = Duration::from_millis(100);
/// Constraints on one job, group or task.
pub const CONSTRAINTS: usize = 256;
/// Affinities, or spreads, on one job, group or task.
pub const WISHES: usize = 32;
pub const SPREAD_TARGETS: usize = 100;
/// Different regular expressions in a job. Each is compiled at submit.
pub const PATTERNS: usize = 64;
/// What they take together once they are compiled, which bounds how long that holds a scheduler up.
pub const PATTERN_BYTES: usize = 2 << 20;
/// MHz or MB. Sums of a million of these still fit in 64 bits.
pub const RESOURCE: u64 = 1_000_000_000;
pub const OOM_SCORE: u64 = 1_000;
pub const LOG_FILES: u32 = 10_000;
pub const LOG_FILE_MB: u32 = 1_000_000;
pub const ATTEMPTS: u32 = 1_000_000;
/// A `kill_timeout` or `shutdown_delay`.
pub const STOP_WAIT: Duration = Duration::from_hours(24);
/// An interval or delay of a restart or reschedule policy, or any time in `update`, `migrate` or `disconnect`.
pub const RETRY_WAIT: Duration = Duration::from_hours(10 * 365 * 24);
/// Lines in a `periodic` block, and bytes in one.
pub const CRONS: usize = 64;
pub const CRON_BYTES: usize = 512;
/// Required keys, or optional ones, in a `parameterized` block.
pub const META_KEYS: usize = 1_000;
pub const DEPENDENCIES: usize = 64;
/// Errors, and warnings, reported for one job.
pub const FINDINGS: usize = 200;
