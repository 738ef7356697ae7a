//! Starts the agent on this host.

use std::sync::{Arc, OnceLock};

use futures_util::TryFutureExt;
use orch_log::{Divergence, Log, LogError};
use orch_model::node::NodeInfo;
use orch_model::{Cursor, Entropy, Epoch, NodeId, Now};
use orch_node_core::{Core, Found, Settings};
use orch_replica::store::{Position, Resumed, Store};
use orch_rpc::Bus;
use orch_state::orders::Orders;
use tokio_util::sync::CancellationToken;

use crate::agent::{Agent, Connection, Disk, LOST_PLACE, open_reader, patiently};
use crate::drivers::{Supervisor, TaskRuntime};
use crate::hooks::Furnisher;
use crate::host::directories::Directories;
use crate::host::meta::MetaFile;
use crate::host::network::{NetworkManager, Networks};
use crate::host::pool::Pool;
use crate::host::{fingerprint, identity};
use crate::{Config, Error};

/// Runs the agent until `shutdown`, or until the log turns out not to be the one that it was following.
///
/// `connect` is given the epoch that the node remembers, and should wait for the log for as long as it takes. Meanwhile
/// the agent adopts, restarts and stops the tasks that it finds.
pub async fn run<F>(
    config: Config,
    connect: impl FnOnce(Option<Epoch>) -> F,
    shutdown: CancellationToken,
) -> Result<(), Error>
where
    F: Future<Output = Result<(Arc<dyn Log>, Bus), LogError>> + Send + 'static,
{
    let (end_tasks, handover, vitals) = (config.end_tasks_on_shutdown, config.handover.clone(), config.vitals.clone());
    let Opened { settings, supervisor, bus_slot, networks, furnisher, disk, directories, resumed, mut found } =
        Pool::new("orch-open", 1)?.run(|| open(config)).await?;
    supervisor.recover().await.map_err(|error| Error::Driver(error.to_string()))?;
    found.attempts = supervisor.inventory().await.map_err(|error| Error::Driver(error.to_string()))?;
    let running = found.attempts.iter().filter(|attempt| attempt.is_live()).count();
    tracing::info!(node = %settings.node, name = %settings.info.name, running, "the node agent has started");

    let position = resumed.as_ref().map(|resumed| resumed.position);
    let orders = resumed.map(|resumed| resumed.state).unwrap_or_default();
    let core = Core::new(settings.clone(), orders, found, Now::read(), Entropy::from_os());
    let late_fingerprints = supervisor.late_fingerprints();
    let mut agent = Agent::new(&settings, core, Arc::new(supervisor), Some((disk, furnisher, networks)));
    let link =
        connect(position.map(|position| position.epoch)).inspect_ok(move |(_, bus)| drop(bus_slot.set(bus.clone())));
    agent.publish_vitals(vitals);
    for fingerprint in late_fingerprints {
        agent.await_input(fingerprint);
    }
    agent.connect(follow(link, settings.node, position));

    let failure = shutdown.run_until_cancelled(agent.work()).await;
    if let Some(Error::Rejoin) = failure {
        agent.lose_place();
    }
    if end_tasks && !handover.is_cancelled() && !failure.as_ref().is_some_and(Error::asks_for_a_restart) {
        agent.end_tasks().await;
        // The data directory is about to be removed, which a mount would prevent.
        directories.list().into_iter().flatten().for_each(|alloc| drop(directories.unmount(alloc)));
    }
    agent.close().await;
    failure.map_or(Ok(()), Err)
}

struct Opened {
    settings: Settings,
    supervisor: Supervisor,
    /// Empty until the node has reached the cluster.
    bus_slot: Arc<OnceLock<Bus>>,
    networks: NetworkManager,
    furnisher: Furnisher,
    disk: Disk,
    directories: Directories,
    resumed: Option<Resumed<Orders>>,
    /// All but the attempts.
    found: Found,
}

fn open(config: Config) -> Result<Opened, Error> {
    let made = std::fs::create_dir_all(&config.data_dir).and_then(|()| config.data_dir.canonicalize());
    let data_dir = made.map_err(Error::file("create", &config.data_dir))?;
    let meta = MetaFile::open(&data_dir, config.meta.clone())?;
    let info = NodeInfo { meta: meta.meta.merged(), ..fingerprint::describe(&config, &data_dir)? };
    let node = identity::load_or_create(&data_dir, config.id)?;
    let (store, resumed) = Store::open(&data_dir.join("state/node")).map_err(Error::Store)?;
    let directories = Directories::open(&data_dir)?;
    let networks = Networks::open(&data_dir, node, config.bridge_subnet)?;
    let found = Found {
        attempts: Vec::new(),
        provenances: directories.provenances()?,
        seals: directories.seals()?,
        restarts: directories.restarts()?,
        tallies: directories.tallies()?,
        directories: directories.list()?,
        networks: networks.list()?,
    };

    let bus_slot = Arc::<OnceLock<Bus>>::default();
    let (supervisor, info) =
        Supervisor::open(&config, &data_dir, node, info, directories.clone(), networks.clone(), Arc::clone(&bus_slot))?;
    let networks = NetworkManager::new(networks, supervisor.pause_containers())?;
    let settings =
        Settings { node, info, retention: config.retention, host: Arc::new(supervisor.task_host().host_view()) };
    let furnisher = Furnisher::new(supervisor.task_host(), Arc::clone(&bus_slot), config.artifact_max_mb)?;
    Ok(Opened {
        settings,
        supervisor,
        bus_slot,
        networks,
        furnisher,
        disk: Disk::new(directories.clone(), store, meta)?,
        directories,
        resumed,
        found,
    })
}

async fn follow(
    connect: impl Future<Output = Result<(Arc<dyn Log>, Bus), LogError>>,
    node: NodeId,
    stored: Option<Position>,
) -> Result<Connection, LogError> {
    let (log, bus) = connect.await?;
    let is_rewound = match stored {
        Some(Position { epoch, .. }) if !log.epoch().continues(epoch) => {
            return Err(Divergence::Epoch { expected: epoch, found: log.epoch() }.into());
        }
        Some(Position { epoch, cursor: LOST_PLACE }) => epoch == log.epoch(),
        Some(Position { epoch, cursor }) if epoch == log.epoch() => return open_reader(log, bus, node, cursor).await,
        _ => false,
    };
    // The sync will say all that came before.
    let cursor = Cursor { index: patiently(|| log.extent()).await?.last, record: None };
    Ok(Connection { is_rewound, ..open_reader(log, bus, node, cursor).await? })
}
