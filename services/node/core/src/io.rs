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
    Attempt, AttemptId, AttemptSpec, CheckResult, CheckRun, Exec, Inventory, Kill, NetworkCheck, Provenance,
    RestartCause, RestartCheckpoint, StartFailure,
};

#[derive(Debug, Clone)]
pub enum Input {
    /// The log is reachable, and has this epoch. The core makes no reports before this.
    Connected(Epoch),
    /// The next record on the node's assign subject, where the scheduler writes its orders. Read on from the cursor
    /// that was stored with the orders. Without a cursor, read from where the log ended before the node first tried to
    /// register: an append that seemed to fail may have succeeded, and the sync that answers it must not be missed.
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
        /// What the driver has found out about itself, such as its version. Each entry becomes a node attribute.
        facts: Labels,
    },
    CleanedUp(AllocId),
    CleanUpFailed(AllocId),
    /// Due every [`SCAN_INTERVAL`](crate::SCAN_INTERVAL). A scan must not begin before the core has had the last one.
    Scanned(Inventory),
    /// Leave out the reply's time if the reply took longer than [`SLOWEST_TIMELY_REPLY`](crate::SLOWEST_TIMELY_REPLY).
    Heartbeat(HeartbeatReply),
    /// The record from [`Core::next_report`](crate::Core::next_report) is in the log at this index.
    Appended(Index),
    /// The report in flight was refused or given up. If it is appended after all, that must happen before the next
    /// report is appended.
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
    Start(AttemptSpec),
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
    /// Write an *end mark*, for [`Recovered::end_marks`]: a file which says that this alloc is ending. The core asks
    /// for this only if the attempts' exit records would not show the next agent that the alloc must not run again.
    MarkEnd {
        alloc: AllocId,
        outcome: Outcome,
    },
    /// Write this alloc's provenance to disk, for [`Recovered::provenances`], in place of any earlier provenance. This
    /// needs no reply, and must be done before any [`Effect::Start`] that follows it.
    SaveProvenance(AllocId, Provenance),
    /// Ask a control service whether the log of this epoch knows the alloc, either in its current state or in the
    /// record at this index. Reply with [`Input::HistoryChecked`].
    CheckHistory {
        alloc: AllocId,
        epoch: Epoch,
        index: Index,
    },
    /// Remove the secrets of an alloc that has no process left. This needs no reply, and must be done before the next
    /// report is appended.
    WipeSecrets(AllocId),
    /// Remove the alloc's claims, directory, provenance and marks. If a crash interrupts this and leaves any claim, it
    /// must leave an end mark too. Otherwise the next agent would take the alloc for unfinished.
    CleanUp(AllocId),
    /// Write a *restart mark*, for [`Recovered::restarts`]: a file which says that the attempt is about to be stopped
    /// for this cause, and not because its alloc is ending.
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
    /// Move a running attempt to its [allowed cores](AttemptSpec::allowed_cores). These effects must keep their order. Reply
    /// only to a failure, with [`Input::SetCoresFailed`].
    SetCores(AttemptSpec),
}

/// What earlier agents left on the node, outside the `state` directory.
#[derive(Debug, Clone, Default)]
pub struct Recovered {
    pub attempts: Vec<Attempt>,
    pub provenances: BTreeMap<AllocId, Provenance>,
    pub end_marks: BTreeMap<AllocId, Outcome>,
    pub restarts: BTreeMap<AttemptId, RestartCause>,
    /// Each checkpoint is keyed by the first attempt that it does not cover.
    pub restart_checkpoints: BTreeMap<AttemptId, RestartCheckpoint>,
    /// The allocs that have a directory.
    pub directories: Vec<AllocId>,
    /// The hooks that have left something to tear down, such as a network, even a half-made one. Each has its output,
    /// if that can be read back.
    pub hook_resources: BTreeMap<HookId, Option<HookOutput>>,
}
