//! An HTTP client for one api service. Paths are relative to `/v1/`.

use std::process::Command;

use orch_harness::{TIMEOUT, until};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

use super::program::{self, Output};

#[derive(Clone)]
pub struct Api {
    url: String,
    headers: Vec<(String, String)>,
    agent: ureq::Agent,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    /// Asserts that the status is 200, and parses the body. An empty body gives null.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        if self.body.is_empty() { Value::Null } else { serde_json::from_str(&self.body).expect("the body is JSON") }
    }
}

/// Returns the string in a JSON value, and panics if the value is not a string.
#[track_caller]
pub fn text(value: &Value) -> &str {
    match value {
        Value::String(text) => text,
        other => panic!("{other} is not a string"),
    }
}

impl Api {
    pub fn new(port: u16) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        // Connections are not reused, because a pooled one would fail the first request after a restart.
        let agent = config.max_idle_connections(0).timeout_global(Some(TIMEOUT)).build().new_agent();
        Self { url: format!("http://127.0.0.1:{port}"), headers: Vec::new(), agent }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Returns a client that sends this header with each request.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.push((name.into(), value.into()));
        api
    }

    /// Percent-encodes text for a path or a query.
    pub fn escape(text: &str) -> String {
        utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
    }

    pub fn try_call(&self, method: &str, path: &str, body: &str) -> Result<Reply, ureq::Error> {
        let request = Request::builder().method(method).uri(format!("{}/v1/{path}", self.url));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let (head, mut body) = self.agent.run(request.body(body)?)?.into_parts();
        let body = body.with_config().limit(1 << 30).lossy_utf8(true).read_to_string()?;
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    /// Sends one request, and returns the response whatever its status.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &str) -> Reply {
        match self.try_call(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    /// Sends a request and asserts that the status is 200. It retries after a 503, as a client should, because a loaded
    /// machine can look like an outage.
    #[track_caller]
    fn call_with_retries(&self, method: &str, path: &str, body: &str) -> Reply {
        let attempt = || self.try_call(method, path, body).ok().filter(|reply| reply.status != 503);
        let reply = until(&format!("an answer to {method} {path}"), attempt);
        assert_eq!(reply.status, 200, "{method} {path}: {}", reply.body);
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call_with_retries("GET", path, "").json()
    }

    /// Returns `None` unless the status is 200.
    pub fn try_get(&self, path: &str) -> Option<Value> {
        self.try_call("GET", path, "").ok().filter(|reply| reply.status == 200).map(|reply| reply.json())
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)).expect("the answer is a list")
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        self.call_with_retries("PUT", path, &body.to_string()).json()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.call_with_retries("DELETE", path, "").json()
    }

    /// Polls a path until `is_wanted` accepts the response.
    #[track_caller]
    pub fn wait_for(&self, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        until(&format!("the wanted answer at {path}"), || self.try_get(path).filter(&is_wanted))
    }

    /// Submits a job, and does not wait for it to run.
    #[track_caller]
    pub fn run(&self, job: &Value) -> Value {
        self.put("jobs", &json!({ "Job": job }))
    }

    #[track_caller]
    pub fn stop(&self, job: &str) {
        self.delete(&format!("job/{}", Self::escape(job)));
    }

    #[track_caller]
    pub fn purge(&self, job: &str) {
        self.delete(&format!("job/{}?purge=true", Self::escape(job)));
    }

    #[track_caller]
    pub fn collect_garbage(&self) {
        self.put("system/gc", &json!({}));
    }

    /// Returns the job's allocs, oldest first, including those of a purged job with the same id.
    #[track_caller]
    pub fn allocs(&self, job: &str) -> Vec<Value> {
        self.list(&format!("job/{}/allocations?all=true", Self::escape(job)))
    }

    /// Waits until exactly `count` of the job's allocs have this `ClientStatus`, and returns those.
    #[track_caller]
    pub fn wait_for_allocs(&self, job: &str, status: &str, count: usize) -> Vec<Value> {
        until(&format!("{count} {status} allocs of {job}"), || {
            let allocs: Vec<_> = self.allocs(job).into_iter().filter(|alloc| alloc["ClientStatus"] == status).collect();
            (allocs.len() == count).then_some(allocs)
        })
    }

    /// Returns the entry in the node list for the node with this name.
    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.list("nodes").into_iter().find(|node| node["Name"] == name).expect("no node has that name")
    }

    /// Returns the events so far that match `query`, such as `job=web&type=AllocPlaced`.
    #[track_caller]
    pub fn events(&self, query: &str) -> Vec<Value> {
        let events = event_lines(&self.call_with_retries("GET", &format!("orch/events?{query}"), "").body);
        assert!(events.iter().all(|event| event.get("error").is_none()), "{:?}", events.last());
        events
    }

    pub(super) fn try_events(&self, query: &str) -> Option<Vec<Value>> {
        Some(event_lines(&self.try_call("GET", &format!("orch/events?{query}"), "").ok()?.body))
    }

    /// Runs `orchctl` against this service, and waits for it to exit.
    #[track_caller]
    pub fn orchctl(&self, args: &[&str]) -> Output {
        Output::of(self.orchctl_command().args(args))
    }

    /// Runs the stock `nomad` command against this service, and waits for it to exit. It may fail, but must not panic.
    #[track_caller]
    pub fn nomad(&self, args: &[&str]) -> Output {
        let output = Output::of(self.nomad_command().args(args));
        assert!(!output.stderr.contains("panic"), "nomad {args:?}: {}", output.stderr);
        output
    }

    pub fn nomad_command(&self) -> Command {
        let mut command = program::nomad();
        command.env("NOMAD_ADDR", &self.url);
        command
    }

    pub fn orchctl_command(&self) -> Command {
        let mut command = program::orchctl();
        command.env("ORCH_ADDR", &self.url);
        command
    }
}

/// Parses an event stream, and skips its heartbeats.
fn event_lines(body: &str) -> Vec<Value> {
    body.lines().filter(|line| *line != "{}").filter_map(|line| serde_json::from_str(line).ok()).collect()
}
