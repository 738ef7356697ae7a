//! `orchd health`: checks a service on this host, for container images that have no HTTP client.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use orch_http::tls::Trust;
use ureq::Agent;

/// Longer than a service's own timeout for the log, so that its error message arrives first.
const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_RESPONSE_BYTES: u64 = 4_096;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The address that the service listens on.
    #[arg(
        long,
        env = "ORCH_HTTP",
        default_value = "127.0.0.1:4646",
        value_parser = crate::flag_values::address,
        value_name = "ADDR"
    )]
    http: SocketAddr,
    /// Uses HTTPS, and trusts the certificate authorities in this PEM file.
    #[arg(long, alias = "ca-cert", env = "ORCH_CACERT", value_name = "FILE")]
    cacert: Option<String>,
}

pub fn run(Flags { mut http, cacert }: Flags) -> Result<()> {
    if http.ip().is_unspecified() {
        http.set_ip(if http.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let config = Agent::config_builder().proxy(None).http_status_as_error(false).max_redirects(0);
    let (scheme, trust) = match cacert {
        Some(file) => ("https", Trust::from_ca_file(Some(file)).context("check --cacert and ORCH_CACERT")?),
        None => ("http", Trust::nobody()),
    };
    let agent = orch_http::agent(config.timeout_global(Some(TIMEOUT)), &trust);
    let result = agent.get(format!("{scheme}://{http}/v1/agent/health")).call();
    let mut response = result.with_context(|| format!("no service answers at {scheme}://{http}"))?;
    let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).lossy_utf8(true).read_to_string()?;
    ensure!(response.status().is_success(), "the service is unhealthy: {}", body.trim());
    Ok(())
}
