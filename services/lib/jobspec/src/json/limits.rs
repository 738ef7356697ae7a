//! The limits on what one job may ask for. Each is a maximum unless its name says otherwise. `docs/jobs/job-files.md`
//! lists them for users.

use std::time::Duration;

use orch_model::job::Group;

/// Bytes in a job's ID or name, or a group's name.
pub const NAME_BYTES: usize = 256;
/// Bytes in a name that becomes part of a file name or of an environment variable's name.
pub const SHORT_NAME_BYTES: usize = 128;
/// Groups in a job.
pub const GROUPS: usize = 1_000;
/// Tasks in a group.
pub const TASKS: usize = 128;
/// Actions in a task.
pub const ACTIONS: usize = 128;
/// A group's count.
pub const COUNT: u32 = Group::MAX_COUNT;
/// Ports in a group.
pub const PORTS: usize = 1_024;
/// Volumes in a group, and mounts or devices of one kind in a task.
pub const MOUNTS: usize = 256;
/// Templates in a task.
pub const TEMPLATES: usize = 128;
/// Artifacts in a task.
pub const ARTIFACTS: usize = 64;
/// Services in a group, including those of its tasks.
pub const SERVICES: usize = 64;
/// Checks in all of a group's services.
pub const CHECKS: usize = 128;
/// The encoded size of all of a group's services.
pub const SERVICE_BYTES: usize = 64 * 1024;
/// A check's `interval` or `timeout`.
pub const SHORTEST_CHECK_PERIOD: Duration = Duration::from_millis(100);
/// Constraints on one job, group or task.
pub const CONSTRAINTS: usize = 256;
/// Affinities, or spreads, on one job, group or task.
pub const PREFERENCES: usize = 32;
pub const SPREAD_TARGETS: usize = 100;
/// Different regular expressions in a job. Each is compiled when the job is submitted.
pub const PATTERNS: usize = 64;
/// The total compiled size of a job's regular expressions, which limits how long compiling them delays a scheduler.
pub const PATTERN_BYTES: usize = 2 << 20;
/// An amount in MHz or MB. The sum of a million such amounts still fits in 64 bits.
pub const RESOURCE: u64 = 1_000_000_000;
pub const OOM_SCORE: u64 = 1_000;
pub const LOG_FILES: u32 = 10_000;
pub const LOG_FILE_MB: u32 = 1_000_000;
/// The `attempts` of a restart or reschedule policy, and a check's counts of failures and successes.
pub const ATTEMPTS: u32 = 1_000_000;
/// A `kill_timeout` or `shutdown_delay`, or any duration in a check or a template.
pub const SHORT_DURATION: Duration = Duration::from_hours(24);
/// A `max_run_duration`, or any duration in `restart`, `reschedule`, `update`, `migrate` or `disconnect`.
pub const LONG_DURATION: Duration = Duration::from_hours(10 * 365 * 24);
/// Cron expressions in a `periodic` block.
pub const CRONS: usize = 64;
/// Bytes in one cron expression.
pub const CRON_BYTES: usize = 512;
/// Required keys, or optional ones, in a `parameterized` block.
pub const META_KEYS: usize = 1_000;
pub const DEPENDENCIES: usize = 64;
/// Errors, and warnings, reported for one job.
pub const ISSUES: usize = 200;
