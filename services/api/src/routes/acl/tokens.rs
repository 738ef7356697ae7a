//! Tokens. A secret is made here, shown once, and goes no further than its hash.

use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use orch_api_core::{AccessCommand, AccessRejection, Command, Rejection};
use orch_model::acl::{SecretHash, Token, TokenKind};
use orch_model::id::AccessorId;
use orch_model::secret::{Secret, unguessable};
use orch_model::{Entropy, Name, Timestamp};
use orch_state::cluster::Kept;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::{check_policy_name, in_use};
use crate::access::{Caller, Need};
use crate::error::{Error, Result};
use crate::http::{Born, Id, Json, Paging, Read, Write, agree};
use crate::limits;
use crate::nomad::acl::TokenView;
use crate::wakeups::Watch;

pub async fn list(read: Read, caller: Caller) -> Result<Response> {
    in_use(&caller)?;
    let (paging, ids) = (Paging::new(&read.params)?, read.params.ids("prefix", AccessorId::with_prefix)?);
    let only_global = read.params.flag("global")?;
    read.list(Watch::Access, |cluster| {
        let tokens = cluster.access().tokens();
        let tokens = tokens.filter(|it| ids.contains(&it.value.accessor) && (it.value.global || !only_global));
        paging.cut(tokens.map(|it| (Born(it.created, it.value.accessor), it)), |token| TokenView::stub(token))
    })
    .await
}

pub async fn read(read: Read, caller: Caller, Id(accessor): Id<AccessorId>) -> Result<Response> {
    in_use(&caller)?;
    read.one(Watch::Access, |cluster| {
        let is_own = caller.token().is_some_and(|own| own.value.accessor == accessor);
        if !is_own {
            caller.require(Need::Management, None)?;
        }
        let token = cluster.access().token(accessor).ok_or_else(|| unknown(accessor))?;
        Ok(TokenView::new(token, caller.secret().filter(|_| is_own)))
    })
    .await
}

