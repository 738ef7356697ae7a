//! The service catalog.

use std::borrow::Cow;
use std::collections::BTreeSet;

use orch_model::{AllocId, Index, Name, NodeId};
use serde::{Deserialize, Serialize};

/// One instance of a service.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ServiceRegistration<'a> {
    #[serde(rename = "ID")]
    pub id: String,
    pub service_name: Name,
    pub namespace: Name,
    #[serde(rename = "NodeID")]
    pub node_id: NodeId,
    pub datacenter: Name,
    #[serde(rename = "JobID")]
    pub job_id: Name,
    #[serde(rename = "AllocID")]
    pub alloc_id: AllocId,
    pub tags: Cow<'a, [String]>,
    pub address: Name,
    /// Zero if the service has no port.
    pub port: u16,
    pub create_index: Index,
    pub modify_index: Index,
}

/// The services of one namespace.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct NamespaceServices {
    pub namespace: Name,
    pub services: Vec<ServiceStub>,
}

/// A service, with the tags of all its instances.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ServiceStub {
    pub service_name: Name,
    pub tags: BTreeSet<String>,
}
