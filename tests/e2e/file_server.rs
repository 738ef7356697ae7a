//! An HTTP server for artifacts. It can also act as an HTTP proxy, and then serves the same files for every host.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use orch_http::tls::rustls::crypto::ring;
use orch_http::tls::rustls::pki_types::PrivateKeyDer;
use orch_http::tls::rustls::{ServerConfig, ServerConnection, StreamOwned};
use orch_tests::cluster::{Cluster, Output};

/// Serves a directory. A file `NAME.head` holds extra response headers for `NAME`. Some paths are special:
///
/// - `/moved/PATH` redirects to `/PATH`, and `/away/ADDRESS/PATH` redirects to the server at `ADDRESS`.
/// - A request under `/silent/` is never answered, and one under `/private/` requires basic authentication.
/// - A request under `/echo/` is answered with its own request line and headers.
pub struct Server {
    pub url: String,
    /// The request line and headers of each request so far.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn start(directory: &Path, tls: Option<Arc<ServerConfig>>) -> Self {
        Self::start_at("127.0.0.1:0", directory, tls)
    }

    pub fn start_at(address: &str, directory: &Path, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let directory = directory.to_owned();
        let requests = Arc::default();
        let seen = Arc::clone(&requests);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let directory = directory.clone();
                let seen = Arc::clone(&seen);
                let tls = tls.clone();
                thread::spawn(move || match tls {
                    Some(tls) => {
                        respond(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &directory, &seen)
                    }
                    None => respond(stream, &directory, &seen),
                });
            }
        });
        Self { url, requests }
    }

    /// Returns the number of requests whose request line or headers contain `text`.
    pub fn count(&self, text: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|head| head.contains(text)).count()
    }
}

fn respond(mut stream: impl Read + Write, directory: &Path, seen: &Mutex<Vec<String>>) -> io::Result<()> {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n");
    seen.lock().unwrap().push(head.clone());
    let target = head.split([' ', '?']).nth(1).unwrap_or_default();
    // A proxy request has an absolute URL, whose scheme and host are dropped here.
    let path = target.strip_prefix("http://").unwrap_or(target).split_once('/').map_or("", |(_, path)| path);
    let path = &*percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let (status, body) = match (path.strip_prefix("moved"), fs::read(directory.join(path))) {
        _ if path.starts_with("silent/") => return stream.read_to_end(&mut Vec::new()).map(drop),
        _ if path.starts_with("private/") && !head.to_lowercase().contains("authorization: basic") => {
            ("401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"test\"".into(), Vec::new())
        }
        _ if path.starts_with("away/") => (format!("302 Found\r\nLocation: http:/{}", &path[4..]), Vec::new()),
        _ if path.starts_with("echo/") => ("200 OK".into(), format!("{head}\n").into_bytes()),
        (Some(target), _) => (format!("302 Found\r\nLocation: {target}"), Vec::new()),
        (None, Ok(body)) => ("200 OK".into(), body),
        (None, Err(_)) => ("404 Not Found".into(), Vec::new()),
    };
    let extra = fs::read_to_string(directory.join(format!("{path}.head"))).unwrap_or_default().replace('\n', "\r\n");
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n{extra}\r\n", body.len())?;
    if !head.starts_with("HEAD ") {
        stream.write_all(&body)?;
    }
    stream.flush()
}

pub fn self_signed() -> Arc<ServerConfig> {
    with_certificate().0
}

/// Returns a TLS configuration with a new self-signed certificate, and that certificate in PEM form.
pub fn with_certificate() -> (Arc<ServerConfig>, String) {
    let generated = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(generated.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "orch has no other provider")]
    let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    (Arc::new(builder.with_single_cert(vec![generated.cert.der().clone()], key).unwrap()), generated.cert.pem())
}

/// Creates a directory to serve, and runs `script` in it to create its files.
pub fn create_site(cluster: &Cluster, script: &str) -> PathBuf {
    let directory = cluster.dir().join("site");
    fs::create_dir(&directory).unwrap();
    Output::of(Command::new("/bin/sh").args(["-ec", script]).current_dir(&directory).env("HOME", &directory)).ok();
    directory
}
