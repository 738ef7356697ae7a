//! A Docker Compose cluster for one test, started with `deploy/up` as a user would start it.

use std::fs;
use std::process::Command;
use std::time::Duration;

use orch_harness::{free_port, nats_server, until};
use orch_tests::cluster::{Output, orchctl};
use serde_json::Value;
use tempfile::TempDir;
use ureq::http::Request;

use super::{run_to_end, script};
use crate::drivers::skip_test;

pub const NATS: [&str; 3] = ["nats1", "nats2", "nats3"];
pub const NODES: [&str; 3] = ["node1", "node2", "node3"];
/// A script that prints the pid and alloc id of each process that belongs to an alloc.
const LIST_TASKS: &str =
    r#"cd /proc; for pid in [0-9]*; do tr '\0' '\n' <$pid/environ | sed -n "s/^NOMAD_ALLOC_ID=/$pid /p"; done"#;

/// Dropping the cluster removes its containers, network, volumes and image.
pub struct Compose {
    project: String,
    ports: [u16; 2],
    dir: TempDir,
}

/// A task's process.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskProcess {
    pub alloc: String,
    pub node: &'static str,
    pub pid: String,
}

/// A client of both api services.
pub struct Client {
    agent: ureq::Agent,
    token: String,
    ports: [u16; 2],
}

#[track_caller]
pub fn docker(args: &[&str]) -> String {
    run_to_end(Command::new("docker").args(args))
}

impl Compose {
    pub fn up() -> Option<Self> {
        let works =
            |line: &str| Command::new("sh").args(["-c", line]).output().is_ok_and(|output| output.status.success());
        if !works("docker version && command -v busybox && { docker compose version || command -v docker-compose; }") {
            skip_test("it needs a Docker engine, compose and busybox");
            return None;
        }
        let dir =
            tempfile::Builder::new().prefix("orch-test-").rand_bytes(12).tempdir().expect("a temporary directory");
        let project = dir.path().file_name()?.to_string_lossy().to_lowercase();
        let cluster = Self { project, ports: [free_port(), free_port()], dir };
        let printed = run_to_end(&mut cluster.script("up"));
        assert!(printed.contains(&format!("https://127.0.0.1:{}", cluster.ports[0])), "{printed}");
        Some(cluster)
    }

    fn script(&self, name: &str) -> Command {
        let mut command = script(name);
        command.env("ORCH_PROJECT", &self.project).env("ORCH_SECRETS_ROOT", self.dir.path());
        command.env("ORCH_API1_PORT", self.ports[0].to_string()).env("ORCH_API2_PORT", self.ports[1].to_string());
        // With this grace period, a short fault on a loaded machine is not mistaken for the loss of a node.
        command.env("ORCH_NODE_GRACE", "1m").env("ORCH_NATS_SERVER", nats_server()).env_remove("ORCH_NATS_IMAGE");
        command
    }

    fn secret(&self, file: &str) -> String {
        self.dir.path().join(&self.project).join(file).display().to_string()
    }

    fn token(&self) -> String {
        fs::read_to_string(self.secret("token")).expect("`up` has made it").trim().to_owned()
    }

