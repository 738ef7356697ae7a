//! What the node knows about its containers without a keeper's help: the engine's list, and its own markers.
//!
//! A *marker* is a symbolic link, `containers/ALLOC.NUMBER.TASK`, whose target is a format version. It is created
//! before a keeper may create the container, and removed once the engine has said that the container is gone. So the
//! agent knows which attempts may still have a container, even while the engine is unreachable.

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
/// The timeout of requests to the engine while the agent starts, which they delay.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout of all later requests.
const TIMEOUT: Duration = Duration::from_secs(120);

const EPOCH_LABEL: &str = "orch.epoch";
pub const ALLOC_LABEL: &str = "orch.alloc";
const TASK_LABEL: &str = "orch.task";
const ATTEMPT_LABEL: &str = "orch.attempt";

/// The engine and the markers. Its methods block, except the async one.
pub struct Containers {
    engine: Engine,
    node: NodeId,
    markers: PathBuf,
    /// False with `--disable-docker`.
    pub is_enabled: bool,
    /// The driver's node attributes. They are set once the engine has responded.
    attributes: SetOnce<Labels>,
    /// The attempts that had a marker when the agent started.
    pub marked_at_open: Vec<AttemptId>,
    /// The engine's list when the agent started.
    pub listed_at_open: Vec<ListedContainer>,
}

/// A container that is provably this node's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedContainer {
    pub id: AttemptId,
    pub epoch: Option<Epoch>,
    pub running: bool,
}

impl Containers {
    pub fn open(config: &Config, data_dir: &Path, node: NodeId) -> Result<Self, Error> {
        let markers = data_dir.join("containers");
        orch_files::private_file::make_directory(&markers).map_err(Error::file("create", &markers))?;
        let mut containers = Self {
            engine: Engine::new(config.docker_socket.clone(), STARTUP_TIMEOUT),
            node,
            is_enabled: config.enable_docker,
            attributes: SetOnce::new(),
            marked_at_open: read_markers(&markers)?,
            listed_at_open: Vec::new(),
            markers,
        };
        if containers.is_enabled {
            match containers.negotiate() {
                Ok(()) => containers.listed_at_open = containers.list().unwrap_or_default(),
                Err(EngineError::Unreachable(_, cause)) if cause.kind() == ErrorKind::NotFound => {}
                Err(error) => tracing::warn!("no Docker engine answers: {error}"),
            }
        }
        containers.engine.timeout = TIMEOUT;
        Ok(containers)
    }

    pub fn engine(&self) -> Engine {
        self.engine.clone()
    }

    /// Negotiates the API version and reads the engine's attributes. It does nothing after its first success, since the
    /// client then renegotiates by itself when it has to.
    pub fn negotiate(&self) -> Result<(), EngineError> {
        if !self.attributes.initialized() {
            let _ = self.attributes.set(self.describe_engine()?);
        }
        Ok(())
    }

    /// Reads the driver's node attributes from the engine. Only the version is required, and any other attribute is
    /// left out if the engine does not give it.
    fn describe_engine(&self) -> Result<Labels, EngineError> {
        let version = self.engine.negotiate()?;
        let [info, bridge] =
            ["/info", "/networks/bridge"].map(|path| self.engine.call("GET", path, None).unwrap_or_default());
        let runtimes = info["Runtimes"].as_object().map(|all| all.keys().cloned().collect::<Vec<_>>().join(","));
        let attributes = [
            ("version", Some(version.as_str())),
            ("os_type", info["OSType"].as_str()),
            ("runtimes", runtimes.as_deref()),
            ("bridge_ip", bridge["IPAM"]["Config"][0]["Gateway"].as_str()),
        ];
        Ok(attributes.into_iter().filter_map(|(key, value)| Some((key.into(), value?.to_owned()))).collect())
    }

