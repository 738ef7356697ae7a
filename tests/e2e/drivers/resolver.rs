//! A task's own `resolv.conf`. The agent has a mount namespace of its own, in which one of the test's directories is
//! mounted on `/etc`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use orch_harness::until;
use orch_tests::cluster::{Cluster, Job, Role};
use serde_json::json;

use super::{output, skip_test};

const OWN_NAMESERVER: &str = "nameserver 127.0.0.99";

#[test]
fn a_task_keeps_its_own_when_the_host_replaces_its_file() {
    if !rustix::process::geteuid().is_root() {
        return skip_test("it needs root");
    }
    let etc = tempfile::tempdir().unwrap();
    let in_etc = |name: &str| etc.path().join(name);
    fs::set_permissions(etc.path(), fs::Permissions::from_mode(0o755)).unwrap();
    for name in ["passwd", "group"] {
        fs::copy(format!("/etc/{name}"), in_etc(name)).unwrap();
    }
    let replace = |name: &str, text: &str| {
        fs::write(in_etc("new"), text).and_then(|()| fs::rename(in_etc("new"), in_etc(name))).unwrap()
    };
    replace("resolv.conf", "nameserver 127.0.0.1\n");
    replace("round", "start");

    let mut cluster = Cluster::on_nats(1).with(Role::Server, "server", &[]);
    let script = format!(r#"mount --bind {} /etc; exec "$0" "$@""#, etc.path().display());
    let agent = cluster.add(Role::Node, "n1", &[]);
    agent.wrapper = ["unshare", "--mount", "--propagation=private", "sh", "-ec", &script].map(String::from).into();
    agent.start();
    let cluster = cluster.ready();
    let api = cluster.api();
    let allocs = ["exec", "raw_exec"].map(|driver| {
        let job = Job::service(driver, "while :; do echo $(cat /etc/round) $(cat /etc/resolv.conf); sleep 0.05; done");
        let job = job.set_in_tasks("Driver", driver).set_in_tasks("Env", json!({"MARKERS": cluster.markers()}));
        api.run(&job.set_in_groups("Networks", json!([{"DNS": {"Servers": ["127.0.0.99"]}}])));
        api.wait_for_allocs(driver, "running", 1).remove(0)
    });

    let changes: [(&str, &dyn Fn()); 4] = [
        ("renamed", &|| replace("resolv.conf", "nameserver 127.0.0.2\n")),
        ("linked", &|| {
            replace("stub", "nameserver 127.0.0.3\n");
            symlink("stub", in_etc("link")).and_then(|()| fs::rename(in_etc("link"), in_etc("resolv.conf"))).unwrap();
        }),
        ("behind-the-link", &|| replace("stub", "nameserver 127.0.0.4\n")),
        ("removed", &|| {
            fs::remove_file(in_etc("resolv.conf")).and_then(|()| fs::write(in_etc("resolv.conf"), "")).unwrap()
        }),
    ];
    for (round, change) in changes {
        change();
        replace("round", round);
        for alloc in &allocs {
            until(round, || output(&cluster, alloc).contains(&format!("{round} {OWN_NAMESERVER}\n")).then_some(()));
        }
    }
    // The `exec` task never sees the host's file, not even for a moment.
    let seen = output(&cluster, &allocs[0]);
    assert!(seen.lines().all(|line| line.ends_with(OWN_NAMESERVER)), "{seen}");
    assert_eq!(fs::read_to_string(in_etc("resolv.conf")).unwrap(), "");
}
