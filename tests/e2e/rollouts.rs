//! Deployments, drains and nodes that stop sending heartbeats.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use orch_harness::{TIMEOUT, free_port, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, example, group, task, text};
use serde_json::{Value, json};

const SECOND: u64 = 1_000_000_000;

/// A server that appends its port to the marker `ports` once it listens, and answers each request with its alloc id.
const SERVER: &str = r#"exec perl -MIO::Socket::INET -e '
    $SIG{PIPE} = "IGNORE";
    $s = IO::Socket::INET->new(LocalAddr => $ENV{NOMAD_ADDR_main}, Listen => 16, ReuseAddr => 1) or die;
    open M, ">>", "$ENV{MARKERS}/ports"; print M "$ENV{NOMAD_PORT_main}\n"; close M;
    mkdir "$ENV{NOMAD_ALLOC_DIR}/listening";
    while ($c = $s->accept) {
        while (<$c>) { last if /^\r?$/ }
        print $c "HTTP/1.0 200 OK\r\n\r\n$ENV{NOMAD_ALLOC_ID}"; close $c;
    }'"#;
const WAIT_FOR_SERVER: &str = r#"until [ -d "$NOMAD_ALLOC_DIR/listening" ]; do sleep 0.05; done"#;

/// Returns a job whose main task runs `script`. That task starts only once the sidecar server listens, so a healthy
/// alloc always answers requests. The first unhealthy alloc fails the deployment.
fn web(script: &str, count: usize) -> Job {
    let mut server = task("server", SERVER);
    let mut gate = task("gate", WAIT_FOR_SERVER);
    server["Lifecycle"] = json!({"Hook": "prestart", "Sidecar": true});
    gate["Lifecycle"] = json!({"Hook": "prestart"});
    let job = Job::service("web", script).set("TaskGroups", [group("group", [server, gate, task("task", script)])]);
    (job.count(count).dynamic_port().no_restarts())
        .set("Update", json!({"MinHealthyTime": SECOND, "ProgressDeadline": 0, "AutoRevert": true}))
        .set("Migrate", json!({"MinHealthyTime": SECOND / 5}))
}

/// Counts the allocs that answer a request. Allocs that start during the count are asked too, so an alloc is missed
/// only if it really was down.
fn count_answering(cluster: &Cluster) -> usize {
    let request = |port: &String| {
        let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).ok()?;
        let mut reply = String::new();
        stream.set_read_timeout(Some(TIMEOUT)).ok()?;
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut reply)).ok()?;
        reply.strip_prefix("HTTP/1.0 200 OK").map(str::to_owned)
    };
    let mut requested = 0;
    let mut allocs = BTreeSet::new();
    loop {
        let ports = cluster.marker("ports");
        if ports.len() == requested {
            return allocs.len();
        }
        allocs.extend(ports[requested..].iter().filter_map(request));
        requested = ports.len();
    }
}

/// Runs `change`, and asserts throughout that at least `minimum` allocs answer.
fn while_serving<T: Send>(cluster: &Cluster, minimum: usize, change: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let change = scope.spawn(change);
        until("the change to end", || {
            assert!(count_answering(cluster) >= minimum, "fewer than {minimum} copies answered");
            change.is_finished().then_some(())
        });
        change.join().unwrap()
    })
}

fn run(api: &Api, dir: &std::path::Path, job: &Job) -> Output {
    let file = dir.join("job.json");
    std::fs::write(&file, job.to_string()).unwrap();
    api.orchctl(&["job", "run", file.to_str().unwrap()])
}

fn wait_for_deployment(api: &Api, job: &str, version: u64, is_wanted: impl Fn(&Value) -> bool) -> Value {
    api.wait_for(&format!("job/{job}/deployment"), |deployment| {
        deployment["JobVersion"] == version && is_wanted(deployment)
    })
}

fn succeeded(deployment: &Value) -> bool {
    deployment["Status"] == "successful"
}

