//! `orchd secrets`: creates the keys, certificates and credentials of a secured cluster, in one directory for each kind
//! of service.
//!
//! An existing secret is never replaced, so running the command again only adds what is missing.

mod nats_config;
mod spares;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use chrono::{Datelike, Utc};
use clap::builder::BoolishValueParser;
use orch_files::private_file;
use orch_log::jetstream::{Credential, accounts};
use orch_model::secret::{Key, Secret};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};

use self::spares::Spares;

const CREDENTIAL: &str = "nats.credential";
const VALID_YEARS: i32 = 10;

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The directory to write to. It holds the certificate authority's key, so give each service only its own
    /// subdirectory.
    #[arg(long, env = "ORCH_DIR", value_name = "DIR")]
    dir: PathBuf,
    /// The nodes that need a credential. A node that already has one keeps it.
    #[arg(long, env = "ORCH_NODES", value_delimiter = ',', value_parser = directory_name, value_name = "NAME,...")]
    nodes: Vec<String>,
    /// The names and addresses at which NATS and the API are reached, besides loopback. They are added to those of
    /// earlier runs.
    #[arg(long, env = "ORCH_HOSTS", value_delimiter = ',', value_parser = host, value_name = "HOST,...")]
    hosts: Vec<String>,
    /// Creates a new key for the log, in place of a lost one. Secrets that the lost key encrypted stay unreadable.
    #[arg(long, env = "ORCH_NEW_KEY", value_parser = BoolishValueParser::new())]
    new_key: bool,
    #[command(flatten)]
    nats: nats_config::Flags,
}

pub fn run(Flags { dir, nodes, mut hosts, new_key, nats }: Flags) -> Result<()> {
    let configs = nats.configs(&dir.join("nats"))?;
    let directories = ["nats", "api", "control"].map(String::from).into_iter();
    let directories: Vec<_> =
        directories.chain(nodes.iter().map(|node| format!("nodes/{node}"))).map(|name| dir.join(name)).collect();
    for directory in directories.iter().chain([&dir.join("nodes")]) {
        DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(|| write_error(directory))?;
    }
    // The log's key is created before `ca.pem`. A later run that finds `ca.pem` but no key then knows that the key was
    // lost.
    ensure_log_key(&dir.join("api/key"), new_key || !dir.join("ca.pem").exists())?;
    hosts.extend(nats.hosts());
    let authority = create_certificates(&dir, hosts)?;
    for directory in &directories {
        write_if_changed(&directory.join("ca.pem"), authority.expose())?;
    }

    let control = load_or_create_credential(&dir.join("control"), || Credential::generate(None))?;
    ensure!(
        load_or_create_credential(&dir.join("api"), || control.clone())? == control,
        "api/{CREDENTIAL} is out of date; delete it"
    );
    let mut spares = Spares::load(&dir)?;
    for node in &nodes {
        load_or_create_credential(&dir.join("nodes").join(node), || Credential::generate(Some(spares.take())))?;
    }
    // A node whose directory was deleted is left out, which is how its credential is revoked.
    let mut node_credentials = Vec::new();
    for directory in fs::read_dir(dir.join("nodes"))? {
        let directory = directory?.path();
        let file = directory.join(CREDENTIAL);
        if file.is_file() && !nodes.is_empty() && !directories.contains(&directory) {
            tracing::warn!(
                "{} is not in --nodes, and keeps its credential; delete it to revoke that",
                directory.display()
            );
        }
        if file.is_file() {
            node_credentials.push(orch::read_credential(&file)?);
        }
    }
    node_credentials.sort_by_key(Credential::node);
    node_credentials.dedup_by_key(|credential| credential.node());
    write_if_changed(
        &dir.join("nats/accounts.conf"),
        &accounts(&control, &node_credentials, &spares.refill(&node_credentials)?),
    )?;
    for (file, text) in configs {
        write_if_changed(&file, &text)?;
        tracing::info!("start NATS with `nats-server --config {}`", file.display());
    }
    tracing::info!(
        nodes = node_credentials.len(),
        "the secrets are in {}; a NATS that runs has to reload",
        dir.display()
    );
    Ok(())
}

