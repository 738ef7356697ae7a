//! The rules for the keyring.
//!
//! They keep one promise: once a rotation has landed, nothing more is sealed with an earlier key. So the secrets that
//! need such a key only ever become fewer, and a key that none needs can be removed.

use std::collections::BTreeSet;

use orch_model::Event;
use orch_model::job::JobSpec;
use orch_model::secret::{KeyId, Sealed};
use orch_state::Cluster;
use orch_state::cluster::{Job, KeyState, LiveSecret, SecretOwner};

#[derive(Debug, Clone, PartialEq)]
pub enum KeyCommand {
    /// Changes nothing if the log has a key.
    Adopt(KeyId),
    /// Makes `to` the active key, if `from` still is. `lost` are the keys to go on without.
    Rotate {
        from: KeyId,
        to: KeyId,
        lost: Vec<KeyId>,
    },
    /// Leaves out each secret that has changed since it was read.
    Reseal(Vec<Resealed>),
    Remove(KeyId),
}

/// A secret as it was read, and its value under the active key.
#[derive(Debug, Clone, PartialEq)]
pub struct Resealed {
    pub secret: LiveSecret,
    pub sealed: Sealed,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum KeyRejection {
    /// The service that sealed the secret seals it again.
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

pub(super) fn decide(cluster: &Cluster, command: &KeyCommand) -> Result<Vec<Event>, KeyRejection> {
    let active = cluster.keyring().active();
    match *command {
        KeyCommand::Adopt(key) => Ok(Vec::from_iter(active.is_none().then_some(Event::KeyAdopted { key }))),
        KeyCommand::Rotate { from, .. } if active != Some(from) => Err(KeyRejection::RotatedMeanwhile),
        KeyCommand::Rotate { from, to, ref lost } => {
            let earlier = lost.iter().filter(|&&key| cluster.keyring().state(key) == Some(KeyState::Retired));
            let retired = earlier.chain([&from]).map(|&key| Event::KeyRetired { key, lost: lost.contains(&key) });
            Ok(retired.chain([Event::KeyAdopted { key: to }]).collect())
        }
        KeyCommand::Reseal(ref batch) => {
            batch.iter().try_for_each(|it| check_sealed(cluster, &it.sealed))?;
            Ok(batch.iter().filter_map(|it| reseal(cluster, it)).collect())
        }
        KeyCommand::Remove(key) => remove(cluster, key),
    }
}

fn reseal(cluster: &Cluster, Resealed { secret, sealed }: &Resealed) -> Option<Event> {
    let sealed = sealed.clone();
    match &secret.owner {
        SecretOwner::Variable(key) => {
            let stored = cluster.variable(key).filter(|stored| stored.items == secret.sealed)?;
            Some(Event::VariableResealed { metadata: stored.metadata.clone(), items: sealed })
        }
        SecretOwner::Source(definition) => {
            let (job, incarnation, version) = (definition.job.clone(), definition.incarnation, definition.version);
            let kept = cluster.incarnation(incarnation)?.revision(version)?.source.as_ref()?;
            (*kept == secret.sealed).then_some(Event::JobSourceKept { job, incarnation, version, source: sealed })
        }
        SecretOwner::Password { original, .. } => (*cluster.keyring().password(original) == secret.sealed)
            .then(|| Event::PasswordResealed { original: original.clone(), sealed }),
    }
}

fn remove(cluster: &Cluster, key: KeyId) -> Result<Vec<Event>, KeyRejection> {
    let is_lost = match cluster.keyring().state(key).ok_or(KeyRejection::Unknown(key))? {
        KeyState::Active => return Err(KeyRejection::Active(key)),
        KeyState::Removed => return Ok(Vec::new()),
        state => state == KeyState::Lost,
    };
    // Nobody can overwrite a job's earlier versions, so they would keep a lost key for as long as they are kept.
    let mut users = cluster.secrets().filter(|it| it.sealed.key() == key && !(is_lost && it.is_superseded));
    match users.next() {
        Some(first) => Err(KeyRejection::InUse { key, count: 1 + users.count(), example: first.owner.to_string() }),
        None => Ok(vec![Event::KeyRemoved { key }]),
    }
}

/// Refuses a new secret that an earlier key sealed.
pub(super) fn check_sealed(cluster: &Cluster, sealed: &Sealed) -> Result<(), KeyRejection> {
    if cluster.keyring().active() == Some(sealed.key()) { Ok(()) } else { Err(KeyRejection::Outdated) }
}

/// A password that the job has already is no new secret, whichever key sealed it.
pub(super) fn check_passwords(cluster: &Cluster, current: Option<&Job>, spec: &JobSpec) -> Result<(), KeyRejection> {
    let mut new: BTreeSet<_> = spec.sealed_credentials().collect();
    for revision in current.into_iter().flat_map(Job::revisions).rev() {
        if new.is_empty() {
            break;
        }
        revision.definition.spec.sealed_credentials().for_each(|kept| _ = new.remove(&kept));
    }
    new.iter().try_for_each(|password| check_sealed(cluster, password))
}
