//! The queries by which an alloc's templates read services, variables, Consul's keys and nodes.
//!
//! A query covers the namespace of the alloc's job unless it says otherwise. It can block until its result changes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::job::{Labels, Weights};
use crate::secret::Secret;
use crate::service::CheckStatus;
use crate::variable::{Metadata, OpenedVariable};
use crate::{AllocId, Index, JobKey, Name, NodeId, is_default};

/// How long a blocking query waits for a change. If an api service dies, a change can be noticed this much late.
pub const WAIT: Duration = Duration::from_secs(20);

/// What a template asks for. The reply is the [`Answer`] variant of the same name, without any `Consul` prefix.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// The instances of a service, from either provider and whatever their checks say. The name is case-insensitive.
    Service { name: Name },
    /// The names and tags of all services.
    Services,
    /// One variable. The query is denied unless the task may read that path.
    Variable { path: Name },
    /// The variables under a prefix that the task may read.
    Variables { prefix: Name },
    /// One of Consul's keys.
    Key { key: Name },
    /// Consul's keys that start with this text.
    Tree { prefix: Name },
    /// The nodes that are ready.
    Nodes,
    /// As [`Self::Service`], and also the instances of the `consul` provider in all other namespaces.
    ConsulService { name: Name },
    /// As [`Self::Services`], and also the services of the `consul` provider in all other namespaces.
    ConsulServices,
    /// The instances of all of [`Self::ConsulServices`] on one node. It gets an [`Answer::Service`].
    ConsulServicesOn { node: NodeId },
}

/// The result of a [`Query`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// Sorted by id.
    Service(Vec<Instance>),
    /// Each service's name, with the tags of all its instances.
    Services(BTreeMap<Name, BTreeSet<String>>),
    Variable(Option<OpenedVariable>),
    /// Sorted by path.
    Variables(Vec<Metadata>),
    Key(Option<Secret>),
    /// The values, by their full keys.
    Tree(BTreeMap<Name, Secret>),
    /// Sorted by name.
    Nodes(Vec<Host>),
}

/// The reply to a blocking query.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueryReply {
    /// The index to pass in the next query, which then blocks until there is a later change.
    pub index: Index,
    /// `None` if nothing has changed within [`WAIT`]. A result that is present can still equal the previous one.
    pub answer: Option<Answer>,
}

/// One alloc's instance of a service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub id: String,
    pub name: Name,
    pub job: JobKey,
    pub alloc: AllocId,
    pub node: Host,
    pub address: Name,
    pub port: Option<u16>,
    /// While the alloc is a canary, `tags` and `meta` hold the canary's values.
    pub tags: Vec<String>,
    pub meta: Labels,
    pub tagged_addresses: Labels,
    pub weights: Option<Weights>,
    /// The worst status of its checks, where pending counts as critical. An instance with no checks is passing.
    pub status: CheckStatus,
    /// In the job's order. They are filled in only for [`Query::ConsulService`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
}

/// The current result of one check of an [`Instance`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub name: Name,
    /// A pending check is given as critical.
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
    /// Filled in only for [`Query::ConsulService`] and [`Query::Nodes`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub meta: Labels,
}
