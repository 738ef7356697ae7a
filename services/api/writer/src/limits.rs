//! The limits on writes. The api service applies some of them to reads too.

use std::time::Duration;

/// How many writes may wait in the queue of the commit loop. Any more are refused as overload.
pub const QUEUED_WRITES: usize = 4_096;
/// The most writes that the commit loop decides in one round, and so commits as one batch.
pub const ROUND_WRITES: usize = 1_024;
/// How long a write may wait to be committed, including retries. After that it fails, although an append that has
/// already started is allowed to finish.
pub const QUEUE_TIME: Duration = Duration::from_secs(5);
/// How long one append may be retried.
pub const COMMIT_TIME: Duration = Duration::from_secs(4);
/// How long a request waits for the view to catch up with the log.
pub const CATCH_UP_TIME: Duration = Duration::from_secs(5);
/// The pause between attempts while the log is unavailable.
pub const OUTAGE_PAUSE: Duration = Duration::from_millis(100);
