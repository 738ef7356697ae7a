//! The group block, with its network, volumes and scaling.
//!
//! Each row gives a field's name in HCL, its name in JSON, and its type. A row with an empty HCL name, like a
//! `json_only` row, is a field that an HCL file cannot set by name.

use super::FieldKind::{
    Block, Blocks, BlocksByContent, Bool, Duration, Inherited, InheritedBlocks, Integer, Keyed, Text, TextMap, Texts,
    Untyped,
};
use super::job::{AFFINITY, CONSTRAINT, MIGRATE, RESCHEDULE, SPREAD, UPDATE};
use super::service::SERVICE;
use super::task::{SECRET, TASK, VAULT};
use super::{Object, Schema, from_label, json_only, null_if_unset, schema, zero_if_unset};

pub(super) static GROUP: Schema = schema(&[
    from_label("Name"),
    null_if_unset("count", "Count", Integer),
    null_if_unset("constraint", "Constraints", Blocks(&CONSTRAINT)),
    null_if_unset("affinity", "Affinities", Blocks(&AFFINITY)),
    null_if_unset("spread", "Spreads", Blocks(&SPREAD)),
    null_if_unset("task", "Tasks", Blocks(&TASK)),
    null_if_unset("volume", "Volumes", Keyed(&VOLUME)),
    null_if_unset("restart", "RestartPolicy", Block(&RESTART)),
    null_if_unset("disconnect", "Disconnect", Block(&DISCONNECT)),
    null_if_unset("reschedule", "ReschedulePolicy", Block(&RESCHEDULE)),
    null_if_unset("ephemeral_disk", "EphemeralDisk", Block(&EPHEMERAL_DISK)),
    null_if_unset("update", "Update", Block(&UPDATE)),
    null_if_unset("migrate", "Migrate", Block(&MIGRATE)),
    null_if_unset("network", "Networks", Blocks(&NETWORK)),
    null_if_unset("meta", "Meta", TextMap),
    null_if_unset("service", "Services", Blocks(&SERVICE)),
    null_if_unset("max_run_duration", "MaxRunDuration", Duration),
    null_if_unset("shutdown_delay", "ShutdownDelay", Duration),
    null_if_unset("stop_after_client_disconnect", "StopAfterClientDisconnect", Duration),
    null_if_unset("max_client_disconnect", "MaxClientDisconnect", Duration),
    null_if_unset("prevent_reschedule_on_lost", "PreventRescheduleOnLost", Bool),
    null_if_unset("scaling", "Scaling", Block(&SCALING)),
    null_if_unset("consul", "Consul", Block(&CONSUL)),
    null_if_unset("vault", "Vault", Inherited(&VAULT)),
    null_if_unset("secret", "Secrets", InheritedBlocks(&SECRET)),
]);

pub(super) static RESTART: Schema = schema(&[
    null_if_unset("interval", "Interval", Duration),
    null_if_unset("attempts", "Attempts", Integer),
    null_if_unset("delay", "Delay", Duration),
    null_if_unset("mode", "Mode", Text),
    null_if_unset("render_templates", "RenderTemplates", Bool),
]);

static DISCONNECT: Schema = schema(&[
    null_if_unset("lost_after", "LostAfter", Duration),
    null_if_unset("stop_on_client_after", "StopOnClientAfter", Duration),
    null_if_unset("replace", "Replace", Bool),
    null_if_unset("reconcile", "Reconcile", Text),
]);

static EPHEMERAL_DISK: Schema = schema(&[
    null_if_unset("sticky", "Sticky", Bool),
    null_if_unset("migrate", "Migrate", Bool),
    null_if_unset("size", "SizeMB", Integer),
]);

pub(super) static CONSUL: Schema = schema(&[
    zero_if_unset("namespace", "Namespace", Text),
    zero_if_unset("cluster", "Cluster", Text),
    zero_if_unset("partition", "Partition", Text),
]);

static VOLUME: Schema = schema(&[
    from_label("Name"),
    zero_if_unset("type", "Type", Text),
    zero_if_unset("source", "Source", Text),
    zero_if_unset("read_only", "ReadOnly", Bool),
    zero_if_unset("sticky", "Sticky", Bool),
    zero_if_unset("access_mode", "AccessMode", Text),
    zero_if_unset("attachment_mode", "AttachmentMode", Text),
    null_if_unset("mount_options", "MountOptions", Block(&MOUNT_OPTIONS)),
    zero_if_unset("per_alloc", "PerAlloc", Bool),
]);

static MOUNT_OPTIONS: Schema =
    schema(&[zero_if_unset("fs_type", "FSType", Text), null_if_unset("mount_flags", "MountFlags", Texts)]);

pub(super) static NETWORK: Schema = schema(&[
    zero_if_unset("mode", "Mode", Text),
    zero_if_unset("device", "Device", Text),
    zero_if_unset("cidr", "CIDR", Text),
    zero_if_unset("ip", "IP", Text),
    zero_if_unset("hostname", "Hostname", Text),
    null_if_unset("mbits", "MBits", Integer),
    null_if_unset("dns", "DNS", Block(&DNS)),
    null_if_unset("cni", "CNI", Block(&CNI)),
    null_if_unset("reserved_ports", "ReservedPorts", Blocks(&PORT)),
    // This row declares the JSON field. The `port` row below fills it, or `ReservedPorts`.
    null_if_unset("", "DynamicPorts", Blocks(&PORT)),
    null_if_unset("port", "DynamicPorts", BlocksByContent(&PORT, json_field_for_port)),
]);

static PORT: Schema = schema(&[
    from_label("Label"),
    zero_if_unset("static", "Value", Integer),
    zero_if_unset("to", "To", Integer),
    zero_if_unset("host_network", "HostNetwork", Text),
    zero_if_unset("ignore_collision", "IgnoreCollision", Bool),
]);

static DNS: Schema = schema(&[
    null_if_unset("servers", "Servers", Texts),
    null_if_unset("searches", "Searches", Texts),
    null_if_unset("options", "Options", Texts),
]);

static CNI: Schema = schema(&[null_if_unset("args", "Args", TextMap)]);

static SCALING: Schema = schema(&[
    null_if_unset("min", "Min", Integer),
    null_if_unset("max", "Max", Integer).required(),
    null_if_unset("enabled", "Enabled", Bool),
    null_if_unset("policy", "Policy", Untyped),
    zero_if_unset("type", "Type", Text).with_default(r#""horizontal""#),
    zero_if_unset("", "ID", Text),
    zero_if_unset("", "Namespace", Text),
    json_only("Target"),
    zero_if_unset("", "CreateIndex", Integer),
    zero_if_unset("", "ModifyIndex", Integer),
]);

fn json_field_for_port(port: &Object) -> &'static str {
    if port["Value"].as_i64() > Some(0) { "ReservedPorts" } else { "DynamicPorts" }
}
