//! What the node knows of its containers without a keeper's help: the engine's list, and its own markers.
//!
//! A marker is a symbolic link, `containers/ALLOC.NUMBER.TASK`, whose target is a format version. It is made before a
//! keeper may create the container, and removed once the engine has said that the container is gone. So the agent
//! knows which attempts can still have one, also while the engine is away.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use orch_keeper::engine::{Engine, EngineError, Escaped, NODE_LABEL, container_name};
use orch_model::job::Labels;
use orch_model::{Epoch, NodeId};
use orch_node_core::AttemptId;
use serde_json::{Value, json};
use tokio::sync::SetOnce;

use crate::drivers::keepers::keeper_id;
use crate::{Config, Error};

const MARKER_FORMAT: u32 = 1;
/// How long the engine may hold up an agent's start, and how long it may stay silent after that.
const FIRST_TIMEOUT: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(120);

const EPOCH_LABEL: &str = "orch.epoch";
pub const ALLOC_LABEL: &str = "orch.alloc";
const TASK_LABEL: &str = "orch.task";
const ATTEMPT_LABEL: &str = "orch.attempt";

/// Its methods block.
pub struct Containers {
    engine: Engine,
    pub(super) node: NodeId,
    markers: PathBuf,
    pub(super) enabled: bool,
    /// Set once the engine has answered.
    pub(super) facts: SetOnce<Labels>,
    /// The markers and the engine's list, as the agent found them.
    pub(super) marked: Vec<AttemptId>,
    pub(super) listed: Vec<Listed>,
}

/// A container that is provably this node's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub id: AttemptId,
    pub epoch: Option<Epoch>,
    pub running: bool,
}

impl Containers {
    pub fn open(config: &Config, data_dir: &Path, node: NodeId) -> Result<Self, Error> {
        let markers = data_dir.join("containers");
        orch_files::private_file::make_directory(&markers).map_err(Error::file("create", &markers))?;
        let (engine, marked) = (Engine::new(config.docker_socket.clone(), FIRST_TIMEOUT), read_markers(&markers)?);
        let (enabled, facts) = (config.enable_docker, SetOnce::new());
        let mut this = Self { engine, node, markers, enabled, facts, marked, listed: Vec::new() };
        if enabled {
            match this.negotiate() {
                Ok(()) => this.listed = this.list().unwrap_or_default(),
                Err(EngineError::Unreachable(_, cause)) if cause.kind() == ErrorKind::NotFound => {}
                Err(error) => tracing::warn!("no Docker engine answers: {error}"),
            }
        }
        this.engine.patience = TIMEOUT;
        Ok(this)
    }

    pub fn engine(&self) -> Engine {
        self.engine.clone()
    }

    /// It does nothing once it has worked. After that the engine's client settles the version anew when it has to.
    pub fn negotiate(&self) -> Result<(), EngineError> {
        if !self.facts.initialized() {
            let _ = self.facts.set(self.describe_engine()?);
        }
        Ok(())
    }

    /// Containers can run without any of these but the version, so the others are left out if the engine does not tell.
    fn describe_engine(&self) -> Result<Labels, EngineError> {
        let version = self.engine.negotiate()?;
        let [info, bridge] =
            ["/info", "/networks/bridge"].map(|path| self.engine.call("GET", path, None).unwrap_or_default());
        let runtimes = info["Runtimes"].as_object().map(|all| all.keys().cloned().collect::<Vec<_>>().join(","));
        let facts = [
            ("version", Some(version.as_str())),
            ("os_type", info["OSType"].as_str()),
            ("runtimes", runtimes.as_deref()),
            ("bridge_ip", bridge["IPAM"]["Config"][0]["Gateway"].as_str()),
        ];
        Ok(facts.into_iter().filter_map(|(key, value)| Some((key.into(), value?.to_owned()))).collect())
    }

    /// A node that has containers keeps the driver while its engine is away, or they would count as misplaced.
    pub fn is_offered(&self) -> bool {
        self.enabled && (self.facts.initialized() || !self.marked.is_empty())
    }

    pub fn facts(&self) -> Labels {
        self.facts.get().cloned().unwrap_or_default()
    }

    pub fn marker(&self, id: &AttemptId) -> PathBuf {
        self.markers.join(format!("{}.{}.{}", id.alloc, id.number, id.task))
    }

    pub fn mark(&self, id: &AttemptId) -> io::Result<()> {
        let made = std::os::unix::fs::symlink(MARKER_FORMAT.to_string(), self.marker(id));
        made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
    }

    pub fn unmark(&self, id: &AttemptId) {
        let _ = fs::remove_file(self.marker(id));
    }

