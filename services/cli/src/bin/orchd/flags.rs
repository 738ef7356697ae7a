//! The command line. Every flag also has an `ORCH_*` variable.

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use humantime::parse_duration;
use orch::NatsAccess;
use orch_model::Name;
use orch_model::job::Privilege;
use orch_node::{HostNetwork, HostVolume, Subnet};
use tracing::Level;

use crate::flag_values::{
    address, grace_period, host_network, host_volume, label, name, ports, retention, size, socket,
};

/// Runs orch's services. They can start in any order, and wait for NATS and for the log.
#[derive(Debug, Parser)]
#[command(name = "orchd", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// A file of KEY = VALUE lines, whose keys are the flags. A flag overrides its variable, which overrides the file.
    #[arg(long, env = "ORCH_CONFIG", global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub logging: Logging,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Runs every service in one process, with raw_exec enabled. It needs no NATS.
    Dev(Box<Dev>),
    /// Runs the api, the scheduler and gc in one process.
    Server {
        #[command(flatten)]
        control: Control,
        #[command(flatten)]
        api: Api,
        #[command(flatten)]
        scheduler: Scheduler,
        #[command(flatten)]
        gc: Gc,
    },
    /// Serves the HTTP API. Any number of api services can run.
    Api {
        #[command(flatten)]
        control: Control,
        #[command(flatten)]
        api: Api,
    },
    /// Decides what runs where. One scheduler is active, and any others stand by.
    Scheduler {
        #[command(flatten)]
        control: Control,
        #[command(flatten)]
        scheduler: Scheduler,
        #[command(flatten)]
        monitor: Monitor,
    },
    /// Finds orphans, collects what has ended, and compacts the log.
    Gc {
        #[command(flatten)]
        control: Control,
        #[command(flatten)]
        gc: Gc,
        #[command(flatten)]
        monitor: Monitor,
    },
    /// Runs the tasks that are placed on this host. Stopping the agent leaves them running.
    Node {
        #[command(flatten)]
        service: Service,
        /// Lets jobs run any command on this host, as the agent's user and with no isolation.
        #[arg(long, env = "ORCH_ENABLE_RAW_EXEC", value_parser = BoolishValueParser::new())]
        enable_raw_exec: bool,
        #[command(flatten)]
        node: Node,
        #[command(flatten)]
        monitor: Monitor,
    },
    /// Registers simulated nodes that run no processes, for load tests.
    SimulateNodes(Simulation),
    /// Creates the certificates, the log's key, and NATS's credentials and configuration. It is safe to run again.
    Secrets(crate::secrets::Flags),
    /// Checks the health of a service on this host, and exits with 0 if it is healthy.
    Health(crate::probe::Flags),
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Monitoring")]
pub struct Monitor {
    /// Serves health and metrics at this address, over plain HTTP and without a token. They contain only counts.
    #[arg(long, env = "ORCH_HTTP", value_parser = address, value_name = "ADDR")]
    pub http: Option<SocketAddr>,
    /// Allows a non-loopback address for --http. Anyone who reaches the address can then read health and metrics.
    #[arg(long, env = "ORCH_PUBLIC_METRICS", value_parser = clap::builder::BoolishValueParser::new())]
    pub public_metrics: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Logging")]
pub struct Logging {
    /// One of error, warn, info, debug and trace.
    #[arg(long, env = "ORCH_LOG_LEVEL", global = true, default_value = "info", value_name = "LEVEL")]
    pub log_level: Level,
    /// The format of the log lines on standard error.
    #[arg(long, env = "ORCH_LOG_FORMAT", global = true, default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Args)]
pub struct Dev {
    /// Job files to run once the node is ready.
    #[arg(value_name = "JOBFILE")]
    pub jobs: Vec<PathBuf>,
    /// Stores the cluster in this directory, and leaves its tasks running on exit. Without it, exiting stops the tasks
    /// and deletes all data.
    #[arg(long, env = "ORCH_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Stores the log on this NATS instead of in the data directory.
    #[arg(long, env = "ORCH_NATS", hide_env_values = true, value_name = "URL")]
    pub nats: Option<String>,
    #[command(flatten)]
    pub nats_access: NatsAccess,
    /// The name of the node and of the services. [default: the host's name]
    #[arg(long, env = "ORCH_NAME", value_parser = name)]
    pub name: Option<Name>,
    #[command(flatten)]
    pub archive: Archive,
    #[command(flatten)]
    pub api: Api,
    #[command(flatten)]
    pub scheduler: Scheduler,
    #[command(flatten)]
    pub gc: Gc,
    #[command(flatten)]
    pub node: Node,
}

#[derive(Debug, Args)]
pub struct Service {
    /// The NATS servers, as nats://HOST:PORT, separated by commas.
    #[arg(long, env = "ORCH_NATS", hide_env_values = true, value_name = "URL")]
    pub nats: String,
    #[command(flatten)]
    pub nats_access: NatsAccess,
    /// A directory for this process alone. Its `state` directory can be deleted while the process is down.
    #[arg(long, env = "ORCH_DATA_DIR", value_name = "DIR")]
    pub data_dir: PathBuf,
    /// The name of this process in the events that it writes. [default: the host's name]
    #[arg(long, env = "ORCH_NAME", value_parser = name)]
    pub name: Option<Name>,
}

#[derive(Debug, Args)]
pub struct Control {
    #[command(flatten)]
    pub service: Service,
    /// How many NATS servers hold a copy of the log. It can raise the number for an existing log, but never lowers it.
    /// [default: 3 in a cluster]
    #[arg(long, env = "ORCH_REPLICAS", value_parser = value_parser!(u8).range(1..=5), value_name = "N")]
    pub replicas: Option<u8>,
    #[command(flatten)]
    pub archive: Archive,
}

#[derive(Debug, Args)]
pub struct Archive {
    /// Stores the archive in this directory instead of with the log. Every control service must be given the same
    /// directory.
    #[arg(long, env = "ORCH_ARCHIVE_DIR", value_name = "DIR")]
    pub archive_dir: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "API")]
#[group(skip)]
pub struct Api {
    /// The address to listen on.
    #[arg(long, env = "ORCH_HTTP", default_value = "127.0.0.1:4646", value_parser = address, value_name = "ADDR")]
    pub http: SocketAddr,
    /// The cluster's region. A job that names another region is refused.
    #[arg(long, env = "ORCH_REGION", default_value = "global", value_parser = name)]
    pub region: Name,
    /// A name that requests may have in their Host header, besides localhost and IP addresses.
    #[arg(long, env = "ORCH_ALLOW_HOST", value_delimiter = ',', value_name = "NAME")]
    pub allow_host: Vec<String>,
    #[command(flatten)]
    pub access: crate::access::Access,
    #[command(flatten)]
    pub discovery: crate::discovery::Flags,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Scheduler")]
#[group(skip)]
pub struct Scheduler {
    /// How long a node may miss its heartbeats before it is marked down. [default: 20s]
    #[arg(long, env = "ORCH_NODE_GRACE", value_parser = grace_period, value_name = "DURATION")]
    pub node_grace: Option<Duration>,
    /// How long the allocs of a down node stay unknown before they are lost, unless they are replaced first. [default:
    /// 1h]
    #[arg(long, env = "ORCH_LOST_AFTER", value_parser = grace_period, value_name = "DURATION")]
    pub lost_after: Option<Duration>,
    /// How long a node may leave an orphan unrepaired before it is made ineligible. [default: 10m]
    #[arg(long = "orphan-patience", env = "ORCH_ORPHAN_PATIENCE", value_parser = grace_period, value_name = "DURATION")]
    pub orphan_timeout: Option<Duration>,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Garbage collection")]
#[group(skip)]
pub struct Gc {
    /// How long an alloc may stay unacknowledged, or keep running after it should have stopped, before it is an orphan.
    /// [default: 1m]
    #[arg(long, env = "ORCH_ORPHAN_GRACE", value_parser = grace_period, value_name = "DURATION")]
    pub orphan_grace: Option<Duration>,
    /// How long ended allocs and finished evals are kept. [default: 1h]
    #[arg(long, env = "ORCH_KEEP_ALLOCS", value_parser = parse_duration, value_name = "DURATION")]
    pub keep_allocs: Option<Duration>,
    /// How long dead jobs are kept. [default: 4h]
    #[arg(long, env = "ORCH_KEEP_JOBS", value_parser = parse_duration, value_name = "DURATION")]
    pub keep_jobs: Option<Duration>,
    /// How long nodes that are down are kept. [default: 24h]
    #[arg(long, env = "ORCH_KEEP_NODES", value_parser = parse_duration, value_name = "DURATION")]
    pub keep_nodes: Option<Duration>,
    /// Above this many ended allocs or finished evals, the oldest are collected whatever their age. [default: 25000]
    #[arg(long, env = "ORCH_MAX_ENDED", value_name = "N")]
    pub max_ended: Option<usize>,
    /// The log is compacted once it holds an event this old. [default: 10m]
    #[arg(long, env = "ORCH_COMPACT_AFTER", value_parser = parse_duration, value_name = "DURATION")]
    pub compact_after: Option<Duration>,
    /// The log is compacted once it reaches this size, in bytes or as 64KiB, 8MiB or 1GiB. [default: 32MiB]
    #[arg(long, env = "ORCH_COMPACT_BYTES", value_parser = size, value_name = "SIZE")]
    pub compact_bytes: Option<u64>,
    /// How long the archive keeps history, or `forever`. [default: 30d]
    #[arg(long, env = "ORCH_ARCHIVE_RETENTION", value_parser = retention, value_name = "DURATION")]
    pub archive_retention: Option<Retention>,
}

/// How long the archive keeps history. `None` means forever.
#[derive(Debug, Clone, Copy)]
pub struct Retention(pub Option<Duration>);

#[derive(Debug, Args)]
#[command(next_help_heading = "Node")]
#[group(skip)]
pub struct Node {
    /// The node's datacenter, which a job selects with `datacenters`.
    #[arg(long, env = "ORCH_DATACENTER", default_value = "dc1", value_parser = name, value_name = "NAME")]
    pub datacenter: Name,
    /// The node's pool. The node runs only the jobs that name this pool, or the pool `all`.
    #[arg(long, env = "ORCH_NODE_POOL", default_value = "default", value_parser = name, value_name = "NAME")]
    pub node_pool: Name,
    /// The node's class, which jobs can read as ${node.class}.
    #[arg(long, env = "ORCH_NODE_CLASS", value_parser = name, value_name = "NAME")]
    pub node_class: Option<Name>,
    /// Metadata that jobs can read as ${meta.KEY}. Repeat the flag, or give one per line in the variable.
    #[arg(long, env = "ORCH_META", value_delimiter = '\n', value_parser = label, value_name = "KEY=VALUE")]
    pub meta: Vec<(Name, String)>,
    /// The address at which the node's tasks are reached. [default: that of the host's default route; loopback in dev]
    #[arg(long, env = "ORCH_ADVERTISE", value_name = "IP")]
    pub advertise: Option<IpAddr>,
    /// The CPU to offer. [default: the host's]
    #[arg(long, env = "ORCH_CPU_MHZ", value_name = "N")]
    pub cpu_mhz: Option<u64>,
    /// The memory to offer. [default: the host's]
    #[arg(long, env = "ORCH_MEMORY_MB", value_name = "N")]
    pub memory_mb: Option<u64>,
    /// The largest size of one artifact, both downloaded and unpacked.
    #[arg(long, env = "ORCH_ARTIFACT_MAX_MB", default_value_t = orch_node::ARTIFACT_MAX_MB, value_name = "N")]
    pub artifact_max_mb: u64,
    /// The size of the tmpfs for each task's `secrets` directory. It needs root, and 0 keeps secrets on disk. [default:
    /// 64 as root]
    #[arg(long, env = "ORCH_SECRETS_MB", value_name = "N")]
    pub secrets_mb: Option<u64>,
    /// Variables of the agent that raw_exec tasks inherit even though they look like credentials. A name can contain *.
    #[arg(long, env = "ORCH_PASS_ENV", value_delimiter = ',', value_name = "NAME,...")]
    pub pass_env: Vec<String>,
    /// The range from which dynamic ports are assigned.
    #[arg(
        long,
        env = "ORCH_DYNAMIC_PORTS",
        default_value = "20000-32000",
        value_parser = ports,
        value_name = "FIRST-LAST"
    )]
    pub dynamic_ports: RangeInclusive<u16>,
    /// The Docker engine, as unix://PATH. The docker driver is enabled once the engine has answered.
    #[arg(
        long,
        env = "ORCH_DOCKER_HOST",
        default_value = orch_node::DOCKER_SOCKET,
        value_parser = socket,
        value_name = "SOCKET"
    )]
    pub docker_host: PathBuf,
    /// Disables the docker driver.
    #[arg(long, env = "ORCH_DISABLE_DOCKER", value_parser = BoolishValueParser::new())]
    pub disable_docker: bool,
    /// A host path that groups can mount by name. Repeat the flag, or give one per line in the variable.
    #[arg(
        long,
        env = "ORCH_HOST_VOLUME",
        value_delimiter = '\n',
        value_parser = host_volume,
        value_name = "NAME=PATH[:ro]"
    )]
    pub host_volume: Vec<(Name, HostVolume)>,
    /// Disables bridge networking, so that the host's links, routes and firewall are left alone.
    #[arg(long, env = "ORCH_DISABLE_BRIDGE", value_parser = BoolishValueParser::new())]
    pub disable_bridge: bool,
    /// The subnet for allocs in bridge mode. Its first address is the host's. [default: 172.26.64.0/20]
    #[arg(long, env = "ORCH_BRIDGE_SUBNET", value_name = "CIDR")]
    pub bridge_subnet: Option<Subnet>,
    /// An address of this host that ports can select by name. Repeat the flag, or give one per line in the variable.
    #[arg(
        long,
        env = "ORCH_HOST_NETWORK",
        value_delimiter = '\n',
        value_parser = host_network,
        value_name = "NAME=IP|CIDR|INTERFACE"
    )]
    pub host_network: Vec<(Name, HostNetwork)>,
    /// The privileges that tasks may have on this node, separated by commas: privileged, host-namespaces, host-paths,
    /// devices, unconfined, cap.NAME, cap.all, runtime.NAME.
    #[arg(long, env = "ORCH_ALLOW", value_delimiter = ',', value_name = "PRIVILEGE")]
    pub allow: Vec<Privilege>,
    /// How many ended allocs keep their directories and logs. [default: 50]
    #[arg(long, env = "ORCH_KEEP_ALLOC_DIRS", value_name = "N")]
    pub keep_alloc_dirs: Option<usize>,
    /// How long the files of a sticky disk are kept if no replacement takes them over. [default: 24h]
    #[arg(long, env = "ORCH_KEEP_DISKS", value_parser = grace_period, value_name = "DURATION")]
    pub keep_disks: Option<Duration>,
    /// When the disk is fuller than this, the directories of ended allocs are removed. [default: 80]
    #[arg(long, env = "ORCH_MAX_DISK_PERCENT", value_parser = value_parser!(u8).range(0..=100), value_name = "N")]
    pub max_disk_percent: Option<u8>,
}

