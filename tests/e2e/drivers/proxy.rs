//! A proxy in front of the Docker engine. It can hang, cut its connections, and pretend to be a much newer engine.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{io, thread};

use tempfile::TempDir;

use super::engine::SOCKET;

pub struct Proxy {
    dir: TempDir,
    connections: Arc<Mutex<Connections>>,
}

#[derive(Default)]
struct Connections {
    hang: bool,
    is_upgraded: bool,
    clients: Vec<Arc<UnixStream>>,
}

fn lock(connections: &Mutex<Connections>) -> MutexGuard<'_, Connections> {
    connections.lock().expect("nothing panics with it")
}

impl Proxy {
    pub fn start() -> Self {
        let proxy = Self { dir: tempfile::tempdir().expect("a temporary directory"), connections: Arc::default() };
        let listener = UnixListener::bind(proxy.dir.path().join("socket")).expect("a socket");
        let connections = Arc::clone(&proxy.connections);
        thread::spawn(move || listener.incoming().flatten().for_each(|client| lock(&connections).accept(client)));
        proxy
    }

    /// The flag that makes a node use the proxy.
    pub fn flag(&self) -> String {
        format!("--docker-host=unix://{}/socket", self.dir.path().display())
    }

    /// How many connections it is forwarding.
    pub fn open_connections(&self) -> usize {
        lock(&self.connections).clients.iter().filter(|client| Arc::strong_count(client) > 1).count()
    }

    /// Simulates an upgrade of the engine. From this call on, the proxy accepts only API version 1.98, which is newer
    /// than any that orch was written against.
    pub fn upgrade(&self) {
        lock(&self.connections).is_upgraded = true;
        self.restart();
    }

    /// Cuts every connection, and leaves new ones without a response.
    pub fn hang(&self) {
        self.cut_connections(true);
    }

    /// Cuts every connection, as an engine that restarts does. New ones work.
    pub fn restart(&self) {
        self.cut_connections(false);
    }

    fn cut_connections(&self, hang: bool) {
        let mut connections = lock(&self.connections);
        connections.hang = hang;
        for client in connections.clients.drain(..) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }
}

impl Connections {
    fn accept(&mut self, client: UnixStream) {
        let client = Arc::new(client);
        self.clients.push(Arc::clone(&client));
        if self.hang {
            return;
        }
        let engine = Arc::new(UnixStream::connect(SOCKET).expect("the engine answers"));
        let is_upgraded = self.is_upgraded;
        let from_engine = Arc::clone(&engine);
        let to_client = Arc::clone(&client);
        thread::spawn(move || {
            let _ = io::copy(&mut &*from_engine, &mut &*to_client);
            let _ = to_client.shutdown(Shutdown::Both);
        });
        thread::spawn(move || {
            let _ = forward_request(&client, &engine, is_upgraded);
            let _ = engine.shutdown(Shutdown::Both);
        });
    }
}

fn forward_request(mut client: &UnixStream, mut engine: &UnixStream, is_upgraded: bool) -> io::Result<()> {
    let mut request = BufReader::new(client);
    let mut line = String::new();
    request.read_line(&mut line)?;
    if is_upgraded {
        if line.starts_with("GET /version ") {
            let version = r#"{"Version": "99.0.0", "ApiVersion": "1.99", "MinAPIVersion": "1.98"}"#;
            return write!(client, "HTTP/1.0 200 OK\r\n\r\n{version}");
        } else if !line.contains(" /v1.98/") {
            return client.write_all(b"HTTP/1.0 400 Bad Request\r\n\r\n{\"message\": \"that version is too old\"}");
        }
        line = line.replacen("/v1.98", "", 1);
    }
    engine.write_all(line.as_bytes())?;
    io::copy(&mut request, &mut engine).map(drop)
}
