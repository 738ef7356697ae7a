//! What the agent asks a keeper to run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::{AttemptId, Mask, Signal};

/// All that is needed to start one attempt. Build it on [`Launch::new`], so that drivers can gain fields.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub id: AttemptId,
    /// The epoch for the attempt's [`Label`](crate::Label).
    pub epoch: String,
    /// Looked for in `task_dir/local`, in `task_dir`, and then as an absolute path or on the agent's and the task's
    /// `PATH`. A file inside `task_dir`, or in `alloc` beside it, is made executable.
    pub command: String,
    pub args: Vec<String>,
    /// The task's whole environment: nothing is inherited. The keeper adds its label, as `ORCH_ATTEMPT`.
    pub env: BTreeMap<String, String>,
    /// An absolute path. The caller makes the directory.
    pub task_dir: PathBuf,
    /// The working directory, if it is not `task_dir`.
    pub work_dir: Option<PathBuf>,
    /// A user's name or number, if the task is not to run as the agent does.
    pub user: Option<String>,
    pub oom_score_adj: i32,
    /// Holds for the whole tree, where [`Keepers::limits_memory`](crate::Keepers::limits_memory).
    pub memory_limit_bytes: Option<u64>,
    /// Its share of a contended CPU, where cgroups can give one. 1,024 is what other cgroups have.
    pub cpu_shares: Option<u64>,
    /// The cores that it runs on. With none, those of the agent.
    pub cpus: Vec<u16>,
    /// A file that stands for the network namespace that the task is to join.
    pub network_namespace: Option<PathBuf>,
    /// A file that the task sees as `/etc/resolv.conf`, whatever becomes of the host's. It takes a mount namespace.
    pub resolver: Option<PathBuf>,
    /// With one, `task_dir` is the task's root, in which `command` and `work_dir` are looked for.
    pub sandbox: Option<Sandbox>,
    /// With one, that is the task, and only `id`, `epoch`, `logs`, `kill` and `wording` count beside it.
    pub container: Option<Container>,
    /// Where the output goes. Without it, the output is discarded.
    pub logs: Option<Logs>,
    pub kill: Kill,
    pub wording: Wording,
}

/// How a failure to start is worded. It is recorded and reported, and what was filled into a launch can be secret.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Wording {
    /// What is quoted in the place of the command, and of the working directory.
    pub command: Option<String>,
    pub work_dir: Option<String>,
    /// For the rest of the message.
    pub mask: Mask,
}

impl Launch {
    /// A command with no arguments, environment, limits or logs.
    pub fn new(id: AttemptId, epoch: impl Into<String>, command: impl Into<String>, task_dir: PathBuf) -> Self {
        Self {
            id,
            epoch: epoch.into(),
            command: command.into(),
            args: Vec::new(),
            env: BTreeMap::new(),
            task_dir,
            work_dir: None,
            user: None,
            oom_score_adj: 0,
            memory_limit_bytes: None,
            cpu_shares: None,
            cpus: Vec::new(),
            network_namespace: None,
            resolver: None,
            sandbox: None,
            container: None,
            logs: None,
            kill: Kill::default(),
            wording: Wording::default(),
        }
    }

    pub(crate) fn command_as_written(&self) -> &str {
        self.wording.command.as_ref().unwrap_or(&self.command)
    }
}

/// Isolation for a process. It needs [`Keepers::can_sandbox`](crate::Keepers::can_sandbox).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sandbox {
    /// The host's directories that the task sees read-only, such as `/usr`, beside what its own directory has under those
    /// names.
    pub system: Vec<PathBuf>,
    /// Mounted after those, in this order.
    pub binds: Vec<Bind>,
    /// The name of a cgroup inside the attempt's own in the unified hierarchy, which holds the processes.
    pub cgroup: String,
    pub host_pid: bool,
    pub host_ipc: bool,
    /// A bit for each capability that root holds, and that no other user can go beyond.
    pub bounding_capabilities: u64,
    /// Those that any other user holds.
    pub capabilities: u64,
}

/// A file or directory of the host, as a sandbox shows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
    /// Whether what the host mounts below `source` later shows too.
    pub follows_host: bool,
}

/// A container to create, run and remove.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Container {
    pub engine: Engine,
    /// The body of the engine's request to create it. It must hold the [node's label](crate::engine::NODE_LABEL).
    pub spec: serde_json::Value,
    /// A file that the keeper removes once it knows the container to be gone. Until then, an attempt whose keeper has
    /// ended can still have a running container.
    pub marker: PathBuf,
}

/// Rotated output: `dir/STEM.stdout.N` and `dir/STEM.stderr.N`, going on from the highest `N` that is there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Logs {
    /// An absolute path. The caller makes the directory.
    pub dir: PathBuf,
    /// The task's name as it appears in file names. It may not hold a slash.
    pub stem: String,
    /// How many files to keep of each stream.
    pub max_files: u32,
    pub max_file_bytes: u64,
}

/// How to stop a task: `signal` for its main process, and SIGKILL for the whole tree once `timeout` has passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kill {
    pub signal: Signal,
    /// Anything above 49 days counts as that.
    pub timeout: Duration,
}

impl Kill {
    pub(crate) fn timeout_millis(self) -> u32 {
        u32::try_from(self.timeout.as_millis()).unwrap_or(u32::MAX)
    }

    pub(crate) fn bounded_timeout(self) -> Duration {
        Duration::from_millis(self.timeout_millis().into())
    }
}

impl Default for Kill {
    fn default() -> Self {
        Self { signal: Signal::INT, timeout: Duration::from_secs(5) }
    }
}
