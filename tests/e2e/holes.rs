//! When records go missing from the history, only the data in those records is lost.

use std::fs;

use orch_harness::{FileFault, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Role};

fn run(api: &Api, name: &str) {
    api.run(&Job::service(name, FOREVER));
    api.wait_for_allocs(name, "running", 1);
}

/// Flips a bit in the first record that contains `text`, on the cluster's only NATS server.
fn damage(cluster: &mut Cluster, text: &str) {
    cluster.nats().stop(0);
    cluster.nats().store(0).damage("ORCH", text, FileFault::Flip);
    cluster.nats().start(0);
}

fn wait_for_status_error(api: &Api, text: &str) {
    until(&format!("status to fail with {text:?}"), || {
        let status = api.orchctl(&["status"]);
        (status.code == Some(1) && status.stderr.contains(text)).then_some(())
    });
}

fn wait_until_healthy(api: &Api) {
    until("status to succeed", || (api.orchctl(&["status"]).code == Some(0)).then_some(()));
}

#[test]
fn a_lost_segment_fails_only_the_reads_of_its_span() {
    for make in [Cluster::without_nats, || Cluster::on_nats(1)] {
        lose_a_segment(make());
    }
}

fn lose_a_segment(mut cluster: Cluster) {
    let archive = cluster.dir().join("archive");
    cluster = cluster.with(Role::Dev, "dev", &[&format!("--archive-dir={}", archive.display())]).ready();
    let api = cluster.api();
    run(&api, "old");
    api.collect_garbage();
    let files = fs::read_dir(&archive).unwrap().map(|entry| entry.unwrap().path());
    let segment = files.into_iter().find(|file| file.to_str().unwrap().contains("/segment-")).unwrap();
    let moved = cluster.dir().join("aside");
    let backup = cluster.dir().join("backup");
    fs::rename(&segment, &moved).unwrap();

    let status = api.orchctl(&["status"]);
    assert!(status.code == Some(1) && status.stderr.contains("a hole from index 1 to"), "{status:?}");
    assert!(api.call("GET", "metrics", "").body.contains(r#"orch_faults{kind="archive_damaged"} 1"#));
    assert_eq!(api.get("agent/health")["server"]["ok"], false);
    run(&api, "new");
    api.collect_garbage();
    assert!(api.orchctl(&["why", "new"]).ok().contains("was registered"));
    assert!(api.orchctl(&["events", "tail", "--from", "1", "--no-follow"]).stderr.contains("a hole from index 1 to"));
    assert_eq!(api.events("job=new&type=JobRegistered&last=5").last().unwrap()["type"], "JobRegistered");
    assert!(api.orchctl(&["log", "backup", backup.to_str().unwrap()]).ok().contains("a hole from index 1 to"));
    api.orchctl(&["projection", "verify"]).ok();
    cluster.service("dev").kill().delete_state().start();
    api.wait_for_allocs("old", "running", 1);

    fs::rename(&moved, &segment).unwrap();
    api.orchctl(&["log", "verify"]).ok();
    fs::remove_file(&segment).unwrap();
    assert!(api.orchctl(&["log", "recover"]).ok().contains("keeps its epoch"));
    wait_until_healthy(&api);
    assert!(api.orchctl(&["log", "verify"]).ok().contains("which was accepted"));
}

#[test]
fn a_hole_in_the_log_is_reported_and_the_rest_is_compacted_backed_up_and_restored() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let url = cluster.nats().url();
    let path = cluster.dir().join("backup");
    let file = path.to_str().unwrap();
    let jobs = ["before", "victim", "after"];
    for job in &jobs {
        run(&api, job);
    }
    let tasks = jobs.map(|job| cluster.tasks(job));
    damage(&mut cluster, "default/victim");

    until("verify to name the hole", || api.orchctl(&["log", "verify"]).stdout.contains("has a hole").then_some(()));
    assert_eq!(api.orchctl(&["log", "verify"]).code, Some(1));
    assert!(api.orchctl(&["log", "backup", file]).ok().contains("has a hole"));
    api.collect_garbage();
    assert!(api.get("orch/log")["Hot"]["FirstIndex"].as_u64() > Some(1));
    wait_for_status_error(&api, "has a hole");
    assert!(api.orchctl(&["why", "after"]).ok().contains("was registered"));

    for service in cluster.services() {
        service.kill().delete_state();
    }
    cluster.nats().wipe(0);
    cluster.nats().start(0);
    api.orchctl(&["log", "restore", file, "--nats", &url]).ok();
    for service in cluster.services() {
        service.start();
    }
    run(&api, "new");
    until("the victim to be a stray", || api.orchctl(&["orphans"]).ok().contains("victim").then_some(()));
    assert_eq!(jobs.map(|job| cluster.tasks(job)), tasks);
}

#[test]
fn a_service_without_state_does_not_pass_a_hole_until_it_is_accepted() {
    for is_compacted in [false, true] {
        let mut cluster = Cluster::with_nodes(1);
        let api = cluster.api();
        let jobs = ["victim", "after"];
        for job in &jobs {
            run(&api, job);
        }
        let tasks = jobs.map(|job| cluster.tasks(job));
        damage(&mut cluster, "default/victim");
        if is_compacted {
            api.collect_garbage();
        }
        cluster.service("server").kill().delete_state().start();

        wait_for_status_error(&api, "orchctl log recover");
        until("health to fail", || (api.call("GET", "agent/health", "").status == 503).then_some(()));
        let report =
            until("the recovery", || Some(api.orchctl(&["log", "recover"])).filter(|output| output.code == Some(0)));
        assert!(report.stdout.contains("new epoch") && report.stdout.contains("a hole"), "{report:?}");
        run(&api, "new");
        until("the victim to be a stray", || api.orchctl(&["orphans"]).ok().contains("victim").then_some(()));
        wait_until_healthy(&api);
        assert_eq!(jobs.map(|job| cluster.tasks(job)), tasks);
    }
}

#[test]
fn the_archive_is_found_without_the_record_that_named_it() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    run(&api, "web");
    api.collect_garbage();
    run(&api, "later");
    let tasks = ["web", "later"].map(|job| cluster.tasks(job));
    cluster.service("server").kill().delete_state();
    damage(&mut cluster, "LogCompacted");
    cluster.service("server").start();

    until("the recovery", || api.orchctl(&["log", "recover"]).stdout.contains("new epoch").then_some(()));
    run(&api, "new");
    api.collect_garbage();
    api.wait_for_allocs("web", "running", 1);
    assert_eq!(["web", "later"].map(|job| cluster.tasks(job)), tasks);
}

#[test]
fn a_service_that_is_halted_at_a_hole_still_learns_what_the_others_write() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    for job in ["victim", "after"] {
        run(&api, job);
    }
    damage(&mut cluster, "default/victim");
    let late = cluster.add(Role::Api, "late", &[]).start().api();
    wait_for_status_error(&late, "orchctl log recover");
    run(&api, "new");
    late.wait_for("job/new?stale", |job| job["ID"] == "new");
}
