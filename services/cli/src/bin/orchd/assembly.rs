//! Starts the services that a command asks for, and connects them. No other module knows all the services.

use std::convert::Infallible;
use std::sync::Arc;

use orch_api::listener::Listener;
use orch_api::{Discovery, Local};
use orch_log::archive::Archive;
use orch_log::jetstream::{self, Open};
use orch_log::{Log, LogError};
use orch_model::record::Role;
use orch_model::{Epoch, Name};
use orch_replica::history::HistoryError;
use orch_replica::replica::{FollowError, SavedState};
use orch_replica::search::Indexer;
use orch_replica::{Replica, upkeep};
use orch_rpc::Bus;
use tokio_util::sync::CancellationToken;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::data_dir::DataDir;
use crate::flags::{self, Command};
use crate::monitor::{self, MonitoredService, ReplicaSlot};
use crate::service_config::{gc_config, node_config, scheduler_config};
use crate::supervisor::Supervisor;
use crate::{dev, startup_listener};

/// An open log, and the bus on the same connection.
pub type Link = (Arc<dyn Log>, Bus);

/// The control services of one process. They share one replica.
#[derive(Default)]
pub struct ControlPlane {
    pub api: Option<(flags::Api, Listener, Discovery)>,
    pub scheduler: Option<flags::Scheduler>,
    pub gc: Option<flags::Gc>,
}

pub struct Started {
    pub replica: Replica,
    pub bus: Bus,
    /// A handle for calling the api service without HTTP, if this process runs one.
    pub api: Option<Local>,
}

/// Runs the command until a service fails or a signal arrives.
pub async fn run(command: Command, process: &mut dev::ProcessState) -> anyhow::Result<()> {
    let mut supervisor = Supervisor::new()?;
    let slot = ReplicaSlot::default();
    let (control, plane) = match command {
        Command::Health(flags) => return crate::probe::run(flags),
        Command::Secrets(flags) => return crate::secrets::run(flags),
        Command::Dev(flags) => return dev::run(*flags, process, supervisor).await,
        Command::Node { service, enable_raw_exec, node, monitor } => {
            let dir = DataDir::lock(&service.data_dir)?;
            let nats = service.nats_access.options(&service.nats, "orch node")?;
            let config =
                orch_node::Config { id: nats.node(), enable_raw_exec, ..node_config(&dir, service.name, node) };
            let link = async move |epoch| link(nats, Open::Wait { epoch }).await;
            monitor::start(monitor, MonitoredService::Node(config.health.subscribe()), &mut supervisor).await?;
            supervisor.start("node", |shutdown| orch_node::run(config, link, shutdown));
            return supervisor.wait().await;
        }
        Command::SimulateNodes(flags::Simulation { nats, nats_access, count, passive, cpu_mhz, memory_mb }) => {
            let nats = nats_access.control_options(&nats, "orch simulated nodes", None)?;
            let linking = link(jetstream::Options { server_checks: None, ..nats }, Open::Wait { epoch: None });
            let Some((log, bus)) = supervisor.unless_signalled(linking).await.transpose()? else { return Ok(()) };
            let simulation = orch_node::Simulation { count, passive, cpu_mhz, memory_mb };
            supervisor.start("simulated nodes", |shutdown| orch_node::simulate(simulation, log, bus, shutdown));
            return supervisor.wait().await;
        }
        Command::Server { control, api, scheduler, gc } => {
            (control, ControlPlane { api: Some(listen(api).await?), scheduler: Some(scheduler), gc: Some(gc) })
        }
        Command::Api { control, api } => {
            (control, ControlPlane { api: Some(listen(api).await?), ..Default::default() })
        }
        Command::Scheduler { control, scheduler, monitor } => {
            let name = control.service.name.clone().unwrap_or_else(host_name);
            monitor::start(monitor, MonitoredService::Scheduler(slot.clone(), name), &mut supervisor).await?;
            (control, ControlPlane { scheduler: Some(scheduler), ..Default::default() })
        }
        Command::Gc { control, gc, monitor } => {
            monitor::start(monitor, MonitoredService::Gc(slot.clone()), &mut supervisor).await?;
            (control, ControlPlane { gc: Some(gc), ..Default::default() })
        }
    };
    let flags::Control { service: flags::Service { nats, nats_access, data_dir, name }, replicas, archive } = control;
    let nats = nats_access.control_options(&nats, "orch control", replicas)?;
    let dir = DataDir::lock(&data_dir)?;
    let require_nats_auth = plane.api.as_ref().is_some_and(|(api, ..)| api.access.requires_nats_auth());
    let link = async |epoch| Ok(control_link(nats, open_mode(epoch), archive, require_nats_auth).await?);
    let started = plane.start(&dir, name.unwrap_or_else(host_name), link, &mut supervisor).await?;
    let Some(Started { replica, .. }) = started else { return Ok(()) };
    slot.get_or_init(|| replica);
    supervisor.wait().await
}

