//! With default settings, no secret leaks by any known route.

mod history;
mod host;
mod nats;
mod planted;
mod tasks;

use std::path::{Path, PathBuf};

use orch_tests::cluster::Job;
use serde_json::{Value, json};

use crate::access::files;
use crate::templates::{WORD, template};

/// Returns the files under `dir` that contain any of these secrets.
fn files_containing(dir: &Path, secrets: &[&str]) -> Vec<PathBuf> {
    let holds = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        secrets.iter().any(|secret| text.contains(secret))
    };
    files(dir).into_iter().filter(|(_, bytes)| holds(bytes)).map(|(path, _)| path).collect()
}

/// Gives each task the environment variable `P` and the file `secrets/word`, both rendered from [`WORD`], a template
/// that prints the secret that the test has stored with `set_word`.
fn with_secret_templates(job: Job) -> Job {
    let variable = template(&format!("P='{WORD}'"), "secrets/env", json!({"Envvars": true}));
    job.set_in_tasks("Templates", json!([variable, template(WORD, "secrets/word", json!({}))]))
}

/// Returns a batch job with this `config`, which is neither restarted nor rescheduled.
fn job_without_retries(id: &str, config: Value) -> Job {
    Job::batch(id, "").no_restarts().no_reschedules().set_in_tasks("Config", config)
}

/// Returns a task's `Services`: one service with a check that runs `script`, and an HTTP check that fails.
fn script_check(script: &str) -> Value {
    const SECOND: u64 = 1_000_000_000;
    let check = json!({
        "Name": "script", "Type": "script", "Command": "/bin/sh", "Args": ["-c", script],
        "Interval": SECOND, "Timeout": 30 * SECOND,
    });
    // Nothing listens on the port, so this check reports a failure.
    let request = json!({
        "Name": "request", "Type": "http", "Path": "/${P}", "Header": {"X-Word": ["${P}"]},
        "Interval": SECOND, "Timeout": SECOND,
    });
    let port = orch_harness::free_port().to_string();
    json!([{"Name": "checked", "Address": "127.0.0.1", "PortLabel": port, "Checks": [check, request]}])
}
