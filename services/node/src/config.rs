//! What an operator can say about a node.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use orch_events::Name;
use orch_events::job::Labels;
use orch_events::node::DEFAULT_DYNAMIC_PORTS;
use orch_keeper::SpawnerCommand;

use crate::core::Retention;

/// Build it on [`Config::new`]. What is left as `None` is found by looking at the host.
#[derive(Debug, Clone)]
pub struct Config {
    /// The agent keeps `node-id`, `allocs`, `attempts`, `seals` and `state/node` in it. The caller sees to it that no other agent
    /// uses it at the same time.
    pub data_dir: PathBuf,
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
    pub retention: Retention,
    /// How to run [`orch_keeper::main`].
    pub spawner: SpawnerCommand,
    /// Whether a shutdown ends the tasks first. Otherwise they run on, and the next agent adopts them.
    pub end_tasks_on_shutdown: bool,
}

impl Config {
    pub fn new(data_dir: PathBuf) -> Self {
        Self {
            data_dir,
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
            retention: Retention::default(),
            spawner: SpawnerCommand::this_program("keeper"),
            end_tasks_on_shutdown: false,
        }
    }
}
