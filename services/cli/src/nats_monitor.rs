//! A client for a NATS server's monitoring endpoint, which `--nats-monitor` names.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use orch_http::tls::Trust;
use orch_log::jetstream::Monitor;
use ureq::Agent;
use ureq::http::Uri;

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct HttpMonitor {
    agent: Agent,
    url: Uri,
}

impl HttpMonitor {
    /// For HTTPS, the client trusts the authorities in `ca_file`, or else the system's.
    pub fn new(url: Uri, ca_file: Option<&Path>) -> Result<Self> {
        let config = Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(TIMEOUT));
        // Connections are not reused. A pooled one would fail the first request after NATS restarts, when its settings
        // may have changed.
        let config = config.max_idle_connections(0);
        let trust = if url.scheme_str() == Some("http") { Trust::nobody() } else { Trust::from_ca_file(ca_file)? };
        Ok(Self { agent: orch_http::agent(config, &trust), url })
    }
}

#[async_trait]
impl Monitor for HttpMonitor {
    async fn varz(&self) -> Result<String, String> {
        let request = self.agent.get(&self.url);
        let body = tokio::task::spawn_blocking(|| request.call()?.body_mut().read_to_string()).await;
        // A URL can contain a password, so errors show only its host and port.
        let port = self.url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let failed = |error: &dyn std::fmt::Display| format!("{}{port}: {error}", self.url.host().unwrap_or_default());
        body.map_err(|error| failed(&error))?.map_err(|error| failed(&error))
    }
}

/// Parses a monitoring address, and returns the URL of its `/varz` page.
pub fn varz_url(text: &str) -> Result<Uri, &'static str> {
    let url = format!("{}/varz", text.trim().trim_end_matches('/').trim_end_matches("/varz")).parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none())
        .ok_or("write it as http://HOST:PORT, such as http://127.0.0.1:8222")
}
