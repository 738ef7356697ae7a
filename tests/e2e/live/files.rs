//! An alloc's files, and the resource usage of allocs and nodes.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use orch_harness::until;
use orch_tests::cluster::{Cluster, FOREVER, Job, Output, text};

use super::{Client, noise, run};

#[test]
fn files_are_listed_read_and_followed_and_no_path_leads_out() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let bytes = noise(700_000);
    fs::write(cluster.markers().join("noise"), &bytes).unwrap();
    let script = "cp $MARKERS/noise local; echo hunter2 > secrets/key; ln -s ../secrets/key local/key; \
                  ln -s $MARKERS/noise local/out; echo one > local/notes; echo > $MARKERS/ready";
    let alloc = run(&api, &Job::service("files", &format!("{script}; {FOREVER}")));
    cluster.wait_for_marker("ready", 1);

    let clients: [&dyn Fn() -> Command; 2] = [&|| api.orchctl_command(), &|| api.nomad_command()];
    for client in clients {
        let start = |flags: &[&str], path: &str| {
            Client::start(&cluster, client().args(["alloc", "fs"]).args(flags).args([&alloc, path]))
        };
        assert!(start(&[], "task/local/noise").finish() == bytes);
        let listed = String::from_utf8(start(&[], "/").finish()).unwrap();
        assert!(listed.contains("alloc/") && listed.contains("drwxr-xr-x"), "{listed}");
        start(&["-stat"], "task/local/notes").wait_for("notes");
        start(&[], "task/secrets/key").wait_for("among a task's secrets");
    }
    let get = |route: &str, query: &str| api.call("GET", &format!("client/fs/{route}/{alloc}?path={query}"), "");
    assert_eq!(get("readat", "task/local/notes&offset=1&limit=2").body, "ne");
    assert_eq!(
        Output::of(api.nomad_command().args(["alloc", "fs", "-tail", "-c=2", &alloc, "task/local/notes"])).ok(),
        "e\n"
    );
    for route in ["ls", "stat", "cat", "readat", "stream"] {
        let statuses =
            ["task/local/key", "task/local/out", "../../node-id", "nothing"].map(|path| get(route, path).status);
        assert_eq!(statuses, [403, 403, 403, 404], "{route}");
    }

    let notes = cluster.dir().join(format!("n1/allocs/{alloc}/task/local/notes"));
    let follow = |client: &dyn Fn() -> Command| {
        Client::start(&cluster, client().args(["alloc", "fs", "-f", &alloc, "task/local/notes"]))
    };
    let [mut orchctl_follower, nomad_follower] = clients.map(follow);
    for follower in [&orchctl_follower, &nomad_follower] {
        follower.wait_for("one\n");
    }
    File::options().append(true).open(&notes).unwrap().write_all(b"two\n").unwrap();
    for follower in [&orchctl_follower, &nomad_follower] {
        follower.wait_for("one\ntwo\n");
    }
    fs::write(&notes, "3\n").unwrap();
    orchctl_follower.wait_for("two\nfile truncated\n3\n");
    fs::remove_file(&notes).unwrap();
    orchctl_follower.wait_for("was deleted");
    assert_eq!(orchctl_follower.process.wait().code(), Some(1));
}

#[test]
fn statistics_count_a_tasks_whole_tree_and_its_host() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    // A child process holds the memory, and uses a little CPU at a time.
    let child = r#"$held = "x" x $ARGV[0]; for (1..6000) { $n++ for 1..100000; select(undef, undef, undef, 0.1) }"#;
    let alloc = run(&api, &Job::service("busy", &format!("perl -e '{child}' 16000000 & wait")));
    api.wait_for(&format!("client/allocation/{alloc}/stats"), |stats| {
        let used = &stats["Tasks"]["task"]["ResourceUsage"];
        let resident = used["MemoryStats"]["RSS"].as_u64().unwrap_or(0);
        (16_000_000..64 << 20).contains(&resident) && used["CpuStats"]["Percent"].as_f64() > Some(0.0)
    });
    let host = api.orchctl(&["node", "stats", "--json", "n1"]).json();
    let total = host["Memory"]["Total"].as_u64().unwrap();
    assert!(fs::read_to_string("/proc/meminfo").unwrap().contains(&format!(" {} kB", total >> 10)));
    assert!(host["CPU"][0]["CPU"] == "cpu0" && host["AllocDirStats"]["Size"].as_u64() > Some(0), "{host}");
    assert!(api.orchctl(&["alloc", "stats", &alloc]).ok().contains(" MiB"));

    let node = api.node("n1");
    for (kind, id, expected) in [("alloc", &*alloc, "Memory Stats"), ("node", text(&node["ID"]), "Host Resource")] {
        let printed = Output::of(api.nomad_command().args([kind, "status", "-stats", id]));
        assert!(printed.stdout.contains(expected) && !printed.stderr.to_lowercase().contains("stat"), "{printed:?}");
    }
    api.stop("busy");
    until("no task to be counted", || {
        api.orchctl(&["alloc", "stats", &alloc]).stdout.contains("No task").then_some(())
    });
}
