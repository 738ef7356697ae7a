//! The parts of a Nomad job that orch recognises but does not support.

use serde_json::{Value, json};

use super::object_reader::{ObjectReader, is_zero};

/// A key for which a job is refused.
pub struct Unsupported {
    /// The name in JSON.
    pub key: &'static str,
    /// The name in a job file.
    name: &'static str,
    /// Whether even an empty block requests the feature, as `vault {}` does.
    even_empty: bool,
}

/// Refused unless its value is empty, zero or false.
pub const fn refused_if_set(key: &'static str, name: &'static str) -> Unsupported {
    Unsupported { key, name, even_empty: false }
}

/// Refused even as an empty block.
const fn refused_if_present(key: &'static str, name: &'static str) -> Unsupported {
    Unsupported { key, name, even_empty: true }
}

pub const JOB: &[Unsupported] = &[
    refused_if_set("ConsulNamespace", "consul_namespace"),
    refused_if_set("Multiregion", "multiregion"),
    refused_if_set("VaultNamespace", "vault_namespace"),
];

pub const NETWORK: &[Unsupported] = &[refused_if_set("CNI", "cni")];

pub const TASK: &[Unsupported] = &[
    refused_if_present("CSIPluginConfig", "csi_plugin"),
    refused_if_set("Identities", "identity"),
    refused_if_set("Identity", "identity"),
    refused_if_set("Kind", "kind"),
    refused_if_present("Schedule", "schedule"),
    refused_if_set("Secrets", "secret"),
    refused_if_present("Vault", "vault"),
];

pub const RESOURCES: &[Unsupported] = &[
    refused_if_set("Devices", "device"),
    refused_if_set("NUMA", "numa"),
    refused_if_set("SecretsMB", "secrets in resources"),
];

pub const SERVICE: &[Unsupported] = &[
    refused_if_present("Connect", "connect"),
    refused_if_set("Identity", "identity"),
    refused_if_set("Kind", "kind in service"),
];

pub const CHECK: &[Unsupported] = &[refused_if_set("Advertise", "advertise"), refused_if_set("Expose", "expose")];

pub const VOLUME: &[Unsupported] = &[
    refused_if_set("MountOptions", "mount_options"),
    refused_if_set("PerAlloc", "per_alloc"),
    refused_if_set("Sticky", "sticky in volume"),
];

/// Refuses each of `parts` that the object uses.
pub fn refuse(object: &mut ObjectReader, parts: &[Unsupported]) {
    for part in parts {
        let Some(value) = object.take(part.key) else { continue };
        if is_zero(value) && !(part.even_empty && value.is_object()) {
            continue;
        }
        if !(object.state.is_exported_job.get() && is_filled_in_by_nomad(part.key, value)) {
            refuse_one(object, part.key, part.name);
        }
    }
}

pub fn refuse_one(object: &ObjectReader, key: &str, name: &str) {
    object.error(key, format!("orch does not support {name} yet"));
}

/// Accepts a `check_consul` block only if it names the default cluster, namespace and partition, because orch has only
/// one service catalog.
pub fn check_consul(owner: &mut ObjectReader) {
    owner.block("Consul", |block| {
        for (key, name) in [("Cluster", "cluster"), ("Namespace", "namespace"), ("Partition", "partition")] {
            if block.text(key).is_some_and(|value| value != "default") {
                refuse_one(block, key, &format!("a {name} other than \"default\" in consul"));
            }
        }
    });
}

/// Accepts, with a warning, a setting that Nomad itself ignores.
pub fn warn_if_obsolete(object: &mut ObjectReader, key: &'static str, name: &str) {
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
