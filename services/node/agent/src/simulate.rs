//! Simulated nodes, for load tests: many agents in one process, each with the real core and a runtime that starts
//! nothing.

use std::net::Ipv4Addr;
use std::sync::Arc;

use orch_log::Log;
use orch_model::alloc::Resources;
use orch_model::job::{Labels, RawExec};
use orch_model::node::{DEFAULT_DYNAMIC_PORTS, NodeInfo};
use orch_model::{Cursor, Entropy, Entry, Event, Name, NodeId, Now};
use orch_node_core::{Core, Retention, Settings, add_driver};
use orch_rpc::Bus;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::agent::{Agent, open_reader, retry_transient};
use crate::drivers::SimulatedRuntime;
use crate::hooks::Hooks;
use crate::host::fingerprint::common_attributes;

/// How many values the meta key `rack` takes, so that a job's `spread` has something to spread over.
const RACKS: u32 = 20;
/// Enough that the disk is never what fills a simulated node.
const DISK_MB: u64 = 1 << 30;

#[derive(Debug, Clone, Copy)]
pub struct Simulation {
    pub count: u32,
    /// Whether the nodes only register, send heartbeats and read their orders, and never acknowledge one.
    pub passive: bool,
    pub cpu_mhz: u64,
    pub memory_mb: u64,
}

/// Runs the nodes until `shutdown`, or until one finds the log unusable. Each call makes new nodes.
pub async fn simulate(
    simulation: Simulation,
    log: Arc<dyn Log>,
    bus: Bus,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let work = async {
        let cursor = Cursor { index: retry_transient(|| log.extent()).await?.last, record: None };
        let mut entropy = Entropy::from_os();
        let mut nodes = JoinSet::new();
        for number in 0..simulation.count {
            let node = NodeId::random(&mut entropy);
            let mut agent = agent(simulation, node, number, entropy.fork());
            agent.connect(open_reader(Arc::clone(&log), bus.clone(), node, cursor));
            nodes.spawn(async move { agent.work().await });
        }
        match nodes.join_next().await {
            Some(Ok(error)) => Err(error),
            Some(Err(crash)) if crash.is_panic() => std::panic::resume_unwind(crash.into_panic()),
            Some(Err(_)) | None => Ok(()),
        }
    };
    shutdown.run_until_cancelled(work).await.unwrap_or(Ok(()))
}

pub(crate) fn agent(simulation: Simulation, node: NodeId, number: u32, entropy: Entropy) -> Agent {
    let name = format!("sim-{number}");
    let address = Ipv4Addr::LOCALHOST.into();
    let capacity = Resources { cpu_mhz: simulation.cpu_mhz, memory_mb: simulation.memory_mb, disk_mb: DISK_MB };
    let mut info = NodeInfo {
        attributes: common_attributes(&name, address, capacity),
        name: name.into(),
        datacenter: "dc1".into(),
        pool: "default".into(),
        class: Name::default(),
        address,
        capacity,
        dynamic_ports: DEFAULT_DYNAMIC_PORTS,
        drivers: Default::default(),
        meta: Labels::from([("rack".into(), format!("r{}", number % RACKS))]),
        cores: Vec::new(),
    };
    add_driver(&mut info, RawExec::NAME, &Labels::new());
    // A simulated node has no directories, so it forgets each alloc as soon as it has ended.
    let retention = Retention { max_allocs: 0, ..Default::default() };
    let settings = Settings { node, info: Arc::new(info), retention, host: Arc::default() };
    let core = Core::new(settings.clone(), Default::default(), Default::default(), Now::read(), entropy);
    let runtime = Arc::new(SimulatedRuntime);
    let mut agent = Agent::new(&settings, core, runtime.clone(), Hooks::simulated(runtime), None);
    if simulation.passive {
        agent.filter_entries(drop_orders);
    }
    agent
}

/// Drops every order, and leaves only what keeps a node synced with its scheduler.
fn drop_orders(entry: &mut Entry) {
    entry.record.events.retain_mut(|event| match event {
        Event::AllocsListed { allocs, .. } => {
            allocs.clear();
            true
        }
        event => matches!(event, Event::OrdersSent { .. } | Event::NodeSynced { .. }),
    });
}
