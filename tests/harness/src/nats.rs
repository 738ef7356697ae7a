//! Real NATS servers on loopback, which sync every write, and the faults that tests inflict on them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, Store, free_port, nats_server, until};

const SYNC: &str = "sync_interval: always";

/// What lets orch check that on a NATS that asks for no credential.
const SYSTEM_ACCOUNT: &str = r#"accounts { "$SYS" { users: [{user: orch-monitor}] } }"#;

/// One server or a cluster. Servers are numbered from 0, and end with this value. When a test fails, the end of each
/// one's output is shown.
#[derive(Debug)]
pub struct Nats {
    servers: Vec<Server>,
}

#[derive(Debug)]
struct Server {
    process: Option<Process>,
    frozen: bool,
    port: u16,
    dir: TempDir,
}

impl Nats {
    /// Adds to each server's configuration, from its next start. Servers that ask for a credential or for TLS cannot
    /// be asked whether they are ready, or who leads.
    pub fn configure(&mut self, more: &str) {
        for server in &self.servers {
            let file = File::options().append(true).open(server.dir.path().join("nats.conf"));
            file.and_then(|mut file| writeln!(file, "{more}")).expect("the temporary directory is writable");
        }
    }

    /// Changes one server's configuration, from its next start.
    pub fn replace_in_config(&mut self, server: usize, old: &str, new: &str) {
        let file = self.servers[server].dir.path().join("nats.conf");
        let config = fs::read_to_string(&file).expect("the configuration was written");
        assert!(config.contains(old), "the configuration has no {old:?}");
        fs::write(file, config.replace(old, new)).expect("the temporary directory is writable");
    }

    /// From its next start, the server acknowledges writes that are not on its disk, as NATS does by default.
    pub fn remove_sync(&mut self, server: usize) {
        self.replace_in_config(server, SYNC, "sync_interval: \"2m\"");
    }

    pub fn restore_sync(&mut self, server: usize) {
        self.replace_in_config(server, "sync_interval: \"2m\"", SYNC);
    }

    /// From their next start, the servers do not show orch their settings.
    pub fn remove_system_account(&mut self) {
        (0..self.servers.len()).for_each(|server| self.replace_in_config(server, SYSTEM_ACCOUNT, ""));
    }

    /// Gives the URL of the monitoring endpoint that the server has from its next start.
    pub fn add_monitoring(&mut self, server: usize) -> String {
        let address = format!("127.0.0.1:{}", free_port());
        self.replace_in_config(server, "server_name:", &format!("http: \"{address}\"\nserver_name:"));
        format!("http://{address}")
    }

    pub fn single() -> Self {
        Self::cluster(1)
    }

    /// Returns once JetStream answers on every server.
    pub fn cluster(size: usize) -> Self {
        Self::stopped(size).started()
    }

    /// Starts every server, and returns once JetStream answers on each.
    pub fn started(mut self) -> Self {
        (0..self.servers.len()).for_each(|server| self.start(server));
        self.wait_until_ready();
        self
    }

    /// Servers that have their addresses, and have not been started.
    pub fn stopped(size: usize) -> Self {
        let route_ports: Vec<u16> = if size > 1 { (0..size).map(|_| free_port()).collect() } else { Vec::new() };
        Self { servers: (0..size).map(|number| Server::configure(number, &route_ports)).collect() }
    }

    /// Every server's URL, separated by commas.
    pub fn url(&self) -> String {
        (0..self.servers.len()).map(|server| self.url_of(server)).collect::<Vec<_>>().join(",")
    }

    pub fn url_of(&self, server: usize) -> String {
        format!("nats://127.0.0.1:{}", self.servers[server].port)
    }

    pub fn pid(&mut self, server: usize) -> u32 {
        self.servers[server].running().id()
    }

    /// With SIGKILL.
    pub fn kill(&mut self, server: usize) {
        self.servers[server].process = None;
        self.servers[server].frozen = false;
    }

    /// With SIGTERM. The server saves its state first, so it does not repair its files from its Raft log at its next start.
    pub fn stop(&mut self, server: usize) {
        self.servers[server].running().terminate();
        self.kill(server);
    }

    /// The server warns its clients, and shuts down some seconds later.
    pub fn enter_lame_duck_mode(&mut self, server: usize) {
        self.servers[server].running().signal(Signal::USR2);
    }

    pub fn has_exited(&mut self, server: usize) -> bool {
        self.servers[server].running().exit_status().is_some()
    }

    pub fn freeze(&mut self, server: usize) {
        self.servers[server].running().freeze();
        self.servers[server].frozen = true;
    }

    pub fn thaw(&mut self, server: usize) {
        self.servers[server].running().thaw();
        self.servers[server].frozen = false;
    }

    /// Starts a server that is not running, on its old port and data, and returns once it takes connections.
    pub fn start(&mut self, server: usize) {
        assert!(self.try_start(server), "nats-server exited");
    }

