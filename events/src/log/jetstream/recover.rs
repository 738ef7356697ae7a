//! Giving the stream a new epoch, and changing nothing else about it.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::STREAM;
use super::api::REQUEST_TIMEOUT;
use super::settings::EPOCH_KEY;
use super::stream::Stream;
use crate::Epoch;
use crate::log::LogError;

#[derive(Deserialize)]
struct Info {
    config: Value,
}

pub(super) async fn renew(stream: &Stream, epoch: Epoch) -> Result<(), LogError> {
    // This fails if another recovery has been quicker.
    stream.extent().await?;
    let Info { mut config } = stream.api.call(&format!("STREAM.INFO.{STREAM}"), &json!({}), REQUEST_TIMEOUT).await?;
    config["metadata"][EPOCH_KEY] = json!(epoch);
    let IgnoredAny = stream.api.call(&format!("STREAM.UPDATE.{STREAM}"), &config, REQUEST_TIMEOUT).await?;
    Ok(())
}
