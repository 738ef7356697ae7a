//! What goes into the core and what comes out, with the duties of whoever drives it.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{Outcome, Placement, PortGrant};
use orch_model::job::{Group, HttpProbe, JobVersion, Labels, Task, Tls};
use orch_model::live::HeartbeatReply;
use orch_model::node::NodeInfo;
use orch_model::task::Exit;
use orch_model::{AllocId, Entry, Epoch, Index, Name, Timestamp};
use orch_state::orders::Ordered;

use super::check::Finding;
use super::cores::CoreSet;
use super::furnishing::{Chore, Progress};
use super::lineup::runs_to_completion;
use super::provenance::Provenance;

/// How long after one survey the next is due.
pub const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

/// The most bytes of a reason that reach the log.
const MAX_REASON_BYTES: usize = 512;

#[derive(Debug, Clone)]
pub enum Input {
    /// The log answers, and has this epoch. There are no reports before this.
    Connected(Epoch),
    /// The next record on the node's assign subject. Read on from the cursor that was stored with the orders. Without
    /// one, read from where the log ended before the first report went out: a registration that seemed to fail may
    /// have been answered.
    Entry(Entry),
    /// The answer to [`Effect::Start`] when the attempt is claimed. It may have ended already.
    Started(Attempt),
    /// The answer to [`Effect::Start`] when the attempt is not claimed, and never will be.
    StartFailed(AttemptId, StartFailure),
    /// News of an attempt, usually its end. Notices may repeat, come late, or be lost.
    Noticed(Attempt),
    StopFailed(AttemptId),
    /// Pause before this is handed in, as the move is tried again at once.
    ConfineFailed(AttemptId),
    /// What has come of an [`Effect::Furnish`] for this attempt. A worker's reports keep their order.
    Furnishing(AttemptId, Progress),
    /// The answer to [`Effect::Seal`], also when it failed: a full disk must not keep an alloc from ending.
    Sealed(AllocId),
    /// The answer to [`Effect::MarkRestart`], also when it failed.
    RestartMarked(AttemptId),
    /// The answer to [`Effect::Dial`] and [`Effect::Script`]. `None` when the node lacked the means to find out.
    Checked(CheckRun, Option<Finding>),
    /// The answer to [`Effect::Inherit`].
    Inherited(AllocId, Handover),
    /// The answer to [`Effect::Recall`]. `None` when nobody could tell.
    Recalled(AllocId, Option<bool>),
    /// The answer to [`Effect::Wire`], with the alloc's address if it has one.
    Wired(AllocId, Result<Option<Ipv4Addr>, Name>),
    Unwired(AllocId, Result<(), Name>),
    /// The node's metadata has changed.
    Described(Arc<NodeInfo>),
    /// A driver works, which it may not have when the agent started.
    DriverFound {
        name: &'static str,
        facts: Labels,
    },
    CleanedUp(AllocId),
    CleanUpFailed(AllocId),
    /// Due every [`SURVEY_INTERVAL`]. A survey must begin after the one before it was handed in.
    Surveyed(Survey),
    /// Leave its time out if it took longer than [`SLOWEST_TIMELY_REPLY`](super::SLOWEST_TIMELY_REPLY).
    Heartbeat(HeartbeatReply),
    /// The report in flight is in the log at this index.
    Appended(Index),
    /// The report in flight was refused, or given up. If it lands after all, it must land before the next one.
    AppendFailed,
    /// The next deadline has come. Too early or too often does no harm.
    Timer,
    /// End every task without delay, and start no more.
    EndEverything,
}

