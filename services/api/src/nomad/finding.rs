//! Converts findings, each of which is a set of orphans on one node.

use std::sync::Arc;

use orch_model::orphan::Orphan;
use orch_model::{JobKey, Name};
use orch_nomad::orphan as api;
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

    fn to_api(&self) -> api::Finding<'_> {
        let Finding { id, node, orphans, detected, resolution } = &*self.finding;
        let resolution = resolution.as_ref();
        api::Finding {
            id: *id,
            node_id: *node,
            node_name: self.node_name.clone(),
            status: Name::new_static(if resolution.is_some() { "resolved" } else { "open" }),
            orphans: orphans.iter().map(orphan).collect(),
            detected_at: detected.time,
            resolved_at: resolution.map(|resolution| resolution.at.time),
            resolution: resolution.map_or("", |resolution| &resolution.how).into(),
            create_index: detected.index,
            modify_index: resolution.map_or(detected.index, |resolution| resolution.at.index),
        }
    }
}

impl Serialize for FindingView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_api().serialize(serializer)
    }
}

fn orphan(orphan: &Orphan) -> api::Orphan<'_> {
    api::Orphan {
        kind: orphan.kind,
        alloc_id: orphan.alloc,
        namespace: orphan.job.as_ref().map_or("", JobKey::namespace).into(),
        job_id: orphan.job.as_ref().map_or("", JobKey::id).into(),
        since: orphan.since.time,
        since_index: orphan.since.index,
        deadline: orphan.deadline,
        evidence: orphan.evidence.as_str().into(),
        foreign: orphan.foreign,
    }
}
