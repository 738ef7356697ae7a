//! The limits on what requests may use. Each constant is a maximum, unless it says otherwise. `docs/reference/api.md`
//! lists them for users.

use std::time::Duration;

pub use orch_api_writer::limits::*;

use orch_runtime::FairSemaphore;

use crate::peer::Client;

/// A limit for all clients together, and a lower one for each client.
#[derive(Debug, Clone, Copy)]
pub struct SharedLimit {
    pub all: usize,
    pub each: usize,
}

impl SharedLimit {
    pub(crate) fn semaphore(self) -> FairSemaphore<Client> {
        FairSemaphore::new(self.all, self.each)
    }
}

/// The size of a request's line and headers, and of a connection's buffer in each direction.
pub const HEAD_BYTES: usize = 128 * 1024;
/// The unsent bytes that the kernel buffers for a connection.
pub const UNSENT_BYTES: u32 = 128 * 1024;
/// A long response is built in chunks of about this size, each when the client is ready for it.
pub const CHUNK_BYTES: usize = 256 * 1024;

/// The size of one request's body.
pub const BODY_BYTES: usize = 4 * 1024 * 1024;
/// The size of all bodies that are in memory at once.
pub const ALL_BODIES_BYTES: usize = 32 * BODY_BYTES;
/// The part of `ALL_BODIES_BYTES` that heavy bodies, which are all that are not light, may use. The rest is reserved
/// for light ones.
pub const HEAVY_BODIES_BYTES: SharedLimit = SharedLimit { all: 24 * BODY_BYTES, each: 16 * BODY_BYTES };
/// A body is light if it is at most this large as text, and at most `LIGHT_PARSED_BYTES` once it is parsed.
pub const LIGHT_BODY_BYTES: usize = 32 * 1024;
pub const LIGHT_PARSED_BYTES: usize = 256 * 1024;
/// The memory for heavy bodies once they are parsed. Further ones wait.
pub const PARSED_BYTES: SharedLimit = SharedLimit { all: 96 << 20, each: 48 << 20 };
/// A body that has been arriving for longer than this is evicted when its memory is needed.
pub const SLOW_BODY_TIME: Duration = Duration::from_secs(1);
/// How long a whole body may take to arrive.
pub const BODY_TIME: Duration = Duration::from_secs(30);
/// The length of `X-Orch-User`.
pub const USER_BYTES: usize = 128;
/// The size of an ACL policy, with its rules expanded.
pub const POLICY_BYTES: usize = 128 * 1024;
/// The policies of one token.
pub const TOKEN_POLICIES: usize = 256;
/// The requests from nodes that are handled at once. Others wait in the bus's queue.
pub const LOOKUPS: usize = 1_024;
/// The blocking requests from nodes that may wait, in addition to `LOOKUPS`.
pub const WAITING_LOOKUPS: usize = 65_536;
/// The size of the names and values of a variable's items.
pub const VARIABLE_BYTES: usize = 64 * 1024;
/// The size of the message and meta of a scaling request, and of the meta of a drain.
pub const NOTE_BYTES: usize = 4_096;
/// The size of a job's source with its variables. Once sealed, they still fit in one record with the largest job.
pub const SOURCE_BYTES: usize = 160 * 1024;
/// The length of the path of an alloc's file, or of a program to run in a task.
pub const PATH_BYTES: usize = 4_096;
/// The pages of one directory listing, of up to 1,000 entries each.
pub const DIRECTORY_PAGES: usize = 100;
/// The size of one message from the client of an exec session.
pub const EXEC_MESSAGE_BYTES: usize = 1024 * 1024;
/// The allocs whose health one request may set.
pub const HEALTH_UPDATES: usize = 500;

/// The short parsing or filtering operations that run at once. Others wait for up to [`QUEUE_TIME`].
pub const LIGHT_WORK: SharedLimit = SharedLimit { all: 8, each: 6 };
/// The heavy bodies, job files and diffs that are processed at once. Others wait for up to [`HEAVY_QUEUE_TIME`].
pub const PARSERS: SharedLimit = SharedLimit { all: 4, each: 2 };
pub const HEAVY_QUEUE_TIME: Duration = Duration::from_secs(20);
/// The rows of a long table that a request reads before it releases the view's lock.
pub const ROWS_PER_BATCH: usize = 2_048;
/// Filtering a list becomes heavy work after this long.
pub const LIGHT_FILTER_TIME: Duration = Duration::from_millis(20);
/// The lists that are filtered as heavy work at once, and how long each may take.
pub const FILTERS: SharedLimit = SharedLimit { all: 8, each: 4 };
pub const FILTER_TIME: Duration = Duration::from_secs(20);
/// How long `system gc` waits for the gc service.
pub const GC_TIME: Duration = Duration::from_secs(45);
/// How long `job plan` waits for a scheduler.
pub const DRY_RUN_TIME: Duration = Duration::from_secs(30);
/// The forecasts and rebalance plans that run at once, each on its own copy of the state. Others wait for up to
/// [`FORECAST_QUEUE_TIME`]. Each may take [`FORECAST_TIME`].
pub const FORECASTS: SharedLimit = SharedLimit { all: 2, each: 1 };
pub const FORECAST_QUEUE_TIME: Duration = Duration::from_secs(20);
pub const FORECAST_TIME: Duration = Duration::from_mins(2);
/// The furthest deadline of a rebalance.
pub const REBALANCE_TIME: Duration = Duration::from_hours(30 * 24);
/// How long a read is retried while the log is unavailable.
pub const READ_RETRY_TIME: Duration = Duration::from_secs(2);

