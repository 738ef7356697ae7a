//! Reading and writing namespaces and node pools. orch calls both a scope, because they have the same fields.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_api_core::{Command, Rejection, ScopeCommand, ScopeRejection};
use orch_model::Name;
use orch_model::acl::PoolCapability;
use orch_model::record::encoded_len;
use orch_model::scope::{ALL_POOLS, Scope};
use orch_nomad::scope::{self as api, DEFAULT_IDENTITY_TTL, ScopeRequest};
use orch_state::Cluster;
use serde_json::Value;

use super::{jobs, nodes};
use crate::access::Need;
use crate::error::{Error, Result};
use crate::http::{ByName, Id, Json, Paging, Read, Write, check_body_matches};
use crate::limits;
use crate::nomad::node::NodeView;
use crate::nomad::scope;
use crate::wakeups::Watch;

const MAX_NAME_BYTES: usize = 128;
const MAX_DESCRIPTION_BYTES: usize = 256;

struct NameRule {
    /// The characters that are allowed besides ASCII letters and digits.
    punctuation: &'static str,
    description: &'static str,
}

/// A namespace may not contain a dot, because the page tokens of lists are `NAMESPACE.ID`.
const NAMESPACE_NAME: NameRule = NameRule { punctuation: "-", description: "1 to 128 letters, digits and dashes" };
const POOL_NAME: NameRule =
    NameRule { punctuation: "-_.", description: "1 to 128 letters, digits, dots, dashes and underscores" };

fn with_name_from_path(request: ScopeRequest, name: String) -> Result<ScopeRequest> {
    check_body_matches("name", &name, request.name.as_deref().map(String::from))?;
    Ok(ScopeRequest { name: Some(name.into()), ..request })
}

fn validate(request: ScopeRequest, rule: &NameRule) -> Result<Scope> {
    let is_default_ttl = |ttl: &Value| *ttl == 0 || *ttl == DEFAULT_IDENTITY_TTL || ttl == "24h0m0s";
    for (setting, value) in [
        ("Quota", request.quota),
        ("Capabilities", request.capabilities),
        ("NodePoolConfiguration", request.node_pool_configuration),
        ("VaultConfiguration", request.vault_configuration),
        ("ConsulConfiguration", request.consul_configuration),
        ("SchedulerConfiguration", request.scheduler_configuration),
        ("NodeIdentityTTL", request.node_identity_ttl.filter(|ttl| !is_default_ttl(ttl))),
    ] {
        if value.as_ref().is_some_and(is_set) {
            return Err(Error::Unsupported(setting));
        }
    }
    let name = request.name.unwrap_or_default();
    let description = request.description.unwrap_or_default();
    let meta = request.meta.unwrap_or_default();
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || rule.punctuation.contains(character);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.chars().all(is_allowed) {
        Err(Error::Invalid { name: "Name", expected: rule.description })
    } else if description.len() > MAX_DESCRIPTION_BYTES {
        Err(Error::Invalid { name: "Description", expected: "at most 256 bytes" })
    } else if encoded_len(&meta) > limits::NOTE_BYTES {
        Err(Error::Invalid { name: "Meta", expected: "at most 4096 bytes" })
    } else {
        Ok(Scope { name, description, meta, created: None })
    }
}

/// Nomad's clients send the settings that a user did not set as empty values.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
        Value::Bool(_) | Value::Number(_) => true,
    }
}

async fn list(
    read: &Read,
    watch: Watch,
    all_scopes: fn(&Cluster) -> BTreeMap<Name, api::Scope>,
    is_visible: &(dyn Fn(&str) -> bool + Sync),
) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let prefix = read.params.text("prefix").unwrap_or_default();
    read.list(watch, |cluster| {
        let visible = all_scopes(cluster).into_iter().filter(|(name, _)| name.starts_with(prefix) && is_visible(name));
        paging.select_page(visible.map(|(name, scope)| (ByName(name), scope)), |scope| scope)
    })
    .await
}

