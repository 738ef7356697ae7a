//! Gives the stream a new epoch, and changes nothing else about it.

use orch_model::Epoch;
use serde_json::{Value, json};

use super::STREAM;
use super::settings::EPOCH_KEY;
use super::stream::Stream;
use crate::LogError;

pub(super) async fn advance_epoch(stream: &Stream, epoch: Epoch) -> Result<(), LogError> {
    // This checks the epoch, and so fails if another recovery got there first.
    stream.extent().await?;
    let set_epoch = |config: &mut Value| {
        config["metadata"][EPOCH_KEY] = json!(epoch);
        true
    };
    stream.api.edit_stream(STREAM, set_epoch).await?;
    Ok(())
}