    /// `None` if the node does not offer the driver. A node that has containers keeps offering it while the engine is
    /// unreachable, or the scheduler would move their allocs away.
    pub fn fingerprint(&self) -> Option<Labels> {
        let is_offered = self.is_enabled && (self.attributes.initialized() || !self.marked_at_open.is_empty());
        is_offered.then(|| self.attributes.get().cloned().unwrap_or_default())
    }

    /// Returns the driver's attributes once the engine has responded, which it may have already.
    pub async fn wait_for_engine(&self) -> Labels {
        self.attributes.wait().await.clone()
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

    /// Whether the attempt has a marker. An error counts as yes. This opens no file, so it works even when the agent
    /// has run out of file descriptors.
    pub fn is_marked(&self, id: &AttemptId) -> bool {
        !fs::symlink_metadata(self.marker(id)).is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    pub fn list(&self) -> Result<Vec<ListedContainer>, EngineError> {
        let filters = json!({"label": [format!("{NODE_LABEL}={}", self.node)]}).to_string();
        let all = self.engine().call("GET", &format!("/containers/json?all=1&filters={}", Escaped(&filters)), None)?;
        let all = all.as_array().ok_or_else(|| EngineError::Silent(ErrorKind::UnexpectedEof.into()))?;
        Ok(all.iter().filter_map(|container| parse_own_container(self.node, container)).collect())
    }

    pub fn remove(&self, id: &AttemptId) -> Result<(), EngineError> {
        self.engine().remove(&self.node.to_string(), &keeper_id(id)).map(|()| self.unmark(id))
    }
}

/// The labels of an attempt's container, by which the node recognises it.
pub fn labels(node: NodeId, epoch: Epoch, id: &AttemptId) -> [(&'static str, String); 5] {
    [
        (NODE_LABEL, node.to_string()),
        (EPOCH_LABEL, epoch.to_string()),
        (ALLOC_LABEL, id.alloc.to_string()),
        (TASK_LABEL, id.task.to_string()),
        (ATTEMPT_LABEL, id.number.to_string()),
    ]
}

/// Parses an entry of the engine's list, if it is this node's. Labels alone prove nothing, since an image that is
/// committed from a container inherits them. The name must match too.
fn parse_own_container(node: NodeId, container: &Value) -> Option<ListedContainer> {
    let label = |name: &str| container["Labels"][name].as_str();
    let id = AttemptId {
        alloc: label(ALLOC_LABEL)?.parse().ok()?,
        task: label(TASK_LABEL)?.into(),
        number: label(ATTEMPT_LABEL)?.parse().ok()?,
    };
    let name = Value::from(format!("/{}", container_name(&keeper_id(&id))));
    let is_own = label(NODE_LABEL)? == node.to_string() && container["Names"].as_array()?.contains(&name);
    let running = matches!(container["State"].as_str()?, "running" | "paused" | "restarting");
    is_own.then(|| ListedContainer { id, epoch: label(EPOCH_LABEL).and_then(|epoch| epoch.parse().ok()), running })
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
        assert_eq!(open().unwrap().marked_at_open, [attempt()]);

        fs::remove_file(&marker).unwrap();
        std::os::unix::fs::symlink("2", &marker).unwrap();
        assert!(matches!(open(), Err(Error::NewerFormat { version: 2, .. })));
    }

    #[test]
    fn a_container_belongs_to_the_node_only_if_its_labels_and_name_match() {
        let epoch = Epoch::from_u128(3);
        let name = format!("/{}", container_name(&keeper_id(&attempt())));
        let seen = |node, name: &str| {
            let labels = BTreeMap::from(labels(node, epoch, &attempt()));
            parse_own_container(NODE, &json!({"Labels": labels, "Names": [name], "State": "running"}))
        };
        assert_eq!(seen(NODE, &name), Some(ListedContainer { id: attempt(), epoch: Some(epoch), running: true }));
        assert_eq!((seen(NODE, "/a-copy"), seen(NodeId::from_u128(2), &name)), (None, None));
    }
}
