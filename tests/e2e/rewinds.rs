//! The log goes back to an earlier state, by accident or by a restore. No task is killed for it, and none is doubled.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, Task, text};

fn copy(from: &Path, to: &Path) {
    Output::of(Command::new("cp").arg("-a").args([from, to])).ok();
}

/// Copies the store of the cluster's one NATS server, which holds still meanwhile.
fn copy_store(cluster: &mut Cluster) -> PathBuf {
    let saved = cluster.dir().join("saved-store");
    cluster.nats().freeze(0);
    copy(&cluster.nats().store_dir(0), &saved);
    cluster.nats().thaw(0);
    saved
}

fn put_back(cluster: &mut Cluster, saved: &Path) {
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

/// Waits until the server has noted on disk that it has read this far.
fn wait_until_marked(cluster: &mut Cluster) {
    let (last, mark) = (
        cluster.api().get("orch/log")["LastIndex"].as_u64(),
        cluster.service("server").data_dir().join("log-position"),
    );
    until("the mark to be written", || {
        let mark: serde_json::Value = serde_json::from_slice(&fs::read(&mark).ok()?).ok()?;
        (mark["cursor"]["index"].as_u64() >= last).then_some(())
    });
}

#[test]
fn a_rewound_log_halts_the_cluster_until_it_is_recovered_and_what_was_lost_is_told() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let (kept, _) = (run(&cluster, &Job::service("kept", FOREVER)), run(&cluster, &Job::service("stopped", FOREVER)));
    let saved = copy_store(&mut cluster);
    api.orchctl(&["job", "stop", "stopped"]).ok();
    api.orchctl(&["var", "put", "lost", "key=value"]).ok();
    let later = run(&cluster, &Job::service("later", FOREVER));
    put_back(&mut cluster, &saved);

    wait_until_rewound(&api);
    assert!(api.orchctl(&["job", "stop", "kept"]).stderr.contains("orchctl log recover"));
    api.orchctl(&["log", "backup", cluster.dir().join("backup").to_str().unwrap()]).ok();
    let told = api.orchctl(&["log", "recover"]).ok();
    for lost in ["new epoch", "the job later", r#"variable "lost""#, "the stop of job stopped"] {
        assert!(told.contains(lost), "{told}");
    }
    wait_for_stray(&api, &later[0]);
    run(&cluster, &Job::service("new", FOREVER));
    assert_eq!((cluster.tasks("kept"), cluster.tasks("later"), cluster.tasks("stopped")), (kept, later, Vec::new()));
    assert_eq!(api.events("type=AllocPlaced&job=stopped").len(), 1);
    api.collect_garbage();
    api.orchctl(&["status"]).ok();
    assert!(api.orchctl(&["log", "verify"]).ok().contains("The log is sound"));
    assert!(api.orchctl(&["log", "recover"]).ok().contains("nothing was changed"));
    cluster.services().for_each(|service| service.assert_has_not_exited());
}

#[test]
fn deleting_state_after_a_rewind_hides_nothing_and_kills_nothing() {
    let mut cluster = Cluster::with_nodes(1);
    let (api, saved) = (cluster.api(), copy_store(&mut cluster));
    let later = run(&cluster, &Job::service("later", FOREVER));
    wait_until_marked(&mut cluster);
    cluster.services().for_each(|service| _ = service.kill().delete_state());
    put_back(&mut cluster, &saved);
    cluster.services().for_each(|service| _ = service.start());

    wait_until_rewound(&api);
    assert!(api.orchctl(&["log", "recover"]).ok().contains("the end of the log"));
    wait_for_stray(&api, &later[0]);
    assert_eq!(cluster.tasks("later"), later);
}

#[test]
fn a_node_tells_of_a_rewind_that_no_control_service_can_know_of() {
    let mut cluster = Cluster::with_nodes(1);
    let (api, saved) = (cluster.api(), copy_store(&mut cluster));
    let later = run(&cluster, &Job::service("later", FOREVER));
    cluster.service("n1").kill().delete_state();
    cluster.service("server").kill().delete_data();
    put_back(&mut cluster, &saved);
    // The log grows past all that the node has seen, and is compacted, before the node is back.
    cluster.service("server").start();
    (0..20).for_each(|number| drop(api.put(&format!("namespace/n{number}"), &serde_json::json!({}))));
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
    let (api, saved, whole) = (cluster.api(), copy_store(&mut cluster), cluster.dir().join("whole-store"));
    let later = run(&cluster, &Job::service("later", FOREVER));
    cluster.nats().kill(0);
    copy(&cluster.nats().store_dir(0), &whole);
    put_back(&mut cluster, &saved);
    wait_until_rewound(&api);
    put_back(&mut cluster, &whole);
    cluster.wait_until_ready();
    run(&cluster, &Job::service("new", FOREVER));
    assert_eq!((cluster.tasks("later"), api.events("type=LogRecovered")), (later, Vec::new()));
}

