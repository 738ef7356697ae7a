//! The task block and what it holds, apart from services.
//!
//! Each row gives a field's name in HCL, its name in JSON, and its type. A row with an empty HCL name, like a
//! `json_only` row, is a field that an HCL file cannot set by name.

use super::FieldKind::{Block, Blocks, BlocksByContent, Bool, Duration, Integer, Text, TextMap, Texts, Untyped};
use super::group::{CONSUL, NETWORK, RESTART};
use super::job::{AFFINITY, CONSTRAINT};
use super::service::SERVICE;
use super::{Object, Schema, from_label, json_only, null_if_unset, schema, zero_if_unset};

pub(super) static TASK: Schema = schema(&[
    from_label("Name"),
    zero_if_unset("driver", "Driver", Text),
    zero_if_unset("user", "User", Text),
    zero_if_unset("kind", "Kind", Text),
    zero_if_unset("leader", "Leader", Bool),
    null_if_unset("lifecycle", "Lifecycle", Block(&LIFECYCLE)),
    null_if_unset("config", "Config", Untyped),
    null_if_unset("constraint", "Constraints", Blocks(&CONSTRAINT)),
    null_if_unset("affinity", "Affinities", Blocks(&AFFINITY)),
    null_if_unset("env", "Env", TextMap),
    null_if_unset("meta", "Meta", TextMap),
    null_if_unset("service", "Services", Blocks(&SERVICE)),
    null_if_unset("resources", "Resources", Block(&RESOURCES)),
    null_if_unset("restart", "RestartPolicy", Block(&RESTART)),
    null_if_unset("kill_timeout", "KillTimeout", Duration),
    zero_if_unset("kill_signal", "KillSignal", Text),
    zero_if_unset("shutdown_delay", "ShutdownDelay", Duration),
    null_if_unset("logs", "LogConfig", Block(&LOGS)),
    null_if_unset("artifact", "Artifacts", Blocks(&ARTIFACT)),
    null_if_unset("vault", "Vault", Block(&VAULT)),
    null_if_unset("consul", "Consul", Block(&CONSUL)),
    null_if_unset("template", "Templates", Blocks(&TEMPLATE)),
    null_if_unset("dispatch_payload", "DispatchPayload", Block(&DISPATCH_PAYLOAD)),
    null_if_unset("volume_mount", "VolumeMounts", Blocks(&VOLUME_MOUNT)),
    null_if_unset("csi_plugin", "CSIPluginConfig", Block(&CSI_PLUGIN)),
    null_if_unset("scaling", "ScalingPolicies", Blocks(&SCALING)),
    null_if_unset("secret", "Secrets", Blocks(&SECRET)),
    // These two rows declare the JSON fields, and the `identity` row below fills them.
    null_if_unset("", "Identity", Block(&IDENTITY)),
    null_if_unset("", "Identities", Blocks(&IDENTITY)),
    null_if_unset("identity", "Identities", BlocksByContent(&IDENTITY, json_field_for_identity)),
    null_if_unset("action", "Actions", Blocks(&ACTION)),
    null_if_unset("schedule", "Schedule", Block(&SCHEDULE)),
]);

static LIFECYCLE: Schema =
    schema(&[zero_if_unset("hook", "Hook", Text).required(), zero_if_unset("sidecar", "Sidecar", Bool)]);

pub(super) static RESOURCES: Schema = schema(&[
    null_if_unset("cpu", "CPU", Integer),
    null_if_unset("cores", "Cores", Integer),
    null_if_unset("memory", "MemoryMB", Integer),
    null_if_unset("memory_max", "MemoryMaxMB", Integer),
    null_if_unset("disk", "DiskMB", Integer),
    null_if_unset("secrets", "SecretsMB", Integer),
    null_if_unset("iops", "IOPS", Integer),
    null_if_unset("network", "Networks", Blocks(&NETWORK)),
    null_if_unset("device", "Devices", Blocks(&DEVICE)),
    null_if_unset("numa", "NUMA", Block(&NUMA)),
]);

static DEVICE: Schema = schema(&[
    from_label("Name"),
    null_if_unset("count", "Count", Integer),
    null_if_unset("constraint", "Constraints", Blocks(&CONSTRAINT)),
    null_if_unset("affinity", "Affinities", Blocks(&AFFINITY)),
]);

static NUMA: Schema =
    schema(&[zero_if_unset("affinity", "Affinity", Text), null_if_unset("devices", "Devices", Texts)]);

pub(super) static LOGS: Schema = schema(&[
    null_if_unset("max_files", "MaxFiles", Integer),
    null_if_unset("max_file_size", "MaxFileSizeMB", Integer),
    null_if_unset("enabled", "Enabled", Bool),
    null_if_unset("disabled", "Disabled", Bool),
]);

static ARTIFACT: Schema = schema(&[
    null_if_unset("source", "GetterSource", Text),
    null_if_unset("options", "GetterOptions", TextMap),
    null_if_unset("headers", "GetterHeaders", TextMap),
    null_if_unset("mode", "GetterMode", Text),
    null_if_unset("insecure", "GetterInsecure", Bool),
    null_if_unset("destination", "RelativeDest", Text),
    zero_if_unset("chown", "Chown", Bool),
]);

