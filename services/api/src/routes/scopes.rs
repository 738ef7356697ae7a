//! Namespaces and node pools.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_api_core::{Command, Rejection, ScopeCommand, ScopeRejection};
use orch_model::Name;
use orch_model::acl::PoolCapability;
use orch_model::job::Labels;
use orch_model::record::encoded_len;
use orch_model::scope::{ALL_POOLS, Scope};
use orch_state::Cluster;
use serde::Deserialize;
use serde_json::Value;

use crate::access::Need;
use crate::error::{Error, Result};
use crate::http::{Id, Json, Named, Paging, Read, Write, agree};
use crate::limits;
use crate::nomad::node::{Detail, NodeView};
use crate::nomad::scope::{DEFAULT_IDENTITY_TTL, ScopeView};
use crate::wakeups::Watch;

const NAME_BYTES: usize = 128;
const DESCRIPTION_BYTES: usize = 256;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Submission {
    name: Option<Name>,
    description: Option<String>,
    meta: Option<Labels>,
    // The rest are Nomad's settings that orch has no use for. Clients send them empty.
    quota: Option<Value>,
    capabilities: Option<Value>,
    node_pool_configuration: Option<Value>,
    vault_configuration: Option<Value>,
    consul_configuration: Option<Value>,
    scheduler_configuration: Option<Value>,
    #[serde(rename = "NodeIdentityTTL")]
    node_identity_ttl: Option<Value>,
}

impl Submission {
    fn at(self, Id(in_path): Id<String>) -> Result<Self> {
        agree("name", &in_path, self.name.as_deref().map(String::from))?;
        Ok(Self { name: Some(in_path.into()), ..self })
    }

    /// A name holds letters, digits and `marks`, which `expected` says in words.
    fn into_scope(self, marks: &str, expected: &'static str) -> Result<Scope> {
        let unsupported = [
            ("Quota", self.quota),
            ("Capabilities", self.capabilities),
            ("NodePoolConfiguration", self.node_pool_configuration),
            ("VaultConfiguration", self.vault_configuration),
            ("ConsulConfiguration", self.consul_configuration),
            ("SchedulerConfiguration", self.scheduler_configuration),
            (
                "NodeIdentityTTL",
                self.node_identity_ttl.filter(|ttl| *ttl != 0 && *ttl != DEFAULT_IDENTITY_TTL && ttl != "24h0m0s"),
            ),
        ];
        if let Some((setting, _)) = unsupported.iter().find(|(_, value)| value.as_ref().is_some_and(says_something)) {
            return Err(Error::Unsupported(setting));
        }
        let (name, description) = (self.name.unwrap_or_default(), self.description.unwrap_or_default());
        let meta = self.meta.unwrap_or_default();
        let is_spelt_well = name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        if !(1..=NAME_BYTES).contains(&name.len()) || !is_spelt_well {
            Err(Error::Invalid { name: "Name", expected })
        } else if description.len() > DESCRIPTION_BYTES {
            Err(Error::Invalid { name: "Description", expected: "at most 256 bytes" })
        } else if encoded_len(&meta) > limits::NOTE_BYTES {
            Err(Error::Invalid { name: "Meta", expected: "at most 4096 bytes" })
        } else {
            Ok(Scope { name, description, meta, created: None })
        }
    }
}

fn says_something(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(says_something),
        Value::Bool(_) | Value::Number(_) => true,
    }
}

async fn list(
    read: &Read,
    watch: Watch,
    all: fn(&Cluster) -> BTreeMap<Name, ScopeView>,
    is_shown: impl Fn(&str) -> bool,
) -> Result<Response> {
    let (paging, prefix) = (Paging::new(&read.params)?, read.params.text("prefix").unwrap_or_default());
    read.list(watch, |cluster| {
        let shown = all(cluster).into_iter().filter(|(name, _)| name.starts_with(prefix) && is_shown(name));
        paging.cut(shown.map(|(name, view)| (Named(name), view)), |view| view)
    })
    .await
}

