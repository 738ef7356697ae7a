//! The fields by which objects are compared. They hold no secret.

use std::collections::BTreeMap;

use orch_model::acl::{Token, TokenKind};
use orch_model::scope::Scope;
use orch_state::Cluster;
use orch_state::cluster::{Job, Node, NodeStatus};
use orch_state::mentions::Configured;

/// Each field's value, by its name. A field with no value is left out.
pub type Fields = BTreeMap<String, String>;

/// Returns `None` if the object does not exist.
pub fn of(cluster: &Cluster, object: &Configured) -> Option<Fields> {
    let scope =
        |scope: &Scope| with_labels(fields([("Description", scope.description.to_string())]), "Meta", &scope.meta);
    Some(match object {
        Configured::Job(key) => of_job(cluster.job(key)?),
        Configured::Node(id) => of_node(cluster.node(*id)?),
        Configured::Variable(key) => {
            fields([("ModifyIndex", cluster.variable(key)?.metadata.modified.index.to_string())])
        }
        Configured::Policy(name) => {
            let policy = &cluster.access().policy(name)?.value;
            fields([("Description", policy.description.clone()), ("Rules", policy.text.clone())])
        }
        Configured::Token(accessor) => of_token(&cluster.access().token(*accessor)?.value),
        Configured::Namespace(name) => scope(&cluster.scopes().namespace(name)?.value),
        Configured::Pool(name) => scope(&cluster.scopes().pool(name)?.value),
        Configured::Settings => {
            let settings = cluster.scheduler_settings();
            let preempting: Vec<_> = settings.preempting.iter().map(|kind| kind.as_str()).collect();
            fields([
                ("Algorithm", format!("{:?}", settings.algorithm).to_lowercase()),
                ("Preempting", preempting.join(", ")),
            ])
        }
    })
}

/// These fields only show that the job has changed. Its definitions are compared separately.
fn of_job(job: &Job) -> Fields {
    fields([("Version", job.version().to_string()), ("CreateIndex", job.created.to_string())])
}

fn of_node(node: Node<'_>) -> Fields {
    let info = node.info();
    let status = match node.status() {
        NodeStatus::Initializing => "initializing",
        NodeStatus::Ready => "ready",
        NodeStatus::Down { .. } => "down",
    };
    let drain = node.decisions.drain.as_ref().and_then(|(drain, _)| drain.as_ref()).map(|drain| {
        let stage = if node.drain().is_some() { "under way" } else { "complete" };
        drain.message().map_or(stage.to_owned(), |message| format!("{stage}: {message}"))
    });
    let own = fields([
        ("Name", info.name.to_string()),
        ("Status", status.to_owned()),
        ("Eligible", node.is_eligible().to_string()),
        ("Drain", drain.unwrap_or_default()),
        ("Address", info.address.to_string()),
        ("Datacenter", info.datacenter.to_string()),
        ("NodePool", info.pool.to_string()),
        ("Class", info.class.to_string()),
        ("CPU", info.capacity.cpu_mhz.to_string()),
        ("MemoryMB", info.capacity.memory_mb.to_string()),
        ("DiskMB", info.capacity.disk_mb.to_string()),
        ("Drivers", Vec::from_iter(info.drivers.iter().cloned()).join(", ")),
    ]);
    with_labels(with_labels(own, "Meta", &info.meta), "Attributes", &info.attributes)
}

fn of_token(token: &Token) -> Fields {
    let (kind, policies) = match &token.kind {
        TokenKind::Management => ("management", String::new()),
        TokenKind::Client { policies } => ("client", policies.join(", ")),
    };
    let expires = token.expires.map(|time| time.to_string()).unwrap_or_default();
    fields([("Name", token.name.to_string()), ("Type", kind.to_owned()), ("Policies", policies), ("Expires", expires)])
}

fn fields<const N: usize>(values: [(&str, String); N]) -> Fields {
    values.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.to_owned(), value)).collect()
}

fn with_labels(mut fields: Fields, name: &str, labels: &orch_model::job::Labels) -> Fields {
    fields.extend(labels.iter().map(|(key, value)| (format!("{name}[{key}]"), value.clone())));
    fields
}
