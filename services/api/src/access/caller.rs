//! The sender of a request, and the rights that it has now.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_api_core::audit::Who;
use orch_model::acl::{Policy, PoolCapability, SecretHash, Token, TokenKind, VariableCapability};
use orch_model::record::{Role, Sender};
use orch_model::secret::Secret;
use orch_model::{Index, JobKey, Name, Timestamp};
use orch_replica::Replica;
use orch_state::cluster::{Access, StoredRow};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Identity, Need, Rights};
use crate::error::Error;
use crate::peer::Client;

/// Why an access check failed. Nomad's clients match on the words that these messages start with. No message contains
/// the token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("Permission denied: ACL token not found; it is mistyped, or has been deleted")]
    UnknownToken,
    #[error("Permission denied: ACL token expired; ask for a new one")]
    Expired,
    #[error("Permission denied: this needs {0}, and the request has no token; set ORCH_TOKEN or send X-Nomad-Token")]
    NoToken(Need),
    #[error("Permission denied: this needs {0}")]
    Lacks(Need),
    #[error("Permission denied: this needs a host_volume rule that lets the job mount {0:?} as it asks")]
    Volume(Name),
    #[error(
        "Permission denied: an isolated task may only read the service catalog; to let it do more, start orchd with \
         --acl and give the task a token"
    )]
    Isolated,
}

/// The sender of one request. Clones share their authorization state, so reauthorizing one applies to all.
#[derive(Clone)]
pub struct Caller(Arc<CallerState>);

struct CallerState {
    identity: Identity,
    /// The right that the route requires.
    need: Need,
    /// The namespace that the query names, or `None` for `*`.
    namespace: Option<Name>,
    /// Whether this service requires tokens even if the log's ACLs have not been bootstrapped.
    acl: bool,
    authorization: Mutex<Authorization>,
}

struct Authorization {
    /// The index of the last change to tokens and policies that this state reflects.
    as_of: Option<Index>,
    /// Whether ACLs are enabled.
    enforced: bool,
    token: Option<Arc<StoredRow<Token>>>,
    rights: Rights,
    /// The namespaces of the jobs that this request has accessed. [`Caller::reauthorize`] checks them again.
    accessed_namespaces: BTreeSet<Name>,
}

impl Caller {
    /// Creates a caller that has no rights until [`reauthorize`](Self::reauthorize) is first called.
    pub(crate) fn new(identity: Identity, need: Need, namespace: Option<Name>, acl: bool) -> Self {
        let authorization = Authorization {
            as_of: None,
            enforced: true,
            token: None,
            rights: Rights::of([]),
            accessed_namespaces: BTreeSet::new(),
        };
        Self(Arc::new(CallerState { identity, need, namespace, acl, authorization: Mutex::new(authorization) }))
    }

    /// Checks the request against the tokens and policies in `present`. These must be the current ones, even for a read
    /// of the past, or a revoked token would still work.
    pub fn reauthorize(&self, present: &Access, now: Timestamp) -> Result<(), Denial> {
        let CallerState { identity: Identity { secret, .. }, need, namespace, acl, authorization } = &*self.0;
        let mut authorization = authorization.lock();
        if authorization.as_of != Some(present.changed()) {
            authorization.as_of = Some(present.changed());
            authorization.enforced = *acl || present.bootstrapped().is_some();
            authorization.token =
                secret.as_ref().and_then(|secret| present.token_by_secret(&SecretHash::of(secret))).cloned();
            authorization.rights = match authorization.token.as_ref().map(|token| &token.value.kind) {
                _ if !authorization.enforced => Rights::All,
                Some(TokenKind::Management) => Rights::All,
                Some(TokenKind::Client { policies }) => rights_of_policies(present, policies),
                None if secret.is_some() => Rights::of([]),
                None => rights_of_policies(present, &[Policy::ANONYMOUS.into()]),
            };
        }
        match &authorization.token {
            _ if !authorization.enforced || *need == Need::Public => Ok(()),
            None if secret.is_some() => Err(Denial::UnknownToken),
            Some(token) if token.value.has_expired(now) => Err(Denial::Expired),
            Some(_) if *need == Need::Token => Ok(()),
            _ => {
                let is_still_allowed =
                    |namespace: &Name| authorization.rights.in_namespace(need.capabilities(), namespace);
                let is_allowed = authorization.rights.satisfy(*need, namespace.as_deref())
                    && authorization.accessed_namespaces.iter().all(is_still_allowed);
                self.deny_unless(is_allowed, *need)
            }
        }
    }

