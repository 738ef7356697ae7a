//! Reading nodes, and setting whether they take new allocs.

use axum::response::Response;
use orch_events::NodeId;
use serde::Deserialize;

use crate::core::{Command, Rejection};
use crate::error::{Error, Result};
use crate::http::{Id, Json, Paging, Read, Write};
use crate::nomad::node::{Detail, EligibilitySet, NodeView};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let (paging, ids) = (Paging::new(&read.params)?, read.params.ids("prefix", NodeId::with_prefix)?);
    let detail = Detail::Stub { resources: read.params.flag("resources")?, attributes: read.params.flag("os")? };
    read.list(Watch::Nodes, |cluster| {
        paging.cut(cluster.nodes(ids).map(|node| (node.id, node)), |node| NodeView::new(node, detail))
    })
    .await
}

pub async fn read(read: Read, Id(id): Id<NodeId>) -> Result<Response> {
    read.one(Watch::Node(id), |cluster| {
        Ok(NodeView::new(cluster.node(id).ok_or(Rejection::UnknownNode(id))?, Detail::Whole))
    })
    .await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct SetEligibility {
    eligibility: Option<String>,
}

pub async fn set_eligibility(write: Write, Id(node): Id<NodeId>, Json(body): Json<SetEligibility>) -> Result<Response> {
    let eligible = match body.eligibility.as_deref() {
        Some("eligible") => true,
        Some("ineligible") => false,
        _ => return Err(Error::Invalid { name: "Eligibility", expected: r#""eligible" or "ineligible""# }),
    };
    write.submit(Command::SetEligibility { node, eligible }, EligibilitySet::from).await
}
