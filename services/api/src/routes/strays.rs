//! Ending a stray on request. orch does not end a stray by itself if the log has no record of placing it.

use std::collections::BTreeSet;

use axum::response::Response;
use orch_api_core::Command;
use orch_model::orphan::OrphanKind;
use orch_model::{AllocId, FindingId, NodeId};
use orch_nomad::orphan::EndedStray;
use orch_rpc::node::EndStray;
use orch_state::View;
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::http::{Id, Write};
use crate::limits;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stray {
    node: NodeId,
    alloc: AllocId,
}

/// Ends the stray whose alloc ID starts with `prefix`, or all strays of the finding whose ID does. The response is sent
/// once they are gone, or after a timeout.
pub async fn end(write: Write, Id(prefix): Id<String>) -> Result<Response> {
    let replica = &write.api.replica;
    write.api.catch_up().await.map_err(Error::Unavailable)?;
    let strays = find_strays(&replica.read(), &prefix)?;
    for &Stray { node, alloc } in &strays {
        write.submit(Command::EndStray { node, alloc }, drop).await?;
        write.api.request_node(node, EndStray(alloc)).await?;
    }

    let is_running = |stray: &Stray| replica.read().orphans.inventory_lists(stray.node, stray.alloc);
    let mut updates = replica.watch();
    let all_gone = async { while strays.iter().any(is_running) && updates.changed().await.is_ok() {} };
    let _ = timeout(limits::STRAY_END_TIME, all_gone).await;
    let to_row = |stray: &Stray| EndedStray { alloc_id: stray.alloc, gone: !is_running(stray), node_id: stray.node };
    write.respond(&strays.iter().map(to_row).collect::<Vec<_>>())
}

/// The prefix must match exactly one stray, or one open finding that has strays.
fn find_strays(view: &View, prefix: &str) -> Result<BTreeSet<Stray>> {
    let unknown = || Error::UnknownStray(prefix.to_owned());
    // A prefix without a digit, such as `-`, would match every ID.
    if !prefix.starts_with(|first: char| first.is_ascii_hexdigit()) {
        return Err(unknown());
    }
    let (alloc_ids, finding_ids) =
        AllocId::with_prefix(prefix).zip(FindingId::with_prefix(prefix)).ok_or_else(unknown)?;

    let mut all_strays = BTreeSet::new();
    for node in view.cluster.nodes(..) {
        let strays = view.orphans.suspicions(node.id).filter(|suspicion| suspicion.kind() == OrphanKind::Stray);
        all_strays.extend(strays.map(|suspicion| Stray { node: node.id, alloc: suspicion.alloc }));
    }
    let by_alloc =
        all_strays.iter().filter(|stray| alloc_ids.contains(&stray.alloc)).map(|&stray| BTreeSet::from([stray]));
    let by_finding = view.cluster.open_findings().filter(|finding| finding_ids.contains(&finding.id)).map(|finding| {
        let orphans = finding.orphans.iter().map(|orphan| Stray { node: finding.node, alloc: orphan.alloc });
        orphans.filter(|orphan| all_strays.contains(orphan)).collect()
    });
    let mut matches = by_alloc.chain(by_finding).filter(|strays| !strays.is_empty());
    match (matches.next(), matches.next()) {
        (Some(strays), None) => Ok(strays),
        (Some(_), Some(_)) => Err(Error::SeveralStrays(prefix.to_owned())),
        (None, _) => Err(unknown()),
    }
}