pub async fn own(request: Read, caller: Caller) -> Result<Response> {
    let accessor = caller.token().ok_or(Error::AclDisabled)?.value.accessor;
    read(request, caller, Id(accessor)).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Bootstrap {
    bootstrap_secret: Option<Secret>,
}

pub async fn bootstrap(write: Write, caller: Caller, Json(body): Json<Bootstrap>) -> Result<Response> {
    in_use(&caller)?;
    caller.require_no_task()?;
    let secret = body.bootstrap_secret.filter(|secret| !secret.expose().is_empty()).unwrap_or_else(new_secret);
    if secret.expose().len() != uuid::fmt::Hyphenated::LENGTH || Uuid::try_parse(secret.expose()).is_err() {
        return Err(Error::Invalid { name: "BootstrapSecret", expected: "a UUID" });
    }
    let token = Token { global: true, ..new_token("Bootstrap Token".into(), TokenKind::Management, &secret) };
    let command = AccessCommand::Bootstrap { token: token.clone(), reset: write.api.config.access.reset };
    issue(&write, command, token, &secret).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Submission {
    #[serde(rename = "AccessorID")]
    accessor: Option<String>,
    name: Option<Name>,
    #[serde(rename = "Type")]
    kind: Option<String>,
    policies: Option<Vec<Name>>,
    roles: Option<Vec<Value>>,
    global: Option<bool>,
    expiration_time: Option<Timestamp>,
    /// Nanoseconds, or text such as `8h`.
    #[serde(rename = "ExpirationTTL", default)]
    lifetime: Value,
}

impl Submission {
    fn name_and_kind(&self) -> Result<(Name, TokenKind)> {
        if self.roles.as_ref().is_some_and(|roles| !roles.is_empty()) {
            return Err(Error::Unsupported("a token's Roles"));
        }
        let (name, policies) = (self.name.clone().unwrap_or_default(), self.policies.clone().unwrap_or_default());
        if name.len() > limits::USER_BYTES || name.contains(char::is_control) {
            return Err(Error::Invalid { name: "Name", expected: "printable text of at most 128 bytes" });
        }
        policies.iter().try_for_each(|policy| check_policy_name(policy))?;
        match (self.kind.as_deref(), policies.len()) {
            (Some("management"), 0) => Ok((name, TokenKind::Management)),
            (Some("client"), 1..=limits::TOKEN_POLICIES) => Ok((name, TokenKind::Client { policies })),
            (Some("management"), _) => Err(Error::Invalid { name: "a management token's Policies", expected: "empty" }),
            (Some("client"), _) => {
                Err(Error::Invalid { name: "a client token's Policies", expected: "1 to 256 names" })
            }
            _ => Err(Error::Invalid { name: "Type", expected: r#""client" or "management""# }),
        }
    }

    fn expiry(&self, issued: Timestamp) -> Result<Option<Timestamp>> {
        let lifetime = match &self.lifetime {
            Value::Null => Some(Duration::ZERO),
            Value::String(text) if text.is_empty() => Some(Duration::ZERO),
            Value::String(text) => humantime::parse_duration(text).ok(),
            other => other.as_u64().map(Duration::from_nanos),
        };
        let lifetime = lifetime.ok_or(Error::Invalid { name: "ExpirationTTL", expected: "a duration such as 8h" })?;
        Ok(self.expiration_time.or((!lifetime.is_zero()).then(|| issued + lifetime)))
    }
}

pub async fn create(write: Write, caller: Caller, Json(body): Json<Submission>) -> Result<Response> {
    in_use(&caller)?;
    if let Some(accessor) = body.accessor.as_deref().filter(|accessor| !accessor.is_empty()) {
        let accessor = accessor.parse().map_err(|_| Error::Invalid { name: "AccessorID", expected: "a UUID" })?;
        return change(write, caller, Id(accessor), Json(body)).await;
    }
    let (secret, (name, kind)) = (new_secret(), body.name_and_kind()?);
    let token = new_token(name, kind, &secret);
    let token = Token { global: body.global.unwrap_or(false), expires: body.expiry(token.issued)?, ..token };
    if token.has_expired(token.issued) {
        return Err(Error::Invalid { name: "ExpirationTime", expected: "in the future" });
    }
    issue(&write, AccessCommand::IssueToken(token.clone()), token, &secret).await
}

pub async fn change(
    write: Write,
    caller: Caller,
    Id(accessor): Id<AccessorId>,
    Json(body): Json<Submission>,
) -> Result<Response> {
    in_use(&caller)?;
    agree("token's accessor", accessor, body.accessor.clone())?;
    let (name, kind) = body.name_and_kind()?;
    write.api.catch_up().await.map_err(Error::NotSaved)?;
    let current =
        write.api.replica.read().cluster.access().token(accessor).cloned().ok_or_else(|| unknown(accessor))?;
    if body.expiry(current.value.issued)?.is_some_and(|expires| Some(expires) != current.value.expires) {
        return Err(Error::Invalid { name: "a token's expiry", expected: "left as it is; create another token" });
    }
    if body.global.is_some_and(|global| global != current.value.global) {
        return Err(Error::Invalid { name: "Global", expected: "left as it is; create another token" });
    }
    let value = Arc::new(Token { name: name.clone(), kind: kind.clone(), ..Token::clone(&current.value) });
    let command = Command::Access(AccessCommand::ChangeToken { accessor, name, kind });
    write
        .submit(command, |reply| TokenView::new(&Kept { value, created: current.created, modified: reply.index }, None))
        .await
}

pub async fn delete(write: Write, caller: Caller, Id(accessor): Id<AccessorId>) -> Result<Response> {
    in_use(&caller)?;
    write.submit(Command::Access(AccessCommand::RevokeToken(accessor)), drop).await
}

async fn issue(write: &Write, command: AccessCommand, token: Token, secret: &Secret) -> Result<Response> {
    let kept = |index| Kept { value: Arc::new(token), created: index, modified: index };
    write.submit(Command::Access(command), |reply| TokenView::new(&kept(reply.index), Some(secret))).await
}

fn new_secret() -> Secret {
    Secret::new(Uuid::from_bytes(unguessable()))
}

fn new_token(name: Name, kind: TokenKind, secret: &Secret) -> Token {
    let (accessor, secret) = (AccessorId::random(&mut Entropy::from_os()), SecretHash::of(secret));
    Token { accessor, secret, name, kind, global: false, issued: Timestamp::now(), expires: None, created: None }
}

fn unknown(accessor: AccessorId) -> Error {
    Rejection::Access(AccessRejection::UnknownToken(accessor)).into()
}
