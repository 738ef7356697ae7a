//! Task features: checks over TLS, job restarts, reserved cores and preemption.

use orch_harness::{free_port, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, example, orchd, text};
use serde_json::{Value, json};

/// Waits until the alloc's check with this name has `status`, and its output contains `expected`.
#[track_caller]
pub fn wait_for_check(api: &Api, alloc: &str, name: &str, status: &str, expected: &str) {
    let is_wanted = |check: &Value| {
        check["Check"] == name && check["Status"] == status && text(&check["Output"]).contains(expected)
    };
    api.wait_for(&format!("client/allocation/{alloc}/checks"), |checks| {
        checks.as_object().is_some_and(|checks| checks.values().any(is_wanted))
    });
}

#[test]
fn an_https_check_requires_a_trusted_authority_and_the_right_name() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let secrets = cluster.dir().join("secrets").display().to_string();
    Output::of(orchd().args(["secrets", "--dir", &secrets, "--hosts", "web.test"])).ok();
    // A second api service stands in for the task's HTTPS server.
    let port = free_port();
    let [http, cert, key] = [
        format!("--http=127.0.0.1:{port}"),
        format!("--tls-cert={secrets}/api/tls.pem"),
        format!("--tls-key={secrets}/api/tls.key"),
    ];
    let trusting = cluster.add(Role::Node, "trusting", &[]);
    trusting.env.push(("SSL_CERT_FILE".into(), format!("{secrets}/ca.pem")));
    trusting.start();
    let mut cluster = cluster.with(Role::Node, "other", &[]).ready();
    cluster.add(Role::Api, "tls", &[&http, &cert, &key]).start();
    let api = cluster.api();

    let check = |name: &str, server_name: &str, skip_verify: bool| {
        json!({
            "Name": name, "Type": "http", "Protocol": "https", "Path": "/v1/regions", "TLSServerName": server_name,
            "TLSSkipVerify": skip_verify, "Interval": 1_000_000_000, "Timeout": 30_000_000_000_u64,
        })
    };
    let checks = [check("named", "web.test", false), check("misnamed", "db.test", false), check("skipped", "", true)];
    let services = json!([{"Name": "web", "PortLabel": "main", "Checks": checks}]);
    api.run(&Job::system("web", FOREVER).static_port(port).set_in_groups("Services", services));

    for alloc in api.wait_for_allocs("web", "running", 2) {
        let wait = |name, status, expected| wait_for_check(&api, text(&alloc["ID"]), name, status, expected);
        wait("skipped", "success", "HTTP 200");
        wait("misnamed", "failure", "certificate");
        match text(&alloc["NodeName"]) {
            "trusting" => wait("named", "success", "HTTP 200"),
            _ => wait("named", "failure", "certificate"),
        }
    }
}

#[test]
fn job_restart_gives_each_alloc_new_processes_one_after_another() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let script = "trap 'echo down >> $MARKERS/turns; exit' INT; echo up >> $MARKERS/ups; while :; do sleep 0.1; done";
    api.run(&Job::service("web", script).count(3).no_restarts().kill_timeout_secs(60));
    api.wait_for_allocs("web", "running", 3);
    cluster.wait_for_marker("ups", 3);
    let before = cluster.tasks("web");
    assert!(api.orchctl(&["job", "restart", "--group", "none", "web"]).stderr.contains("no running alloc"));

    api.orchctl(&["job", "restart", "web"]).ok();
    for (old, new) in before.iter().zip(cluster.wait_for_tasks("web", 3)) {
        assert!(old.alloc == new.alloc && !old.is_alive(), "{old:?} {new:?}");
    }
    assert_eq!(cluster.marker("turns").len(), 3);
    let times = |alloc: &Value| {
        let events = alloc["TaskStates"]["task"]["Events"].as_array().unwrap();
        let last = |kind: &str| events.iter().rfind(|event| event["Type"] == kind).unwrap()["Time"].as_u64();
        [last("Terminated"), last("Started")]
    };
    let mut gaps: Vec<_> = api.allocs("web").iter().map(times).collect();
    gaps.sort();
    assert!(gaps.concat().is_sorted(), "{gaps:?}");
}

#[test]
fn the_urgent_example_preempts_another_job_and_is_pinned_to_its_core() {
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let cluster = cluster.with(Role::Node, "n1", &["--memory-mb=300"]).ready();
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER));
    let web = api.wait_for_allocs("web", "running", 1).remove(0);
    assert_eq!(api.orchctl(&["job", "run", &example("urgent.nomad.hcl")]).code, Some(2));

    let set = api.orchctl(&["operator", "preemption", "--enable", "batch", "--json"]).json();
    assert_eq!((&set["BatchSchedulerEnabled"], &set["SystemSchedulerEnabled"]), (&json!(true), &json!(true)));
    let urgent = api.wait_for_allocs("urgent", "complete", 1).remove(0);
    assert_eq!(api.get(&format!("allocation/{}", text(&web["ID"])))["DesiredStatus"], "evict");
    until("the other job to come back", || (cluster.tasks("web").len() == 1).then_some(()));

    let printed = api.orchctl(&["alloc", "logs", text(&urgent["ID"])]).ok();
    let expected: Vec<_> = printed.split_whitespace().collect();
    assert!(
        matches!(expected[..], ["given", given, _, allowed] if given == allowed && given.parse::<u16>().is_ok()),
        "{printed}"
    );
}

#[test]
fn a_template_finds_an_interface_of_its_host_by_its_network() {
    let cluster = Cluster::with_nodes(1);
    let data = r#"{{ sockaddr `GetAllInterfaces | include "network" "127.0.0.0/8" | attr "name"` }}"#;
    let templates = json!([{"EmbeddedTmpl": data, "DestPath": "local/name"}]);
    cluster.api().run(&Job::batch("asker", "cat local/name > $MARKERS/name").set_in_tasks("Templates", templates));
    assert_eq!(cluster.wait_for_marker("name", 1), ["lo"]);
}