#[test]
fn an_embedded_log_that_was_put_back_is_recovered_in_the_same_way() {
    let mut cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let (api, saved, log) =
        (cluster.api(), cluster.dir().join("saved-log"), cluster.service("dev").data_dir().join("log"));
    cluster.service("dev").kill();
    copy(&log, &saved);
    cluster.service("dev").start();
    let later = run(&cluster, &Job::service("later", FOREVER));
    cluster.service("dev").end_with(orch_tests::cluster::Signal::TERM);
    fs::remove_dir_all(&log).and_then(|()| fs::rename(&saved, &log)).unwrap();
    // The node notices too, and its joining anew closes the API for a moment.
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
    let (api, url, file) = (cluster.api(), cluster.nats().url(), cluster.dir().join("backup"));
    let first = run(&cluster, &Job::service("db", FOREVER).only_on("n1"));
    api.orchctl(&["log", "backup", file.to_str().unwrap()]).ok();
    api.run(&Job::service("db", FOREVER).only_on("n2"));
    let stray = until("the replacement", || Some(cluster.tasks("db")).filter(|it| it.len() == 1 && *it != first));

    // The server and one node follow the restored log with their state. The other node is late, and has lost its own.
    cluster.services().for_each(|service| _ = service.kill());
    cluster.service("n2").delete_state();
    cluster.nats().wipe(0);
    cluster.nats().start(0);
    api.orchctl(&["log", "restore", file.to_str().unwrap(), "--nats", &url]).ok();
    ["n1", "server"].into_iter().for_each(|name| _ = cluster.service(name).start());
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
    let (api, url, file) = (cluster.api(), cluster.nats().url(), cluster.dir().join("backup"));
    let tasks = run(&cluster, &Job::service("web", FOREVER));
    api.orchctl(&["log", "backup", file.to_str().unwrap()]).ok();
    cluster.nats().wipe(0);
    cluster.nats().start(0);
    cluster.services().for_each(|service| service.wait_for_log("NATS does not have it"));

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
        let (api, backup) = (cluster.api(), cluster.dir().join("backup"));
        run(&cluster, &Job::service("early", FOREVER));
        api.collect_garbage();
        let saved = copy_store(&mut cluster);
        run(&cluster, &Job::service("archived", FOREVER));
        api.collect_garbage();
        let (history, later) = (api.events("job=archived"), run(&cluster, &Job::service("later", FOREVER)));
        let tasks = ["early", "archived", "later"].map(|job| cluster.tasks(job));
        if !keeps_data {
            cluster.service("server").kill().delete_data();
        }
        put_back(&mut cluster, &saved);
        if !keeps_data {
            cluster.service("server").start();
        }

        wait_until_rewound(&api);
        api.orchctl(&["log", "backup", backup.to_str().unwrap()]).ok();
        let told = api.orchctl(&["log", "recover"]).ok();
        assert!(told.contains("the job later") == keeps_data && !told.contains("archived"), "{told}");
        wait_for_stray(&api, &later[0]);
        run(&cluster, &Job::service("new", FOREVER));
        api.collect_garbage();
        api.wait_for_allocs("archived", "running", 1);
        assert_eq!(api.events("job=archived")[..history.len()], history);
        assert_eq!(["early", "archived", "later"].map(|job| cluster.tasks(job)), tasks);
        api.orchctl(&["log", "verify"]).ok();
        api.orchctl(&["projection", "verify"]).ok();
    }
}

#[test]
fn a_rewound_nats_cluster_never_reads_as_well_while_the_services_make_sure() {
    let mut cluster = Cluster::on_nats(3).with(Role::Server, "server", &[]).ready();
    let (api, dir) = (cluster.api(), cluster.dir().to_owned());
    let saved = |server: usize| dir.join(format!("saved-{server}"));
    let restart = |cluster: &mut Cluster, meanwhile: &dyn Fn(usize, &Path)| {
        (0..3).for_each(|server| cluster.nats().kill(server));
        (0..3).for_each(|server| meanwhile(server, &cluster.nats().store_dir(server)));
        (0..3).for_each(|server| cluster.nats().start(server));
    };
    restart(&mut cluster, &|server, store| copy(store, &saved(server)));
    (0..20).for_each(|number| drop(api.put(&format!("namespace/n{number}"), &serde_json::json!({}))));
    restart(&mut cluster, &|server, store| {
        fs::remove_dir_all(store).and_then(|()| fs::rename(saved(server), store)).unwrap()
    });

    until("status to name the rewind", || {
        let status = api.orchctl(&["status"]);
        assert_eq!(status.code, Some(1), "{status:?}");
        status.stderr.contains("had been read up to").then_some(())
    });
}

/// The control host comes back from a snapshot, so that no control service can tell.
fn roll_back_the_control_host(cluster: &mut Cluster, meanwhile: impl FnOnce(&mut Cluster)) {
    let (data, saved_data) = (cluster.service("server").data_dir().to_owned(), cluster.dir().join("saved-data"));
    cluster.service("server").freeze();
    copy(&data, &saved_data);
    let saved = copy_store(cluster);
    cluster.service("server").thaw();
    meanwhile(cluster);
    cluster.service("server").kill().delete_data();
    fs::rename(saved_data, data).expect("the temporary directory is writable");
    put_back(cluster, &saved);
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
fn a_node_that_tells_of_a_rewind_has_the_scheduler_wait_for_the_others() {
    let mut cluster = Cluster::with_nodes(2);
    let (api, mut stray) = (cluster.api(), Vec::new());
    let first = run(&cluster, &Job::service("db", FOREVER).only_on("n1"));
    roll_back_the_control_host(&mut cluster, |cluster| {
        api.run(&Job::service("db", FOREVER).only_on("n2"));
        stray = until("the replacement", || Some(cluster.tasks("db")).filter(|it| it.len() == 1 && *it != first));
        cluster.service("n2").freeze();
    });
    // The first copy is known to be gone well before the second is known to run.
    api.wait_for_allocs("db", "running", 0);
    api.put("job/db/evaluate", &serde_json::json!({}));
    cluster.service("n2").thaw();

    until("the job to say what it waits for", || {
        api.orchctl(&["job", "status", "db"]).stdout.contains("a stray").then_some(())
    });
    assert_eq!((cluster.tasks("db"), api.allocs("db").len()), (stray, 1));
}
