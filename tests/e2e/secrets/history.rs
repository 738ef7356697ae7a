//! Secrets in the log, and in reads of past states.

use std::fs;

use orch_harness::until;
use orch_jobspec::json::{Translated, to_model};
use orch_model::job::JobVersion;
use orch_model::{Event, Incarnation, Version};
use orch_tests::cluster::{Cluster, Job, Role, text};
use serde_json::{Value, json};

use super::files_containing;
use crate::artifacts::artifact_job;
use crate::file_server::{Server, create_site};
use crate::keyring::{active_key, set_variable};
use crate::newer;
use crate::templates::wait_for_event;

/// The `Authorization` header's value for the login `me:hunter2`.
const LOGIN: &str = "Basic bWU6aHVudGVyMg==";
/// A script that creates the Git repository `private/repo.git`, whose one file `c` contains `cloned`.
pub const REPOSITORY: &str = "git init -q work; cd work; echo cloned > c; git add c
    git -c user.name=test -c user.email=test@example.com commit -qm c
    git clone -q --bare . ../private/repo.git; git -C ../private/repo.git update-server-info";

#[test]
fn the_past_gives_no_value_that_was_purged() {
    let cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let api = cluster.api();
    api.put("namespace/team", &json!({"Name": "team"}));
    set_variable(&api, "db?namespace=team", "hunter2");
    let job =
        Job::batch("job", "true").set("Namespace", "team").set("ParameterizedJob", json!({"Payload": "optional"}));
    let at = api.put("jobs", &json!({"Job": *job, "Submission": {"Source": "hunter2"}}))["JobModifyIndex"].take();
    set_variable(&api, "db?namespace=team", "second");
    let past =
        || ["var/db", "job/job/submission"].map(|path| api.call("GET", &format!("{path}?namespace=team&at={at}"), ""));
    assert!(past().iter().all(|reply| reply.body.contains("hunter2")));

    assert_eq!(api.call("DELETE", "var/db?namespace=team", "").status, 204);
    api.delete("job/job?namespace=team&purge=true");
    api.delete("namespace/team");
    api.put("namespace/team", &json!({"Name": "team"}));
    assert_eq!(past().map(|reply| reply.status), [404, 404]);
    set_variable(&api, "db?namespace=team", "third");
    api.run(&job);
    assert_eq!(past().map(|reply| reply.status), [404, 404]);
}

#[test]
fn an_artifacts_credentials_are_sealed_and_reach_only_its_server() {
    let cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let directory = create_site(&cluster, &format!("mkdir private; echo fetched > private/a; {REPOSITORY}"));
    let api = cluster.api();
    let server = Server::start(&directory, None);
    let private = format!("{}/private", server.url.replace("//", "//me:hunter2@"));
    let artifacts = json!([
        {"GetterSource": format!("{private}/a?sig=hunter2"), "GetterHeaders": {"X-Token": "hunter2-${NOMAD_DC}"}},
        {"GetterSource": format!("git::{private}/repo.git"), "GetterOptions": {"sshkey": "aHVudGVyMmtleQ=="}},
    ]);
    let job = artifact_job("job", "cat local/a local/c >> $MARKERS/seen", artifacts);
    let job = job.set("ParameterizedJob", json!({"Payload": "optional"}));
    let first = api.run(&job)["JobModifyIndex"].take();
    let read = api.get("job/job");

    let old = active_key(&api);
    api.orchctl(&["keyring", "rotate"]).ok();
    until("the old key to be removed", || (api.orchctl(&["keyring", "remove", &old]).code == Some(0)).then_some(()));
    assert!([&*job, &read].iter().all(|again| api.run(again)["JobModifyIndex"] == first));
    let child = api.put("job/job/dispatch", &json!({}))["DispatchedJobID"].take();
    assert_eq!(cluster.wait_for_marker("seen", 2), ["fetched", "cloned"]);
    assert_eq!([server.count("/a?sig=hunter2 "), server.count("x-token: hunter2-dc1")], [1, 1]);
    assert!(
        server.count(&format!("authorization: {LOGIN}")) == 1 && server.count(&format!("Authorization: {LOGIN}")) > 0
    );
    api.wait_for_allocs(text(&child), "complete", 1);
    let secrets = ["hunter2", "aHVudGVyMmtleQ"];
    assert_eq!(files_containing(&cluster.dir().join("dev"), &secrets), [] as [std::path::PathBuf; 0]);
    assert!(secrets.iter().all(|secret| !json!([read, api.events("")]).to_string().contains(secret)));

    let refusal = |job: String| api.call("PUT", "jobs", &format!(r#"{{"Job": {job}}}"#)).body;
    assert!(refusal(read.to_string().replace("127.0.0.1", "127.0.0.2")).contains("sealed for another use"));
    let fresh = artifact_job("fresh", "true", json!([{"GetterSource": format!("{private}/a?other=hunter2")}]));
    api.run(&fresh.set("ParameterizedJob", json!({"Payload": "optional"})));
    let read = api.get("job/fresh");
    api.purge("fresh");
    assert!(refusal(read.to_string()).contains("from a job that was purged"));
}

#[test]
fn a_host_hidden_in_a_login_gets_no_request_and_gits_arguments_hold_no_password() {
    let cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let [own, other] = [(); 2].map(|()| Server::start(&cluster.markers(), None));
    let api = cluster.api();
    let login = format!("{}#@", other.url);
    let source = own.url.replace("http://", &login) + "/a";
    let artifact =
        json!({"GetterSource": source, "GetterOptions": {"filename": "a"}, "GetterHeaders": {"X-Token": "t"}});
    api.run(&artifact_job("led", "true", Value::from([artifact])));
    wait_for_event(&api, "led", "percent-encode it");
    assert_eq!(other.count(""), 0);

    let source = format!("git::{}/silent/a", own.url.replace("//", "//me:unlisted-password@"));
    api.run(&artifact_job("slow", "true", json!([{"GetterSource": source}])));
    until("git's request", || (own.count("/silent/a") > 0).then_some(()));
    let lines =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    let lines: String = lines.map(|line| String::from_utf8_lossy(&line).into_owned()).collect();
    assert!(lines.contains(&format!("{}/silent/a", own.url)) && !lines.contains("unlisted-password"));
}

#[test]
fn a_job_that_was_stored_with_a_password_in_the_clear_still_runs() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let server = Server::start(&create_site(&cluster, "mkdir private; echo a > private/a"), None);
    let source = format!("{}/private/a", server.url.replace("//", "//me:hunter2@"));
    let Translated { key, spec, .. } =
        to_model(&artifact_job("old", "true", json!([{"GetterSource": source}]))).unwrap();
    let definition = JobVersion { job: key, incarnation: Incarnation::from_u128(1), version: Version::ZERO, spec };
    let stored = newer::record(&cluster, Event::JobRegistered { definition: definition.into(), created: None });
    newer::append(&mut cluster, &stored);
    api.put("job/old/evaluate", &json!({}));
    api.wait_for_allocs("old", "complete", 1);
    assert_eq!(server.count(LOGIN), 1);
}