    pub fn client(&self, timeout: Duration) -> Client {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).max_idle_connections(0);
        let trust = orch_http::tls::Trust::from_ca_file(Some(self.secret("ca.pem"))).unwrap();
        let agent = orch_http::agent(config.timeout_global(Some(timeout)), &trust);
        Client { agent, token: self.token(), ports: self.ports }
    }

    pub fn orchctl(&self, args: &[&str]) -> Output {
        let mut command = orchctl();
        command.env("ORCH_ADDR", format!("https://127.0.0.1:{}", self.ports[0]));
        Output::of(command.env("ORCH_CACERT", self.secret("ca.pem")).env("ORCH_TOKEN", self.token()).args(args))
    }

    /// Runs `docker ps` on this project's containers only.
    pub fn ps(&self, args: &[&str]) -> Vec<String> {
        let ours = format!("--filter=label=com.docker.compose.project={}", self.project);
        docker(&[&["ps", "--all", ours.as_str()][..], args].concat()).lines().map(String::from).collect()
    }

    pub fn container(&self, service: &str) -> String {
        self.ps(&["--quiet", &format!("--filter=label=com.docker.compose.service={service}")]).remove(0)
    }

    pub fn network(&self) -> String {
        format!("{}_default", self.project)
    }

    pub fn shell(&self, service: &str, line: &str) -> String {
        docker(&["exec", &self.container(service), "sh", "-c", line])
    }

    /// Returns a command that runs `script` in a temporary container. The container has no project label, so
    /// [`Self::ps`] does not list it.
    fn one_off(&self, flags: &[&str], script: &str) -> Command {
        let mut command = Command::new("docker");
        command.args(["run", "--rm"]).args(flags).args([&format!("{}-local", self.project), "sh", "-ec", script]);
        command
    }

    /// Runs a script on the volumes of a service, which must be stopped.
    #[track_caller]
    pub fn run_on_volumes_of(&self, service: &str, script: &str) {
        run_to_end(&mut self.one_off(&["--network=none", "--volumes-from", &self.container(service)], script));
    }

    /// Takes a backup, and returns a new directory that holds the file `backup` and its key file.
    pub fn back_up(&self) -> TempDir {
        until("a backup", || {
            let directory = tempfile::tempdir_in(&self.dir).expect("a temporary directory");
            let file = directory.path().join("backup").display().to_string();
            (self.orchctl(&["log", "backup", &file]).code == Some(0)).then_some(directory)
        })
    }

    /// Restores a backup from inside the cluster's network, because NATS has no published port. The error is the
    /// command's standard error.
    pub fn restore(&self, backup: &TempDir) -> Result<(), String> {
        let secrets = format!("--volume={}:/secrets:ro", self.secret("control"));
        let backup = format!("--volume={}:/backup:ro", backup.path().display());
        let script = "orchctl log restore /backup/backup --nats nats1,nats2,nats3 --nats-ca /secrets/ca.pem \
                      --nats-credential /secrets/nats.credential";
        let output = self.one_off(&["--network", &self.network(), &secrets, &backup], script).output();
        let output = output.expect("docker starts");
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
    }

    pub fn nats_leader(&self) -> String {
        let report = |server: &str| self.shell(server, "wget -qO- 'http://127.0.0.1:8222/jsz?streams=true' || :");
        until("the stream's leader", || {
            let leads = |server: &&str| {
                let report: Value = serde_json::from_str(&report(server)).unwrap_or_default();
                let accounts = report["account_details"].as_array().into_iter().flatten();
                let mut streams = accounts.filter_map(|account| account["stream_detail"].as_array()).flatten();
                streams.any(|stream| stream["name"] == "ORCH" && stream["cluster"]["leader"] == *server)
            };
            NATS.into_iter().find(leads).map(String::from)
        })
    }

    /// Returns every process in the nodes' containers that belongs to an alloc.
    pub fn running(&self) -> Vec<TaskProcess> {
        let on = |node: &'static str| {
            let found = self.shell(node, LIST_TASKS);
            let read = |line: &str| {
                let (pid, alloc) = line.split_once(' ')?;
                Some(TaskProcess { alloc: alloc.into(), node, pid: pid.into() })
            };
            found.lines().filter_map(read).collect::<Vec<_>>()
        };
        let mut running: Vec<_> = NODES.into_iter().flat_map(on).collect();
        running.sort();
        running
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        let attempt = |command: &mut Command| command.output().map(|output| [output.stdout, output.stderr].concat());
        for line in self.ps(&["--format={{.Names}} {{.Status}}"]) {
            let name = line.split(' ').next().unwrap_or_default();
            if line.contains("Paused") {
                let _ = attempt(Command::new("docker").args(["unpause", name]));
            }
            if std::thread::panicking() {
                let log = attempt(Command::new("docker").args(["logs", "--tail=12", name]));
                eprintln!("---- {line}\n{}", String::from_utf8_lossy(&log.unwrap_or_default()));
            }
        }
        let wiped = self.script("down").arg("--wipe").output();
        assert!(std::thread::panicking() || wiped.as_ref().is_ok_and(|output| output.status.success()), "{wiped:?}");
    }
}

impl Client {
    /// Sends a request to api service number `api`, 0 or 1. Returns the status and the body, or `None` if no response
    /// came.
    pub fn call(&self, api: usize, method: &str, path: &str, body: &str) -> Option<(u16, String)> {
        let request = Request::builder().method(method).uri(format!("https://127.0.0.1:{}/v1/{path}", self.ports[api]));
        let mut reply = self.agent.run(request.header("X-Nomad-Token", &self.token).body(body).ok()?).ok()?;
        Some((reply.status().as_u16(), reply.body_mut().with_config().limit(1 << 30).read_to_string().ok()?))
    }

    pub fn anonymous(self) -> Self {
        Self { token: String::new(), ..self }
    }

    /// Repeats the request until the status is 200, and returns the body.
    #[track_caller]
    pub fn call_until_ok(&self, api: usize, method: &str, path: &str, body: &str) -> String {
        let attempt = || self.call(api, method, path, body).filter(|(status, _)| *status == 200);
        until(&format!("api{} to answer {method} {path}", api + 1), attempt).1
    }

    #[track_caller]
    pub fn get<T: serde::de::DeserializeOwned>(&self, path: &str) -> T {
        serde_json::from_str(&self.call_until_ok(0, "GET", path, "")).expect("the answer has that shape")
    }

    /// Returns all events of one type in the history.
    #[track_caller]
    pub fn events(&self, kind: &str) -> Vec<Value> {
        until("the events", || {
            let body = self.call_until_ok(1, "GET", &format!("orch/events?type={kind}"), "");
            let read = |line| serde_json::from_str(line).ok().filter(|event: &Value| event["type"] == kind);
            body.lines().filter(|line| *line != "{}").map(read).collect()
        })
    }
}
