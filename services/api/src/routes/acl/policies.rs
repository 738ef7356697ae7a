//! Reading and writing ACL policies. A client token can read the policies that it has.

use axum::response::Response;
use orch_api_core::{AccessCommand, AccessRejection, Command, Rejection};
use orch_model::acl::{Policy, TokenKind};
use orch_nomad::acl::PolicyRequest;

use super::{check_policy_name, require_acl_enabled};
use crate::access::{Caller, Need, policy};
use crate::error::{Error, Result};
use crate::http::{ByName, Id, Json, Paging, Read, Write, check_body_matches};
use crate::lanes::Cost;
use crate::limits;
use crate::nomad::acl::{policy_stub, whole_policy};
use crate::wakeups::Watch;

const MAX_DESCRIPTION_BYTES: usize = 256;

pub async fn list(read: Read, caller: Caller) -> Result<Response> {
    require_acl_enabled(&caller)?;
    let paging = Paging::new(&read.params)?;
    let prefix = read.params.text("prefix").unwrap_or_default();
    read.list(Watch::Access, |cluster| {
        let policies = cluster.access().policies();
        let visible = policies.filter(|row| row.value.name.starts_with(prefix) && may_read(&caller, &row.value.name));
        paging.select_page(visible.map(|row| (ByName(row.value.name.clone()), row)), |row| policy_stub(row))
    })
    .await
}

pub async fn read(read: Read, caller: Caller, Id(name): Id<String>) -> Result<Response> {
    require_acl_enabled(&caller)?;
    // In Nomad, `acl/policy/self` lists the caller's own policies. A policy that is named `self` takes precedence.
    if name == "self" && read.api.replica.read().cluster.access().policy(&name).is_none() {
        return list(read, caller).await;
    }
    read.one(Watch::Access, |cluster| {
        if !may_read(&caller, &name) {
            caller.require(Need::Management, None)?;
        }
        let unknown = || Rejection::Access(AccessRejection::UnknownPolicy(name.as_str().into()));
        Ok(whole_policy(cluster.access().policy(&name).ok_or_else(unknown)?))
    })
    .await
}

fn may_read(caller: &Caller, policy: &str) -> bool {
    caller.token().is_some_and(|token| match &token.value.kind {
        TokenKind::Management => true,
        TokenKind::Client { policies } => policies.iter().any(|name| name == policy),
    })
}

pub async fn set(
    write: Write,
    caller: Caller,
    Id(name): Id<String>,
    Json(body): Json<PolicyRequest>,
) -> Result<Response> {
    require_acl_enabled(&caller)?;
    check_policy_name(&name)?;
    check_body_matches("policy's name", &name, body.name)?;
    if body.job_acl.unwrap_or_default().values().any(|value| !value.is_null() && value != "") {
        return Err(Error::Unsupported("JobACL"));
    }
    let description = body.description.unwrap_or_default();
    if description.len() > MAX_DESCRIPTION_BYTES {
        return Err(Error::Invalid { name: "Description", expected: "at most 256 bytes" });
    }
    let text = body.rules.unwrap_or_default();
    let parse = move || match policy::read(&text) {
        Ok(rules) => Ok(Policy { name: name.into(), description, text, rules, created: None }),
        Err(problem) => Err(Error::InvalidPolicy(problem)),
    };
    let policy = write.api.parsers.run(Cost::Heavy, caller.client(), parse).await??;
    if orch_model::record::encoded_len(&policy) > limits::POLICY_BYTES {
        return Err(Error::Invalid { name: "a policy", expected: "at most 128 KiB, with its rules spelt out" });
    }
    write.submit(Command::Access(AccessCommand::SetPolicy(Box::new(policy))), drop).await
}

pub async fn delete(write: Write, caller: Caller, Id(name): Id<String>) -> Result<Response> {
    require_acl_enabled(&caller)?;
    write.submit(Command::Access(AccessCommand::DeletePolicy(name.into())), drop).await
}