pub async fn namespaces(read: Read) -> Result<Response> {
    list(&read, Watch::Namespaces, ScopeView::namespaces, |name| read.params.caller().sees_namespace(name)).await
}

pub async fn namespace(read: Read, Id(name): Id<Name>) -> Result<Response> {
    read.one(Watch::Namespaces, |cluster| {
        read.params.caller().require(Need::Namespace(Need::IN_NAMESPACE), Some(&name))?;
        let found = ScopeView::namespaces(cluster).remove(&name);
        Ok(found.ok_or(Rejection::Scope(ScopeRejection::UnknownNamespace(name)))?)
    })
    .await
}

pub async fn set_namespace(write: Write, Json(body): Json<Submission>) -> Result<Response> {
    // A dot would end the name in a list's token.
    let scope = body.into_scope("-", "1 to 128 letters, digits and dashes")?;
    write.submit(Command::Scope(ScopeCommand::SetNamespace(scope)), drop).await
}

pub async fn set_namespace_at(write: Write, name: Id<String>, Json(body): Json<Submission>) -> Result<Response> {
    set_namespace(write, Json(body.at(name)?)).await
}

pub async fn delete_namespace(write: Write, Id(name): Id<Name>) -> Result<Response> {
    write.submit(Command::Scope(ScopeCommand::DeleteNamespace(name)), drop).await
}

pub async fn pools(read: Read) -> Result<Response> {
    let is_shown = |name: &str| read.params.caller().require_pool(PoolCapability::Read, name).is_ok();
    list(&read, Watch::Pools, ScopeView::pools, is_shown).await
}

pub async fn pool(read: Read, Id(name): Id<Name>) -> Result<Response> {
    read.one(Watch::Pools, |cluster| {
        read.params.caller().require_pool(PoolCapability::Read, &name)?;
        let found = ScopeView::pools(cluster).remove(&name);
        Ok(found.ok_or(Rejection::Scope(ScopeRejection::UnknownPool(name)))?)
    })
    .await
}

pub async fn set_pool(write: Write, Json(body): Json<Submission>) -> Result<Response> {
    let scope = body.into_scope("-_.", "1 to 128 letters, digits, dots, dashes and underscores")?;
    write.params.caller().require_pool(PoolCapability::Write, &scope.name)?;
    write.submit(Command::Scope(ScopeCommand::SetPool(scope)), drop).await
}

pub async fn set_pool_at(write: Write, name: Id<String>, Json(body): Json<Submission>) -> Result<Response> {
    set_pool(write, Json(body.at(name)?)).await
}

pub async fn delete_pool(write: Write, Id(name): Id<Name>) -> Result<Response> {
    write.params.caller().require_pool(PoolCapability::Delete, &name)?;
    write.submit(Command::Scope(ScopeCommand::DeletePool(name)), drop).await
}

pub async fn nodes_in_pool(read: Read, Id(pool): Id<Name>) -> Result<Response> {
    read.params.caller().require_pool(PoolCapability::Read, &pool)?;
    let paging = Paging::new(&read.params)?;
    let detail = Detail::Stub { resources: read.params.flag("resources")?, attributes: read.params.flag("os")? };
    read.list_stubs(Watch::Nodes, NodeView::passes, |cluster| {
        let nodes = cluster.nodes(..).filter(|node| pool == ALL_POOLS || node.registration.info.pool == pool);
        paging.cut(nodes.map(|node| (node.id, node)), |node| NodeView::new(node, detail))
    })
    .await
}

/// The jobs that name the pool. So those of `all` are not all jobs.
pub async fn jobs_in_pool(read: Read, Id(pool): Id<Name>) -> Result<Response> {
    read.params.caller().require_pool(PoolCapability::Read, &pool)?;
    super::jobs::list_where(&read, |job| job.spec().node_pool == pool).await
}
