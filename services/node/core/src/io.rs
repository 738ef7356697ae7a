//! What goes into the core and what comes out of it, with the duties of the code that drives it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::job::Labels;
use orch_model::live::HeartbeatReply;
use orch_model::node::NodeInfo;
use orch_model::{AllocId, Entry, Epoch, Index};

use crate::hooks::{HookAction, HookEvent, HookId, HookOutput};
use crate::{
    Attempt, AttemptId, CheckResult, CheckRun, Exec, Inventory, Kill, NetworkCheck, Provenance, RestartCause,
    RestartCheckpoint, Start, StartFailure,
};

#[derive(Debug, Clone)]
pub enum Input {
    /// The log is reachable, and has this epoch. The core makes no reports before this.
    Connected(Epoch),
    /// The next record on the node's assign subject. Read on from the cursor that was stored with the orders. Without
    /// a cursor, read from where the log ended before the first report went out, because a registration that seemed to
    /// fail may have been answered.
    Entry(Entry),
    /// The reply to [`Effect::Start`] when the attempt is claimed. The attempt may have ended already.
    Started(Attempt),
    /// The reply to [`Effect::Start`] when the attempt is not claimed, and never will be.
    StartFailed(AttemptId, StartFailure),
    /// An attempt's state has changed, usually because it has ended. These inputs may repeat, come late, or be lost.
    AttemptChanged(Attempt),
    StopFailed(AttemptId),
    /// [`Effect::SetCores`] has failed. Pause before sending this, because the core tries again at once.
    SetCoresFailed(AttemptId),
    /// The progress or the result of an [`Effect::Hook`]. The events of one call must keep their order.
    Hook(HookId, HookEvent),
    /// The reply to [`Effect::MarkEnd`], even if that failed: a full disk must not keep an alloc from ending.
    EndMarked(AllocId),
    /// The reply to [`Effect::MarkRestart`], even if that failed.
    RestartMarked(AttemptId),
    /// The reply to [`Effect::NetworkCheck`] and [`Effect::ScriptCheck`]. It is `None` if the check could not run
    /// through a fault of the node, such as a lack of file descriptors.
    Checked(CheckRun, Option<CheckResult>),
    /// The reply to [`Effect::CheckHistory`]: whether the log knows the alloc, or `None` if no service could tell.
    HistoryChecked(AllocId, Option<bool>),
    /// The node's metadata has changed.
    NodeInfoChanged(Arc<NodeInfo>),
    /// A driver has become usable since the agent started.
    DriverFound {
        name: &'static str,
        facts: Labels,
    },
    CleanedUp(AllocId),
    CleanUpFailed(AllocId),
    /// Due every [`SCAN_INTERVAL`](crate::SCAN_INTERVAL). A scan must not begin before the core has had the last one.
    Scanned(Inventory),
    /// Leave out the reply's time if the reply took longer than [`SLOWEST_TIMELY_REPLY`](crate::SLOWEST_TIMELY_REPLY).
    Heartbeat(HeartbeatReply),
    /// The report in flight is in the log at this index.
    Appended(Index),
    /// The report in flight was refused or given up. If it lands after all, it must land before the next one.
    AppendFailed,
    /// The next deadline has come. Sending this too early or too often does no harm.
    Timer,
    /// End every task without delay, and start no more.
    EndEverything,
}

/// Work for the code that drives the core. Effects can run concurrently, and any of them can be lost in a crash.
#[derive(Debug, Clone)]
pub enum Effect {
    /// Claim the attempt and run it, unless it is claimed already.
    Start(Start),
    /// End all of the attempt's processes. Reply with [`Input::AttemptChanged`] once it has ended, even if it had ended
    /// before or does not exist, or else with [`Input::StopFailed`]. This effect can repeat, and never comes while the
    /// attempt's start is in flight.
    Stop {
        attempt: AttemptId,
        /// `None` stands for the settings that the attempt was started with.
        kill: Option<Kill>,
    },
    /// Do the work of a hook, after every [`Effect::SaveProvenance`] before it. Reply with [`Input::Hook`].
    Hook(HookId, HookAction),
    /// Write to disk that this alloc is ending, for [`Recovered::end_marks`]. The core asks for this only where the
    /// exit records would not tell the next agent.
    MarkEnd {
        alloc: AllocId,
        outcome: Outcome,
    },
    /// Write to disk where this alloc came from, for [`Recovered::provenances`], in place of any earlier provenance.
    /// This needs no reply, and must be done before any [`Effect::Start`] that follows it.
    SaveProvenance(AllocId, Provenance),
    /// Ask the control plane whether the log of this epoch knows the alloc, or has it in the record at this index.
    CheckHistory {
        alloc: AllocId,
        epoch: Epoch,
        index: Index,
    },
    /// Remove the secrets of an alloc that has no process left. This needs no reply, and must be done before the next
    /// report is appended.
    WipeSecrets(AllocId),
    /// Remove the alloc's claims, directory, provenance and marks. A crash must not leave some of its claims without an
    /// end mark, or the alloc would look unfinished.
    CleanUp(AllocId),
    /// Write to disk, for [`Recovered::restarts`], that the stop which follows is not the alloc's end.
    MarkRestart(AttemptId, RestartCause),
    /// Write a summary of the task's attempts before this one, for [`Recovered::restart_checkpoints`]. After an fsync,
    /// remove the restart marks of those attempts, and all their claims but the first. This needs no reply, because a
    /// later checkpoint covers the same attempts.
    CheckpointRestarts(AttemptId, RestartCheckpoint),
    NetworkCheck {
        run: CheckRun,
        check: NetworkCheck,
        timeout: Duration,
    },
    ScriptCheck {
        run: CheckRun,
        exec: Exec,
    },
    /// Move a running attempt to its [allowed cores](Start::allowed_cores). These effects must keep their order. Reply
    /// only to a failure, with [`Input::SetCoresFailed`].
    SetCores(Start),
}

/// What earlier agents left on the node, outside the `state` directory.
#[derive(Debug, Clone, Default)]
pub struct Recovered {
    pub attempts: Vec<Attempt>,
    pub provenances: BTreeMap<AllocId, Provenance>,
    pub end_marks: BTreeMap<AllocId, Outcome>,
    pub restarts: BTreeMap<AttemptId, RestartCause>,
    pub restart_checkpoints: BTreeMap<AttemptId, RestartCheckpoint>,
    /// The allocs that have a directory.
    pub directories: Vec<AllocId>,
    /// The hooks with something to tear down, whole or in part. Each has its output, if that can be read back.
    pub hook_resources: BTreeMap<HookId, Option<HookOutput>>,
}
