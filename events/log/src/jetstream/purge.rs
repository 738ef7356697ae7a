//! Purges the start of the stream.

use orch_model::Cursor;

use super::scrub::Source;
use super::stream::Stream;
use crate::LogError;
use crate::message::check_cut;

pub async fn purge(stream: &Stream, through: Cursor) -> Result<(), LogError> {
    // JetStream purges everything if it is given zero or a sequence past the end. The checks below let through only
    // indexes within the extent.
    let extent = stream.extent().await?;
    let found = stream.message_at(through.index, extent).await?;
    match check_cut(stream.epoch, extent, through, found.as_ref()) {
        _ if through.index < extent.first => return Ok(()),
        // If the message is missing, the cut is at the end of a hole, or at a record that has been damaged since it was
        // read.
        Ok(_) => {}
        Err(LogError::BadCut { .. }) if ends_a_broken_batch(stream, through).await? => {}
        Err(error) => return Err(error),
    }
    stream.api.purge_before(through.index.next()).await?;
    stream.scrubber.request_scrub();
    Ok(())
}

/// Whether `cut` is valid although it is inside a batch. A reader can stop at the end of a hole, and where a full store
/// has truncated a batch.
async fn ends_a_broken_batch(stream: &Stream, cut: Cursor) -> Result<bool, LogError> {
    if cut.record.is_none() {
        let source = stream.scrubber.scrub().await?.source_of(cut.index);
        return Ok(matches!(source, Source::Hole(hole) if hole.last == cut.index));
    }
    Ok(stream.api.batch_position_at(cut.index.next()).await?.is_none_or(|next| next.is_first))
}