/// Creates the log's key if it is missing and `may_create` is true. Otherwise it only warns of a missing key, because a
/// new one could not decrypt the existing secrets and would hide the loss.
fn ensure_log_key(path: &Path, may_create: bool) -> Result<()> {
    if may_create {
        load_or_create(path, || Ok(Key::generate().to_file()))?;
    } else if !path.exists() {
        tracing::warn!(
            "{} is missing, and no new key was made, as it could not open what the old one sealed. Put a copy back, \
             or run this with --new-key",
            path.display()
        );
    }
    Ok(())
}

/// Creates the certificate authority and the servers' certificates, and returns the authority's certificate.
fn create_certificates(dir: &Path, new_hosts: Vec<String>) -> Result<Secret> {
    let mut params = parameters("orch certificate authority", &[])?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = load_or_create_key_pair(&dir.join("ca.key"))?;
    let authority = load_or_create(&dir.join("ca.pem"), || {
        Ok(Secret::new(params.self_signed(&key).map_err(io::Error::other)?.pem()))
    })?;
    let issuer = Issuer::new(params, key);

    let earlier = orch_files::text::read(&dir.join("hosts")).unwrap_or_default();
    let hosts = ["localhost", "127.0.0.1", "::1"].into_iter().chain(earlier.lines()).map(String::from).chain(new_hosts);
    let hosts = Vec::from_iter(std::collections::BTreeSet::from_iter(hosts));
    let listed = hosts.join("\n") + "\n";
    // Only NATS's certificate is also valid for client authentication, so only NATS servers can join the NATS cluster.
    for (service, uses) in [("nats", vec![ServerAuth, ClientAuth]), ("api", vec![ServerAuth])] {
        let certificate = dir.join(service).join("tls.pem");
        let key = dir.join(service).join("tls.key");
        if listed != earlier || !certificate.exists() || !key.exists() {
            let mut params = parameters(&format!("orch {service}"), &hosts)?;
            params.extended_key_usages = uses;
            params.use_authority_key_identifier_extension = true;
            write_if_changed(&certificate, &params.signed_by(&load_or_create_key_pair(&key)?, &issuer)?.pem())?;
        }
    }
    write_if_changed(&dir.join("hosts"), &listed)?;
    Ok(authority)
}

fn parameters(name: &str, hosts: &[String]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    let year = Utc::now().year();
    params.not_before = rcgen::date_time_ymd(year - 1, 12, 1);
    params.not_after = rcgen::date_time_ymd(year + VALID_YEARS, 12, 31);
    Ok(params)
}

fn load_or_create_key_pair(path: &Path) -> Result<KeyPair> {
    let pem = load_or_create(path, || Ok(Secret::new(KeyPair::generate().map_err(io::Error::other)?.serialize_pem())))?;
    KeyPair::from_pem(pem.expose()).ok().with_context(|| format!("{} holds no private key", path.display()))
}

fn load_or_create_credential(directory: &Path, new: impl FnOnce() -> Credential) -> Result<Credential> {
    load_or_create(&directory.join(CREDENTIAL), || Ok(new().to_file()))?;
    orch::read_credential(&directory.join(CREDENTIAL))
}

fn load_or_create(path: &Path, new: impl FnOnce() -> io::Result<Secret>) -> Result<Secret> {
    private_file::read_or_create(path, new).with_context(|| write_error(path))
}

/// Atomically writes a file that is not secret, unless it already has this content.
fn write_if_changed(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let temporary = path.with_added_extension("new");
    fs::write(&temporary, text).and_then(|()| fs::rename(&temporary, path)).with_context(|| write_error(path))
}

fn write_error(path: &Path) -> String {
    format!("cannot make {}", path.display())
}

fn directory_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 128
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character));
    is_valid.then(|| text.to_owned()).ok_or("use up to 128 letters, digits, dashes, dots and underscores")
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_valid = text.parse::<std::net::IpAddr>().is_ok() || directory_name(text.trim_start_matches("*.")).is_ok();
    is_valid.then(|| text.to_owned()).ok_or("give a host's name or its IP address, with no port")
}
