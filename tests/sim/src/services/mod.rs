//! The services of a simulated cluster. The control services run the product's own loops, and the node's core runs in a
//! simulated agent. This module only connects them to the simulated world.

mod agent;
mod api;
mod audit;
mod disk;
mod env;
mod gc;
mod replica;
mod scheduler;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use orch_gc_core::compaction::Policy;
use orch_gc_core::{Graces, Retention};
use orch_model::alloc::Resources;
use orch_model::job::{NetworkMode, RawExec};
use orch_model::node::NodeInfo;
use orch_model::{FormatLevel, Name, NodeId};
use orch_node_core::Settings;

use self::agent::Agent;
use self::api::Api;
use self::audit::Reads;
use self::disk::Disk;
pub use self::env::env;
use self::gc::Gc;
use self::replica::{ControlReplica, ViewDisk};
use self::scheduler::Scheduler;
pub use self::scheduler::{LOST_AFTER, NODE_GRACE};
use crate::script::Line;
use crate::world::{Host, Machine, World};

pub const REGION: &str = "global";
pub const CAPACITY: Resources = Resources { cpu_mhz: 100_000, memory_mb: 1_000, disk_mb: 100_000 };
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// The services of one kind, by their hosts' names. A service is owned by its tasks, so this holds only weak
/// references.
pub struct Registry<S>(Rc<RefCell<BTreeMap<Name, Member<S>>>>);

type Member<S> = (Host, Weak<S>);

impl<S: 'static> Registry<S> {
    fn new() -> Self {
        Self(Rc::default())
    }

    fn share(&self) -> Self {
        Self(Rc::clone(&self.0))
    }

    pub fn running(&self) -> Vec<Rc<S>> {
        self.0
            .borrow()
            .values()
            .filter(|(host, _)| host.is_alive())
            .filter_map(|(_, service)| service.upgrade())
            .collect()
    }

    /// Starts a service on `host`, and starts it again after each crash.
    fn supervise(&self, world: &World, mut host: Host, start: impl Fn(Host) -> Rc<S> + 'static) {
        let registry = self.share();
        world.spawn(None, async move {
            loop {
                let service = Rc::downgrade(&start(host.clone()));
                registry.0.borrow_mut().insert(host.name().clone(), (host.clone(), service));
                host = host.next_run().await;
            }
        });
    }
}

pub struct Services {
    pub hosts: Vec<Host>,
    pub machines: Vec<Rc<Machine>>,
    pub apis: Registry<Api>,
    pub schedulers: Registry<Scheduler>,
    pub gcs: Registry<Gc>,
    pub agents: Registry<Agent>,
    pub reads: Reads,
    /// How many ended allocs a node keeps the directories of.
    pub kept_directories: usize,
    pub dynamic_ports: usize,
    /// How long the archive keeps history.
    pub retention: Duration,
}

impl Services {
    /// Starts what a script's `cluster` line asks for.
    pub fn start(world: &Rc<World>, line: &Line) -> Result<Self> {
        let mut services = Self {
            hosts: Vec::new(),
            machines: Vec::new(),
            apis: Registry::new(),
            schedulers: Registry::new(),
            gcs: Registry::new(),
            agents: Registry::new(),
            reads: Reads::default(),
            kept_directories: line.get("directories", 50)?,
            dynamic_ports: line.get("ports", 100)?,
            retention: line.time("retain", "30days")?,
        };
        for host in services.add_hosts(world, "api", line.get("apis", 1)?) {
            let reads = services.reads.clone();
            let start = move |world: &_, replica| Api::start(world, replica, reads.clone());
            start_control_service(world, &services.apis, host, start);
        }
        for host in services.add_hosts(world, "scheduler", line.get("schedulers", 1)?) {
            let peers = services.schedulers.share();
            let agents = services.agents.share();
            let start = move |world: &_, replica| Scheduler::start(world, replica, peers.share(), agents.share());
            start_control_service(world, &services.schedulers, host, start);
        }
        for host in services.add_hosts(world, "gc", line.get("gcs", 1)?) {
            let config = gc_config(line, services.retention)?;
            start_control_service(world, &services.gcs, host, move |world, replica| Gc::start(world, replica, &config));
        }
        // The first `old` nodes start with an agent of the first release.
        let old = line.get("old", 0)?;
        for (number, host) in services.add_hosts(world, "node", line.get("nodes", 2)?).into_iter().enumerate() {
            services.add_node(world, host, if number < old { FormatLevel::ONE } else { FormatLevel::NEWEST });
        }
        Ok(services)
    }

