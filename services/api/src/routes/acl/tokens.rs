//! Reading and writing ACL tokens. A token's secret is generated here and shown once, and only its hash is stored.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use orch_api_core::{AccessCommand, AccessRejection, Command, Rejection};
use orch_model::acl::{SecretHash, Token, TokenKind};
use orch_model::id::AccessorId;
use orch_model::secret::{Secret, secure_random_bytes};
use orch_model::{Entropy, Name, Timestamp};
use orch_nomad::acl::{BootstrapRequest, TokenRequest};
use orch_state::cluster::StoredRow;
use serde_json::Value;
use uuid::Uuid;

use super::{check_policy_name, require_acl_enabled};
use crate::access::{Caller, Need};
use crate::error::{Error, Result};
use crate::http::{ByCreation, Id, Json, Paging, Read, Write, check_body_matches};
use crate::limits;
use crate::nomad::acl::{token_stub, whole_token};
use crate::wakeups::Watch;

pub async fn list(read: Read, caller: Caller) -> Result<Response> {
    require_acl_enabled(&caller)?;
    let paging = Paging::new(&read.params)?;
    let ids = read.params.id_range("prefix", AccessorId::with_prefix)?;
    let only_global = read.params.flag("global")?;
    read.list(Watch::Access, |cluster| {
        let tokens = cluster.access().tokens();
        let tokens = tokens.filter(|row| ids.contains(&row.value.accessor) && (row.value.global || !only_global));
        paging.select_page(tokens.map(|row| (ByCreation(row.created, row.value.accessor), row)), |row| token_stub(row))
    })
    .await
}

pub async fn read(read: Read, caller: Caller, Id(accessor): Id<AccessorId>) -> Result<Response> {
    require_acl_enabled(&caller)?;
    read.one(Watch::Access, |cluster| {
        let is_own = caller.token().is_some_and(|own| own.value.accessor == accessor);
        if !is_own {
            caller.require(Need::Management, None)?;
        }
        let token = cluster.access().token(accessor).ok_or_else(|| unknown_token(accessor))?;
        Ok(whole_token(token, if is_own { caller.secret() } else { None }))
    })
    .await
}

pub async fn read_own(request: Read, caller: Caller) -> Result<Response> {
    let accessor = caller.token().ok_or(Error::AclDisabled)?.value.accessor;
    read(request, caller, Id(accessor)).await
}

pub async fn bootstrap(write: Write, caller: Caller, Json(body): Json<BootstrapRequest>) -> Result<Response> {
    require_acl_enabled(&caller)?;
    caller.deny_isolated_task()?;
    let secret = body.bootstrap_secret.filter(|secret| !secret.expose().is_empty()).unwrap_or_else(new_secret);
    if secret.expose().len() != uuid::fmt::Hyphenated::LENGTH || Uuid::try_parse(secret.expose()).is_err() {
        return Err(Error::Invalid { name: "BootstrapSecret", expected: "a UUID" });
    }
    let token = Token { global: true, ..new_token("Bootstrap Token".into(), TokenKind::Management, &secret) };
    let command = AccessCommand::Bootstrap { token: token.clone(), reset: write.api.config.access.reset };
    submit_new_token(&write, command, token, &secret).await
}

