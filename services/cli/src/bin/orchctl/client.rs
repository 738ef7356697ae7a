//! The HTTP client: where the cluster is, how a request is spelled, and what its failures mean.

use std::io::Read;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use orch_http::tls::{self, Trust};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use ureq::{Agent, Body};

use crate::socket::{self, Socket};
use crate::{output, shapes, when};

const DEFAULT_ADDRESS: &str = "127.0.0.1:4646";
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the server may stay silent, on an ordinary request or between a stream's heartbeats.
pub const TIMEOUT: Duration = Duration::from_secs(60);
/// How long a blocking query asks the server to hold it. It must be well under [`TIMEOUT`].
const BLOCK_FOR: &str = "30s";
const MAX_REPLY_BYTES: u64 = 4 << 30;
const MAX_ERROR_BYTES: u64 = 64 << 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The flags that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The API's address [default: $NOMAD_ADDR, or 127.0.0.1:4646]
    #[arg(long, global = true, env = "ORCH_ADDR", value_name = "URL")]
    address: Option<String>,
    /// An ACL token's secret. Other users of this host can see a flag, so prefer the variable [default: $NOMAD_TOKEN]
    #[arg(long, global = true, env = "ORCH_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The authority that signed the API's certificate [default: $NOMAD_CACERT, or the system's]
    #[arg(long, global = true, env = "ORCH_CACERT", value_name = "FILE")]
    ca_cert: Option<String>,
    /// The namespace, or * for all of them [default: $NOMAD_NAMESPACE, or default]
    #[arg(long, global = true, env = "ORCH_NAMESPACE")]
    namespace: Option<String>,
    /// Read the cluster as it was at an index, at a time, or such as "10m ago"
    #[arg(long, global = true, value_name = "INDEX|TIME", value_parser = when::moment)]
    pub at: Option<String>,
}

impl Target {
    /// The namespace that the user chose, if any.
    pub fn namespace(&self) -> Option<String> {
        or_variable(self.namespace.as_deref(), "NOMAD_NAMESPACE")
    }

    pub fn client(&self) -> Result<Client> {
        let address = or_variable(self.address.as_deref(), "NOMAD_ADDR");
        let (base, loopback) = base_url(address.as_deref().unwrap_or(DEFAULT_ADDRESS))?;
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_write(Some(TIMEOUT))
            .user_agent(concat!("orchctl/", env!("CARGO_PKG_VERSION")));
        if loopback {
            config = config.proxy(None);
        }
        let user = or_variable(None, "USER").map(|user| HeaderValue::try_from(encode(&user))).transpose()?;
        let token = or_variable(self.token.as_deref(), "NOMAD_TOKEN").map(|token| HeaderValue::try_from(token.trim()));
        let mut token = token.transpose().context("the token has characters that no token has")?;
        token.iter_mut().for_each(|token| token.set_sensitive(true));
        let headers = [("x-nomad-token", token), ("x-orch-user", user)].into_iter();
        let headers = headers.filter_map(|(name, value)| Some((HeaderName::from_static(name), value?))).collect();
        let ca_file = or_variable(self.ca_cert.as_deref(), "NOMAD_CACERT");
        let trust = if base.starts_with("https://") { Trust::from_ca_file(ca_file)? } else { Trust::nobody() };
        Ok(Client {
            agent: orch_http::agent(config, &trust),
            base,
            headers,
            trust,
            namespace: self.namespace(),
            at: self.at.clone(),
            shown: Arc::default(),
        })
    }
}

fn or_variable(given: Option<&str>, variable: &str) -> Option<String> {
    [given.map(str::to_owned), std::env::var(variable).ok()].into_iter().flatten().find(|value| !value.is_empty())
}

