//! Converts services and nodes into the Go structs, or [`Record`]s, that consul-template gives to templates. The order
//! of the fields matters, because it shows in JSON and in printed output.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use orch_model::job::Labels;
use orch_model::query::{Check, Host, Instance};
use orch_model::service::CheckStatus;
use orch_model::{AllocId, JobKey, Name, NodeId};

use super::Library;
use crate::value::{IntType, Map, Record, Text, Value};

const CHECK: &str = "*api.HealthCheck";
const CHECKS: &str = "api.HealthChecks";

pub fn register(library: &mut Library) {
    library.add_method(CHECKS, "AggregatedStatus", |checks: Vec<Value>| {
        let has = |status: &&str| {
            checks.iter().any(|check| check.field("Status").and_then(Value::as_text) == Some(&Text::from(*status)))
        };
        ["critical", "warning"].into_iter().find(has).unwrap_or("passing")
    });
    // Consul's checks have these fields, and orch has no data for them. They are methods that return empty values, so
    // that `.Namespace` still works and no check has to store them.
    for name in ["Namespace", "Partition", "PeerName"] {
        library.add_method(CHECK, name, |_: Value| "");
    }
    library.add_method(CHECK, "Definition", |_: Value| definition()).with_example_result(definition);
}

/// An example instance, which gives the submit-time check the types of the fields.
pub fn example() -> Instance {
    let name = Name::default();
    let address = [0; 4].into();
    Instance {
        id: String::new(),
        job: JobKey::in_default_namespace("example"),
        alloc: AllocId::from_u128(0),
        node: Host {
            id: NodeId::from_u128(0),
            name: name.clone(),
            datacenter: name.clone(),
            address,
            meta: Labels::new(),
        },
        address: name.clone(),
        name,
        port: None,
        tags: vec![String::new()],
        meta: Labels::new(),
        tagged_addresses: Labels::new(),
        weights: None,
        status: CheckStatus::Passing,
        checks: Vec::new(),
    }
}

fn text(text: impl ToString) -> Value {
    text.to_string().into()
}

fn port(instance: &Instance) -> Value {
    Value::int(instance.port.unwrap_or(0).into())
}

fn tags<'a>(tags: impl IntoIterator<Item = &'a String>) -> Value {
    let mut tags = Vec::from_iter(tags);
    tags.sort();
    Value::list_of("dependency.ServiceTags", tags.into_iter().map(text))
}

fn addresses(host: &Host) -> Value {
    Value::text_map(["lan", "wan"].map(|network| (network, host.address.to_string())))
}

pub fn health_services(instances: &[Instance]) -> Value {
    Value::list_of("[]*dependency.HealthService", instances.iter().map(health_service))
}

fn health_service(instance: &Instance) -> Value {
    let (passing, warning) = instance.weights.map_or((1, 1), |weights| (weights.passing, weights.warning));
    let weights = [("Passing", Value::int(passing.into())), ("Warning", Value::int(warning.into()))];
    let fields = [
        ("Node", text(&instance.node.name)),
        ("NodeID", text(instance.node.id)),
        ("NodeAddress", text(instance.node.address)),
        ("NodeTaggedAddresses", addresses(&instance.node)),
        ("NodeMeta", Value::text_map(&instance.node.meta)),
        ("ServiceMeta", Value::text_map(&instance.meta)),
        ("Address", text(&instance.address)),
        ("ServiceTaggedAddresses", tagged_addresses(instance)),
        ("ID", text(&instance.id)),
        ("Name", text(&instance.name)),
        ("Tags", tags(&instance.tags)),
        ("Checks", checks(instance)),
        ("Status", text(instance.status)),
        ("Port", port(instance)),
        ("Weights", Record::new("api.AgentWeights", weights).into()),
    ];
    Record::new("*dependency.HealthService", fields).into()
}

/// An address without a port gets the instance's port.
fn tagged_addresses(instance: &Instance) -> Value {
    let record = |address, port| Value::from(Record::new("api.ServiceAddress", [("Address", address), ("Port", port)]));
    let entries = instance.tagged_addresses.iter().map(|(tag, address)| match address.parse::<SocketAddr>() {
        Ok(socket) => (tag, record(text(socket.ip()), Value::int(socket.port().into()))),
        Err(_) => (tag, record(text(address), port(instance))),
    });
    Map::new("map[string]api.ServiceAddress", record(text(""), Value::int(0)), entries).into()
}

