//! A client of one api service. Paths are relative to `/v1/`.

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
    /// The body of a 200: null if it is empty.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        if self.body.is_empty() { Value::Null } else { serde_json::from_str(&self.body).expect("the body is JSON") }
    }
}

/// The string that a JSON value has to be.
#[track_caller]
pub fn text(value: &Value) -> &str {
    match value {
        Value::String(text) => text,
        other => panic!("{other} is no string"),
    }
}

impl Api {
    pub fn new(port: u16) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        // A kept connection would fail the first request after a restart.
        let agent = config.max_idle_connections(0).timeout_global(Some(TIMEOUT)).build().new_agent();
        Self { url: format!("http://127.0.0.1:{port}"), headers: Vec::new(), agent }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// A client that sends this header with each request.
    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.push((name.into(), value.into()));
        api
    }

    /// Text as it has to be written in a path or a query.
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

    /// Any answer will do.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &str) -> Reply {
        match self.try_call(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    /// Wants a 200, and asks again after a 503 as a client should: a loaded machine can look like an outage.
    #[track_caller]
    fn insist(&self, method: &str, path: &str, body: &str) -> Reply {
        let answer = || self.try_call(method, path, body).ok().filter(|reply| reply.status != 503);
        let reply = until(&format!("an answer to {method} {path}"), answer);
        assert_eq!(reply.status, 200, "{method} {path}: {}", reply.body);
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.insist("GET", path, "").json()
    }

    /// `None` for anything but a 200.
    pub fn try_get(&self, path: &str) -> Option<Value> {
        self.try_call("GET", path, "").ok().filter(|reply| reply.status == 200).map(|reply| reply.json())
    }

    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path)).expect("the answer is a list")
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Value {
        self.insist("PUT", path, &body.to_string()).json()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.insist("DELETE", path, "").json()
    }

    /// Polls a path until its answer is as wanted.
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

    /// The job's allocs, oldest first, those of a purged job of that name too.
    #[track_caller]
    pub fn allocs(&self, job: &str) -> Vec<Value> {
        self.list(&format!("job/{}/allocations?all=true", Self::escape(job)))
    }

    /// Waits until exactly `count` of the job's allocs have this `ClientStatus`, and gives those.
    #[track_caller]
    pub fn wait_for_allocs(&self, job: &str, status: &str, count: usize) -> Vec<Value> {
        until(&format!("{count} {status} allocs of {job}"), || {
            let allocs: Vec<_> = self.allocs(job).into_iter().filter(|alloc| alloc["ClientStatus"] == status).collect();
            (allocs.len() == count).then_some(allocs)
        })
    }

    /// The listing of the node with this name.
    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.list("nodes").into_iter().find(|node| node["Name"] == name).expect("no node has that name")
    }

    /// The events so far. `query` narrows them down, as in `job=web&type=AllocPlaced`.
    #[track_caller]
    pub fn events(&self, query: &str) -> Vec<Value> {
        let events = event_lines(&self.insist("GET", &format!("orch/events?{query}"), "").body);
        assert!(events.iter().all(|event| event.get("error").is_none()), "{:?}", events.last());
        events
    }

    pub(super) fn try_events(&self, query: &str) -> Option<Vec<Value>> {
        Some(event_lines(&self.try_call("GET", &format!("orch/events?{query}"), "").ok()?.body))
    }

    /// Runs `orchctl` on this service, to its end.
    #[track_caller]
    pub fn orchctl(&self, args: &[&str]) -> Output {
        Output::of(self.orchctl_command().args(args))
    }

    /// Runs the stock `nomad` command on this service, to its end. It may fail, and must not panic.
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

/// Leaves out the heartbeats.
fn event_lines(body: &str) -> Vec<Value> {
    body.lines().filter(|line| *line != "{}").filter_map(|line| serde_json::from_str(line).ok()).collect()
}
