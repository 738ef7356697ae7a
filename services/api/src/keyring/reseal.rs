//! Seals the live secrets anew with the active key.
//!
//! The log alone says what is left to do. So every api service can do it, and one that starts goes on where another
//! stopped.

use std::collections::BTreeSet;
use std::mem::take;

use orch_api_core::{KeyCommand, Resealed};
use orch_model::secret::{Key, SealError, Sealed};
use orch_state::Cluster;
use orch_state::cluster::{LiveSecret, SecretOwner};

use super::across_rotations;
use crate::access::{jobs, variables};
use crate::error::Result;
use crate::{Api, limits};

/// Ends once nothing is left that this service can open. One batch is under way at a time, so other writes go on.
pub async fn run(api: &Api) -> Result<()> {
    let _turn = api.keys.resealing.lock().await;
    across_rotations(|| pass(api)).await
}

async fn pass(api: &Api) -> Result<()> {
    let held = api.keys.store.held().keys.sealing;
    let (active, stale) = {
        let cluster = &api.replica.read().cluster;
        let Some(active) = cluster.keyring().active().and_then(|key| held.get(key)) else { return Ok(()) };
        (active, stale(cluster, |sealed| sealed.key() != active.id() && held.contains(sealed.key())))
    };
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for secret in stale {
        let Some(old) = held.get(secret.sealed.key()) else { continue };
        let Ok(sealed) = reseal(&secret, old, active) else {
            tracing::error!("{} is damaged, and cannot be sealed anew; overwrite or delete it", secret.owner);
            continue;
        };
        bytes += sealed.size();
        if !batch.is_empty() && (bytes > limits::RESEALED_BYTES || batch.len() == limits::RESEALED_SECRETS) {
            api.submit_own(KeyCommand::Reseal(take(&mut batch))).await?;
            bytes = sealed.size();
        }
        batch.push(Resealed { secret, sealed });
    }
    if batch.is_empty() { Ok(()) } else { api.submit_own(KeyCommand::Reseal(batch)).await }
}

/// A password is listed once, however many versions hold it.
fn stale(cluster: &Cluster, is_stale: impl Fn(&Sealed) -> bool) -> Vec<LiveSecret> {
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
            &credentials.find(|it| it.sealed() == Some(original)).ok_or(SealError::Malformed)?.context
        }
    };
    Ok(new.seal(context, &old.open(context, &secret.sealed)?))
}
