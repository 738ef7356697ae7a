//! The node's settings.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use orch_keeper::SpawnerCommand;
use orch_model::job::{Labels, Privilege};
use orch_model::node::DEFAULT_DYNAMIC_PORTS;
use orch_model::{Name, NodeId};
use orch_node_core::Retention;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{AgentHealth, HostNetwork, Subnet};

/// Where a Docker engine listens unless it is told otherwise.
pub const DOCKER_SOCKET: &str = "/var/run/docker.sock";

/// How large an artifact may be unless the operator says otherwise.
pub const ARTIFACT_MAX_MB: u64 = 10 * 1024;

/// A file or directory of the host that groups can ask for by name.
#[derive(Debug, Clone)]
pub struct HostVolume {
    pub path: PathBuf,
    pub read_only: bool,
}

/// Start from [`Config::new`]. A setting that is left as `None` is detected from the host.
#[derive(Debug, Clone)]
pub struct Config {
    /// The agent's data directory, whose contents `docs/internals/node.md` lists. The caller must make sure that no
    /// other agent uses it at the same time.
    pub data_dir: PathBuf,
    /// The node id that the NATS credential is for. A data directory with another id is refused.
    pub id: Option<NodeId>,
    pub name: Option<Name>,
    pub datacenter: Name,
    pub pool: Name,
    pub class: Name,
    pub meta: Labels,
    /// The address at which tasks can be reached.
    pub advertise: Option<IpAddr>,
    pub cpu_mhz: Option<u64>,
    pub memory_mb: Option<u64>,
    pub dynamic_ports: RangeInclusive<u16>,
    pub enable_raw_exec: bool,
    /// Whether the node accepts `docker` tasks, provided that an engine replies. Even if not, the agent manages the
    /// containers that an earlier agent left.
    pub enable_docker: bool,
    pub docker_socket: PathBuf,
    pub host_volumes: BTreeMap<Name, HostVolume>,
    /// Whether the node accepts the network mode `bridge`, provided that the host supports it. Even if not, the agent
    /// manages the networks that an earlier agent left.
    pub enable_bridge: bool,
    pub bridge_subnet: Subnet,
    pub host_networks: BTreeMap<Name, HostNetwork>,
    pub privileges: Vec<Privilege>,
    /// When the directories of ended allocs are removed.
    pub retention: Retention,
    /// The size limit of each artifact, both as it is fetched and once it is unpacked.
    pub artifact_max_mb: u64,
    /// The size of the tmpfs for each task's `secrets`. With 0, secrets are on disk. With `None`, they are in memory
    /// wherever that works.
    pub secrets_mb: Option<u64>,
    /// Patterns for the agent's variables that `raw_exec` tasks get although they look like credentials.
    pub pass_env: Vec<String>,
    /// The command that runs [`orch_keeper::main`], the process from which keepers are forked.
    pub spawner: SpawnerCommand,
    /// Whether a shutdown ends the tasks first. Otherwise they run on, and the next agent adopts them.
    pub end_tasks_on_shutdown: bool,
    /// Cancel this token before a shutdown if another agent will start straight after it. The tasks then keep running,
    /// even with `end_tasks_on_shutdown`.
    pub handover: CancellationToken,
    /// The agent publishes its health here. Subscribe before the agent starts.
    pub health: watch::Sender<AgentHealth>,
}

impl Config {
    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
            id: None,
            name: None,
            datacenter: "dc1".into(),
            pool: "default".into(),
            class: Name::default(),
            meta: Labels::new(),
            advertise: None,
            cpu_mhz: None,
            memory_mb: None,
            dynamic_ports: DEFAULT_DYNAMIC_PORTS,
            enable_raw_exec: false,
            enable_docker: false,
            docker_socket: DOCKER_SOCKET.into(),
            host_volumes: BTreeMap::new(),
            enable_bridge: false,
            bridge_subnet: Subnet::default(),
            host_networks: BTreeMap::new(),
            privileges: Vec::new(),
            retention: Retention::default(),
            artifact_max_mb: ARTIFACT_MAX_MB,
            secrets_mb: None,
            pass_env: Vec::new(),
            spawner: SpawnerCommand::this_program("keeper"),
            end_tasks_on_shutdown: false,
            handover: CancellationToken::new(),
            health: watch::Sender::default(),
        }
    }
}
