//! Nomad's routes about the agent and its cluster: the leader, the regions, health and members.

use axum::response::Response;
use orch_model::{Name, NodeId};
use orch_nomad::agent::{
    AclConfig, Agent, AgentConfig, AgentStats, AgentVersion, ClientStats, Member, MemberTags, Members, ServerStats,
};
use orch_replica::upkeep::Request;
use orch_state::Cluster;

use super::projections;
use crate::Api;
use crate::error::Result;
use crate::health::Health;
use crate::http::Read;
use crate::wakeups::Watch;

/// orch has no Raft leader, so this returns the name of the active scheduler.
pub async fn leader(read: Read) -> Result<Response> {
    let leader = |cluster: &Cluster| Ok(cluster.election().map(|election| election.name.clone()).unwrap_or_default());
    read.one(Watch::Nothing, leader).await
}

pub async fn regions(read: Read) -> Result<Response> {
    read.one(Watch::Nothing, |_| Ok([&read.api.config.region])).await
}

pub async fn health(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let health = Health::of(&read.api.faults().await);
    if !health.is_failing() {
        // An empty read succeeds only if the log is reachable and the replica has caught up with it.
        read.query(&Watch::Nothing, |_| ()).await?;
    }
    Ok(health.respond("server"))
}

pub async fn describe_self(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let config = &read.api.config;
    read.one(Watch::Nothing, |cluster| {
        Ok(Agent {
            config: AgentConfig {
                acl: AclConfig { enabled: read.params.caller().is_enforced() },
                node_name: config.name.clone(),
                region: config.region.clone(),
                version: AgentVersion { version: env!("CARGO_PKG_VERSION") },
            },
            member: member(&config.region, &config.name, &["api".into()]),
            stats: AgentStats {
                client: local_node(&read.api, cluster).map(|node_id| ClientStats { node_id }),
                nomad: ServerStats { server: "true" },
            },
        })
    })
    .await
}

/// The node that has this service's name, which by default is the node on the same host.
pub(super) fn local_node(api: &Api, cluster: &Cluster) -> Option<NodeId> {
    let with_same_name = cluster.nodes(..).filter(|node| node.registration.info.name == api.config.name);
    with_same_name.max_by_key(|node| node.registration.at.index).map(|node| node.id)
}

pub async fn members(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    let config = &read.api.config;
    let processes = projections::gather_reports(&read.api, &Request::Report).await?;
    read.respond(&Members {
        members: processes.iter().map(|process| member(&config.region, &process.name, &process.services)).collect(),
        server_datacenter: "",
        server_name: config.name.clone(),
        server_region: config.region.clone(),
    })
}

fn member(region: &Name, name: &str, services: &[Name]) -> Member {
    let tags = MemberTags { region: region.clone(), services: services.join(",") };
    Member { name: format!("{name}.{region}"), status: "alive", tags, unused: Default::default() }
}