fn wait_for_promotion(api: &Api, job: &str) {
    let awaits_promotion = || api.orchctl(&["job", "status", job]).ok().contains("waiting for an operator to promote");
    until("the canaries to be healthy", || awaits_promotion().then_some(()));
}

/// Returns a new version of the job, which differs only in its metadata.
fn release(job: &Job, name: &str) -> Job {
    job.clone().set("Meta", json!({"release": name}))
}

#[test]
fn two_of_three_copies_answer_through_an_update_a_bad_version_and_a_drain() {
    let cluster = Cluster::with_nodes(2);
    let api = cluster.api();
    let dir = cluster.dir();
    let job = web(FOREVER, 3);
    run(&api, dir, &job).ok();
    let first = cluster.tasks("web");

    let printed = while_serving(&cluster, 2, || run(&api, dir, &release(&job, "2")).ok());
    assert!(printed.contains("3 of 3 allocs healthy") && printed.contains("version 1 is healthy"), "{printed}");
    assert!(cluster.tasks("web").iter().all(|task| first.iter().all(|old| old.alloc != task.alloc)));

    let bad = while_serving(&cluster, 2, || run(&api, dir, &web("exit 3", 3)));
    assert!(bad.code == Some(1) && bad.stdout.contains("is back at version 1"), "{}", bad.stdout);
    let reverted = api.get("job/web");
    assert_eq!((&reverted["Version"], &reverted["Meta"]["release"]), (&json!(3), &json!("2")));

    let busy = text(&api.wait_for_allocs("web", "running", 3)[0]["NodeName"]).to_owned();
    while_serving(&cluster, 2, || api.orchctl(&["node", "drain", "--enable", &busy]).ok());
    assert!(api.wait_for_allocs("web", "running", 3).iter().all(|alloc| alloc["NodeName"] != *busy));
    assert!(api.allocs("web").iter().any(|alloc| alloc["DesiredTransition"]["Migrate"] == true));
    until("every copy to listen", || (count_answering(&cluster) == 3).then_some(()));
}

#[test]
fn one_of_two_copies_serves_while_both_of_their_nodes_are_drained() {
    let cluster = Cluster::with_nodes(3);
    let api = cluster.api();
    api.orchctl(&["node", "eligibility", "--disable", "n3"]).ok();
    run(&api, cluster.dir(), &web(FOREVER, 2)).ok();
    api.orchctl(&["node", "eligibility", "--enable", "n3"]).ok();

    while_serving(&cluster, 1, || {
        for flags in [&["--enable", "--detach"][..], &["--monitor"]] {
            for node in ["n1", "n2"] {
                api.orchctl(&[&["node", "drain", node], flags].concat()).ok();
            }
        }
    });
    assert!(api.wait_for_allocs("web", "running", 2).iter().all(|alloc| alloc["NodeName"] == "n3"));
}

#[test]
fn a_drain_with_nowhere_to_go_names_its_blocker_and_ends_at_its_deadline() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.run(&Job::system("agent", FOREVER));
    api.run(&Job::service("web", FOREVER));
    api.orchctl(&["job", "scale", "web", "3"]).ok();
    api.wait_for_allocs("agent", "running", 1);
    let node = format!("node/{}", text(&api.node("n1")["ID"]));

    api.orchctl(&["node", "drain", "--enable", "--no-deadline", "--detach", "-m", "new disk", "n1"]).ok();
    api.wait_for(&node, |node| node["Waiting"].to_string().contains("room on a node"));
    assert!(api.orchctl(&["why", text(&api.node("n1")["ID"])]).ok().contains("room on a node"));
    assert_eq!((cluster.tasks("web").len(), cluster.tasks("agent").len()), (2, 1));
    assert!(api.orchctl(&["node", "eligibility", "--enable", "n1"]).stderr.contains("cancel the drain first"));
    assert_eq!(api.call("PUT", &format!("{node}/purge"), "").status, 409);

    api.orchctl(&["node", "drain", "--enable", "--deadline", "1s", "n1"]).ok();
    assert_eq!((cluster.tasks("web"), cluster.tasks("agent")), (vec![], vec![]));
    assert_eq!(api.get(&node)["LastDrain"]["Status"], "complete");

    api.orchctl(&["node", "drain", "--disable", "n1"]).ok();
    cluster.wait_for_tasks("web", 3);
}

