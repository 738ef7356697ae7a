//! The id of an attempt, and the states that it goes through.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Failure;

/// One try at running one task. It is started at most once.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    /// 1 to 40 ASCII letters, digits, `-` and `_`.
    pub alloc: String,
    /// Any text of up to 160 bytes, measured after escaping: each ASCII character other than a letter, a digit, `-` or
    /// `_` takes three bytes.
    pub task: String,
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "attempt {} of task {:?} in alloc {}", self.number, self.task, self.alloc)
    }
}

/// The node and the log that an attempt belongs to. Both parts are 1 to 40 ASCII letters, digits, `-` and `_`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub node: String,
    /// The epoch of the log that placed the alloc.
    pub epoch: String,
}

/// A snapshot of an attempt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    pub id: AttemptId,
    /// `None` when the claim is damaged or missing, and no process or cgroup is left to read the label from.
    pub label: Option<Label>,
    pub state: AttemptState,
}

/// The state of an attempt. An attempt only ever moves to a later variant, but the results of concurrent calls can
/// arrive out of order. Once an attempt has [ended](Self::has_ended), ignore any result that says otherwise.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AttemptState {
    /// Claimed by a live keeper, which has not started the task yet.
    Starting,
    /// The task was started, and at least one of its processes is left.
    Running(Started),
    /// Processes that are provably this node's, with a missing or damaged claim. They run until told to stop.
    Stray { pids: Vec<u32> },
    /// The keeper died, and what is left of the tree is being killed. [`AttemptState::Unknown`] follows.
    Ending,
    /// Every process of the task is gone, and the keeper recorded how it ended.
    Exited(Exit),
    /// Every process of the task is gone, and no keeper recorded how it ended.
    Unknown,
}

impl AttemptState {
    /// Whether the whole process tree is gone, for good.
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Exited(_) | Self::Unknown)
    }
}

/// The task's main process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Started {
    pub pid: u32,
    /// When the process was created, in clock ticks since boot. It distinguishes the process from later ones that reuse
    /// its pid.
    pub start_ticks: u64,
    /// Nanoseconds since the Unix epoch.
    pub at: i64,
}

/// How an attempt ended, as its keeper recorded it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    pub outcome: Outcome,
    /// The task failed, and the OOM killer had killed one of its processes.
    pub out_of_memory: bool,
    /// The task was told to stop before it ended.
    pub stopped: bool,
    /// Nanoseconds since the Unix epoch; absent if the task never started.
    pub started_at: Option<i64>,
    /// When the last process was gone, in nanoseconds since the Unix epoch.
    pub ended_at: i64,
    /// Output that was dropped because it could not be written, as on a full disk.
    pub lost_output_bytes: u64,
}

/// How the task's main process ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It exited with this code.
    Code(i32),
    /// The signal with this number ended it.
    Signal(i32),
    NotStarted(Failure),
    /// Its container is gone, and the engine no longer knows how it ended.
    Unknown,
}

/// The result of a command that was run inside an attempt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecResult {
    /// `None` when it was killed for taking too long.
    pub outcome: Option<Outcome>,
    /// The first bytes of its standard output and standard error.
    pub output: Vec<u8>,
}
