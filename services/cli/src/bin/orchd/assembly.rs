//! Puts together the services that a command asks for. This is the only place that knows them all.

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
use orch_replica::replica::{FollowError, Memory};
use orch_replica::{Replica, upkeep};
use orch_rpc::Bus;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::data_dir::DataDir;
use crate::flags::{self, Command};
use crate::monitor::{self, ReplicaSlot, Watched};
use crate::supervisor::Supervisor;
use crate::{dev, lobby};

/// An open log, and the bus beside it.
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
    pub api: Option<Local>,
}

pub async fn run(command: Command, process: &mut dev::Lasting) -> anyhow::Result<()> {
    let mut supervisor = Supervisor::new()?;
    let slot = ReplicaSlot::default();
    let (control, plane) = match command {
        Command::Health(flags) => return crate::probe::run(flags),
        Command::Secrets(flags) => return crate::secrets::run(flags),
        Command::Dev(flags) => return dev::run(*flags, process, supervisor).await,
        Command::Node { service, enable_raw_exec, node, monitor } => {
            let dir = DataDir::claim(&service.data_dir)?;
            let nats = service.nats_access.options(&service.nats, "orch node")?;
            let config =
                orch_node::Config { id: nats.node(), enable_raw_exec, ..node_config(&dir, service.name, node) };
            let link = async move |epoch| link(nats, Open::Wait { epoch }).await;
            monitor::start(monitor, Watched::Node(config.vitals.subscribe()), &mut supervisor).await?;
            supervisor.start("node", |shutdown| orch_node::run(config, link, shutdown));
            return supervisor.wait().await;
        }
        Command::SimulateNodes(flags::Simulation { nats, nats_access, count, passive, cpu_mhz, memory_mb }) => {
            let nats = nats_access.control_options(&nats, "orch simulated nodes", None)?;
            let linking = link(jetstream::Options { oversight: None, ..nats }, Open::Wait { epoch: None });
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
            monitor::start(monitor, Watched::Scheduler(slot.clone(), name), &mut supervisor).await?;
            (control, ControlPlane { scheduler: Some(scheduler), ..Default::default() })
        }
        Command::Gc { control, gc, monitor } => {
            monitor::start(monitor, Watched::Gc(slot.clone()), &mut supervisor).await?;
            (control, ControlPlane { gc: Some(gc), ..Default::default() })
        }
    };
    let flags::Control { service: flags::Service { nats, nats_access, data_dir, name }, replicas, archive } = control;
    let nats = nats_access.control_options(&nats, "orch control", replicas)?;
    let dir = DataDir::claim(&data_dir)?;
    let must_be_closed = plane.api.as_ref().is_some_and(|(api, ..)| api.access.needs_closed_nats());
    let link = async |epoch| Ok(control_link(nats, opening(epoch), archive, must_be_closed).await?);
    let started = plane.start(&dir, name.unwrap_or_else(host_name), link, &mut supervisor).await?;
    let Some(Started { replica, .. }) = started else { return Ok(()) };
    slot.get_or_init(|| replica);
    supervisor.wait().await
}

impl ControlPlane {
    /// The role in which the process signs what it writes for itself.
    fn role(&self) -> Role {
        match self {
            Self { api: Some(_), .. } => Role::Api,
            Self { scheduler: Some(_), .. } => Role::Scheduler,
            _ => Role::Gc,
        }
    }

