//! What clients ask about the cluster as a whole.

use axum::response::Response;
use orch_model::{Name, NodeId};
use orch_replica::upkeep::Request;
use orch_state::Cluster;
use serde_json::{Value, json};

use super::projections;
use crate::Api;
use crate::error::Result;
use crate::health::Health;
use crate::http::Read;
use crate::wakeups::Watch;

/// The nearest thing that orch has to a leader is its active scheduler.
pub async fn leader(read: Read) -> Result<Response> {
    read.one(Watch::Nothing, |cluster| Ok(cluster.election().map(|it| it.name.clone()).unwrap_or_default())).await
}

pub async fn regions(read: Read) -> Result<Response> {
    read.one(Watch::Nothing, |_| Ok([&read.api.config.region])).await
}

/// Besides the known faults, the read barrier is the check: it passes only when the log answers and the view has
/// caught up.
pub async fn health(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    let health = Health::of(&read.api.faults().await);
    if !health.is_failing() {
        read.look(&Watch::Nothing, |_| ()).await?;
    }
    Ok(health.respond("server"))
}

/// Nomad's clients take the agent that they talk to for a node too, if it says so.
pub async fn own(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    let config = &read.api.config;
    read.one(Watch::Nothing, |cluster| {
        let mut stats = json!({"nomad": {"server": "true"}});
        if let Some(node) = own_node(&read.api, cluster) {
            stats["client"] = json!({"node_id": node});
        }
        let settings = json!({
            "NodeName": config.name, "Region": config.region, "Version": {"Version": env!("CARGO_PKG_VERSION")},
            "ACL": {"Enabled": read.params.caller().is_enforced()},
        });
        Ok(json!({"config": settings, "member": member(&read.api, &config.name, &["api".into()]), "stats": stats}))
    })
    .await
}

/// The node that has this service's name. By default that is the one on its host.
pub(super) fn own_node(api: &Api, cluster: &Cluster) -> Option<NodeId> {
    let namesakes = cluster.nodes(..).filter(|node| node.registration.info.name == api.config.name);
    namesakes.max_by_key(|node| node.registration.at.index).map(|node| node.id)
}

/// The control processes that answer.
pub async fn members(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    let processes = projections::ask(&read.api, &Request::Report).await?;
    let members: Vec<_> = processes.iter().map(|it| member(&read.api, &it.name, &it.services)).collect();
    let config = &read.api.config;
    read.answer(&json!({"ServerName": config.name, "ServerRegion": config.region, "ServerDC": "", "Members": members}))
}

/// Control processes reach each other through NATS, so they have no address and no gossip protocol.
fn member(api: &Api, name: &str, services: &[Name]) -> Value {
    let region = &api.config.region;
    json!({
        "Name": format!("{name}.{region}"), "Addr": "", "Port": 0, "Status": "alive",
        "ProtocolMin": 0, "ProtocolMax": 0, "ProtocolCur": 0, "DelegateMin": 0, "DelegateMax": 0, "DelegateCur": 0,
        "Tags": {"region": region, "services": services.join(",")},
    })
}
