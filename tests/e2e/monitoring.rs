//! Operating a cluster: health, metrics, status, logs, leader handover and the configuration file.

use std::fs;

use orch_harness::{free_port, until};
use orch_tests::cluster::{Cluster, FOREVER, Job, Output, Role, Signal, orchd};
use serde_json::{Value, json};

/// Runs `orchd health` against the service on this port.
fn probe(port: u16) -> Output {
    Output::of(orchd().args(["health", &format!("--http=0.0.0.0:{port}")]))
}

#[track_caller]
fn wait_for_metrics(port: u16, lines: &[&str]) -> String {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    until(&format!("the metrics {lines:?}"), || {
        let page =
            agent.get(format!("http://127.0.0.1:{port}/metrics")).call().ok()?.body_mut().read_to_string().ok()?;
        lines.iter().all(|wanted| page.lines().any(|line| line == *wanted)).then_some(page)
    })
}

#[test]
fn every_service_reports_its_health_and_metrics() {
    let ports @ [api, scheduler, gc, node] = [(); 4].map(|()| free_port());
    let mut cluster = Cluster::before_nats();
    let services = [(Role::Api, "a"), (Role::Scheduler, "s"), (Role::Gc, "g"), (Role::Node, "n")];
    for ((role, name), port) in services.into_iter().zip(ports) {
        cluster.add(role, name, &[&format!("--http=127.0.0.1:{port}")]).start();
    }
    let orchctl = |args: &[&str]| {
        Output::of(orch_tests::cluster::orchctl().env("ORCH_ADDR", format!("127.0.0.1:{api}")).args(args))
    };
    for port in ports {
        until("a reason", || {
            Some(probe(port)).filter(|output| output.code == Some(1) && output.stderr.contains("waiting for NATS"))
        });
    }
    cluster.nats().start(0);
    for port in ports {
        until("health", || probe(port).code.filter(|&code| code == 0));
    }

    let huge = Job::service("too-large", FOREVER).set_in_tasks("Resources", json!({"MemoryMB": 200_000}));
    for job in [Job::service("web", FOREVER).count(2), huge] {
        let file = cluster.dir().join("job.json");
        fs::write(&file, job.to_string()).expect("the directory is writable");
        until("the submit", || {
            orchctl(&["job", "run", "--detach", &file.to_string_lossy()]).code.filter(|&code| code == 0)
        });
    }
    let counts = [r#"orch_allocs{status="running"} 2"#, r#"orch_allocs{status="queued"} 1"#, "orch_lag_records 0"];
    for port in [api, scheduler, gc] {
        let page = wait_for_metrics(port, &counts);
        assert!(page.contains("\norch_orphans 0\n") && !page.contains("too-large"), "{page}");
    }
    wait_for_metrics(scheduler, &["orch_scheduler_active 1"]);
    wait_for_metrics(node, &["orch_node_allocs 2", "orch_node_synced 1"]);
    let status = until("a whole cluster", || Some(orchctl(&["status"])).filter(|output| output.code == Some(0))).stdout;
    for part in ["1 ready", "1 queued, 2 running", "active", "too-large", "memory"] {
        assert!(status.contains(part), "{part}: {status}");
    }
    until("a collection", || orchctl(&["system", "gc"]).code.filter(|&code| code == 0));
    until("the archive", || orchctl(&["status"]).stdout.contains("through index").then_some(()));

    cluster.nats().kill(0);
    for port in ports {
        until("ill health", || probe(port).code.filter(|&code| code == 1));
    }
    wait_for_metrics(api, &["orch_log_up 0", counts[0]]);
    let status = orchctl(&["status"]);
    assert!(status.code == Some(1) && status.stderr.contains("the log does not answer"), "{status:?}");
}

#[test]
fn sigterm_hands_over_and_the_logs_are_json() {
    let json = ["--log-format=json"];
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "first", &json).with(Role::Node, "n1", &json).ready();
    cluster.api().run(&Job::service("web", FOREVER));
    let tasks = cluster.wait_for_tasks("web", 1);
    let second = cluster.add(Role::Server, "second", &json).start().api();
    cluster.wait_until_ready();

    for name in ["first", "n1"] {
        assert!(cluster.service(name).end_with(Signal::TERM).success());
    }
    second.wait_for("status/leader", |leader| leader == "second");
    cluster.service("n1").start();
    second.run(&Job::service("later", FOREVER));
    cluster.wait_for_tasks("later", 1);
    assert_eq!(cluster.tasks("web"), tasks);

    let conflicting_args = ["gc", "--log-format=json", "--nats=nats://127.0.0.1:1", "--data-dir"];
    let failure = Output::of(orchd().args(conflicting_args).arg(cluster.service("n1").data_dir())).stderr;
    assert!(failure.contains("another orchd"), "{failure}");
    for log in [cluster.service("first").log(), failure] {
        for line in log.lines() {
            let line: Value = serde_json::from_str(line).expect("every line is JSON");
            assert!(["timestamp", "level", "message"].iter().all(|key| line[key].is_string()), "{line}");
        }
    }
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let mut cluster = Cluster::without_nats();
    let file = cluster.dir().join("orch.hcl");
    let lines = [
        "\u{feff}datacenter = \"file\" # a comment",
        "node-pool = \"file\"",
        "node-class = \"file\"",
        "meta = [\"a=1\", \"b=2\"]",
        "keep-alloc-dirs = 7",
        "acl = false",
    ];
    fs::write(&file, lines.join("\r\n")).expect("the directory is writable");
    let dev = cluster.add(Role::Dev, "dev", &[&format!("--config={}", file.display()), "--node-class=flag"]);
    dev.env.extend(["ORCH_NODE_POOL", "ORCH_NODE_CLASS"].map(|name| (name.into(), "variable".into())));
    let api = dev.start().api();
    cluster.wait_until_ready();
    let node = api.get(&format!("node/{}", orch_tests::cluster::text(&api.node("dev")["ID"])));
    let found = [&node["Datacenter"], &node["NodePool"], &node["NodeClass"], &node["Meta"]["b"]];
    assert_eq!(found, ["file", "variable", "flag", "2"]);

    // Each of these files makes orchd exit before it starts anything.
    for (content, message) in [
        ("data_dir = \"x\"", "the nearest is `data-dir`"),
        ("acl = \"yes\"", "true or false"),
        ("name = [\"a\"]", "text in quotes"),
        ("server {}", "a block"),
        ("name = ", "orch.hcl:1:"),
        ("nats = \"n\"\ndata-dir = \"d\"\nreplicas = 9", "--replicas"),
        ("nats = \"n\"\ndata-dir = \"d\"\ntls-cert = \"c\"", "--tls-key"),
    ] {
        fs::write(&file, content).expect("the directory is writable");
        let refusal = Output::of(orchd().arg("server").env("ORCH_CONFIG", &file).current_dir(cluster.dir()));
        assert!(refusal.code != Some(0) && refusal.stderr.contains(message), "{content}: {refusal:?}");
    }
}