/// Effects can be carried out side by side, and any of them can be lost in a crash.
#[derive(Debug, Clone)]
pub enum Effect {
    /// Claim the attempt and run it, unless it is claimed already.
    Start(Start),
    /// Work on a task's artifacts and templates.
    Furnish(Chore),
    /// End the attempt's whole tree. Answer with a notice of its end, even if it had ended before or is not there at
    /// all, or with [`Input::StopFailed`]. It can be repeated, and never comes while its start is unanswered.
    Stop {
        attempt: AttemptId,
        /// `None` is whatever it was started with.
        kill: Option<Kill>,
    },
    /// Note beside the claims that this alloc is ending, for [`Found::seals`]. It is asked for only where the exit
    /// records would not tell the next agent that.
    Seal {
        alloc: AllocId,
        outcome: Outcome,
    },
    /// Note beside the claims where this alloc came from, for [`Found::provenances`]. It replaces an earlier note,
    /// needs no answer, and must be done before any [`Effect::Start`] that follows it.
    Note(AllocId, Provenance),
    /// Ask the control services whether the log of this epoch knows the alloc, or has it in the record at this index.
    Recall {
        alloc: AllocId,
        epoch: Epoch,
        index: Index,
    },
    /// Remove the secrets of an alloc that has no process left. It needs no answer, and is done before the next report.
    Wipe(AllocId),
    /// Remove the alloc's claims, directory, notes and seal. A crash must not leave some of its claims without a seal.
    CleanUp(AllocId),
    /// Note beside the claims, for [`Found::restarts`], that the stop which follows is not the alloc's end.
    MarkRestart(AttemptId, RestartCause),
    /// Note for [`Found::tallies`] what the task's attempts before this one came to. Once that would outlast a loss of
    /// power, remove their marks, and all their claims but the first. It needs no answer: a later one does its work
    /// too.
    Tally(AttemptId, Tally),
    Dial {
        run: CheckRun,
        dial: Dial,
        timeout: Duration,
    },
    Script {
        run: CheckRun,
        exec: Exec,
    },
    Inherit(Inherit),
    /// Make what is missing of the network of this task's alloc, for [`Found::networks`] too.
    Wire(Start),
    /// Remove all of the alloc's network. It never comes while an [`Effect::Wire`] of that alloc is unanswered.
    Unwire(AllocId),
    /// Move a running attempt to its [allowed cores](Start::allowed_cores). These keep their order, and only a failure
    /// is answered, with [`Input::ConfineFailed`].
    Confine(Start),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RestartCause {
    /// It does not count against the restart policy.
    Requested,
    /// As `Requested`, but all of the alloc's tasks start again in their order. It can follow an attempt that is done.
    AllTasks,
    Unhealthy,
    /// No attempt follows: a `change_script` with `fail_on_error` has failed.
    Fatal,
}

/// All that a new agent would learn from replaying a task's earlier attempts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tally {
    /// The task's last start.
    pub started: Option<Timestamp>,
    /// When the present interval of its restart policy began, and the failures in it.
    pub opened: Option<Timestamp>,
    pub failures: u32,
}

/// One run of one check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CheckRun {
    pub alloc: AllocId,
    pub(super) number: u64,
}

/// Where a check connects, and what it asks there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dial {
    pub host: Name,
    pub port: u16,
    /// `None` if it is enough to connect.
    pub request: Option<Box<Request>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    Http(HttpProbe),
    Grpc { service: String, tls: Option<Tls> },
}

/// A command to run inside a task's running attempt. Its `${...}` are still to be filled in.
#[derive(Debug, Clone)]
pub struct Exec {
    pub task: Start,
    pub command: String,
    pub args: Vec<String>,
    pub timeout: Duration,
}

/// Bring the files that its slot has kept into the directory of `alloc`, so that they outlast a loss of power. It can be
/// repeated, and it follows every [`Effect::Note`] before it. A copy is given up once the log has a stop for the alloc.
#[derive(Debug, Clone)]
pub struct Inherit {
    pub alloc: AllocId,
    /// The ended allocs of this node that can have the files. `None` when they are to be copied from another node.
    pub directories: Option<Vec<AllocId>>,
    pub tasks: Vec<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Handover {
    Done,
    /// Their node has none.
    NoFiles,
    /// They are not to be waited for any longer, for this reason.
    OutOfReach(Name),
    /// Another try may work.
    Failed(Name),
}

/// One try at running one task. Its number is how often the task has been restarted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub alloc: AllocId,
    pub task: Name,
    pub number: u32,
}