pub async fn namespaces(read: Read) -> Result<Response> {
    list(&read, Watch::Namespaces, scope::namespaces, &|name| read.params.caller().sees_namespace(name)).await
}

pub async fn namespace(read: Read, Id(name): Id<Name>) -> Result<Response> {
    read.one(Watch::Namespaces, |cluster| {
        read.params.caller().require(Need::Namespace(Need::IN_NAMESPACE), Some(&name))?;
        let namespace = scope::namespaces(cluster).remove(&name);
        Ok(namespace.ok_or(Rejection::Scope(ScopeRejection::UnknownNamespace(name)))?)
    })
    .await
}

pub async fn set_namespace(write: Write, Json(body): Json<ScopeRequest>) -> Result<Response> {
    write.submit(Command::Scope(ScopeCommand::SetNamespace(validate(body, &NAMESPACE_NAME)?)), drop).await
}

pub async fn set_namespace_by_name(
    write: Write,
    Id(name): Id<String>,
    Json(body): Json<ScopeRequest>,
) -> Result<Response> {
    set_namespace(write, Json(with_name_from_path(body, name)?)).await
}

pub async fn delete_namespace(write: Write, Id(name): Id<Name>) -> Result<Response> {
    write.submit(Command::Scope(ScopeCommand::DeleteNamespace(name)), drop).await
}

pub async fn pools(read: Read) -> Result<Response> {
    let is_visible = |name: &str| read.params.caller().require_pool(PoolCapability::Read, name).is_ok();
    list(&read, Watch::Pools, scope::pools, &is_visible).await
}

pub async fn pool(read: Read, Id(name): Id<Name>) -> Result<Response> {
    read.one(Watch::Pools, |cluster| {
        read.params.caller().require_pool(PoolCapability::Read, &name)?;
        let pool = scope::pools(cluster).remove(&name);
        Ok(pool.ok_or(Rejection::Scope(ScopeRejection::UnknownPool(name)))?)
    })
    .await
}

pub async fn set_pool(write: Write, Json(body): Json<ScopeRequest>) -> Result<Response> {
    let pool = validate(body, &POOL_NAME)?;
    write.params.caller().require_pool(PoolCapability::Write, &pool.name)?;
    write.submit(Command::Scope(ScopeCommand::SetPool(pool)), drop).await
}

pub async fn set_pool_by_name(write: Write, Id(name): Id<String>, Json(body): Json<ScopeRequest>) -> Result<Response> {
    set_pool(write, Json(with_name_from_path(body, name)?)).await
}

pub async fn delete_pool(write: Write, Id(name): Id<Name>) -> Result<Response> {
    write.params.caller().require_pool(PoolCapability::Delete, &name)?;
    write.submit(Command::Scope(ScopeCommand::DeletePool(name)), drop).await
}

pub async fn nodes_in_pool(read: Read, Id(pool): Id<Name>) -> Result<Response> {
    read.params.caller().require_pool(PoolCapability::Read, &pool)?;
    let paging = Paging::new(&read.params)?;
    let detail = nodes::requested_stub(&read.params)?;
    read.list_stubs(Watch::Nodes, NodeView::matches, |cluster| {
        let nodes = cluster.nodes(..).filter(|node| pool == ALL_POOLS || node.registration.info.pool == pool);
        paging.select_page(nodes.map(|node| (node.id, node)), |node| NodeView::new(node, detail))
    })
    .await
}

/// Lists the jobs whose `node_pool` is this one. So the pool `all` lists only the jobs that name it, and not every job.
pub async fn jobs_in_pool(read: Read, Id(pool): Id<Name>) -> Result<Response> {
    read.params.caller().require_pool(PoolCapability::Read, &pool)?;
    jobs::list_where(&read, &|job| job.spec().node_pool == pool).await
}
