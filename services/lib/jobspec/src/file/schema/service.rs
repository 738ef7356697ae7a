//! Services and their checks.
//!
//! Each row gives a field's name in HCL, its name in JSON, and its type.

use super::FieldKind::{Block, Blocks, Bool, Duration, Integer, Text, TextMap, Texts, TextsMap};
use super::connect::CONNECT;
use super::task::IDENTITY;
use super::{Schema, null_if_unset, schema, zero_if_unset};

pub(super) static SERVICE: Schema = schema(&[
    zero_if_unset("name", "Name", Text),
    zero_if_unset("provider", "Provider", Text),
    zero_if_unset("cluster", "Cluster", Text),
    zero_if_unset("kind", "Kind", Text),
    null_if_unset("tags", "Tags", Texts),
    null_if_unset("canary_tags", "CanaryTags", Texts),
    zero_if_unset("enable_tag_override", "EnableTagOverride", Bool),
    zero_if_unset("port", "PortLabel", Text),
    zero_if_unset("address_mode", "AddressMode", Text),
    zero_if_unset("address", "Address", Text),
    zero_if_unset("task", "TaskName", Text),
    zero_if_unset("on_update", "OnUpdate", Text),
    null_if_unset("meta", "Meta", TextMap),
    null_if_unset("canary_meta", "CanaryMeta", TextMap),
    null_if_unset("tagged_addresses", "TaggedAddresses", TextMap),
    null_if_unset("check", "Checks", Blocks(&CHECK)),
    null_if_unset("check_restart", "CheckRestart", Block(&CHECK_RESTART)),
    null_if_unset("connect", "Connect", Block(&CONNECT)),
    null_if_unset("identity", "Identity", Block(&IDENTITY)),
    null_if_unset("weights", "Weights", Block(&WEIGHTS)),
]);

static CHECK: Schema = schema(&[
    zero_if_unset("name", "Name", Text),
    zero_if_unset("type", "Type", Text),
    zero_if_unset("command", "Command", Text),
    null_if_unset("args", "Args", Texts),
    zero_if_unset("path", "Path", Text),
    zero_if_unset("protocol", "Protocol", Text),
    zero_if_unset("port", "PortLabel", Text),
    zero_if_unset("expose", "Expose", Bool),
    zero_if_unset("address_mode", "AddressMode", Text),
    zero_if_unset("advertise", "Advertise", Text),
    zero_if_unset("interval", "Interval", Duration),
    zero_if_unset("timeout", "Timeout", Duration),
    zero_if_unset("initial_status", "InitialStatus", Text),
    zero_if_unset("notes", "Notes", Text),
    zero_if_unset("tls_server_name", "TLSServerName", Text),
    zero_if_unset("tls_skip_verify", "TLSSkipVerify", Bool),
    null_if_unset("header", "Header", TextsMap),
    zero_if_unset("method", "Method", Text),
    zero_if_unset("body", "Body", Text),
    null_if_unset("check_restart", "CheckRestart", Block(&CHECK_RESTART)),
    zero_if_unset("grpc_service", "GRPCService", Text),
    zero_if_unset("grpc_use_tls", "GRPCUseTLS", Bool),
    zero_if_unset("task", "TaskName", Text),
    zero_if_unset("success_before_passing", "SuccessBeforePassing", Integer),
    zero_if_unset("failures_before_critical", "FailuresBeforeCritical", Integer),
    zero_if_unset("failures_before_warning", "FailuresBeforeWarning", Integer),
    zero_if_unset("on_update", "OnUpdate", Text),
]);

static CHECK_RESTART: Schema = schema(&[
    zero_if_unset("limit", "Limit", Integer),
    null_if_unset("grace", "Grace", Duration),
    zero_if_unset("ignore_warnings", "IgnoreWarnings", Bool),
]);

static WEIGHTS: Schema =
    schema(&[zero_if_unset("passing", "Passing", Integer), zero_if_unset("warning", "Warning", Integer)]);