#[derive(Debug, Clone)]
pub struct Start {
    pub attempt: AttemptId,
    order: Arc<Ordered>,
    spec: Spec,
    task: usize,
    node: Arc<NodeInfo>,
}

impl Start {
    pub(super) fn new(
        attempt: AttemptId,
        order: &Arc<Ordered>,
        spec: &Spec,
        task: usize,
        node: &Arc<NodeInfo>,
    ) -> Self {
        Self { attempt, order: Arc::clone(order), spec: spec.clone(), task, node: Arc::clone(node) }
    }

    /// With its metadata as it is now.
    pub fn node(&self) -> &NodeInfo {
        &self.node
    }

    /// For the attempt's label.
    pub fn epoch(&self) -> Epoch {
        self.order.epoch
    }

    pub fn placement(&self) -> &Placement {
        &self.order.placement
    }

    pub fn job(&self) -> &JobVersion {
        &self.spec.job
    }

    pub fn group(&self) -> &Group {
        self.spec.group()
    }

    pub fn task(&self) -> &Task {
        &self.group().tasks[self.task]
    }

    /// The alloc's address on a network of its own.
    pub fn alloc_address(&self) -> Option<Ipv4Addr> {
        self.spec.address
    }

    /// Where on the host a port is.
    pub fn host_address(&self, grant: &PortGrant) -> IpAddr {
        grant.address.unwrap_or(self.node.address)
    }

    /// The port that is listened on behind the host's, which a container's `port_map` can also say.
    pub fn inner_port(&self, grant: &PortGrant) -> u16 {
        let tasks = self.group().tasks.iter();
        let mut users = tasks.filter(|task| self.placement().port(Some(&task.name), &grant.label) == Some(grant));
        let mapped =
            users.find_map(|task| task.driver.config().container_network()?.port_map.get(&grant.label)?.parse().ok());
        mapped.unwrap_or(grant.inner())
    }

    /// The task's part of the cores that its alloc reserves.
    pub fn cores(&self) -> &[u16] {
        let first: usize = self.group().tasks[..self.task].iter().map(|task| usize::from(task.cores)).sum();
        self.placement().cores.get(first..first + usize::from(self.task().cores)).unwrap_or_default()
    }

    /// What the task reserves, with each whole core counted as its part of the node.
    pub fn cpu_mhz(&self) -> u64 {
        self.task().cpu_mhz.saturating_add(self.node.core_mhz().saturating_mul(self.cores().len() as u64))
    }

    /// The cores that it runs on: its own, or else those that no alloc reserves. With none, it may use any.
    pub fn allowed_cores(&self) -> &[u16] {
        if self.task().cores > 0 { self.cores() } else { &self.spec.shared_cores }
    }

    /// Whether the task is done once it exits with 0.
    pub fn runs_to_completion(&self) -> bool {
        runs_to_completion(self.task(), self.job().spec.kind)
    }
}

/// One group of one version of a job, as one alloc runs it.
#[derive(Debug, Clone)]
pub(super) struct Spec {
    pub job: Arc<JobVersion>,
    group: usize,
    pub address: Option<Ipv4Addr>,
    pub shared_cores: CoreSet,
}

impl Spec {
    pub fn find(job: &Arc<JobVersion>, group: &str) -> Option<Self> {
        let group = job.spec.groups.iter().position(|candidate| candidate.name == group)?;
        Some(Self { job: Arc::clone(job), group, address: None, shared_cores: CoreSet::default() })
    }

