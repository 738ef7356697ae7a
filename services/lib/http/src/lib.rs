//! HTTP and TLS for all of orch, so that every program trusts the same authorities and uses the same cryptography.
//!
//! [`agent`] makes a blocking client, for commands and downloads. [`probe`] sends one request over a connection that
//! the caller has opened, so that thousands of health checks need no thread each. [`tls`] has the TLS settings for both
//! kinds of client, and for servers.

mod probe;
pub mod tls;

use ureq::config::ConfigBuilder;
pub use ureq::http;
use ureq::typestate::AgentScope;

pub use crate::probe::probe;
use crate::tls::Trust;

/// A blocking client with these settings, which checks servers' certificates as `trust` says.
pub fn agent(config: ConfigBuilder<AgentScope>, trust: &Trust) -> ureq::Agent {
    config.tls_config(trust.agent_config()).build().new_agent()
}
