//! Policies. A client token can read those that it holds.

use axum::response::Response;
use orch_api_core::{AccessCommand, AccessRejection, Command, Rejection};
use orch_model::acl::{Policy, TokenKind};
use serde::Deserialize;
use serde_json::Value;

use super::{check_policy_name, in_use};
use crate::access::{Caller, Need, policy};
use crate::error::{Error, Result};
use crate::http::{Id, Json, Named, Paging, Read, Write, agree};
use crate::lanes::Cost;
use crate::limits;
use crate::nomad::acl::PolicyView;
use crate::wakeups::Watch;

pub async fn list(read: Read, caller: Caller) -> Result<Response> {
    in_use(&caller)?;
    let (paging, prefix) = (Paging::new(&read.params)?, read.params.text("prefix").unwrap_or_default());
    read.list(Watch::Access, |cluster| {
        let policies = cluster.access().policies();
        let shown = policies.filter(|it| it.value.name.starts_with(prefix) && may_read(&caller, &it.value.name));
        paging.cut(shown.map(|it| (Named(it.value.name.clone()), it)), |policy| PolicyView::stub(policy))
    })
    .await
}

pub async fn read(read: Read, caller: Caller, Id(name): Id<String>) -> Result<Response> {
    in_use(&caller)?;
    // This is Nomad's route for the caller's own policies, unless a policy has that name.
    if name == "self" && read.api.replica.read().cluster.access().policy(&name).is_none() {
        return list(read, caller).await;
    }
    read.one(Watch::Access, |cluster| {
        if !may_read(&caller, &name) {
            caller.require(Need::Management, None)?;
        }
        let unknown = || Rejection::Access(AccessRejection::UnknownPolicy(name.as_str().into()));
        Ok(PolicyView::whole(cluster.access().policy(&name).ok_or_else(unknown)?))
    })
    .await
}

fn may_read(caller: &Caller, policy: &str) -> bool {
    caller.token().is_some_and(|token| match &token.value.kind {
        TokenKind::Management => true,
        TokenKind::Client { policies } => policies.iter().any(|held| held == policy),
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Submission {
    name: Option<String>,
    description: Option<String>,
    rules: Option<String>,
    #[serde(rename = "JobACL")]
    job_acl: Option<serde_json::Map<String, Value>>,
}

pub async fn set(write: Write, caller: Caller, Id(name): Id<String>, Json(body): Json<Submission>) -> Result<Response> {
    in_use(&caller)?;
    check_policy_name(&name)?;
    agree("policy's name", &name, body.name)?;
    if body.job_acl.iter().flatten().any(|(_, value)| !value.is_null() && value != "") {
        return Err(Error::Unsupported("JobACL"));
    }
    let (text, description) = (body.rules.unwrap_or_default(), body.description.unwrap_or_default());
    if description.len() > 256 {
        return Err(Error::Invalid { name: "Description", expected: "at most 256 bytes" });
    }
    let read = move || match policy::read(&text) {
        Ok(rules) => Ok(Policy { name: name.into(), description, text, rules, created: None }),
        Err(problem) => Err(Error::InvalidPolicy(problem)),
    };
    let policy = write.api.parsers.run(Cost::Heavy, caller.client(), read).await??;
    if orch_model::record::encoded_len(&policy) > limits::POLICY_BYTES {
        return Err(Error::Invalid { name: "a policy", expected: "at most 128 KiB, with its rules spelt out" });
    }
    write.submit(Command::Access(AccessCommand::SetPolicy(Box::new(policy))), drop).await
}

pub async fn delete(write: Write, caller: Caller, Id(name): Id<String>) -> Result<Response> {
    in_use(&caller)?;
    write.submit(Command::Access(AccessCommand::DeletePolicy(name.into())), drop).await
}
