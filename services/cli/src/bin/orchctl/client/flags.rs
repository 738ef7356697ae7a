//! The global flags that say which cluster to use and how to authenticate to it.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use orch_http::tls::Trust;
use ureq::Agent;
use ureq::http::{HeaderMap, HeaderValue, Uri};

use super::route::percent_encode;
use super::{CONNECT_TIMEOUT, Client, TIMEOUT};
use crate::time_arg;

const DEFAULT_ADDRESS: &str = "127.0.0.1:4646";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The API's address [default: $NOMAD_ADDR, or 127.0.0.1:4646]
    #[arg(long, global = true, env = "ORCH_ADDR", value_name = "URL")]
    address: Option<String>,
    /// An ACL token's secret. Other users of this host can see a flag, so prefer the variable [default: $NOMAD_TOKEN]
    #[arg(long, global = true, env = "ORCH_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The CA certificate that signed the API's certificate [default: $NOMAD_CACERT, or the system's]
    #[arg(long, global = true, env = "ORCH_CACERT", value_name = "FILE")]
    ca_cert: Option<String>,
    /// The namespace, or * for all namespaces [default: $NOMAD_NAMESPACE, or default]
    #[arg(long, global = true, env = "ORCH_NAMESPACE")]
    namespace: Option<String>,
    /// Read the cluster as it was at a log index or at a time, such as "10m ago"
    #[arg(long, global = true, value_name = "INDEX|TIME", value_parser = time_arg::parse_index_or_time)]
    pub at: Option<String>,
}

impl ClusterFlags {
    /// The namespace that the user chose, if any.
    pub fn namespace(&self) -> Option<String> {
        flag_or_env(self.namespace.as_deref(), "NOMAD_NAMESPACE")
    }

    pub fn client(&self) -> Result<Client> {
        let address = flag_or_env(self.address.as_deref(), "NOMAD_ADDR");
        let BaseUrl { url, is_loopback } = BaseUrl::parse(address.as_deref().unwrap_or(DEFAULT_ADDRESS))?;
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_write(Some(TIMEOUT))
            .user_agent(concat!("orchctl/", env!("CARGO_PKG_VERSION")));
        if is_loopback {
            config = config.proxy(None);
        }
        let identity_headers = self.identity_headers()?;
        let ca_file = flag_or_env(self.ca_cert.as_deref(), "NOMAD_CACERT");
        let trust = if url.starts_with("https://") {
            Trust::from_ca_file(ca_file).context("check --ca-cert, ORCH_CACERT and NOMAD_CACERT")?
        } else {
            Trust::nobody()
        };
        Ok(Client {
            agent: orch_http::agent(config, &trust),
            base_url: url,
            identity_headers,
            trust,
            namespace: self.namespace(),
            at: self.at.clone(),
            resolved_at: Arc::default(),
        })
    }

    fn identity_headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        if let Some(token) = flag_or_env(self.token.as_deref(), "NOMAD_TOKEN") {
            let mut token =
                HeaderValue::try_from(token.trim()).context("the token has characters that no token has")?;
            token.set_sensitive(true);
            headers.insert("x-nomad-token", token);
        }
        if let Some(user) = flag_or_env(None, "USER") {
            headers.insert("x-orch-user", HeaderValue::try_from(percent_encode(&user))?);
        }
        Ok(headers)
    }
}

/// An empty value counts as not set.
fn flag_or_env(flag: Option<&str>, variable: &str) -> Option<String> {
    [flag.map(str::to_owned), std::env::var(variable).ok()].into_iter().flatten().find(|value| !value.is_empty())
}

/// The URL that routes are appended to.
struct BaseUrl {
    url: String,
    is_loopback: bool,
}

impl BaseUrl {
    fn parse(address: &str) -> Result<Self> {
        let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
        let is_usable = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none();
        let uri = url.parse().ok().filter(is_usable);
        let Some(host) = uri.as_ref().and_then(Uri::host) else {
            bail!("cannot use the address {address:?}; give it as HOST:PORT, http://HOST:PORT or https://HOST:PORT");
        };
        let is_loopback =
            host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        Ok(Self { url: url.trim_end_matches('/').to_owned(), is_loopback })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_with_or_without_a_scheme() {
        for (address, url, is_loopback) in [
            ("127.0.0.2:1", "http://127.0.0.2:1", true),
            ("http://[::1]:1/", "http://[::1]:1", true),
            ("http://orch.example/api", "http://orch.example/api", false),
        ] {
            let parsed = BaseUrl::parse(address).unwrap();
            assert_eq!((parsed.url.as_str(), parsed.is_loopback), (url, is_loopback));
        }
        assert!(BaseUrl::parse("unix:///run/orch").is_err() && BaseUrl::parse("a b").is_err());
    }
}
