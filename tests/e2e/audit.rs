//! The audit trail, and checkpoints of the history.

use std::fs;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, text};
use serde_json::{Value, json};

use crate::drivers::skip_test;
use crate::full_disk::{Volume, submit_until_refused};
use crate::keyring::{set_variable, variable};
use crate::live::run;

const PLANTED: &str = "hunter2";

/// A token, and the clients that send it.
struct User {
    api: Api,
    token: Value,
}

impl User {
    fn of(api: &Api, token: Value) -> Self {
        Self { api: api.with_header("X-Nomad-Token", text(&token["SecretID"])), token }
    }

    fn issue(&self, cluster: &Cluster, name: &str, rules: &str) -> Self {
        self.api.put(&format!("acl/policy/{name}"), &json!({"Rules": rules}));
        Self::of(
            &cluster.api(),
            self.api.put("acl/token", &json!({"Name": name, "Type": "client", "Policies": [name]})),
        )
    }

    fn orchctl(&self, args: &[&str]) -> Output {
        Output::of(self.api.orchctl_command().env("ORCH_TOKEN", text(&self.token["SecretID"])).args(args))
    }

    fn audit(&self, args: &[&str]) -> Vec<Value> {
        serde_json::from_value(self.orchctl(&[&["audit", "--json"], args].concat()).json()).expect("a list")
    }
}

const DEVELOPER: &str = r#"namespace "default" {
  policy       = "write"
  capabilities = ["alloc-node-exec"]
  variables {
    path "*" { capabilities = ["read"] }
  }
}"#;

/// Runs a job whose task exceeds its memory limit, if this host can enforce one.
fn crash_on_memory(api: &Api, id: &str) -> bool {
    if api.get(&format!("node/{}", text(&api.node("n1")["ID"])))["Attributes"]["driver.exec"].is_null() {
        skip_test("a memory limit needs the exec driver, which needs root and cgroups");
        return false;
    }
    let job = Job::batch(id, "exec tail /dev/zero").no_restarts().no_reschedules().set_in_tasks("Driver", "exec");
    api.run(&job.set_in_tasks("Resources", json!({"MemoryMB": 32})));
    api.wait_for_allocs(id, "failed", 1);
    true
}

