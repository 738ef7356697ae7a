//! Noisy neighbours: jobs and clients that ask for far more than their share, and a small job that they must not delay.

use std::io::Write;
use std::net::TcpStream;

use orch_harness::TIMEOUT;
use serde_json::{Value, json};

use crate::cluster::{Api, FOREVER, Job};

/// A template that matches one costly regular expression many times.
pub const ONE_PATTERN: &str = r#"{{ range loop 15000 }}{{ regexMatch "\\w{20}" "a" }}{{ end }}"#;
/// A template with 15,000 different regular expressions, which together take minutes to compile.
pub const MANY_PATTERNS: &str = r#"{{ range $n := loop 15000 }}{{ regexMatch (print "\\w{19}" $n) "a" }}{{ end }}"#;

/// Returns a service job whose task renders this template.
pub fn template_job(id: &str, template: &str) -> Job {
    let templates = json!([{"EmbeddedTmpl": template, "DestPath": "local/file"}]);
    Job::service(id, FOREVER).set_in_tasks("Templates", templates).no_restarts().no_reschedules()
}

/// Returns a small job. It has a template, so it competes with the noisy neighbours for the API, the scheduler and the
/// node's template threads.
pub fn small_job(id: &str) -> Job {
    template_job(id, r#"{{ env "NOMAD_JOB_ID" }}"#)
}

/// Appends `mib` MiB or a little more, as versions of a job that has no allocs.
pub fn fill_log(api: &Api, mib: usize) {
    for version in 0..5 * mib {
        let meta = json!({"padding": " ".repeat(210_000) + &version.to_string()});
        api.run(&Job::service("padding", FOREVER).count(0).set("Meta", meta));
    }
}

fn send(api: &Api, text: &str) -> TcpStream {
    let mut connection = TcpStream::connect(api.url().trim_start_matches("http://")).expect("the API listens");
    connection.set_read_timeout(Some(TIMEOUT)).expect("the timeout is not zero");
    connection.write_all(text.as_bytes()).expect("the API takes a request");
    connection
}

/// Opens `count` streams and reads none of them. Returns once every response has begun.
pub fn stalled_readers(api: &Api, path: &str, count: usize) -> Vec<TcpStream> {
    let readers: Vec<_> = (0..count).map(|_| send(api, &format!("GET /v1/{path} HTTP/1.0\r\n\r\n"))).collect();
    for reader in &readers {
        let mut status = [0; 12];
        reader.peek(&mut status).expect("the API answers");
        assert_eq!(&status[9..], b"200");
    }
    readers
}

/// Opens `count` uploads, each of which sends only one byte of a chunked body.
pub fn stalled_uploads(api: &Api, count: usize) -> Vec<TcpStream> {
    let request = "PUT /v1/jobs HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{\r\n";
    (0..count).map(|_| send(api, request)).collect()
}

/// Returns a request body of nearly 4 MiB that consists of JSON objects with one member each.
pub fn body_of_tiny_objects() -> String {
    format!(r#"{{"Job": {{"ID": "tiny", "Meta": [{}{{}}]}}}}"#, r#"{"a":1},"#.repeat(520_000))
}

/// Returns a job with many groups of the highest count, none of which fits on any node.
pub fn unplaceable_job(id: &str) -> Job {
    let job = Job::service(id, FOREVER).count(1_000_000).set_in_tasks("Resources", json!({"MemoryMB": 100_000_000}));
    let named = |number| {
        let mut group = job["TaskGroups"][0].clone();
        group["Name"] = format!("group-{number}").into();
        group
    };
    let groups: Value = (0..300).map(named).collect();
    job.set("TaskGroups", groups)
}

/// Returns a job with as many costly regular expression constraints as a job may have.
pub fn constrained_job(id: &str) -> Job {
    let rule = |number| {
        let pattern = format!(r"\w{{99}}{number}|n");
        json!({"LTarget": "${node.unique.name}", "Operand": "regexp", "RTarget": pattern})
    };
    Job::service(id, FOREVER).set("Constraints", (0..64).map(rule).collect::<Value>())
}
