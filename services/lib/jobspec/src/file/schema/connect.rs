//! A service's `connect` block: sidecars and gateways.

use super::FieldKind::{Block, Blocks, Bool, Duration, Integer, Integers, Keyed, Text, TextMap, Texts, Untyped};
use super::task::{IDENTITY, LOGS, RESOURCES, VOLUME_MOUNT};
use super::{Schema, internal, label, optional, plain, schema};

pub(super) static CONNECT: Schema = schema(&[
    plain("native", "Native", Bool),
    optional("gateway", "Gateway", Block(&GATEWAY)),
    optional("sidecar_service", "SidecarService", Block(&SIDECAR_SERVICE)),
    optional("sidecar_task", "SidecarTask", Block(&SIDECAR_TASK)),
]);

static SIDECAR_SERVICE: Schema = schema(&[
    optional("tags", "Tags", Texts),
    plain("port", "Port", Text),
    optional("proxy", "Proxy", Block(&PROXY)),
    plain("disable_default_tcp_check", "DisableDefaultTCPCheck", Bool),
    optional("meta", "Meta", TextMap),
]);

static SIDECAR_TASK: Schema = schema(&[
    plain("name", "Name", Text),
    plain("driver", "Driver", Text),
    plain("user", "User", Text),
    optional("config", "Config", Untyped),
    optional("env", "Env", TextMap),
    optional("meta", "Meta", TextMap),
    optional("resources", "Resources", Block(&RESOURCES)),
    optional("kill_timeout", "KillTimeout", Duration),
    plain("kill_signal", "KillSignal", Text),
    optional("shutdown_delay", "ShutdownDelay", Duration),
    optional("logs", "LogConfig", Block(&LOGS)),
    optional("volume_mount", "VolumeMounts", Blocks(&VOLUME_MOUNT)),
    optional("identity", "Identities", Blocks(&IDENTITY)),
]);

static PROXY: Schema = schema(&[
    plain("local_service_address", "LocalServiceAddress", Text),
    plain("local_service_port", "LocalServicePort", Integer),
    optional("expose", "Expose", Block(&EXPOSE)),
    internal("ExposeConfig"),
    optional("upstreams", "Upstreams", Blocks(&UPSTREAM)),
    optional("transparent_proxy", "TransparentProxy", Block(&TRANSPARENT_PROXY)),
    optional("config", "Config", Untyped),
]);

static EXPOSE: Schema = schema(&[optional("path", "Paths", Blocks(&EXPOSE_PATH)), internal("Path")]);

static EXPOSE_PATH: Schema = schema(&[
    plain("path", "Path", Text),
    plain("protocol", "Protocol", Text),
    plain("local_path_port", "LocalPathPort", Integer),
    plain("listener_port", "ListenerPort", Text),
]);

static UPSTREAM: Schema = schema(&[
    plain("destination_name", "DestinationName", Text),
    plain("destination_namespace", "DestinationNamespace", Text),
    plain("destination_peer", "DestinationPeer", Text),
    plain("destination_partition", "DestinationPartition", Text),
    plain("destination_type", "DestinationType", Text),
    plain("datacenter", "Datacenter", Text),
    plain("local_bind_port", "LocalBindPort", Integer),
    plain("local_bind_address", "LocalBindAddress", Text),
    plain("local_bind_socket_path", "LocalBindSocketPath", Text),
    plain("local_bind_socket_mode", "LocalBindSocketMode", Text),
    optional("mesh_gateway", "MeshGateway", Block(&MESH_GATEWAY)),
    optional("config", "Config", Untyped),
]);

static MESH_GATEWAY: Schema = schema(&[plain("mode", "Mode", Text)]);

static TRANSPARENT_PROXY: Schema = schema(&[
    plain("uid", "UID", Text),
    plain("outbound_port", "OutboundPort", Integer),
    optional("exclude_inbound_ports", "ExcludeInboundPorts", Texts),
    optional("exclude_outbound_ports", "ExcludeOutboundPorts", Integers),
    optional("exclude_outbound_cidrs", "ExcludeOutboundCIDRs", Texts),
    optional("exclude_uids", "ExcludeUIDs", Texts),
    plain("no_dns", "NoDNS", Bool),
]);

static GATEWAY: Schema = schema(&[
    optional("proxy", "Proxy", Block(&GATEWAY_PROXY)),
    optional("ingress", "Ingress", Block(&INGRESS)),
    optional("terminating", "Terminating", Block(&TERMINATING)),
    optional("mesh", "Mesh", Block(&MESH)),
]);

static GATEWAY_PROXY: Schema = schema(&[
    optional("connect_timeout", "ConnectTimeout", Duration),
    plain("envoy_gateway_bind_tagged_addresses", "EnvoyGatewayBindTaggedAddresses", Bool),
    optional("envoy_gateway_bind_addresses", "EnvoyGatewayBindAddresses", Keyed(&BIND_ADDRESS)),
    plain("envoy_gateway_no_default_bind", "EnvoyGatewayNoDefaultBind", Bool),
    plain("envoy_dns_discovery_type", "EnvoyDNSDiscoveryType", Text),
    optional("config", "Config", Untyped),
]);

static BIND_ADDRESS: Schema =
    schema(&[label("Name"), plain("address", "Address", Text), plain("port", "Port", Integer)]);

static INGRESS: Schema =
    schema(&[optional("tls", "TLS", Block(&TLS)), optional("listener", "Listeners", Blocks(&LISTENER))]);

static TLS: Schema = schema(&[
    plain("enabled", "Enabled", Bool),
    plain("tls_min_version", "TLSMinVersion", Text),
    plain("tls_max_version", "TLSMaxVersion", Text),
    optional("cipher_suites", "CipherSuites", Texts),
    optional("sds", "SDS", Block(&SDS)),
]);

static SDS: Schema =
    schema(&[plain("cluster_name", "ClusterName", Text), plain("cert_resource", "CertResource", Text)]);

static LISTENER: Schema = schema(&[
    plain("port", "Port", Integer),
    plain("protocol", "Protocol", Text),
    optional("service", "Services", Blocks(&INGRESS_SERVICE)),
]);

static INGRESS_SERVICE: Schema = schema(&[
    plain("name", "Name", Text),
    optional("hosts", "Hosts", Texts),
    optional("tls", "TLS", Block(&TLS)),
    optional("request_headers", "RequestHeaders", Block(&HEADER_CHANGES)),
    optional("response_headers", "ResponseHeaders", Block(&HEADER_CHANGES)),
    optional("max_connections", "MaxConnections", Integer),
    optional("max_pending_requests", "MaxPendingRequests", Integer),
    optional("max_concurrent_requests", "MaxConcurrentRequests", Integer),
]);

static HEADER_CHANGES: Schema =
    schema(&[optional("add", "Add", TextMap), optional("set", "Set", TextMap), optional("remove", "Remove", Texts)]);

static TERMINATING: Schema = schema(&[optional("service", "Services", Blocks(&LINKED_SERVICE))]);

static LINKED_SERVICE: Schema = schema(&[
    plain("name", "Name", Text),
    plain("ca_file", "CAFile", Text),
    plain("cert_file", "CertFile", Text),
    plain("key_file", "KeyFile", Text),
    plain("sni", "SNI", Text),
]);

static MESH: Schema = schema(&[]);
