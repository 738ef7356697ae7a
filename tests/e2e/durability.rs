//! The settings that orch requires of NATS before it stores the log there, and the NATS configurations that it ships.

use std::fs;
use std::path::Path;
use std::process::Command;

use orch_harness::{Nats, Process, free_port_pair, nats_server, until};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, orchctl, orchd};
use serde_json::json;

use crate::damage::assert_fault_is_reported;

/// The offset that `orchd secrets` adds to a server's client port to get its route port.
pub const ROUTE_OFFSET: u16 = 2000;

/// Returns a server configured like `nats-server -js`: it does not fsync every write, and does not expose its settings.
fn stock_nats() -> Nats {
    let mut nats = Nats::stopped(1);
    nats.remove_sync(0);
    nats.remove_system_account();
    nats
}

/// Starts a server that must refuse to run, and returns its output.
pub fn start_refused_server(cluster: &mut Cluster, name: &str, flags: &[&str]) -> String {
    let service = cluster.add(Role::Server, name, flags).start();
    assert_eq!(service.wait_for_exit().code(), Some(1));
    service.log()
}

pub fn wait_until_healthy(api: &Api) {
    api.wait_for("agent/health", |health| health["server"] == json!({"ok": true, "message": "ok"}));
}

pub fn run_nats(config: &Path) -> Process {
    let log = config.with_extension("log");
    Process::spawn(Command::new(nats_server()).arg("--config").arg(config).arg("--log").arg(log))
}

#[test]
fn no_log_is_created_on_a_default_nats_without_trust_nats_sync() {
    let mut nats = stock_nats();
    let monitor = format!("--nats-monitor={}", nats.add_monitoring(0));
    let mut cluster = Cluster::on(nats.started());
    let printed = start_refused_server(&mut cluster, "unchecked", &[]);
    for line in ["sync_interval: always", "accounts {", "--nats-monitor", "--trust-nats-sync"] {
        assert!(printed.contains(line), "{printed}");
    }
    assert!(
        start_refused_server(&mut cluster, "checked", &[&monitor])
            .contains("NATS server n0 acknowledges writes before")
    );
    assert_eq!(cluster.nats().store(0).blocks("ORCH").len(), 0);

    let api = cluster.add(Role::Server, "server", &["--trust-nats-sync"]).start().api();
    wait_until_healthy(&api);
    let backup = cluster.dir().join("backup").display().to_string();
    api.orchctl(&["log", "backup", &backup]).ok();

    // An existing log opens without `--trust-nats-sync`, and `status` warns that the settings cannot be checked.
    cluster.service("server").flags.pop();
    cluster.service("server").restart();
    api.run(&Job::service("web", FOREVER));
    assert!(api.orchctl(&["status"]).stderr.contains("orch cannot check that NATS server n0 syncs every write"));

    let other = stock_nats().started();
    let restore = |trusts_sync| {
        let mut command = orchctl();
        Output::of(
            command.args(["log", "restore", &backup, "--nats", &other.url()]).env("ORCH_TRUST_NATS_SYNC", trusts_sync),
        )
    };
    assert!(restore("false").stderr.contains("no log was made"));
    restore("true").ok();
}

#[test]
fn a_cluster_is_checked_through_each_servers_monitor_and_gets_three_replicas() {
    let mut nats = Nats::stopped(3);
    nats.remove_system_account();
    let monitors = [0, 1, 2].map(|server| nats.add_monitoring(server));
    let mut cluster = Cluster::on(nats.started());
    let printed = start_refused_server(&mut cluster, "half", &[&format!("--nats-monitor={}", monitors[0])]);
    assert!(printed.contains("give orch every server's address"), "{printed}");

    let api = cluster.add(Role::Server, "server", &[&format!("--nats-monitor={}", monitors.join(","))]).start().api();
    api.run(&Job::service("web", FOREVER));
    api.collect_garbage();
    for stream in ["ORCH", "OBJ_orch-archive"] {
        assert_eq!(cluster.nats().stream_info(stream)["config"]["num_replicas"], 3);
    }
    wait_until_healthy(&api);

    cluster.nats().remove_sync(2);
    cluster.nats().restart(2);
    let names_the_server =
        |reply: &orch_tests::cluster::Reply| reply.status == 503 && reply.body.contains("NATS server n2 ack");
    until("health to fail", || Some(api.call("GET", "agent/health", "")).filter(names_the_server));
    assert_fault_is_reported(&api, "not_syncing", "NATS server n2 ack");
    let job = json!({"Job": *Job::service("late", FOREVER)}).to_string();
    until("a write to be refused", || {
        let reply = api.call("PUT", "jobs", &job);
        assert_ne!(reply.status, 200);
        names_the_server(&reply).then_some(())
    });
}

#[test]
fn a_nats_with_accounts_of_its_own_is_checked_through_an_import() {
    let mut nats = Nats::stopped(1);
    nats.remove_system_account();
    nats.configure(
        r#"
        accounts {
          ADMIN { exports: [{service: "$SYS.REQ.SERVER.PING.VARZ", response_type: stream}] }
          APPS {
            jetstream: enabled
            users: [{user: orch, password: secret}]
            imports: [{service: {account: ADMIN, subject: "$SYS.REQ.SERVER.PING.VARZ"}, to: orch-sys.varz}]
          }
        }
        system_account: ADMIN"#,
    );
    nats.start(0);
    let address = format!("--nats={}", nats.url().replace("://", "://orch:secret@"));
    let mut cluster = Cluster::without_nats();
    wait_until_healthy(&cluster.add(Role::Server, "server", &[&address]).start().api());
}