pub(super) static VAULT: Schema = schema(&[
    null_if_unset("policies", "Policies", Texts),
    zero_if_unset("role", "Role", Text),
    null_if_unset("namespace", "Namespace", Text),
    zero_if_unset("cluster", "Cluster", Text),
    null_if_unset("env", "Env", Bool).with_default("true"),
    null_if_unset("disable_file", "DisableFile", Bool).with_default("false"),
    null_if_unset("change_mode", "ChangeMode", Text).with_default(r#""restart""#),
    null_if_unset("change_signal", "ChangeSignal", Text),
    null_if_unset("allow_token_expiration", "AllowTokenExpiration", Bool),
]);

static TEMPLATE: Schema = schema(&[
    null_if_unset("source", "SourcePath", Text),
    null_if_unset("destination", "DestPath", Text),
    null_if_unset("data", "EmbeddedTmpl", Text),
    null_if_unset("change_mode", "ChangeMode", Text).with_default(r#""restart""#),
    null_if_unset("change_script", "ChangeScript", Block(&CHANGE_SCRIPT)),
    null_if_unset("change_signal", "ChangeSignal", Text),
    null_if_unset("once", "Once", Bool),
    null_if_unset("splay", "Splay", Duration).with_default("5000000000"),
    null_if_unset("perms", "Perms", Text).with_default(r#""0644""#),
    null_if_unset("uid", "Uid", Integer),
    null_if_unset("gid", "Gid", Integer),
    null_if_unset("left_delimiter", "LeftDelim", Text),
    null_if_unset("right_delimiter", "RightDelim", Text),
    null_if_unset("env", "Envvars", Bool),
    null_if_unset("vault_grace", "VaultGrace", Duration),
    null_if_unset("wait", "Wait", Block(&WAIT)),
    null_if_unset("error_on_missing_key", "ErrMissingKey", Bool).with_default("false"),
]);

static CHANGE_SCRIPT: Schema = schema(&[
    null_if_unset("command", "Command", Text),
    null_if_unset("args", "Args", Texts).with_default("[]"),
    null_if_unset("timeout", "Timeout", Duration).with_default("5000000000"),
    null_if_unset("fail_on_error", "FailOnError", Bool).with_default("false"),
]);

static WAIT: Schema = schema(&[null_if_unset("min", "Min", Duration), null_if_unset("max", "Max", Duration)]);

static DISPATCH_PAYLOAD: Schema = schema(&[zero_if_unset("file", "File", Text)]);

pub(super) static VOLUME_MOUNT: Schema = schema(&[
    null_if_unset("volume", "Volume", Text),
    null_if_unset("destination", "Destination", Text),
    null_if_unset("read_only", "ReadOnly", Bool),
    null_if_unset("propagation_mode", "PropagationMode", Text),
    null_if_unset("selinux_label", "SELinuxLabel", Text),
]);

static CSI_PLUGIN: Schema = schema(&[
    zero_if_unset("id", "ID", Text),
    zero_if_unset("type", "Type", Text),
    zero_if_unset("mount_dir", "MountDir", Text),
    zero_if_unset("stage_publish_base_dir", "StagePublishBaseDir", Text),
    zero_if_unset("health_timeout", "HealthTimeout", Duration),
]);

static SCALING: Schema = Schema {
    fields: &[
        from_label("Type"),
        null_if_unset("min", "Min", Integer),
        null_if_unset("max", "Max", Integer),
        null_if_unset("enabled", "Enabled", Bool),
        null_if_unset("policy", "Policy", Untyped),
        zero_if_unset("", "ID", Text),
        zero_if_unset("", "Namespace", Text),
        json_only("Target"),
        zero_if_unset("", "CreateIndex", Integer),
        zero_if_unset("", "ModifyIndex", Integer),
    ],
    finish: finish_scaling,
};

pub(super) static SECRET: Schema = schema(&[
    from_label("Name"),
    zero_if_unset("provider", "Provider", Text),
    zero_if_unset("path", "Path", Text),
    null_if_unset("config", "Config", Untyped),
    null_if_unset("env", "Env", TextMap),
]);

pub(super) static IDENTITY: Schema = schema(&[
    zero_if_unset("name", "Name", Text),
    null_if_unset("aud", "Audience", Texts),
    zero_if_unset("change_mode", "ChangeMode", Text),
    zero_if_unset("change_signal", "ChangeSignal", Text),
    zero_if_unset("env", "Env", Bool),
    zero_if_unset("file", "File", Bool),
    zero_if_unset("filepath", "Filepath", Text),
    zero_if_unset("service_name", "ServiceName", Text),
    zero_if_unset("ttl", "TTL", Duration),
]);

static ACTION: Schema = schema(&[
    from_label("Name"),
    zero_if_unset("command", "Command", Text).required(),
    null_if_unset("args", "Args", Texts),
]);

static SCHEDULE: Schema = schema(&[null_if_unset("cron", "Cron", Block(&CRON))]);

static CRON: Schema = schema(&[
    zero_if_unset("start", "Start", Text),
    zero_if_unset("end", "End", Text),
    zero_if_unset("timezone", "Timezone", Text),
]);

/// An identity without a name is the task's default identity, which has its own field in JSON.
fn json_field_for_identity(identity: &Object) -> &'static str {
    if identity["Name"] == "" { "Identity" } else { "Identities" }
}

fn finish_scaling(scaling: &mut Object) -> Result<(), String> {
    let Some(resource @ ("cpu" | "mem")) = scaling["Type"].as_str() else {
        return Err("the label of a task's `scaling` block must be \"cpu\" or \"mem\"".into());
    };
    scaling["Type"] = format!("vertical_{resource}").into();
    Ok(())
}