    /// Resolves once the request would be denied, as when its token is deleted or expires. A stream or websocket must
    /// end then.
    pub async fn until_denied(&self, replica: &Replica) -> Denial {
        let mut applied_index = replica.watch();
        loop {
            let now = Timestamp::now();
            if let Err(denial) = self.reauthorize(replica.read().cluster.access(), now) {
                return denial;
            }
            match self.token().and_then(|token| token.value.expires) {
                Some(expires) => drop(tokio::time::timeout(expires.since(now), applied_index.changed()).await),
                None => drop(applied_index.changed().await),
            }
        }
    }

    /// Whether the caller has the route's capability in this namespace, or `read-job` if the route names none.
    pub fn sees_namespace(&self, namespace: &str) -> bool {
        self.rights().in_namespace(self.0.need.capabilities(), namespace)
    }

    pub fn sees(&self, job: &JobKey) -> bool {
        self.sees_namespace(job.namespace())
    }

    /// Requires access to the job that the request is about. Unlike [`sees`](Self::sees), it also remembers the job's
    /// namespace, so that [`reauthorize`](Self::reauthorize) notices if the caller loses access to it.
    pub fn require_job_access(&self, job: &JobKey) -> Result<(), Denial> {
        self.0.authorization.lock().accessed_namespaces.insert(job.namespace().into());
        self.deny_unless(self.sees(job), Need::Object(self.0.need.capabilities()))
    }

    /// Requires a right that only some requests need, in addition to the route's own.
    pub fn require(&self, need: Need, namespace: Option<&str>) -> Result<(), Denial> {
        self.deny_unless(self.rights().satisfy(need, namespace), need)
    }

    pub fn require_variable(&self, wanted: VariableCapability, namespace: &str, path: &str) -> Result<(), Denial> {
        self.deny_unless(self.rights().on_variable(wanted, namespace, path), Need::Variables(wanted))
    }

    pub fn require_pool(&self, wanted: PoolCapability, pool: &str) -> Result<(), Denial> {
        let allowed = self.rights().on_node_pool(wanted, pool);
        self.deny_unless(allowed, Need::Pool(wanted))
    }

    /// Returns the caller's rights under a lock. Drop the guard at once, because most other methods take the same lock.
    pub fn rights(&self) -> MappedMutexGuard<'_, Rights> {
        MutexGuard::map(self.0.authorization.lock(), |authorization| &mut authorization.rights)
    }

    pub fn token(&self) -> Option<Arc<StoredRow<Token>>> {
        self.0.authorization.lock().token.clone()
    }

    pub(crate) fn secret(&self) -> Option<&Secret> {
        self.0.identity.secret.as_ref()
    }

    /// Names the caller for the log. The name is the token's. Where tokens are not in use, it is the one that the
    /// request claims.
    pub(crate) fn who(&self) -> Who {
        let token = self.token();
        let name = match token.as_ref().map(|row| &row.value) {
            Some(token) if token.name.is_empty() => Some(token.accessor.short().into()),
            Some(token) => Some(token.name.clone()),
            None => self.claimed_name().ok().flatten(),
        };
        let sender = Sender { accessor: token.map(|row| row.value.accessor), address: self.0.identity.address };
        Who { actor: Role::User.named(name.unwrap_or("anonymous".into())), sender: Some(sender) }
    }

    /// The name in `X-Orch-User`, which counts only where tokens are not in use.
    pub(crate) fn claimed_name(&self) -> Result<Option<Name>, Error> {
        if self.is_enforced() { Ok(None) } else { self.0.identity.claimed_name() }
    }

    /// Returns the identity that per-client limits count this request against.
    pub(crate) fn client(&self) -> Client {
        self.token()
            .map_or(Client::Peer(self.0.identity.peer), |token| Client::TokenAccessor(token.value.accessor.as_u128()))
    }

    /// Denies an isolated task, even if it has a token.
    pub fn deny_isolated_task(&self) -> Result<(), Denial> {
        if self.0.identity.peer.may_be_isolated() { Err(Denial::Isolated) } else { Ok(()) }
    }

    /// The check for every request that does more than read the service catalog. Without ACLs it denies isolated tasks.
    /// With ACLs it denies nobody, because a task then has the rights of its token, like any other caller.
    pub fn deny_isolated_task_without_acls(&self) -> Result<(), Denial> {
        if self.is_enforced() { Ok(()) } else { self.deny_isolated_task() }
    }

    /// Whether ACLs are enabled.
    pub fn is_enforced(&self) -> bool {
        self.0.authorization.lock().enforced
    }

    fn deny_unless(&self, is_allowed: bool, need: Need) -> Result<(), Denial> {
        match self.0.identity.secret {
            _ if is_allowed => Ok(()),
            Some(_) => Err(Denial::Lacks(need)),
            None => Err(Denial::NoToken(need)),
        }
    }
}

fn rights_of_policies(access: &Access, policies: &[Name]) -> Rights {
    Rights::of(policies.iter().filter_map(|name| access.policy(name)).map(|policy| &policy.value.rules))
}
