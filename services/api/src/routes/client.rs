//! The routes of Nomad's client API that go to one node: signals, the node's metadata, and resource usage.
//!
//! A request that changes something is written to the log, with the name of its user, before it is sent to the node. So
//! the node does nothing that the log does not show.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Rejection};
use orch_model::node::{MetaChanges, NodeInfo};
use orch_model::task::Action;
use orch_model::{AllocId, Name, NodeId};
use orch_nomad::WriteReply;
use orch_nomad::alloc::SignalRequest;
use orch_nomad::node::{self as api, NodeMetaRequest};
use orch_rpc::node::{Act, ChangeMeta, MeasureAlloc, MeasureHost, NodeMeta};
use serde_json::json;

use super::agent::local_node;
use crate::Api;
use crate::error::{Error, Result};
use crate::http::{Id, Json, Read, Write};
use crate::nomad::usage;
use crate::wakeups::Watch;

/// The limit for one change of a node's metadata, as JSON.
const MAX_META_BYTES: usize = 16 * 1024;

pub async fn signal(write: Write, Id(alloc): Id<AllocId>, Json(body): Json<SignalRequest>) -> Result<Response> {
    let name = body.signal.as_deref().filter(|name| !name.is_empty()).unwrap_or("SIGKILL");
    let signal = orch_jobspec::json::signal(name);
    let signal = signal.ok_or(Error::Invalid { name: "Signal", expected: "the name of a signal, such as SIGHUP" })?;
    act_on_tasks(&write, alloc, body.task, Action::Signal(signal)).await
}

/// Records the action and sends it to the alloc's node. Without a `task`, it applies to every running task.
pub(super) async fn act_on_tasks(
    write: &Write,
    alloc: AllocId,
    task: Option<Name>,
    action: Action,
) -> Result<Response> {
    let task = task.filter(|task| !task.is_empty());
    let command = Command::Act { alloc, task: task.clone(), action: action.clone(), arguments: None };
    let response = write.submit(command, |reply| WriteReply { index: reply.index }).await?;
    let node = write.api.replica.read().cluster.alloc(alloc).map(|row| row.node());
    let request = Act { alloc, task, action, by: write.who.actor.to_string().into() };
    write.api.request_node(node.ok_or(Rejection::UnknownAlloc(alloc))?, request).await?;
    Ok(response)
}

pub async fn alloc_usage(read: Read, Id(alloc): Id<AllocId>) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let node = read.node_of(alloc).await?;
    let mut measured = read.api.request_node(node, MeasureAlloc(alloc)).await?;
    if let Some(task) = read.params.text("task") {
        measured.tasks.retain(|name, _| name == task);
    }
    read.respond(&usage::alloc_stats(&measured))
}

pub async fn host_usage(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let (node, info) = find_requested_node(&read).await?;
    read.respond(&usage::host_stats(&info, &read.api.request_node(node, MeasureHost).await?))
}

pub async fn meta(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let (node, _) = find_requested_node(&read).await?;
    // A node replies to every change with its metadata, so an empty change reads it.
    read.respond(&meta_reply(read.api.request_node(node, ChangeMeta(MetaChanges::new())).await?))
}

async fn find_requested_node(read: &Read) -> Result<(NodeId, Arc<NodeInfo>)> {
    let id = node_id_or_local(&read.api, read.params.text("node_id"))?;
    let (_, info) =
        read.query(&Watch::Node(id), |cluster| cluster.node(id).map(|node| Arc::clone(node.info()))).await?;
    Ok((id, info.ok_or(Rejection::UnknownNode(id))?))
}

pub async fn set_meta(write: Write, Json(body): Json<NodeMetaRequest>) -> Result<Response> {
    let named = body.node_id.as_deref().filter(|id| !id.is_empty()).or(write.params.text("node_id"));
    let node = node_id_or_local(&write.api, named)?;
    if !is_valid_meta(&body.meta) {
        let expected = "up to 16 KiB of keys of letters, digits, '.', '_' and '-', each with a text or null";
        return Err(Error::Invalid { name: "Meta", expected });
    }
    write.submit(Command::ChangeNodeMeta { node, changes: body.meta.clone() }, drop).await?;
    write.respond(&meta_reply(write.api.request_node(node, ChangeMeta(body.meta)).await?))
}

fn is_valid_meta(changes: &MetaChanges) -> bool {
    let is_key_character = |character: char| character.is_alphanumeric() || "._-".contains(character);
    !changes.is_empty()
        && changes.keys().all(|key| !key.is_empty() && key.chars().all(is_key_character))
        && changes.values().flatten().all(|value| !value.contains('\0'))
        && json!(changes).to_string().len() <= MAX_META_BYTES
}

fn node_id_or_local(api: &Api, named: Option<&str>) -> Result<NodeId> {
    let id = match named {
        Some(id) => id.parse().ok(),
        None => local_node(api, &api.replica.read().cluster),
    };
    id.ok_or(Error::Invalid { name: "node_id", expected: "a node's whole ID" })
}

fn meta_reply(meta: NodeMeta) -> api::NodeMeta {
    api::NodeMeta { meta: meta.merged(), configured: meta.configured, dynamic: meta.dynamic }
}
