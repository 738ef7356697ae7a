//! Tokens and policies in Nomad's shapes.

use std::time::Duration;

use orch_model::acl::{Policy, Token, TokenKind};
use orch_model::id::AccessorId;
use orch_model::secret::Secret;
use orch_model::{Index, Name, Timestamp};
use orch_state::cluster::Kept;
use serde::Serialize;

use super::content_hash;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct TokenView {
    #[serde(rename = "AccessorID")]
    accessor: AccessorId,
    name: Name,
    #[serde(rename = "Type")]
    kind: &'static str,
    policies: Option<Vec<Name>>,
    roles: Option<()>,
    global: bool,
    create_time: Timestamp,
    expiration_time: Option<Timestamp>,
    create_index: Index,
    modify_index: Index,
    hash: String,
    #[serde(flatten)]
    whole: Option<WholeToken>,
}

/// What a list leaves out.
#[derive(Serialize)]
struct WholeToken {
    /// The log has only its hash, so it is empty unless the request made it or came with it.
    #[serde(rename = "SecretID")]
    secret: Secret,
    #[serde(rename = "ExpirationTTL")]
    lifetime: String,
}

impl TokenView {
    pub fn new(token: &Kept<Token>, secret: Option<&Secret>) -> Self {
        let Token { issued, expires, .. } = *token.value;
        let lifetime = expires.map(|expires| go_duration(expires.since(issued))).unwrap_or_default();
        let secret = secret.cloned().unwrap_or_else(|| Secret::new(""));
        Self { whole: Some(WholeToken { secret, lifetime }), ..Self::stub(token) }
    }

    pub fn stub(Kept { value: token, created, modified }: &Kept<Token>) -> Self {
        let (kind, policies) = match &token.kind {
            TokenKind::Management => ("management", None),
            TokenKind::Client { policies } => ("client", Some(policies.clone())),
        };
        Self {
            accessor: token.accessor,
            hash: content_hash(&(&token.name, &token.kind, token.global)),
            whole: None,
            name: token.name.clone(),
            kind,
            policies,
            roles: None,
            global: token.global,
            create_time: token.issued,
            expiration_time: token.expires,
            create_index: *created,
            modify_index: *modified,
        }
    }
}

/// In whole seconds, as `1h30m0s`.
fn go_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, seconds) => format!("{seconds}s"),
        (0, minutes, seconds) => format!("{minutes}m{seconds}s"),
        (hours, minutes, seconds) => format!("{hours}h{minutes}m{seconds}s"),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PolicyView {
    name: Name,
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<String>,
    hash: String,
    #[serde(rename = "JobACL")]
    job_acl: (),
    create_index: Index,
    modify_index: Index,
}

impl PolicyView {
    pub fn stub(Kept { value: policy, created, modified }: &Kept<Policy>) -> Self {
        let (name, description) = (policy.name.clone(), policy.description.clone());
        let hash = content_hash(&(&name, &description, &policy.text));
        Self { name, description, rules: None, hash, job_acl: (), create_index: *created, modify_index: *modified }
    }

    pub fn whole(policy: &Kept<Policy>) -> Self {
        Self { rules: Some(policy.value.text.clone()), ..Self::stub(policy) }
    }
}
