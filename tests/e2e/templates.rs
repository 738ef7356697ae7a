//! Templates are rendered before a task starts, and again only when the data that they read changes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role, Signal, example, text};
use serde_json::{Value, json};

use crate::drivers::skip_test;

/// A template that prints the value that [`set_word`] writes.
pub const WORD: &str = r#"{{ with nomadVar "nomad/jobs" }}{{ .word }}{{ end }}"#;

pub fn set_word(api: &Api, word: &str) {
    api.put("var/nomad/jobs", &json!({ "Items": { "word": word } }));
}

/// Returns a template block with no splay, so that it acts on a change at once. `extra` holds further fields.
pub fn template(data: &str, destination: &str, extra: Value) -> Value {
    let mut template = extra;
    template["EmbeddedTmpl"] = data.into();
    template["DestPath"] = destination.into();
    template["Splay"] = 0.into();
    template
}

/// Waits until the job's first alloc has a task event that contains `expected`, and returns that alloc.
#[track_caller]
pub fn wait_for_event(api: &Api, job: &str, expected: &str) -> Value {
    let has_event = |alloc: &Value| {
        let tasks = alloc["TaskStates"].as_object().into_iter().flatten();
        let mut events = tasks.flat_map(|(_, task)| task["Events"].as_array().into_iter().flatten());
        events.any(|event| text(&event["DisplayMessage"]).contains(expected))
    };
    until(&format!("{job} to say {expected:?}"), || api.allocs(job).into_iter().next().filter(has_event))
}

