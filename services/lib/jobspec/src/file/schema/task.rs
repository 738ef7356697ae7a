//! The task block and what it holds, apart from services.

use super::FieldKind::{Block, Blocks, Bool, Duration, Integer, Routed, Text, TextMap, Texts, Untyped};
use super::group::{CONSUL, NETWORK, RESTART};
use super::job::{AFFINITY, CONSTRAINT};
use super::service::SERVICE;
use super::{Object, Schema, internal, label, optional, plain, schema};

pub(super) static TASK: Schema = schema(&[
    label("Name"),
    plain("driver", "Driver", Text),
    plain("user", "User", Text),
    plain("kind", "Kind", Text),
    plain("leader", "Leader", Bool),
    optional("lifecycle", "Lifecycle", Block(&LIFECYCLE)),
    optional("config", "Config", Untyped),
    optional("constraint", "Constraints", Blocks(&CONSTRAINT)),
    optional("affinity", "Affinities", Blocks(&AFFINITY)),
    optional("env", "Env", TextMap),
    optional("meta", "Meta", TextMap),
    optional("service", "Services", Blocks(&SERVICE)),
    optional("resources", "Resources", Block(&RESOURCES)),
    optional("restart", "RestartPolicy", Block(&RESTART)),
    optional("kill_timeout", "KillTimeout", Duration),
    plain("kill_signal", "KillSignal", Text),
    plain("shutdown_delay", "ShutdownDelay", Duration),
    optional("logs", "LogConfig", Block(&LOGS)),
    optional("artifact", "Artifacts", Blocks(&ARTIFACT)),
    optional("vault", "Vault", Block(&VAULT)),
    optional("consul", "Consul", Block(&CONSUL)),
    optional("template", "Templates", Blocks(&TEMPLATE)),
    optional("dispatch_payload", "DispatchPayload", Block(&DISPATCH_PAYLOAD)),
    optional("volume_mount", "VolumeMounts", Blocks(&VOLUME_MOUNT)),
    optional("csi_plugin", "CSIPluginConfig", Block(&CSI_PLUGIN)),
    optional("scaling", "ScalingPolicies", Blocks(&SCALING)),
    optional("secret", "Secrets", Blocks(&SECRET)),
    optional("", "Identity", Block(&IDENTITY)),
    optional("", "Identities", Blocks(&IDENTITY)),
    optional("identity", "Identities", Routed(&IDENTITY, identity_field)),
    optional("action", "Actions", Blocks(&ACTION)),
    optional("schedule", "Schedule", Block(&SCHEDULE)),
]);

static LIFECYCLE: Schema = schema(&[plain("hook", "Hook", Text).required(), plain("sidecar", "Sidecar", Bool)]);

pub(super) static RESOURCES: Schema = schema(&[
    optional("cpu", "CPU", Integer),
    optional("cores", "Cores", Integer),
    optional("memory", "MemoryMB", Integer),
    optional("memory_max", "MemoryMaxMB", Integer),
    optional("disk", "DiskMB", Integer),
    optional("secrets", "SecretsMB", Integer),
    optional("iops", "IOPS", Integer),
    optional("network", "Networks", Blocks(&NETWORK)),
    optional("device", "Devices", Blocks(&DEVICE)),
    optional("numa", "NUMA", Block(&NUMA)),
]);

static DEVICE: Schema = schema(&[
    label("Name"),
    optional("count", "Count", Integer),
    optional("constraint", "Constraints", Blocks(&CONSTRAINT)),
    optional("affinity", "Affinities", Blocks(&AFFINITY)),
]);

static NUMA: Schema = schema(&[plain("affinity", "Affinity", Text), optional("devices", "Devices", Texts)]);

pub(super) static LOGS: Schema = schema(&[
    optional("max_files", "MaxFiles", Integer),
    optional("max_file_size", "MaxFileSizeMB", Integer),
    optional("enabled", "Enabled", Bool),
    optional("disabled", "Disabled", Bool),
]);

static ARTIFACT: Schema = schema(&[
    optional("source", "GetterSource", Text),
    optional("options", "GetterOptions", TextMap),
    optional("headers", "GetterHeaders", TextMap),
    optional("mode", "GetterMode", Text),
    optional("insecure", "GetterInsecure", Bool),
    optional("destination", "RelativeDest", Text),
    plain("chown", "Chown", Bool),
]);