    pub fn group(&self) -> &Group {
        &self.job.spec.groups[self.group]
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kill {
    /// `None` is the driver's default.
    pub signal: Option<Name>,
    pub timeout: Duration,
}

impl Kill {
    pub fn of(task: &Task) -> Self {
        Self { signal: task.kill_signal.clone(), timeout: task.kill_timeout }
    }
}

/// An attempt, as a driver saw it at some moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attempt {
    pub id: AttemptId,
    /// From its label, if that can be read.
    pub epoch: Option<Epoch>,
    pub standing: Standing,
}

impl Attempt {
    /// An attempt of which there is neither a process nor a record.
    pub fn vanished(id: AttemptId) -> Self {
        Self { id, epoch: None, standing: Standing::Ended(Ending::UNKNOWN) }
    }

    pub fn is_live(&self) -> bool {
        !matches!(self.standing, Standing::Ended(_))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    /// Its driver has slow work to do first, such as a pull. It no longer counts among the starts in flight, and a stop
    /// calls the work off. It need not have a claim, and is then unknown to the next agent.
    Preparing {
        /// What the driver is doing, or nothing. Each new note becomes a task event.
        note: Name,
        until: Timestamp,
    },
    /// It has a process, or is about to have one.
    Live {
        since: Option<Timestamp>,
        /// How an operator finds it.
        handle: Name,
    },
    /// Every process of it is gone.
    Ended(Ending),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ending {
    pub result: Result<Exit, StartFailure>,
    /// Whether it had been told to stop.
    pub stopped: bool,
    pub started: Option<Timestamp>,
    pub at: Option<Timestamp>,
}

impl Ending {
    pub const UNKNOWN: Self = Self { result: Ok(Exit::Unknown), stopped: false, started: None, at: None };
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StartFailure {
    pub(super) reason: Name,
    pub(super) permanent: bool,
}

impl std::fmt::Display for StartFailure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.reason)
    }
}

impl StartFailure {
    /// One that would only repeat, such as a missing command. The task is not restarted.
    pub fn permanent(reason: &str) -> Self {
        Self { permanent: true, ..Self::passing(reason) }
    }

    /// One that may pass, such as a limit that was hit. The restart policy applies.
    pub fn passing(reason: &str) -> Self {
        Self { reason: brief(reason), permanent: false }
    }

    /// Replaces the reason with what `redact` makes of it, to keep secrets out of the log.
    pub fn redacted(self, redact: impl FnOnce(&str) -> String) -> Self {
        Self { reason: brief(&redact(&self.reason)), ..self }
    }
}

/// As much of a reason as may reach the log.
pub fn brief(reason: &str) -> Name {
    reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into()
}

/// Every claim and every process of this node. A survey that is not complete is not handed in.
#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub attempts: Vec<Attempt>,
    pub disk: DiskUse,
}

/// How full the file system under the allocs' directories is.
#[derive(Debug, Clone, Copy, Default)]
pub struct DiskUse {
    pub bytes_percent: u8,
    pub inodes_percent: u8,
    /// 0 when no file can be made, and `None` when it was not measured.
    pub free_mb: Option<u64>,
}

/// What earlier agents left on the node, outside `state`.
#[derive(Debug, Clone, Default)]
pub struct Found {
    pub attempts: Vec<Attempt>,
    pub provenances: BTreeMap<AllocId, Provenance>,
    pub seals: BTreeMap<AllocId, Outcome>,
    pub restarts: BTreeMap<AttemptId, RestartCause>,
    pub tallies: BTreeMap<AttemptId, Tally>,
    pub directories: Vec<AllocId>,
    /// Whole or in part, each with its address if it has one.
    pub networks: BTreeMap<AllocId, Option<Ipv4Addr>>,
}

/// Whether a task can still write to its logs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Open,
    Closed,
    Disabled,
    NoSuchTask,
    /// The core does not run the alloc. Its directory may still be there.
    Unknown {
        may_grow: bool,
    },
}
