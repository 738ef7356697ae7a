//! A service's `connect` block: sidecars and gateways.
//!
//! Each row gives a field's name in HCL, its name in JSON, and its type. A `json_only` row is a field that an HCL file
//! cannot set.

use super::FieldKind::{Block, Blocks, Bool, Duration, Integer, Integers, Keyed, Text, TextMap, Texts, Untyped};
use super::task::{IDENTITY, LOGS, RESOURCES, VOLUME_MOUNT};
use super::{Schema, from_label, json_only, null_if_unset, schema, zero_if_unset};

pub(super) static CONNECT: Schema = schema(&[
    zero_if_unset("native", "Native", Bool),
    null_if_unset("gateway", "Gateway", Block(&GATEWAY)),
    null_if_unset("sidecar_service", "SidecarService", Block(&SIDECAR_SERVICE)),
    null_if_unset("sidecar_task", "SidecarTask", Block(&SIDECAR_TASK)),
]);

static SIDECAR_SERVICE: Schema = schema(&[
    null_if_unset("tags", "Tags", Texts),
    zero_if_unset("port", "Port", Text),
    null_if_unset("proxy", "Proxy", Block(&PROXY)),
    zero_if_unset("disable_default_tcp_check", "DisableDefaultTCPCheck", Bool),
    null_if_unset("meta", "Meta", TextMap),
]);

static SIDECAR_TASK: Schema = schema(&[
    zero_if_unset("name", "Name", Text),
    zero_if_unset("driver", "Driver", Text),
    zero_if_unset("user", "User", Text),
    null_if_unset("config", "Config", Untyped),
    null_if_unset("env", "Env", TextMap),
    null_if_unset("meta", "Meta", TextMap),
    null_if_unset("resources", "Resources", Block(&RESOURCES)),
    null_if_unset("kill_timeout", "KillTimeout", Duration),
    zero_if_unset("kill_signal", "KillSignal", Text),
    null_if_unset("shutdown_delay", "ShutdownDelay", Duration),
    null_if_unset("logs", "LogConfig", Block(&LOGS)),
    null_if_unset("volume_mount", "VolumeMounts", Blocks(&VOLUME_MOUNT)),
    null_if_unset("identity", "Identities", Blocks(&IDENTITY)),
]);

static PROXY: Schema = schema(&[
    zero_if_unset("local_service_address", "LocalServiceAddress", Text),
    zero_if_unset("local_service_port", "LocalServicePort", Integer),
    null_if_unset("expose", "Expose", Block(&EXPOSE)),
    json_only("ExposeConfig"),
    null_if_unset("upstreams", "Upstreams", Blocks(&UPSTREAM)),
    null_if_unset("transparent_proxy", "TransparentProxy", Block(&TRANSPARENT_PROXY)),
    null_if_unset("config", "Config", Untyped),
]);

static EXPOSE: Schema = schema(&[null_if_unset("path", "Paths", Blocks(&EXPOSE_PATH)), json_only("Path")]);

static EXPOSE_PATH: Schema = schema(&[
    zero_if_unset("path", "Path", Text),
    zero_if_unset("protocol", "Protocol", Text),
    zero_if_unset("local_path_port", "LocalPathPort", Integer),
    zero_if_unset("listener_port", "ListenerPort", Text),
]);

static UPSTREAM: Schema = schema(&[
    zero_if_unset("destination_name", "DestinationName", Text),
    zero_if_unset("destination_namespace", "DestinationNamespace", Text),
    zero_if_unset("destination_peer", "DestinationPeer", Text),
    zero_if_unset("destination_partition", "DestinationPartition", Text),
    zero_if_unset("destination_type", "DestinationType", Text),
    zero_if_unset("datacenter", "Datacenter", Text),
    zero_if_unset("local_bind_port", "LocalBindPort", Integer),
    zero_if_unset("local_bind_address", "LocalBindAddress", Text),
    zero_if_unset("local_bind_socket_path", "LocalBindSocketPath", Text),
    zero_if_unset("local_bind_socket_mode", "LocalBindSocketMode", Text),
    null_if_unset("mesh_gateway", "MeshGateway", Block(&MESH_GATEWAY)),
    null_if_unset("config", "Config", Untyped),
]);

static MESH_GATEWAY: Schema = schema(&[zero_if_unset("mode", "Mode", Text)]);

