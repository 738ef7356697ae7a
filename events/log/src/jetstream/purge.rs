//! Purges the start of the stream.

use orch_model::Cursor;

use super::scrub::MessageLocation;
use super::stream::Stream;
use crate::LogError;
use crate::message::check_cut;

/// Removes every message up to and including `through`. See [`Log::purge`](crate::Log::purge).
pub async fn purge(stream: &Stream, through: Cursor) -> Result<(), LogError> {
    // JetStream purges everything if it is given zero or a sequence past the end. The checks below let through only
    // indexes within the extent.
    let extent = stream.extent().await?;
    let found = stream.message_at(through.index, extent).await?;
    match check_cut(stream.epoch, extent, through, found.as_ref()) {
        _ if through.index < extent.first => return Ok(()),
        // `check_cut` also succeeds if the stream has no message at that index. The purge may then go ahead: `through`
        // is the end of a hole, or a record that was damaged after a reader had read it.
        Ok(_) => {}
        Err(LogError::BadCut { .. }) if ends_a_broken_batch(stream, through).await? => {}
        Err(error) => return Err(error),
    }
    stream.api.purge_before(through.index.next()).await?;
    stream.scrubber.request_scrub();
    Ok(())
}

/// Whether a purge may end at `through`, although `check_cut` has refused it.
///
/// A purge must end where a batch ends, so that no reader sees half a batch. Two kinds of batch never get their last
/// message, and a reader stops after them all the same: one that a hole has broken, and one that a full store has
/// truncated.
async fn ends_a_broken_batch(stream: &Stream, through: Cursor) -> Result<bool, LogError> {
    if through.record.is_none() {
        // A cursor without a record is what a reader has after it has skipped a hole.
        let location = stream.scrubber.scrub().await?.locate(through.index);
        return Ok(matches!(location, MessageLocation::Hole(hole) if hole.last == through.index));
    }
    // The batch was truncated if no further message of it follows.
    Ok(stream.api.batch_position_at(through.index.next()).await?.is_none_or(|next| next.is_first))
}