/// The URL that routes are appended to, and whether it is on this host.
fn base_url(address: &str) -> Result<(String, bool)> {
    let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
    let uri = url
        .parse::<Uri>()
        .ok()
        .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.query().is_none());
    let Some(host) = uri.as_ref().and_then(Uri::host) else {
        bail!("cannot use the address {address:?}; give it as HOST:PORT, http://HOST:PORT or https://HOST:PORT");
    };
    let loopback =
        host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    Ok((url.trim_end_matches('/').to_owned(), loopback))
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// A path under `/v1`, and its query. Every part is escaped, so users' text cannot change its meaning.
#[derive(Clone, Debug)]
pub struct Route {
    path: String,
    query: Vec<(&'static str, String)>,
}

impl Route {
    pub fn new<const N: usize>(segments: [&str; N]) -> Self {
        Self { path: segments.map(encode).join("/"), query: Vec::new() }
    }

    pub fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.query.push((key, value.to_string()));
        self
    }

    pub fn with_some(self, key: &'static str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |route, value| route.with(key, value))
    }

    fn url(&self, base: &str) -> String {
        let pairs: Vec<_> = self.query.iter().map(|(key, value)| format!("{key}={}", encode(value))).collect();
        format!("{base}/v1/{}{}{}", self.path, if pairs.is_empty() { "" } else { "?" }, pairs.join("&"))
    }
}

/// The server's own word on why it did not do something.
#[derive(Debug, thiserror::Error)]
#[error("{message} (HTTP {status})")]
pub struct Refusal {
    pub status: u16,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, body: &[u8]) -> Self {
        let text = String::from_utf8_lossy(body);
        let message = Some(text.trim()).filter(|text| !text.is_empty()).or(status.canonical_reason());
        Self { status: status.as_u16(), message: message.unwrap_or_default().to_owned() }
    }
}

/// Whether the server has refused a request with this status.
pub fn has_status(error: &anyhow::Error, status: StatusCode) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == status.as_u16())
}

/// Whether asking again could help: the server was out of reach, or the fault was on its side.
pub fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refusal>().is_none_or(|refusal| refusal.status >= 500)
}

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    base: String,
    /// Who is asking.
    headers: HeaderMap,
    trust: Trust,
    namespace: Option<String>,
    at: Option<String>,
    /// The index that `at` turned out to mean. Later requests name that, so all of a command's show one moment.
    shown: Arc<OnceLock<String>>,
}

