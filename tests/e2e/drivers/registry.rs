//! An image registry on loopback. It serves one image, named `served`. A request for the image `hanging` never gets a
//! response, and any other image is not found.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use serde_json::json;

const MANIFEST: &str = "application/vnd.docker.distribution.manifest.v2+json";
/// The user `reader` with the password `sesame`.
const CREDENTIALS: &str = "Basic cmVhZGVyOnNlc2FtZQ==";

pub struct Registry {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    manifest: Vec<u8>,
    /// Pairs of a digest and its blob.
    blobs: Vec<(String, Vec<u8>)>,
    requires_password: AtomicBool,
    hanging: AtomicUsize,
    closed: AtomicBool,
}

impl Registry {
    /// `layer` is a tar archive.
    pub fn start(layer: Vec<u8>) -> Self {
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let rootfs = json!({"type": "layers", "diff_ids": [digest(&layer)]});
        let config = json!({"architecture": architecture, "os": "linux", "config": {}, "rootfs": rootfs}).to_string();
        let blobs = [config.into_bytes(), layer].map(|blob| (digest(&blob), blob));
        let describe = |kind: &str, (digest, blob): &(String, Vec<u8>)| {
            let media_type = format!("application/vnd.docker.{kind}");
            json!({"mediaType": media_type, "digest": digest, "size": blob.len()})
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": describe("container.image.v1+json", &blobs[0]),
            "layers": [describe("image.rootfs.diff.tar.gzip", &blobs[1])],
        });
        let state = Arc::new(State { manifest: manifest.to_string().into(), blobs: blobs.into(), ..State::default() });
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let registry = Self { address: listener.local_addr().expect("it is bound"), state: Arc::clone(&state) };
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !state.closed.load(SeqCst)) {
                let state = Arc::clone(&state);
                thread::spawn(move || state.serve(&stream));
            }
        });
        registry
    }

    pub fn image(&self, name: &str) -> String {
        format!("{}/{name}:1", self.address)
    }

    pub fn require_password(&self) {
        self.state.requires_password.store(true, SeqCst);
    }

    /// How many requests for `hanging` are open.
    pub fn hanging(&self) -> usize {
        self.state.hanging.load(SeqCst)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

impl State {
    fn serve(&self, mut stream: &TcpStream) -> std::io::Result<()> {
        let mut reader = BufReader::new(stream);
        // The engine tries TLS first. A request that does not start with an HTTP method is refused, so that the engine
        // falls back to plain HTTP.
        if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
            return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        }
        let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let path = head[0].split(' ').nth(1).unwrap_or_default();
        let refused = self.requires_password.load(SeqCst) && !head.iter().any(|line| line.ends_with(CREDENTIALS));
        let (status, kind, body): (_, _, &[u8]) = match self.blobs.iter().find(|(digest, _)| path.ends_with(digest)) {
            _ if refused => {
                (401, "application/json", br#"{"errors":[{"code":"UNAUTHORIZED","message":"who are you"}]}"#)
            }
            _ if path == "/v2/" => (200, "application/json", b"{}"),
            _ if path.starts_with("/v2/hanging/") => {
                self.hanging.fetch_add(1, SeqCst);
                let _ = reader.read(&mut [0]);
                self.hanging.fetch_sub(1, SeqCst);
                return Ok(());
            }
            _ if path.starts_with("/v2/served/manifests/") => (200, MANIFEST, &self.manifest),
            Some((_, blob)) => (200, "application/octet-stream", blob),
            None => {
                (404, "application/json", br#"{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}"#)
            }
        };
        let length = body.len();
        let common_headers = "Connection: close\r\nWWW-Authenticate: Basic realm=\"test\"";
        write!(
            stream,
            "HTTP/1.1 {status} -\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n{common_headers}\r\n\r\n"
        )?;
        if head[0].starts_with("HEAD") { Ok(()) } else { stream.write_all(body) }
    }
}

fn digest(bytes: &[u8]) -> String {
    let mut sha256sum =
        Command::new("sha256sum").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("sha256sum");
    sha256sum.stdin.take().expect("it is piped").write_all(bytes).expect("sha256sum reads");
    format!("sha256:{}", String::from_utf8_lossy(&sha256sum.wait_with_output().expect("sha256sum ends").stdout[..64]))
}
