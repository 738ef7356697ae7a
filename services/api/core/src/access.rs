//! The rules for tokens and policies.

use std::sync::Arc;
use std::time::Duration;

use orch_model::acl::{Policy, Token, TokenKind};
use orch_model::id::AccessorId;
use orch_model::{Event, Index, Name};
use orch_state::cluster::Access;

/// An expired token is retained for this long, so that its holder is told that it has expired and not that it is
/// unknown.
const EXPIRED_RETENTION: Duration = Duration::from_hours(1);

/// Issuing a token also revokes up to this many expired ones. The limit is above one, so expired tokens are removed
/// faster than new ones are added.
const MAX_REVOKED_PER_ISSUE: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub enum AccessCommand {
    /// Issues the first management token. To bootstrap again, `reset` must be the index of the earlier bootstrap.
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

pub(crate) fn decide(access: &Access, command: &AccessCommand) -> Result<Vec<Event>, AccessRejection> {
    let find = |accessor: &AccessorId| access.token(*accessor).ok_or(AccessRejection::UnknownToken(*accessor));
    Ok(match command {
        AccessCommand::Bootstrap { token, reset } => match access.bootstrapped() {
            Some(index) if Some(index) != *reset => return Err(AccessRejection::Bootstrapped(index)),
            _ => [vec![Event::AclBootstrapped { accessor: token.accessor }], issue(access, token)?].concat(),
        },
        AccessCommand::SetPolicy(policy) => {
            let current = access.policy(&policy.name);
            if current.is_some_and(|row| Policy { created: None, ..Policy::clone(&row.value) } == **policy) {
                return Ok(Vec::new());
            }
            let created = current.map(|row| row.created);
            vec![Event::PolicySet(Arc::new(Policy { created, ..Policy::clone(policy) }))]
        }
        AccessCommand::DeletePolicy(name) if access.policy(name).is_none() => Vec::new(),
        AccessCommand::DeletePolicy(name) => vec![Event::PolicyDeleted { name: name.clone() }],
        AccessCommand::IssueToken(token) => issue(access, token)?,
        AccessCommand::ChangeToken { accessor, name, kind } => {
            let current = find(accessor)?;
            vec![Event::TokenSet(Arc::new(Token {
                name: name.clone(),
                kind: kind.clone(),
                created: Some(current.created),
                ..Token::clone(&current.value)
            }))]
        }
        AccessCommand::RevokeToken(accessor) => vec![Event::TokenRevoked { accessor: find(accessor)?.value.accessor }],
    })
}

fn issue(access: &Access, token: &Token) -> Result<Vec<Event>, AccessRejection> {
    if access.token_by_secret(&token.secret).is_some() {
        return Err(AccessRejection::SecretInUse);
    }
    let expired = access.tokens().filter(|old| old.value.has_expired(token.issued - EXPIRED_RETENTION));
    let revocations =
        expired.take(MAX_REVOKED_PER_ISSUE).map(|old| Event::TokenRevoked { accessor: old.value.accessor });
    Ok(revocations.chain([Event::TokenSet(Arc::new(token.clone()))]).collect())
}
