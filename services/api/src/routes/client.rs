//! What is asked of one node: its allocs' checks and signals, its metadata, and what it and they use.
//!
//! A request is recorded with its sender before the node hears of it, so nothing is done that the log does not show.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Rejection};
use orch_model::node::{MetaChanges, NodeInfo};
use orch_model::service::CheckStatus;
use orch_model::task::Action;
use orch_model::{AllocId, Name, NodeId};
use orch_rpc::node::{Act, ChangeMeta, MeasureAlloc, MeasureHost, NodeMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::Api;
use crate::error::{Error, Result};
use crate::http::{Id, Json, Read, Write};
use crate::nomad::usage;
use crate::wakeups::Watch;

/// Bytes in one change of a node's metadata.
const META_BYTES: usize = 16 * 1024;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct CheckView {
    #[serde(rename = "ID")]
    id: String,
    check: Name,
    service: Name,
    group: String,
    task: Name,
    mode: &'static str,
    status: &'static str,
    output: Name,
    timestamp: i64,
}

/// Served from the log, so it needs no node and can be read for the past.
pub async fn checks(read: Read, Id(id): Id<AllocId>) -> Result<Response> {
    read.one(Watch::Alloc(id), |cluster| {
        let alloc = cluster.alloc(id).ok_or(Rejection::UnknownAlloc(id))?;
        let mut views = BTreeMap::new();
        for service in alloc.services() {
            for (at, check) in service.checks.iter().enumerate() {
                let identity = json!([id, service.name, service.task, service.port, at]).to_string();
                let view = CheckView {
                    id: Sha256::digest(identity)[..16].iter().map(|byte| format!("{byte:02x}")).collect(),
                    check: check.name.clone(),
                    service: service.name.clone(),
                    group: alloc.placement.name(),
                    task: service.task.clone().unwrap_or_default(),
                    mode: if check.advisory { "readiness" } else { "healthiness" },
                    status: match check.status {
                        CheckStatus::Pending => "pending",
                        CheckStatus::Passing => "success",
                        CheckStatus::Warning => "warning",
                        CheckStatus::Critical => "failure",
                    },
                    output: check.output.clone(),
                    timestamp: check.since.to_utc().timestamp(),
                };
                views.insert(view.id.clone(), view);
            }
        }
        Ok(Some(views).filter(|views| !views.is_empty()))
    })
    .await
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Wish {
    #[serde(alias = "TaskName")]
    task: Option<Name>,
    signal: Option<Name>,
}

pub async fn signal(write: Write, Id(alloc): Id<AllocId>, Json(wish): Json<Wish>) -> Result<Response> {
    let given = wish.signal.filter(|signal| !signal.is_empty());
    let signal = orch_jobspec::json::signal(given.as_deref().unwrap_or("SIGKILL"));
    let signal = signal.ok_or(Error::Invalid { name: "Signal", expected: "the name of a signal, such as SIGHUP" })?;
    act(&write, alloc, wish.task, Action::Signal(signal)).await
}

pub(super) async fn act(write: &Write, alloc: AllocId, task: Option<Name>, action: Action) -> Result<Response> {
    let task = task.filter(|task| !task.is_empty());
    let answer = write
        .submit(
            Command::Act { alloc, task: task.clone(), action: action.clone() },
            |reply| json!({"Index": reply.index}),
        )
        .await?;
    let node = write.api.replica.read().cluster.alloc(alloc).map(|row| row.node());
    let request = Act { alloc, task, action, by: write.actor.to_string().into() };
    write.api.ask_node(node.ok_or(Rejection::UnknownAlloc(alloc))?, request).await?;
    Ok(answer)
}

pub async fn alloc_usage(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.of_the_present()?;
    let node = read.node_of(alloc).await?;
    let mut used = read.api.ask_node(node, MeasureAlloc(alloc)).await?;
    used.tasks.retain(|name, _| read.params.text("task").is_none_or(|only| name == only));
    read.answer(&usage::of_alloc(&used))
}

pub async fn host_usage(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    let (node, info) = named_node(&read).await?;
    read.answer(&usage::of_host(&info, &read.api.ask_node(node, MeasureHost).await?))
}

pub async fn meta(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    let (node, _) = named_node(&read).await?;
    read.answer(&meta_view(read.api.ask_node(node, ChangeMeta(MetaChanges::new())).await?))
}

async fn named_node(read: &Read) -> Result<(NodeId, Arc<NodeInfo>)> {
    let node = node_id(&read.api, read.params.text("node_id"))?;
    let (_, info) = read.look(&Watch::Node(node), |cluster| cluster.node(node).map(|it| Arc::clone(it.info()))).await?;
    Ok((node, info.ok_or(Rejection::UnknownNode(node))?))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MetaWish {
    #[serde(rename = "NodeID")]
    node: Option<String>,
    #[serde(rename = "Meta")]
    changes: MetaChanges,
}

pub async fn set_meta(write: Write, Json(wish): Json<MetaWish>) -> Result<Response> {
    let node = node_id(&write.api, wish.node.as_deref().filter(|id| !id.is_empty()).or(write.params.text("node_id")))?;
    let changes = wish.changes;
    let is_key = |key: &Name| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
    let is_text = changes.values().flatten().all(|value| !value.contains('\0'));
    if changes.is_empty() || !changes.keys().all(is_key) || !is_text || json!(changes).to_string().len() > META_BYTES {
        let expected = "up to 16 KiB of keys of letters, digits, '.', '_' and '-', each with a text or null";
        return Err(Error::Invalid { name: "Meta", expected });
    }
    write.submit(Command::ChangeNodeMeta { node, changes: changes.clone() }, drop).await?;
    write.answer(&meta_view(write.api.ask_node(node, ChangeMeta(changes)).await?))
}

fn node_id(api: &Api, given: Option<&str>) -> Result<NodeId> {
    let own = || super::agent::own_node(api, &api.replica.read().cluster);
    given
        .map_or_else(own, |id| id.parse().ok())
        .ok_or(Error::Invalid { name: "node_id", expected: "a node's whole ID" })
}

fn meta_view(meta: NodeMeta) -> serde_json::Value {
    json!({"Meta": meta.merged(), "Static": meta.configured, "Dynamic": meta.dynamic})
}
