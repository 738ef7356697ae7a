//! A real Chromium, driven through chromedriver's WebDriver routes.

use std::process::{Command, Stdio};

use orch_harness::{Process, TIMEOUT, free_port, until};
use orch_tests::cluster::{Cluster, text};
use serde_json::{Value, json};
use ureq::http::Request;

use crate::drivers::skip_test;

/// The key under which WebDriver returns an element's handle.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

/// WebDriver's codes for the keys Home, right arrow and Escape.
pub const HOME: &str = "\u{e011}";
pub const RIGHT: &str = "\u{e014}";
pub const ESCAPE: &str = "\u{e00c}";

const FLAGS: &[&str] = &[
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--window-size=1400,1000",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// A browser session. Its methods take XPath expressions. The browser's processes inherit the cluster's `MARKERS`
/// variable, so the cluster kills them when it is dropped.
pub struct Browser {
    agent: ureq::Agent,
    session: String,
    base_url: String,
    _driver: Process,
}

impl Browser {
    pub fn start(cluster: &Cluster) -> Option<Self> {
        if let Err(error) = Command::new("chromedriver").arg("--version").output() {
            skip_test(&format!("it needs Chromium and chromedriver, as in Debian's chromium-driver: {error}"));
            return None;
        }
        let port = free_port();
        let home = cluster.dir().join("browser");
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("MARKERS", cluster.markers()).env("HOME", &home);
        let driver = Process::spawn(command.stdout(Stdio::null()));
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let mut browser = Self {
            agent: config.timeout_global(Some(TIMEOUT)).build().new_agent(),
            session: format!("http://127.0.0.1:{port}/session"),
            base_url: cluster.api().url().to_owned(),
            _driver: driver,
        };
        let mut flags = Vec::from_iter(FLAGS.iter().map(ToString::to_string));
        flags.push(format!("--user-data-dir={}", home.display()));
        let capabilities = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let opened =
            until("Chromium", || browser.send("POST", "", &json!({"capabilities": {"alwaysMatch": capabilities}})));
        browser.session = format!("{}/{}", browser.session, text(&opened["sessionId"]));
        Some(browser)
    }

    /// Sends a WebDriver command. Returns `None` on any failure, as when an element does not exist yet or was just
    /// replaced.
    fn send(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.session));
        let mut response = self.agent.run(request.body(body.to_string()).ok()?).ok()?;
        let mut reply: Value = serde_json::from_reader(response.body_mut().as_reader()).ok()?;
        response.status().is_success().then(|| reply["value"].take())
    }

    pub fn open(&self, path: &str) {
        self.send("POST", "/url", &json!({"url": format!("{}{path}", self.base_url)})).expect("the page loads");
    }

    /// Returns the value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.send("POST", "/execute/sync", &script).unwrap_or_default()
    }

    /// Returns the path and query of the current page.
    pub fn address(&self) -> String {
        text(&self.evaluate("location.pathname + location.search")).to_owned()
    }

    fn find(&self, path: &str) -> Option<String> {
        let found = self.send("POST", "/element", &json!({"using": "xpath", "value": path}))?;
        found[ELEMENT].as_str().map(str::to_owned)
    }

    pub fn has(&self, path: &str) -> bool {
        self.find(path).is_some()
    }

    #[track_caller]
    pub fn wait_for(&self, path: &str) {
        until(path, || self.find(path));
    }

    /// Waits until the page shows this text.
    #[track_caller]
    pub fn wait_for_text(&self, expected: &str) {
        until(expected, || self.evaluate("document.body.innerText").as_str()?.contains(expected).then_some(()));
    }

    #[track_caller]
    pub fn click(&self, path: &str) {
        until(path, || self.send("POST", &format!("/element/{}/click", self.find(path)?), &json!({})));
    }

    /// Clicks the first button or link with this label, once it is enabled.
    #[track_caller]
    pub fn press(&self, label: &str) {
        self.click(&format!("(//a | //button[not(@disabled)])[normalize-space() = '{label}']"));
    }

    #[track_caller]
    pub fn type_in(&self, path: &str, keys: &str) {
        until(path, || self.send("POST", &format!("/element/{}/value", self.find(path)?), &json!({"text": keys})));
    }

    /// Fails if the browser has logged an exception or a content security policy violation. Failed requests are
    /// ignored.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        let log = self.send("POST", "/se/log", &json!({"type": "browser"})).expect("the browser's log");
        let mut errors = log.as_array().cloned().expect("a list");
        errors.retain(|entry| entry["level"] == "SEVERE" && entry["source"] != "network");
        assert_eq!(errors, [] as [Value; 0]);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- browser\n{}", self.evaluate("location.href + '\\n' + document.body.innerText"));
        }
        self.send("DELETE", "", &json!({}));
    }
}