#[test]
fn canaries_that_an_operator_calls_healthy_can_be_promoted() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let job = Job::service("web", FOREVER).count(2).rolling(1);
    run(&api, cluster.dir(), &job).ok();

    api.run(&release(&job, "2").set("Update", json!({"Canary": 2, "HealthCheck": "manual"})));
    let canary_deployment =
        wait_for_deployment(&api, "web", 1, |deployment| deployment["TaskGroups"]["group"]["PlacedAllocs"] == 2);
    assert!(api.orchctl(&["job", "promote", "web"]).stderr.contains("0 of 2 healthy canaries"));
    let id = text(&canary_deployment["ID"]);
    let canaries = &canary_deployment["TaskGroups"]["group"]["PlacedCanaries"];
    api.put(&format!("deployment/allocation-health/{id}"), &json!({"HealthyAllocationIDs": canaries}));
    cluster.wait_for_tasks("web", 4);

    wait_for_promotion(&api, "web");
    api.orchctl(&["job", "promote", "web"]).ok();
    assert!(cluster.wait_for_tasks("web", 2).iter().all(|task| canaries.to_string().contains(&task.alloc)));
}

#[test]
fn the_examples_are_promoted_by_hand_rolled_over_every_node_and_drained() {
    let mut cluster = Cluster::with_nodes(0);
    for (node, rack) in [("a1", "a"), ("a2", "a"), ("b1", "b"), ("c1", "c")] {
        cluster.add(Role::Node, node, &[&format!("--meta=rack={rack}")]).start();
    }
    cluster.wait_until_ready();
    let api = cluster.api();
    let canary = example("canary.nomad.hcl");
    let everywhere = example("everywhere.nomad.hcl");
    let nodes_of_two_racks = || {
        let allocs = api.wait_for_allocs("canary", "running", 2);
        let [one, other] = [0, 1].map(|at| text(&allocs[at]["NodeName"]).to_owned());
        assert_ne!(one[..1], other[..1]);
        [one, other]
    };
    let values = |job: &str, count: usize, variable: &str| -> Vec<_> {
        cluster.wait_for_tasks(job, count).iter().filter_map(|task| task.variable(variable)).collect()
    };

    api.orchctl(&["job", "run", &canary]).ok();
    api.orchctl(&["job", "run", "--detach", "--var", "release=2", &canary]).ok();
    wait_for_promotion(&api, "canary");
    assert_eq!(values("canary", 3, "RELEASE").iter().filter(|release| *release == "1").count(), 2);
    api.orchctl(&["job", "promote", "canary"]).ok();
    assert_eq!(values("canary", 2, "RELEASE"), ["2", "2"]);

    api.orchctl(&["job", "run", &everywhere]).ok();
    api.orchctl(&["job", "run", "--var", "greeting=hi", &everywhere]).ok();
    assert_eq!(values("everywhere", 4, "GREETING"), ["hi"; 4]);

    let [busy, _] = nodes_of_two_racks();
    api.orchctl(&["node", "drain", "--enable", &busy]).ok();
    assert!(!nodes_of_two_racks().contains(&busy));
    assert_eq!(cluster.tasks("everywhere").len(), 3);
}

