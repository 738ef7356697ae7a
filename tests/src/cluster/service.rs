//! One `orchd` process of a cluster, and the faults that tests inject into it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use orch_harness::{Process, free_port, until};
use rustix::process::Signal;

use super::ports::PortRange;
use super::{Api, Release, processes, program};

const NO_DOCKER: &str = "ORCH_DISABLE_DOCKER";
const NO_BRIDGE: &str = "ORCH_DISABLE_BRIDGE";

/// A subcommand of `orchd`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Dev,
    Server,
    Api,
    Scheduler,
    Gc,
    Node,
}

impl Role {
    pub fn serves_http(self) -> bool {
        matches!(self, Self::Dev | Self::Server | Self::Api)
    }

    pub fn runs_tasks(self) -> bool {
        matches!(self, Self::Dev | Self::Node)
    }
}

/// The settings that a service takes from its cluster.
pub(super) struct ClusterContext<'a> {
    pub dir: &'a Path,
    pub markers: PathBuf,
    pub nats: Option<String>,
}

/// An `orchd` process. It keeps its name, flags, ports, data directory and log file across restarts.
pub struct Service {
    role: Role,
    name: String,
    /// The arguments that the next start passes after the subcommand.
    pub flags: Vec<String>,
    /// The variables that the next start adds to the environment.
    pub env: Vec<(String, String)>,
    /// The release whose `orchd` the next start runs. `None` selects the code under test.
    pub release: Option<Release>,
    /// A command and its arguments, to which the next start appends `orchd`'s command line. The wrapper must `exec` it.
    pub wrapper: Vec<String>,
    data_dir: PathBuf,
    log: PathBuf,
    http: Option<u16>,
    process: Option<Process>,
    /// Every node id that this service has had. Its cgroups are named after them.
    node_ids: BTreeSet<String>,
    _dynamic_ports: Option<PortRange>,
}

impl Service {
    pub(super) fn new(role: Role, name: &str, flags: &[&str], context: ClusterContext<'_>) -> Self {
        let data_dir = context.dir.join(name);
        let http = role.serves_http().then(free_port);
        let dynamic_ports = role.runs_tasks().then(PortRange::reserve);

        let mut defaults = vec![format!("--name={name}"), format!("--data-dir={}", data_dir.display())];
        defaults.extend(context.nats.map(|url| format!("--nats={url}")));
        defaults.extend(http.map(|port| format!("--http=127.0.0.1:{port}")));
        if let Some(ports) = &dynamic_ports {
            defaults.push(format!("--dynamic-ports={ports}"));
            defaults.extend(["--advertise=127.0.0.1", "--cpu-mhz=100000", "--memory-mb=100000"].map(String::from));
            // Old allocs keep their logs however full this host's disk is.
            defaults.push("--max-disk-percent=100".into());
        }
        if role == Role::Node {
            defaults.push("--enable-raw-exec".into());
        }
        defaults.retain(|default| flags.iter().all(|flag| flag.split('=').next() != default.split('=').next()));

        Self {
            role,
            name: name.into(),
            flags: defaults.into_iter().chain(flags.iter().map(|flag| flag.to_string())).collect(),
            env: vec![
                (processes::MARKERS_VARIABLE.into(), context.markers.display().to_string()),
                (NO_DOCKER.into(), "true".into()),
                (NO_BRIDGE.into(), "true".into()),
            ],
            release: None,
            wrapper: Vec::new(),
            data_dir,
            log: context.dir.join(format!("{name}.log")),
            http,
            process: None,
            node_ids: BTreeSet::new(),
            _dynamic_ports: dynamic_ports,
        }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub fn api(&self) -> Api {
        Api::new(self.http.expect("the service serves no HTTP"))
    }

    /// Returns everything that the service has printed, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        until(&format!("{} to log {text:?}", self.name), || self.log().contains(text).then_some(()));
    }

    /// Lets the node use the host's Docker engine, which a test's node does not do by default.
    pub fn allow_docker(&mut self) -> &mut Self {
        self.env.retain(|(name, _)| name != NO_DOCKER);
        self
    }

    /// Enables bridge mode. That changes the firewall, so call it only in a test that has its own network namespace.
    pub fn allow_bridge(&mut self) -> &mut Self {
        self.env.retain(|(name, _)| name != NO_BRIDGE);
        self
    }

    /// Starts the service without waiting until it is ready.
    pub fn start(&mut self) -> &mut Self {
        assert!(!self.is_started(), "{} is running already", self.name);
        let log = || File::options().create(true).append(true).open(&self.log).expect("a file for the log");
        let mut command = self.release.as_ref().map_or_else(program::orchd, Release::orchd);
        if let [wrapper, args @ ..] = &self.wrapper[..] {
            let orchd = std::mem::replace(&mut command, program::without_inherited_settings(Command::new(wrapper)));
            command.args(args).arg(orchd.get_program());
        }
        command.arg(format!("{:?}", self.role).to_lowercase()).args(&self.flags).envs(self.env.iter().cloned());
        self.process = Some(Process::spawn(command.stdout(log()).stderr(log())));
        self
    }

    pub fn is_started(&self) -> bool {
        self.process.is_some()
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the service is not running")
    }

    #[track_caller]
    pub fn assert_has_not_exited(&mut self) {
        assert_eq!(self.process.as_mut().and_then(Process::exit_status), None, "{} exited", self.name);
    }

    /// Sends the signal, and waits for the exit.
    #[track_caller]
    pub fn end_with(&mut self, signal: Signal) -> ExitStatus {
        self.process().signal(signal);
        self.wait_for_exit()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status = self.process().wait();
        self.kill();
        status
    }

    /// Kills the service with SIGKILL.
    pub fn kill(&mut self) -> &mut Self {
        self.process = None;
        self.node_ids.extend(self.node_id());
        self
    }

    /// Kills the service and starts it again.
    pub fn restart(&mut self) -> &mut Self {
        self.kill().start()
    }

    /// Suspends the service with SIGSTOP, until [`Self::thaw`].
    pub fn freeze(&mut self) {
        self.process().freeze();
    }

    pub fn thaw(&mut self) {
        self.process().thaw();
    }

    /// Deletes only `state` in the data directory, which caches what the service has folded from the log.
    pub fn delete_state(&mut self) -> &mut Self {
        self.delete(&self.data_dir.join("state"))
    }

    /// Deletes the whole data directory, after unmounting whatever a node has mounted in it.
    pub fn delete_data(&mut self) -> &mut Self {
        for directory in ["pins", "allocs", "workshops"] {
            super::unmount_below(&self.data_dir.join(directory));
        }
        self.delete(&self.data_dir.clone())
    }

    fn delete(&mut self, dir: &Path) -> &mut Self {
        assert!(!self.is_started(), "{} is still running", self.name);
        // A service that is killed early has stored nothing yet.
        if dir.exists() {
            fs::remove_dir_all(dir).expect("the temporary directory is writable");
        }
        self
    }

    /// Returns `None` until a node has started.
    pub fn node_id(&self) -> Option<String> {
        Some(fs::read_to_string(self.data_dir.join("node-id")).ok()?.lines().nth(1)?.into())
    }

    /// Kills the service, and returns every node id that it has had.
    pub(super) fn into_node_ids(mut self) -> BTreeSet<String> {
        self.kill();
        self.node_ids
    }
}
