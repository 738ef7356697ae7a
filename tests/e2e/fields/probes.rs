//! Probes that check, on a running cluster, the effect of changes that do not replace a task's process.

use orch_harness::{free_port, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Signal, group, task, text};
use serde_json::{Value, json};

use super::SECOND;

/// Runs a job and then its changed version. Returns the API path of its alloc, once the node has the new version.
fn update(api: &Api, job: Job, change: impl FnOnce(Job) -> Job) -> String {
    api.run(&job);
    let id = text(&job["ID"]).to_owned();
    let alloc = api.wait_for_allocs(&id, "running", 1).remove(0);
    api.run(&change(job));
    let is_update = |ack: &Value| text(&ack["summary"]).contains("its update");
    until("the node to have the update", || {
        api.events(&format!("job={id}&type=AllocAcked")).into_iter().find(is_update)
    });
    assert_eq!(api.allocs(&id).len(), 1);
    format!("allocation/{}", text(&alloc["ID"]))
}

fn wait_for_event(api: &Api, alloc: &str, expected: &str) {
    api.wait_for(alloc, |alloc| alloc["TaskStates"].to_string().contains(expected));
}

fn refusal(api: &Api, job: &Job) -> String {
    let reply = api.call("PUT", "jobs", &json!({"Job": **job}).to_string());
    assert_ne!(reply.status, 200);
    reply.body
}

pub fn another_type_is_refused(cluster: &mut Cluster) {
    cluster.api().run(&Job::service("typed", FOREVER).count(0));
    assert!(refusal(&cluster.api(), &Job::batch("typed", FOREVER)).contains("batch"));
}

pub fn another_region_is_refused(cluster: &mut Cluster) {
    assert!(refusal(&cluster.api(), &Job::service("abroad", FOREVER).set("Region", "mars")).contains("mars"));
}

pub fn all_at_once_is_warned_of(cluster: &mut Cluster) {
    let reply = cluster.api().run(&Job::service("hasty", FOREVER).count(0).set("AllAtOnce", true));
    assert!(text(&reply["Warnings"]).contains("all_at_once"));
}

pub fn stagger_is_warned_of(cluster: &mut Cluster) {
    let reply = cluster.api().run(&Job::service("paced", FOREVER).count(0).set("Update", json!({"Stagger": SECOND})));
    assert!(text(&reply["Warnings"]).contains("stagger"));
}

pub fn the_service_is_registered_again(cluster: &mut Cluster) {
    let api = cluster.api();
    let service = |name: &str| json!([{"Name": name, "Provider": "nomad", "Tags": ["new"]}]);
    update(&api, Job::service("listed", FOREVER), |job| {
        job.set_in_groups("Services", service("of-group")).set_in_tasks("Services", service("of-task"))
    });
    for name in ["of-group", "of-task"] {
        api.wait_for(&format!("service/{name}"), |listed| listed[0]["Tags"] == json!(["new"]));
    }
}

pub fn the_check_is_reconfigured(cluster: &mut Cluster) {
    let checked = |job: Job, kind: &str| {
        let check = json!({"Name": kind, "Type": kind, "Interval": SECOND, "Timeout": SECOND});
        job.set_in_groups(
            "Services",
            json!([{"Name": "checked", "PortLabel": "main", "Provider": "nomad", "Checks": [check]}]),
        )
    };
    let api = cluster.api();
    let job = checked(Job::service("checked", FOREVER).static_port(free_port()), "tcp");
    let alloc = update(&api, job, |mut job| {
        job["TaskGroups"][0]["Services"][0]["Checks"][0]["CheckRestart"] = json!({"Limit": 1});
        job
    });
    wait_for_event(&api, &alloc, "Task is restarted: check");
}

pub fn the_time_limit_applies(cluster: &mut Cluster) {
    let api = cluster.api();
    let alloc = update(&api, Job::batch("timed", FOREVER), |job| job.set_in_groups("MaxRunDuration", SECOND));
    wait_for_event(&api, &alloc, "max_run_duration");
}

pub fn the_shutdown_delay_applies(cluster: &mut Cluster) {
    let api = cluster.api();
    let delayed =
        |job: Job| job.set_in_groups("ShutdownDelay", 3_600 * SECOND).set_in_tasks("ShutdownDelay", 3_600 * SECOND);
    update(&api, Job::service("delayed", FOREVER), delayed);
    api.stop("delayed");
    let kill_at = |event: &Value| {
        let time = |value: &Value| chrono::DateTime::parse_from_rfc3339(value.as_str()?).ok();
        Some(time(&event["data"]["tasks"][0]["state"]["stopping"]["kill_at"])? - time(&event["time"])?)
    };
    let wait = until("the stop to begin", || api.events("job=delayed&type=AllocTransitioned").iter().find_map(kill_at));
    assert!(wait.num_minutes() >= 110, "{wait}");
}

pub fn the_restart_policy_applies(cluster: &mut Cluster) {
    let api = cluster.api();
    let alloc = update(&api, Job::service("restarted", FOREVER).no_restarts(), Job::quick_restarts);
    cluster.wait_for_tasks("restarted", 1)[0].signal(Signal::KILL);
    api.wait_for(&alloc, |alloc| alloc["TaskStates"]["task"]["Restarts"] == 1 && alloc["ClientStatus"] == "running");
}

pub fn the_kill_settings_apply(cluster: &mut Cluster) {
    let script =
        r#"trap 'echo got >> "$MARKERS/usr1"' USR1; echo set >> "$MARKERS/usr1"; while :; do sleep 0.05; done"#;
    let api = cluster.api();
    let job = Job::service("stubborn", script).kill_timeout_secs(500);
    update(&api, job, |job| job.kill_timeout_secs(2).set_in_tasks("KillSignal", "SIGUSR1"));
    cluster.wait_for_marker("usr1", 1);
    api.stop("stubborn");
    api.wait_for_allocs("stubborn", "complete", 1);
    assert_eq!(cluster.marker("usr1"), ["set", "got"]);
}

pub fn the_leader_ends_the_others(cluster: &mut Cluster) {
    let tasks = [task("first", r#"until [ -e "$MARKERS/led" ]; do sleep 0.05; done"#), task("other", FOREVER)];
    let api = cluster.api();
    let job = Job::batch("led", FOREVER).set("TaskGroups", [group("group", tasks)]);
    let alloc = update(&api, job, |mut job| {
        job["TaskGroups"][0]["Tasks"][0]["Leader"] = true.into();
        job
    });
    cluster.set_marker("led");
    api.wait_for(&alloc, |alloc| alloc["ClientStatus"] == "complete");
}

pub fn the_health_rule_applies(cluster: &mut Cluster) {
    let api = cluster.api();
    update(&api, Job::service("judged", FOREVER), |job| job.rolling(1));
    api.wait_for("job/judged/deployment", |deployment| deployment["Status"] == "successful");
}

pub fn the_task_stops_after_a_disconnect(cluster: &mut Cluster) {
    let stop_on_disconnect = |job: Job| job.set_in_groups("Disconnect", json!({"StopOnClientAfter": SECOND}));
    update(&cluster.api(), Job::service("wary", FOREVER), stop_on_disconnect);
    cluster.service("server").freeze();
    cluster.wait_for_tasks("wary", 0);
    cluster.service("server").thaw();
}
