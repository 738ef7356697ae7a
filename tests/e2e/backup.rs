//! A cluster loses its log and gets it back from a backup, and no task notices.

use std::fs;

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, Role, text};

#[test]
fn a_restore_adopts_the_tasks_that_the_backup_knows_and_only_reports_the_others() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).with(Role::Node, "n1", &[]).ready();
    let (api, url, path) = (cluster.api(), cluster.nats().url(), cluster.dir().join("cluster.backup"));
    let file = path.to_str().unwrap();
    api.run(&Job::batch("collected", "true"));
    api.wait_for_allocs("collected", "complete", 1);
    api.purge("collected");
    api.collect_garbage();
    api.run(&Job::service("known", FOREVER));
    api.wait_for_allocs("known", "running", 1);
    assert!(api.orchctl(&["log", "verify"]).ok().contains("sound"));
    api.orchctl(&["log", "backup", file]).ok();
    assert!(api.orchctl(&["log", "backup", file]).stderr.contains("exists"));
    let history = api.events("job=collected");
    api.run(&Job::service("later", FOREVER));
    let (known, later) = (cluster.wait_for_tasks("known", 1), cluster.wait_for_tasks("later", 1));

    let restore = |file| api.orchctl(&["log", "restore", file, "--nats", &url]);
    assert!(restore(file).stderr.contains("there is a log already"));
    cluster.services().for_each(|service| _ = service.kill().delete_state());
    cluster.nats().wipe(0);
    cluster.nats().start(0);
    let (short, bytes) = (format!("{file}.short"), fs::read(file).unwrap());
    fs::write(&short, &bytes[..bytes.len() - 1]).unwrap();
    assert!(restore(&short).stderr.contains("cut short"));
    restore(file).ok();
    cluster.service("n1").start();
    cluster.service("server").start();
    cluster.wait_until_ready();

    until("the later task to be reported", || {
        api.orchctl(&["orphans"]).ok().contains(&later[0].alloc[..8]).then_some(())
    });
    // Once this runs, the node has had its sync.
    api.run(&Job::service("new", FOREVER));
    api.wait_for_allocs("new", "running", 1);
    assert_eq!(text(&api.wait_for_allocs("known", "running", 1)[0]["ID"]), known[0].alloc);
    assert_eq!((cluster.tasks("known"), cluster.tasks("later")), (known, later.clone()));
    assert!(!history.is_empty() && api.events("job=collected") == history);

    api.orchctl(&["job", "stop", "known"]).ok();
    api.collect_garbage();
    api.orchctl(&["log", "verify"]).ok();
    assert_eq!((cluster.tasks("known"), cluster.tasks("later")), (Vec::new(), later));
}

#[test]
fn verify_names_a_damaged_segment_and_a_restore_mends_a_dev_cluster() {
    let mut cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let (api, path) = (cluster.api(), cluster.dir().join("dev.backup"));
    let (file, dir) = (path.to_str().unwrap(), cluster.service("dev").data_dir().to_owned());
    api.run(&Job::service("web", FOREVER));
    api.wait_for_allocs("web", "running", 1);
    let tasks = cluster.tasks("web");
    api.collect_garbage();
    api.orchctl(&["log", "backup", file]).ok();

    let names = fs::read_dir(dir.join("archive")).unwrap().map(|entry| entry.unwrap().file_name());
    let segment = names.filter_map(|name| name.into_string().ok()).find(|name| name.starts_with("segment")).unwrap();
    fs::write(dir.join("archive").join(&segment), "ORCH").unwrap();
    let verified = api.orchctl(&["log", "verify"]);
    assert!(verified.code == Some(1) && verified.stdout.contains(&segment), "{verified:?}");

    cluster.service("dev").kill().delete_state();
    ["log", "archive"].iter().for_each(|part| fs::remove_dir_all(dir.join(part)).unwrap());
    api.orchctl(&["log", "restore", file, "--data-dir", dir.to_str().unwrap()]).ok();
    cluster.service("dev").start();
    cluster.wait_until_ready();
    api.orchctl(&["log", "verify"]).ok();
    assert_eq!(cluster.tasks("web"), tasks);
    api.orchctl(&["job", "stop", "web"]).ok();
    assert_eq!(cluster.tasks("web"), []);
}
