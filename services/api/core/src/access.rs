//! The rules for tokens and policies.

use std::sync::Arc;
use std::time::Duration;

use orch_model::acl::{Policy, Token, TokenKind};
use orch_model::id::AccessorId;
use orch_model::{Event, Index, Name};
use orch_state::cluster::Access;

/// An expired token stays for this long, so that its holder is told that it has expired.
const EXPIRED_STAY: Duration = Duration::from_hours(1);

/// How many of them each new token clears away. More than one, so they cannot pile up.
const CLEARED_PER_TOKEN: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub enum AccessCommand {
    /// `reset` is the index of a bootstrap that this one may follow.
    Bootstrap {
        token: Token,
        reset: Option<Index>,
    },
    SetPolicy(Box<Policy>),
    DeletePolicy(Name),
    IssueToken(Token),
    ChangeToken {
        accessor: AccessorId,
        name: Name,
        kind: TokenKind,
    },
    RevokeToken(AccessorId),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum AccessRejection {
    #[error("ACL bootstrap already done (reset index: {0}); if its token is lost, start orchd with --acl-reset {0}")]
    Bootstrapped(Index),
    #[error("another token has that secret; choose another")]
    SecretInUse,
    #[error("ACL token not found: there is no token with the accessor {0}")]
    UnknownToken(AccessorId),
    #[error("ACL policy not found: there is no policy {0:?}")]
    UnknownPolicy(Name),
}

pub(super) fn decide(access: &Access, command: &AccessCommand) -> Result<Vec<Event>, AccessRejection> {
    let kept = |accessor: &AccessorId| access.token(*accessor).ok_or(AccessRejection::UnknownToken(*accessor));
    Ok(match command {
        AccessCommand::Bootstrap { token, reset } => match access.bootstrapped() {
            Some(done) if Some(done) != *reset => return Err(AccessRejection::Bootstrapped(done)),
            _ => [vec![Event::AclBootstrapped { accessor: token.accessor }], issue(access, token)?].concat(),
        },
        AccessCommand::SetPolicy(policy) => {
            let current = access.policy(&policy.name);
            if current.is_some_and(|it| Policy { created: None, ..Policy::clone(&it.value) } == **policy) {
                return Ok(Vec::new());
            }
            vec![Event::PolicySet(Arc::new(Policy { created: current.map(|it| it.created), ..Policy::clone(policy) }))]
        }
        AccessCommand::DeletePolicy(name) => {
            access.policy(name).map(|_| Event::PolicyDeleted { name: name.clone() }).into_iter().collect()
        }
        AccessCommand::IssueToken(token) => issue(access, token)?,
        AccessCommand::ChangeToken { accessor, name, kind } => {
            let current = kept(accessor)?;
            let (name, kind, created) = (name.clone(), kind.clone(), Some(current.created));
            vec![Event::TokenSet(Arc::new(Token { name, kind, created, ..Token::clone(&current.value) }))]
        }
        AccessCommand::RevokeToken(accessor) => vec![Event::TokenRevoked { accessor: kept(accessor)?.value.accessor }],
    })
}

fn issue(access: &Access, token: &Token) -> Result<Vec<Event>, AccessRejection> {
    if access.token_by_secret(&token.secret).is_some() {
        return Err(AccessRejection::SecretInUse);
    }
    let expired = access.tokens().filter(|old| old.value.has_expired(token.issued - EXPIRED_STAY));
    let cleared = expired.take(CLEARED_PER_TOKEN).map(|old| Event::TokenRevoked { accessor: old.value.accessor });
    Ok(cleared.chain([Event::TokenSet(Arc::new(token.clone()))]).collect())
}