impl ControlPlane {
    /// The role of the actor in the records that the process writes on its own behalf.
    fn role(&self) -> Role {
        match self {
            Self { api: Some(_), .. } => Role::Api,
            Self { scheduler: Some(_), .. } => Role::Scheduler,
            _ => Role::Gc,
        }
    }

    /// Opens the log and starts the services. `link` connects to the log, given the epoch that the data directory has
    /// saved. Returns `None` if a signal came before the log was open.
    pub async fn start(
        mut self,
        dir: &DataDir,
        name: Name,
        link: impl AsyncFnOnce(Option<Epoch>) -> anyhow::Result<(Link, Archive)>,
        supervisor: &mut Supervisor,
    ) -> anyhow::Result<Option<Started>> {
        let state = dir.state_dir();
        let position_file = dir.position_file();
        let actor = self.role().named(name.clone());
        let open_replica = Box::pin(async {
            let saved_state = tokio::task::spawn_blocking(move || SavedState::load(&state, &position_file)).await??;
            let ((log, bus), archive) = link(saved_state.epoch()).await?;
            let (replica, follower) = Replica::with_archive(log, archive, Some(saved_state))?;
            follower.check().await;
            if replica.halt().is_none()
                && let Err(error) = upkeep::level::raise_if_new(replica.log(), actor.clone()).await
            {
                tracing::debug!(%error, "the log's format level is left to be raised later");
            }
            // A service with saved state does not read the archive at start-up. Without this check, it would notice
            // that it was given the wrong archive only much later.
            if let Err(error @ HistoryError::WrongArchive { .. }) = replica.history().archive_status().await {
                tracing::error!("{error}");
            }
            anyhow::Ok(((replica, follower), bus))
        });
        let startup_listener = async {
            match &mut self.api {
                Some((_, listener, _)) => startup_listener::serve(listener).await,
                None => std::future::pending().await,
            }
        };
        let opened = supervisor.unless_signalled(async {
            tokio::select! {
                opened = open_replica => opened,
                never = startup_listener => match never {},
            }
        });
        let Some(((replica, follower), bus)) = opened.await.transpose()? else { return Ok(None) };

        supervisor.start("the log", |shutdown| follower.run(shutdown));
        let present = [("api", self.api.is_some()), ("scheduler", self.scheduler.is_some()), ("gc", self.gc.is_some())];
        let services = present.into_iter().filter(|&(_, runs)| runs).map(|(service, _)| service.into()).collect();
        let mut api = None;
        if let Some((flags, listener, discovery)) = self.api {
            tracing::info!("the API is at {}", listener.url()?);
            let access = flags.access.settings(dir);
            let planner = Some(orch_api::Planner {
                forecast: orch_scheduler_core::forecast,
                plan_rebalance: orch_scheduler_core::plan_rebalance,
            });
            let config = orch_api::Config {
                name: name.clone(),
                region: flags.region,
                allowed_hosts: flags.allow_host,
                access,
                planner,
            };
            supervisor.start("api", |shutdown| {
                let service = orch_api::Service::new(config, replica.clone(), bus.clone(), shutdown);
                api = Some(service.local());
                async {
                    service.with_discovery(discovery).serve(listener).await;
                    Ok::<_, Infallible>(())
                }
            });
            let indexing = Indexer::run(replica.clone(), &dir.search_dir());
            supervisor.start("the search index", |shutdown| until_shutdown(shutdown, indexing));
        }
        let faults: upkeep::ServiceFaults = match api.clone() {
            Some(api) => Box::new(move || Box::pin(api.clone().key_faults())),
            None => Box::new(|| Box::pin(async { Vec::new() })),
        };
        let upkeep = upkeep::serve(replica.clone(), bus.clone(), actor, services, faults);
        supervisor.start("the projections' upkeep", |shutdown| until_shutdown(shutdown, upkeep));
        if let Some(flags) = self.scheduler {
            let config = scheduler_config(name.clone(), flags);
            let run = |stop| orch_scheduler::run(config, replica.clone(), bus.clone(), stop);
            supervisor.start("scheduler", |stop| until_halted(replica.clone(), run(stop)));
        }
        if let Some(flags) = self.gc {
            let run = |stop| orch_gc::run(gc_config(name, flags), replica.clone(), bus.clone(), stop);
            supervisor.start("gc", |stop| until_halted(replica.clone(), run(stop)));
        }
        Ok(Some(Started { replica, bus, api }))
    }
}

