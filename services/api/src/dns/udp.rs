//! A UDP socket that replies from the address that each query was sent to.
//!
//! A socket bound to all addresses would otherwise reply from the address that the route prefers, and the client would
//! discard that reply.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use nix::libc::{in_pktinfo, in6_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt, sockopt,
};
use tokio::io::Interest;
use tokio::net::UdpSocket;

const QUERY_BYTES: usize = 4_096;

pub struct Socket(UdpSocket);

/// Who sent a datagram, and to which of this host's addresses.
pub struct Sender {
    peer: SockaddrStorage,
    destination: Option<LocalAddress>,
}

enum LocalAddress {
    V4(in_pktinfo),
    V6(in6_pktinfo),
}

impl Socket {
    pub async fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(address).await?;
        match address {
            SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?,
            SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?,
        }
        Ok(Self(socket))
    }

    pub async fn receive(&self) -> io::Result<(Vec<u8>, Sender)> {
        let mut query = vec![0; QUERY_BYTES];
        let mut control = nix::cmsg_space!(in6_pktinfo);
        let receive = || {
            let buffers = &mut [IoSliceMut::new(&mut query)];
            let message = recvmsg(self.0.as_raw_fd(), buffers, Some(&mut control), MsgFlags::empty())?;
            // The interface index is cleared, so that the reply follows the routing table.
            let destination = message.cmsgs()?.find_map(|control_message| match control_message {
                ControlMessageOwned::Ipv4PacketInfo(info) => {
                    Some(LocalAddress::V4(in_pktinfo { ipi_ifindex: 0, ..info }))
                }
                ControlMessageOwned::Ipv6PacketInfo(info) => {
                    Some(LocalAddress::V6(in6_pktinfo { ipi6_ifindex: 0, ..info }))
                }
                _ => None,
            });
            Ok((message.bytes, Sender { peer: message.address.ok_or(io::ErrorKind::InvalidData)?, destination }))
        };
        let (length, sender) = self.0.async_io(Interest::READABLE, receive).await?;
        query.truncate(length);
        Ok((query, sender))
    }

    pub async fn reply(&self, reply: &[u8], to: &Sender) -> io::Result<()> {
        let send = || {
            let from = to.destination.as_ref().map(|local| match local {
                LocalAddress::V4(info) => ControlMessage::Ipv4PacketInfo(info),
                LocalAddress::V6(info) => ControlMessage::Ipv6PacketInfo(info),
            });
            Ok(sendmsg(self.0.as_raw_fd(), &[IoSlice::new(reply)], from.as_slice(), MsgFlags::empty(), Some(&to.peer))?)
        };
        self.0.async_io(Interest::WRITABLE, send).await.map(drop)
    }
}
