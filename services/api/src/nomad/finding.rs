//! orch's addition to Nomad's shapes: a finding of orphans on one node.

use std::sync::Arc;

use orch_model::orphan::{Orphan, OrphanKind};
use orch_model::{AllocId, FindingId, Index, JobKey, Name, NodeId, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::Finding;
use serde::{Serialize, Serializer};

pub struct FindingView {
    finding: Arc<Finding>,
    /// Empty once the node has been collected.
    node_name: Name,
}

impl FindingView {
    pub fn new(cluster: &Cluster, finding: &Arc<Finding>) -> Self {
        let node_name = cluster.node(finding.node).map(|node| node.info().name.clone()).unwrap_or_default();
        Self { finding: Arc::clone(finding), node_name }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct FindingShape<'a> {
    #[serde(rename = "ID")]
    id: FindingId,
    #[serde(rename = "NodeID")]
    node: NodeId,
    node_name: &'a str,
    status: &'static str,
    orphans: Vec<OrphanShape<'a>>,
    detected_at: Timestamp,
    resolved_at: Option<Timestamp>,
    resolution: &'a str,
    create_index: Index,
    modify_index: Index,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct OrphanShape<'a> {
    kind: OrphanKind,
    #[serde(rename = "AllocID")]
    alloc: AllocId,
    namespace: &'a str,
    #[serde(rename = "JobID")]
    job: &'a str,
    since: Timestamp,
    since_index: Index,
    deadline: Timestamp,
    evidence: &'a str,
    foreign: bool,
}

impl<'a> From<&'a Orphan> for OrphanShape<'a> {
    fn from(orphan: &'a Orphan) -> Self {
        Self {
            kind: orphan.kind,
            alloc: orphan.alloc,
            namespace: orphan.job.as_ref().map_or("", JobKey::namespace),
            job: orphan.job.as_ref().map_or("", JobKey::id),
            since: orphan.since.time,
            since_index: orphan.since.index,
            deadline: orphan.deadline,
            evidence: &orphan.evidence,
            foreign: orphan.foreign,
        }
    }
}

impl Serialize for FindingView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Finding { id, node, orphans, detected, resolution } = &*self.finding;
        let resolution = resolution.as_ref();
        let shape = FindingShape {
            id: *id,
            node: *node,
            node_name: &self.node_name,
            status: if resolution.is_some() { "resolved" } else { "open" },
            orphans: orphans.iter().map(OrphanShape::from).collect(),
            detected_at: detected.time,
            resolved_at: resolution.map(|resolution| resolution.at.time),
            resolution: resolution.map_or("", |resolution| &resolution.how),
            create_index: detected.index,
            modify_index: resolution.map_or(detected.index, |resolution| resolution.at.index),
        };
        shape.serialize(serializer)
    }
}
