//! The network namespaces of allocs in the modes `bridge` and `none`. `docs/jobs/networks.md` describes them.
//!
//! The directory `networks/ALLOC` is created before any other part of a network and removed after all of them, so the
//! directories list every network that may exist on the host. In it, `namespace` is a bind mount that keeps the
//! namespace alive, and `address` is a symbolic link whose target is a format version and the alloc's address.

mod addresses;
mod firewall;
mod link;
mod manager;
pub mod resolver;
mod tool;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use orch_model::job::NetworkMode;
use orch_model::node::NodeInfo;
use orch_model::{AllocId, Name, NodeId};
use orch_node_core::AttemptSpec;
use rustix::mount::UnmountFlags;
use rustix::thread::{CapabilitySet, LinkNameSpaceType};

pub use self::addresses::{HostNetwork, Subnet, host_addresses};
use self::link::Link;
pub use self::manager::{NetworkManager, PauseContainerRemover};
use super::fs_util::{create_directory, ignore_error, list_allocs};
use super::marks::read_mark;
use crate::{Config, Error};

const FORMAT: u32 = 1;
/// `NSFS_MAGIC`
const NAMESPACE_FILE_SYSTEM: u32 = 0x6e73_6673;
/// The symlink `door.TASK` records that the task may have a pause container: the idle container through which a Docker
/// task joins the namespace. The name is part of the stored format.
const PAUSE_MARKER_PREFIX: &str = "door.";

/// The networks on this host. Its methods block, and those that change one network must not run concurrently.
#[derive(Debug, Clone)]
pub struct Networks {
    node: NodeId,
    directory: PathBuf,
    subnet: Subnet,
}

/// Adds the network modes that work here, and the host networks, to the node's description. It changes nothing on the
/// host.
pub fn offer(config: &Config, info: &mut NodeInfo) -> Result<(), Error> {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    let is_capable = rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed));
    let has_tools = |tools: &[&str]| tools.iter().all(|name| tool::find(name).is_ok());
    if is_capable && has_tools(&["ip", "nsenter", "timeout", "unshare"]) {
        info.offer_network(NetworkMode::None);
        if config.enable_bridge && has_tools(&firewall::TOOLS) {
            info.offer_network(NetworkMode::Bridge);
        }
    }
    for (name, network) in &config.host_networks {
        let failed = |error| Error::Config(format!("the host network {name:?} cannot be used: {error}"));
        info.offer_host_network(name, network.own_address().map_err(failed)?);
    }
    Ok(())
}

impl Networks {
    pub fn open(data_dir: &Path, node: NodeId, subnet: Subnet) -> Result<Self, Error> {
        let directory = data_dir.join("networks");
        create_directory(&directory, 0o700).map_err(Error::file("create", &directory))?;
        Ok(Self { node, directory, subnet })
    }

    pub fn list(&self) -> Result<BTreeMap<AllocId, Option<Ipv4Addr>>, Error> {
        list_allocs(&self.directory)?.into_iter().map(|alloc| Ok((alloc, self.address(alloc)?))).collect()
    }

    fn path(&self, alloc: AllocId, name: &str) -> PathBuf {
        self.directory.join(alloc.to_string()).join(name)
    }

    fn address(&self, alloc: AllocId) -> Result<Option<Ipv4Addr>, Error> {
        Ok(read_mark(self.path(alloc, "address"))?.parse().ok())
    }

    /// The label that marks an interface or a firewall rule as this node's and this alloc's.
    fn label(&self, alloc: AllocId) -> String {
        format!("orch_{}_{alloc}", self.node)
    }

    /// The path of the alloc's network namespace. `None` for an alloc that shares the host's network.
    pub fn namespace(&self, attempt_spec: &AttemptSpec) -> Option<PathBuf> {
        (attempt_spec.group().network.mode != NetworkMode::Host)
            .then(|| self.path(attempt_spec.attempt.alloc, "namespace"))
    }

    /// Creates what is missing of the alloc's network, and keeps the parts that exist. Returns its address, if it has
    /// one.
    pub fn set_up(&self, attempt_spec: &AttemptSpec) -> io::Result<Option<Ipv4Addr>> {
        let alloc = attempt_spec.attempt.alloc;
        let mode = attempt_spec.group().network.mode;
        create_directory(&self.path(alloc, ""), 0o700)?;
        let Some(namespace) = self.namespace(attempt_spec) else { return Ok(None) };
        if !is_namespace(&namespace) {
            // The scheduler has checked this, but the agent may have been restarted with other flags.
            if !attempt_spec.node().has_network(mode) {
                return Err(io::Error::other(format!("this node no longer offers the network mode {mode}")));
            }
            File::create(&namespace)?;
            let mut target = std::ffi::OsString::from("--net=");
            target.push(&namespace);
            tool::run("unshare", &[target, "true".into()], "")?;
        }
        in_namespace(&namespace, || {
            // As in any container, a task needs no privilege to bind a low port in its own namespace.
            fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
            tool::ip("link set lo up")
        })?;
        (mode == NetworkMode::Bridge).then(|| self.connect(attempt_spec, &namespace)).transpose()
    }