#[test]
fn a_task_waits_for_its_variable_and_is_restarted_only_by_a_change() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let variables = template(&format!("WORD={WORD}\nAT={{{{ timestamp }}}}"), "secrets/env", json!({"Envvars": true}));
    let probe = template(r#"{{ keyOrDefault "probe" "none" }}"#, "local/probe", json!({"ChangeMode": "noop"}));
    let job = Job::service("web", &format!("echo $WORD >> $MARKERS/words; {FOREVER}")).quick_restarts();
    api.run(&job.set_in_tasks("Templates", json!([variables, probe])));
    let alloc = wait_for_event(&api, "web", r#"Missing: variable "nomad/jobs""#);
    let status = api.orchctl(&["alloc", "status", text(&alloc["ID"])]).ok();
    assert!(status.contains(r#"variable "nomad/jobs""#) && alloc["ClientStatus"] == "pending", "{status}");

    set_word(&api, "first-secret");
    cluster.wait_for_marker("words", 1);
    set_word(&api, "second-secret");
    assert_eq!(cluster.wait_for_marker("words", 2), ["first-secret", "second-secret"]);

    // With the control plane down, a restarted agent restarts the task with the variables that it had before.
    cluster.service("server").kill();
    cluster.service("n1").kill().start();
    cluster.wait_for_tasks("web", 1)[0].signal(Signal::KILL);
    assert_eq!(cluster.wait_for_marker("words", 3)[2], "second-secret");
    cluster.service("n1").kill().delete_state().start();
    cluster.service("server").start();

    // Once the template `local/probe` shows this new value, the restarted agent has had replies to its template
    // queries.
    let file = cluster.service("n1").data_dir().join(format!("allocs/{}/task/local/probe", text(&alloc["ID"])));
    api.put("var/consul/kv/probe", &json!({ "Items": { "value": "seen" } }));
    until("the probe to be rendered", || (fs::read_to_string(&file).ok()? == "seen").then_some(()));
    set_word(&api, "third-secret");
    assert_eq!(cluster.wait_for_marker("words", 4)[3], "third-secret");
    assert!(!json!(api.events("")).to_string().contains("-secret"));
}

#[test]
fn a_change_sends_a_signal_or_runs_a_script_and_once_is_left_alone() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    set_word(&api, "one");
    let script = "cat local/scripted >> $MARKERS/scripted; ! grep -q bad local/scripted";
    let script =
        json!({"Command": "/bin/sh", "Args": ["-c", script], "FailOnError": true, "Timeout": 60_000_000_000_u64});
    let line = format!("{WORD}\n");
    let templates = json!([
        template(&line, "local/signalled", json!({"ChangeMode": "signal"})),
        template(&line, "local/scripted", json!({"ChangeMode": "script", "ChangeScript": script})),
        template(&line, "local/once", json!({"Once": true})),
    ]);
    let main = "trap 'cat local/signalled local/once >> $MARKERS/signalled' HUP; echo up >> $MARKERS/up; \
        for _ in $(seq 6000); do sleep 0.1; done";
    api.run(&Job::service("web", main).no_reschedules().set_in_tasks("Templates", templates));
    cluster.wait_for_marker("up", 1);

    set_word(&api, "two");
    assert_eq!(cluster.wait_for_marker("signalled", 2), ["two", "one"]);
    assert_eq!(cluster.wait_for_marker("scripted", 1), ["two"]);
    set_word(&api, "bad");
    api.wait_for_allocs("web", "failed", 1);
    wait_for_event(&api, "web", "fail_on_error");
    assert_eq!((cluster.marker("up").len(), cluster.tasks("web")), (1, Vec::new()));
}

#[test]
fn a_template_neither_reads_nor_writes_outside_its_alloc() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    fs::write(cluster.markers().join("outside"), "kept").unwrap();
    let link = "ln -s $MARKERS $NOMAD_ALLOC_DIR/link";
    let mut first = orch_tests::cluster::task("first", link);
    first["Lifecycle"] = json!({"Hook": "prestart"});
    for (id, template, reason) in [
        ("write", template("x", "../alloc/link/outside", json!({})), "no link is followed"),
        ("read", template(r#"{{ file "../alloc/link/outside" }}"#, "local/a", json!({})), "no link is followed"),
        ("source", json!({"SourcePath": "../alloc/link/outside", "DestPath": "local/a"}), "no link is followed"),
        ("climb", template("x", "${NOMAD_ALLOC_DIR}/../../a", json!({})), "leads out of the alloc"),
        (
            "foreign",
            template(r#"{{ env "NOMAD_JOB_ID" | printf "nomad/jobs/not-%s" | nomadVar }}"#, "local/a", json!({})),
            "has no right",
        ),
    ] {
        let mut job =
            Job::batch(id, "true").no_restarts().no_reschedules().set_in_tasks("Templates", json!([template]));
        job["TaskGroups"][0]["Tasks"].as_array_mut().unwrap().push(first.clone());
        api.run(&job);
        wait_for_event(&api, id, reason);
        api.wait_for_allocs(id, "failed", 1);
    }
    assert_eq!(cluster.marker("outside"), ["kept"]);
}

#[test]
fn a_sandboxed_task_owns_its_files_and_sees_them_at_its_own_paths() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    if api.node("n1")["Drivers"].get("exec").is_none() {
        return skip_test("the exec driver needs root, cgroups and Linux 5.12");
    }
    let loopback = r#"{{ sockaddr `GetAllInterfaces | include "network" "127.0.0.0/8" | attr "name"` }}"#;
    let templates = json!([
        template("#!/bin/sh\ncat /alloc/data/a {{ env `NOMAD_SECRETS_DIR` }}/b local/c", "local/run", json!({})),
        template(&format!(" {loopback}"), "local/c", json!({})),
        template("{{ env `node.unique.name` }} ", "${NOMAD_ALLOC_DIR}/data/a", json!({"Uid": 1234, "Gid": 5678})),
        template("{{ env `NOMAD_TASK_DIR` }}", "secrets/b", json!({"Perms": "400"})),
    ]);
    let job = Job::batch("boxed", "").set_in_tasks("Driver", "exec").set_in_tasks("Templates", templates);
    api.run(&job.set_in_tasks("Config", json!({"command": "local/run"})));
    let alloc = api.wait_for_allocs("boxed", "complete", 1)[0]["ID"].take();
    assert_eq!(api.orchctl(&["alloc", "logs", text(&alloc)]).ok(), "n1 /local lo");
    let data = cluster.service("n1").data_dir().to_owned();
    let shared = data.join(format!("allocs/{}/alloc/data/a", text(&alloc))).metadata().unwrap();
    assert_eq!((shared.uid(), shared.gid(), shared.mode() & 0o777), (1234, 5678, 0o644));
}

#[test]
fn the_example_follows_a_service_in_the_catalog() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.put("var/nomad/jobs/template", &json!({ "Items": { "greeting": "hello" } }));
    api.orchctl(&["job", "run", "--detach", &example("template.nomad.hcl")]).ok();
    let alloc = api.wait_for_allocs("template", "running", 1)[0]["ID"].take();
    let service = json!([{"Name": "backend", "PortLabel": "main", "Provider": "nomad"}]);
    api.run(&Job::service("backend", FOREVER).dynamic_port().set_in_groups("Services", service));
    let listed = api.wait_for("service/backend", |listed| listed[0].is_object());
    let wanted = format!("hello: {}:{}", text(&listed[0]["Address"]), listed[0]["Port"]);
    until("the new backend in the logs", || {
        api.orchctl(&["alloc", "logs", text(&alloc)]).ok().contains(&wanted).then_some(())
    });
}

#[test]
fn consuls_functions_see_checks_nodes_and_other_namespaces() {
    let cluster =
        Cluster::on_nats(1).with(Role::Server, "server", &[]).with(Role::Node, "n1", &["--meta=rack=r1"]).ready();
    let api = cluster.api();
    api.put("namespace", &json!({"Name": "other"}));
    let check = json!({
        "Name": "says", "Type": "script", "Command": "/bin/echo", "Args": ["-n", "fine"],
        "Interval": 1_000_000_000, "Timeout": 60_000_000_000_u64,
    });
    let services = json!([{"Name": "db", "Provider": "consul", "Checks": [check]}]);
    api.run(&Job::service("db", FOREVER).set("Namespace", "other").set_in_tasks("Services", services));

    let data = "{{ range service `db?ns=other~_agent` }}{{ .NodeMeta.rack }} \
        {{ with index .Checks 1 }}{{ .Name }} {{ .Status }} {{ .Output }}{{ end }} \
        {{ range node.Services }}{{ .Service }}{{ end }} {{ range nodes }}{{ .Meta.rack }}{{ end }}\
        {{ else }}{{ key `never` }}{{ end }}\n";
    let templates = json!([template(data, "local/seen", json!({}))]);
    api.run(&Job::batch("reader", "cat local/seen > $MARKERS/seen").set_in_tasks("Templates", templates));
    assert_eq!(cluster.wait_for_marker("seen", 1), ["r1 says passing fine db r1"]);
}
