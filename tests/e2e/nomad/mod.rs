//! Compatibility with Nomad: tests that use the stock `nomad` command, and comparisons with a real Nomad.

mod ansible;
mod command;
mod differential;
mod tasks;
mod versions;

/// A service job with a port, whose allocs are healthy at once.
const WEB: &str = include_str!("web.nomad.hcl");
