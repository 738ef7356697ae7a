//! A real Chromium, driven through chromedriver's WebDriver routes.

use std::process::{Command, Stdio};

use orch_harness::{Process, TIMEOUT, free_port, until};
use orch_tests::cluster::{Cluster, text};
use serde_json::{Value, json};
use ureq::http::Request;

use crate::drivers::cannot_test;

/// WebDriver's name for an element's handle.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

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

/// Elements are named by XPath. The browser's processes bear the cluster's mark, and so end with it.
pub struct Browser {
    agent: ureq::Agent,
    session: String,
    site: String,
    _driver: Process,
}

impl Browser {
    pub fn start(cluster: &Cluster) -> Option<Self> {
        if let Err(error) = Command::new("chromedriver").arg("--version").output() {
            cannot_test(&format!("it needs Chromium and chromedriver, as in Debian's chromium-driver: {error}"));
            return None;
        }
        let (port, home) = (free_port(), cluster.dir().join("browser"));
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("MARKERS", cluster.markers()).env("HOME", &home);
        let driver = Process::spawn(command.stdout(Stdio::null()));
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let mut browser = Self {
            agent: config.timeout_global(Some(TIMEOUT)).build().new_agent(),
            session: format!("http://127.0.0.1:{port}/session"),
            site: cluster.api().url().to_owned(),
            _driver: driver,
        };
        let mut flags = Vec::from_iter(FLAGS.iter().map(ToString::to_string));
        flags.push(format!("--user-data-dir={}", home.display()));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let opened = until("Chromium", || browser.send("POST", "", &json!({"capabilities": {"alwaysMatch": wanted}})));
        browser.session = format!("{}/{}", browser.session, text(&opened["sessionId"]));
        Some(browser)
    }

    /// `None` for any failure, as when the element is not there yet or has just been replaced.
    fn send(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.session));
        let mut response = self.agent.run(request.body(body.to_string()).ok()?).ok()?;
        let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).ok()?;
        response.status().is_success().then(|| answer["value"].take())
    }

    pub fn open(&self, path: &str) {
        self.send("POST", "/url", &json!({"url": format!("{}{path}", self.site)})).expect("the page loads");
    }

    /// The value of a JavaScript expression.
    pub fn ask(&self, expression: &str) -> Value {
        let script = json!({"script": format!("return {expression}"), "args": []});
        self.send("POST", "/execute/sync", &script).unwrap_or_default()
    }

    /// The path and the query.
    pub fn address(&self) -> String {
        text(&self.ask("location.pathname + location.search")).to_owned()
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

    /// Waits until the words are visible.
    #[track_caller]
    pub fn read(&self, words: &str) {
        until(words, || self.ask("document.body.innerText").as_str()?.contains(words).then_some(()));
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

    /// Fails on an exception or a breach of the content security policy. A request that was refused is no fault.
    #[track_caller]
    pub fn assert_no_faults(&self) {
        let log = self.send("POST", "/se/log", &json!({"type": "browser"})).expect("the browser's log");
        let mut faults = log.as_array().cloned().expect("a list");
        faults.retain(|entry| entry["level"] == "SEVERE" && entry["source"] != "network");
        assert_eq!(faults, [] as [Value; 0]);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- browser\n{}", self.ask("location.href + '\\n' + document.body.innerText"));
        }
        self.send("DELETE", "", &json!({}));
    }
}
