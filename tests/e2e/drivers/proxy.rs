//! A proxy in front of the engine, which can hang, cut its connections, and pass for a much newer engine.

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

    /// For a node that is to use it.
    pub fn flag(&self) -> String {
        format!("--docker-host=unix://{}/socket", self.dir.path().display())
    }

    /// How many connections it is passing on.
    pub fn open(&self) -> usize {
        lock(&self.connections).clients.iter().filter(|client| Arc::strong_count(client) > 1).count()
    }

    /// From now on it takes only a version of the API that is newer than any which orch was written against.
    pub fn upgrade(&self) {
        lock(&self.connections).is_upgraded = true;
        self.reset(false);
    }

    /// Cuts every connection, as an engine that restarts does. New ones then hang, or work.
    pub fn reset(&self, hang: bool) {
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
        let (is_upgraded, answers) = (self.is_upgraded, (Arc::clone(&engine), Arc::clone(&client)));
        thread::spawn(move || {
            let _ = io::copy(&mut &*answers.0, &mut &*answers.1);
            let _ = answers.1.shutdown(Shutdown::Both);
        });
        thread::spawn(move || {
            let _ = pass_request(&client, &engine, is_upgraded);
            let _ = engine.shutdown(Shutdown::Both);
        });
    }
}

fn pass_request(mut client: &UnixStream, mut engine: &UnixStream, is_upgraded: bool) -> io::Result<()> {
    let (mut request, mut line) = (BufReader::new(client), String::new());
    request.read_line(&mut line)?;
    if is_upgraded {
        if line.starts_with("GET /version ") {
            let about = r#"{"Version": "99.0.0", "ApiVersion": "1.99", "MinAPIVersion": "1.98"}"#;
            return write!(client, "HTTP/1.0 200 OK\r\n\r\n{about}");
        } else if !line.contains(" /v1.98/") {
            return client.write_all(b"HTTP/1.0 400 Bad Request\r\n\r\n{\"message\": \"that version is too old\"}");
        }
        line = line.replacen("/v1.98", "", 1);
    }
    engine.write_all(line.as_bytes())?;
    io::copy(&mut request, &mut engine).map(drop)
}
