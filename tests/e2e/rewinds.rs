//! The log goes back to an earlier state, by accident or by a restore. No task is killed or duplicated as a result.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, Task, text};

fn copy(from: &Path, to: &Path) {
    Output::of(Command::new("cp").arg("-a").args([from, to])).ok();
}

/// Copies the store of the cluster's only NATS server, which is frozen during the copy.
fn copy_store(cluster: &mut Cluster) -> PathBuf {
    let saved = cluster.dir().join("saved-store");
    cluster.nats().freeze(0);
    copy(&cluster.nats().store_dir(0), &saved);
    cluster.nats().thaw(0);
    saved
}

fn restore_store(cluster: &mut Cluster, saved: &Path) {
    cluster.nats().wipe(0);
    copy(saved, &cluster.nats().store_dir(0));
    cluster.nats().start(0);
}

fn run(cluster: &Cluster, job: &Job) -> Vec<Task> {
    cluster.api().run(job);
    cluster.api().wait_for_allocs(text(&job["ID"]), "running", 1);
    cluster.wait_for_tasks(text(&job["ID"]), 1)
}

fn wait_for_stray(api: &Api, task: &Task) {
    until("the stray to be reported", || {
        api.orchctl(&["orphans", "--open"]).stdout.contains(&task.alloc[..8]).then_some(())
    });
}

fn wait_until_rewound(api: &Api) {
    until("status to name the rewind", || {
        let status = api.orchctl(&["status"]);
        (status.code == Some(1) && status.stderr.contains("orchctl log recover")).then_some(())
    });
    assert!(api.call("GET", "agent/health", "").body.contains(r#""ok":false"#));
    assert_eq!(api.orchctl(&["log", "verify"]).code, Some(1));
}

/// Waits until the server's `log-position` file has reached the end of the log.
fn wait_until_position_saved(cluster: &mut Cluster) {
    let last = cluster.api().get("orch/log")["LastIndex"].as_u64();
    let position = cluster.service("server").data_dir().join("log-position");
    until("the position to be saved", || {
        let position: serde_json::Value = serde_json::from_slice(&fs::read(&position).ok()?).ok()?;
        (position["cursor"]["index"].as_u64() >= last).then_some(())
    });
}

#[test]
fn a_rewound_log_halts_the_cluster_until_a_recovery_which_lists_what_was_lost() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let kept = run(&cluster, &Job::service("kept", FOREVER));
    run(&cluster, &Job::service("stopped", FOREVER));
    let checkpoint = || api.orchctl(&["log", "checkpoint"]).ok();
    let before_loss = checkpoint();
    let saved = copy_store(&mut cluster);
    api.orchctl(&["job", "stop", "stopped"]).ok();
    let within_loss = checkpoint();
    api.orchctl(&["var", "put", "lost", "key=value"]).ok();
    let later = run(&cluster, &Job::service("later", FOREVER));
    restore_store(&mut cluster, &saved);

    wait_until_rewound(&api);
    assert!(api.orchctl(&["job", "stop", "kept"]).stderr.contains("orchctl log recover"));
    api.orchctl(&["log", "backup", cluster.dir().join("backup").to_str().unwrap()]).ok();
    let report = api.orchctl(&["log", "recover"]).ok();
    for lost in ["new epoch", "the job later", r#"variable "lost""#, "the stop of job stopped"] {
        assert!(report.contains(lost), "{report}");
    }
    wait_for_stray(&api, &later[0]);
    run(&cluster, &Job::service("new", FOREVER));
    assert_eq!((cluster.tasks("kept"), cluster.tasks("later"), cluster.tasks("stopped")), (kept, later, Vec::new()));
    assert_eq!(api.events("type=AllocPlaced&job=stopped").len(), 1);
    api.collect_garbage();
    api.orchctl(&["status"]).ok();
    assert!(api.orchctl(&["log", "verify"]).ok().contains("The log is sound"));
    let verify = |checkpoint: &str| api.orchctl(&["log", "verify", "--checkpoint", checkpoint]).code;
    assert_eq!((verify(&before_loss), verify(&within_loss)), (Some(0), Some(1)));
    // The backup's entry has waited on disk while the log was halted.
    assert_eq!(api.orchctl(&["audit", "--kind", "BackupTaken", "--json"]).json()[0]["Count"], 1);
    assert!(api.orchctl(&["log", "recover"]).ok().contains("nothing was changed"));
    for service in cluster.services() {
        service.assert_has_not_exited();
    }
}

#[test]
fn deleting_state_after_a_rewind_hides_nothing_and_kills_nothing() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let saved = copy_store(&mut cluster);
    let later = run(&cluster, &Job::service("later", FOREVER));
    wait_until_position_saved(&mut cluster);
    for service in cluster.services() {
        service.kill().delete_state();
    }
    restore_store(&mut cluster, &saved);
    for service in cluster.services() {
        service.start();
    }

    wait_until_rewound(&api);
    assert!(api.orchctl(&["log", "recover"]).ok().contains("the end of the log"));
    wait_for_stray(&api, &later[0]);
    assert_eq!(cluster.tasks("later"), later);
}