    pub fn host(&self, name: &str) -> Result<&Host> {
        self.hosts.iter().find(|host| host.name() == name).with_context(|| format!("there is no {name}"))
    }

    pub fn machine(&self, name: &str) -> Result<&Rc<Machine>> {
        self.machines
            .iter()
            .find(|machine| machine.host.name() == name)
            .with_context(|| format!("{name} is not a node"))
    }

    pub fn replicas(&self) -> impl Iterator<Item = Rc<ControlReplica>> {
        let apis = self.apis.running().into_iter().map(|service| Rc::clone(&service.replica));
        let schedulers = self.schedulers.running().into_iter().map(|service| Rc::clone(&service.replica));
        apis.chain(schedulers).chain(self.gcs.running().into_iter().map(|service| Rc::clone(&service.replica)))
    }

    fn add_hosts(&mut self, world: &World, role: &str, count: usize) -> Vec<Host> {
        let hosts: Vec<_> = (1..=count).map(|number| world.new_host(format!("{role}-{number}").into())).collect();
        self.hosts.extend(hosts.iter().cloned());
        hosts
    }

    fn add_node(&mut self, world: &Rc<World>, host: Host, level: FormatLevel) {
        let info = NodeInfo {
            name: host.name().clone(),
            datacenter: "dc1".into(),
            pool: "default".into(),
            class: Name::default(),
            address: Ipv4Addr::LOCALHOST.into(),
            capacity: CAPACITY,
            cores: (0..64).collect(),
            dynamic_ports: 20_001..=20_000 + self.dynamic_ports as u16,
            drivers: [RawExec::NAME.into()].into(),
            attributes: BTreeMap::new(),
            meta: BTreeMap::new(),
        };
        let retention = orch_node_core::Retention { max_allocs: self.kept_directories, ..Default::default() };
        let node = NodeId::random(&mut host.rng().entropy());
        let machine = Rc::new(Machine::new(node, host.clone(), level));
        self.machines.push(Rc::clone(&machine));

        let shared = Rc::clone(world);
        let disk = Disk::default();
        let peers = (self.schedulers.share(), self.apis.share(), self.agents.share());
        let start = move |host| {
            // An agent of the first release declares no format level.
            let level = Some(machine.level.get()).filter(|&level| level > FormatLevel::ONE);
            let attributes = level.into_iter().map(|level| (NodeInfo::LEVEL.into(), level.to_string())).collect();
            let mut info = NodeInfo { attributes, ..info.clone() };
            info.offer_network(NetworkMode::None);
            let info = Arc::new(info);
            let settings = Settings { node, info, retention, host: Arc::default() };
            Agent::start(
                (&shared, host, &machine),
                settings,
                &disk,
                (peers.0.share(), peers.1.share(), peers.2.share()),
            )
        };
        self.agents.supervise(world, host, start);
    }
}

/// Runs a control service on `host`, on a replica that resumes from the host's checkpoint after each crash.
fn start_control_service<S: 'static>(
    world: &Rc<World>,
    registry: &Registry<S>,
    host: Host,
    start: impl Fn(&Rc<World>, Rc<ControlReplica>) -> Rc<S> + 'static,
) {
    let shared = Rc::clone(world);
    let disk = ViewDisk::default();
    registry.supervise(world, host, move |host| start(&shared, ControlReplica::start(&shared, host, &disk)));
}

/// Builds gc's settings from the `cluster` line. The grace periods are shorter than the product's defaults, so that
/// they can expire in a run of a minute or two.
fn gc_config(line: &Line, history: Duration) -> Result<orch_gc_core::Config> {
    let grace = Duration::from_secs(15);
    let keep = line.time("keep", "1day")?;
    let retention = Retention {
        allocs: keep,
        evals: keep,
        jobs: keep,
        purged: keep,
        nodes: keep,
        findings: keep,
        max_allocs: line.get("keep-count", 1_000)?,
        max_evals: line.get("keep-count", 1_000)?,
        interval: Duration::from_secs(5),
        ..Retention::default()
    };
    Ok(orch_gc_core::Config {
        graces: Graces { unacked: grace, stop: grace, ..Graces::default() },
        retention,
        compaction: Policy { after: line.time("compact", "1day")?, retention: Some(history), ..Policy::default() },
        ..orch_gc_core::Config::default()
    })
}
