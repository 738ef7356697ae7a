//! The allocs' own networks. `docs/jobs/networks.md` describes them.
//!
//! The directory `networks/ALLOC` is made before any other part of a network, and removed after all of them, so it lists
//! what may be on the host. In it, `namespace` is a mount that keeps the namespace alive, and `address` is a symbolic
//! link whose target is a format version and the alloc's address.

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
use orch_node_core::Start;
use rustix::mount::UnmountFlags;
use rustix::thread::{CapabilitySet, LinkNameSpaceType};

pub use self::addresses::{HostNetwork, Subnet, host_addresses};
use self::link::Link;
pub use self::manager::{NetworkManager, PauseContainers};
use super::directories::{allow, ids, make, read_mark};
use crate::{Config, Error};

const FORMAT: u32 = 1;
/// `NSFS_MAGIC`
const NAMESPACE_FILE_SYSTEM: u32 = 0x6e73_6673;
const DOOR_PREFIX: &str = "door.";

/// Its methods block. Those that change one network must not run side by side.
#[derive(Debug, Clone)]
pub struct Networks {
    node: NodeId,
    directory: PathBuf,
    subnet: Subnet,
}

/// Says in the node's description which modes work here, and which host networks it has. It changes nothing.
pub fn offer(config: &Config, info: &mut NodeInfo) -> Result<(), Error> {
    let needed = CapabilitySet::SYS_ADMIN | CapabilitySet::NET_ADMIN;
    let may = rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed));
    let has = |tools: &[&str]| tools.iter().all(|name| tool::find(name).is_ok());
    if may && has(&["ip", "nsenter", "timeout", "unshare"]) {
        info.offer_network(NetworkMode::None);
        if config.enable_bridge && has(&firewall::TOOLS) {
            info.offer_network(NetworkMode::Bridge);
        }
    }
    for (name, network) in &config.host_networks {
        let failed = |error| Error::Config(format!("the host network {name:?} is of no use: {error}"));
        info.offer_host_network(name, network.own_address().map_err(failed)?);
    }
    Ok(())
}

impl Networks {
    pub fn open(data_dir: &Path, node: NodeId, subnet: Subnet) -> Result<Self, Error> {
        let directory = data_dir.join("networks");
        make(&directory, 0o700).map_err(Error::file("create", &directory))?;
        Ok(Self { node, directory, subnet })
    }

    pub fn list(&self) -> Result<BTreeMap<AllocId, Option<Ipv4Addr>>, Error> {
        ids(&self.directory)?.into_iter().map(|alloc| Ok((alloc, self.address(alloc)?))).collect()
    }

    fn part(&self, alloc: AllocId, name: &str) -> PathBuf {
        self.directory.join(alloc.to_string()).join(name)
    }

    fn address(&self, alloc: AllocId) -> Result<Option<Ipv4Addr>, Error> {
        Ok(read_mark(self.part(alloc, "address"))?.parse().ok())
    }

    /// What names a link or a rule as this node's, and as this alloc's.
    fn label(&self, alloc: AllocId) -> String {
        format!("orch_{}_{alloc}", self.node)
    }

    /// `None` for an alloc that shares the host's.
    pub fn namespace(&self, start: &Start) -> Option<PathBuf> {
        (start.group().network.mode != NetworkMode::Host).then(|| self.part(start.attempt.alloc, "namespace"))
    }

    /// Makes what is missing of the alloc's network, and disturbs nothing that is in order.
    pub fn wire(&self, start: &Start) -> io::Result<Option<Ipv4Addr>> {
        let (alloc, mode) = (start.attempt.alloc, start.group().network.mode);
        make(&self.part(alloc, ""), 0o700)?;
        let Some(namespace) = self.namespace(start) else { return Ok(None) };
        if !is_namespace(&namespace) {
            // The scheduler has checked this, but the agent may have been restarted with other flags.
            if !start.node().has_network(mode) {
                return Err(io::Error::other(format!("this node no longer offers the network mode {mode}")));
            }
            File::create(&namespace)?;
            let mut target = std::ffi::OsString::from("--net=");
            target.push(&namespace);
            tool::run("unshare", &[target, "true".into()], "")?;
        }
        inside(&namespace, || {
            // As in any container, a task needs no privilege for a low port of its own.
            fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
            tool::ip("link set lo up")
        })?;
        (mode == NetworkMode::Bridge).then(|| self.connect(start, &namespace)).transpose()
    }

    fn connect(&self, start: &Start, namespace: &Path) -> io::Result<Ipv4Addr> {
        let alloc = start.attempt.alloc;
        let (link, record) = (Link::new(alloc, self.label(alloc)), self.part(alloc, "address"));
        let forwards = firewall::forwards(start)?;
        let address = match self.address(alloc).map_err(io::Error::other)? {
            Some(address) if link.is_present()? => address,
            earlier => {
                if earlier.is_some() {
                    firewall::replace(&link.label, &[])?;
                }
                allow(ErrorKind::NotFound, fs::remove_file(&record))?;
                let address = link.create(namespace, self.subnet, earlier)?;
                symlink(format!("{FORMAT}.{address}"), &record)?;
                address
            }
        };
        link.let_pass(forwards.iter().any(|forward| forward.host.ip().is_loopback()))?;
        firewall::replace(&link.label, &firewall::rules(&link.name, address, self.subnet, &forwards))?;
        Ok(address)
    }

    /// Removes all of the alloc's network but its doors, which must be gone already.
    pub fn unwire(&self, alloc: AllocId) -> io::Result<()> {
        // A network without an address has no rules. Its link, if it has one, goes with its namespace.
        if self.part(alloc, "address").symlink_metadata().is_ok() {
            let link = Link::new(alloc, self.label(alloc));
            firewall::replace(&link.label, &[])?;
            link.remove()?;
        }
        match rustix::mount::unmount(self.part(alloc, "namespace"), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Err(error) if is_namespace(&self.part(alloc, "namespace")) => Err(error.into()),
            _ => allow(ErrorKind::NotFound, fs::remove_dir_all(self.part(alloc, ""))),
        }
    }

    /// Notes that a task may have a container which leads into the network.
    pub fn mark_door(&self, alloc: AllocId, task: &str) -> io::Result<()> {
        allow(ErrorKind::AlreadyExists, symlink(FORMAT.to_string(), self.part(alloc, &format!("{DOOR_PREFIX}{task}"))))
    }

    /// The tasks that may have one.
    pub fn doors(&self, alloc: AllocId) -> io::Result<Vec<Name>> {
        let mut tasks = Vec::new();
        match fs::read_dir(self.part(alloc, "")) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            entries => {
                for entry in entries? {
                    tasks.extend(entry?.file_name().to_string_lossy().strip_prefix(DOOR_PREFIX).map(Name::from));
                }
            }
        }
        Ok(tasks)
    }

    /// Keeps a task's `resolv.conf` where no task can reach it.
    pub fn store_resolver(&self, start: &Start, text: &str) -> io::Result<PathBuf> {
        use std::os::unix::fs::PermissionsExt;
        let path = self.part(start.attempt.alloc, &format!("resolv.{}", start.attempt.task));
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

/// Does `work` on a thread that is in the namespace, as are the programs that it runs.
fn inside<T: Send>(namespace: &Path, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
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
        let (dir, alloc) = (tempfile::tempdir().unwrap(), AllocId::from_u128(7));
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
