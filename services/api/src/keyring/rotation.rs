//! Making a new key the active one, and removing an old one.

use orch_api_core::{Command, KeyCommand, Request};
use orch_model::Event;
use orch_model::secret::KeyId;

use super::peers::{self, Report};
use super::store::KeyStore;
use super::{KeyError, reseal};
use crate::access::Caller;
use crate::error::{Error, Result};
use crate::http::Write;
use crate::{Api, limits};

pub struct Rotation {
    pub key: KeyId,
    /// Those of the other api services that answered.
    pub reports: Vec<Report>,
}

/// The new key is durable here, and at each other service that answers, before the log names it.
pub async fn rotate(write: &Write, force: bool) -> Result<Rotation> {
    let api = &*write.api;
    api.catch_up().await.map_err(Error::NotSaved)?;
    let Some(from) = api.replica.read().cluster.keyring().active() else {
        return Ok(Rotation { key: api.sealing_key().await?.id(), reports: Vec::new() });
    };
    // No key is made for a rotation that the log's format level rules out.
    orch_api_core::check_level(&api.replica.read().cluster, &[Event::KeyRetired { key: from, lost: false }])?;
    let lost = lost_keys(api, force).await?;
    let to = api.with_store(KeyStore::generate).await.map_err(KeyError::Unwritable)?;
    let reports = peers::survey(api, Some(to)).await;
    submit(write, KeyCommand::Rotate { from, to, lost }).await?;
    // What this does not finish goes on in the background.
    drop(tokio::time::timeout(limits::RESEAL_TIME, reseal::run(api)).await);
    Ok(Rotation { key: to, reports })
}

/// The keys that are needed, and that no api service has. Without `force` there must be none.
async fn lost_keys(api: &Api, force: bool) -> Result<Vec<KeyId>, KeyError> {
    let held = api.gather_keys().await;
    let lost = api.lacking(&held);
    let Some(&first) = lost.first() else { return Ok(lost) };
    if !force {
        return Err(api.missing(first, &held));
    }
    // Going on would leave each of the two services without the other's key.
    for Report { service, holds, .. } in peers::survey(api, None).await {
        if let Some(&key) = lost.iter().find(|key| holds.contains(key)) {
            return Err(KeyError::HeldElsewhere { key, service });
        }
    }
    Ok(lost)
}

/// Gives the reports of the services that have erased the key, with this one's first.
pub async fn remove(write: &Write, key: KeyId) -> Result<Vec<Report>> {
    submit(write, KeyCommand::Remove(key)).await?;
    write.api.catch_up().await.map_err(Error::Unavailable)?;
    let own = peers::own_report(&write.api).await;
    Ok([vec![own], peers::survey(&write.api, None).await].concat())
}

async fn submit(write: &Write, command: KeyCommand) -> Result<()> {
    let request = Request { actor: write.actor.clone(), command: Command::Keyring(command) };
    write.api.intents.submit(request, Some(Caller::clone(write.params.caller()))).await.map(drop)
}
