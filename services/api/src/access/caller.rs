//! Who is asking, and what they may do now.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_model::acl::{Policy, PoolCapability, SecretHash, Token, TokenKind, VariableCapability};
use orch_model::secret::Secret;
use orch_model::{Index, JobKey, Name, Timestamp};
use orch_replica::Replica;
use orch_state::cluster::{Access, Kept};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::{Need, Rights};
use crate::peer::{Client, Peer};

/// Nomad's clients look for the words that open these. None repeats the token.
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

/// Clones share one judgement, so renewing any of them renews all.
#[derive(Clone)]
pub struct Caller(Arc<Shared>);

struct Shared {
    peer: Peer,
    secret: Option<Secret>,
    need: Need,
    /// The one that the query names, or `None` for `*`.
    namespace: Option<Name>,
    /// Whether this service asks for tokens whatever the log says.
    acl: bool,
    standing: Mutex<Standing>,
}

struct Standing {
    /// The last change to tokens and policies that this reflects.
    as_of: Option<Index>,
    enforced: bool,
    token: Option<Arc<Kept<Token>>>,
    rights: Rights,
    /// The namespaces of the objects that the request was admitted to.
    relies_on: BTreeSet<Name>,
}

impl Caller {
    /// It has no rights until it is [renewed](Self::renew).
    pub(crate) fn new(peer: Peer, secret: Option<Secret>, need: Need, namespace: Option<Name>, acl: bool) -> Self {
        let standing =
            Standing { as_of: None, enforced: true, token: None, rights: Rights::of([]), relies_on: BTreeSet::new() };
        Self(Arc::new(Shared { peer, secret, need, namespace, acl, standing: Mutex::new(standing) }))
    }

    /// Judges the request by `present`, which must never be a view of the past.
    pub fn renew(&self, present: &Access, now: Timestamp) -> Result<(), Denial> {
        let Shared { secret, need, namespace, acl, standing, .. } = &*self.0;
        let mut standing = standing.lock();
        if standing.as_of != Some(present.changed()) {
            standing.as_of = Some(present.changed());
            standing.enforced = *acl || present.bootstrapped().is_some();
            standing.token = secret.as_ref().and_then(|it| present.token_by_secret(&SecretHash::of(it))).cloned();
            standing.rights = match standing.token.as_ref().map(|token| &token.value.kind) {
                _ if !standing.enforced => Rights::All,
                Some(TokenKind::Management) => Rights::All,
                Some(TokenKind::Client { policies }) => rights(present, policies),
                None if secret.is_some() => Rights::of([]),
                None => rights(present, &[Policy::ANONYMOUS.into()]),
            };
        }
        match &standing.token {
            _ if !standing.enforced || *need == Need::Public => Ok(()),
            None if secret.is_some() => Err(Denial::UnknownToken),
            Some(token) if token.value.has_expired(now) => Err(Denial::Expired),
            Some(_) if *need == Need::Token => Ok(()),
            _ => {
                let still_holds = |namespace: &Name| standing.rights.in_namespace(need.capabilities(), namespace);
                let met =
                    standing.rights.meet(*need, namespace.as_deref()) && standing.relies_on.iter().all(still_holds);
                self.unless(met, *need)
            }
        }
    }

    /// Resolves once the request would no longer be admitted. A connection that outlives its response must end then.
    pub async fn lapsed(&self, replica: &Replica) -> Denial {
        let mut folded = replica.watch();
        loop {
            let now = Timestamp::now();
            if let Err(denial) = self.renew(replica.read().cluster.access(), now) {
                return denial;
            }
            match self.token().and_then(|token| token.value.expires) {
                Some(expires) => drop(tokio::time::timeout(expires.since(now), folded.changed()).await),
                None => drop(folded.changed().await),
            }
        }
    }

    /// Whether the route's capability, or else `read-job`, is held in this namespace.
    pub fn sees_namespace(&self, namespace: &str) -> bool {
        self.rights().in_namespace(self.0.need.capabilities(), namespace)
    }

    pub fn sees(&self, job: &JobKey) -> bool {
        self.sees_namespace(job.namespace())
    }

    /// As [`sees`](Self::sees), for the object that the request is about. It must go on holding.
    pub fn admit_to(&self, job: &JobKey) -> Result<(), Denial> {
        self.0.standing.lock().relies_on.insert(job.namespace().into());
        self.unless(self.sees(job), Need::Object(self.0.need.capabilities()))
    }

    /// For what some requests need on top of their route's need.
    pub fn require(&self, need: Need, namespace: Option<&str>) -> Result<(), Denial> {
        self.unless(self.rights().meet(need, namespace), need)
    }

    pub fn require_variable(&self, wanted: VariableCapability, namespace: &str, path: &str) -> Result<(), Denial> {
        self.unless(self.rights().on_variable(wanted, namespace, path), Need::Variables(wanted))
    }

    pub fn require_pool(&self, wanted: PoolCapability, pool: &str) -> Result<(), Denial> {
        let allowed = self.rights().on_node_pool(wanted, pool);
        self.unless(allowed, Need::Pool(wanted))
    }

    /// Ask one question, and let go.
    pub fn rights(&self) -> MappedMutexGuard<'_, Rights> {
        MutexGuard::map(self.0.standing.lock(), |standing| &mut standing.rights)
    }

    pub fn token(&self) -> Option<Arc<Kept<Token>>> {
        self.0.standing.lock().token.clone()
    }

    pub(crate) fn secret(&self) -> Option<&Secret> {
        self.0.secret.as_ref()
    }

    pub(crate) fn client(&self) -> Client {
        self.token().map_or(Client::Peer(self.0.peer), |token| Client::Token(token.value.accessor.as_u128()))
    }

    /// For what no isolated task may do, even where tokens are in use.
    pub fn require_no_task(&self) -> Result<(), Denial> {
        if self.0.peer.may_be_isolated() { Err(Denial::Isolated) } else { Ok(()) }
    }

    /// For all but reading the catalog. Where tokens are in use, a task has the rights of its token like anybody else.
    pub fn require_more_than_catalog(&self) -> Result<(), Denial> {
        if self.is_enforced() { Ok(()) } else { self.require_no_task() }
    }

    /// Whether tokens are in use.
    pub fn is_enforced(&self) -> bool {
        self.0.standing.lock().enforced
    }

    fn unless(&self, met: bool, need: Need) -> Result<(), Denial> {
        match self.0.secret {
            _ if met => Ok(()),
            Some(_) => Err(Denial::Lacks(need)),
            None => Err(Denial::NoToken(need)),
        }
    }
}

fn rights(access: &Access, policies: &[Name]) -> Rights {
    Rights::of(policies.iter().filter_map(|name| access.policy(name)).map(|policy| &policy.value.rules))
}