#[test]
fn a_node_reports_a_rewind_that_no_control_service_can_detect() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let saved = copy_store(&mut cluster);
    let later = run(&cluster, &Job::service("later", FOREVER));
    cluster.service("n1").kill().delete_state();
    cluster.service("server").kill().delete_data();
    restore_store(&mut cluster, &saved);
    // Before the node returns, the log grows past everything that the node has seen, and is compacted.
    cluster.service("server").start();
    for number in 0..20 {
        api.put(&format!("namespace/n{number}"), &serde_json::json!({}));
    }
    api.collect_garbage();
    cluster.service("n1").start();

    wait_until_rewound(&api);
    wait_for_stray(&api, &later[0]);
    assert_eq!(cluster.tasks("later"), later);
    api.orchctl(&["log", "recover"]).ok();
    until("the cluster to be well", || (api.orchctl(&["status"]).code == Some(0)).then_some(()));
    assert_eq!(cluster.tasks("later"), later);
}

#[test]
fn a_log_that_comes_back_whole_needs_no_recovery() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let saved = copy_store(&mut cluster);
    let whole = cluster.dir().join("whole-store");
    let later = run(&cluster, &Job::service("later", FOREVER));
    cluster.nats().kill(0);
    copy(&cluster.nats().store_dir(0), &whole);
    restore_store(&mut cluster, &saved);
    wait_until_rewound(&api);
    restore_store(&mut cluster, &whole);
    cluster.wait_until_ready();
    run(&cluster, &Job::service("new", FOREVER));
    assert_eq!((cluster.tasks("later"), api.events("type=LogRecovered")), (later, Vec::new()));
}

#[test]
fn an_embedded_log_that_was_put_back_is_recovered_in_the_same_way() {
    let mut cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let api = cluster.api();
    let saved = cluster.dir().join("saved-log");
    let log = cluster.service("dev").data_dir().join("log");
    cluster.service("dev").kill();
    copy(&log, &saved);
    cluster.service("dev").start();
    let later = run(&cluster, &Job::service("later", FOREVER));
    cluster.service("dev").end_with(orch_tests::cluster::Signal::TERM);
    fs::remove_dir_all(&log).and_then(|()| fs::rename(&saved, &log)).unwrap();
    // The node inside `orchd dev` detects the rewind too, and makes `orchd` start its services again. The API is closed
    // for a moment meanwhile.
    cluster.service("dev").start().wait_for_log("starting again");

    wait_until_rewound(&api);
    assert!(api.orchctl(&["log", "recover"]).ok().contains("the job later"));
    wait_for_stray(&api, &later[0]);
    run(&cluster, &Job::service("new", FOREVER));
    assert_eq!(cluster.tasks("later"), later);
    api.orchctl(&["orphans", "end", &later[0].alloc[..8]]).ok();
    assert_eq!(cluster.tasks("later"), []);
}

