//! What an alloc's templates read of the cluster: services, variables, Consul's keys, and nodes.
//!
//! A query is about the namespace of the alloc's job unless it says otherwise, and can wait for a change.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::{Labels, Weights};
use crate::secret::Secret;
use crate::service::CheckStatus;
use crate::variable::{Metadata, Opened};
use crate::{AllocId, Index, JobKey, Name, NodeId, is_default};

/// How long a query waits for a change. It is also how late a change can be seen after an api service has died.
pub const WAIT: Duration = Duration::from_secs(20);

/// Each is answered by the [`Answer`] of the same name, less any `Consul`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// Of either provider, whatever their checks say. The name's case does not count.
    Service {
        name: Name,
    },
    Services,
    /// Refused unless the task may read that path.
    Variable {
        path: Name,
    },
    /// Those that the task may read.
    Variables {
        prefix: Name,
    },
    /// One of Consul's keys.
    Key {
        key: Name,
    },
    /// Consul's keys that start with this text.
    Tree {
        prefix: Name,
    },
    /// Those that are ready.
    Nodes,
    /// As [`Self::Service`], and also the instances of the `consul` provider in all other namespaces.
    ConsulService {
        name: Name,
    },
    ConsulServices,
    /// All of those instances on one node. It is answered by [`Answer::Service`].
    ConsulServicesOn {
        node: NodeId,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// In the order of their ids.
    Service(Vec<Instance>),
    /// Each name, with the tags of all its instances.
    Services(BTreeMap<Name, BTreeSet<String>>),
    Variable(Option<Opened>),
    /// In the order of their paths.
    Variables(Vec<Metadata>),
    Key(Option<Secret>),
    /// By whole key.
    Tree(BTreeMap<Name, Secret>),
    /// In the order of their names.
    Nodes(Vec<Host>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    /// What to wait beyond next time.
    pub index: Index,
    /// `None` when nothing has changed within [`WAIT`]. An answer can still be the same as the last.
    pub answer: Option<Answer>,
}

/// One alloc's offer of a service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub id: String,
    pub name: Name,
    pub job: JobKey,
    pub alloc: AllocId,
    pub node: Host,
    pub address: Name,
    pub port: Option<u16>,
    /// These and `meta` are the canary's while its alloc is one.
    pub tags: Vec<String>,
    pub meta: Labels,
    pub tagged_addresses: Labels,
    pub weights: Option<Weights>,
    /// The worst of its checks, where one that is pending counts as critical. With no check it is passing.
    pub status: CheckStatus,
    /// In the job's order. Only [`Query::ConsulService`] is told them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: Name,
    /// One that is pending counts as critical.
    pub status: CheckStatus,
    pub output: Name,
}

/// A node, as the catalog shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub id: NodeId,
    pub name: Name,
    pub datacenter: Name,
    pub address: IpAddr,
    /// Only [`Query::ConsulService`] and [`Query::Nodes`] are told it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
}
