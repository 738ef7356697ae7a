//! The job block, and the blocks that several levels share.
//!
//! Each row gives a field's name in HCL, its name in JSON, and its type. A row with an empty HCL name, like a
//! `json_only` row, is a field that an HCL file cannot set by name.

use super::FieldKind::{
    Block, Blocks, Bool, Duration, Inherited, InheritedBlocks, Integer, Label, OperatorShorthand, TasksUnderJob, Text,
    TextMap, Texts,
};
use super::group::GROUP;
use super::task::{SECRET, VAULT};
use super::{Object, Schema, from_label, json_only, null_if_unset, schema, zero_if_unset};

pub(in crate::file) static JOB: Schema = Schema {
    fields: &[
        // The label sets both, and the attributes `id` and `name` override it.
        null_if_unset("", "ID", Label),
        null_if_unset("", "Name", Label),
        null_if_unset("id", "ID", Text),
        null_if_unset("name", "Name", Text),
        null_if_unset("region", "Region", Text),
        null_if_unset("namespace", "Namespace", Text),
        null_if_unset("type", "Type", Text),
        null_if_unset("priority", "Priority", Integer),
        null_if_unset("all_at_once", "AllAtOnce", Bool),
        null_if_unset("datacenters", "Datacenters", Texts),
        null_if_unset("node_pool", "NodePool", Text),
        null_if_unset("constraint", "Constraints", Blocks(&CONSTRAINT)),
        null_if_unset("affinity", "Affinities", Blocks(&AFFINITY)),
        null_if_unset("spread", "Spreads", Blocks(&SPREAD)),
        null_if_unset("task", "TaskGroups", TasksUnderJob),
        null_if_unset("group", "TaskGroups", Blocks(&GROUP)),
        null_if_unset("update", "Update", Block(&UPDATE)),
        null_if_unset("multiregion", "Multiregion", Block(&MULTIREGION)),
        null_if_unset("periodic", "Periodic", Block(&PERIODIC)),
        null_if_unset("parameterized", "ParameterizedJob", Block(&PARAMETERIZED)),
        null_if_unset("dependency", "Dependencies", Blocks(&DEPENDENCY)),
        null_if_unset("reschedule", "Reschedule", Block(&RESCHEDULE)),
        null_if_unset("migrate", "Migrate", Block(&MIGRATE)),
        null_if_unset("meta", "Meta", TextMap),
        null_if_unset("ui", "UI", Block(&UI)),
        null_if_unset("vault", "Vault", Inherited(&VAULT)),
        null_if_unset("secret", "Secrets", InheritedBlocks(&SECRET)),
        zero_if_unset("", "Dispatched", Bool),
        json_only("Stop"),
        json_only("ParentID"),
        json_only("DispatchIdempotencyToken"),
        json_only("Payload"),
        json_only("ConsulNamespace"),
        json_only("VaultNamespace"),
        json_only("NomadTokenID"),
        json_only("Status"),
        json_only("StatusDescription"),
        json_only("Stable"),
        json_only("Version"),
        json_only("SubmitTime"),
        json_only("CreateIndex"),
        json_only("ModifyIndex"),
        json_only("JobModifyIndex"),
        json_only("VersionTag"),
    ],
    finish: finish_job,
};

pub(super) static CONSTRAINT: Schema = Schema {
    fields: &[
        zero_if_unset("attribute", "LTarget", Text),
        zero_if_unset("value", "RTarget", Text),
        zero_if_unset("operator", "Operand", Text),
        zero_if_unset("version", "RTarget", OperatorShorthand),
        zero_if_unset("semver", "RTarget", OperatorShorthand),
        zero_if_unset("regexp", "RTarget", OperatorShorthand),
        zero_if_unset("set_contains", "RTarget", OperatorShorthand),
        zero_if_unset("distinct_hosts", "RTarget", OperatorShorthand),
        zero_if_unset("distinct_property", "LTarget", OperatorShorthand),
        zero_if_unset("set_contains_all", "RTarget", OperatorShorthand),
        zero_if_unset("set_contains_any", "RTarget", OperatorShorthand),
    ],
    finish: default_operator,
};

pub(super) static AFFINITY: Schema = Schema {
    fields: &[
        zero_if_unset("attribute", "LTarget", Text),
        zero_if_unset("value", "RTarget", Text),
        zero_if_unset("operator", "Operand", Text),
        null_if_unset("weight", "Weight", Integer),
        zero_if_unset("version", "RTarget", OperatorShorthand),
        zero_if_unset("semver", "RTarget", OperatorShorthand),
        zero_if_unset("regexp", "RTarget", OperatorShorthand),
        zero_if_unset("set_contains", "RTarget", OperatorShorthand),
        zero_if_unset("set_contains_all", "RTarget", OperatorShorthand),
        zero_if_unset("set_contains_any", "RTarget", OperatorShorthand),
    ],
    finish: default_operator,
};

