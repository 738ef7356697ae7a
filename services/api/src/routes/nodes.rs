//! Reading nodes, setting their eligibility, and draining and purging them.

use axum::response::Response;
use orch_api_core::{Command, Operation, Rejection, Reply};
use orch_model::node::Drain;
use orch_model::record::encoded_len;
use orch_model::{Index, NodeId, Timestamp};
use orch_nomad::node::{DrainRequest, EligibilityRequest, NodeUpdateReply};

use crate::error::{Error, Result};
use crate::http::{Id, Json, Paging, Params, Read, Write, check_body_matches};
use crate::limits;
use crate::nomad::drain;
use crate::nomad::node::{NodeDetail, NodeView, StubOptions};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let ids = read.params.id_range("prefix", NodeId::with_prefix)?;
    let detail = requested_stub(&read.params)?;
    read.list_stubs(Watch::Nodes, NodeView::matches, |cluster| {
        paging.select_page(cluster.nodes(ids).map(|node| (node.id, node)), |node| NodeView::new(node, detail))
    })
    .await
}

pub(super) fn requested_stub(params: &Params) -> Result<NodeDetail> {
    Ok(NodeDetail::Stub(StubOptions { resources: params.flag("resources")?, attributes: params.flag("os")? }))
}

pub async fn read(read: Read, Id(id): Id<NodeId>) -> Result<Response> {
    read.one(Watch::Node(id), |cluster| {
        let node = cluster.node(id).ok_or(Rejection::UnknownNode(id))?;
        let waits = drain::waits(cluster, node, |job| read.params.caller().sees(job));
        Ok(NodeView::new(node, NodeDetail::Whole).with_waits(waits))
    })
    .await
}

pub async fn set_eligibility(
    write: Write,
    Id(node): Id<NodeId>,
    Json(body): Json<EligibilityRequest>,
) -> Result<Response> {
    check_body_matches("node's ID", node, body.node_id)?;
    let eligible = match body.eligibility.as_deref() {
        Some("eligible") => true,
        Some("ineligible") => false,
        _ => return Err(Error::Invalid { name: "Eligibility", expected: r#""eligible" or "ineligible""# }),
    };
    write.submit(Command::SetEligibility { node, eligible }, update_reply).await
}

pub async fn drain(write: Write, Id(node): Id<NodeId>, Json(body): Json<DrainRequest>) -> Result<Response> {
    check_body_matches("node's ID", node, body.node_id)?;
    let meta = body.meta.unwrap_or_default();
    if encoded_len(&meta) > limits::NOTE_BYTES {
        return Err(Error::Invalid { name: "Meta", expected: "at most 4096 bytes" });
    }
    let operation = match body.drain_spec {
        None => Operation::CancelDrain { node, make_eligible: body.mark_eligible.unwrap_or(false) },
        Some(spec) => {
            let ignore_system_jobs = spec.ignore_system_jobs.unwrap_or(false);
            let drain = Drain { ignore_system_jobs, meta, ..Drain::new(Timestamp::now(), spec.time_allowed()) };
            Operation::Drain { node, drain }
        }
    };
    write.submit(Command::Operate(operation), update_reply).await
}

pub async fn purge(write: Write, Id(node): Id<NodeId>) -> Result<Response> {
    write.submit(Command::Operate(Operation::PurgeNode(node)), update_reply).await
}

fn update_reply(Reply { index, modified, .. }: Reply) -> NodeUpdateReply {
    NodeUpdateReply { eval_ids: (), eval_create_index: Index::ZERO, node_modify_index: modified, index }
}