pub(super) static VAULT: Schema = schema(&[
    optional("policies", "Policies", Texts),
    plain("role", "Role", Text),
    optional("namespace", "Namespace", Text),
    plain("cluster", "Cluster", Text),
    optional("env", "Env", Bool).with_default("true"),
    optional("disable_file", "DisableFile", Bool).with_default("false"),
    optional("change_mode", "ChangeMode", Text).with_default(r#""restart""#),
    optional("change_signal", "ChangeSignal", Text),
    optional("allow_token_expiration", "AllowTokenExpiration", Bool),
]);

static TEMPLATE: Schema = schema(&[
    optional("source", "SourcePath", Text),
    optional("destination", "DestPath", Text),
    optional("data", "EmbeddedTmpl", Text),
    optional("change_mode", "ChangeMode", Text).with_default(r#""restart""#),
    optional("change_script", "ChangeScript", Block(&CHANGE_SCRIPT)),
    optional("change_signal", "ChangeSignal", Text),
    optional("once", "Once", Bool),
    optional("splay", "Splay", Duration).with_default("5000000000"),
    optional("perms", "Perms", Text).with_default(r#""0644""#),
    optional("uid", "Uid", Integer),
    optional("gid", "Gid", Integer),
    optional("left_delimiter", "LeftDelim", Text),
    optional("right_delimiter", "RightDelim", Text),
    optional("env", "Envvars", Bool),
    optional("vault_grace", "VaultGrace", Duration),
    optional("wait", "Wait", Block(&WAIT)),
    optional("error_on_missing_key", "ErrMissingKey", Bool).with_default("false"),
]);

static CHANGE_SCRIPT: Schema = schema(&[
    optional("command", "Command", Text),
    optional("args", "Args", Texts).with_default("[]"),
    optional("timeout", "Timeout", Duration).with_default("5000000000"),
    optional("fail_on_error", "FailOnError", Bool).with_default("false"),
]);

static WAIT: Schema = schema(&[optional("min", "Min", Duration), optional("max", "Max", Duration)]);

static DISPATCH_PAYLOAD: Schema = schema(&[plain("file", "File", Text)]);

pub(super) static VOLUME_MOUNT: Schema = schema(&[
    optional("volume", "Volume", Text),
    optional("destination", "Destination", Text),
    optional("read_only", "ReadOnly", Bool),
    optional("propagation_mode", "PropagationMode", Text),
    optional("selinux_label", "SELinuxLabel", Text),
]);

static CSI_PLUGIN: Schema = schema(&[
    plain("id", "ID", Text),
    plain("type", "Type", Text),
    plain("mount_dir", "MountDir", Text),
    plain("stage_publish_base_dir", "StagePublishBaseDir", Text),
    plain("health_timeout", "HealthTimeout", Duration),
]);

static SCALING: Schema = Schema {
    fields: &[
        label("Type"),
        optional("min", "Min", Integer),
        optional("max", "Max", Integer),
        optional("enabled", "Enabled", Bool),
        optional("policy", "Policy", Untyped),
        plain("", "ID", Text),
        plain("", "Namespace", Text),
        internal("Target"),
        plain("", "CreateIndex", Integer),
        plain("", "ModifyIndex", Integer),
    ],
    finish: finish_scaling,
};

pub(super) static SECRET: Schema = schema(&[
    label("Name"),
    plain("provider", "Provider", Text),
    plain("path", "Path", Text),
    optional("config", "Config", Untyped),
    optional("env", "Env", TextMap),
]);

pub(super) static IDENTITY: Schema = schema(&[
    plain("name", "Name", Text),
    optional("aud", "Audience", Texts),
    plain("change_mode", "ChangeMode", Text),
    plain("change_signal", "ChangeSignal", Text),
    plain("env", "Env", Bool),
    plain("file", "File", Bool),
    plain("filepath", "Filepath", Text),
    plain("service_name", "ServiceName", Text),
    plain("ttl", "TTL", Duration),
]);

static ACTION: Schema =
    schema(&[label("Name"), plain("command", "Command", Text).required(), optional("args", "Args", Texts)]);

static SCHEDULE: Schema = schema(&[optional("cron", "Cron", Block(&CRON))]);

static CRON: Schema =
    schema(&[plain("start", "Start", Text), plain("end", "End", Text), plain("timezone", "Timezone", Text)]);

/// An identity without a name is the task's default identity, which has its own field in JSON.
fn identity_field(identity: &Object) -> &'static str {
    if identity["Name"] == "" { "Identity" } else { "Identities" }
}

fn finish_scaling(scaling: &mut Object) -> Result<(), String> {
    let Some(resource @ ("cpu" | "mem")) = scaling["Type"].as_str() else {
        return Err("the label of a task's `scaling` block must be \"cpu\" or \"mem\"".into());
    };
    scaling["Type"] = format!("vertical_{resource}").into();
    Ok(())
}