impl Client {
    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self.clone() }
    }

    /// Reads `route` as it came.
    pub fn get_json(&self, route: Route) -> Result<Value> {
        json(self.send(Method::GET, route, Vec::new(), Some(TIMEOUT))?)
    }

    pub fn get<T: DeserializeOwned + Default>(&self, route: Route) -> Result<T> {
        shapes::read(self.get_json(route)?)
    }

    /// With the token of the next page, if there is one.
    pub fn get_page(&self, route: Route) -> Result<(Value, Option<String>)> {
        let response = self.send(Method::GET, route, Vec::new(), Some(TIMEOUT))?;
        let next = response.headers().get("X-Nomad-NextToken").and_then(|it| it.to_str().ok()).map(Into::into);
        Ok((json(response)?, next))
    }

    /// A read whose question is in a body. It goes as a POST, which no write here does.
    pub fn ask(&self, route: Route, question: &Value) -> Result<Value> {
        json(self.send(Method::POST, route, question.to_string().into_bytes(), Some(TIMEOUT))?)
    }

    pub fn connect(&self, route: Route) -> Result<Socket> {
        socket::connect(&self.url(route), self.headers.clone(), &self.trust)
    }

    fn url(&self, route: Route) -> String {
        let at = self.shown.get().or(self.at.as_ref());
        route.with_some("namespace", self.namespace()).with_some("at", at).url(&self.base)
    }

    /// A blocking query. It answers, with its index, once that is past `index` or the server tires of waiting.
    pub fn get_after<T: DeserializeOwned + Default>(&self, route: Route, index: u64) -> Result<(T, u64)> {
        let route = if index == 0 { route } else { route.with("index", index).with("wait", BLOCK_FOR) };
        let response = self.send(Method::GET, route, Vec::new(), Some(TIMEOUT))?;
        let index = response.headers().get("X-Nomad-Index").and_then(|index| index.to_str().ok()?.parse().ok());
        Ok((shapes::read(json(response)?)?, index.context("the server's reply has no X-Nomad-Index")?))
    }

    /// A reply of any length. Reading it fails when the server is silent for longer than `patience`.
    pub fn stream(&self, route: Route, patience: Option<Duration>) -> Result<impl Read + use<>> {
        Ok(self.send(Method::GET, route, Vec::new(), patience)?.into_body().into_reader())
    }

    pub fn put<T: DeserializeOwned + Default>(&self, route: Route, body: &Value) -> Result<T> {
        shapes::read(json(self.send(Method::PUT, route, body.to_string().into_bytes(), Some(TIMEOUT))?)?)
    }

    pub fn delete<T: DeserializeOwned + Default>(&self, route: Route) -> Result<T> {
        shapes::read(json(self.send(Method::DELETE, route, Vec::new(), Some(TIMEOUT))?)?)
    }

    fn send(&self, method: Method, route: Route, body: Vec<u8>, patience: Option<Duration>) -> Result<Response<Body>> {
        let is_write = !matches!(method, Method::GET | Method::POST);
        if is_write && self.at.is_some() {
            bail!("--at reads the past, which cannot be changed; leave it out for this command");
        }
        if route.path.split('/').any(str::is_empty) {
            bail!("a name or a path is empty");
        }
        let request = Request::builder().method(method).uri(self.url(route));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let sent = if body.is_empty() {
            self.agent.run(self.agent.configure_request(request.body(())?).timeout_per_read(patience).build())
        } else {
            let request = request.header("Content-Type", "application/json").body(body)?;
            self.agent.run(self.agent.configure_request(request).timeout_per_read(patience).build())
        };
        let response = sent.map_err(|error| self.no_answer(error, is_write))?;
        self.note_moment(&response);
        if response.status().is_success() {
            return Ok(response);
        }
        let status = response.status();
        let mut text = Vec::new();
        // The status alone still says something.
        let _ = response.into_body().into_reader().take(MAX_ERROR_BYTES).read_to_end(&mut text);
        Err(Refusal::new(status, &text).into())
    }

    fn note_moment(&self, response: &Response<Body>) {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        if let Some(index) = header("X-Orch-At-Index")
            && self.shown.set(index.to_owned()).is_ok()
        {
            let time = header("X-Orch-At-Time").map(|time| format!(", written at {time}")).unwrap_or_default();
            output::notice(&format!("As of index {index}{time}."));
        }
    }

    fn no_answer(&self, error: ureq::Error, is_write: bool) -> anyhow::Error {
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
        anyhow::anyhow!("no answer from {} ({}); {advice}", self.base, error.into_io())
    }
}

/// An empty reply reads as null.
fn json(response: Response<Body>) -> Result<Value> {
    let body = response.into_body().into_with_config().limit(MAX_REPLY_BYTES).read_to_vec();
    let body = body.context("the server's reply broke off")?;
    if body.trim_ascii().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_slice(&body).context("the reply is not JSON; check that the address is an orch API's")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_one_part_of_a_url() {
        let route = Route::new(["job", "a/b?é*", "summary"]).with("prefix", "x&y=+").with_some("at", None::<u64>);
        assert_eq!(route.url("http://h"), "http://h/v1/job/a%2Fb%3F%C3%A9%2A/summary?prefix=x%26y%3D%2B");
    }

    #[test]
    fn addresses_are_read_with_or_without_a_scheme() {
        assert_eq!(base_url("127.0.0.2:1").unwrap(), ("http://127.0.0.2:1".to_owned(), true));
        assert_eq!(base_url("http://[::1]:1/").unwrap(), ("http://[::1]:1".to_owned(), true));
        assert_eq!(base_url("http://orch.example/api").unwrap(), ("http://orch.example/api".to_owned(), false));
        assert!(base_url("unix:///run/orch").is_err() && base_url("a b").is_err());
    }
}
