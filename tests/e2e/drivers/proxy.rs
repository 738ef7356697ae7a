//! A proxy in front of the engine, which can hang and cut its connections.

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
    clients: Vec<Arc<UnixStream>>,
}

fn lock(connections: &Mutex<Connections>) -> MutexGuard<'_, Connections> {
    connections.lock().expect("nothing panics with it")
}

impl Proxy {
    pub fn start() -> Self {
        let proxy = Self { dir: tempfile::tempdir().expect("a temporary folder"), connections: Arc::default() };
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
        for (from, to) in [(Arc::clone(&client), Arc::clone(&engine)), (engine, client)] {
            thread::spawn(move || {
                let _ = io::copy(&mut &*from, &mut &*to);
                let _ = to.shutdown(Shutdown::Both);
            });
        }
    }
}