/// The open connections. This is more than one client's blocking queries plus all streams, so those cannot use them up.
pub const CONNECTIONS: usize = 20_000;
/// How long a connection may be idle. Go's clients close theirs sooner, so they never reuse one just as it is closed.
pub const IDLE_TIME: Duration = Duration::from_mins(2);

/// The blocking queries that wait at once.
pub const BLOCKED_QUERIES: SharedLimit = SharedLimit { all: CONNECTIONS, each: 16_384 };
/// How long a blocking query waits if it has no `wait` parameter, and the most that it can ask for.
pub const DEFAULT_WAIT: Duration = Duration::from_mins(5);
pub const LONGEST_WAIT: Duration = Duration::from_mins(10);

/// The streams of events, logs, files and exec sessions that are open at once.
pub const STREAMS: SharedLimit = SharedLimit { all: 1_024, each: 512 };
/// The event streams that may, at one time, read records that are too old for the shared cache. Others wait, and hold
/// no records meanwhile.
pub const BACKLOG_READERS: SharedLimit = SharedLimit { all: 4, each: 2 };
/// The size of the cache of recent records, which event streams share.
pub const RECENT_BYTES: usize = 8 << 20;
/// An idle event stream sends a heartbeat this often.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// The reads of the past and searches of the history that run at once. Others wait for up to [`SEARCH_QUEUE_TIME`].
/// Each may take [`SEARCH_TIME`].
pub const SEARCHES: SharedLimit = SharedLimit { all: 6, each: 4 };
pub const SEARCH_QUEUE_TIME: Duration = Duration::from_secs(10);
pub const SEARCH_TIME: Duration = Duration::from_secs(45);
/// The past views that are cached, and how long an unused one is kept at least.
pub const PAST_VIEWS: usize = 6;
pub const PAST_VIEW_TIME: Duration = Duration::from_mins(1);
/// A time that is further than this ahead of this service's clock counts as the future.
pub const CLOCK_SKEW: Duration = Duration::from_secs(5);
/// The largest value of the `last` parameter of `/v1/orch/events`.
pub const LAST_EVENTS: usize = 10_000;
/// The changes that `/v1/orch/diff` lists.
pub const CHANGES: usize = 1_000;
/// The largest value of the `last` parameter of `/v1/orch/launches`.
pub const LAUNCHES: usize = 1_000;
/// The subscribers of `/v1/event/stream` that may catch up from an old index at one time. Each folds its own copy of
/// the state. Others wait.
pub const CATCHING_UP: SharedLimit = SharedLimit { all: 4, each: 2 };

pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// The backups and verifications that run at once. Each reads the whole archive.
pub const ARCHIVE_SCANS: usize = 4;

/// How long an api service waits for the others when it requests a key or announces one.
pub const PEER_TIME: Duration = Duration::from_secs(2);
/// The requests about keys from other api services that are handled at once.
pub const KEY_REQUESTS: usize = 64;
/// How often a service checks its key files and asks the other services: normally, and while it lacks a key.
pub const KEY_CHECK: Duration = Duration::from_secs(30);
pub const KEY_RETRY: Duration = Duration::from_secs(1);
/// The secrets and bytes that one write of a rotation reseals. A larger secret gets a write of its own.
pub const RESEALED_SECRETS: usize = 128;
pub const RESEALED_BYTES: usize = 96 * 1024;
/// How long a request to rotate the key waits for the secrets to be resealed.
pub const RESEAL_TIME: Duration = Duration::from_secs(20);
/// For a key that this service lacks, how many of the secrets that it sealed are named in the list of keys.
pub const UNREADABLE_SECRETS: usize = 1_000;

/// How long a request to end a stray waits for it to be gone.
pub const STRAY_END_TIME: Duration = Duration::from_secs(30);

/// The length of a path or other text of a client's in an entry of the audit trail. More is cut off.
pub const AUDITED_TEXT_BYTES: usize = 256;
/// The size of the arguments of a command, as JSON. Once sealed, they still fit in one record.
pub const ARGUMENTS_BYTES: usize = 256 * 1024;
/// The entries in one page of the audit trail.
pub const AUDIT_PAGE_ENTRIES: usize = 1_000;
/// The least time between two reads of the audit trail that append the repeats that are counted.
pub const FLUSH_PAUSE: Duration = Duration::from_secs(1);
