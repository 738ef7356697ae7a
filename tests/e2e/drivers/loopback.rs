//! What tasks may request from an api service on their host's loopback, in a cluster without ACLs.

use orch_harness::free_port;
use orch_tests::cluster::{Cluster, FOREVER, Job, Role, text};
use serde_json::json;

use super::engine::Engine;
use super::{output, skip_test};

/// What [`script`] prints for a task that may only read the service catalog.
const CATALOG_ONLY: &str = "200 200 200 200 403 403 403 403 403 403 403 \n";
/// What [`script`] prints for a task with full access.
const EVERYTHING: &str = "200 200 200 200 200 200 200 200 200 200 200 \n";

/// Returns a cluster, and the [`script`] for its addresses.
fn start() -> (Cluster, String) {
    let consul = format!("127.0.0.1:{}", free_port());
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[&format!("--consul-http={consul}")]);
    cluster.add(Role::Node, "n1", &["--allow=privileged,host-namespaces"]).allow_docker().start();
    let cluster = cluster.ready();
    cluster.api().put("var/consul/kv/key", &json!({"Items": {"value": "secret"}}));
    let script = script(cluster.api().url(), &consul);
    (cluster, script)
}

/// A script that makes a series of requests, and prints their HTTP statuses on one line.
fn script(api: &str, consul: &str) -> String {
    let requests = [
        format!("{api}/v1/services"),
        format!("{api}/v1/service/web"),
        format!("{api}/v1/event/stream?topic=Service"),
        format!("http://{consul}/v1/health/service/web"),
        format!("http://{consul}/v1/kv/key"),
        format!("{api}/v1/var/consul/kv/key"),
        format!("{api}/v1/jobs"),
        format!("{api}/v1/event/stream"),
        format!("'{api}/v1/event/stream?topic=Service&topic=Job'"),
        format!("{api}/v1/orch/events"),
        format!(r#"--post-data '{{"Name": "made"}}' {api}/v1/namespace"#),
    ];
    let status = |request| {
        format!("busybox wget -Y off -S --spider {request} 2>&1 | busybox awk '$1 ~ /^HTTP/ {{ printf $2 \" \" }}'; ")
    };
    requests.map(status).concat() + "echo"
}

fn statuses(cluster: &Cluster, job: &Job) -> String {
    cluster.api().run(job);
    output(cluster, &cluster.api().wait_for_allocs(text(&job["ID"]), "complete", 1)[0])
}

#[test]
fn an_exec_task_of_any_user_may_only_read_the_catalog() {
    let (cluster, script) = start();
    let api = cluster.api();
    if api.node("n1")["Drivers"].get("exec").is_none() {
        return skip_test("the exec driver needs root, cgroups and Linux 5.12");
    }
    for user in ["nobody", "daemon", "root"] {
        let job = Job::batch(user, &script).set_in_tasks("Driver", "exec").set_in_tasks("User", user);
        assert_eq!(statuses(&cluster, &job), CATALOG_ONLY, "{user}");
    }
    let mark = json!({"MARKERS": cluster.markers()});
    api.run(&Job::service("web", FOREVER).set_in_tasks("Driver", "exec").set_in_tasks("Env", mark));
    let alloc = api.wait_for_allocs("web", "running", 1).remove(0);
    assert_eq!(api.orchctl(&["alloc", "exec", text(&alloc["ID"]), "/bin/sh", "-c", &script]).ok(), CATALOG_ONLY);
    assert_eq!(api.call("GET", "namespace/made", "").status, 404);

    assert_eq!(statuses(&cluster, &Job::batch("raw", &script).set_in_tasks("User", "nobody")), EVERYTHING);
}

#[test]
fn a_container_on_the_hosts_network_may_only_read_the_catalog() {
    let Some(engine) = Engine::new() else { return };
    let (cluster, script) = start();
    assert_eq!(statuses(&cluster, &engine.batch("host", &script, json!({"network_mode": "host"}))), CATALOG_ONLY);
}

#[test]
fn with_tokens_in_use_a_task_has_the_rights_of_its_token() {
    let cluster = Cluster::without_nats().with(Role::Dev, "dev", &["--acl"]);
    let secret = cluster.api().put("acl/bootstrap", &json!({}))["SecretID"].take();
    let api = cluster.api().with_header("X-Nomad-Token", text(&secret));
    if api.wait_for("nodes", |nodes| nodes[0].is_object())[0]["Drivers"].get("exec").is_none() {
        return skip_test("the exec driver needs root, cgroups and Linux 5.12");
    }
    let script =
        format!("busybox wget -Y off --spider --header 'X-Nomad-Token: {}' {}/v1/jobs", text(&secret), api.url());
    api.run(&Job::batch("caller", &script).set_in_tasks("Driver", "exec").no_restarts().no_reschedules());
    api.wait_for_allocs("caller", "complete", 1);
}
