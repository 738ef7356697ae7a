//! Who is at the other end of a connection. On loopback the kernel can tell, so a task cannot pass for a user.

mod cgroups;
mod socket;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use self::cgroups::Cgroups;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Peer {
    Address(IpAddr),
    /// A process of this user on this host, which is no isolated task.
    User(u32),
    /// An `exec` task or a container of orch's on this host, by its cgroup.
    Isolated(u64),
    /// Its socket was gone before it could be looked at, which a task can bring about on purpose.
    Unknown,
}

/// Whose share a request uses of whatever is scarce.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Client {
    Token(u128),
    Peer(Peer),
}

impl Peer {
    pub fn may_be_isolated(self) -> bool {
        matches!(self, Self::Isolated(_) | Self::Unknown)
    }
}

/// It holds nothing on a host that cannot tell.
#[derive(Clone, Default)]
pub struct Peers(Option<Arc<Cgroups>>);

impl Peers {
    /// Tries it out on a connection of its own. It fails with what the host lacks.
    pub fn of_this_host() -> Result<Self, String> {
        let cgroups = Cgroups::find().ok_or("the host's unified cgroup hierarchy is not mounted here")?;
        let own = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            let client = TcpStream::connect(listener.local_addr()?)?;
            socket::find(client.local_addr()?, client.peer_addr()?)
        };
        own().map_err(|error| format!("the kernel does not tell a socket's cgroup: {error}"))?;
        Ok(Self(Some(Arc::new(cgroups))))
    }

    /// `own` is this side of the connection.
    pub async fn identify(&self, own: SocketAddr, other: SocketAddr) -> Peer {
        let Some(cgroups) = self.0.as_ref().filter(|_| own.ip().to_canonical().is_loopback()) else {
            return Peer::Address(other.ip().to_canonical());
        };
        match socket::find(other, own) {
            Ok(socket) if cgroups.is_isolated(socket.cgroup).await => Peer::Isolated(socket.cgroup),
            Ok(socket) => Peer::User(socket.uid),
            Err(_) => Peer::Unknown,
        }
    }
}