#[derive(Debug, Args)]
pub struct Simulation {
    /// The NATS servers, as nats://HOST:PORT, separated by commas.
    #[arg(long, env = "ORCH_NATS", hide_env_values = true, value_name = "URL")]
    pub nats: String,
    #[command(flatten)]
    pub nats_access: NatsAccess,
    /// The number of nodes.
    #[arg(long, env = "ORCH_COUNT", value_parser = value_parser!(u32).range(1..=15_000), value_name = "N")]
    pub count: u32,
    /// The nodes receive orders, but never acknowledge them.
    #[arg(long, env = "ORCH_PASSIVE", value_parser = BoolishValueParser::new())]
    pub passive: bool,
    /// The CPU that each node offers.
    #[arg(long, env = "ORCH_CPU_MHZ", default_value_t = 32_000, value_name = "N")]
    pub cpu_mhz: u64,
    /// The memory that each node offers.
    #[arg(long, env = "ORCH_MEMORY_MB", default_value_t = 65_536, value_name = "N")]
    pub memory_mb: u64,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_has_its_help_and_its_variable() {
        let cli = Cli::command();
        cli.clone().debug_assert();
        for flag in cli.get_subcommands().chain([&cli]).flat_map(clap::Command::get_arguments) {
            assert!(flag.get_help().is_some(), "{}", flag.get_id());
            if let Some(long) = flag.get_long() {
                let variable = format!("ORCH_{}", long.to_uppercase().replace('-', "_"));
                assert_eq!(flag.get_env(), Some(variable.as_ref()), "--{long}");
            }
        }
    }
}
