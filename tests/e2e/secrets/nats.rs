//! Access to NATS, with the configurations that orch ships.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use orch_harness::{Nats, Process, free_port, free_port_pair, nats_server, until};
use orch_tests::cluster::{Cluster, FOREVER, Job, Output, Role, Signal, orchd};

use crate::deployment::deploy;
use crate::durability::{ROUTE_OFFSET, run_nats, start_refused_server, wait_until_healthy};

fn make_secrets(secrets: &Path, nodes: &str) -> String {
    let output = Output::of(orchd().args(["secrets", "--nodes", nodes, "--dir"]).arg(secrets));
    assert_eq!(output.code, Some(0), "{output:?}");
    output.stderr
}

#[test]
fn tokens_refuse_a_nats_that_asks_for_no_credential() {
    let mut nats = Nats::stopped(1);
    nats.remove_system_account();
    let mut cluster = Cluster::on(nats.started());
    let with_password = format!("--nats={}", cluster.nats().url().replace("//", "//orch:ignored@"));
    assert!(start_refused_server(&mut cluster, "bare", &["--acl"]).contains("--insecure-open-nats"));
    assert!(
        start_refused_server(&mut cluster, "ignored", &["--acl", &with_password]).contains("asks for no credential")
    );
    assert_eq!(cluster.nats().store(0).blocks("ORCH").len(), 0);

    let allowed = cluster.add(Role::Server, "allowed", &["--acl", "--trust-nats-sync"]);
    allowed.env.push(("ORCH_INSECURE_OPEN_NATS".into(), "true".into()));
    wait_until_healthy(&allowed.start().api());
    allowed.kill();

    // The operator adds a password to NATS, and keeps the existing log.
    cluster.nats().configure("authorization { user: orch, password: ignored }");
    cluster.nats().restart(0);
    let closed = cluster.add(Role::Server, "closed", &["--acl", &with_password]).start().api();
    until("the API", || closed.try_call("GET", "jobs", "").ok().filter(|reply| reply.status == 403));
}

