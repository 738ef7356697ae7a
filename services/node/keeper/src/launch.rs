//! What the agent asks a keeper to run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::{AttemptId, Mask, Signal};

/// Everything that a keeper needs to start one attempt. Start from [`Launch::new`], and set the fields that apply.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub id: AttemptId,
    /// The epoch for the attempt's [`Label`](crate::Label).
    pub epoch: String,
    /// The program. It is looked for in `task_dir/local`, in `task_dir`, and then as an absolute path or on the agent's
    /// and the task's `PATH`. A file inside `task_dir`, or in `alloc` beside it, is made executable.
    pub command: String,
    pub args: Vec<String>,
    /// The task's whole environment: nothing is inherited. The keeper adds `ORCH_ATTEMPT`, which names the attempt.
    pub env: BTreeMap<String, String>,
    /// An absolute path. The caller makes the directory.
    pub task_dir: PathBuf,
    /// The working directory, if it is not `task_dir`.
    pub work_dir: Option<PathBuf>,
    /// A user's name or number, if the task is not to run as the agent does.
    pub user: Option<String>,
    pub oom_score_adj: i32,
    /// The limit for the whole process tree. It is enforced only if
    /// [`Keepers::limits_memory`](crate::Keepers::limits_memory).
    pub memory_limit_bytes: Option<u64>,
    /// The task's share of a contended CPU, where cgroups support that. It is a relative weight, and the kernel's
    /// default is 1,024.
    pub cpu_shares: Option<u64>,
    /// The cores that the task runs on. If this is empty, it runs on the agent's.
    pub cpus: Vec<u16>,
    /// A bind mount of the network namespace that the task is to join.
    pub network_namespace: Option<PathBuf>,
    /// A file that the task sees as `/etc/resolv.conf`, even if the host's is replaced. The task then gets a mount
    /// namespace.
    pub resolver: Option<PathBuf>,
    /// If this is set, `task_dir` becomes the task's root, and `command` and `work_dir` are resolved inside it.
    pub sandbox: Option<Sandbox>,
    /// If this is set, the task is this container. Of the other fields, only `id`, `epoch`, `logs`, `kill` and
    /// `redaction` apply.
    pub container: Option<Container>,
    /// Where the output goes. `None` discards it.
    pub logs: Option<Logs>,
    pub kill: Kill,
    #[serde(rename = "wording")]
    pub redaction: Redaction,
}

/// Keeps secrets out of the message of a failed start, which is recorded and reported. Values that were interpolated
/// into a launch can be secret.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Redaction {
    /// The command and the working directory as the job wrote them, before interpolation. Messages quote these.
    pub command: Option<String>,
    pub work_dir: Option<String>,
    /// Applied to the rest of the message.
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
            redaction: Redaction::default(),
        }
    }

    pub(crate) fn command_as_written(&self) -> &str {
        self.redaction.command.as_ref().unwrap_or(&self.command)
    }
}

/// Isolation for a process. It needs [`Keepers::can_sandbox`](crate::Keepers::can_sandbox).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sandbox {
    /// The host's directories that the task sees read-only, such as `/usr`. They are merged with what the task's own
    /// directory has under the same names.
    pub system: Vec<PathBuf>,
    /// Mounted after the system directories, in this order.
    pub binds: Vec<Bind>,
    /// The name of a child of the attempt's cgroup in the unified hierarchy. The task's processes go into it.
    pub cgroup: String,
    /// Whether the task shares the host's PID namespace.
    pub host_pid: bool,
    /// Whether the task shares the host's IPC namespace.
    pub host_ipc: bool,
    /// The bounding set, with one bit for each capability. A task that runs as root holds all of it.
    pub bounding_capabilities: u64,
    /// The capabilities that a task holds if it does not run as root.
    pub capabilities: u64,
}

/// A bind mount of a file or directory of the host into a sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub read_only: bool,
    /// Whether mounts that the host later makes below `source` propagate into the sandbox.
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

/// Where a task's output goes: the rotated files `dir/STEM.stdout.N` and `dir/STEM.stderr.N`. Writing continues in the
/// file with the highest `N`.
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
    /// It is capped at 49 days.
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
