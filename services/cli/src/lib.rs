//! What `orchd` and `orchctl` share: the flags with which either gets into NATS, and the client side of HTTPS.

pub mod tls;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use orch_events::log::jetstream::{Credential, Options};

#[derive(Debug, clap::Args)]
pub struct NatsAccess {
    /// Speaks only TLS to NATS, and trusts only the authorities in this PEM file.
    #[arg(long, env = "ORCH_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A credential from `orchd secrets`, or a .creds file of NATS's.
    #[arg(long, env = "ORCH_NATS_CREDENTIAL", value_name = "FILE")]
    nats_credential: Option<PathBuf>,
}

impl NatsAccess {
    /// For a node, whose credential may say which node it is.
    pub fn options(&self, urls: &str, client: &str) -> Result<Options> {
        if let Some(ca) = &self.nats_ca {
            std::fs::read(ca).with_context(|| format!("cannot read the CA certificate {}", ca.display()))?;
        }
        let credential = self.nats_credential.as_deref().map(read_credential).transpose()?;
        Ok(Options { ca: self.nats_ca.clone(), credential, ..Options::new(urls, client) })
    }

    /// For whatever needs more than one node's subjects.
    pub fn control_options(&self, urls: &str, client: &str) -> Result<Options> {
        let options = self.options(urls, client)?;
        anyhow::ensure!(
            options.node().is_none(),
            "that NATS credential is a node's; give the one in the folder `control`"
        );
        Ok(options)
    }
}

pub fn read_credential(file: &Path) -> Result<Credential> {
    let read = || anyhow::Ok(Credential::from_file(&std::fs::read_to_string(file)?)?);
    read().with_context(|| format!("cannot use the NATS credential {}", file.display()))
}
