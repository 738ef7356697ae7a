//! A UDP socket that replies from the address at which it was asked.
//!
//! A socket on all addresses would otherwise reply from the one that its route prefers, and the asker would drop that.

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
    asked_at: Option<Local>,
}

enum Local {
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
        let (mut query, mut control) = (vec![0; QUERY_BYTES], nix::cmsg_space!(in6_pktinfo));
        let receive = || {
            let buffers = &mut [IoSliceMut::new(&mut query)];
            let message = recvmsg(self.0.as_raw_fd(), buffers, Some(&mut control), MsgFlags::empty())?;
            // With no interface named, the reply takes the usual route.
            let asked_at = message.cmsgs()?.find_map(|note| match note {
                ControlMessageOwned::Ipv4PacketInfo(info) => Some(Local::V4(in_pktinfo { ipi_ifindex: 0, ..info })),
                ControlMessageOwned::Ipv6PacketInfo(info) => Some(Local::V6(in6_pktinfo { ipi6_ifindex: 0, ..info })),
                _ => None,
            });
            Ok((message.bytes, Sender { peer: message.address.ok_or(io::ErrorKind::InvalidData)?, asked_at }))
        };
        let (length, sender) = self.0.async_io(Interest::READABLE, receive).await?;
        query.truncate(length);
        Ok((query, sender))
    }

    pub async fn reply(&self, reply: &[u8], to: &Sender) -> io::Result<()> {
        let send = || {
            let from = to.asked_at.as_ref().map(|local| match local {
                Local::V4(info) => ControlMessage::Ipv4PacketInfo(info),
                Local::V6(info) => ControlMessage::Ipv6PacketInfo(info),
            });
            Ok(sendmsg(self.0.as_raw_fd(), &[IoSlice::new(reply)], from.as_slice(), MsgFlags::empty(), Some(&to.peer))?)
        };
        self.0.async_io(Interest::WRITABLE, send).await.map(drop)
    }
}