    /// It takes no descriptor.
    pub fn is_marked(&self, id: &AttemptId) -> bool {
        !fs::symlink_metadata(self.marker(id)).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    pub fn list(&self) -> Result<Vec<Listed>, EngineError> {
        let filters = json!({"label": [format!("{NODE_LABEL}={}", self.node)]}).to_string();
        let all = self.engine().call("GET", &format!("/containers/json?all=1&filters={}", Escaped(&filters)), None)?;
        let all = all.as_array().ok_or_else(|| EngineError::Silent(ErrorKind::UnexpectedEof.into()))?;
        Ok(all.iter().filter_map(|container| recognise(self.node, container)).collect())
    }

    pub fn remove(&self, id: &AttemptId) -> Result<(), EngineError> {
        self.engine().remove(&self.node.to_string(), &keeper_id(id)).map(|()| self.unmark(id))
    }
}

pub fn labels(node: NodeId, epoch: Epoch, id: &AttemptId) -> [(&'static str, String); 5] {
    [
        (NODE_LABEL, node.to_string()),
        (EPOCH_LABEL, epoch.to_string()),
        (ALLOC_LABEL, id.alloc.to_string()),
        (TASK_LABEL, id.task.to_string()),
        (ATTEMPT_LABEL, id.number.to_string()),
    ]
}

/// Labels alone prove nothing: an image that is made from a container hands them on. The name must fit them too.
fn recognise(node: NodeId, container: &Value) -> Option<Listed> {
    let label = |name: &str| container["Labels"][name].as_str();
    let id = AttemptId {
        alloc: label(ALLOC_LABEL)?.parse().ok()?,
        task: label(TASK_LABEL)?.into(),
        number: label(ATTEMPT_LABEL)?.parse().ok()?,
    };
    let name = Value::from(format!("/{}", container_name(&keeper_id(&id))));
    let is_own = label(NODE_LABEL)? == node.to_string() && container["Names"].as_array()?.contains(&name);
    let running = matches!(container["State"].as_str()?, "running" | "paused" | "restarting");
    is_own.then(|| Listed { id, epoch: label(EPOCH_LABEL).and_then(|epoch| epoch.parse().ok()), running })
}

fn read_markers(directory: &Path) -> Result<Vec<AttemptId>, Error> {
    let mut marked = Vec::new();
    for entry in fs::read_dir(directory).map_err(Error::file("list", directory))? {
        let path = entry.map_err(Error::file("list", directory))?.path();
        let version = fs::read_link(&path).ok().and_then(|target| target.to_str()?.parse().ok());
        if let Some(version) = version.filter(|&version| version > MARKER_FORMAT) {
            return Err(Error::NewerFormat { path, version });
        }
        marked.extend(path.file_name().and_then(|name| parse_marker(name.to_str()?)));
    }
    Ok(marked)
}

fn parse_marker(name: &str) -> Option<AttemptId> {
    let mut parts = name.splitn(3, '.');
    Some(AttemptId {
        alloc: parts.next()?.parse().ok()?,
        number: parts.next()?.parse().ok()?,
        task: parts.next()?.into(),
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use orch_model::AllocId;

    use super::*;

    const NODE: NodeId = NodeId::from_u128(1);

    fn attempt() -> AttemptId {
        AttemptId { alloc: AllocId::from_u128(7), task: "web.1".into(), number: 2 }
    }

    #[test]
    fn a_marker_keeps_its_format_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Containers::open(&Config::new(dir.path().into()), dir.path(), NODE);
        open().unwrap().mark(&attempt()).unwrap();
        let marker = dir.path().join("containers/00000000-0000-0000-0000-000000000007.2.web.1");
        assert_eq!(fs::read_link(&marker).unwrap(), Path::new("1"));
        assert_eq!(open().unwrap().marked, [attempt()]);

        fs::remove_file(&marker).unwrap();
        std::os::unix::fs::symlink("2", &marker).unwrap();
        assert!(matches!(open(), Err(Error::NewerFormat { version: 2, .. })));
    }

    #[test]
    fn a_container_is_the_nodes_only_by_its_labels_and_its_name() {
        let (epoch, name) = (Epoch::from_u128(3), format!("/{}", container_name(&keeper_id(&attempt()))));
        let seen = |node, name: &str| {
            let labels = BTreeMap::from(labels(node, epoch, &attempt()));
            recognise(NODE, &json!({"Labels": labels, "Names": [name], "State": "running"}))
        };
        assert_eq!(seen(NODE, &name), Some(Listed { id: attempt(), epoch: Some(epoch), running: true }));
        assert_eq!((seen(NODE, "/a-copy"), seen(NodeId::from_u128(2), &name)), (None, None));
    }
}