    /// Connects the namespace to the host with a veth pair and firewall rules.
    fn connect(&self, attempt_spec: &AttemptSpec, namespace: &Path) -> io::Result<Ipv4Addr> {
        let alloc = attempt_spec.attempt.alloc;
        let link = Link::new(alloc, self.label(alloc));
        let record = self.path(alloc, "address");
        let forwards = firewall::forwards(attempt_spec)?;
        let address = match self.address(alloc).map_err(io::Error::other)? {
            Some(address) if link.is_present()? => address,
            earlier => {
                if earlier.is_some() {
                    firewall::replace(&link.label, &[])?;
                }
                ignore_error(ErrorKind::NotFound, fs::remove_file(&record))?;
                let address = link.create(namespace, self.subnet, earlier)?;
                symlink(format!("{FORMAT}.{address}"), &record)?;
                address
            }
        };
        link.enable_forwarding(forwards.iter().any(|forward| forward.host.ip().is_loopback()))?;
        firewall::replace(&link.label, &firewall::rules(&link.name, address, self.subnet, &forwards))?;
        Ok(address)
    }

    /// Removes the alloc's network. Its pause containers must be gone already.
    pub fn tear_down(&self, alloc: AllocId) -> io::Result<()> {
        // A network without an address has no firewall rules. Its veth pair, if it has one, disappears with its
        // namespace.
        if self.path(alloc, "address").symlink_metadata().is_ok() {
            let link = Link::new(alloc, self.label(alloc));
            firewall::replace(&link.label, &[])?;
            link.remove()?;
        }
        match rustix::mount::unmount(self.path(alloc, "namespace"), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Err(error) if is_namespace(&self.path(alloc, "namespace")) => Err(error.into()),
            _ => ignore_error(ErrorKind::NotFound, fs::remove_dir_all(self.path(alloc, ""))),
        }
    }

    /// Records that a task may have a pause container in the network. Call it before the container is created.
    pub fn mark_pause_container(&self, alloc: AllocId, task: &str) -> io::Result<()> {
        ignore_error(
            ErrorKind::AlreadyExists,
            symlink(FORMAT.to_string(), self.path(alloc, &format!("{PAUSE_MARKER_PREFIX}{task}"))),
        )
    }

    /// The tasks that may have a pause container.
    pub fn tasks_with_pause_containers(&self, alloc: AllocId) -> io::Result<Vec<Name>> {
        let mut tasks = Vec::new();
        match fs::read_dir(self.path(alloc, "")) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            entries => {
                for entry in entries? {
                    tasks
                        .extend(entry?.file_name().to_string_lossy().strip_prefix(PAUSE_MARKER_PREFIX).map(Name::from));
                }
            }
        }
        Ok(tasks)
    }

    /// Stores a task's `resolv.conf` where no task can change it, and returns its path.
    pub fn store_resolver(&self, attempt_spec: &AttemptSpec, text: &str) -> io::Result<PathBuf> {
        use std::os::unix::fs::PermissionsExt;
        let path = self.path(attempt_spec.attempt.alloc, &format!("resolv.{}", attempt_spec.attempt.task));
        if fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
            fs::write(&path, text)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o644))?;
        }
        Ok(path)
    }
}

fn is_namespace(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|found| u32::try_from(found.f_type) == Ok(NAMESPACE_FILE_SYSTEM))
}

/// Runs `work` on a thread that has joined the namespace. Programs that it starts are in the namespace too.
fn in_namespace<T: Send>(namespace: &Path, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let namespace = File::open(namespace)?;
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            work()
        });
        thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_keeps_its_format_and_a_newer_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let alloc = AllocId::from_u128(7);
        let networks = Networks::open(dir.path(), NodeId::from_u128(1), Subnet::default()).unwrap();
        let record = dir.path().join("networks/00000000-0000-0000-0000-000000000007/address");
        fs::create_dir(record.parent().unwrap()).unwrap();
        assert_eq!(networks.list().unwrap(), [(alloc, None)].into());

        symlink("1.172.26.64.9", &record).unwrap();
        assert_eq!(networks.list().unwrap(), [(alloc, Some([172, 26, 64, 9].into()))].into());
        fs::remove_file(&record).unwrap();
        symlink("2.other", &record).unwrap();
        assert!(matches!(networks.list(), Err(Error::NewerFormat { version: 2, .. })));
    }
}
