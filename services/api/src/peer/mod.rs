//! Identifies the other end of a connection. On loopback the kernel knows the socket's owner, so a task cannot pose as
//! a user.

mod cgroups;
mod socket;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use self::cgroups::Cgroups;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Peer {
    /// A client on another host, or any client if this host cannot look up sockets.
    Address(IpAddr),
    /// A process on this host that is not an isolated task, by its uid.
    User(u32),
    /// An `exec` task or one of orch's containers on this host, by its cgroup.
    Isolated(u64),
    /// The socket was gone before it could be looked up, which a task can cause on purpose.
    Unknown,
}

/// The identity that per-client limits are counted against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Client {
    TokenAccessor(u128),
    Peer(Peer),
}

impl Peer {
    pub fn may_be_isolated(self) -> bool {
        matches!(self, Self::Isolated(_) | Self::Unknown)
    }
}

/// Identifies peers. On a host that cannot look up a socket's cgroup, every peer is identified by its address.
#[derive(Clone, Default)]
pub struct Peers(Option<Arc<Cgroups>>);

impl Peers {
    /// Checks that socket look-ups work, on a connection to itself. The error says what the host lacks.
    pub fn of_this_host() -> Result<Self, String> {
        let cgroups = Cgroups::find().ok_or("the host's unified cgroup hierarchy is not mounted here")?;
        let self_test = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let client = TcpStream::connect(listener.local_addr()?)?;
            socket::find(client.local_addr()?, client.peer_addr()?)
        };
        self_test().map_err(|error| format!("the kernel does not tell a socket's cgroup: {error}"))?;
        Ok(Self(Some(Arc::new(cgroups))))
    }

    /// Identifies the peer at `remote` of a connection whose local address is `local`.
    pub async fn identify(&self, local: SocketAddr, remote: SocketAddr) -> Peer {
        let Some(cgroups) = self.0.as_ref().filter(|_| local.ip().to_canonical().is_loopback()) else {
            return Peer::Address(remote.ip().to_canonical());
        };
        match socket::find(remote, local) {
            Ok(socket) if cgroups.is_isolated(socket.cgroup).await => Peer::Isolated(socket.cgroup),
            Ok(socket) => Peer::User(socket.uid),
            Err(_) => Peer::Unknown,
        }
    }
}
