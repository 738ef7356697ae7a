//! Small summaries of the whole cluster, now or at a past index. The console is built on them.

use axum::response::Response;
use orch_model::alloc::Resources;
use orch_model::{Name, NodeId};
use orch_nomad::WriteReply;
use orch_nomad::status::{ClusterCounts, NodePacking, Overview};
use orch_state::cluster::{Node, NodeStatus};

use crate::error::Result;
use crate::http::{ByName, Paging, Read};
use crate::metrics::StatusCounts;
use crate::wakeups::Watch;

/// Returns the index of the last record. The console blocks on it, to learn when anything changes.
pub async fn head(read: Read) -> Result<Response> {
    read.one(Watch::Log, |cluster| Ok(WriteReply { index: cluster.changes().index })).await
}

pub async fn overview(read: Read) -> Result<Response> {
    read.one(Watch::Log, |cluster| {
        let nodes_up = || cluster.nodes(..).filter(|node| !node.is_down());
        Ok(Overview {
            counts: cluster_counts(StatusCounts::of(cluster)),
            capacity: nodes_up().map(|node| node.info().capacity).sum::<Resources>().into(),
            used: nodes_up().map(|node| node.occupancy.used).sum::<Resources>().into(),
        })
    })
    .await
}

pub(super) fn cluster_counts(counts: StatusCounts) -> ClusterCounts {
    let [nodes, jobs, allocs] = [counts.nodes, counts.jobs, counts.allocs]
        .map(|by_status| by_status.into_iter().map(|(status, count)| (Name::new_static(status), count)).collect());
    let StatusCounts { format_level, leader, open_evals, orphans, .. } = counts;
    ClusterCounts { format_level, leader, nodes, jobs, allocs, open_evals, orphans }
}

/// Lists how full each node is.
pub async fn packing(read: Read) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let ids = read.params.id_range("prefix", NodeId::with_prefix)?;
    let name_part = read.params.text("name").unwrap_or_default();
    read.list(Watch::Log, |cluster| {
        let nodes = cluster.nodes(ids).filter(|node| node.info().name.contains(name_part));
        // The list is sorted by name. Names need not be unique, so the position also holds the ID.
        paging.select_page(
            nodes.map(|node| (ByName::within(&node.info().name, &node.id.to_string()), node)),
            node_packing,
        )
    })
    .await
}

fn node_packing(node: Node<'_>) -> NodePacking {
    let info = node.info();
    NodePacking {
        id: node.id,
        name: info.name.clone(),
        status: match node.status() {
            NodeStatus::Initializing => "initializing",
            NodeStatus::Down { .. } => "down",
            NodeStatus::Ready if node.drain().is_some() => "draining",
            NodeStatus::Ready if node.is_eligible() => "ready",
            NodeStatus::Ready => "ineligible",
        },
        datacenter: info.datacenter.clone(),
        node_pool: info.pool.clone(),
        allocs: node.occupancy.live.len(),
        capacity: info.capacity.into(),
        used: node.occupancy.used.into(),
    }
}
