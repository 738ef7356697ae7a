//! The bounds on what requests may take. `docs/reference/api.md` lists them for users.

use std::time::Duration;

pub use orch_api_writer::limits::*;

use orch_runtime::FairSemaphore;

use crate::peer::Client;

/// How many of something there are for all clients together, and how many of them one client may have.
#[derive(Debug, Clone, Copy)]
pub struct Shared {
    pub all: usize,
    pub each: usize,
}

impl Shared {
    pub(crate) fn turns(self) -> FairSemaphore<Client> {
        FairSemaphore::new(self.all, self.each)
    }
}

/// Bytes in a request's head, and in what a connection buffers in each direction.
pub const HEAD_BYTES: usize = 128 * 1024;
/// Bytes that the kernel holds for a connection and has not sent yet.
pub const UNSENT_BYTES: u32 = 128 * 1024;
/// A long answer is made in pieces of about this size, each when the client is ready for it.
pub const PIECE_BYTES: usize = 256 * 1024;

pub const BODY_BYTES: usize = 4 * 1024 * 1024;
pub const ALL_BODIES_BYTES: usize = 32 * BODY_BYTES;
/// The part of that which bodies may fill that are not light. The rest is kept for light ones.
pub const HEAVY_BODIES_BYTES: Shared = Shared { all: 24 * BODY_BYTES, each: 16 * BODY_BYTES };
/// A light body has at most so many bytes, and takes at most so many once it is parsed.
pub const LIGHT_BODY_BYTES: usize = 32 * 1024;
pub const LIGHT_PARSED_BYTES: usize = 256 * 1024;
/// What the other bodies take once they are parsed. Further ones wait their turn.
pub const PARSED_BYTES: Shared = Shared { all: 96 << 20, each: 48 << 20 };
/// A body that has been arriving for longer than this gives up its room when that is needed.
pub const SLOW_BODY_TIME: Duration = Duration::from_secs(1);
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
/// Pieces of one directory's listing, of up to 1,000 entries each.
pub const DIRECTORY_PAGES: usize = 100;
/// Bytes in one message from the client of an exec.
pub const EXEC_MESSAGE_BYTES: usize = 1024 * 1024;
/// Allocs whose health one request sets.
pub const VERDICTS: usize = 500;

/// Light parsing, or light filtering, that is done at once. More waits its turn for up to [`QUEUE_TIME`].
pub const LIGHT_WORK: Shared = Shared { all: 8, each: 6 };
/// Heavy bodies, job files and diffs that are worked on at once. Others wait their turn for up to [`HEAVY_QUEUE_TIME`].
pub const PARSERS: Shared = Shared { all: 4, each: 2 };
pub const HEAVY_QUEUE_TIME: Duration = Duration::from_secs(20);
/// Rows of a long table that a request goes through before it lets the fold go on.
pub const SWEPT_ROWS: usize = 2_048;
/// After this long, filtering a list is heavy work.
pub const LIGHT_FILTER_TIME: Duration = Duration::from_millis(20);
/// Lists that get such work at once, and for how long each may.
pub const FILTERS: Shared = Shared { all: 8, each: 4 };
pub const FILTER_TIME: Duration = Duration::from_secs(20);
/// How long `system gc` waits for the gc service.
pub const GC_TIME: Duration = Duration::from_secs(45);
/// How long `job plan` waits for a scheduler.
pub const DRY_RUN_TIME: Duration = Duration::from_secs(30);
/// How long a read asks again while the log is away.
pub const READ_RETRY_TIME: Duration = Duration::from_secs(2);

/// It leaves room beside the blocked queries and the streams.
pub const CONNECTIONS: usize = 20_000;
/// How long a connection may wait for a request's head. Go's clients give theirs up sooner, and so never race with it.
pub const IDLE_TIME: Duration = Duration::from_mins(2);

pub const BLOCKED_QUERIES: Shared = Shared { all: CONNECTIONS, each: 16_384 };
pub const DEFAULT_WAIT: Duration = Duration::from_mins(5);
pub const LONGEST_WAIT: Duration = Duration::from_mins(10);

/// Streams of events, logs, files and commands that are open at once.
pub const STREAMS: Shared = Shared { all: 1_024, each: 512 };
/// Event streams that read older records than all others share. The rest wait their turn, and hold no record meanwhile.
pub const READING_BACK: Shared = Shared { all: 4, each: 2 };
/// Bytes in the newest records, which event streams share.
pub const RECENT_BYTES: usize = 8 << 20;
/// An event stream is never silent for longer than this.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// Folds and searches of history that run at once. Others wait their turn for up to [`SEARCH_QUEUE_TIME`].
pub const SEARCHES: Shared = Shared { all: 6, each: 4 };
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
pub const CATCHING_UP: Shared = Shared { all: 4, each: 2 };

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