async fn until_shutdown(shutdown: CancellationToken, task: impl Future<Output = ()>) -> Result<(), Infallible> {
    shutdown.run_until_cancelled(task).await;
    Ok(())
}

/// Runs the scheduler or gc until the replica halts. It halts when the log turns out to have lost records, and neither
/// service may decide anything from then on. If the service is the first to notice a rewind, this halts the replica.
async fn until_halted<E: Into<anyhow::Error>>(
    replica: Replica,
    service: impl Future<Output = Result<(), E>>,
) -> anyhow::Result<()> {
    let Some(Err(error)) = replica.halted().run_until_cancelled(service).await else { return Ok(()) };
    let error = error.into();
    let cause = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(orch_scheduler::Error::Log(cause)), _) | (_, Some(orch_gc::Error::Log(cause))) => cause,
        _ => return Err(error),
    };
    if !cause.is_rewind() {
        return Err(FollowError::Log(cause.clone()).into());
    }
    replica.halt_for(cause.clone());
    Ok(())
}

/// Binds the api service's listeners, so that a bad address is reported before the log is opened.
pub async fn listen(api: flags::Api) -> anyhow::Result<(flags::Api, Listener, Discovery)> {
    api.access.check_exposure(api.http, "run anything on the nodes")?;
    let tls = api.access.tls()?;
    let listener = Listener::new(monitor::bind(api.http).await?, tls);
    let discovery = api.discovery.listen(&api.access).await?;
    Ok((api, listener, discovery))
}

/// Chooses whether to create the log if it is missing. Only a service with no saved epoch may. One with a saved epoch
/// has used a log before, so that log was lost, and the service waits for it to come back.
pub fn open_mode(saved_epoch: Option<Epoch>) -> Open {
    saved_epoch.map_or(Open::Create, |epoch| Open::Wait { epoch: Some(epoch) })
}

/// Connects a node or simulated nodes to the log. They need no archive and no check of NATS's authentication.
async fn link(nats: jetstream::Options, mode: Open) -> Result<Link, LogError> {
    Ok(control_link(nats, mode, flags::Archive { archive_dir: None }, false).await?.0)
}

/// Connects to NATS, and opens the log and its archive. With `require_nats_auth`, it fails if NATS accepts clients that
/// have no credential.
pub async fn control_link(
    nats: jetstream::Options,
    mode: Open,
    flags: flags::Archive,
    require_nats_auth: bool,
) -> Result<(Link, Archive), LogError> {
    let connection = jetstream::connect(nats.clone()).await?;
    // `is_open_to_anyone` tries to connect without a credential. Logging is off, because the NATS client would log the
    // expected refusal as an error.
    if require_nats_auth && connection.is_open_to_anyone(&nats).with_subscriber(NoSubscriber::new()).await? {
        return Err(LogError::Unusable(crate::access::OPEN_NATS_ERROR.to_owned()));
    }
    let archive = flags.archive_dir.map_or_else(|| Archive::in_object_store(&connection), Archive::in_directory);
    Ok(((Arc::new(connection.open_log(mode).await?), connection.bus()), archive))
}

pub fn host_name() -> Name {
    rustix::system::uname().nodename().to_string_lossy().as_ref().into()
}
