//! `orchd secrets`: makes what a secured cluster needs, in one directory for each kind of service.
//!
//! A secret that is there is never replaced, so running it again only adds what is missing.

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
    /// Where they go. It holds the key of the certificate authority, so give each service only its own directory in it.
    #[arg(long, env = "ORCH_DIR", value_name = "DIR")]
    dir: PathBuf,
    /// The nodes that need a credential. Those that have one keep it.
    #[arg(long, env = "ORCH_NODES", value_delimiter = ',', value_parser = directory_name, value_name = "NAME,...")]
    nodes: Vec<String>,
    /// The names and addresses at which NATS and the API are reached, besides loopback. They add to earlier ones.
    #[arg(long, env = "ORCH_HOSTS", value_delimiter = ',', value_parser = host, value_name = "HOST,...")]
    hosts: Vec<String>,
    /// Makes the log's key although these secrets have had one. What the lost key sealed stays unreadable.
    #[arg(long, env = "ORCH_NEW_KEY", value_parser = BoolishValueParser::new())]
    new_key: bool,
    #[command(flatten)]
    nats: nats_config::Flags,
}

pub fn run(Flags { dir, nodes, mut hosts, new_key, nats }: Flags) -> Result<()> {
    let configs = nats.configs(&dir.join("nats"))?;
    let directories = ["nats", "api", "control"].map(String::from).into_iter();
    let directories: Vec<_> =
        directories.chain(nodes.iter().map(|node| format!("nodes/{node}"))).map(|it| dir.join(it)).collect();
    for directory in directories.iter().chain([&dir.join("nodes")]) {
        DirBuilder::new().recursive(true).mode(0o700).create(directory).with_context(|| unwritable(directory))?;
    }
    // The key comes before the authority, by which a later run knows that there has been one.
    make_key(&dir.join("api/key"), new_key || !dir.join("ca.pem").exists())?;
    hosts.extend(nats.hosts());
    let authority = certify(&dir, hosts)?;
    directories.iter().try_for_each(|directory| publish(&directory.join("ca.pem"), authority.expose()))?;

    let control = credential(&dir.join("control"), || Credential::generate(None))?;
    ensure!(credential(&dir.join("api"), || control.clone())? == control, "api/{CREDENTIAL} is out of date; delete it");
    let mut spares = Spares::load(&dir)?;
    for node in &nodes {
        credential(&dir.join("nodes").join(node), || Credential::generate(Some(spares.take())))?;
    }
    // A node whose directory was deleted is left out, which is how its credential is revoked.
    let mut known = Vec::new();
    for directory in fs::read_dir(dir.join("nodes"))? {
        let directory = directory?.path();
        let file = directory.join(CREDENTIAL);
        if file.is_file() && !nodes.is_empty() && !directories.contains(&directory) {
            tracing::warn!(
                "{} is not in --nodes, and keeps its credential; delete it to revoke that",
                directory.display()
            );
        }
        known.extend(file.is_file().then(|| orch::read_credential(&file)).transpose()?);
    }
    known.sort_by_key(Credential::node);
    known.dedup_by_key(|credential| credential.node());
    publish(&dir.join("nats/accounts.conf"), &accounts(&control, &known, &spares.refill(&known)?))?;
    for (file, text) in configs {
        publish(&file, &text)?;
        tracing::info!("start NATS with `nats-server --config {}`", file.display());
    }
    tracing::info!(nodes = known.len(), "the secrets are in {}; a NATS that runs has to reload", dir.display());
    Ok(())
}

/// A new key in the place of a lost one would only hide the loss.
fn make_key(path: &Path, is_wanted: bool) -> Result<()> {
    if is_wanted {
        keep(path, || Ok(Key::generate().to_file()))?;
    } else if !path.exists() {
        tracing::warn!(
            "{} is missing, and no new key was made, as it could not open what the old one sealed. Put a copy back, \
             or run this with --new-key",
            path.display()
        );
    }
    Ok(())
}

/// Makes the authority and the servers' certificates, and gives the authority's own.
fn certify(dir: &Path, more_hosts: Vec<String>) -> Result<Secret> {
    let mut params = parameters("orch certificate authority", &[])?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = key_pair(&dir.join("ca.key"))?;
    let authority =
        keep(&dir.join("ca.pem"), || Ok(Secret::new(params.self_signed(&key).map_err(io::Error::other)?.pem())))?;
    let issuer = Issuer::new(params, key);

    let earlier = orch_files::text::read(&dir.join("hosts")).unwrap_or_default();
    let hosts =
        ["localhost", "127.0.0.1", "::1"].into_iter().chain(earlier.lines()).map(String::from).chain(more_hosts);
    let hosts = Vec::from_iter(std::collections::BTreeSet::from_iter(hosts));
    let listed = hosts.join("\n") + "\n";
    // Only NATS's certificate is good for a client too, and so only it can join the servers' cluster.
    for (service, uses) in [("nats", vec![ServerAuth, ClientAuth]), ("api", vec![ServerAuth])] {
        let (certificate, key) = (dir.join(service).join("tls.pem"), dir.join(service).join("tls.key"));
        if listed != earlier || !certificate.exists() || !key.exists() {
            let mut params = parameters(&format!("orch {service}"), &hosts)?;
            params.extended_key_usages = uses;
            params.use_authority_key_identifier_extension = true;
            publish(&certificate, &params.signed_by(&key_pair(&key)?, &issuer)?.pem())?;
        }
    }
    publish(&dir.join("hosts"), &listed)?;
    Ok(authority)
}

fn parameters(name: &str, hosts: &[String]) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    let year = Utc::now().year();
    (params.not_before, params.not_after) =
        (rcgen::date_time_ymd(year - 1, 12, 1), rcgen::date_time_ymd(year + VALID_YEARS, 12, 31));
    Ok(params)
}

fn key_pair(path: &Path) -> Result<KeyPair> {
    let pem = keep(path, || Ok(Secret::new(KeyPair::generate().map_err(io::Error::other)?.serialize_pem())))?;
    KeyPair::from_pem(pem.expose()).ok().with_context(|| format!("{} holds no private key", path.display()))
}

fn credential(directory: &Path, new: impl FnOnce() -> Credential) -> Result<Credential> {
    keep(&directory.join(CREDENTIAL), || Ok(new().to_file()))?;
    orch::read_credential(&directory.join(CREDENTIAL))
}

fn keep(path: &Path, new: impl FnOnce() -> io::Result<Secret>) -> Result<Secret> {
    private_file::read_or_create(path, new).with_context(|| unwritable(path))
}

/// For what is no secret, and can be made again.
fn publish(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    let draft = path.with_added_extension("new");
    fs::write(&draft, text).and_then(|()| fs::rename(&draft, path)).with_context(|| unwritable(path))
}

fn unwritable(path: &Path) -> String {
    format!("cannot make {}", path.display())
}

fn directory_name(text: &str) -> Result<String, &'static str> {
    let is_valid = text.len() <= 128
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    is_valid.then(|| text.to_owned()).ok_or("use up to 128 letters, digits, dashes, dots and underscores")
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_valid = text.parse::<std::net::IpAddr>().is_ok() || directory_name(text.trim_start_matches("*.")).is_ok();
    is_valid.then(|| text.to_owned()).ok_or("give a host's name or its IP address, with no port")
}
