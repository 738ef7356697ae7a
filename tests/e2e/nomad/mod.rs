//! orch as Nomad's users meet it: through the stock command, and beside a real Nomad.

mod ansible;
mod command;
mod differential;
mod tasks;
mod versions;

/// A service with a port, whose copies are healthy at once.
const WEB: &str = include_str!("web.nomad.hcl");