    /// False when the server exits instead, as it may on damaged files.
    pub fn try_start(&mut self, server: usize) -> bool {
        let server = &mut self.servers[server];
        assert!(server.process.is_none(), "the server is running already");
        let output = File::options().create(true).append(true).open(server.output()).expect("a file for the output");
        let mut command = Command::new(nats_server());
        command.arg("--config").arg(server.dir.path().join("nats.conf")).stderr(output);
        server.process = Some(Process::spawn(&mut command));
        let listens = until("nats-server to listen", || match server.running().exit_status() {
            Some(_) => Some(false),
            None => TcpStream::connect((Ipv4Addr::LOCALHOST, server.port)).ok().map(|_| true),
        });
        server.process.take_if(|_| !listens);
        listens
    }

    pub fn restart(&mut self, server: usize) {
        self.kill(server);
        self.start(server);
    }

    /// Kills a server, and deletes all that it has stored.
    pub fn wipe(&mut self, server: usize) {
        self.kill(server);
        fs::remove_dir_all(self.store_dir(server)).expect("the server has stored something");
    }

    pub fn store_dir(&self, server: usize) -> PathBuf {
        self.servers[server].dir.path().join("store")
    }

    /// The server's files, to be damaged.
    pub fn store(&self, server: usize) -> Store {
        Store::new(self.store_dir(server))
    }

    /// Asks for `server` to lead `stream`, until it has done so.
    pub fn make_leader(&self, stream: &str, server: usize) {
        let wish = json!({"placement": {"preferred": format!("n{server}")}}).to_string();
        until("the server to lead", || {
            if self.stream_leader(stream) != server {
                self.servers[server].ask_with(&format!("$JS.API.STREAM.LEADER.STEPDOWN.{stream}"), &wish);
            }
            (self.stream_leader(stream) == server).then_some(())
        });
    }

    /// What JetStream says of `stream`, once it answers.
    pub fn stream_info(&self, stream: &str) -> Value {
        let subject = format!("$JS.API.STREAM.INFO.{stream}");
        until("the stream's description", || self.answering().find_map(|server| server.ask(&subject)))
    }

    /// Waits until every replica of `stream` has all that its leader has.
    pub fn wait_until_current(&self, stream: &str) {
        until("every replica to be current", || {
            let info = self.stream_info(stream);
            let mut peers = info["cluster"]["replicas"].as_array().into_iter().flatten();
            peers
                .all(|peer| peer["current"] == true && peer["lag"].is_null() && peer["offline"].is_null())
                .then_some(())
        });
    }

    pub fn wait_until_ready(&self) {
        for server in self.answering() {
            until("JetStream to answer", || server.ask("$JS.API.INFO"));
        }
    }

    /// The server that leads `stream`, once a running one does. orch's stream is `ORCH`.
    pub fn stream_leader(&self, stream: &str) -> usize {
        until("the stream to have a leader", || {
            let info = self.answering().find_map(|server| server.ask(&format!("$JS.API.STREAM.INFO.{stream}")))?;
            if self.servers.len() == 1 {
                return Some(0);
            }
            let leader: usize = info["cluster"]["leader"].as_str()?.strip_prefix('n')?.parse().ok()?;
            self.servers[leader].answers().then_some(leader)
        })
    }

    fn answering(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.answers())
    }
}

impl Server {
    fn configure(number: usize, route_ports: &[u16]) -> Self {
        let dir = tempfile::Builder::new().prefix("orch-nats-").tempdir().expect("a temporary directory");
        let (port, store) = (free_port(), dir.path().join("store"));
        let mut config = format!(
            "server_name: n{number}\nlisten: 127.0.0.1:{port}\n\
             jetstream {{ store_dir: {store:?}, {SYNC} }}\n{SYSTEM_ACCOUNT}\n"
        );
        if let Some(own) = route_ports.get(number) {
            let routes: Vec<String> = route_ports.iter().map(|port| format!("nats://127.0.0.1:{port}")).collect();
            config += &format!("cluster {{ name: test, listen: \"127.0.0.1:{own}\", routes: {routes:?} }}\n");
        }
        fs::write(dir.path().join("nats.conf"), config).expect("the temporary directory is writable");
        Self { process: None, frozen: false, port, dir }
    }

    fn running(&mut self) -> &mut Process {
        self.process.as_mut().expect("the server is not running")
    }

    fn answers(&self) -> bool {
        self.process.is_some() && !self.frozen
    }

    fn output(&self) -> PathBuf {
        self.dir.path().join("output")
    }

    /// One request to JetStream's API, in NATS's text protocol. `None` for an error or no answer.
    fn ask(&self, subject: &str) -> Option<Value> {
        self.ask_with(subject, "")
    }

    fn ask_with(&self, subject: &str, body: &str) -> Option<Value> {
        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).ok()?;
        socket.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
        let inbox = format!("_INBOX.harness.{}", socket.local_addr().ok()?.port());
        let publish = format!("PUB {subject} {inbox} {}\r\n{body}\r\n", body.len());
        let request = format!("CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n{publish}");
        socket.write_all(request.as_bytes()).ok()?;
        let body = BufReader::new(socket).lines().map_while(Result::ok).find(|line| line.starts_with('{'))?;
        serde_json::from_str(&body).ok().filter(|reply: &Value| reply.get("error").is_none())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let output = fs::read_to_string(self.output()).unwrap_or_default();
            let lines: Vec<&str> = output.lines().collect();
            eprintln!("nats-server on port {}:\n{}", self.port, lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}