fn validate_name_and_kind(request: &TokenRequest) -> Result<(Name, TokenKind)> {
    if request.roles.as_ref().is_some_and(|roles| !roles.is_empty()) {
        return Err(Error::Unsupported("a token's Roles"));
    }
    let name = request.name.clone().unwrap_or_default();
    if name.len() > limits::USER_BYTES || name.contains(char::is_control) {
        return Err(Error::Invalid { name: "Name", expected: "printable text of at most 128 bytes" });
    }
    let policies = request.policies.clone().unwrap_or_default();
    for policy in &policies {
        check_policy_name(policy)?;
    }
    match (request.kind.as_deref(), policies.len()) {
        (Some("management"), 0) => Ok((name, TokenKind::Management)),
        (Some("client"), 1..=limits::TOKEN_POLICIES) => Ok((name, TokenKind::Client { policies })),
        (Some("management"), _) => Err(Error::Invalid { name: "a management token's Policies", expected: "empty" }),
        (Some("client"), _) => Err(Error::Invalid { name: "a client token's Policies", expected: "1 to 256 names" }),
        _ => Err(Error::Invalid { name: "Type", expected: r#""client" or "management""# }),
    }
}

/// `ExpirationTime` takes precedence over `ExpirationTTL`, which counts from `issued`.
fn requested_expiry(request: &TokenRequest, issued: Timestamp) -> Result<Option<Timestamp>> {
    let ttl = match &request.expiration_ttl {
        Value::Null => Some(Duration::ZERO),
        Value::String(text) if text.is_empty() => Some(Duration::ZERO),
        Value::String(text) => humantime::parse_duration(text).ok(),
        other => other.as_u64().map(Duration::from_nanos),
    };
    let ttl = ttl.ok_or(Error::Invalid { name: "ExpirationTTL", expected: "a duration such as 8h" })?;
    Ok(request.expiration_time.or((!ttl.is_zero()).then(|| issued + ttl)))
}

/// Creates a token. As in Nomad, a body with an `AccessorID` updates that token instead.
pub async fn create(write: Write, caller: Caller, Json(body): Json<TokenRequest>) -> Result<Response> {
    require_acl_enabled(&caller)?;
    if let Some(accessor) = body.accessor.as_deref().filter(|accessor| !accessor.is_empty()) {
        let accessor = accessor.parse().map_err(|_| Error::Invalid { name: "AccessorID", expected: "a UUID" })?;
        return update(write, caller, Id(accessor), Json(body)).await;
    }
    let (name, kind) = validate_name_and_kind(&body)?;
    let secret = new_secret();
    let mut token = new_token(name, kind, &secret);
    token.global = body.global.unwrap_or(false);
    token.expires = requested_expiry(&body, token.issued)?;
    if token.has_expired(token.issued) {
        return Err(Error::Invalid { name: "ExpirationTime", expected: "in the future" });
    }
    submit_new_token(&write, AccessCommand::IssueToken(token.clone()), token, &secret).await
}

pub async fn update(
    write: Write,
    caller: Caller,
    Id(accessor): Id<AccessorId>,
    Json(body): Json<TokenRequest>,
) -> Result<Response> {
    require_acl_enabled(&caller)?;
    check_body_matches("token's accessor", accessor, body.accessor.clone())?;
    let (name, kind) = validate_name_and_kind(&body)?;
    write.api.catch_up().await.map_err(Error::NotSaved)?;
    let current = write.api.replica.read().cluster.access().token(accessor).cloned();
    let current = current.ok_or_else(|| unknown_token(accessor))?;
    if requested_expiry(&body, current.value.issued)?.is_some_and(|expires| Some(expires) != current.value.expires) {
        return Err(Error::Invalid { name: "a token's expiry", expected: "left as it is; create another token" });
    }
    if body.global.is_some_and(|global| global != current.value.global) {
        return Err(Error::Invalid { name: "Global", expected: "left as it is; create another token" });
    }
    let value = Arc::new(Token { name: name.clone(), kind: kind.clone(), ..Token::clone(&current.value) });
    let updated_row = |modified| StoredRow { value, created: current.created, modified };
    let command = Command::Access(AccessCommand::ChangeToken { accessor, name, kind });
    write.submit(command, |reply| whole_token(&updated_row(reply.index), None)).await
}

pub async fn delete(write: Write, caller: Caller, Id(accessor): Id<AccessorId>) -> Result<Response> {
    require_acl_enabled(&caller)?;
    write.submit(Command::Access(AccessCommand::RevokeToken(accessor)), drop).await
}

async fn submit_new_token(write: &Write, command: AccessCommand, token: Token, secret: &Secret) -> Result<Response> {
    let new_row = |index| StoredRow { value: Arc::new(token), created: index, modified: index };
    write.submit(Command::Access(command), |reply| whole_token(&new_row(reply.index), Some(secret))).await
}

fn new_secret() -> Secret {
    Secret::new(Uuid::from_bytes(secure_random_bytes()))
}

fn new_token(name: Name, kind: TokenKind, secret: &Secret) -> Token {
    let accessor = AccessorId::random(&mut Entropy::from_os());
    let secret = SecretHash::of(secret);
    Token { accessor, secret, name, kind, global: false, issued: Timestamp::now(), expires: None, created: None }
}

fn unknown_token(accessor: AccessorId) -> Error {
    Rejection::Access(AccessRejection::UnknownToken(accessor)).into()
}
