//! Reserves ports, so that no other test in this process or another uses them.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering};

/// This range is below both the ports that orch gives to tasks and Linux's ephemeral ports, so nothing else takes a
/// test server's port while that server restarts.
const PORTS: Range<u32> = 10_000..20_000;

/// Returns a free port on loopback, which stays reserved until this process exits.
pub fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(97);
    let next = |_| PORTS.start + start.wrapping_add(TRIED.fetch_add(1, Ordering::Relaxed)) % (PORTS.end - PORTS.start);
    PORTS.map(next).map(|port| port as u16).find(|&port| reserve(port).is_ok()).expect("every test port is taken")
}

/// Returns a free port, and also reserves the port `offset` above it.
pub fn free_port_pair(offset: u16) -> u16 {
    let mut lower = PORTS.start as u16..PORTS.end as u16 - offset;
    lower
        .find(|&port| reserve(port).is_ok() && reserve(port + offset).is_ok())
        .expect("every pair of test ports is taken")
}

/// Reserves a port by binding an abstract Unix socket named after it. Such a name is exclusive, leaves no file, and is
/// released when the process exits.
fn reserve(port: u16) -> std::io::Result<()> {
    let reservation = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("orch-test-port-{port}"))?)?;
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    std::mem::forget(reservation);
    Ok(())
}
