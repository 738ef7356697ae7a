//! Rotates to a new active key, and removes an old key.

use orch_api_core::{Command, KeyCommand};
use orch_model::Event;
use orch_model::secret::KeyId;

use super::peers::{self, KeyReport};
use super::store::KeyStore;
use super::{KeyError, reseal};
use crate::error::{Error, Result};
use crate::http::Write;
use crate::{Api, limits};

pub struct Rotation {
    pub key: KeyId,
    /// The reports of the other api services that replied.
    pub reports: Vec<KeyReport>,
}

/// Rotates the key. Before the log names the new key, it is on disk here and at every other service that replied. With
/// `force`, the rotation goes ahead even if a key that is still needed is lost.
pub async fn rotate(write: &Write, force: bool) -> Result<Rotation> {
    let api = &*write.api;
    api.catch_up().await.map_err(Error::NotSaved)?;
    let Some(from) = api.replica.read().cluster.keyring().active() else {
        return Ok(Rotation { key: api.sealing_key().await?.id(), reports: Vec::new() });
    };
    // The format level is checked first, so that no key is generated for a rotation that would be rejected.
    orch_api_core::check_level(&api.replica.read().cluster, &[Event::KeyRetired { key: from, lost: false }])?;
    let lost = lost_keys(api, force).await?;
    let to = api.with_store(KeyStore::generate).await.map_err(KeyError::Unwritable)?;
    let reports = peers::collect_reports(api, Some(to)).await;
    submit(write, KeyCommand::Rotate { from, to, lost }).await?;
    // Any resealing that this does not finish continues in the background.
    drop(tokio::time::timeout(limits::RESEAL_TIME, reseal::run(api)).await);
    Ok(Rotation { key: to, reports })
}

/// Returns the needed keys that no api service has. Without `force`, any such key is an error.
async fn lost_keys(api: &Api, force: bool) -> Result<Vec<KeyId>, KeyError> {
    let held = api.load_and_fetch_keys().await;
    let lost = api.missing_needed_keys(&held);
    let Some(&first) = lost.first() else { return Ok(lost) };
    if !force {
        return Err(api.missing_key_error(first, &held));
    }
    // If another service has the key, it is not lost. A forced rotation would then leave this service without the old
    // key, and that service without the new one.
    for KeyReport { service, holds, .. } in peers::collect_reports(api, None).await {
        if let Some(&key) = lost.iter().find(|key| holds.contains(key)) {
            return Err(KeyError::HeldElsewhere { key, service });
        }
    }
    Ok(lost)
}

/// Removes a key, and returns the reports of the services that have erased it, this one's first.
pub async fn remove(write: &Write, key: KeyId) -> Result<Vec<KeyReport>> {
    submit(write, KeyCommand::Remove(key)).await?;
    write.api.catch_up().await.map_err(Error::Unavailable)?;
    let own = peers::own_report(&write.api).await;
    Ok([vec![own], peers::collect_reports(&write.api, None).await].concat())
}

async fn submit(write: &Write, command: KeyCommand) -> Result<()> {
    write.commit(Command::Keyring(command)).await.map(drop)
}