#[test]
fn a_rollout_outlives_a_new_count_a_pause_and_its_scheduler() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let job = Job::service("web", FOREVER).count(2).rolling(1);
    run(&api, cluster.dir(), &job).ok();

    api.run(&release(&job, "2").set("Update", json!({"HealthCheck": "manual"})));
    let held = wait_for_deployment(&api, "web", 1, |deployment| deployment["TaskGroups"]["group"]["PlacedAllocs"] == 1);
    let id = text(&held["ID"]);
    assert!(api.orchctl(&["job", "scale", "web", "3"]).stderr.contains("active deployment"));
    api.orchctl(&["deployment", "pause", &id[..8]]).ok();
    assert_eq!(api.get(&format!("deployment/{id}"))["Status"], "paused");
    api.orchctl(&["deployment", "resume", "--detach", id]).ok();

    api.run(&release(&job, "2").count(3));
    cluster.service("server").restart();
    wait_for_deployment(&api, "web", 2, succeeded);
    assert!(api.wait_for_allocs("web", "running", 3).iter().all(|alloc| alloc["JobVersion"] == 2));
    assert_eq!(cluster.tasks("web").len(), 3);
    assert!(api.orchctl(&["job", "deployments", "web"]).ok().contains("cancelled by a newer version"));
    assert!(api.orchctl(&["deployment", "fail", id]).stderr.contains("has ended"));
}

#[test]
fn a_frozen_node_keeps_its_disconnectable_allocs_and_duplicates_no_other() {
    let mut cluster =
        Cluster::on_nats(1).with(Role::Server, "server", &["--lost-after=1s"]).with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    let disconnectable =
        |id| Job::service(id, FOREVER).set_in_groups("Disconnect", json!({"LostAfter": 3600 * SECOND}));
    // A second alloc that ran beside the first would find the lock held. The first is slow to exit.
    let exclusive = r#"mkdir "$MARKERS/lock" || echo clash >> "$MARKERS/clash"
        trap 'sleep 1; rmdir "$MARKERS/lock"; exit' INT; echo up >> "$MARKERS/up"; while :; do sleep 0.2; done"#;
    api.run(&Job::service("single", exclusive).static_port(free_port()).kill_timeout_secs(60).only_on("n1"));
    api.run(&disconnectable("kept").only_on("n1"));
    api.run(&disconnectable("moved"));
    cluster.wait_for_marker("up", 1);
    for job in ["single", "kept", "moved"] {
        api.wait_for_allocs(job, "running", 1);
    }
    let kept = cluster.tasks("kept");
    let moved = cluster.tasks("moved");
    cluster.add(Role::Node, "n2", &[]).start();

    cluster.service("n1").freeze();
    api.wait_for_allocs("kept", "unknown", 1);
    api.wait_for_allocs("moved", "unknown", 1);
    api.wait_for_allocs("single", "lost", 1);
    assert_eq!(api.get("job/kept/summary")["Summary"]["group"]["Unknown"], 1);
    assert_eq!(api.wait_for_allocs("moved", "running", 1)[0]["NodeName"], "n2");
    cluster.service("n1").thaw();

    api.wait_for_allocs("kept", "running", 1);
    assert_eq!(cluster.tasks("kept"), kept);
    assert_eq!(cluster.wait_for_tasks("moved", 1), moved);
    cluster.wait_for_marker("up", 2);
    assert_eq!((cluster.tasks("single").len(), cluster.marker("clash")), (1, vec![]));

    run(&api, cluster.dir(), &release(&disconnectable("moved"), "2")).ok();
    assert_eq!(api.wait_for_allocs("moved", "running", 1)[0]["JobVersion"], 1);
    assert!(matches!(&cluster.tasks("moved")[..], [only] if only.alloc != moved[0].alloc));
}

#[test]
fn two_system_jobs_that_want_one_port_hold_up_nothing_else() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let dir = cluster.dir();
    let port = free_port();
    let system = |id| Job::system(id, FOREVER).static_port(port).rolling(1);
    run(&api, dir, &system("first")).ok();
    let second = run(&api, dir, &system("second"));
    assert!(second.code == Some(2) && second.stdout.contains("is taken"), "{}", second.stdout);
    run(&api, dir, &Job::service("web", FOREVER).count(2).rolling(1)).ok();
    assert_eq!(cluster.tasks("second"), []);

    // A priority that is higher by ten is enough to preempt the job that holds the port.
    api.run(&system("second").set("Priority", 60));
    cluster.wait_for_tasks("second", 1);
    assert_eq!((cluster.tasks("first"), &api.allocs("first")[0]["DesiredStatus"]), (vec![], &json!("evict")));
}
