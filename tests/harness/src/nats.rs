//! Real NATS servers on loopback that fsync every write, and the faults that tests inject into them.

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

/// A system account, which lets orch check `sync_interval` on a NATS server that requires no credential.
const SYSTEM_ACCOUNT: &str = r#"accounts { "$SYS" { users: [{user: orch-monitor}] } }"#;

/// One NATS server or a cluster. Servers are numbered from 0, and are killed when this value is dropped. If the test
/// fails, the last lines of each server's output are printed.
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
    /// Appends to each server's configuration, which takes effect at its next start. If the addition requires a
    /// credential or TLS, the methods that query readiness or leadership stop working.
    pub fn configure(&mut self, more: &str) {
        for server in &self.servers {
            let file = File::options().append(true).open(server.dir.path().join("nats.conf"));
            file.and_then(|mut file| writeln!(file, "{more}")).expect("the temporary directory is writable");
        }
    }

    /// Edits one server's configuration, which takes effect at its next start.
    pub fn replace_in_config(&mut self, server: usize, old: &str, new: &str) {
        let file = self.servers[server].dir.path().join("nats.conf");
        let config = fs::read_to_string(&file).expect("the configuration was written");
        assert!(config.contains(old), "the configuration has no {old:?}");
        fs::write(file, config.replace(old, new)).expect("the temporary directory is writable");
    }

    /// Makes the server acknowledge writes before they are on disk, as NATS does by default. Takes effect at its next
    /// start.
    pub fn remove_sync(&mut self, server: usize) {
        self.replace_in_config(server, SYNC, "sync_interval: \"2m\"");
    }

    pub fn restore_sync(&mut self, server: usize) {
        self.replace_in_config(server, "sync_interval: \"2m\"", SYNC);
    }

    /// Removes the system account, through which orch reads the servers' settings. Takes effect at their next start.
    pub fn remove_system_account(&mut self) {
        for server in 0..self.servers.len() {
            self.replace_in_config(server, SYSTEM_ACCOUNT, "");
        }
    }

    /// Enables the server's monitoring endpoint from its next start, and returns the endpoint's URL.
    pub fn add_monitoring(&mut self, server: usize) -> String {
        let address = format!("127.0.0.1:{}", free_port());
        self.replace_in_config(server, "server_name:", &format!("http: \"{address}\"\nserver_name:"));
        format!("http://{address}")
    }

    /// Starts one server, and returns once JetStream answers.
    pub fn single() -> Self {
        Self::cluster(1)
    }

    /// Starts a cluster, and returns once JetStream answers on every server.
    pub fn cluster(size: usize) -> Self {
        Self::stopped(size).started()
    }

    /// Starts every server, and returns once JetStream answers on each.
    pub fn started(mut self) -> Self {
        for server in 0..self.servers.len() {
            self.start(server);
        }
        self.wait_until_ready();
        self
    }

    /// Configures servers and reserves their ports, but does not start them.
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

    /// Kills the server with SIGKILL.
    pub fn kill(&mut self, server: usize) {
        self.servers[server].process = None;
        self.servers[server].frozen = false;
    }

    /// Stops the server with SIGTERM. A killed server repairs its files from its Raft log when it next starts. One that
    /// is stopped this way does not, so any damage to its files remains.
    pub fn stop(&mut self, server: usize) {
        self.servers[server].running().terminate();
        self.kill(server);
    }

    /// Makes the server warn its clients, and shut down some seconds later.
    pub fn enter_lame_duck_mode(&mut self, server: usize) {
        self.servers[server].running().signal(Signal::USR2);
    }

    pub fn has_exited(&mut self, server: usize) -> bool {
        self.servers[server].running().exit_status().is_some()
    }

    /// Suspends the server with SIGSTOP, until [`Self::thaw`].
    pub fn freeze(&mut self, server: usize) {
        self.servers[server].running().freeze();
        self.servers[server].frozen = true;
    }

    pub fn thaw(&mut self, server: usize) {
        self.servers[server].running().thaw();
        self.servers[server].frozen = false;
    }

    /// Starts a stopped server on its previous port and data, and returns once it accepts connections.
    pub fn start(&mut self, server: usize) {
        assert!(self.try_start(server), "nats-server exited");
    }

    /// Like [`Self::start`], but returns false if the server exits instead, as it may on damaged files.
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

    /// Returns the server's files, so that a test can damage them.
    pub fn store(&self, server: usize) -> Store {
        Store::new(self.store_dir(server))
    }

    /// Asks the leader of `stream` to step down in favour of `server`, until `server` is the leader.
    pub fn make_leader(&self, stream: &str, server: usize) {
        let placement = json!({"placement": {"preferred": format!("n{server}")}}).to_string();
        until("the server to lead", || {
            if self.stream_leader(stream) != server {
                self.servers[server].request_with_body(&format!("$JS.API.STREAM.LEADER.STEPDOWN.{stream}"), &placement);
            }
            (self.stream_leader(stream) == server).then_some(())
        });
    }

    /// Returns JetStream's info for `stream`, waiting until a server answers.
    pub fn stream_info(&self, stream: &str) -> Value {
        let subject = format!("$JS.API.STREAM.INFO.{stream}");
        until("the stream's description", || self.responsive_servers().find_map(|server| server.request(&subject)))
    }

    /// Waits until every replica of `stream` has caught up with its leader.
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
        for server in self.responsive_servers() {
            until("JetStream to answer", || server.request("$JS.API.INFO"));
        }
    }

    /// Waits until a running server leads `stream`, and returns its number. orch's stream is `ORCH`.
    pub fn stream_leader(&self, stream: &str) -> usize {
        until("the stream to have a leader", || {
            let info = self
                .responsive_servers()
                .find_map(|server| server.request(&format!("$JS.API.STREAM.INFO.{stream}")))?;
            if self.servers.len() == 1 {
                return Some(0);
            }
            let leader: usize = info["cluster"]["leader"].as_str()?.strip_prefix('n')?.parse().ok()?;
            self.servers[leader].is_responsive().then_some(leader)
        })
    }

    fn responsive_servers(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.is_responsive())
    }
}

impl Server {
    fn configure(number: usize, route_ports: &[u16]) -> Self {
        let dir = tempfile::Builder::new().prefix("orch-nats-").tempdir().expect("a temporary directory");
        let port = free_port();
        let store = dir.path().join("store");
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

    fn is_responsive(&self) -> bool {
        self.process.is_some() && !self.frozen
    }

    fn output(&self) -> PathBuf {
        self.dir.path().join("output")
    }

    /// Sends one request to JetStream's API in NATS's text protocol. Returns `None` on an error or a timeout.
    fn request(&self, subject: &str) -> Option<Value> {
        self.request_with_body(subject, "")
    }

    fn request_with_body(&self, subject: &str, body: &str) -> Option<Value> {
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
