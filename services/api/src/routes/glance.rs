//! Small answers about the whole cluster, at any moment. The console is built on them.

use axum::response::Response;
use orch_model::alloc::Resources;
use orch_model::{Name, NodeId};
use orch_state::cluster::{Node, NodeStatus};
use serde::Serialize;
use serde_json::json;

use crate::error::Result;
use crate::http::{Named, Paging, Read};
use crate::metrics::Census;
use crate::wakeups::Watch;

#[derive(Serialize)]
struct Amounts {
    #[serde(rename = "CPU")]
    cpu_mhz: u64,
    #[serde(rename = "MemoryMB")]
    memory_mb: u64,
    #[serde(rename = "DiskMB")]
    disk_mb: u64,
}

impl From<Resources> for Amounts {
    fn from(Resources { cpu_mhz, memory_mb, disk_mb }: Resources) -> Self {
        Self { cpu_mhz, memory_mb, disk_mb }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Overview {
    #[serde(flatten)]
    census: Census,
    capacity: Amounts,
    used: Amounts,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Packing {
    #[serde(rename = "ID")]
    id: NodeId,
    name: Name,
    status: &'static str,
    datacenter: Name,
    node_pool: Name,
    allocs: usize,
    capacity: Amounts,
    used: Amounts,
}

impl Packing {
    fn of(node: Node<'_>) -> Self {
        let info = node.info();
        Self {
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
}

pub async fn head(read: Read) -> Result<Response> {
    read.one(Watch::Log, |cluster| Ok(json!({"Index": cluster.changes().index}))).await
}

pub async fn overview(read: Read) -> Result<Response> {
    read.one(Watch::Log, |cluster| {
        let up = || cluster.nodes(..).filter(|node| !node.is_down());
        Ok(Overview {
            census: Census::of(cluster),
            capacity: up().map(|node| node.info().capacity).sum::<Resources>().into(),
            used: up().map(|node| node.occupancy.used).sum::<Resources>().into(),
        })
    })
    .await
}

pub async fn packing(read: Read) -> Result<Response> {
    let (paging, ids) = (Paging::new(&read.params)?, read.params.ids("prefix", NodeId::with_prefix)?);
    let name = read.params.text("name").unwrap_or_default();
    read.list(Watch::Log, |cluster| {
        let nodes = cluster.nodes(ids).filter(|node| node.info().name.contains(name));
        paging.cut(nodes.map(|node| (Named::within(&node.info().name, &node.id.to_string()), node)), Packing::of)
    })
    .await
}