    /// `link` is told which log the directory remembers. Gives `None` when a signal came before the log was open.
    pub async fn start(
        mut self,
        dir: &DataDir,
        name: Name,
        link: impl AsyncFnOnce(Option<Epoch>) -> anyhow::Result<(Link, Archive)>,
        supervisor: &mut Supervisor,
    ) -> anyhow::Result<Option<Started>> {
        let (state, mark, actor) = (dir.view(), dir.mark(), self.role().named(name.clone()));
        let opening = Box::pin(async {
            let memory = tokio::task::spawn_blocking(move || Memory::recall(&state, &mark)).await??;
            let ((log, bus), archive) = link(memory.epoch()).await?;
            let (replica, follower) = Replica::with_archive(log, archive, Some(memory))?;
            follower.check().await;
            if replica.halt().is_none()
                && let Err(error) = upkeep::level::raise_if_new(replica.log(), actor.clone()).await
            {
                tracing::debug!(%error, "the log's format level is left to be raised later");
            }
            // Otherwise a service that has its state would find out only when it next needs a base.
            if let Err(error @ HistoryError::WrongArchive { .. }) = replica.history().archive_status().await {
                tracing::error!("{error}");
            }
            anyhow::Ok(((replica, follower), bus))
        });
        let lobby = async {
            match &mut self.api {
                Some((_, listener, _)) => lobby::serve(listener).await,
                None => std::future::pending().await,
            }
        };
        let opened = supervisor.unless_signalled(async {
            tokio::select! {
                opened = opening => opened,
                never = lobby => match never {},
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
            let config =
                orch_api::Config { name: name.clone(), region: flags.region, allowed_hosts: flags.allow_host, access };
            supervisor.start("api", |shutdown| {
                let service = orch_api::Service::new(config, replica.clone(), bus.clone(), shutdown);
                api = Some(service.local());
                async {
                    service.with_discovery(discovery).serve(listener).await;
                    Ok::<_, Infallible>(())
                }
            });
        }
        let faults: upkeep::ServiceFaults = match api.clone() {
            Some(api) => Box::new(move || Box::pin(api.clone().key_faults())),
            None => Box::new(|| Box::pin(async { Vec::new() })),
        };
        let upkeep = Box::pin(upkeep::serve(replica.clone(), bus.clone(), actor, services, faults));
        supervisor.start("the projections' upkeep", async |shutdown| {
            shutdown.run_until_cancelled(upkeep).await;
            Ok::<_, Infallible>(())
        });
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

/// Runs a service that decides, which it must not do on a log that has lost records.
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

pub async fn listen(api: flags::Api) -> anyhow::Result<(flags::Api, Listener, Discovery)> {
    api.access.check_exposure(api.http, "run anything on the nodes")?;
    let tls = api.access.tls()?;
    let listener = Listener::new(monitor::bind(api.http).await?, tls);
    let discovery = api.discovery.listen(&api.access).await?;
    Ok((api, listener, discovery))
}

/// Only a service that remembers no log may create one. To any other, a missing stream is a log that was lost.
pub fn opening(remembered: Option<Epoch>) -> Open {
    remembered.map_or(Open::Create, |epoch| Open::Wait { epoch: Some(epoch) })
}

async fn link(nats: jetstream::Options, how: Open) -> Result<Link, LogError> {
    Ok(control_link(nats, how, flags::Archive { archive_dir: None }, false).await?.0)
}

pub async fn control_link(
    nats: jetstream::Options,
    how: Open,
    flags: flags::Archive,
    must_be_closed: bool,
) -> Result<(Link, Archive), LogError> {
    let connection = jetstream::connect(nats.clone()).await?;
    // The client would log as an error the refusal that is hoped for.
    if must_be_closed && connection.is_open_to_anyone(&nats).with_subscriber(NoSubscriber::new()).await? {
        return Err(LogError::Unusable(crate::access::OPEN_NATS.to_owned()));
    }
    let archive = flags.archive_dir.map_or_else(|| Archive::in_object_store(&connection), Archive::in_directory);
    Ok(((Arc::new(connection.open_log(how).await?), connection.bus()), archive))
}

pub fn host_name() -> Name {
    rustix::system::uname().nodename().to_string_lossy().as_ref().into()
}

fn scheduler_config(name: Name, flags: flags::Scheduler) -> orch_scheduler_core::Config {
    let mut config = orch_scheduler_core::Config::named(name);
    set(&mut config.node_grace, flags.node_grace);
    set(&mut config.lost_after, flags.lost_after);
    set(&mut config.orphan_timeout, flags.orphan_timeout);
    config
}

fn gc_config(name: Name, flags: flags::Gc) -> orch_gc_core::Config {
    let mut config = orch_gc_core::Config { name, ..Default::default() };
    set(&mut config.graces.unacked, flags.orphan_grace);
    set(&mut config.graces.stop, flags.orphan_grace);
    let retention = &mut config.retention;
    set(&mut retention.allocs, flags.keep_allocs);
    set(&mut retention.evals, flags.keep_allocs);
    set(&mut retention.jobs, flags.keep_jobs);
    set(&mut retention.nodes, flags.keep_nodes);
    set(&mut retention.max_allocs, flags.max_ended);
    set(&mut retention.max_evals, flags.max_ended);
    set(&mut config.compaction.after, flags.compact_after);
    set(&mut config.compaction.bytes, flags.compact_bytes);
    set(&mut config.compaction.retention, flags.archive_retention.map(|retention| retention.0));
    config
}

pub fn node_config(dir: &DataDir, name: Option<Name>, flags: flags::Node) -> orch_node::Config {
    let mut config = orch_node::Config {
        name,
        datacenter: flags.datacenter,
        pool: flags.node_pool,
        class: flags.node_class.unwrap_or_default(),
        meta: flags.meta.into_iter().collect(),
        advertise: flags.advertise,
        cpu_mhz: flags.cpu_mhz,
        memory_mb: flags.memory_mb,
        artifact_max_mb: flags.artifact_max_mb,
        secrets_mb: flags.secrets_mb,
        pass_env: flags.pass_env,
        dynamic_ports: flags.dynamic_ports,
        enable_docker: !flags.disable_docker,
        docker_socket: flags.docker_host,
        host_volumes: flags.host_volume.into_iter().collect(),
        enable_bridge: !flags.disable_bridge,
        bridge_subnet: flags.bridge_subnet.unwrap_or_default(),
        host_networks: flags.host_network.into_iter().collect(),
        privileges: flags.allow,
        ..orch_node::Config::new(dir.path().to_owned())
    };
    set(&mut config.retention.max_allocs, flags.keep_alloc_dirs);
    set(&mut config.retention.disks, flags.keep_disks);
    set(&mut config.retention.disk_percent, flags.max_disk_percent);
    config
}

/// Leaves a service's own default alone unless the flag was given.
fn set<T>(setting: &mut T, flag: Option<T>) {
    if let Some(value) = flag {
        *setting = value;
    }
}
