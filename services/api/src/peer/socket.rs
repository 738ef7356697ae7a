//! Asks the kernel about one TCP socket on loopback, as `ss` does. This needs no privilege. See sock_diag(7).

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const TCP: u8 = 6;
const LOOPBACK_INTERFACE: u32 = 1;
const INET_DIAG_CGROUP_ID: u16 = 21;

/// The sizes of `nlmsghdr`, `inet_diag_req_v2` and `inet_diag_msg`, and two offsets in `inet_diag_msg`.
const HEADER_BYTES: usize = 16;
const REQUEST_BYTES: usize = 56;
const MESSAGE_BYTES: usize = 72;
const REMOTE_PORT_AT: usize = 6;
const UID_AT: usize = 64;

/// The user and cgroup of the process that created a socket, at the time it did so.
#[derive(Debug, PartialEq, Eq)]
pub struct Socket {
    pub uid: u32,
    /// The cgroup in the unified hierarchy, as the inode of its directory.
    pub cgroup: u64,
}

/// Looks up the socket at `local` that is connected to `remote`. The kernel replies at once, so this does not block.
pub fn find(local: SocketAddr, remote: SocketAddr) -> io::Result<Socket> {
    let family = AddressFamily::NETLINK;
    let protocol = Some(netlink::SOCK_DIAG);
    let kernel = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&kernel, &request(local, remote), SendFlags::empty())?;
    let mut reply = [0; 1024];
    let (length, _) = rustix::net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;
    parse_reply(&reply[..length], remote.port()).ok_or_else(|| ErrorKind::NotFound.into())
}

fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    let octets = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let family = if local.ip().to_canonical().is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let no_sequence_or_port = [0; 8];
    let any_state = [0xff; 4];
    let no_cookie = [0xff; 8];
    [
        &((HEADER_BYTES + REQUEST_BYTES) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &no_sequence_or_port,
        &[family.as_raw() as u8, TCP, 0, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &octets(local),
        &octets(remote),
        &LOOPBACK_INTERFACE.to_ne_bytes(),
        &no_cookie,
    ]
    .concat()
}

fn parse_reply(reply: &[u8], remote_port: u16) -> Option<Socket> {
    fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
        bytes.get(offset..)?.first_chunk().copied()
    }
    let message = reply.get(HEADER_BYTES..)?;
    // If no such socket is connected, the kernel returns one that listens on the port instead.
    if u16::from_ne_bytes(at(reply, 4)?) != SOCK_DIAG_BY_FAMILY
        || u16::from_be_bytes(at(message, REMOTE_PORT_AT)?) != remote_port
    {
        return None;
    }
    // Each attribute starts with its length and its type. A closed socket has no attributes.
    let mut attributes = message.get(MESSAGE_BYTES..)?;
    while u16::from_ne_bytes(at(attributes, 2)?) != INET_DIAG_CGROUP_ID {
        let length = usize::from(u16::from_ne_bytes(at(attributes, 0)?));
        attributes = attributes.get(length.max(4).next_multiple_of(4)..)?;
    }
    Some(Socket { uid: u32::from_ne_bytes(at(message, UID_AT)?), cgroup: u64::from_ne_bytes(at(attributes, 4)?) })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_a_socket_that_is_connected_there_is_found() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let local = client.local_addr().unwrap();
        let remote = client.peer_addr().unwrap();
        assert_eq!(find(local, remote).unwrap().uid, rustix::process::geteuid().as_raw());
        assert!(find(remote, ([127, 0, 0, 1], 1).into()).is_err());
        rustix::net::sockopt::set_socket_linger(&client, Some(Default::default())).unwrap();
        drop(client);
        orch_harness::until("the socket to go", || find(local, remote).err());
    }
}