#[test]
fn after_gc_and_the_loss_of_every_state_the_trail_gives_each_act_with_its_actor() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &["--acl", "--insecure-open-nats"]);
    cluster.add(Role::Node, "n1", &[]).start();
    let bootstrap = || cluster.api().try_call("PUT", "acl/bootstrap", "{}").ok().filter(|reply| reply.status == 200);
    let root = User::of(&cluster.api(), until("the bootstrap", bootstrap).json());
    let ann = root.issue(&cluster, "ann", DEVELOPER);
    let bob = root.issue(&cluster, "bob", r#"namespace "default" { policy = "read" }"#);
    let auditor = root.issue(&cluster, "eve", r#"audit { policy = "read" }"#);
    root.api.put("var/nomad/jobs/web", &json!({"Items": {"password": PLANTED}}));
    let template = r#"{{ with nomadVar "nomad/jobs/web" }}{{ .password }}{{ end }}"#;
    let templates = json!([{"EmbeddedTmpl": template, "DestPath": "local/password"}]);
    let alloc = run(&ann.api, &Job::service("web", FOREVER).set_in_tasks("Templates", templates));
    let has_crashed = crash_on_memory(&root.api, "greedy");
    let task = text(&root.api.get("job/web")["TaskGroups"][0]["Tasks"][0]["Name"]).to_owned();

    assert!(ann.orchctl(&["var", "get", "nomad/jobs/web"]).ok().contains(PLANTED));
    assert_eq!(ann.orchctl(&["alloc", "exec", &alloc, "echo", PLANTED]).ok().trim(), PLANTED);
    ann.orchctl(&["alloc", "logs", &alloc]).ok();
    assert_eq!(ann.api.call("GET", &format!("client/fs/cat/{alloc}?path={task}/local/password"), "").body, PLANTED);
    assert!(bob.orchctl(&["var", "get", "nomad/jobs/web"]).stderr.contains("Permission denied"));
    let checkpoint = auditor.orchctl(&["log", "checkpoint"]).ok();

    root.api.purge("web");
    until("the jobs to be collected", || {
        root.api.collect_garbage();
        (root.api.list("jobs").is_empty() && root.api.list("allocations").is_empty()).then_some(())
    });
    for service in cluster.services() {
        service.kill().delete_state().start();
    }
    root.api.wait_for("jobs", |_| true);

    if has_crashed {
        let story = root.orchctl(&["why", "greedy"]).ok();
        assert!(story.lines().next().unwrap().contains("going over its memory limit of"), "{story}");
    }
    let acts = [
        (&ann, "JobRegistered", "web"),
        (&ann, "VariableRead", "\"nomad/jobs/web\""),
        (&ann, "AllocActionRequested", "\"echo\""),
        (&ann, "LogsRead", &alloc[..8]),
        (&ann, "FileRead", "local/password"),
        (&bob, "RequestDenied", "/v1/var/nomad/jobs/web"),
    ];
    for (user, kind, detail) in acts {
        let name = text(&user.token["Name"]);
        let entry = auditor.audit(&["--actor", name, "--kind", kind, "--since", "1h ago"]).remove(0);
        let expected = json!([format!("user:{name}"), user.token["AccessorID"], "127.0.0.1"]);
        assert_eq!(json!([entry["Actor"], entry["AccessorID"], entry["Address"]]), expected);
        assert!(text(&entry["Summary"]).contains(detail), "{entry}");
    }
    let by_node = auditor.audit(&["--actor", "node:n1"]);
    assert!(by_node.len() == 1 && text(&by_node[0]["Summary"]).ends_with(&alloc[..8]), "{by_node:?}");
    assert!(auditor.orchctl(&["log", "verify", "--checkpoint", &checkpoint]).ok().contains("The checkpoint holds"));

    let table = auditor.orchctl(&["audit"]).ok();
    assert!(table.contains(&text(&bob.token["AccessorID"])[..8]) && !table.contains(PLANTED), "{table}");
    assert!(!json!([root.audit(&[]), root.api.events("")]).to_string().contains(PLANTED));
    assert!(auditor.orchctl(&["audit", "--arguments"]).stderr.contains("a management token"));
    assert_eq!(root.audit(&["--arguments", "--kind", "AllocActionRequested"])[0]["Arguments"], json!([PLANTED]));
    assert_eq!(auditor.audit(&["--last", "1"])[0]["Kind"], "ArgumentsRead");
}

#[test]
fn on_a_full_disk_reads_and_backups_go_on_and_their_entries_survive_a_kill() {
    let mut cluster = Cluster::without_nats();
    let Some(volume) = Volume::at(&cluster.dir().join("dev")) else { return };
    let api = cluster.add(Role::Dev, "dev", &[]).start().api();
    cluster.wait_until_ready();
    set_variable(&api, "db", PLANTED);
    volume.fill();
    submit_until_refused(&api);

    for _ in 0..3 {
        assert_eq!(variable(&api, "db"), PLANTED);
    }
    api.orchctl(&["log", "backup", cluster.dir().join("backup").to_str().unwrap()]).ok();
    let shown = api.orchctl(&["audit", "--kind", "VariableRead"]);
    assert!(shown.stderr.contains("storage is full") && shown.stdout.contains("waiting"), "{shown:?}");
    for spool in fs::read_dir(cluster.dir().join("dev/audit")).unwrap() {
        assert!(!String::from_utf8_lossy(&fs::read(spool.unwrap().path()).unwrap()).contains(PLANTED));
    }
    assert_eq!(variable(&api, "db"), PLANTED);
    cluster.service("dev").kill();
    volume.free_space();
    cluster.service("dev").delete_state().start();
    cluster.wait_until_ready();

    let page = api.wait_for("orch/audit", |page| page["Waiting"].is_null());
    let count = |kind: &str| -> u64 {
        let entries = page["Entries"].as_array().unwrap().iter().filter(|entry| entry["Kind"] == kind);
        entries.map(|entry| entry["Count"].as_u64().unwrap()).sum()
    };
    // A backup fetches the keys both before and after the history.
    assert_eq!(["VariableRead", "BackupTaken", "KeysExported"].map(count), [4, 1, 2], "{page}");
    // The fixture needs the data directory to kill the service, so that happens while the volume is mounted.
    cluster.service("dev").kill();
}

#[test]
fn a_checkpoint_holds_after_compaction_in_a_backup_and_after_a_restore() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).ready();
    let api = cluster.api();
    let path = cluster.dir().join("cluster.backup");
    let file = path.to_str().unwrap();
    let take = || api.orchctl(&["log", "checkpoint"]).ok().trim().to_owned();
    let verify = |checkpoint: &str, flags: &[&str]| {
        api.orchctl(&[&["log", "verify", "--checkpoint", checkpoint], flags].concat())
    };
    let assert_fails = |output: Output, expected: &str| {
        assert!(
            output.code != Some(0) && output.stderr.contains(expected) && !output.stdout.contains("sound"),
            "{output:?}"
        );
    };
    api.run(&Job::service("web", FOREVER));
    let early = take();
    api.collect_garbage();
    api.orchctl(&["log", "backup", file]).ok();
    let of_backup = api.orchctl(&["log", "checkpoint", "--backup", file, "--json"]).json();
    api.purge("web");
    let late = take();
    for checkpoint in [&early, text(&of_backup["Checkpoint"])] {
        verify(checkpoint, &[]).ok();
        assert_eq!(verify(checkpoint, &["--backup", file, "--json"]).json()["Checkpoint"]["Holds"], true);
    }

    let (index, hash) = early.split_once('-').unwrap();
    let other_digit = if hash.starts_with('0') { '1' } else { '0' };
    assert_fails(verify(&format!("{index}-{other_digit}{}", &hash[1..]), &[]), "mistyped");
    assert_fails(verify(&early[..early.len() - 1], &[]), "32 hexadecimal digits");
    assert_fails(verify(&format!("{index}-{}", "0".repeat(32)), &[]), "records were changed");
    assert_fails(verify(&late, &["--backup", file]), "this history ends at index");

    cluster.service("server").kill().delete_state();
    cluster.nats().wipe(0);
    cluster.nats().start(0);
    api.orchctl(&["log", "restore", file, "--nats", &cluster.nats().url()]).ok();
    cluster.service("server").start();
    cluster.wait_until_ready();
    verify(&early, &[]).ok();
    assert_eq!(verify(&late, &[]).code, Some(1));
}