#[test]
fn after_a_restore_nothing_starts_beside_a_stray_until_it_is_ended() {
    let mut cluster = Cluster::with_nodes(2);
    let api = cluster.api();
    let url = cluster.nats().url();
    let file = cluster.dir().join("backup");
    let first = run(&cluster, &Job::service("db", FOREVER).only_on("n1"));
    api.orchctl(&["log", "backup", file.to_str().unwrap()]).ok();
    api.run(&Job::service("db", FOREVER).only_on("n2"));
    let stray =
        until("the replacement", || Some(cluster.tasks("db")).filter(|tasks| tasks.len() == 1 && *tasks != first));

    // The server and `n1` keep their local state through the restore. `n2` has lost its state, and starts late.
    for service in cluster.services() {
        service.kill();
    }
    cluster.service("n2").delete_state();
    cluster.nats().wipe(0);
    cluster.nats().start(0);
    api.orchctl(&["log", "restore", file.to_str().unwrap(), "--nats", &url]).ok();
    for name in ["n1", "server"] {
        cluster.service(name).start();
    }
    api.wait_for_allocs("db", "running", 0);
    cluster.service("n2").start();

    let id = &stray[0].alloc[..8];
    until("the job to say what it waits for", || {
        api.orchctl(&["job", "status", "db"]).stdout.contains(&format!("orchctl orphans end {id}")).then_some(())
    });
    assert_eq!((cluster.tasks("db"), api.allocs("db").len()), (stray.clone(), 1));
    assert!(api.orchctl(&["orphans", "end", &first[0].alloc]).stderr.contains("stray not found"));
    assert!(api.orchctl(&["orphans", "end", id]).ok().contains("has ended"));
    assert!(!stray[0].is_alive());
    api.wait_for_allocs("db", "running", 1);
    assert_eq!(api.events("type=StrayEndRequested")[0]["actor"], "user:tester");
}

#[test]
fn running_services_wait_for_a_log_that_is_gone_and_follow_its_restore() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let url = cluster.nats().url();
    let file = cluster.dir().join("backup");
    let tasks = run(&cluster, &Job::service("web", FOREVER));
    api.orchctl(&["log", "backup", file.to_str().unwrap()]).ok();
    cluster.nats().wipe(0);
    cluster.nats().start(0);
    for service in cluster.services() {
        service.wait_for_log("NATS does not have it");
    }

    api.orchctl(&["log", "restore", file.to_str().unwrap(), "--nats", &url]).ok();
    run(&cluster, &Job::service("new", FOREVER));
    assert_eq!(cluster.tasks("web"), tasks);
}

#[test]
fn a_log_that_was_rewound_past_a_compaction_gets_back_all_that_the_archive_has() {
    for keeps_data in [true, false] {
        let mut cluster = Cluster::on_nats(1);
        let archive = format!("--archive-dir={}", cluster.dir().join("archive").display());
        cluster = cluster.with(Role::Server, "server", &[&archive]).with(Role::Node, "n1", &[]).ready();
        let api = cluster.api();
        let backup = cluster.dir().join("backup");
        run(&cluster, &Job::service("early", FOREVER));
        api.collect_garbage();
        let saved = copy_store(&mut cluster);
        run(&cluster, &Job::service("archived", FOREVER));
        let checkpoint = api.orchctl(&["log", "checkpoint"]).ok();
        api.collect_garbage();
        let history = api.events("job=archived");
        let later = run(&cluster, &Job::service("later", FOREVER));
        let tasks = ["early", "archived", "later"].map(|job| cluster.tasks(job));
        if !keeps_data {
            cluster.service("server").kill().delete_data();
        }
        restore_store(&mut cluster, &saved);
        if !keeps_data {
            cluster.service("server").start();
        }

        wait_until_rewound(&api);
        api.orchctl(&["log", "backup", backup.to_str().unwrap()]).ok();
        let report = api.orchctl(&["log", "recover"]).ok();
        assert!(report.contains("the job later") == keeps_data && !report.contains("archived"), "{report}");
        wait_for_stray(&api, &later[0]);
        run(&cluster, &Job::service("new", FOREVER));
        api.collect_garbage();
        api.wait_for_allocs("archived", "running", 1);
        assert_eq!(api.events("job=archived")[..history.len()], history);
        assert_eq!(["early", "archived", "later"].map(|job| cluster.tasks(job)), tasks);
        api.orchctl(&["log", "verify", "--checkpoint", &checkpoint]).ok();
        api.orchctl(&["projection", "verify"]).ok();
    }
}

