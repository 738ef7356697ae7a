//! The parts of a Nomad job that orch knows and cannot run, by their names in JSON and in a job file.

use serde_json::{Value, json};

use super::cursor::{Cursor, is_zero};

pub struct Unsupported {
    pub key: &'static str,
    name: &'static str,
    /// Whether even an empty block asks for something, as `vault {}` does.
    even_empty: bool,
}

const fn when_set(key: &'static str, name: &'static str) -> Unsupported {
    Unsupported { key, name, even_empty: false }
}

const fn when_present(key: &'static str, name: &'static str) -> Unsupported {
    Unsupported { key, name, even_empty: true }
}

pub const JOB: &[Unsupported] = &[
    when_set("Affinities", "affinity"),
    when_set("AllAtOnce", "all_at_once"),
    when_set("ConsulNamespace", "consul_namespace"),
    when_set("Dispatched", "a dispatched job"),
    when_set("Migrate", "migrate"),
    when_set("Multiregion", "multiregion"),
    when_present("ParameterizedJob", "parameterized"),
    when_set("ParentID", "a parent job"),
    when_set("Payload", "payload"),
    when_present("Periodic", "periodic"),
    when_set("Spreads", "spread"),
    when_set("UI", "ui"),
    when_set("Update", "update"),
    when_set("VaultNamespace", "vault_namespace"),
];

pub const GROUP: &[Unsupported] = &[
    when_set("Affinities", "affinity"),
    when_set("Consul", "consul"),
    when_present("Disconnect", "disconnect"),
    when_set("MaxClientDisconnect", "max_client_disconnect"),
    when_set("MaxRunDuration", "max_run_duration"),
    when_set("Migrate", "migrate"),
    when_set("PreventRescheduleOnLost", "prevent_reschedule_on_lost"),
    when_present("Scaling", "scaling"),
    when_set("Services", "service"),
    when_set("Spreads", "spread"),
    when_set("StopAfterClientDisconnect", "stop_after_client_disconnect"),
    when_set("Update", "update"),
];

pub const DISK: &[Unsupported] =
    &[when_set("Migrate", "migrate in ephemeral_disk"), when_set("Sticky", "sticky in ephemeral_disk")];

pub const NETWORK: &[Unsupported] =
    &[when_set("CNI", "cni"), when_set("DNS", "dns"), when_set("Hostname", "hostname in network")];

pub const PORT: &[Unsupported] = &[when_set("IgnoreCollision", "ignore_collision")];

pub const RESTART: &[Unsupported] = &[when_set("RenderTemplates", "render_templates")];

pub const TASK: &[Unsupported] = &[
    when_set("Actions", "action"),
    when_set("Affinities", "affinity"),
    when_set("Artifacts", "artifact"),
    when_present("CSIPluginConfig", "csi_plugin"),
    when_set("Consul", "consul"),
    when_set("DispatchPayload", "dispatch_payload"),
    when_set("Identities", "identity"),
    when_set("Identity", "identity"),
    when_set("Kind", "kind"),
    when_set("ScalingPolicies", "scaling"),
    when_present("Schedule", "schedule"),
    when_set("Secrets", "secret"),
    when_set("Services", "service"),
    when_set("Templates", "template"),
    when_present("Vault", "vault"),
];

pub const RESOURCES: &[Unsupported] = &[
    when_set("Cores", "cores"),
    when_set("Devices", "device"),
    when_set("MemoryMaxMB", "memory_max"),
    when_set("NUMA", "numa"),
    when_set("SecretsMB", "secrets in resources"),
];

pub const RAW_EXEC: &[Unsupported] =
    &[when_set("cgroup_v1_override", "cgroup_v1_override"), when_set("cgroup_v2_override", "cgroup_v2_override")];

pub const DOCKER: &[Unsupported] =
    &[when_set("advertise_ipv6_address", "advertise_ipv6_address"), when_set("isolation", "Windows isolation")];

pub const VOLUME: &[Unsupported] = &[
    when_set("MountOptions", "mount_options"),
    when_set("PerAlloc", "per_alloc"),
    when_set("Sticky", "sticky in volume"),
];

/// Refuses each part in `parts` that the object asks for.
pub fn refuse(object: &mut Cursor, parts: &[Unsupported]) {
    for part in parts {
        let Some(value) = object.take(part.key) else { continue };
        if is_zero(value) && !(part.even_empty && value.is_object()) {
            continue;
        }
        match filled_in_by_nomad(part.key, value).filter(|_| object.report.from_a_server.get()) {
            None => refuse_one(object, part.key, part.name),
            Some(None) => {}
            Some(Some(difference)) => {
                object.warn(part.key, format!("Nomad's default {} block is left out: {difference}", part.name));
            }
        }
    }
}

pub fn refuse_one(object: &Cursor, key: &str, name: &str) {
    object.error(key, format!("orch does not support {name} yet"));
}

/// Accepts a setting that Nomad itself no longer acts on.
pub fn obsolete(object: &mut Cursor, key: &'static str, name: &str) {
    if object.take_is_set(key) {
        object.warn(key, format!("{name} has no effect, in orch as in Nomad, and can be removed"));
    }
}

/// If `value` is a block that Nomad adds to a job that has none, what its user will see orch do differently.
fn filled_in_by_nomad(key: &str, value: &Value) -> Option<Option<&'static str>> {
    const SECOND: u64 = 1_000_000_000;
    let (defaults, difference) = match key {
        "Update" => (
            json!({
                "MaxParallel": 1, "Stagger": 30 * SECOND, "HealthCheck": "checks", "MinHealthyTime": 10 * SECOND,
                "HealthyDeadline": 300 * SECOND, "ProgressDeadline": 600 * SECOND,
            }),
            Some("orch replaces all of a group's allocs at once"),
        ),
        "Migrate" => (
            json!({
                "MaxParallel": 1, "HealthCheck": "checks", "MinHealthyTime": 10 * SECOND,
                "HealthyDeadline": 300 * SECOND,
            }),
            Some("orch does not drain nodes yet"),
        ),
        "Identity" => (json!({"Name": "default", "Audience": ["nomadproject.io"]}), None),
        _ => return None,
    };
    value.as_object()?.iter().all(|(name, value)| is_zero(value) || defaults[name] == *value).then_some(difference)
}
