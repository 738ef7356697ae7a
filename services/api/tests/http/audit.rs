//! The audit trail.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use orch_api::Discovery;
use orch_api::access::Settings;
use orch_harness::{TIMEOUT, until};
use orch_model::{Event, FormatLevel, Subject};
use serde_json::{Value, json};

use crate::acl::{User, bootstrap, serve_with_acls};
use crate::faults::{Fault, faulty_log};
use crate::fixture::*;

const AUDITOR: &str = r#"audit { policy = "read" }"#;
const PLANTED: &str = "hunter2";

fn raise_level(fixture: &Fixture) {
    fixture.append(Subject::Intent, vec![Event::FormatRaised { level: FormatLevel::TWO }]);
}

pub fn start_at_level_two() -> (Fixture, Server) {
    let (fixture, _) = start();
    raise_level(&fixture);
    let api = serve_with_acls(&fixture);
    (fixture, api)
}

/// Reads every page, and returns the entries oldest first.
fn trail(user: &User, query: &str) -> Vec<Value> {
    let mut entries = Vec::new();
    let mut token = json!("");
    while let Some(next) = token.as_str() {
        let page = user.get(&format!("/v1/orch/audit?{query}&next_token={next}")).json();
        entries.extend(page["Entries"].as_array().unwrap().iter().cloned());
        token = page["NextToken"].clone();
    }
    entries.reverse();
    entries
}

/// The records on the audit subject, and the sum of the counts in them.
fn logged(fixture: &Fixture) -> (usize, u64) {
    let mut entries = fixture.log.entries().unwrap();
    entries.retain(|entry| entry.subject == Subject::Audit);
    let count = |event: &Event| if let Event::Audited { occurrences, .. } = event { occurrences.count } else { 0 };
    (entries.len(), entries.iter().flat_map(|entry| entry.events().map(count)).sum())
}

fn stop(fixture: &Fixture, api: Server) {
    api.shutdown.cancel();
    fixture.runtime.block_on(api.task).unwrap();
}

/// Sends the requests on one connection, and asserts that each is denied.
fn flood(api: &Server, paths: impl Iterator<Item = String>) {
    let mut connection = BufReader::new(TcpStream::connect(api.address).unwrap());
    connection.get_ref().set_read_timeout(Some(TIMEOUT)).unwrap();
    for path in paths {
        connection.get_mut().write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).unwrap();
        let head: Vec<_> = (&mut connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert!(head[0].contains("403"), "{head:?}");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        connection.read_exact(&mut vec![0; length.parse().unwrap()]).unwrap();
    }
}

#[test]
fn ten_thousand_denials_add_a_bounded_number_of_records_and_are_all_counted() {
    for varies in [false, true] {
        let (fixture, api) = start_at_level_two();
        let root = bootstrap(&api);
        let began = std::time::Instant::now();
        flood(&api, (0..10_000).map(|number| format!("/v1/job/j{}", if varies { number } else { 0 })));
        let denials = trail(&root, "kind=RequestDenied");
        assert_eq!(denials.iter().map(|entry| entry["Count"].as_u64().unwrap()).sum::<u64>(), 10_000);

        // A window has a record for each of a client's keys, and one for the repeats. One record opens the subject.
        let windows = 1 + began.elapsed().as_secs() as usize / 30;
        let (records, count) = logged(&fixture);
        assert!(count == 10_000 && records <= 1 + windows * if varies { 18 } else { 2 }, "{records} {count}");
        assert_eq!(json!([denials[0]["Actor"], denials[0]["Address"]]), json!(["user:anonymous", "127.0.0.1"]));
    }
}

