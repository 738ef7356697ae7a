//! Converts ACL tokens and policies.

use std::time::Duration;

use orch_model::Name;
use orch_model::acl::{Policy, Token, TokenKind};
use orch_model::secret::Secret;
use orch_nomad::acl as api;
use orch_state::cluster::StoredRow;

use super::content_hash;

/// The log has only a hash of the secret, so `secret` is known only if the request created the token or carried it.
pub fn whole_token(row: &StoredRow<Token>, secret: Option<&Secret>) -> api::Token {
    let ttl = row.value.expires.map(|expires| go_duration(expires.since(row.value.issued)));
    api::Token {
        secret: Some(secret.cloned().unwrap_or_default()),
        expiration_ttl: Some(ttl.unwrap_or_default()),
        ..token_stub(row)
    }
}

pub fn token_stub(StoredRow { value: token, created, modified }: &StoredRow<Token>) -> api::Token {
    let (kind, policies) = match &token.kind {
        TokenKind::Management => ("management", None),
        TokenKind::Client { policies } => ("client", Some(policies.clone())),
    };
    api::Token {
        accessor: token.accessor,
        name: token.name.clone(),
        kind: Name::new_static(kind),
        policies,
        roles: (),
        global: token.global,
        create_time: token.issued,
        expiration_time: token.expires,
        create_index: *created,
        modify_index: *modified,
        hash: content_hash(&(&token.name, &token.kind, token.global)),
        secret: None,
        expiration_ttl: None,
    }
}

/// Formats whole seconds as Go does, such as `1h30m0s`.
fn go_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

pub fn whole_policy(row: &StoredRow<Policy>) -> api::Policy {
    api::Policy { rules: Some(row.value.text.clone()), ..policy_stub(row) }
}

pub fn policy_stub(StoredRow { value: policy, created, modified }: &StoredRow<Policy>) -> api::Policy {
    api::Policy {
        name: policy.name.clone(),
        description: policy.description.clone(),
        rules: None,
        hash: content_hash(&(&policy.name, &policy.description, &policy.text)),
        job_acl: (),
        create_index: *created,
        modify_index: *modified,
    }
}
