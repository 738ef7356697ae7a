//! The client for the HTTP API.

mod flags;
mod reply;
mod route;
mod websocket;

use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use orch_http::tls::{self, Trust};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{HeaderMap, Method, Request, Response};
use ureq::{Agent, Body};

pub use self::flags::ClusterFlags;
pub use self::reply::{ApiError, Reply, has_status, is_transient};
pub use self::route::Route;
pub(crate) use self::route::route;
pub use self::websocket::Socket;
use crate::output;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server may stay silent, on an ordinary request or between a stream's heartbeats.
pub const TIMEOUT: Duration = Duration::from_secs(60);
/// The `wait` of a blocking query. It must be well under [`TIMEOUT`].
const BLOCKING_WAIT: &str = "30s";
const RETRIES: u32 = 15;
const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    base_url: String,
    /// The token and the user's name.
    identity_headers: HeaderMap,
    trust: Trust,
    namespace: Option<String>,
    /// The value of `--at`.
    at: Option<String>,
    /// The index that the server resolved `at` to. Later requests use it, so that a command shows a single moment.
    resolved_at: Arc<OnceLock<String>>,
}

impl Client {
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self.clone() }
    }

    /// A client for all namespaces, unless the user chose one.
    pub fn in_any_namespace(&self) -> Self {
        self.in_namespace(self.namespace().unwrap_or("*"))
    }

    pub fn get<T: DeserializeOwned>(&self, route: Route) -> Result<T> {
        self.get_reply(route)?.parse()
    }

    pub fn get_reply(&self, route: Route) -> Result<Reply> {
        self.call(Method::GET, route, Vec::new())
    }

    /// A blocking query, which returns once the result's index is past `index` or the wait is over. With an index of 0
    /// it returns at once.
    pub fn get_blocking(&self, route: Route, index: u64) -> Result<Reply> {
        self.get_reply(if index == 0 { route } else { route.with("index", index).with("wait", BLOCKING_WAIT) })
    }

    /// Sends a read request that has a body. orchctl uses POST only for reads, so POST is allowed with `--at`.
    pub fn post_query(&self, route: Route, body: &impl Serialize) -> Result<Reply> {
        self.call(Method::POST, route, serde_json::to_vec(body)?)
    }

    pub fn put(&self, route: Route, body: &impl Serialize) -> Result<Reply> {
        self.call(Method::PUT, route, serde_json::to_vec(body)?)
    }

    pub fn put_empty(&self, route: Route) -> Result<Reply> {
        self.call(Method::PUT, route, b"{}".to_vec())
    }

    pub fn delete(&self, route: Route) -> Result<Reply> {
        self.call(Method::DELETE, route, Vec::new())
    }

    /// Streams a reply of any length. Reading fails when the server is silent for longer than `read_timeout`.
    pub fn stream(&self, route: Route, read_timeout: Option<Duration>) -> Result<impl Read + use<>> {
        Ok(self.send(Method::GET, route, Vec::new(), read_timeout)?.into_body().into_reader())
    }

    /// Like [`Self::stream`], and also returns about how many bytes the server expects to send.
    pub fn download(&self, route: Route) -> Result<(impl Read + use<>, u64)> {
        let response = self.send(Method::GET, route, Vec::new(), Some(TIMEOUT))?;
        let estimate = response.headers().get("X-Orch-Estimated-Bytes").and_then(|bytes| bytes.to_str().ok());
        let estimate = estimate.and_then(|bytes| bytes.parse().ok()).unwrap_or(0);
        Ok((response.into_body().into_reader(), estimate))
    }

    /// Sends a read request that takes long, and shows its progress. It is a POST if it has a `body`.
    pub fn query_with_progress(&self, route: Route, body: Option<Vec<u8>>) -> Result<Reply> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        // An api service of the previous release sends nothing until it is done, so the request has no timeout.
        Reply::receive_with_progress(self.send(method, route.with("progress", true), body.unwrap_or_default(), None)?)
    }

    pub fn open_websocket(&self, route: Route) -> Result<Socket> {
        websocket::connect(&self.url(route), self.identity_headers.clone(), &self.trust)
    }

    fn url(&self, route: Route) -> String {
        let at = self.resolved_at.get().or(self.at.as_ref());
        route.with_optional("namespace", self.namespace()).with_optional("at", at).url(&self.base_url)
    }

    fn call(&self, method: Method, route: Route, body: Vec<u8>) -> Result<Reply> {
        Reply::receive(self.send(method, route, body, Some(TIMEOUT))?)
    }

    fn send(&self, method: Method, route: Route, body: Vec<u8>, timeout: Option<Duration>) -> Result<Response<Body>> {
        let is_write = !matches!(method, Method::GET | Method::POST);
        if is_write && self.at.is_some() {
            bail!("--at reads the past, which cannot be changed; leave it out for this command");
        }
        if route.has_empty_segment() {
            bail!("a name or a path is empty");
        }
        let mut request = Request::builder().method(method).uri(self.url(route));
        for (name, value) in &self.identity_headers {
            request = request.header(name, value);
        }
        let sent = if body.is_empty() {
            self.agent.run(self.agent.configure_request(request.body(())?).timeout_per_read(timeout).build())
        } else {
            let request = request.header("Content-Type", "application/json").body(body)?;
            self.agent.run(self.agent.configure_request(request).timeout_per_read(timeout).build())
        };
        let response = sent.map_err(|error| self.explain_connection_error(error, is_write))?;
        self.remember_resolved_at(&response);
        if response.status().is_success() { Ok(response) } else { Err(ApiError::receive(response).into()) }
    }

    fn remember_resolved_at(&self, response: &Response<Body>) {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        if let Some(index) = header("X-Orch-At-Index")
            && self.resolved_at.set(index.to_owned()).is_ok()
        {
            let time = header("X-Orch-At-Time").map(|time| format!(", written at {time}")).unwrap_or_default();
            output::notice(&format!("As of index {index}{time}."));
        }
    }

    fn explain_connection_error(&self, error: ureq::Error, is_write: bool) -> anyhow::Error {
        use ureq::Error::{ConnectionFailed, HostNotFound, Io, Timeout};
        let never_connected = matches!(&error, HostNotFound | ConnectionFailed | Timeout(ureq::Timeout::Connect))
            || matches!(&error, Io(error) if error.kind() == std::io::ErrorKind::ConnectionRefused);
        let advice = if matches!(&error, Io(error) if tls::is_tls_error(error)) {
            "check that the API speaks TLS under that name, and give its authority with --ca-cert or ORCH_CACERT"
        } else if is_write && !never_connected {
            "the change may have been saved, so look before you try again"
        } else {
            "start a cluster with `orchd dev`, or name yours with --address or ORCH_ADDR"
        };
        anyhow::anyhow!("no answer from {} ({}); {advice}", self.base_url, error.into_io())
    }
}

/// Retries a read for as long as a restart of the server may take.
pub fn with_retries<T>(read: impl Fn() -> Result<T>) -> Result<T> {
    for _ in 0..RETRIES {
        match read() {
            Err(error) if is_transient(&error) => thread::sleep(RETRY_DELAY),
            result => return result,
        }
    }
    read()
}
