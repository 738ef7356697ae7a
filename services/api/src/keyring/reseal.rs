//! Reseals the live secrets with the active key after a rotation.
//!
//! The remaining work is derived from the log alone. So any api service can do it, and one that starts continues where
//! another stopped.

use std::collections::BTreeSet;
use std::mem::take;

use orch_api_core::{KeyCommand, Resealed};
use orch_model::secret::{Key, SealError, Sealed};
use orch_state::Cluster;
use orch_state::cluster::{LiveSecret, SecretOwner};

use super::retry_on_rotation;
use crate::access::{jobs, variables};
use crate::error::Result;
use crate::{Api, limits};

/// Reseals every secret that this service can open. Only one batch is in flight at a time, so other writes are not
/// starved.
pub async fn run(api: &Api) -> Result<()> {
    let _guard = api.keys.resealing.lock().await;
    retry_on_rotation(|| reseal_all(api)).await
}

async fn reseal_all(api: &Api) -> Result<()> {
    let held = api.keys.store.held().keys.sealing;
    let (active, stale_secrets) = {
        let cluster = &api.replica.read().cluster;
        let Some(active) = cluster.keyring().active().and_then(|key| held.get(key)) else { return Ok(()) };
        (active, stale_secrets(cluster, |sealed| sealed.key() != active.id() && held.contains(sealed.key())))
    };
    let mut batch = Vec::new();
    let mut bytes = 0;
    for secret in stale_secrets {
        let Some(old) = held.get(secret.sealed.key()) else { continue };
        let Ok(sealed) = reseal(&secret, old, active) else {
            tracing::error!("{} is damaged, and cannot be resealed; overwrite or delete it", secret.owner);
            continue;
        };
        bytes += sealed.size();
        if !batch.is_empty() && (bytes > limits::RESEALED_BYTES || batch.len() == limits::RESEALED_SECRETS) {
            api.submit_as_service(KeyCommand::Reseal(take(&mut batch))).await?;
            bytes = sealed.size();
        }
        batch.push(Resealed { secret, sealed });
    }
    if batch.is_empty() { Ok(()) } else { api.submit_as_service(KeyCommand::Reseal(batch)).await }
}

/// Returns the secrets to reseal. A job's credential is listed once, however many versions of the job contain it.
fn stale_secrets(cluster: &Cluster, is_stale: impl Fn(&Sealed) -> bool) -> Vec<LiveSecret> {
    if cluster.keyring().kept().count() < 2 {
        return Vec::new();
    }
    let mut passwords = BTreeSet::new();
    let mut is_new = |secret: &LiveSecret| match &secret.owner {
        SecretOwner::Password { original, .. } => passwords.insert(original.clone()),
        SecretOwner::Variable(_) | SecretOwner::Source(_) => true,
    };
    cluster.secrets().filter(|secret| is_stale(&secret.sealed) && is_new(secret)).collect()
}

fn reseal(secret: &LiveSecret, old: &Key, new: &Key) -> Result<Sealed, SealError> {
    let context: &[&str] = match &secret.owner {
        SecretOwner::Variable(key) => &variables::context(key),
        SecretOwner::Source(definition) => &jobs::source_context(&definition.job),
        SecretOwner::Password { definition, original } => {
            let mut credentials = definition.spec.credentials(definition.job.namespace());
            &credentials.find(|credential| credential.sealed() == Some(original)).ok_or(SealError::Malformed)?.context
        }
    };
    Ok(new.seal(context, &old.open(context, &secret.sealed)?))
}
