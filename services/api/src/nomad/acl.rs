//! Tokens and policies in Nomad's shapes.

use orch_events::acl::{Policy, Token, TokenKind};
use orch_events::id::AccessorId;
use orch_events::secret::Secret;
use orch_events::{Index, Name, Timestamp};
use orch_projections::cluster::Kept;
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct TokenView {
    #[serde(rename = "AccessorID")]
    accessor: AccessorId,
    /// The log has only its hash, so it is there only when the request made it or came with it.
    #[serde(rename = "SecretID", skip_serializing_if = "Option::is_none")]
    secret: Option<Secret>,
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
}

impl TokenView {
    pub fn new(Kept { value: token, created, modified }: &Kept<Token>, secret: Option<&Secret>) -> Self {
        let (kind, policies) = match &token.kind {
            TokenKind::Management => ("management", None),
            TokenKind::Client { policies } => ("client", Some(policies.clone())),
        };
        Self {
            accessor: token.accessor,
            secret: secret.cloned(),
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

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PolicyView {
    name: Name,
    description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<String>,
    create_index: Index,
    modify_index: Index,
}

impl PolicyView {
    pub fn stub(Kept { value: policy, created, modified }: &Kept<Policy>) -> Self {
        let (name, description) = (policy.name.clone(), policy.description.clone());
        Self { name, description, rules: None, create_index: *created, modify_index: *modified }
    }

    pub fn whole(policy: &Kept<Policy>) -> Self {
        Self { rules: Some(policy.value.text.clone()), ..Self::stub(policy) }
    }
}
