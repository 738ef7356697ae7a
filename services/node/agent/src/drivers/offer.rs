//! Finds out which drivers work on this host, and says in the node's description what its operator offers.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use orch_keeper::{Keepers, SpawnerCommand};
use orch_model::NodeId;
use orch_model::job::{Docker, Exec, RawExec};
use orch_model::node::NodeInfo;
use orch_node_core::environment::Variables;
use orch_node_core::offer_driver;
use orch_rpc::Bus;

use super::docker::{Containers, Supervisor};
use super::keepers::KeeperDriver;
use super::launch::TaskHost;
use crate::host::directories::Directories;
use crate::host::inherited::inheritable;
use crate::host::memory::{EngineMounts, Storage};
use crate::host::network::{self, Networks};
use crate::{Config, Error};

impl Supervisor {
    /// This blocks. [`recover`](Self::recover) is still to be called.
    pub fn open(
        config: &Config,
        data_dir: &Path,
        node: NodeId,
        mut info: NodeInfo,
        directories: Directories,
        networks: Networks,
        bus: Arc<OnceLock<Bus>>,
    ) -> Result<(Self, Arc<NodeInfo>), Error> {
        let storage = Storage::choose(config.secrets_mb).map_err(|why| Error::Config(why.into()))?;
        let (inherited, withheld) = split_environment(config);
        let (records, spawner) = (data_dir.join("attempts"), SpawnerCommand { withheld, ..config.spawner.clone() });
        let keepers = Keepers::open(orch_keeper::Config { records, node: node.to_string(), spawner, tracking: None });
        let keepers = keepers.map_err(|error| Error::Driver(error.to_string()))?;
        tracing::debug!(tracking = ?keepers.tracking(), limits_memory = keepers.limits_memory(), "keepers are ready");
        let containers = Containers::open(config, data_dir, node)?;

        if config.enable_raw_exec {
            offer_driver(&mut info, RawExec::NAME, &Default::default());
        }
        if keepers.can_sandbox() {
            offer_driver(&mut info, Exec::NAME, &Default::default());
        }
        if containers.is_offered() {
            offer_driver(&mut info, Docker::NAME, &containers.facts());
        }
        config.privileges.iter().for_each(|consent| info.allow(consent));
        let mut volumes = config.host_volumes.clone();
        for (name, volume) in &mut volumes {
            volume.path = volume.path.canonicalize().map_err(Error::file("find the host volume", &volume.path))?;
            info.offer_volume(name, volume.read_only);
        }
        network::offer(config, &mut info)?;

        let info = Arc::new(info);
        let engine_mounts = EngineMounts::new(&config.docker_socket);
        let task_host =
            TaskHost::new(Arc::clone(&info), directories, volumes, networks, inherited, storage, engine_mounts);
        let keepers = KeeperDriver::new(keepers, task_host)?;
        Ok((Self::new(keepers, containers, bus)?, info))
    }
}

/// Gives the agent's variables that tasks get, and the names of the others.
fn split_environment(config: &Config) -> (Variables, Vec<OsString>) {
    let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let inherited = inheritable(own, &config.pass_env);
    let names = std::env::vars_os().map(|(name, _)| name);
    let withheld: Vec<_> =
        names.filter(|name| name.to_str().is_none_or(|name| !inherited.contains_key(name))).collect();
    let named: Vec<_> =
        withheld.iter().filter_map(|name| name.to_str()).filter(|it| !it.starts_with("ORCH_")).collect();
    if config.enable_raw_exec && !named.is_empty() {
        tracing::info!("tasks do not inherit {}; to pass one on, name it in --pass-env", named.join(", "));
    }
    (inherited, withheld)
}