#[test]
fn a_rewound_nats_cluster_never_shows_as_healthy_while_the_rewind_is_being_confirmed() {
    let mut cluster = Cluster::on_nats(3).with(Role::Server, "server", &[]).ready();
    let api = cluster.api();
    let dir = cluster.dir().to_owned();
    let saved = |server: usize| dir.join(format!("saved-{server}"));
    let restart = |cluster: &mut Cluster, meanwhile: &dyn Fn(usize, &Path)| {
        for server in 0..3 {
            cluster.nats().kill(server);
        }
        for server in 0..3 {
            meanwhile(server, &cluster.nats().store_dir(server));
        }
        for server in 0..3 {
            cluster.nats().start(server);
        }
    };
    restart(&mut cluster, &|server, store| copy(store, &saved(server)));
    for number in 0..20 {
        api.put(&format!("namespace/n{number}"), &serde_json::json!({}));
    }
    restart(&mut cluster, &|server, store| {
        fs::remove_dir_all(store).and_then(|()| fs::rename(saved(server), store)).unwrap()
    });

    until("status to name the rewind", || {
        let status = api.orchctl(&["status"]);
        assert_eq!(status.code, Some(1), "{status:?}");
        status.stderr.contains("had been read up to").then_some(())
    });
}

/// Restores the control host's data and NATS's store from one snapshot, so that no control service can detect the
/// rewind. `meanwhile` runs between the snapshot and the restore.
fn roll_back_the_control_host(cluster: &mut Cluster, meanwhile: impl FnOnce(&mut Cluster)) {
    let (data, saved_data) = (cluster.service("server").data_dir().to_owned(), cluster.dir().join("saved-data"));
    cluster.service("server").freeze();
    copy(&data, &saved_data);
    let saved = copy_store(cluster);
    cluster.service("server").thaw();
    meanwhile(cluster);
    cluster.service("server").kill().delete_data();
    fs::rename(saved_data, data).expect("the temporary directory is writable");
    restore_store(cluster, &saved);
    cluster.service("server").start();
}

#[test]
fn a_rewind_that_leaves_no_stray_still_shows() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    run(&cluster, &Job::service("web", FOREVER));
    roll_back_the_control_host(&mut cluster, |_| drop(api.orchctl(&["job", "stop", "web"]).ok()));

    wait_until_rewound(&api);
    let registrations = api.events("type=NodeRegistered").len();
    cluster.service("n1").restart();
    until("the node to register again", || (api.events("type=NodeRegistered").len() > registrations).then_some(()));
    api.collect_garbage();
    cluster.service("server").kill().delete_state().start();
    wait_until_rewound(&api);
    assert!(api.orchctl(&["log", "recover"]).ok().contains("new epoch"));
    until("the cluster to be well", || (api.orchctl(&["status"]).code == Some(0)).then_some(()));
}

#[test]
fn after_one_node_reports_a_rewind_the_scheduler_waits_for_the_other_nodes() {
    let mut cluster = Cluster::with_nodes(2);
    let api = cluster.api();
    let mut stray = Vec::new();
    let first = run(&cluster, &Job::service("db", FOREVER).only_on("n1"));
    roll_back_the_control_host(&mut cluster, |cluster| {
        api.run(&Job::service("db", FOREVER).only_on("n2"));
        stray =
            until("the replacement", || Some(cluster.tasks("db")).filter(|tasks| tasks.len() == 1 && *tasks != first));
        cluster.service("n2").freeze();
    });
    // The scheduler learns that the first alloc is gone well before it learns that the second one runs.
    api.wait_for_allocs("db", "running", 0);
    api.put("job/db/evaluate", &serde_json::json!({}));
    cluster.service("n2").thaw();

    until("the job to say what it waits for", || {
        api.orchctl(&["job", "status", "db"]).stdout.contains("a stray").then_some(())
    });
    assert_eq!((cluster.tasks("db"), api.allocs("db").len()), (stray, 1));
}
