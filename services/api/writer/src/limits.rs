//! The limits on writes. The api service applies some of them to reads too.

use std::time::Duration;

/// How many writes may wait for the committer.
pub const QUEUED_WRITES: usize = 4_096;
/// How many writes are decided together.
pub const ROUND_WRITES: usize = 1_024;
/// No attempt to commit a write starts later than this after the write arrived.
pub const QUEUE_TIME: Duration = Duration::from_secs(5);
/// How long one append may be retried.
pub const COMMIT_TIME: Duration = Duration::from_secs(4);
/// How long a request waits for the view to catch up with the log.
pub const CATCH_UP_TIME: Duration = Duration::from_secs(5);
/// The pause between attempts while the log is unavailable.
pub const OUTAGE_PAUSE: Duration = Duration::from_millis(100);
