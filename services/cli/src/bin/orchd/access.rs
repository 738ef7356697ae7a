//! The flags for ACLs, TLS and the keyring.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::ensure;
use clap::Args;
use clap::builder::BoolishValueParser;
use orch_api::access::Settings;
use orch_api::listener::Tls;
use orch_http::tls::TlsError;
use orch_model::Index;

use crate::data_dir::DataDir;

pub const OPEN_NATS_ERROR: &str = "NATS asks for no credential, so whoever reaches it, such as a task, could read \
    and write the log without a token. Give NATS the accounts that `orchd secrets` makes, or add \
    --insecure-open-nats to allow that";

#[derive(Debug, Args)]
#[command(next_help_heading = "Access")]
pub struct Access {
    /// Requires a token for every request. Once `orchctl acl bootstrap` has run, every api service requires one, with
    /// or without this flag.
    #[arg(long, env = "ORCH_ACL", value_parser = BoolishValueParser::new())]
    acl: bool,
    /// Allows one more ACL bootstrap. The error from a second bootstrap names the index to give here.
    #[arg(long, env = "ORCH_ACL_RESET", value_name = "INDEX")]
    acl_reset: Option<u64>,
    /// Allows listening on a non-loopback address without --acl. Anyone who reaches the address can then run anything
    /// on the nodes.
    #[arg(long, env = "ORCH_INSECURE_NO_ACL", value_parser = BoolishValueParser::new())]
    insecure_no_acl: bool,
    /// Allows --acl on a NATS that requires no credential. Anyone who reaches NATS can then bypass the ACLs.
    #[arg(long, env = "ORCH_INSECURE_OPEN_NATS", value_parser = BoolishValueParser::new())]
    insecure_open_nats: bool,
    /// A file with a key of the log's keyring, such as a backup's .key file. [default: `key` in the data directory]
    #[arg(long, env = "ORCH_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// Serves only HTTPS, with the certificate chain in this PEM file.
    #[arg(long, env = "ORCH_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key.
    #[arg(long, env = "ORCH_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl Access {
    /// Refuses to listen beyond loopback without ACLs. `risk` says what anyone who reaches the address could do.
    pub fn check_exposure(&self, address: SocketAddr, risk: &str) -> anyhow::Result<()> {
        ensure!(
            self.acl || self.insecure_no_acl || is_loopback(address),
            "whoever reaches {address} could {risk}; add --acl to ask for tokens, or --insecure-no-acl to allow that"
        );
        Ok(())
    }

    /// Whether orchd must refuse a NATS that requires no credential.
    pub fn requires_nats_auth(&self) -> bool {
        self.acl && !self.insecure_open_nats
    }

    pub fn tls(&self) -> Result<Option<Tls>, TlsError> {
        self.tls_cert.as_deref().zip(self.tls_key.as_deref()).map(|(chain, key)| Tls::load(chain, key)).transpose()
    }

    pub fn settings(self, dir: &DataDir) -> Settings {
        let data_dir = Some(dir.path().to_owned());
        Settings { acl: self.acl, reset: self.acl_reset.map(Index), key_file: self.key_file, data_dir }
    }
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