/// As in Consul's API, the first check is the node's. It always passes, because only the instances of live nodes are
/// listed.
fn checks(instance: &Instance) -> Value {
    let record = |id: String, check: &Check, service: Option<&Instance>| {
        let fields = [
            ("Node", text(&instance.node.name)),
            ("CheckID", id.into()),
            ("Name", text(&check.name)),
            ("Status", text(check.status)),
            ("Notes", text("")),
            ("Output", text(&check.output)),
            ("ServiceID", text(service.map_or("", |service| &service.id))),
            ("ServiceName", text(service.map_or("", |service| &service.name))),
            ("ServiceTags", Value::texts(service.into_iter().flat_map(|service| &service.tags))),
            ("Type", text("")),
            ("ExposedPort", Value::int(0)),
            ("CreateIndex", Value::Uint(0)),
            ("ModifyIndex", Value::Uint(0)),
        ];
        Value::from(Record::new(CHECK, fields))
    };
    let node = Check { name: "Node status".into(), status: CheckStatus::Passing, output: "The node is up".into() };
    let service_checks = (0..)
        .zip(&instance.checks)
        .map(|(index, check)| record(format!("{}-check-{index}", instance.id), check, Some(instance)));
    Value::list_of(CHECKS, [record("serfHealth".into(), &node, None)].into_iter().chain(service_checks))
}

fn definition() -> Value {
    let all = |names: &'static str, zero: Value| names.split(' ').map(move |name| (name, zero.clone()));
    let texts = all("HTTP Method Body TLSServerName TCP UDP GRPC OSService SessionName", text(""));
    let flags = all("TLSSkipVerify TCPUseTLS GRPCUseTLS", false.into());
    let durations = all(
        "Interval Timeout DeregisterCriticalServiceAfter \
         IntervalDuration TimeoutDuration DeregisterCriticalServiceAfterDuration",
        Value::Int(0, IntType::Duration),
    );
    let fields = texts.chain(flags).chain(durations).chain(all("Header", Value::map::<&str>([])));
    Record::new("api.HealthCheckDefinition", fields.collect::<Vec<_>>()).into()
}

pub fn nomad_services(instances: &[Instance]) -> Value {
    let record = |instance: &Instance| {
        let fields = [
            ("ID", text(&instance.id)),
            ("Name", text(&instance.name)),
            ("Node", text(instance.node.id)),
            ("Address", text(&instance.address)),
            ("Port", port(instance)),
            ("Datacenter", text(&instance.node.datacenter)),
            ("Tags", tags(&instance.tags)),
            ("JobID", text(instance.job.id())),
            ("AllocID", text(instance.alloc)),
        ];
        Record::new("*dependency.NomadService", fields).into()
    };
    Value::list_of("[]*dependency.NomadService", instances.iter().map(record))
}

pub fn consul_snippets(all: &BTreeMap<Name, BTreeSet<String>>) -> Value {
    snippets("[]*dependency.CatalogSnippet", all)
}

pub fn nomad_snippets(all: &BTreeMap<Name, BTreeSet<String>>) -> Value {
    snippets("[]*dependency.NomadServicesSnippet", all)
}

/// The list that `services` and `nomadServices` return. consul-template calls a service's name with its tags a snippet.
/// The elements' type is `list_type` without its leading `[]`.
fn snippets(list_type: &'static str, all: &BTreeMap<Name, BTreeSet<String>>) -> Value {
    let record = |(name, service_tags)| {
        Record::new(&list_type[2..], [("Name", text(name)), ("Tags", tags(service_tags))]).into()
    };
    Value::list_of(list_type, all.iter().map(record))
}

pub fn nodes(hosts: &[Host]) -> Value {
    Value::list_of("[]*dependency.Node", hosts.iter().map(node))
}

fn node(host: &Host) -> Value {
    let fields = [
        ("ID", text(host.id)),
        ("Node", text(&host.name)),
        ("Address", text(host.address)),
        ("Datacenter", text(&host.datacenter)),
        ("TaggedAddresses", addresses(host)),
        ("Meta", Value::text_map(&host.meta)),
    ];
    Record::new("*dependency.Node", fields).into()
}

pub fn catalog_node(host: &Host, instances: &[Instance]) -> Value {
    let record = |instance: &Instance| {
        let fields = [
            ("ID", text(&instance.id)),
            ("Service", text(&instance.name)),
            ("Tags", tags(&instance.tags)),
            ("Meta", Value::text_map(&instance.meta)),
            ("Port", port(instance)),
            ("Address", text(&instance.address)),
            ("EnableTagOverride", false.into()),
        ];
        Record::new("*dependency.CatalogNodeService", fields).into()
    };
    let mut sorted = Vec::from_iter(instances);
    sorted.sort_by_key(|instance| (&instance.name, &instance.id));
    let services = Value::list_of("[]*dependency.CatalogNodeService", sorted.into_iter().map(record));
    Record::new("*dependency.CatalogNode", [("Node", node(host)), ("Services", services)]).into()
}
