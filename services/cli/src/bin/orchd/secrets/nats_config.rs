//! Generates a complete configuration for each NATS server. An existing one is never overwritten, because it says where
//! a log is stored.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

const CLIENT_PORT: u16 = 4222;

/// A server's route port is this far above its client port, like NATS's defaults of 4222 and 6222.
const ROUTE_OFFSET: u16 = 2000;

const SINGLE_SERVER_NAME: &str = "server";

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Flags {
    /// The NATS servers to write configurations for: one, or three for a cluster. [default: one, on port 4222]
    #[arg(
        long,
        env = "ORCH_NATS_SERVERS",
        value_delimiter = ',',
        value_parser = server,
        value_name = "HOST[:PORT],..."
    )]
    nats_servers: Vec<Server>,
    /// The path of the directory `nats` on those servers' hosts. [default: where it is created]
    #[arg(long, env = "ORCH_NATS_CONFIG_DIR", value_name = "DIR")]
    nats_config_dir: Option<PathBuf>,
    /// The directory in which those servers store the log.
    #[arg(long, env = "ORCH_NATS_STORE_DIR", default_value = "/var/lib/orch-nats", value_name = "DIR")]
    nats_store_dir: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Server {
    host: String,
    port: u16,
}

impl Flags {
    /// The names that NATS's certificate has to cover.
    pub fn hosts(&self) -> impl Iterator<Item = String> {
        self.nats_servers.iter().map(|server| server.host.clone())
    }

    /// Returns the path and text of each configuration file that `directory` does not have yet.
    pub fn configs(&self, directory: &Path) -> Result<Vec<(PathBuf, String)>> {
        let servers = &self.nats_servers;
        ensure!(
            matches!(servers.len(), 0 | 1 | 3 | 5) && BTreeSet::from_iter(servers).len() == servers.len(),
            "--nats-servers takes one, three or five different servers, since a cluster needs a majority"
        );
        let is_config = |file: PathBuf| file.extension() == Some("conf".as_ref()) && !file.ends_with("accounts.conf");
        if servers.is_empty()
            && fs::read_dir(directory).into_iter().flatten().flatten().any(|file| is_config(file.path()))
        {
            return Ok(Vec::new());
        }
        let config_dir = path::absolute(self.nats_config_dir.as_deref().unwrap_or(directory))?;
        let store_dir = path::absolute(&self.nats_store_dir)?;
        let shares_a_host = self.hosts().collect::<BTreeSet<_>>().len() < servers.len();
        let default_server = [Server { host: "0.0.0.0".into(), port: CLIENT_PORT }];

        let mut configs = Vec::new();
        for server in if servers.is_empty() { &default_server[..] } else { servers } {
            let name = if servers.len() > 1 { server.name(shares_a_host) } else { SINGLE_SERVER_NAME.to_owned() };
            let store_dir = if shares_a_host { store_dir.join(&name) } else { store_dir.clone() };
            let file = directory.join(format!("{name}.conf"));
            if !file.exists() {
                configs.push((file, config(&name, server, servers, &config_dir, &store_dir)?));
            }
        }
        Ok(configs)
    }
}

fn config(name: &str, server: &Server, cluster: &[Server], config_dir: &Path, store_dir: &Path) -> Result<String> {
    let [certificate, key, authority] = ["tls.pem", "tls.key", "ca.pem"].map(|file| quoted(&config_dir.join(file)));
    let certificate = certificate?;
    let key = key?;
    let authority = authority?;
    let store_dir = quoted(store_dir)?;
    let interface = server.interface();
    let port = server.port;
    let mut text = format!(
        r#"# Made by `orchd secrets`, which leaves it alone from now on.

server_name: "{name}"
listen: "{interface}:{port}"

jetstream {{
  store_dir: {store_dir}
  # Otherwise NATS acknowledges a write before it is on disk.
  sync_interval: always
  # Otherwise the limit follows the free space at each start, and can fall below what is stored.
  max_file_store: 64GB
}}

include "accounts.conf"

tls {{
  cert_file: {certificate}
  key_file: {key}
  timeout: 10
}}
"#
    );
    if cluster.len() > 1 {
        let routes: Vec<String> = cluster.iter().map(Server::route).collect();
        let route_port = port + ROUTE_OFFSET;
        text += &format!(
            r#"
cluster {{
  name: orch
  listen: "{interface}:{route_port}"
  routes: {routes:?}
  # Clients know every server by name, and the certificate does not cover their addresses.
  no_advertise: true
  # Only a server that has this certificate can join.
  tls {{
    cert_file: {certificate}
    key_file: {key}
    ca_file: {authority}
    timeout: 10
  }}
}}
"#
        );
    }
    Ok(text)
}

fn quoted(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(['"', '\\']) && !text.contains(char::is_control));
    Ok(format!("\"{}\"", text.with_context(|| format!("NATS's configuration cannot name the path {path:?}"))?))
}

impl Server {
    fn name(&self, with_port: bool) -> String {
        let host = self.host.replace(['.', ':'], "-");
        if with_port { format!("{host}-{}", self.port) } else { host }
    }

    fn url_host(&self) -> String {
        if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() }
    }

    /// Returns the address to listen on. A server with a loopback name listens only on loopback.
    fn interface(&self) -> String {
        let is_loopback = self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if is_loopback { self.url_host() } else { "0.0.0.0".to_owned() }
    }

    fn route(&self) -> String {
        format!("nats://{}:{}", self.url_host(), self.port + ROUTE_OFFSET)
    }
}

fn server(text: &str) -> Result<Server, &'static str> {
    const ADVICE: &str = "write it as HOST or HOST:PORT, with a port from 1 to 63535";
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if text.parse::<IpAddr>().is_err() => (host, port.parse().map_err(|_| ADVICE)?),
        _ => (text, CLIENT_PORT),
    };
    let host = super::host(host.trim_matches(['[', ']'])).ok().filter(|host| !host.starts_with('*'));
    host.filter(|_| (1..=u16::MAX - ROUTE_OFFSET).contains(&port)).map(|host| Server { host, port }).ok_or(ADVICE)
}