#[test]
fn every_read_of_a_secret_is_in_the_log_before_its_answer_and_no_entry_holds_the_secret() {
    let (fixture, _) = start();
    raise_level(&fixture);
    let listener = fixture.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let consul_address = listener.local_addr().unwrap();
    let discovery = Discovery { consul: Some(listener.into()), dns: None };
    let api = fixture.serve_discovery(fixture.log.clone(), Settings { acl: true, ..Settings::default() }, discovery);
    let root = bootstrap(&api);
    let items = json!({"Items": {"value": PLANTED}});
    let set = |path: &str| root.put(&format!("/v1/var/{path}"), items.clone()).index();
    let past = ["plain", "conflict", "past", "consul/kv/one", "consul/kv/tree/leaf"].map(set)[2];
    let source = json!({"Source": format!("# {PLANTED}"), "Format": "hcl2"});
    root.put("/v1/jobs", json!({"Job": job("web"), "Submission": source})).json();
    let consul = |path: &str, token: &str| {
        let agent: ureq::Agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        let request = agent.get(format!("http://{consul_address}/v1/kv/{path}")).header("X-Consul-Token", token);
        request.call().unwrap().status().as_u16()
    };

    let reads: [(&dyn Fn() -> u16, u16, &str); 10] = [
        (&|| root.get("/v1/var/plain").status, 200, "variable \"plain\""),
        (&|| root.put("/v1/var/conflict?cas=1", items.clone()).status, 409, "variable \"conflict\""),
        (&|| root.get(&format!("/v1/var/past?at={past}")).status, 200, "variable \"past\""),
        (&|| consul("one?raw", root.secret()), 200, "variable \"consul/kv/one\""),
        (&|| consul("tree?recurse", root.secret()), 200, "variable \"consul/kv/tree/leaf\""),
        (&|| root.get("/v1/job/web/submission?version=0").status, 200, "the source of version 0 of job"),
        (&|| root.get("/v1/orch/keyring/export").status, 200, "the keys were exported"),
        (&|| root.get("/v1/orch/log/backup").status, 200, "a backup was taken"),
        (&|| consul("one", "mistyped"), 403, "GET \"/v1/kv/one\" was denied: ACL token not found"),
        (&|| api.send("GET", "/v1/jobs", &[("Origin", "http://a.test")], b"").status, 403, "another site's page"),
    ];
    for (read, status, summary) in reads {
        assert_eq!(read(), status, "{summary}");
        let last = fixture.log.entries().unwrap().pop().unwrap().record;
        assert!(last.events[0].to_string().contains(summary), "{last:?} lacks {summary}");
        assert_eq!(last.sender.unwrap().accessor.is_some(), status != 403);
    }
    root.get("/v1/vars").json();
    root.get("/v1/var/missing").assert_fails(404, "variable not found");
    assert_eq!(logged(&fixture).1, 10);

    let long = "x".repeat(5_000);
    api.get(&format!("/v1/acl/token/{}?q={PLANTED}", root.secret().to_uppercase())).assert_fails(403, "denied");
    api.get(&format!("/v1/job/{long}")).assert_fails(403, "denied");
    let shown = json!(trail(&root, "")).to_string() + &root.get("/v1/orch/events?type=Audited").text;
    assert!(shown.contains("/v1/acl/token/<secret>") && shown.contains("xxx…"), "{shown}");
    assert!([PLANTED, root.secret(), &long[..300]].iter().all(|hidden| !shown.to_lowercase().contains(hidden)));
}

#[test]
fn an_auditor_sees_the_whole_trail_and_no_secret() {
    let (_fixture, api) = start_at_level_two();
    let root = bootstrap(&api);
    let auditor = root.issue_token("auditor", AUDITOR);
    let dev = root.issue_token("dev", "namespace \"*\" { policy = \"write\" }\noperator { policy = \"write\" }");
    root.put("/v1/namespace/team", json!({})).json();
    let mut job = job("web");
    job["TaskGroups"][0]["Tasks"][0]["Env"] = json!({"PASSWORD": PLANTED});
    dev.put("/v1/jobs?namespace=team", json!({"Job": job})).json();
    root.put("/v1/var/db?namespace=team", json!({"Items": {"password": PLANTED}})).json();
    root.get("/v1/var/db?namespace=team").json();

    let whole = trail(&auditor, "");
    assert!(whole == trail(&root, "per_page=1") && !json!(whole).to_string().contains(PLANTED));
    let accessor = dev.get("/v1/acl/token/self").json()["AccessorID"].as_str().unwrap().to_owned();
    for actor in ["dev", "user:dev", &accessor, &accessor[..8]] {
        let entries = json!(trail(&auditor, &format!("actor={actor}")));
        assert_eq!(column(&entries, "Kind"), json!(["JobRegistered", "EvalCreated"]));
        assert_eq!(json!([entries[0]["AccessorID"], entries[0]["Address"]]), json!([accessor, "127.0.0.1"]));
    }
    let read = whole.last().unwrap();
    assert_eq!(trail(&auditor, &format!("since={}", read["Time"].as_str().unwrap())), std::slice::from_ref(read));
    assert_eq!(trail(&auditor, &format!("at={}", read["Index"].as_u64().unwrap() - 1)), whole[..whole.len() - 1]);
    assert_eq!(trail(&auditor, "until=2000-01-01T00:00:00Z").len(), 0);
    auditor.get("/v1/orch/audit?kind=Nap").assert_fails(400, "no entries of kind \"Nap\"");

    let events = auditor.get("/v1/orch/events?namespace=*").text;
    assert!(events.lines().count() == 1 && events.contains("Audited"), "{events}");
    assert!(!dev.get("/v1/orch/events?namespace=*").text.contains("Audited"));
    dev.get("/v1/orch/audit").assert_fails(403, "audit:read");
    for path in ["var/db", "job/web", "orch/audit", "orch/log/backup", "orch/replay", "orch/keyring/export"] {
        auditor.get(&format!("/v1/{path}?namespace=team&arguments")).assert_fails(403, "Permission denied");
    }
    assert_ne!(auditor.get("/v1/orch/why/web?namespace=team").status, 200);
    assert!(!auditor.get("/v1/orch/diff?from=1&namespace=*").text.contains(PLANTED));
    auditor.get("/v1/orch/log/checkpoint").json();
}