#[test]
fn status_shows_a_log_with_one_replica_until_its_advice_is_followed() {
    let mut cluster = Cluster::on_nats(3).with(Role::Server, "server", &["--replicas=1"]).ready();
    let api = cluster.api();
    assert!(api.orchctl(&["status"]).stderr.contains("restart one control service with --replicas 3"));

    cluster.service("server").flags.pop();
    cluster.service("server").flags.push("--replicas=3".into());
    cluster.service("server").restart();
    wait_until_healthy(&api);
    assert_eq!(cluster.nats().stream_info("ORCH")["config"]["num_replicas"], 3);
}

#[test]
fn no_write_fails_while_the_leader_leaves_in_lame_duck_mode() {
    let mut nats = Nats::stopped(3);
    nats.configure("lame_duck_grace_period: \"2s\"\nlame_duck_duration: \"30s\"");
    let mut cluster = Cluster::on(nats.started());
    // The service is given only one server's address, so that it connects to that server.
    let address = format!("--nats={}", cluster.nats().url_of(0));
    let api = cluster.add(Role::Server, "server", &[&address]).start().api();
    wait_until_healthy(&api);
    cluster.nats().make_leader("ORCH", 0);
    let variable = json!({"Items": {"key": "value"}});
    api.put("var/first", &variable);
    let mut writes = (0..).map(|number| {
        let reply = api.call("PUT", &format!("var/v{number}"), &variable.to_string());
        assert_eq!(reply.status, 200, "{}", reply.body);
    });

    cluster.nats().enter_lame_duck_mode(0);
    until("the server to shut down", || writes.next().filter(|_| cluster.nats().has_exited(0)));
    writes.next();
    assert!(cluster.service("server").log().contains("NATS server n0 is shutting down; moving to another"));
}

#[test]
fn the_configurations_from_orchd_secrets_run_a_job_on_one_server_and_on_three() {
    for size in [1, 3] {
        let mut cluster = Cluster::without_nats();
        let [secrets, store] = ["secrets", "store"].map(|name| cluster.dir().join(name).display().to_string());
        let servers: Vec<String> = (0..size).map(|_| format!("127.0.0.1:{}", free_port_pair(ROUTE_OFFSET))).collect();
        let flags = ["--nodes=n1", "--nats-servers", &servers.join(","), "--nats-store-dir", &store];
        Output::of(orchd().args(["secrets", "--dir", &secrets]).args(flags)).ok();
        Output::of(orchd().args(["secrets", "--dir", &secrets])).ok();

        let files = fs::read_dir(format!("{secrets}/nats")).unwrap().map(|file| file.unwrap().path());
        let is_config = |file: &Path| file.extension() == Some("conf".as_ref()) && !file.ends_with("accounts.conf");
        let configs: Vec<_> = files.filter(|file| is_config(file)).collect();
        let nats: Vec<Process> = configs.iter().map(|config| run_nats(config)).collect();
        assert_eq!(nats.len(), size);

        for (role, name, directory) in [(Role::Server, "server", "api"), (Role::Node, "n1", "nodes/n1")] {
            let flags = [
                format!("--nats={}", servers.join(",")),
                format!("--nats-ca={secrets}/{directory}/ca.pem"),
                format!("--nats-credential={secrets}/{directory}/nats.credential"),
            ];
            cluster.add(role, name, &flags.each_ref().map(String::as_str)).start();
        }
        cluster.api().run(&Job::service("web", FOREVER));
        cluster.wait_for_tasks("web", 1);
        // The health message would mention too few replicas, or servers that cannot be checked.
        wait_until_healthy(&cluster.api());
    }
}

#[test]
fn orchd_secrets_replaces_a_lost_key_only_when_asked() {
    let dir = tempfile::tempdir().unwrap();
    let run = |flags: &[&str]| Output::of(orchd().args(["secrets", "--dir"]).arg(dir.path()).args(flags));
    let key = dir.path().join("api/key");
    run(&[]).ok();
    fs::remove_file(&key).unwrap();
    assert!(run(&[]).stderr.contains("--new-key") && !key.exists());

    run(&["--new-key"]).ok();
    let made = fs::read(&key).unwrap();
    run(&["--new-key"]).ok();
    assert_eq!(fs::read(&key).unwrap(), made);
    assert!(run(&["--nats-servers=a,b"]).stderr.contains("a cluster needs a majority"));
}

#[test]
fn a_full_store_fails_health_and_serves_reads() {
    let mut nats = Nats::stopped(1);
    nats.replace_in_config(0, "store_dir:", "max_file_store: 1MB, store_dir:");
    let mut cluster = Cluster::on(nats.started()).with(Role::Server, "server", &[]).ready();
    let api = cluster.api();
    let job = |id: usize| json!({"Job": *Job::service(&format!("job{id}"), &"x".repeat(60_000))}).to_string();
    let saved = (0..).take_while(|&id| api.call("PUT", "jobs", &job(id)).status == 200).count();

    let health = api.call("GET", "agent/health", "");
    assert!(health.status == 503 && health.body.contains("storage is full"), "{health:?}");
    assert_fault_is_reported(&api, "store_full", "storage is full");
    assert_eq!(api.list("jobs").len(), saved);

    cluster.nats().replace_in_config(0, "1MB", "8MB");
    cluster.nats().restart(0);
    wait_until_healthy(&api);
    api.run(&Job::service("later", FOREVER));
}
