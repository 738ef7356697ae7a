//! A cluster loses its log and is restored from a backup, without disturbing any task.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, Role, Signal, text};

use crate::keyring::{active_key, set_variable, variable};

#[test]
fn a_restore_adopts_the_tasks_that_the_backup_knows_and_only_reports_the_others() {
    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]).with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    let url = cluster.nats().url();
    let path = cluster.dir().join("cluster.backup");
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
    let known = cluster.wait_for_tasks("known", 1);
    let later = cluster.wait_for_tasks("later", 1);

    let restore = |file| api.orchctl(&["log", "restore", file, "--nats", &url]);
    assert!(restore(file).stderr.contains("there is a log already"));
    for service in cluster.services() {
        service.kill().delete_state();
    }
    cluster.nats().wipe(0);
    cluster.nats().start(0);
    let short = format!("{file}.short");
    let bytes = fs::read(file).unwrap();
    fs::write(&short, &bytes[..bytes.len() - 1]).unwrap();
    assert!(restore(&short).stderr.contains("cut short"));
    restore(file).ok();
    cluster.service("n1").start();
    cluster.service("server").start();
    cluster.wait_until_ready();

    until("the later task to be reported", || {
        api.orchctl(&["orphans"]).ok().contains(&later[0].alloc[..8]).then_some(())
    });
    // Once this job runs, the node has synced with the restored log.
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
fn verify_names_a_damaged_segment_and_a_restore_repairs_a_dev_cluster() {
    let mut cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let api = cluster.api();
    let path = cluster.dir().join("dev.backup");
    let file = path.to_str().unwrap();
    let dir = cluster.service("dev").data_dir().to_owned();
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
    for part in ["log", "archive"] {
        fs::remove_dir_all(dir.join(part)).unwrap();
    }
    api.orchctl(&["log", "restore", file, "--data-dir", dir.to_str().unwrap()]).ok();
    cluster.service("dev").start();
    cluster.wait_until_ready();
    api.orchctl(&["log", "verify"]).ok();
    assert_eq!(cluster.tasks("web"), tasks);
    api.orchctl(&["job", "stop", "web"]).ok();
    assert_eq!(cluster.tasks("web"), []);
}

#[test]
fn a_backup_and_its_key_file_bring_every_variable_back_on_a_new_host() {
    let old_host = Cluster::on_nats(1).with(Role::Server, "server", &[]).ready();
    let mut cluster = Cluster::on_nats(1);
    let [file, adjacent_key_file, moved_key_file] =
        ["a.backup", "a.backup.key", "apart"].map(|name| format!("{}/{name}", cluster.dir().display()));
    set_variable(&old_host.api(), "db", "sesame");
    assert!(old_host.api().orchctl(&["log", "backup", &file]).ok().contains("Keep that file apart"));
    assert_eq!(fs::metadata(&adjacent_key_file).unwrap().permissions().mode() & 0o777, 0o600);
    drop(old_host);
    fs::rename(&adjacent_key_file, &moved_key_file).unwrap();

    let api = cluster.add(Role::Server, "server", &[]).api();
    let url = cluster.nats().url();
    let restore = |extra: &[&str]| api.orchctl(&[&["log", "restore", &file, "--nats", &url], extra].concat());
    let refused = restore(&[]);
    assert!(refused.stderr.contains("does not exist") && refused.stderr.contains("--without-secrets"), "{refused:?}");
    fs::write(&adjacent_key_file, format!("orch-key 1\n{}\n", "07".repeat(32))).unwrap();
    assert!(restore(&[]).stderr.contains("does not hold the key"));
    assert!(restore(&["--key-file", &file]).stderr.contains("not a key file"));
    let printed = restore(&["--key-file", &moved_key_file]).ok();
    assert!(
        printed.contains(&format!("--key-file {moved_key_file}")) && printed.contains("revoked since the backup"),
        "{printed}"
    );

    cluster.service("server").flags.push(format!("--key-file={moved_key_file}"));
    cluster.service("server").start();
    cluster.wait_until_ready();
    assert_eq!(variable(&api, "db"), "sesame");
    fs::remove_file(&file).unwrap();
    assert!(api.orchctl(&["log", "backup", &file]).stderr.contains("other than this cluster's keys"));
    fs::copy(&moved_key_file, &adjacent_key_file).unwrap();
    api.orchctl(&["log", "backup", &file]).ok();
}

#[test]
fn an_older_backup_opens_with_its_own_key_file_after_its_key_was_removed() {
    let mut cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let api = cluster.api();
    let dir = cluster.service("dev").data_dir().to_owned();
    let file = format!("{}/older.backup", cluster.dir().display());
    set_variable(&api, "db", "sesame");
    api.orchctl(&["log", "backup", &file]).ok();
    let old = active_key(&api);
    api.orchctl(&["keyring", "rotate"]).ok();
    api.orchctl(&["keyring", "remove", &old]).ok();
    let restore = |extra: &[&str]| {
        api.orchctl(&[&["log", "restore", &file, "--data-dir", dir.to_str().unwrap()], extra].concat()).ok()
    };

    cluster.service("dev").kill().delete_state();
    fs::remove_dir_all(dir.join("log")).unwrap();
    assert!(restore(&[]).contains("Its keys are now in"));
    cluster.service("dev").start();
    assert_eq!(variable(&api, "db"), "sesame");

    cluster.service("dev").kill().delete_data();
    assert!(restore(&["--without-secrets"]).contains("keyring rotate --force"));
    cluster.service("dev").start();
    api.wait_for("vars", |variables| variables[0]["Path"] == "db");
    assert_eq!(api.call("GET", "var/db", "").status, 503);
    api.orchctl(&["keyring", "rotate", "--force"]).ok();
    set_variable(&api, "db", "new");
    cluster.wait_until_ready();
}

#[test]
fn a_zeroed_page_in_the_embedded_log_is_reported_and_later_records_are_kept() {
    let mut cluster = Cluster::without_nats().with(Role::Dev, "dev", &[]).ready();
    let api = cluster.api();
    let dir = cluster.service("dev").data_dir().to_owned();
    api.run(&Job::service("web", FOREVER));
    let tasks = cluster.wait_for_tasks("web", 1);
    for number in 0..40 {
        set_variable(&api, &format!("v{number}"), &"x".repeat(500));
    }
    cluster.service("dev").end_with(Signal::TERM);
    let mut journal = fs::read(dir.join("log/0.jnl")).unwrap();
    let middle = journal.windows(3).position(|window| window == b"v20").unwrap() / 4_096 * 4_096;
    journal[middle..middle + 4_096].fill(0);
    fs::write(dir.join("log/0.jnl"), &journal).unwrap();

    cluster.service("dev").start().wait_for_log("was damaged on its disk: 0.jnl is damaged at byte");
    assert!(fs::read(dir.join("log.damaged-1/0.jnl")).unwrap() == journal);
    let health = until("health to name the hole", || {
        api.try_call("GET", "agent/health", "").ok().filter(|reply| reply.body.contains("no copy is left"))
    });
    assert!(health.body.contains("\"ok\":false") && !health.body.contains("NATS"), "{health:?}");
    let later_index = api.get("var/v39")["ModifyIndex"].to_string();
    assert!(!api.events(&format!("from={later_index}&type=VariableSet")).is_empty());
    assert_eq!(cluster.tasks("web"), tasks);
}