pub(super) static SPREAD: Schema = schema(&[
    zero_if_unset("attribute", "Attribute", Text),
    null_if_unset("weight", "Weight", Integer),
    null_if_unset("target", "SpreadTarget", Blocks(&SPREAD_TARGET)),
]);

static SPREAD_TARGET: Schema = schema(&[from_label("Value"), zero_if_unset("percent", "Percent", Integer)]);

pub(super) static UPDATE: Schema = schema(&[
    null_if_unset("stagger", "Stagger", Duration),
    null_if_unset("max_parallel", "MaxParallel", Integer),
    null_if_unset("health_check", "HealthCheck", Text),
    null_if_unset("min_healthy_time", "MinHealthyTime", Duration),
    null_if_unset("healthy_deadline", "HealthyDeadline", Duration),
    null_if_unset("progress_deadline", "ProgressDeadline", Duration),
    null_if_unset("canary", "Canary", Integer),
    null_if_unset("auto_revert", "AutoRevert", Bool),
    null_if_unset("auto_promote", "AutoPromote", Bool),
]);

pub(super) static RESCHEDULE: Schema = schema(&[
    null_if_unset("attempts", "Attempts", Integer),
    null_if_unset("interval", "Interval", Duration),
    null_if_unset("delay", "Delay", Duration),
    null_if_unset("delay_function", "DelayFunction", Text),
    null_if_unset("max_delay", "MaxDelay", Duration),
    null_if_unset("unlimited", "Unlimited", Bool),
]);

pub(super) static MIGRATE: Schema = schema(&[
    null_if_unset("max_parallel", "MaxParallel", Integer),
    null_if_unset("health_check", "HealthCheck", Text),
    null_if_unset("min_healthy_time", "MinHealthyTime", Duration),
    null_if_unset("healthy_deadline", "HealthyDeadline", Duration),
]);

static MULTIREGION: Schema = schema(&[
    null_if_unset("strategy", "Strategy", Block(&STRATEGY)),
    null_if_unset("region", "Regions", Blocks(&REGION)),
]);

static STRATEGY: Schema =
    schema(&[null_if_unset("max_parallel", "MaxParallel", Integer), null_if_unset("on_failure", "OnFailure", Text)]);

static REGION: Schema = schema(&[
    from_label("Name"),
    null_if_unset("count", "Count", Integer),
    null_if_unset("datacenters", "Datacenters", Texts),
    zero_if_unset("node_pool", "NodePool", Text),
    null_if_unset("meta", "Meta", TextMap),
]);

static PERIODIC: Schema = Schema {
    fields: &[
        null_if_unset("enabled", "Enabled", Bool),
        null_if_unset("cron", "Spec", Text),
        null_if_unset("crons", "Specs", Texts),
        json_only("SpecType"),
        null_if_unset("prohibit_overlap", "ProhibitOverlap", Bool),
        null_if_unset("time_zone", "TimeZone", Text),
    ],
    finish: finish_periodic,
};

static PARAMETERIZED: Schema = schema(&[
    zero_if_unset("payload", "Payload", Text),
    null_if_unset("meta_required", "MetaRequired", Texts),
    null_if_unset("meta_optional", "MetaOptional", Texts),
]);

static DEPENDENCY: Schema = schema(&[from_label("Job"), zero_if_unset("condition", "Condition", Text)]);

static UI: Schema =
    schema(&[zero_if_unset("description", "Description", Text), null_if_unset("link", "Links", Blocks(&LINK))]);

static LINK: Schema = schema(&[zero_if_unset("label", "Label", Text), zero_if_unset("url", "URL", Text)]);

/// Removes an unset `Dependencies`. Nomad has no `dependency` block, and a file without one must give exactly the JSON
/// that Nomad gives.
fn finish_job(job: &mut Object) -> Result<(), String> {
    if job["Dependencies"].is_null() {
        job.remove("Dependencies");
    }
    Ok(())
}

fn default_operator(rule: &mut Object) -> Result<(), String> {
    if rule["Operand"] == "" {
        rule["Operand"] = "=".into();
    }
    Ok(())
}

fn finish_periodic(periodic: &mut Object) -> Result<(), String> {
    if !periodic["Spec"].is_null() || !periodic["Specs"].is_null() {
        periodic["SpecType"] = "cron".into();
    }
    Ok(())
}
