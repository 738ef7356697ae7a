//! Reserves ranges of dynamic ports, so that no other test's node in this process or another uses them.

use std::fmt;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// This range is above the harness's ports, and below Linux's ephemeral ports.
const PORTS: Range<u16> = 20_000..32_000;
const SIZE: u16 = 20;

pub struct PortRange {
    first: u16,
    /// An abstract Unix socket named after the range. The name is exclusive, leaves no file, and is released when the
    /// process exits.
    _reservation: UnixDatagram,
}

impl PortRange {
    pub fn reserve() -> Self {
        PORTS.step_by(SIZE.into()).find_map(|first| Self::starting_at(first).ok()).expect("every range is taken")
    }

    fn starting_at(first: u16) -> std::io::Result<Self> {
        let name = SocketAddr::from_abstract_name(format!("orch-test-ports-{first}"))?;
        let reservation = UnixDatagram::bind_addr(&name)?;
        (first..first + SIZE).try_for_each(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(drop))?;
        Ok(Self { first, _reservation: reservation })
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.first + SIZE - 1)
    }
}
