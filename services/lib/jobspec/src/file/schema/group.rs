//! The group block, with its network, volumes and scaling.

use super::FieldKind::{
    Block, Blocks, Bool, Duration, Inherited, InheritedBlocks, Integer, Keyed, Routed, Text, TextMap, Texts, Untyped,
};
use super::job::{AFFINITY, CONSTRAINT, MIGRATE, RESCHEDULE, SPREAD, UPDATE};
use super::service::SERVICE;
use super::task::{SECRET, TASK, VAULT};
use super::{Object, Schema, internal, label, optional, plain, schema};

pub(super) static GROUP: Schema = schema(&[
    label("Name"),
    optional("count", "Count", Integer),
    optional("constraint", "Constraints", Blocks(&CONSTRAINT)),
    optional("affinity", "Affinities", Blocks(&AFFINITY)),
    optional("spread", "Spreads", Blocks(&SPREAD)),
    optional("task", "Tasks", Blocks(&TASK)),
    optional("volume", "Volumes", Keyed(&VOLUME)),
    optional("restart", "RestartPolicy", Block(&RESTART)),
    optional("disconnect", "Disconnect", Block(&DISCONNECT)),
    optional("reschedule", "ReschedulePolicy", Block(&RESCHEDULE)),
    optional("ephemeral_disk", "EphemeralDisk", Block(&EPHEMERAL_DISK)),
    optional("update", "Update", Block(&UPDATE)),
    optional("migrate", "Migrate", Block(&MIGRATE)),
    optional("network", "Networks", Blocks(&NETWORK)),
    optional("meta", "Meta", TextMap),
    optional("service", "Services", Blocks(&SERVICE)),
    optional("max_run_duration", "MaxRunDuration", Duration),
    optional("shutdown_delay", "ShutdownDelay", Duration),
    optional("stop_after_client_disconnect", "StopAfterClientDisconnect", Duration),
    optional("max_client_disconnect", "MaxClientDisconnect", Duration),
    optional("prevent_reschedule_on_lost", "PreventRescheduleOnLost", Bool),
    optional("scaling", "Scaling", Block(&SCALING)),
    optional("consul", "Consul", Block(&CONSUL)),
    optional("vault", "Vault", Inherited(&VAULT)),
    optional("secret", "Secrets", InheritedBlocks(&SECRET)),
]);

pub(super) static RESTART: Schema = schema(&[
    optional("interval", "Interval", Duration),
    optional("attempts", "Attempts", Integer),
    optional("delay", "Delay", Duration),
    optional("mode", "Mode", Text),
    optional("render_templates", "RenderTemplates", Bool),
]);

static DISCONNECT: Schema = schema(&[
    optional("lost_after", "LostAfter", Duration),
    optional("stop_on_client_after", "StopOnClientAfter", Duration),
    optional("replace", "Replace", Bool),
    optional("reconcile", "Reconcile", Text),
]);

static EPHEMERAL_DISK: Schema = schema(&[
    optional("sticky", "Sticky", Bool),
    optional("migrate", "Migrate", Bool),
    optional("size", "SizeMB", Integer),
]);

pub(super) static CONSUL: Schema = schema(&[
    plain("namespace", "Namespace", Text),
    plain("cluster", "Cluster", Text),
    plain("partition", "Partition", Text),
]);

static VOLUME: Schema = schema(&[
    label("Name"),
    plain("type", "Type", Text),
    plain("source", "Source", Text),
    plain("read_only", "ReadOnly", Bool),
    plain("sticky", "Sticky", Bool),
    plain("access_mode", "AccessMode", Text),
    plain("attachment_mode", "AttachmentMode", Text),
    optional("mount_options", "MountOptions", Block(&MOUNT_OPTIONS)),
    plain("per_alloc", "PerAlloc", Bool),
]);

static MOUNT_OPTIONS: Schema =
    schema(&[plain("fs_type", "FSType", Text), optional("mount_flags", "MountFlags", Texts)]);

pub(super) static NETWORK: Schema = schema(&[
    plain("mode", "Mode", Text),
    plain("device", "Device", Text),
    plain("cidr", "CIDR", Text),
    plain("ip", "IP", Text),
    plain("hostname", "Hostname", Text),
    optional("mbits", "MBits", Integer),
    optional("dns", "DNS", Block(&DNS)),
    optional("cni", "CNI", Block(&CNI)),
    optional("reserved_ports", "ReservedPorts", Blocks(&PORT)),
    optional("", "DynamicPorts", Blocks(&PORT)),
    optional("port", "DynamicPorts", Routed(&PORT, port_list)),
]);

static PORT: Schema = schema(&[
    label("Label"),
    plain("static", "Value", Integer),
    plain("to", "To", Integer),
    plain("host_network", "HostNetwork", Text),
    plain("ignore_collision", "IgnoreCollision", Bool),
]);

static DNS: Schema = schema(&[
    optional("servers", "Servers", Texts),
    optional("searches", "Searches", Texts),
    optional("options", "Options", Texts),
]);

static CNI: Schema = schema(&[optional("args", "Args", TextMap)]);

static SCALING: Schema = schema(&[
    optional("min", "Min", Integer),
    optional("max", "Max", Integer).required(),
    optional("enabled", "Enabled", Bool),
    optional("policy", "Policy", Untyped),
    plain("type", "Type", Text).with_default(r#""horizontal""#),
    plain("", "ID", Text),
    plain("", "Namespace", Text),
    internal("Target"),
    plain("", "CreateIndex", Integer),
    plain("", "ModifyIndex", Integer),
]);

fn port_list(port: &Object) -> &'static str {
    if port["Value"].as_i64() > Some(0) { "ReservedPorts" } else { "DynamicPorts" }
}
