//! The replies of Nomad's agent routes. The api service that answers the request stands in for Nomad's agent, and the
//! control processes stand in for the members of its cluster.

use orch_model::{Name, NodeId};
use serde::Serialize;

use crate::encoding::unused_fields;

/// The api service that answered the request.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Agent {
    pub config: AgentConfig,
    pub member: Member,
    pub stats: AgentStats,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct AgentConfig {
    #[serde(rename = "ACL")]
    pub acl: AclConfig,
    pub node_name: Name,
    pub region: Name,
    pub version: AgentVersion,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct AclConfig {
    pub enabled: bool,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct AgentVersion {
    pub version: &'static str,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct AgentStats {
    /// Present if a node has the same name as this service. Nomad's clients then treat the agent as that node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<ClientStats>,
    pub nomad: ServerStats,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ClientStats {
    pub node_id: NodeId,
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ServerStats {
    /// Always `true`, as text.
    pub server: &'static str,
}

/// The control processes that are up.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Members {
    pub members: Vec<Member>,
    /// Always empty, because an api service is in no datacenter.
    #[serde(rename = "ServerDC")]
    pub server_datacenter: &'static str,
    pub server_name: Name,
    pub server_region: Name,
}

/// A control process.
#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct Member {
    /// `NAME.REGION`.
    pub name: String,
    /// Always `alive`.
    pub status: &'static str,
    pub tags: MemberTags,
    // Keys that Nomad always sends, and for which orch has no value.
    #[serde(flatten)]
    pub unused: UnusedMemberFields,
}

unused_fields! {
    /// Control processes reach each other through NATS, so they have no address and no gossip protocol.
    UnusedMemberFields {
        EmptyString: ["Addr"],
        Zero: ["Port", "ProtocolMin", "ProtocolMax", "ProtocolCur", "DelegateMin", "DelegateMax", "DelegateCur"],
    }
}

#[derive(Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct MemberTags {
    pub region: Name,
    /// The services that the process runs, separated by commas. Nomad has no such tag.
    pub services: String,
}
