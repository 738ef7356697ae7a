//! The flags and listeners for the Consul-compatible HTTP API and for DNS.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, ensure};
use clap::Args;
use orch_api::Discovery;
use orch_api::dns::{Dns, Settings};
use orch_api::listener::Listener;
use orch_model::secret::Secret;
use tokio::net::TcpListener;

use crate::access::Access;
use crate::flag_values::address;

#[derive(Debug, Args)]
#[command(next_help_heading = "Service discovery")]
#[group(skip)]
pub struct Flags {
    /// Also serves the read-only parts of Consul's catalog, health and KV API at this address, with the API's tokens
    /// and TLS.
    #[arg(long, env = "ORCH_CONSUL_HTTP", value_parser = address, value_name = "ADDR")]
    consul_http: Option<SocketAddr>,
    /// Also answers DNS queries for NAME.service.consul at this address, over UDP and TCP.
    #[arg(long, env = "ORCH_DNS", value_parser = address, value_name = "ADDR")]
    dns: Option<SocketAddr>,
    /// The DNS servers to forward other names to, separated by commas. Without one, queries for other names are
    /// refused.
    #[arg(long, env = "ORCH_DNS_UPSTREAM", value_delimiter = ',', value_parser = upstream, value_name = "IP[:PORT]")]
    dns_upstream: Vec<SocketAddr>,
    /// The ACL token whose rights apply to DNS queries. Prefer the variable to the flag. [default: the anonymous
    /// policy]
    #[arg(long, env = "ORCH_DNS_TOKEN", hide_env_values = true, value_parser = secret, value_name = "SECRET")]
    dns_token: Option<Secret>,
}

impl Flags {
    pub async fn listen(&self, access: &Access) -> anyhow::Result<Discovery> {
        let advice = |address, flag| format!("cannot listen on {address}; choose another address with --{flag}");
        let mut discovery = Discovery::default();
        if let Some(address) = self.consul_http {
            access.check_exposure(address, "read the catalog and Consul's keys")?;
            let tcp = TcpListener::bind(address).await.with_context(|| advice(address, "consul-http"))?;
            let listener = discovery.consul.insert(Listener::new(tcp, access.tls()?));
            tracing::info!("Consul's API is at {}", listener.url()?);
        }
        if let Some(address) = self.dns {
            access.check_exposure(address, "look up every service and node")?;
            ensure!(
                !self.dns_upstream.contains(&address),
                "--dns-upstream names this very listener; name another server"
            );
            let settings = Settings { upstreams: self.dns_upstream.clone(), token: self.dns_token.clone() };
            let dns = Dns::bind(address, settings).await.with_context(|| advice(address, "dns"))?;
            tracing::info!("DNS is at {}", discovery.dns.insert(dns).address()?);
        } else {
            ensure!(
                self.dns_upstream.is_empty() && self.dns_token.is_none(),
                "--dns-upstream and --dns-token need --dns"
            );
        }
        Ok(discovery)
    }
}

fn upstream(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map(|ip: IpAddr| SocketAddr::new(ip, 53)).or_else(|_| address(text))
}

fn secret(text: &str) -> Result<Secret, std::convert::Infallible> {
    Ok(Secret::new(text.trim()))
}
