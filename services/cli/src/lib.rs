//! What `orchd` and `orchctl` share: the flags for connecting to NATS.

mod nats_monitor;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use orch_log::jetstream::{Credential, Monitor, Options, ServerChecks};
use ureq::http::Uri;

use crate::nats_monitor::{HttpMonitor, varz_url};

#[derive(Debug, clap::Args)]
pub struct NatsAccess {
    /// Requires TLS to NATS, and trusts only the certificate authorities in this PEM file.
    #[arg(long, env = "ORCH_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A credential from `orchd secrets`, or a NATS .creds file.
    #[arg(long, env = "ORCH_NATS_CREDENTIAL", value_name = "FILE")]
    nats_credential: Option<PathBuf>,
    /// Where to check NATS's settings without a system account: each server's http://HOST:PORT, separated by commas.
    #[arg(
        long,
        env = "ORCH_NATS_MONITOR",
        hide_env_values = true,
        value_delimiter = ',',
        value_parser = varz_url,
        value_name = "URL"
    )]
    nats_monitor: Vec<Uri>,
    /// Declares that NATS has `sync_interval: always`, for servers on which orch cannot check it.
    #[arg(long, env = "ORCH_TRUST_NATS_SYNC", value_parser = BoolishValueParser::new())]
    trust_nats_sync: bool,
}

impl NatsAccess {
    /// Returns the connection options for a node, whose credential may name its node id. A node does not check the
    /// servers' settings, because the control services do.
    pub fn options(&self, urls: &str, client: &str) -> Result<Options> {
        if let Some(ca) = &self.nats_ca {
            orch_http::tls::check_plain_ca_file(ca)?;
        }
        let credential = self.nats_credential.as_deref().map(read_credential).transpose()?;
        Ok(Options { ca: self.nats_ca.clone(), credential, server_checks: None, ..Options::new(urls, client) })
    }

    /// Returns the connection options for a client that needs all subjects, such as a control service. `replicas` is
    /// the value of `--replicas`.
    pub fn control_options(&self, urls: &str, client: &str, replicas: Option<u8>) -> Result<Options> {
        let options = self.options(urls, client)?;
        anyhow::ensure!(
            options.node().is_none(),
            "that NATS credential is a node's; give the one in the directory `control`"
        );
        let monitor =
            |url: &Uri| Ok(Arc::new(HttpMonitor::new(url.clone(), self.nats_ca.as_deref())?) as Arc<dyn Monitor>);
        let server_checks = ServerChecks {
            monitors: self.nats_monitor.iter().map(monitor).collect::<Result<_>>()?,
            assume_fsync: self.trust_nats_sync,
            replicas: replicas.map(usize::from),
        };
        Ok(Options { server_checks: Some(server_checks), ..options })
    }
}

pub fn read_credential(file: &Path) -> Result<Credential> {
    let read = || anyhow::Ok(Credential::from_file(&orch_files::text::read(file)?)?);
    read().with_context(|| format!("cannot use the NATS credential {}", file.display()))
}
