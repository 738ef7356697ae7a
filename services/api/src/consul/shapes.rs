//! Converts the catalog to the JSON of Consul's API.

use std::net::SocketAddr;

use orch_model::job::Weights;
use orch_model::query::Host;
use orch_model::service::CheckStatus;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::catalog::{ServiceInstance, effective_status};

/// A row with the function that converts it to JSON. The conversion runs during serialisation, after the view's lock is
/// released.
pub struct LazyJson<T>(pub T, pub fn(&T) -> Value);

impl<T> Serialize for LazyJson<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.1(&self.0).serialize(serializer)
    }
}

pub fn node(Host { id, name, datacenter, address, .. }: &Host) -> Value {
    json!({
        "ID": id, "Node": name, "Address": address, "Datacenter": datacenter,
        "TaggedAddresses": {"lan": address, "wan": address}, "Meta": {},
    })
}

fn service(instance: &ServiceInstance) -> Value {
    let report = instance.report();
    let alloc = &instance.alloc;
    let port = report.port.unwrap_or(0);
    let Weights { passing, warning } = instance.weights();
    let tagged = report.listing.tagged_addresses.iter().map(|(tag, address)| {
        let with_port = address.parse().map(|socket: SocketAddr| (socket.ip().to_string(), socket.port()));
        let (address, port) = with_port.unwrap_or_else(|_| (address.clone(), port));
        (tag.as_str(), json!({"Address": address, "Port": port}))
    });
    json!({
        "ID": instance.id(), "Service": report.name, "Tags": instance.tags(), "Meta": instance.meta(),
        "Address": report.address, "Port": port, "TaggedAddresses": Value::from_iter(tagged),
        "Weights": {"Passing": passing, "Warning": warning}, "EnableTagOverride": false,
        "CreateIndex": alloc.placed.index, "ModifyIndex": alloc.modified.index,
    })
}

/// Consul's catalog routes merge an instance's fields into its node's object.
pub fn catalog_entry(instance: &ServiceInstance) -> Value {
    let mut entry = node(&instance.host());
    let mut service = service(instance);
    for field in ["ID", "Tags", "Meta", "Address", "Port", "TaggedAddresses", "Weights", "EnableTagOverride"] {
        entry[format!("Service{field}")] = service[field].take();
    }
    for (to, from) in [("ServiceName", "Service"), ("CreateIndex", "CreateIndex"), ("ModifyIndex", "ModifyIndex")] {
        entry[to] = service[from].take();
    }
    entry["NodeMeta"] = entry.as_object_mut().and_then(|fields| fields.remove("Meta")).into();
    entry
}

pub fn health_entry(instance: &ServiceInstance) -> Value {
    let checks = [Check::Node(instance.host())].into_iter().chain(Check::of(instance.clone()));
    let checks: Value = checks.map(|check| check.to_json()).collect();
    json!({"Node": node(&instance.host()), "Service": service(instance), "Checks": checks})
}

pub enum Check {
    /// Consul's check of a node's liveness. It always passes, because the instances on a down node are not listed.
    Node(Host),
    /// One of an instance's checks, by its position.
    Service(ServiceInstance, usize),
}

impl Check {
    pub fn of(instance: ServiceInstance) -> impl Iterator<Item = Self> {
        (0..instance.report().checks.len()).map(move |position| Self::Service(instance.clone(), position))
    }

    /// Returns a unique key for paging. `CheckID` is not unique, because every node's check has the same one.
    pub fn key(&self) -> String {
        match self {
            Self::Node(host) => host.id.to_string(),
            Self::Service(instance, position) => format!("{}-check-{position}", instance.id()),
        }
    }

    pub fn status(&self) -> CheckStatus {
        match self {
            Self::Node(_) => CheckStatus::Passing,
            Self::Service(instance, position) => effective_status(instance.report().checks[*position].status),
        }
    }

    pub fn to_json(&self) -> Value {
        match self {
            Self::Node(host) => json!({
                "Node": host.name, "CheckID": "serfHealth", "Name": "Node status", "Status": self.status(),
                "Notes": "", "Output": "The node is up", "ServiceID": "", "ServiceName": "", "ServiceTags": [],
            }),
            Self::Service(instance, position) => {
                let check = &instance.report().checks[*position];
                let alloc = &instance.alloc;
                json!({
                    "Node": instance.node.name, "CheckID": self.key(), "Name": check.name, "Status": self.status(),
                    "Notes": "", "Output": check.output,
                    "ServiceID": instance.id(), "ServiceName": instance.name(), "ServiceTags": instance.tags(),
                    "CreateIndex": alloc.placed.index, "ModifyIndex": alloc.modified.index,
                })
            }
        }
    }
}
