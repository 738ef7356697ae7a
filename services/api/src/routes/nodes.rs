//! Reading nodes, setting whether they take new allocs, and draining and purging them.

use std::time::Duration;

use axum::response::Response;
use orch_api_core::{Command, Operation, Rejection};
use orch_model::job::Labels;
use orch_model::node::Drain;
use orch_model::record::encoded_len;
use orch_model::{NodeId, Timestamp};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::http::{Id, Json, Paging, Read, Write, agree};
use crate::limits;
use crate::nomad::drain::waits;
use crate::nomad::node::{Detail, NodeView, NodeWritten};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let (paging, ids) = (Paging::new(&read.params)?, read.params.ids("prefix", NodeId::with_prefix)?);
    let detail = Detail::Stub { resources: read.params.flag("resources")?, attributes: read.params.flag("os")? };
    read.list_stubs(Watch::Nodes, NodeView::passes, |cluster| {
        paging.cut(cluster.nodes(ids).map(|node| (node.id, node)), |node| NodeView::new(node, detail))
    })
    .await
}

pub async fn read(read: Read, Id(id): Id<NodeId>) -> Result<Response> {
    read.one(Watch::Node(id), |cluster| {
        let node = cluster.node(id).ok_or(Rejection::UnknownNode(id))?;
        Ok(NodeView::new(node, Detail::Whole).with_waits(waits(cluster, node, |job| read.params.caller().sees(job))))
    })
    .await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SetEligibility {
    #[serde(rename = "NodeID")]
    node: Option<String>,
    eligibility: Option<String>,
}

pub async fn set_eligibility(write: Write, Id(node): Id<NodeId>, Json(body): Json<SetEligibility>) -> Result<Response> {
    agree("node's ID", node, body.node)?;
    let eligible = match body.eligibility.as_deref() {
        Some("eligible") => true,
        Some("ineligible") => false,
        _ => return Err(Error::Invalid { name: "Eligibility", expected: r#""eligible" or "ineligible""# }),
    };
    write.submit(Command::SetEligibility { node, eligible }, NodeWritten::from).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SetDrain {
    #[serde(rename = "NodeID")]
    node: Option<String>,
    /// Without one, the drain is cancelled.
    drain_spec: Option<DrainSpec>,
    /// It counts only for a cancellation. Nomad's command line sets it beside a spec too.
    mark_eligible: Option<bool>,
    meta: Option<Labels>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DrainSpec {
    /// In nanoseconds. Zero is none, and a negative one is "at once".
    deadline: Option<i64>,
    ignore_system_jobs: Option<bool>,
}

pub async fn drain(write: Write, Id(node): Id<NodeId>, Json(body): Json<SetDrain>) -> Result<Response> {
    agree("node's ID", node, body.node)?;
    let (make_eligible, meta) = (body.mark_eligible.unwrap_or(false), body.meta.unwrap_or_default());
    if encoded_len(&meta) > limits::NOTE_BYTES {
        return Err(Error::Invalid { name: "Meta", expected: "at most 4096 bytes" });
    }
    let operation = match body.drain_spec {
        None => Operation::CancelDrain { node, make_eligible },
        Some(DrainSpec { deadline, ignore_system_jobs }) => {
            let length =
                deadline.filter(|&nanos| nanos != 0).map(|nanos| Duration::from_nanos(nanos.max(0).unsigned_abs()));
            Operation::Drain {
                node,
                drain: Drain {
                    ignore_system_jobs: ignore_system_jobs == Some(true),
                    meta,
                    ..Drain::new(Timestamp::now(), length)
                },
            }
        }
    };
    write.submit(Command::Operate(operation), NodeWritten::from).await
}

pub async fn purge(write: Write, Id(node): Id<NodeId>) -> Result<Response> {
    write.submit(Command::Operate(Operation::PurgeNode(node)), NodeWritten::from).await
}
