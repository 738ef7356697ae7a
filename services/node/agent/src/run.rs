//! Starts the agent on this host.

use std::sync::{Arc, OnceLock};

use futures_util::TryFutureExt;
use orch_log::{Divergence, Log, LogError};
use orch_model::node::NodeInfo;
use orch_model::{Cursor, Entropy, Epoch, NodeId, Now};
use orch_node_core::{Core, Recovered, Settings};
use orch_replica::store::{Position, Resumed, Store};
use orch_rpc::Bus;
use orch_state::orders::Orders;
use tokio_util::sync::CancellationToken;

use crate::agent::{Agent, Connection, LOST_CURSOR, Storage, open_reader, retry_transient};
use crate::drivers::{Supervisor, TaskRuntime};
use crate::hooks::{self, Hooks};
use crate::host::directories::Directories;
use crate::host::marks::Marks;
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
    let end_tasks = config.end_tasks_on_shutdown;
    let handover = config.handover.clone();
    let health = config.health.clone();
    let Opened { settings, supervisor, bus_slot, hooks, storage, directories, resumed, mut recovered } =
        Pool::new("orch-open", 1)?.run(|| open(config)).await?;
    supervisor.recover().await.map_err(|error| Error::Driver(error.to_string()))?;
    recovered.attempts = supervisor.inventory().await.map_err(|error| Error::Driver(error.to_string()))?;
    let running = recovered.attempts.iter().filter(|attempt| attempt.is_live()).count();
    tracing::info!(node = %settings.node, name = %settings.info.name, running, "the node agent has started");

    let position = resumed.as_ref().map(|resumed| resumed.position);
    let orders = resumed.map(|resumed| resumed.state).unwrap_or_default();
    let core = Core::new(settings.clone(), orders, recovered, Now::read(), Entropy::from_os());
    let late_fingerprints = supervisor.late_fingerprints();
    let mut agent = Agent::new(&settings, core, supervisor, hooks, Some(storage));
    let link =
        connect(position.map(|position| position.epoch)).inspect_ok(move |(_, bus)| drop(bus_slot.set(bus.clone())));
    agent.publish_health(health);
    for fingerprint in late_fingerprints {
        agent.await_input(fingerprint);
    }
    agent.connect(follow(link, settings.node, position));

    let failure = shutdown.run_until_cancelled(agent.work()).await;
    if let Some(Error::Rejoin) = failure {
        agent.forget_cursor();
    }
    if end_tasks && !handover.is_cancelled() && !failure.as_ref().is_some_and(Error::asks_for_a_restart) {
        agent.end_tasks().await;
        // The data directory is about to be removed, which a mount would prevent.
        for alloc in directories.list().unwrap_or_default() {
            let _ = directories.unmount(alloc);
        }
    }
    agent.close().await;
    failure.map_or(Ok(()), Err)
}

/// All that is read or created in the data directory as the agent starts.
struct Opened {
    settings: Settings,
    supervisor: Arc<Supervisor>,
    /// Empty until the node has reached the cluster.
    bus_slot: Arc<OnceLock<Bus>>,
    hooks: Hooks,
    storage: Storage,
    directories: Directories,
    resumed: Option<Resumed<Orders>>,
    /// What earlier agents left on the node. `attempts` is filled in later, since listing them needs the async runtime.
    recovered: Recovered,
}

fn open(config: Config) -> Result<Opened, Error> {
    let made = std::fs::create_dir_all(&config.data_dir).and_then(|()| config.data_dir.canonicalize());
    let data_dir = made.map_err(Error::file("create", &config.data_dir))?;
    let meta = MetaFile::open(&data_dir, config.meta.clone())?;
    let info = NodeInfo { meta: meta.meta.merged(), ..fingerprint::describe(&config, &data_dir)? };
    let node = identity::load_or_create(&data_dir, config.id)?;
    let (store, resumed) = Store::open(&data_dir.join("state/node")).map_err(Error::Store)?;
    let directories = Directories::open(&data_dir)?;
    let marks = Marks::open(&data_dir)?;
    let networks = Networks::open(&data_dir, node, config.bridge_subnet)?;
    let mut recovered = Recovered {
        provenances: marks.provenances()?,
        end_marks: marks.end_marks()?,
        restarts: marks.restarts()?,
        restart_checkpoints: marks.restart_checkpoints()?,
        directories: directories.list()?,
        ..Recovered::default()
    };

    let bus_slot = Arc::<OnceLock<Bus>>::default();
    let (supervisor, info) =
        Supervisor::open(&config, &data_dir, node, info, directories.clone(), networks.clone(), Arc::clone(&bus_slot))?;
    let supervisor = Arc::new(supervisor);
    let dependencies = hooks::Dependencies {
        directories: directories.clone(),
        task_host: supervisor.task_host(),
        network_manager: NetworkManager::new(networks.clone(), supervisor.pause_container_removers())?,
        networks,
        bus: Arc::clone(&bus_slot),
        transfer_pool: Pool::new("orch-transfer", 2)?,
        artifact_max_mb: config.artifact_max_mb,
    };
    let hooks = Hooks::open(supervisor.clone(), &dependencies)?;
    recovered.hook_resources = hooks.recover()?;

    let settings =
        Settings { node, info, retention: config.retention, host: Arc::new(dependencies.task_host.host_view()) };
    let storage = Storage::new(directories.clone(), marks, store, meta, dependencies.transfer_pool)?;
    Ok(Opened { settings, supervisor, bus_slot, hooks, storage, directories, resumed, recovered })
}

/// Waits for the log, and opens a reader at the stored position if that is still valid, or else at the log's end.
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
        Some(Position { epoch, cursor: LOST_CURSOR }) => epoch == log.epoch(),
        Some(Position { epoch, cursor }) if epoch == log.epoch() => return open_reader(log, bus, node, cursor).await,
        _ => false,
    };
    // The node can skip what came before, because its sync will list all of its allocs.
    let cursor = Cursor { index: retry_transient(|| log.extent()).await?.last, record: None };
    Ok(Connection { is_rewound, ..open_reader(log, bus, node, cursor).await? })
}
