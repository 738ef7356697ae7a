//! The api service: Nomad's HTTP API on orch's log.

pub mod core;
