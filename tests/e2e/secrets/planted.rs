//! Gives orch a made-up secret in each way that it can receive one, and then searches everywhere for those secrets.

use std::fs;
use std::path::PathBuf;

use orch_api::routes::{Verb, table};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, orchctl, text};
use serde_json::{Value, json};

use super::history::REPOSITORY;
use super::{files_containing, job_without_retries, script_check, with_secret_templates};
use crate::artifacts::artifact_job;
use crate::drivers::engine::Engine;
use crate::file_server::{Server, create_site};
use crate::keyring::set_variable;
use crate::templates::{set_word, template};

/// Every planted value contains this text, except the ACL token and the two values below.
const PLANTED: &str = "pl4nted";
/// The password that the test's registry requires.
const REGISTRY_PASSWORD: &str = "sesame";
/// `pl4nted-key`, which a job gives in Base64.
const SSH_KEY: &str = "cGw0bnRlZC1rZXk=";

/// Returns the jobs that use the secrets successfully, and the jobs that fail while using them.
fn jobs(engine: &Engine, url: &str) -> (Vec<Job>, Vec<Job>) {
    let private = format!("{}/private", url.replace("//", "//me:pl4nted-login@"));
    let download = |name: &str| {
        let source = format!("{private}/{name}?token=pl4nted-query");
        json!({"GetterSource": source, "GetterHeaders": {"X-Token": "pl4nted-header"}})
    };
    let clone =
        |name: &str| json!({"GetterSource": format!("git::{private}/{name}"), "GetterOptions": {"sshkey": SSH_KEY}});
    let pull = |id, password: &str, script| {
        let auth = json!([{"username": "reader", "password": password}]);
        with_secret_templates(engine.batch(
            id,
            script,
            json!({"image": engine.registry.image("served"), "auth": auth, "force_pull": true}),
        ))
    };
    let key = |text: &str| json!([template(text, "secrets/key", json!({}))]);
    let used = vec![
        with_secret_templates(Job::batch("variable", "[ $P = $(cat secrets/word) ] && [ -z $VAULT_TOKEN ]")),
        with_secret_templates(Job::batch("boxed", "grep -q $P secrets/word")).set_in_tasks("Driver", "exec"),
        Job::batch("key", "grep -q kv secrets/key").set_in_tasks("Templates", key(r#"{{ key "db" }}"#)),
        artifact_job("artifacts", "cat local/a local/c", json!([download("a"), clone("repo.git")])),
        pull("pull", REGISTRY_PASSWORD, "grep -q $P /secrets/word"),
    ];
    let failed = vec![
        with_secret_templates(job_without_retries("command", json!({"command": "client --password ${P}"}))),
        job_without_retries("own", json!({"command": "${AGENTS_OWN}"})),
        job_without_retries("withheld", json!({"command": "${VAULT_TOKEN}"})),
        job_without_retries("parse", json!({"command": "true"}))
            .set_in_tasks("Templates", key(r#"{{ key "db" | parseInt }}"#)),
        job_without_retries("name", json!({"command": "true"}))
            .set_in_tasks("Templates", key(r#"{{ key "db" | nomadVar }}"#)),
        artifact_job("download", "true", json!([download("none")])),
        artifact_job("clone", "true", json!([clone("none.git")])),
        pull("denied", "pl4nted-registry", "true"),
        with_secret_templates(engine.batch("image", "true", json!({"image": engine.registry.image("${P}")}))),
        with_secret_templates(engine.batch("container", "", json!({"command": "/no/${P}"}))),
    ];
    (used, failed)
}

/// Returns the responses of every read route, both for the present and for the index `at`. `ids` pairs a path prefix
/// with the ids to request under it.
fn read_every_route(api: &Api, ids: &[(&str, Vec<String>)], at: &Value) -> String {
    let mut all = String::new();
    // The event stream never ends, and the backup is searched separately.
    let is_finite = |path: &str| !["/v1/event/stream", "/v1/orch/log/backup"].contains(&path);
    for route in table().iter().filter(|route| route.verb == Verb::Get && is_finite(route.path)) {
        let Some(path) = route.path.strip_prefix("/v1/") else { continue };
        let ids = ids.iter().filter(|(start, _)| path.starts_with(start)).flat_map(|(_, ids)| ids);
        let paths: Vec<_> =
            if path.contains("{id}") { ids.map(|id| path.replace("{id}", id)).collect() } else { vec![path.into()] };
        for path in paths {
            for query in ["diffs=true&task=task&type=stderr&plain=true".to_owned(), format!("at={at}"), String::new()] {
                all += &api.call("GET", &format!("{path}?{query}"), "").body;
            }
        }
    }
    all
}

/// Restores the backup, which is compressed and so cannot be searched directly. Returns the data directory.
fn restored(cluster: &Cluster, backup: &str) -> PathBuf {
    let data = cluster.dir().join("restored");
    Output::of(orchctl().args(["log", "restore", backup, "--data-dir"]).arg(&data)).ok();
    data
}

#[test]
fn a_planted_secret_is_nowhere_in_the_clear_after_its_purge() {
    let Some(engine) = Engine::new() else { return };
    engine.registry.require_password();
    let consul = format!("127.0.0.1:{}", orch_harness::free_port());
    let flags = ["--acl", "--insecure-open-nats", "--log-level=trace", &format!("--consul-http={consul}")];
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &flags);
    let node = cluster.add(Role::Node, "n1", &["--log-level=trace"]).allow_docker();
    node.env
        .extend([("VAULT_TOKEN", "pl4nted-token"), ("AGENTS_OWN", "pl4nted-own")].map(|(a, b)| (a.into(), b.into())));
    node.start();
    let token = text(&cluster.api().put("acl/bootstrap", &json!({}))["SecretID"]).to_owned();
    let api = cluster.api().with_header("X-Nomad-Token", &token);
    let run = |args: &[&str]| Output::of(api.orchctl_command().env("ORCH_TOKEN", &token).args(args));
    let server =
        Server::start(&create_site(&cluster, &format!("mkdir private; echo a > private/a; {REPOSITORY}")), None);

    set_word(&api, "pl4nted-variable");
    set_variable(&api, "consul/kv/db", "pl4nted-kv");
    let (used, failed) = jobs(&engine, &server.url);
    let checked = with_secret_templates(Job::service("checked", FOREVER))
        .set_in_tasks("Services", script_check("echo $P; cat secrets/*"));
    let all: Vec<_> = used.iter().chain(&failed).chain([&checked]).collect();
    for job in &all {
        api.put("jobs", &json!({"Job": ***job, "Submission": {"Source": job.to_string(), "Format": "json"}}));
    }
    let mut allocs = Vec::new();
    for (jobs, status) in [(&used[..], "complete"), (&failed, "failed"), (std::slice::from_ref(&checked), "running")] {
        allocs
            .extend(jobs.iter().map(|job| text(&api.wait_for_allocs(text(&job["ID"]), status, 1)[0]["ID"]).to_owned()));
    }
    api.wait_for(&format!("client/allocation/{}/checks", allocs[all.len() - 1]), |checks| {
        checks.to_string().contains("${P}")
    });
    assert!(server.count("x-token: pl4nted-header") > 0 && api.get("var/nomad/jobs").to_string().contains(PLANTED));
    let at = api.events("").pop().unwrap()["index"].take();
    let old_key = || ureq::get(format!("http://{consul}/v1/kv/db?raw&at={at}")).header("X-Consul-Token", &token).call();
    assert_eq!(old_key().unwrap().body_mut().read_to_string().unwrap(), "pl4nted-kv");

    let names: Vec<_> = all.iter().map(|job| text(&job["ID"]).to_owned()).collect();
    for job in &names {
        api.purge(job);
    }
    api.wait_for_allocs("checked", "complete", 1);
    let variables = ["nomad/jobs", "consul/kv/db"].map(String::from).to_vec();
    for path in &variables {
        assert_eq!(api.call("DELETE", &format!("var/{path}"), "").status, 204);
    }
    assert!(matches!(old_key(), Err(ureq::Error::StatusCode(404))));

    let secrets = [PLANTED, REGISTRY_PASSWORD, SSH_KEY, &token];
    let assert_clean = |place: &str, found: &str| {
        let hit = secrets.iter().find_map(|secret| found.find(secret));
        let around =
            |at: usize| &found[found.floor_char_boundary(at.saturating_sub(300))..found.floor_char_boundary(at + 40)];
        assert_eq!(hit.map(around), None, "in {place}");
    };
    let nodes = vec![text(&api.node("n1")["ID"]).to_owned()];
    let services = vec!["checked".to_owned()];
    let ids =
        [("job/", names.clone()), ("orch/why/", names), ("var/", variables), ("node/", nodes), ("service/", services)];
    let ids: Vec<_> = ids.into_iter().chain(["allocation/", "client/"].map(|start| (start, allocs.clone()))).collect();
    let found = read_every_route(&api, &ids, &at);
    assert!(found.contains("sealed:1:") && found.contains("client --password ${P}"));
    // A token's secret is returned to whoever sent it, which is not a leak.
    assert_clean("the API", &found.replace(&format!(r#""SecretID":"{token}""#), ""));
    for dir in [cluster.nats().store_dir(0), cluster.dir().join("server"), cluster.dir().join("n1")] {
        assert_eq!(files_containing(&dir, &secrets), [] as [PathBuf; 0]);
    }

    api.collect_garbage();
    let backup = cluster.dir().join("backup").display().to_string();
    run(&["log", "backup", &backup]).ok();
    assert_clean("the backup", &String::from_utf8_lossy(&fs::read(&backup).unwrap()));
    assert_clean("the replay", &run(&["events", "replay", "--json"]).ok());
    let flags = [format!("--data-dir={}", restored(&cluster, &backup).display()), format!("--key-file={backup}.key")];
    let copy = Cluster::without_nats().with(Role::Dev, "copy", &flags.each_ref().map(String::as_str));
    let history = json!(copy.api().with_header("X-Nomad-Token", &token).events("from=1")).to_string();
    assert!(history.contains("client --password ${P}"));
    assert_clean("the backup's events", &history);
    for service in cluster.services() {
        assert_clean(service.name(), &service.log());
    }
}
