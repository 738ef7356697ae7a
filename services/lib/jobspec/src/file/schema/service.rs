//! Services and their checks.

use super::FieldKind::{Block, Blocks, Bool, Duration, Integer, Text, TextMap, Texts, TextsMap};
use super::connect::CONNECT;
use super::task::IDENTITY;
use super::{Schema, optional, plain, schema};

pub(super) static SERVICE: Schema = schema(&[
    plain("name", "Name", Text),
    plain("provider", "Provider", Text),
    plain("cluster", "Cluster", Text),
    plain("kind", "Kind", Text),
    optional("tags", "Tags", Texts),
    optional("canary_tags", "CanaryTags", Texts),
    plain("enable_tag_override", "EnableTagOverride", Bool),
    plain("port", "PortLabel", Text),
    plain("address_mode", "AddressMode", Text),
    plain("address", "Address", Text),
    plain("task", "TaskName", Text),
    plain("on_update", "OnUpdate", Text),
    optional("meta", "Meta", TextMap),
    optional("canary_meta", "CanaryMeta", TextMap),
    optional("tagged_addresses", "TaggedAddresses", TextMap),
    optional("check", "Checks", Blocks(&CHECK)),
    optional("check_restart", "CheckRestart", Block(&CHECK_RESTART)),
    optional("connect", "Connect", Block(&CONNECT)),
    optional("identity", "Identity", Block(&IDENTITY)),
    optional("weights", "Weights", Block(&WEIGHTS)),
]);

static CHECK: Schema = schema(&[
    plain("name", "Name", Text),
    plain("type", "Type", Text),
    plain("command", "Command", Text),
    optional("args", "Args", Texts),
    plain("path", "Path", Text),
    plain("protocol", "Protocol", Text),
    plain("port", "PortLabel", Text),
    plain("expose", "Expose", Bool),
    plain("address_mode", "AddressMode", Text),
    plain("advertise", "Advertise", Text),
    plain("interval", "Interval", Duration),
    plain("timeout", "Timeout", Duration),
    plain("initial_status", "InitialStatus", Text),
    plain("notes", "Notes", Text),
    plain("tls_server_name", "TLSServerName", Text),
    plain("tls_skip_verify", "TLSSkipVerify", Bool),
    optional("header", "Header", TextsMap),
    plain("method", "Method", Text),
    plain("body", "Body", Text),
    optional("check_restart", "CheckRestart", Block(&CHECK_RESTART)),
    plain("grpc_service", "GRPCService", Text),
    plain("grpc_use_tls", "GRPCUseTLS", Bool),
    plain("task", "TaskName", Text),
    plain("success_before_passing", "SuccessBeforePassing", Integer),
    plain("failures_before_critical", "FailuresBeforeCritical", Integer),
    plain("failures_before_warning", "FailuresBeforeWarning", Integer),
    plain("on_update", "OnUpdate", Text),
]);

static CHECK_RESTART: Schema = schema(&[
    plain("limit", "Limit", Integer),
    optional("grace", "Grace", Duration),
    plain("ignore_warnings", "IgnoreWarnings", Bool),
]);

static WEIGHTS: Schema = schema(&[plain("passing", "Passing", Integer), plain("warning", "Warning", Integer)]);