static TRANSPARENT_PROXY: Schema = schema(&[
    zero_if_unset("uid", "UID", Text),
    zero_if_unset("outbound_port", "OutboundPort", Integer),
    null_if_unset("exclude_inbound_ports", "ExcludeInboundPorts", Texts),
    null_if_unset("exclude_outbound_ports", "ExcludeOutboundPorts", Integers),
    null_if_unset("exclude_outbound_cidrs", "ExcludeOutboundCIDRs", Texts),
    null_if_unset("exclude_uids", "ExcludeUIDs", Texts),
    zero_if_unset("no_dns", "NoDNS", Bool),
]);

static GATEWAY: Schema = schema(&[
    null_if_unset("proxy", "Proxy", Block(&GATEWAY_PROXY)),
    null_if_unset("ingress", "Ingress", Block(&INGRESS)),
    null_if_unset("terminating", "Terminating", Block(&TERMINATING)),
    null_if_unset("mesh", "Mesh", Block(&MESH)),
]);

static GATEWAY_PROXY: Schema = schema(&[
    null_if_unset("connect_timeout", "ConnectTimeout", Duration),
    zero_if_unset("envoy_gateway_bind_tagged_addresses", "EnvoyGatewayBindTaggedAddresses", Bool),
    null_if_unset("envoy_gateway_bind_addresses", "EnvoyGatewayBindAddresses", Keyed(&BIND_ADDRESS)),
    zero_if_unset("envoy_gateway_no_default_bind", "EnvoyGatewayNoDefaultBind", Bool),
    zero_if_unset("envoy_dns_discovery_type", "EnvoyDNSDiscoveryType", Text),
    null_if_unset("config", "Config", Untyped),
]);

static BIND_ADDRESS: Schema =
    schema(&[from_label("Name"), zero_if_unset("address", "Address", Text), zero_if_unset("port", "Port", Integer)]);

static INGRESS: Schema =
    schema(&[null_if_unset("tls", "TLS", Block(&TLS)), null_if_unset("listener", "Listeners", Blocks(&LISTENER))]);

static TLS: Schema = schema(&[
    zero_if_unset("enabled", "Enabled", Bool),
    zero_if_unset("tls_min_version", "TLSMinVersion", Text),
    zero_if_unset("tls_max_version", "TLSMaxVersion", Text),
    null_if_unset("cipher_suites", "CipherSuites", Texts),
    null_if_unset("sds", "SDS", Block(&SDS)),
]);

static SDS: Schema =
    schema(&[zero_if_unset("cluster_name", "ClusterName", Text), zero_if_unset("cert_resource", "CertResource", Text)]);

static LISTENER: Schema = schema(&[
    zero_if_unset("port", "Port", Integer),
    zero_if_unset("protocol", "Protocol", Text),
    null_if_unset("service", "Services", Blocks(&INGRESS_SERVICE)),
]);

static INGRESS_SERVICE: Schema = schema(&[
    zero_if_unset("name", "Name", Text),
    null_if_unset("hosts", "Hosts", Texts),
    null_if_unset("tls", "TLS", Block(&TLS)),
    null_if_unset("request_headers", "RequestHeaders", Block(&HEADER_CHANGES)),
    null_if_unset("response_headers", "ResponseHeaders", Block(&HEADER_CHANGES)),
    null_if_unset("max_connections", "MaxConnections", Integer),
    null_if_unset("max_pending_requests", "MaxPendingRequests", Integer),
    null_if_unset("max_concurrent_requests", "MaxConcurrentRequests", Integer),
]);

static HEADER_CHANGES: Schema = schema(&[
    null_if_unset("add", "Add", TextMap),
    null_if_unset("set", "Set", TextMap),
    null_if_unset("remove", "Remove", Texts),
]);

static TERMINATING: Schema = schema(&[null_if_unset("service", "Services", Blocks(&LINKED_SERVICE))]);

static LINKED_SERVICE: Schema = schema(&[
    zero_if_unset("name", "Name", Text),
    zero_if_unset("ca_file", "CAFile", Text),
    zero_if_unset("cert_file", "CertFile", Text),
    zero_if_unset("key_file", "KeyFile", Text),
    zero_if_unset("sni", "SNI", Text),
]);

static MESH: Schema = schema(&[]);