#[test]
fn the_shipped_set_up_for_one_host_has_credentials_and_runs_a_job() {
    let mut cluster = Cluster::without_nats();
    let etc = cluster.dir().display().to_string();
    let address = format!("127.0.0.1:{}", free_port());
    let install = |file: &str| {
        let shipped = fs::read_to_string(deploy(file)).expect("it is shipped").replace("127.0.0.1:4222", &address);
        let installed = Path::new(&etc).join(Path::new(file).file_name().unwrap());
        fs::write(&installed, shipped.replace("/etc/orch", &etc).replace("/var/lib", &etc)).unwrap();
        installed
    };
    make_secrets(&cluster.dir().join("secrets"), "local");
    let _nats = run_nats(&install("nats/single.conf"));
    let socket = until("NATS", || TcpStream::connect(&address).ok());
    assert!(BufReader::new(socket).lines().next().unwrap().unwrap().contains(r#""auth_required":true"#));

    for (role, name) in [(Role::Server, "server"), (Role::Node, "node")] {
        let config = install(&format!("systemd/{name}.hcl"));
        cluster.add(role, name, &[&format!("--config={}", config.display())]).start();
    }
    cluster.api().run(&Job::service("web", FOREVER));
    cluster.wait_for_tasks("web", 1);
    wait_until_healthy(&cluster.api());
    let credential = format!("--nats-credential={etc}/secrets/api/nats.credential");
    let guarded =
        cluster.add(Role::Api, "guarded", &["--acl", &format!("--nats={address}"), &credential]).start().api();
    until("the API", || guarded.try_call("GET", "jobs", "").ok().filter(|reply| reply.status == 403));
}

/// The compose cluster's three NATS servers, run on loopback under the names that compose gives them.
struct ComposeNats {
    servers: Vec<(Process, std::path::PathBuf)>,
    urls: String,
}

impl ComposeNats {
    fn start(dir: &Path) -> Self {
        let ports = [(); 3].map(|()| free_port_pair(ROUTE_OFFSET));
        let route = |at: usize| format!("127.0.0.1:{}", ports[at] + ROUTE_OFFSET);
        let compose = fs::read_to_string(deploy("compose.yaml")).expect("it is shipped");
        let mut shipped = fs::read_to_string(deploy("nats/cluster.conf")).expect("it is shipped");
        shipped = (0..3).fold(shipped, |text, at| text.replace(&format!("nats{}:6222", at + 1), &route(at)));
        let start = |at: usize| {
            let name = format!("nats{}", at + 1);
            let secrets = dir.join("secrets/nats");
            assert!(compose.contains(&format!("NATS_NAME: {name}")));
            let text = shipped
                .replace("0.0.0.0:4222", &format!("127.0.0.1:{}", ports[at]))
                .replace("0.0.0.0:6222", &route(at))
                .replace("127.0.0.1:8222", &format!("127.0.0.1:{}", free_port()))
                .replace("/data", &format!("{:?}", dir.join(&name)))
                .replace("/etc/nats/secrets", &secrets.display().to_string())
                .replace("secrets/accounts.conf", "secrets/nats/accounts.conf");
            let config = dir.join(format!("{name}.conf"));
            let log = dir.join(format!("{name}.log"));
            fs::write(&config, text).unwrap();
            let mut command = Command::new(nats_server());
            (Process::spawn(command.arg("--config").arg(config).arg("--log").arg(&log).env("NATS_NAME", name)), log)
        };
        Self { servers: (0..3).map(start).collect(), urls: ports.map(|port| format!("127.0.0.1:{port}")).join(",") }
    }

    /// Reloads one server after another, as an operator would.
    fn reload(&mut self) {
        for (server, log) in &mut self.servers {
            let reloads = || fs::read_to_string(&*log).unwrap_or_default().matches("Reloaded server config").count();
            let before = reloads();
            server.signal(Signal::HUP);
            until("NATS to reload", || (reloads() > before).then_some(()));
        }
    }
}

#[test]
fn one_reload_lets_a_new_node_in_and_puts_a_revoked_one_out() {
    let mut cluster = Cluster::without_nats();
    let secrets = cluster.dir().join("secrets");
    make_secrets(&secrets, "n1");
    let mut nats = ComposeNats::start(cluster.dir());
    let urls = nats.urls.clone();
    let start = |cluster: &mut Cluster, role, name: &str, directory: &str| {
        let credential = format!("--nats-credential={}/{directory}/nats.credential", secrets.display());
        let flags = [format!("--nats={urls}"), format!("--nats-ca={}/ca.pem", secrets.display()), credential];
        let grace = (role == Role::Server).then_some("--node-grace=5s");
        cluster.add(role, name, &flags.iter().map(String::as_str).chain(grace).collect::<Vec<_>>()).start();
    };
    start(&mut cluster, Role::Server, "server", "api");
    start(&mut cluster, Role::Node, "n1", "nodes/n1");
    cluster.wait_until_ready();
    let api = cluster.api();

    assert!(!make_secrets(&secrets, "n2").contains("twice"));
    start(&mut cluster, Role::Node, "n2", "nodes/n2");
    cluster.service("n2").wait_for_exit();
    assert!(cluster.service("n2").log().contains("NATS has not loaded the accounts.conf that names it"));
    nats.reload();
    cluster.service("n2").start();
    api.run(&Job::batch("new", "echo hello").only_on("n2"));
    let alloc = api.wait_for_allocs("new", "complete", 1)[0]["ID"].take();
    assert_eq!(api.orchctl(&["alloc", "logs", alloc.as_str().unwrap()]).ok(), "hello\n");

    fs::remove_dir_all(secrets.join("nodes/n1")).unwrap();
    make_secrets(&secrets, "n2");
    nats.reload();
    cluster.service("n1").wait_for_log("authorization violation");
    until("the revoked node to be down", || (api.node("n1")["Status"] == "down").then_some(()));

    // A secrets directory from orch 0.1 has no spare accounts.
    fs::remove_file(secrets.join("spare-nodes")).unwrap();
    assert!(make_secrets(&secrets, "n3").contains("have it reload twice"));
    nats.reload();
    start(&mut cluster, Role::Node, "n3", "nodes/n3");
    cluster.service("n3").wait_for_log("reload its configuration once more");
}
