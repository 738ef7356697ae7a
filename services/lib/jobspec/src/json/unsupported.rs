//! The parts of a Nomad job that orch recognises but does not support.

use serde_json::{Value, json};

use super::object_reader::{ObjectReader, is_zero};

pub struct Unsupported {
    /// The name in JSON.
    pub key: &'static str,
    /// The name in a job file.
    name: &'static str,
    /// Whether even an empty block requests the feature, as `vault {}` does.
    even_empty: bool,
}

pub const fn when_set(key: &'static str, name: &'static str) -> Unsupported {
    Unsupported { key, name, even_empty: false }
}

const fn when_present(key: &'static str, name: &'static str) -> Unsupported {
    Unsupported { key, name, even_empty: true }
}

pub const JOB: &[Unsupported] = &[
    when_set("ConsulNamespace", "consul_namespace"),
    when_set("Multiregion", "multiregion"),
    when_set("VaultNamespace", "vault_namespace"),
];

pub const NETWORK: &[Unsupported] = &[when_set("CNI", "cni")];

pub const TASK: &[Unsupported] = &[
    when_present("CSIPluginConfig", "csi_plugin"),
    when_set("Identities", "identity"),
    when_set("Identity", "identity"),
    when_set("Kind", "kind"),
    when_present("Schedule", "schedule"),
    when_set("Secrets", "secret"),
    when_present("Vault", "vault"),
];

pub const RESOURCES: &[Unsupported] =
    &[when_set("Devices", "device"), when_set("NUMA", "numa"), when_set("SecretsMB", "secrets in resources")];

pub const SERVICE: &[Unsupported] =
    &[when_present("Connect", "connect"), when_set("Identity", "identity"), when_set("Kind", "kind in service")];

pub const CHECK: &[Unsupported] = &[when_set("Advertise", "advertise"), when_set("Expose", "expose")];

pub const VOLUME: &[Unsupported] = &[
    when_set("MountOptions", "mount_options"),
    when_set("PerAlloc", "per_alloc"),
    when_set("Sticky", "sticky in volume"),
];

/// Refuses each of `parts` that the object uses.
pub fn refuse(object: &mut ObjectReader, parts: &[Unsupported]) {
    for part in parts {
        let Some(value) = object.take(part.key) else { continue };
        if is_zero(value) && !(part.even_empty && value.is_object()) {
            continue;
        }
        if !(object.report.from_a_server.get() && is_filled_in_by_nomad(part.key, value)) {
            refuse_one(object, part.key, part.name);
        }
    }
}

pub fn refuse_one(object: &ObjectReader, key: &str, name: &str) {
    object.error(key, format!("orch does not support {name} yet"));
}

/// Accepts a `consul` block only if it names the default cluster, namespace and partition, because orch has one
/// catalog.
pub fn consul(owner: &mut ObjectReader) {
    owner.block("Consul", |block| {
        for (key, name) in [("Cluster", "cluster"), ("Namespace", "namespace"), ("Partition", "partition")] {
            if block.text(key).is_some_and(|value| value != "default") {
                refuse_one(block, key, &format!("a {name} other than \"default\" in consul"));
            }
        }
    });
}

/// Accepts, with a warning, a setting that Nomad itself ignores.
pub fn obsolete(object: &mut ObjectReader, key: &'static str, name: &str) {
    if object.take_is_set(key) {
        object.warn(key, format!("{name} has no effect, in orch as in Nomad, and can be removed"));
    }
}

/// Whether `value` is the default block that Nomad adds to a job which has none. Such a block requests nothing.
fn is_filled_in_by_nomad(key: &str, value: &Value) -> bool {
    let defaults = json!({"Name": "default", "Audience": ["nomadproject.io"]});
    let is_default = |(name, value): (&String, &Value)| is_zero(value) || defaults[name] == *value;
    key == "Identity" && value.as_object().is_some_and(|fields| fields.iter().all(is_default))
}