#[test]
fn below_level_two_entries_wait_on_disk_across_a_restart() {
    let (fixture, _) = start();
    let dir = tempfile::tempdir().unwrap();
    let settings = Settings { data_dir: Some(dir.path().into()), ..Settings::default() };
    let api = fixture.serve_with(fixture.log.clone(), settings.clone());
    api.put("/v1/var/db", json!({"Items": {"a": PLANTED}})).json();
    for _ in 0..3 {
        api.send("GET", "/v1/var/db", &[("X-Orch-User", "ann")], b"").json();
    }
    api.get("/v1/orch/log/checkpoint").assert_fails(409, "format level 2");
    assert!(api.get("/metrics").text.lines().any(|line| line.contains("audit_waiting") && line.ends_with(" 1")));
    stop(&fixture, api);

    let api = fixture.serve_with(fixture.log.clone(), settings);
    let waiting = api.get("/v1/orch/audit").json()["Waiting"].clone();
    assert!(waiting["Reason"].as_str().unwrap().contains("format level 2"), "{waiting}");
    assert_eq!(json!([waiting["Entries"][0]["Actor"], waiting["Entries"][0]["Count"]]), json!(["user:ann", 3]));
    assert_eq!(logged(&fixture), (0, 0));
    raise_level(&fixture);
    until("the entry to be appended", || (logged(&fixture).1 == 3).then_some(()));

    api.get("/v1/var/db").json();
    api.get("/v1/var/db").json();
    stop(&fixture, api);
    assert_eq!(logged(&fixture).1, 5, "a shutdown appends the repeats");
}

#[test]
fn an_append_without_a_reply_is_neither_lost_nor_repeated_after_a_restart() {
    let (fixture, _) = start();
    raise_level(&fixture);
    let dir = tempfile::tempdir().unwrap();
    let settings = Settings { data_dir: Some(dir.path().into()), ..Settings::default() };
    let (log, set_fault) = faulty_log(&fixture);
    let api = fixture.serve_with(Arc::clone(&log), settings.clone());
    for path in ["a", "b", "c"] {
        api.put(&format!("/v1/var/{path}"), json!({"Items": {"a": PLANTED}})).json();
    }
    api.get("/v1/var/a").json();
    set_fault(Fault::NoReplies);
    api.get("/v1/var/b?stale").json();
    api.get("/v1/var/c?stale").json();
    assert_eq!(logged(&fixture).1, 2);
    stop(&fixture, api);

    set_fault(Fault::None);
    let page = fixture.serve_with(log, settings).get("/v1/orch/audit?kind=VariableRead").json();
    assert_eq!((column(&page["Entries"], "Count"), &page["Waiting"]), (json!([1, 1, 1]), &Value::Null));
}

#[test]
fn a_read_is_refused_only_if_neither_the_log_nor_the_disk_takes_its_entry() {
    let (fixture, _) = start();
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("audit"), "a file where the directory belongs").unwrap();
    let api =
        fixture.serve_with(fixture.log.clone(), Settings { data_dir: Some(dir.path().into()), ..Settings::default() });
    api.put("/v1/var/db", json!({"Items": {"a": PLANTED}})).json();
    for _ in 0..2 {
        api.get("/v1/var/db").assert_fails(503, "cannot be added to the audit trail");
    }
    raise_level(&fixture);
    until("the log to take the entry", || (api.get("/v1/var/db").status == 200).then_some(()));
}
