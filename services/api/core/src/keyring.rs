//! The rules for the keyring.
//!
//! Once a rotation is in the log, no new secret that is sealed with an earlier key is accepted. So the number of
//! secrets that need such a key can only fall, and the key can be removed when it reaches zero.

use std::collections::BTreeSet;

use orch_model::Event;
use orch_model::job::{JobSpec, JobVersion};
use orch_model::secret::{KeyId, Sealed};
use orch_state::Cluster;
use orch_state::cluster::{Job, KeyState, LiveSecret, SecretOwner};

#[derive(Debug, Clone, PartialEq)]
pub enum KeyCommand {
    /// Sets the log's first key. It changes nothing if the log already has an active key.
    Adopt(KeyId),
    /// Makes `to` the active key, provided that `from` is still the active key. `lost` lists the keys that the
    /// operator has chosen to go on without.
    Rotate {
        from: KeyId,
        to: KeyId,
        lost: Vec<KeyId>,
    },
    /// Stores secrets that were sealed again with the active key. A secret that has changed since it was read is
    /// skipped.
    Reseal(Vec<Resealed>),
    Remove(KeyId),
}

/// A secret as it was read, and the same value sealed with the active key.
#[derive(Debug, Clone, PartialEq)]
pub struct Resealed {
    pub secret: LiveSecret,
    pub sealed: Sealed,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum KeyRejection {
    /// The secret was sealed with a key that has since been retired. The api service seals it again with the new key,
    /// and retries.
    #[error("the key was rotated while the write was under way; nothing was saved, so send it again")]
    Outdated,
    #[error("another rotation came first; `orchctl keyring list` shows its key")]
    RotatedMeanwhile,
    #[error("key not found: the log has no key {0}; `orchctl keyring list` shows its keys")]
    Unknown(KeyId),
    #[error("the key {0} is the active one; run `orchctl keyring rotate` first")]
    Active(KeyId),
    #[error(
        "the key {key} is still needed by {count} of the live secrets, such as {example}; wait until they are sealed \
         anew, or overwrite or delete those that cannot be read. `orchctl keyring list` counts them"
    )]
    InUse { key: KeyId, count: usize, example: String },
}

pub(crate) fn decide(cluster: &Cluster, command: &KeyCommand) -> Result<Vec<Event>, KeyRejection> {
    let active = cluster.keyring().active();
    match *command {
        KeyCommand::Adopt(_) if active.is_some() => Ok(Vec::new()),
        KeyCommand::Adopt(key) => Ok(vec![Event::KeyAdopted { key }]),
        KeyCommand::Rotate { from, .. } if active != Some(from) => Err(KeyRejection::RotatedMeanwhile),
        KeyCommand::Rotate { from, to, ref lost } => {
            let newly_lost = lost.iter().filter(|&&key| cluster.keyring().state(key) == Some(KeyState::Retired));
            let retired = newly_lost.chain([&from]).map(|&key| Event::KeyRetired { key, lost: lost.contains(&key) });
            Ok(retired.chain([Event::KeyAdopted { key: to }]).collect())
        }
        KeyCommand::Reseal(ref batch) => {
            for resealed in batch {
                check_sealed_with_active_key(cluster, &resealed.sealed)?;
            }
            Ok(batch.iter().filter_map(|resealed| reseal(cluster, resealed)).collect())
        }
        KeyCommand::Remove(key) => remove(cluster, key),
    }
}

/// Returns `None` if the secret has been changed or deleted since it was read.
fn reseal(cluster: &Cluster, Resealed { secret, sealed }: &Resealed) -> Option<Event> {
    let sealed = sealed.clone();
    match &secret.owner {
        SecretOwner::Variable(key) => {
            let stored = cluster.variable(key).filter(|stored| stored.items == secret.sealed)?;
            Some(Event::VariableResealed { metadata: stored.metadata.clone(), items: sealed })
        }
        SecretOwner::Source(definition) => {
            let JobVersion { ref job, incarnation, version, .. } = **definition;
            let stored = cluster.incarnation(incarnation)?.revision(version)?.source.as_ref()?;
            let event = Event::JobSourceKept { job: job.clone(), incarnation, version, source: sealed };
            (*stored == secret.sealed).then_some(event)
        }
        SecretOwner::Password { original, .. } => {
            let stored = cluster.keyring().password(original);
            (*stored == secret.sealed).then(|| Event::PasswordResealed { original: original.clone(), sealed })
        }
    }
}

fn remove(cluster: &Cluster, key: KeyId) -> Result<Vec<Event>, KeyRejection> {
    let is_lost = match cluster.keyring().state(key).ok_or(KeyRejection::Unknown(key))? {
        KeyState::Active => return Err(KeyRejection::Active(key)),
        KeyState::Removed => return Ok(Vec::new()),
        state => state == KeyState::Lost,
    };
    // A secret that was sealed with a lost key cannot be resealed, only overwritten or deleted. One in a job's earlier
    // version cannot even be overwritten, and would block the removal until that version is collected. So for a lost
    // key, those secrets are ignored.
    let mut users = cluster.secrets().filter(|secret| secret.sealed.key() == key && !(is_lost && secret.is_superseded));
    match users.next() {
        Some(first) => Err(KeyRejection::InUse { key, count: 1 + users.count(), example: first.owner.to_string() }),
        None => Ok(vec![Event::KeyRemoved { key }]),
    }
}

/// Rejects a new secret that was sealed with an earlier key.
pub(crate) fn check_sealed_with_active_key(cluster: &Cluster, sealed: &Sealed) -> Result<(), KeyRejection> {
    if cluster.keyring().active() == Some(sealed.key()) { Ok(()) } else { Err(KeyRejection::Outdated) }
}

/// Checks the keys of a spec's new credentials. A credential that some version of the job already holds is not new, and
/// may be sealed with any key.
pub(crate) fn check_credentials(cluster: &Cluster, current: Option<&Job>, spec: &JobSpec) -> Result<(), KeyRejection> {
    let mut new: BTreeSet<_> = spec.sealed_credentials().collect();
    for revision in current.into_iter().flat_map(Job::revisions).rev() {
        if new.is_empty() {
            break;
        }
        for stored in revision.definition.spec.sealed_credentials() {
            new.remove(&stored);
        }
    }
    new.iter().try_for_each(|credential| check_sealed_with_active_key(cluster, credential))
}
