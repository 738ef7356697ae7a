//! Ending a stray, which orch does not do unasked when the log did not place it.

use std::collections::BTreeSet;

use axum::response::Response;
use orch_api_core::Command;
use orch_model::orphan::OrphanKind;
use orch_model::{AllocId, FindingId, NodeId};
use orch_rpc::node::EndStray;
use orch_state::View;
use serde_json::json;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::http::{Id, Write};
use crate::limits;

/// `wanted` starts the id of a stray's alloc, or that of a finding, which stands for all its strays. It answers once
/// they are gone, or says which are still ending.
pub async fn end(write: Write, Id(wanted): Id<String>) -> Result<Response> {
    let replica = &write.api.replica;
    write.api.catch_up().await.map_err(Error::Unavailable)?;
    let strays = find(&replica.read(), &wanted)?;
    for &(node, alloc) in &strays {
        write.submit(Command::EndStray { node, alloc }, drop).await?;
        write.api.ask_node(node, EndStray(alloc)).await?;
    }

    let runs = |&(node, alloc): &(NodeId, AllocId)| replica.read().orphans.inventory_names(node, alloc);
    let mut folded = replica.watch();
    let gone = async { while strays.iter().any(runs) && folded.changed().await.is_ok() {} };
    drop(timeout(limits::STRAY_END_TIME, gone).await);
    let shape =
        |stray @ (node, alloc): &(NodeId, AllocId)| json!({"AllocID": alloc, "NodeID": node, "Gone": !runs(stray)});
    write.answer(&strays.iter().map(shape).collect::<Vec<_>>())
}

fn find(view: &View, wanted: &str) -> Result<BTreeSet<(NodeId, AllocId)>> {
    let unknown = || Error::UnknownStray(wanted.to_owned());
    let digits = Some(wanted).filter(|it| it.starts_with(|first: char| first.is_ascii_hexdigit()));
    let (allocs, findings) =
        digits.and_then(|it| AllocId::with_prefix(it).zip(FindingId::with_prefix(it))).ok_or_else(unknown)?;

    let suspicions =
        view.cluster.nodes(..).flat_map(|node| view.orphans.suspicions(node.id).map(move |it| (node.id, it)));
    let strays = suspicions.filter(|(_, it)| it.kind() == OrphanKind::Stray).map(|(node, it)| (node, it.alloc));
    let strays: BTreeSet<(NodeId, AllocId)> = strays.collect();
    let by_alloc = strays.iter().filter(|(_, alloc)| allocs.contains(alloc)).map(|&stray| BTreeSet::from([stray]));
    let by_finding = view.cluster.open_findings().filter(|finding| findings.contains(&finding.id)).map(|finding| {
        finding.orphans.iter().map(|orphan| (finding.node, orphan.alloc)).filter(|it| strays.contains(it)).collect()
    });
    let mut matches = by_alloc.chain(by_finding).filter(|found| !found.is_empty());
    match (matches.next(), matches.next()) {
        (Some(found), None) => Ok(found),
        (Some(_), Some(_)) => Err(Error::SeveralStrays(wanted.to_owned())),
        (None, _) => Err(unknown()),
    }
}
