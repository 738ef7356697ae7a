//! The bounds on what requests may take. `docs/api.md` lists them for users.

use std::time::Duration;

pub const BODY_BYTES: usize = 4 * 1024 * 1024;
pub const ALL_BODIES_BYTES: usize = 32 * BODY_BYTES;
/// How long a whole body may take to arrive.
pub const BODY_TIME: Duration = Duration::from_secs(30);
/// Bytes in `X-Orch-User`.
pub const USER_BYTES: usize = 128;
pub const POLICY_BYTES: usize = 128 * 1024;
pub const TOKEN_POLICIES: usize = 256;
/// Nodes' look-ups that are answered at once. Others wait in the bus's queue.
pub const LOOKUPS: usize = 1_024;
/// Look-ups that wait for a change, on top of those.
pub const WAITING_LOOKUPS: usize = 65_536;
/// Bytes in the names and values of a variable's items.
pub const VARIABLE_BYTES: usize = 64 * 1024;
/// Bytes in the message and meta of a request to scale, and in the meta of a drain.
pub const NOTE_BYTES: usize = 4_096;
/// Bytes in a job's source with its variables. Sealed, they still fit in one record with the largest job.
pub const SOURCE_BYTES: usize = 160 * 1024;
/// Bytes in the path of an alloc's file, or of a program to run in a task.
pub const PATH_BYTES: usize = 4_096;
/// Pieces of one folder's listing, of up to 1,000 entries each.
pub const FOLDER_PAGES: usize = 100;
/// Bytes in one message from the client of an exec.
pub const EXEC_MESSAGE_BYTES: usize = 1024 * 1024;
/// Allocs whose health one request sets.
pub const VERDICTS: usize = 500;

/// Jobs that are being parsed or checked at once. Others wait their turn for up to [`QUEUE_TIME`].
pub const PARSERS: usize = 8;
/// Rows of a long table that a request goes through before it lets the fold go on.
pub const SWEPT_ROWS: usize = 2_048;
/// Lists that are being filtered or sorted at once, and for how long each may be. Others wait their turn for as long.
pub const FILTERS: usize = 8;
pub const FILTER_TIME: Duration = Duration::from_secs(20);
/// Writes that wait for the committer.
pub const QUEUED_WRITES: usize = 4_096;
/// With this many evals that no scheduler has looked at, no more jobs are taken.
pub const UNPLANNED_EVALS: usize = 10_000;
/// Writes that are decided together.
pub const ROUND_WRITES: usize = 1_024;
/// No attempt to commit a write starts later than this after it arrived.
pub const QUEUE_TIME: Duration = Duration::from_secs(5);
/// How long one append may be retried and followed up.
pub const COMMIT_TIME: Duration = Duration::from_secs(4);
/// How long a request waits for the view to catch up with the log.
pub const CATCH_UP_TIME: Duration = Duration::from_secs(5);
/// How long `system gc` waits for the gc service.
pub const GC_TIME: Duration = Duration::from_secs(45);
/// How long `job plan` waits for a scheduler.
pub const DRY_RUN_TIME: Duration = Duration::from_secs(30);
/// How long a read asks again while the log is away.
pub const READ_RETRY_TIME: Duration = Duration::from_secs(2);
/// Between attempts while the log is away.
pub const OUTAGE_PAUSE: Duration = Duration::from_millis(100);

/// It leaves room beside the blocked queries and the streams.
pub const CONNECTIONS: usize = 20_000;
/// How long a connection may wait for a request's head. Go's clients give theirs up sooner, and so never race with it.
pub const IDLE_TIME: Duration = Duration::from_mins(2);

pub const BLOCKED_QUERIES: usize = 16_384;
pub const DEFAULT_WAIT: Duration = Duration::from_mins(5);
pub const LONGEST_WAIT: Duration = Duration::from_mins(10);

/// Streams of events, logs, files and commands that are open at once.
pub const STREAMS: usize = 512;
/// An event stream is never silent for longer than this.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// Folds and searches of history that run at once. Others wait their turn for up to [`SEARCH_QUEUE_TIME`].
pub const SEARCHES: usize = 4;
pub const SEARCH_QUEUE_TIME: Duration = Duration::from_secs(10);
pub const SEARCH_TIME: Duration = Duration::from_secs(45);
/// Views of the past that are kept, and how long an unused one stays at least.
pub const PAST_VIEWS: usize = 6;
pub const PAST_VIEW_TIME: Duration = Duration::from_mins(1);
/// A time that is further ahead of this service's clock is in the future.
pub const CLOCK_SKEW: Duration = Duration::from_secs(5);
/// The most that `last` can ask for.
pub const LAST_EVENTS: usize = 10_000;
/// Subscribers of `/v1/event/stream` that fold the past at once. Others wait their turn.
pub const CATCHING_UP: usize = 4;

pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// Backups and verifications at once. Each reads the whole archive.
pub const LOG_PASSES: usize = 4;

/// How long an api service waits for the others, when it asks for a key or tells them of one.
pub const PEER_TIME: Duration = Duration::from_secs(2);
/// Requests about keys from other api services that are answered at once.
pub const KEY_REQUESTS: usize = 64;
/// How often a service looks at its key files and asks the others, and how often while it lacks a key.
pub const KEY_CHECK: Duration = Duration::from_secs(30);
pub const KEY_RETRY: Duration = Duration::from_secs(1);
/// What one write of a rotation seals anew. A larger secret has a write to itself.
pub const RESEALED_SECRETS: usize = 128;
pub const RESEALED_BYTES: usize = 96 * 1024;
/// How long a request to rotate waits for the secrets to be sealed anew.
pub const RESEAL_TIME: Duration = Duration::from_secs(20);
/// How many secrets the list of keys names for a key that is missing.
pub const UNREADABLE_SECRETS: usize = 1_000;

/// How long a request to end a stray waits for it to be gone.
pub const STRAY_END_TIME: Duration = Duration::from_secs(30);
