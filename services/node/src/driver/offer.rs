//! Finds out which drivers work on this host, and says in the node's description what its operator offers.

use std::path::Path;
use std::sync::Arc;

use orch_events::NodeId;
use orch_events::job::{Docker, Exec};
use orch_events::node::NodeInfo;
use orch_keeper::Keepers;

use super::docker::{Containers, DockerDriver};
use super::keepers::KeeperDriver;
use super::launch::Launcher;
use crate::host::fingerprint::offer_driver;
use crate::host::folders::Folders;
use crate::host::memory;
use crate::host::network::{self, Networks};
use crate::{Config, Error};

/// This blocks. The driver's [`watch`](DockerDriver::watch) is still to be called.
pub fn open(
    config: &Config,
    data_dir: &Path,
    node: NodeId,
    mut info: NodeInfo,
    folders: Folders,
    networks: Networks,
) -> Result<(DockerDriver, Arc<NodeInfo>), Error> {
    if config.secrets_mb.is_some() && !memory::is_possible() {
        return Err(Error::Config(
            "--secrets-mb needs the right to mount; run the agent as root, or leave it out".into(),
        ));
    }
    let (records, spawner) = (data_dir.join("attempts"), config.spawner.clone());
    let keepers = Keepers::open(orch_keeper::Config { records, node: node.to_string(), spawner, tracking: None });
    let keepers = keepers.map_err(|error| Error::Driver(error.to_string()))?;
    tracing::debug!(tracking = ?keepers.tracking(), limits_memory = keepers.limits_memory(), "keepers are ready");
    let containers = Containers::open(config, data_dir, node)?;

    if keepers.can_sandbox() {
        offer_driver(&mut info, Exec::NAME, None);
    }
    if containers.is_offered() {
        offer_driver(&mut info, Docker::NAME, containers.version());
    }
    config.consents.iter().for_each(|consent| info.allow(consent));
    let mut volumes = config.host_volumes.clone();
    for (name, volume) in &mut volumes {
        volume.path = volume.path.canonicalize().map_err(Error::file("find the host volume", &volume.path))?;
        info.offer_volume(name, volume.read_only);
    }
    network::offer(config, &mut info)?;

    let info = Arc::new(info);
    let launcher = Launcher::new(Arc::clone(&info), folders, volumes, networks, config.secrets_mb);
    let keepers = KeeperDriver::new(keepers, launcher)?;
    Ok((DockerDriver::new(keepers, containers)?, info))
}
