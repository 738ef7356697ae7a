//! The job block, and the blocks that several levels share.

use super::FieldKind::{
    Block, Blocks, Bool, Duration, Inherited, InheritedBlocks, Integer, Label, Operator, TasksUnderJob, Text, TextMap,
    Texts,
};
use super::group::GROUP;
use super::task::{SECRET, VAULT};
use super::{Object, Schema, internal, label, optional, plain, schema};

pub(in crate::file) static JOB: Schema = Schema {
    fields: &[
        optional("", "ID", Label),
        optional("", "Name", Label),
        optional("id", "ID", Text),
        optional("name", "Name", Text),
        optional("region", "Region", Text),
        optional("namespace", "Namespace", Text),
        optional("type", "Type", Text),
        optional("priority", "Priority", Integer),
        optional("all_at_once", "AllAtOnce", Bool),
        optional("datacenters", "Datacenters", Texts),
        optional("node_pool", "NodePool", Text),
        optional("constraint", "Constraints", Blocks(&CONSTRAINT)),
        optional("affinity", "Affinities", Blocks(&AFFINITY)),
        optional("spread", "Spreads", Blocks(&SPREAD)),
        optional("task", "TaskGroups", TasksUnderJob),
        optional("group", "TaskGroups", Blocks(&GROUP)),
        optional("update", "Update", Block(&UPDATE)),
        optional("multiregion", "Multiregion", Block(&MULTIREGION)),
        optional("periodic", "Periodic", Block(&PERIODIC)),
        optional("parameterized", "ParameterizedJob", Block(&PARAMETERIZED)),
        optional("dependency", "Dependencies", Blocks(&DEPENDENCY)),
        optional("reschedule", "Reschedule", Block(&RESCHEDULE)),
        optional("migrate", "Migrate", Block(&MIGRATE)),
        optional("meta", "Meta", TextMap),
        optional("ui", "UI", Block(&UI)),
        optional("vault", "Vault", Inherited(&VAULT)),
        optional("secret", "Secrets", InheritedBlocks(&SECRET)),
        plain("", "Dispatched", Bool),
        internal("Stop"),
        internal("ParentID"),
        internal("DispatchIdempotencyToken"),
        internal("Payload"),
        internal("ConsulNamespace"),
        internal("VaultNamespace"),
        internal("NomadTokenID"),
        internal("Status"),
        internal("StatusDescription"),
        internal("Stable"),
        internal("Version"),
        internal("SubmitTime"),
        internal("CreateIndex"),
        internal("ModifyIndex"),
        internal("JobModifyIndex"),
        internal("VersionTag"),
    ],
    finish: finish_job,
};

pub(super) static CONSTRAINT: Schema = Schema {
    fields: &[
        plain("attribute", "LTarget", Text),
        plain("value", "RTarget", Text),
        plain("operator", "Operand", Text),
        plain("version", "RTarget", Operator),
        plain("semver", "RTarget", Operator),
        plain("regexp", "RTarget", Operator),
        plain("set_contains", "RTarget", Operator),
        plain("distinct_hosts", "RTarget", Operator),
        plain("distinct_property", "LTarget", Operator),
        plain("set_contains_all", "RTarget", Operator),
        plain("set_contains_any", "RTarget", Operator),
    ],
    finish: default_operator,
};

pub(super) static AFFINITY: Schema = Schema {
    fields: &[
        plain("attribute", "LTarget", Text),
        plain("value", "RTarget", Text),
        plain("operator", "Operand", Text),
        optional("weight", "Weight", Integer),
        plain("version", "RTarget", Operator),
        plain("semver", "RTarget", Operator),
        plain("regexp", "RTarget", Operator),
        plain("set_contains", "RTarget", Operator),
        plain("set_contains_all", "RTarget", Operator),
        plain("set_contains_any", "RTarget", Operator),
    ],
    finish: default_operator,
};

pub(super) static SPREAD: Schema = schema(&[
    plain("attribute", "Attribute", Text),
    optional("weight", "Weight", Integer),
    optional("target", "SpreadTarget", Blocks(&SPREAD_TARGET)),
]);

static SPREAD_TARGET: Schema = schema(&[label("Value"), plain("percent", "Percent", Integer)]);

pub(super) static UPDATE: Schema = schema(&[
    optional("stagger", "Stagger", Duration),
    optional("max_parallel", "MaxParallel", Integer),
    optional("health_check", "HealthCheck", Text),
    optional("min_healthy_time", "MinHealthyTime", Duration),
    optional("healthy_deadline", "HealthyDeadline", Duration),
    optional("progress_deadline", "ProgressDeadline", Duration),
    optional("canary", "Canary", Integer),
    optional("auto_revert", "AutoRevert", Bool),
    optional("auto_promote", "AutoPromote", Bool),
]);

pub(super) static RESCHEDULE: Schema = schema(&[
    optional("attempts", "Attempts", Integer),
    optional("interval", "Interval", Duration),
    optional("delay", "Delay", Duration),
    optional("delay_function", "DelayFunction", Text),
    optional("max_delay", "MaxDelay", Duration),
    optional("unlimited", "Unlimited", Bool),
]);

pub(super) static MIGRATE: Schema = schema(&[
    optional("max_parallel", "MaxParallel", Integer),
    optional("health_check", "HealthCheck", Text),
    optional("min_healthy_time", "MinHealthyTime", Duration),
    optional("healthy_deadline", "HealthyDeadline", Duration),
]);

static MULTIREGION: Schema =
    schema(&[optional("strategy", "Strategy", Block(&STRATEGY)), optional("region", "Regions", Blocks(&REGION))]);

static STRATEGY: Schema =
    schema(&[optional("max_parallel", "MaxParallel", Integer), optional("on_failure", "OnFailure", Text)]);

static REGION: Schema = schema(&[
    label("Name"),
    optional("count", "Count", Integer),
    optional("datacenters", "Datacenters", Texts),
    plain("node_pool", "NodePool", Text),
    optional("meta", "Meta", TextMap),
]);

static PERIODIC: Schema = Schema {
    fields: &[
        optional("enabled", "Enabled", Bool),
        optional("cron", "Spec", Text),
        optional("crons", "Specs", Texts),
        internal("SpecType"),
        optional("prohibit_overlap", "ProhibitOverlap", Bool),
        optional("time_zone", "TimeZone", Text),
    ],
    finish: finish_periodic,
};

static PARAMETERIZED: Schema = schema(&[
    plain("payload", "Payload", Text),
    optional("meta_required", "MetaRequired", Texts),
    optional("meta_optional", "MetaOptional", Texts),
]);

static DEPENDENCY: Schema = schema(&[label("Job"), plain("condition", "Condition", Text)]);

static UI: Schema = schema(&[plain("description", "Description", Text), optional("link", "Links", Blocks(&LINK))]);

static LINK: Schema = schema(&[plain("label", "Label", Text), plain("url", "URL", Text)]);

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
