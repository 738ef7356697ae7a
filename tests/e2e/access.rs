//! A cluster with tokens, TLS and a credential for each node, as `docs/operate/security.md` sets it up.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, Output, Role, example, orchd, text};
use serde_json::{Value, json};

fn make_secrets(cluster: &Cluster, nodes: &str) -> String {
    let dir = cluster.dir().join("secrets").display().to_string();
    Output::of(orchd().args(["secrets", "--dir", &dir, "--nodes", nodes, "--hosts", "nats.test"])).ok();
    dir
}

/// Reads every file under `dir`, recursively.
pub fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let read = |path: PathBuf| match fs::symlink_metadata(&path) {
        Ok(metadata) if metadata.is_file() => BTreeMap::from([(path.clone(), fs::read(path).unwrap_or_default())]),
        _ => files(&path),
    };
    paths.flat_map(read).collect()
}

/// Starts a service with the NATS certificate and credential that are in `directory`.
fn start_with_credentials(cluster: &mut Cluster, role: Role, name: &str, directory: &str, extra: &[String]) {
    let mut flags =
        vec![format!("--nats-ca={directory}/ca.pem"), format!("--nats-credential={directory}/nats.credential")];
    flags.extend(extra.iter().cloned().chain(["--log-level=trace".into()]));
    cluster.add(role, name, &flags.iter().map(String::as_str).collect::<Vec<_>>()).start();
}

fn orchctl_over_tls(cluster: &Cluster, secrets: &str, token: &str, args: &[&str]) -> Output {
    let mut command = cluster.api().orchctl_command();
    command.env("ORCH_ADDR", cluster.api().url().replace("http", "https"));
    Output::of(command.env("NOMAD_CACERT", format!("{secrets}/ca.pem")).env("ORCH_TOKEN", token).args(args))
}

fn secret_of(output: Output) -> String {
    text(&serde_json::from_str::<Value>(&output.ok()).expect("a token")["SecretID"]).to_owned()
}

#[test]
fn a_job_runs_with_acls_tls_and_nats_accounts_and_leaks_no_secret() {
    let mut cluster = Cluster::before_nats();
    let secrets = make_secrets(&cluster, "n1");
    let archive = cluster.dir().join("archive");
    let flags = [("tls-cert", "tls.pem"), ("tls-key", "tls.key"), ("key-file", "key")];
    let mut flags = flags.map(|(flag, file)| format!("--{flag}={secrets}/api/{file}")).to_vec();
    flags.extend(["--acl".into(), format!("--archive-dir={}", archive.display())]);
    start_with_credentials(&mut cluster, Role::Server, "server", &format!("{secrets}/api"), &flags);
    start_with_credentials(&mut cluster, Role::Node, "n1", &format!("{secrets}/nodes/n1"), &[]);
    until("the start-up listener", || {
        orchctl_over_tls(&cluster, &secrets, "", &["job", "status"]).stderr.contains("waiting for NATS").then_some(())
    });

    let tls = format!("tls {{ cert_file: \"{secrets}/nats/tls.pem\", key_file: \"{secrets}/nats/tls.key\" }}");
    cluster.nats().configure(&(fs::read_to_string(format!("{secrets}/nats/accounts.conf")).expect("accounts") + &tls));
    cluster.nats().start(0);
    let run = |token: &str, args: &[&str]| orchctl_over_tls(&cluster, &secrets, token, args);
    until("the API", || run("", &["job", "status"]).stderr.contains("Permission denied").then_some(()));
    assert!(cluster.api().call("GET", "regions", "").body.contains("https://"));

    let file = |name: &str, content: &str| {
        fs::write(cluster.dir().join(name), content).expect("the directory is writable");
        cluster.dir().join(name).display().to_string()
    };
    let root = secret_of(run("", &["acl", "bootstrap", "--json"]));
    run(&root, &["acl", "policy", "apply", "deploy", &file("p.hcl", "namespace \"default\" { policy = \"write\" }")])
        .ok();
    let deployer = secret_of(run(&root, &["acl", "token", "create", "--name=ci", "--policy=deploy", "--json"]));
    until("the node", || run(&root, &["node", "status"]).stdout.contains("ready").then_some(()));
    run(
        &deployer,
        &["job", "run", &file("web.json", &Job::service("web", &format!("echo hi; {FOREVER}")).to_string())],
    )
    .ok();
    let task = cluster.wait_for_tasks("web", 1).remove(0);
    until("its output", || (run(&deployer, &["alloc", "logs", &task.alloc]).stdout == "hi\n").then_some(()));
    assert_eq!(run(&root, &["alloc", "exec", &task.alloc, "cat", "../alloc/logs/task.stdout.0"]).ok(), "hi\n");
    assert_eq!(run(&deployer, &["alloc", "fs", &task.alloc, "alloc/logs/task.stdout.0"]).ok(), "hi\n");
    assert!(run(&deployer, &["events", "tail", "--no-follow"]).ok().contains("user:ci"));
    assert!(run(&deployer, &["node", "status"]).stderr.contains("node:read"));

    // The job's datacenter has no node, so no image is pulled.
    let config = json!({"image": "127.0.0.1:1/app", "auth": [{"username": "u", "password": "correct horse"}]});
    let private = Job::service("private", "").set("Datacenters", ["nowhere"]).set_in_tasks("Driver", "docker");
    run(
        &deployer,
        &["job", "run", "--detach", &file("private.json", &private.set_in_tasks("Config", config).to_string())],
    )
    .ok();
    assert!(run(&deployer, &["job", "inspect", "--hcl", "private"]).stderr.contains("only a management token"));
    assert!(run(&root, &["job", "inspect", "--hcl", "private"]).ok().contains("correct horse"));
    let mut haystack: Vec<_> = files(&cluster.dir().join("server")).into_values().collect();
    let run_root = |cluster: &Cluster, args: &[&str]| orchctl_over_tls(cluster, &secrets, &root, args);
    haystack.extend(files(&cluster.nats().store_dir(0)).into_values());

    cluster.service("n1").restart();
    run_root(&cluster, &["job", "stop", "web"]).ok();
    assert_eq!(cluster.tasks("web"), []);
    run_root(&cluster, &["system", "gc"]).ok();
    // After the collection the records are only in the archive, so this command reads them from there.
    assert!(!files(&archive).is_empty());
    haystack.push(run_root(&cluster, &["events", "tail", "--from=1", "--no-follow", "--json"]).ok().into());
    haystack.push(orchctl_over_tls(&cluster, &secrets, &format!("{deployer}0"), &["job", "status"]).stderr.into());
    haystack.extend(cluster.services().map(|service| service.log().into()));
    let haystack: String = haystack.iter().map(|bytes| String::from_utf8_lossy(bytes)).collect();
    assert!(haystack.contains("sealed:1:") && haystack.contains("TokenSet"));
    let word_in_file =
        |file, at| fs::read_to_string(format!("{secrets}/{file}")).ok()?.split_whitespace().nth(at).map(String::from);
    let keys = [
        word_in_file("api/key", 2),
        word_in_file("api/nats.credential", 3),
        word_in_file("nodes/n1/nats.credential", 3),
    ];
    for secret in keys.into_iter().chain([root, deployer, "correct horse".into()].map(Some)) {
        assert!(!haystack.contains(&secret.expect("the file has it")));
    }
}

