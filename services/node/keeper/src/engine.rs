//! A client for a Docker engine's API on a Unix socket.
//!
//! Keepers have one thread and no async runtime, so the client blocks. It speaks HTTP/1.0 with one request per
//! connection: a response then ends with its connection, and closing the connection cancels the request.

use std::fmt::{self, Write as _};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::AttemptId;

/// The container label that holds the node's id. A container counts as this node's only if it has both this label and
/// an attempt's [name](container_name).
pub const NODE_LABEL: &str = "orch.node";

/// Minor versions of the API: the oldest that has all that orch uses, and the newest that it was written against.
const OLDEST_API: u32 = 40;
const NEWEST_API: u32 = 44;
const MAX_HEAD_BYTES: usize = 16 * 1024;
const MAX_BODY_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// The request was not sent.
    #[error("could not reach the Docker engine at {0}: {1}")]
    Unreachable(PathBuf, io::Error),
    /// The request was sent and got no response. It may still take effect.
    #[error("the Docker engine did not answer: {0}")]
    Silent(io::Error),
    #[error("{message}")]
    Refused { status: u16, message: String },
}

impl EngineError {
    /// Builds the error from the body of an unsuccessful response.
    pub fn refused(status: u16, body: &[u8]) -> Self {
        let message =
            serde_json::from_slice::<Value>(body).ok().and_then(|body| body["message"].as_str().map(Into::into));
        Self::Refused { status, message: message.unwrap_or_else(|| format!("the Docker engine answered {status}")) }
    }

    /// Whether the request itself is at fault, so that a retry would fail in the same way.
    pub fn is_permanent(&self) -> bool {
        matches!(self, Self::Refused { status: 400 | 401 | 403 | 404, .. })
    }
}