#[test]
fn secrets_are_made_once_and_a_deleted_node_is_left_out() {
    let cluster = Cluster::without_nats();
    let dir = PathBuf::from(make_secrets(&cluster, "a,b"));
    let before = files(&dir);
    make_secrets(&cluster, "b");
    assert!(files(&dir) == before);

    let nodes =
        || fs::read_to_string(dir.join("nats/accounts.conf")).expect("accounts").matches("\"nkey\"").count() - 1;
    assert_eq!(nodes(), 2);
    fs::remove_dir_all(dir.join("nodes/a")).expect("the directory is there");
    make_secrets(&cluster, "b");
    assert_eq!(nodes(), 1);
}

#[test]
fn dev_runs_its_job_files_with_acls_and_tls_and_refuses_a_public_address_without_acls() {
    let cluster = Cluster::without_nats();
    let secrets = make_secrets(&cluster, "unused");
    let certificate = format!("--tls-cert={secrets}/api/tls.pem");
    let key = format!("--tls-key={secrets}/api/tls.key");
    let cluster = cluster.with(Role::Dev, "dev", &["--acl", &certificate, &key, &example("hello.nomad.hcl")]);
    cluster.wait_for_tasks("hello", 2);

    let others = Cluster::without_nats();
    let untrusted = orchctl_over_tls(&cluster, &make_secrets(&others, "unused"), "", &["job", "status"]);
    assert!(untrusted.stderr.contains("give its authority with --ca-cert"), "{untrusted:?}");
    // No host has this documentation address, so binding would fail even if orchd allowed it.
    let exposed = Output::of(orchd().args(["dev", "--http=192.0.2.1:1"]));
    assert!(exposed.stderr.contains("add --acl"), "{exposed:?}");
}

#[test]
fn a_token_that_may_only_write_is_not_told_that_its_write_failed() {
    let cluster = Cluster::without_nats().with(Role::Dev, "dev", &["--acl"]);
    let api = cluster.api();
    let file = cluster.dir().join("job.json");
    let root = api.with_header("X-Nomad-Token", text(&api.put("acl/bootstrap", &json!({}))["SecretID"]));
    let rules = r#"namespace "default" { capabilities = ["submit-job", "dispatch-job"] }"#;
    root.put("acl/policy/writer", &json!({"Rules": rules}));
    let token = root.put("acl/token", &json!({"Type": "client", "Policies": ["writer"]}));
    let run = |args: &[&str]| Output::of(api.orchctl_command().env("ORCH_TOKEN", text(&token["SecretID"])).args(args));

    let job = Job::batch("render", "echo >> $MARKERS/ran").set("ParameterizedJob", json!({"Payload": "optional"}));
    fs::write(&file, job.to_string()).unwrap();
    run(&["run", "--detach", file.to_str().unwrap()]).ok();
    run(&["job", "dispatch", "--detach", "render"]).ok();
    assert!(run(&["job", "dispatch", "render"]).stderr.contains("the request is saved"));
    cluster.wait_for_marker("ran", 2);
    run(&["stop", "--detach", "render"]).ok();
    assert_eq!(root.get("job/render")["Stop"], true);
    assert_eq!(run(&["job", "plan", "--no-such-flag"]).code, Some(255));
}