impl From<io::Error> for EngineError {
    fn from(error: io::Error) -> Self {
        Self::Silent(if error.kind() == io::ErrorKind::WouldBlock { io::ErrorKind::TimedOut.into() } else { error })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Engine {
    socket: PathBuf,
    /// The negotiated minor version of the API, shared between clones. While it is 0, requests name no version.
    api: Arc<AtomicU32>,
    /// The read and write timeout of each connection.
    #[serde(rename = "patience")]
    pub timeout: Duration,
}

impl Engine {
    pub fn new(socket: PathBuf, timeout: Duration) -> Self {
        Self { socket, api: Arc::default(), timeout }
    }

    /// Negotiates a version of the API that both sides know, and returns the engine's own version.
    pub fn negotiate(&self) -> Result<String, EngineError> {
        let version_info = parse(self.open_with_version(0, "GET", "/version", "")?)?;
        let minor = |key: &str| version_info[key].as_str()?.strip_prefix("1.")?.parse::<u32>().ok();
        let Some(newest) = minor("ApiVersion").filter(|&newest| newest >= OLDEST_API) else {
            return Err(EngineError::Refused { status: 400, message: "orch needs Docker 19.03 or later".into() });
        };
        self.api.store(newest.min(NEWEST_API).max(minor("MinAPIVersion").unwrap_or(0)), Ordering::Relaxed);
        Ok(version_info["Version"].as_str().unwrap_or_default().to_owned())
    }

    fn api(&self) -> u32 {
        self.api.load(Ordering::Relaxed)
    }

    /// Sends a request's head. The caller writes `length` bytes of body, and reads the response. A streamed request
    /// cannot be retried here, so the API version is negotiated first.
    pub fn send(&self, method: &str, path: &str, header: (&str, &str), length: u64) -> Result<UnixStream, EngineError> {
        self.negotiate()?;
        self.send_with_version(self.api(), method, path, header, length)
    }

    /// Sends a request's head with `api` as the minor version of the API. With 0, it names no version.
    fn send_with_version(
        &self,
        api: u32,
        method: &str,
        path: &str,
        (name, value): (&str, &str),
        length: u64,
    ) -> Result<UnixStream, EngineError> {
        let mut stream = self.connect().map_err(|error| EngineError::Unreachable(self.socket.clone(), error))?;
        let prefix = if api == 0 { String::new() } else { format!("/v1.{api}") };
        let head = format!(
            "{method} {prefix}{path} HTTP/1.0\r\nHost: docker\r\n{name}: {value}\r\nContent-Length: {length}\r\n\r\n"
        );
        stream.write_all(head.as_bytes())?;
        Ok(stream)
    }

    /// The timeouts are set first, since `connect` blocks too when the engine has stopped accepting.
    fn connect(&self) -> io::Result<UnixStream> {
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let stream = UnixStream::from(socket);
        stream.set_read_timeout(Some(self.timeout))?;
        stream.set_write_timeout(Some(self.timeout))?;
        rustix::net::connect(&stream, &SocketAddrUnix::new(&self.socket)?)?;
        Ok(stream)
    }

    /// Makes a request, and returns the connection at the start of the response's body.
    ///
    /// An upgraded engine may have dropped the negotiated version, and then responds with 400. So after a 400 the
    /// version is negotiated again, and the request is retried if it changed.
    pub fn open(&self, method: &str, path: &str, body: Option<&Value>) -> Result<UnixStream, EngineError> {
        let (body, api) = (body.map(Value::to_string).unwrap_or_default(), self.api());
        let response = self.open_with_version(api, method, path, &body);
        if let Err(EngineError::Refused { status: 400, .. }) = response {
            self.negotiate()?;
            if self.api() != api {
                return self.open_with_version(self.api(), method, path, &body);
            }
        }
        response
    }

    fn open_with_version(&self, api: u32, method: &str, path: &str, body: &str) -> Result<UnixStream, EngineError> {
        let mut stream =
            self.send_with_version(api, method, path, ("Content-Type", "application/json"), body.len() as u64)?;
        // An engine that refuses the request may close the connection before it has the body. Its response says why.
        let _ = stream.write_all(body.as_bytes());
        // The head is read one byte at a time, so that no part of the body sits in a buffer while the caller polls the
        // socket.
        let (mut head, mut byte) = (Vec::new(), [0]);
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_HEAD_BYTES {
            stream.read_exact(&mut byte)?;
            head.extend(byte);
        }
        match status(&head)? {
            200..300 => Ok(stream),
            status => Err(EngineError::refused(status, &read_body(stream)?)),
        }
    }

    /// Makes a request, and parses the JSON response. An empty body gives `Value::Null`.
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, EngineError> {
        parse(self.open(method, path, body)?)
    }

    /// Makes a GET request. A 404 gives `None`.
    pub fn find(&self, path: &str) -> Result<Option<Value>, EngineError> {
        match self.call("GET", path, None) {
            Ok(Value::Null) => Err(EngineError::Silent(io::ErrorKind::UnexpectedEof.into())),
            Err(EngineError::Refused { status: 404, .. }) => Ok(None),
            response => response.map(Some),
        }
    }

    /// Kills and removes an attempt's container, with its anonymous volumes. Success means that `node` has no container
    /// for the attempt.
    pub fn remove(&self, node: &str, attempt: &AttemptId) -> Result<(), EngineError> {
        let found = self.find(&format!("/containers/{}/json", container_name(attempt)))?;
        let own = found.filter(|container| container["Config"]["Labels"][NODE_LABEL] == node);
        let Some(id) = own.as_ref().and_then(|container| container["Id"].as_str()) else { return Ok(()) };
        match self.call("DELETE", &format!("/containers/{}?force=1&v=1", Escaped(id)), None) {
            Ok(_) | Err(EngineError::Refused { status: 404, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Parses the status code in the first line of a response.
pub fn status(head: &[u8]) -> io::Result<u16> {
    let digits = head.strip_prefix(b"HTTP/1.").and_then(|rest| rest.get(2..5));
    digits
        .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok())
        .ok_or_else(|| io::Error::other("no HTTP status"))
}

fn parse(stream: UnixStream) -> Result<Value, EngineError> {
    let body = read_body(stream)?;
    if body.is_empty() { Ok(Value::Null) } else { Ok(serde_json::from_slice(&body).map_err(io::Error::from)?) }
}

fn read_body(stream: UnixStream) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    match stream.take(MAX_BODY_BYTES).read_to_end(&mut body) {
        // The engine resets the connection after its response if it has not read the whole request.
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset && !body.is_empty() => Ok(body),
        result => result.map(|_| body),
    }
}

/// `orch-TASK-ALLOC-NUMBER`. Container names are unique within an engine, so an attempt can never have two containers.
pub fn container_name(AttemptId { alloc, task, number }: &AttemptId) -> String {
    let mut name = String::new();
    for byte in task.bytes() {
        let is_allowed = byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        let _ = if is_allowed { write!(name, "{}", char::from(byte)) } else { write!(name, ".{byte:02x}") };
    }
    format!("orch-{name}-{alloc}-{number}")
}

/// Percent-encodes text as one segment of a path, or one value in a query.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.bytes().try_for_each(|byte| match byte {
            b'-' | b'_' | b'.' => f.write_char(byte.into()),
            _ if byte.is_ascii_alphanumeric() => f.write_char(byte.into()),
            _ => write!(f, "%{byte:02X}"),
        })
    }
}

/// Demultiplexes the output of a container that has no terminal.
///
/// Each frame is a byte for its stream, three zeros, a length in four bytes, and that many bytes of output.
#[derive(Default)]
pub struct Frames {
    header: Vec<u8>,
    is_stderr: bool,
    remaining: usize,
}

impl Frames {
    /// Calls `write` for each piece of output in `bytes`. Its first argument is true for standard error.
    pub fn split(&mut self, mut bytes: &[u8], mut write: impl FnMut(bool, &[u8])) {
        while let Some((&first, rest)) = bytes.split_first() {
            if self.remaining > 0 {
                let output;
                (output, bytes) = bytes.split_at(self.remaining.min(bytes.len()));
                self.remaining -= output.len();
                write(self.is_stderr, output);
                continue;
            }
            self.header.push(first);
            bytes = rest;
            if let [stream, _, _, _, a, b, c, d] = self.header[..] {
                (self.is_stderr, self.remaining) = (stream == 2, u32::from_be_bytes([a, b, c, d]) as usize);
                self.header.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn special_characters_are_escaped_in_container_names_and_paths() {
        let name = |task: &str| container_name(&AttemptId { alloc: "a1".into(), task: task.into(), number: 2 });
        assert_eq!(
            [name("web_1"), name("a b?"), name("a.20")],
            ["orch-web_1-a1-2", "orch-a.20b.3f-a1-2", "orch-a.2e20-a1-2"]
        );
        assert_eq!(Escaped("a/b:1&c \r\n").to_string(), "a%2Fb%3A1%26c%20%0D%0A");
    }

    #[test]
    fn frames_are_split_wherever_the_chunks_end() {
        let stream = b"\x01\0\0\0\0\0\0\x03a\xffb\x02\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\x01e\x01\0\0\0\0\0\0\x01\n";
        for size in 1..=stream.len() {
            let (mut frames, mut written) = (Frames::default(), [Vec::<u8>::new(), Vec::new()]);
            for chunk in stream.chunks(size) {
                frames.split(chunk, |is_stderr, bytes| written[usize::from(is_stderr)].extend(bytes));
            }
            assert_eq!(written, [&b"a\xffb\n"[..], b"e"]);
        }
    }
}
