//! A node's process table, with the claims and exit records that its keepers write, and its disk. All of it outlives
//! the agent.
//!
//! A task's command says how it behaves:
//!
//! | Command | The task |
//! |---|---|
//! | `ok` | serves until it is signalled, or works for a second and exits with 0 if it is meant to end |
//! | `slow` | does the same, but works for six seconds and ignores signals |
//! | `flaky` | is like `ok`, but half the time exits with 1 within three seconds |
//! | `sick` | is like `ok`, but fails its checks |
//! | `crash` | exits with 1 at once |
//! | `missing` | cannot be started |

mod hooks;

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use orch_model::alloc::Outcome;
use orch_model::job::{Driver, JobKind, Task};
use orch_model::task::Exit;
use orch_model::{AllocId, Epoch, FormatLevel, NodeId, Timestamp};
use orch_node_core::hooks::{DiskOutcome, HookError, HookId, HookKind};
use orch_node_core::{
    Attempt, AttemptEnd, AttemptId, AttemptSpec, AttemptStatus, Input, Kill, Provenance, Recovered, RestartCause,
    RestartCheckpoint, StartFailure,
};

pub use self::hooks::{HookFailure, HookFault, HookStage, HookState};
use super::{Host, Note, Notifier, ProcessEvent, World};

pub struct Machine {
    pub id: NodeId,
    /// The agent's process, whose clock the machine shares.
    pub host: Host,
    /// The newest format level that the agent reads, from its next start on.
    pub level: Cell<FormatLevel>,
    table: RefCell<Table>,
    /// Notified when an entry is added to the table's `notices`.
    notice_added: Notifier,
    /// Notified when a hook's call is cancelled, or what templates read has changed.
    pub hooks_changed: Notifier,
}

/// The machine's processes, and the files that the agent and the keepers have written.
#[derive(Default)]
pub struct Table {
    pub processes: BTreeMap<AttemptId, Process>,
    exits: BTreeMap<AttemptId, (Epoch, AttemptEnd)>,
    pub provenances: BTreeMap<AllocId, Provenance>,
    pub end_marks: BTreeMap<AllocId, Outcome>,
    pub restarts: BTreeMap<AttemptId, RestartCause>,
    restart_checkpoints: BTreeMap<AttemptId, RestartCheckpoint>,
    pub directories: BTreeSet<AllocId>,
    /// What each alloc's directory holds: the ids of the allocs whose tasks have written there.
    pub files: BTreeMap<AllocId, Files>,
    pub hooks: HookState,
    /// The ends of attempts that the agent has yet to be told of.
    notices: VecDeque<Attempt>,
    /// Until when most starts, kills and clean-ups fail, as they do on a host that is out of file descriptors.
    pub starved_until: Duration,
    /// Until when every health check fails.
    pub checks_fail_until: Duration,
    /// When a scheduler last replied to a heartbeat.
    last_heartbeat_reply: Duration,
    /// The longest time between two such replies so far.
    longest_silence: Duration,
}

pub type Files = BTreeSet<AllocId>;

pub struct Process {
    pub epoch: Epoch,
    pub ports: Vec<u16>,
    /// If empty, the process may run on any core.
    pub cores: Vec<u16>,
    since: Timestamp,
    ignores_signals: bool,
    is_sick: bool,
    is_meant_to_end: bool,
    kill_timeout: Duration,
    pub signalled: bool,
}

pub fn is_meant_to_end(kind: JobKind, task: &Task) -> bool {
    task.lifecycle.map_or(kind.runs_to_completion(), |lifecycle| !lifecycle.sidecar)
}

impl Table {
    fn attempt(&self, id: &AttemptId) -> Option<Attempt> {
        let (epoch, status) = match self.processes.get(id) {
            Some(process) => {
                (process.epoch, AttemptStatus::Live { since: Some(process.since), handle: "a process".into() })
            }
            None => self.exits.get(id).map(|(epoch, end)| (*epoch, AttemptStatus::Ended(end.clone())))?,
        };
        Some(Attempt { id: id.clone(), epoch: Some(epoch), status })
    }

    pub fn attempts(&self) -> Vec<Attempt> {
        let claims: BTreeSet<_> = self.processes.keys().chain(self.exits.keys()).collect();
        claims.into_iter().filter_map(|id| self.attempt(id)).collect()
    }
}

impl Machine {
    pub fn new(id: NodeId, host: Host, level: FormatLevel) -> Self {
        Self {
            id,
            host,
            level: Cell::new(level),
            table: RefCell::default(),
            notice_added: Notifier::default(),
            hooks_changed: Notifier::default(),
        }
    }

    pub fn table(&self) -> Ref<'_, Table> {
        self.table.borrow()
    }

    pub fn table_mut(&self) -> RefMut<'_, Table> {
        self.table.borrow_mut()
    }

    /// What an agent finds as it starts. The last agent's notifications and hook calls are gone.
    pub fn recover(&self) -> Recovered {
        let mut table = self.table_mut();
        table.notices.clear();
        table.hooks.calls.clear();
        Recovered {
            attempts: table.attempts(),
            provenances: table.provenances.clone(),
            end_marks: table.end_marks.clone(),
            restarts: table.restarts.clone(),
            restart_checkpoints: table.restart_checkpoints.clone(),
            directories: table.directories.iter().copied().collect(),
            hook_resources: table
                .hooks
                .networks
                .iter()
                .map(|&alloc| (HookId::of_alloc(alloc, HookKind::Network), None))
                .collect(),
        }
    }

    pub async fn next_notice(&self) -> Attempt {
        self.notice_added.until(|| self.table_mut().notices.pop_front()).await
    }

    pub fn start(self: &Rc<Self>, world: &Rc<World>, attempt_spec: &AttemptSpec) -> Input {
        let id = &attempt_spec.attempt;
        let task = attempt_spec.task();
        let since = self.host.now().wall;
        if let Some(claimed) = self.table().attempt(id) {
            return Input::Started(claimed);
        }
        self.table_mut().directories.insert(id.alloc);
        self.table_mut().files.entry(id.alloc).or_default();
        if self.is_out_of_descriptors() {
            self.note(world, id, ProcessEvent::FailedToStart);
            return Input::StartFailed(id.clone(), StartFailure::transient("too many open files"));
        }
        let program = match &task.driver {
            Driver::RawExec(config) if config.command == "slow" || !world.healed.get() => config.command.as_str(),
            _ => "ok",
        };
        if program == "missing" {
            let result = Err(StartFailure::permanent("no such command"));
            self.table_mut().exits.insert(
                id.clone(),
                (attempt_spec.epoch(), AttemptEnd { result, at: Some(since), ..AttemptEnd::UNKNOWN }),
            );
            self.note(world, id, ProcessEvent::FailedToStart);
        } else {
            let process = Process {
                epoch: attempt_spec.epoch(),
                ports: attempt_spec.placement().ports.iter().map(|grant| grant.port).collect(),
                cores: attempt_spec.allowed_cores().to_vec(),
                since,
                ignores_signals: program == "slow",
                is_sick: program == "sick",
                is_meant_to_end: is_meant_to_end(attempt_spec.job().spec.kind, task),
                kill_timeout: task.kill_timeout,
                signalled: false,
            };
            let rng = self.host.rng();
            match program {
                "crash" => self.exit_after(world, id, rng.millis(20), Exit::Code(1)),
                "flaky" if rng.one_in(2) => self.exit_after(world, id, rng.millis(3_000), Exit::Code(1)),
                _ if !process.is_meant_to_end => {}
                _ => self.exit_after(
                    world,
                    id,
                    Duration::from_secs(if program == "slow" { 6 } else { 1 }),
                    Exit::Code(0),
                ),
            }
            self.table_mut().processes.insert(id.clone(), process);
            self.table_mut().files.entry(id.alloc).or_default().insert(id.alloc);
            self.note(world, id, ProcessEvent::Started);
        }
        Input::Started(self.table().attempt(id).expect("it has just been claimed"))
    }

    /// Signals the process. Returns `None` if it is still running, and its end is then reported by
    /// [`Self::next_notice`].
    pub fn stop(self: &Rc<Self>, world: &Rc<World>, id: &AttemptId, kill: Option<Kill>) -> Option<Input> {
        if self.is_out_of_descriptors() {
            return Some(Input::StopFailed(id.clone()));
        }
        let mut table = self.table_mut();
        let Some(process) = table.processes.get_mut(id) else {
            return Some(Input::AttemptChanged(table.attempt(id).unwrap_or_else(|| Attempt::vanished(id.clone()))));
        };
        if !std::mem::replace(&mut process.signalled, true) {
            self.note(world, id, ProcessEvent::Signalled);
            if process.ignores_signals {
                self.exit_after(world, id, kill.map_or(process.kill_timeout, |kill| kill.timeout), Exit::Signal(9));
            } else {
                self.exit_after(world, id, self.host.rng().millis(50), Exit::Signal(2));
            }
        }
        None
    }

    /// Changes the cores that a task may use, and returns whether that worked.
    pub fn set_cores(&self, task: &AttemptSpec) -> bool {
        let works = !self.is_out_of_descriptors();
        if let Some(process) = self.table_mut().processes.get_mut(&task.attempt).filter(|_| works) {
            process.cores = task.allowed_cores().to_vec();
        }
        works
    }

    /// Whether the task `main` of an alloc passes its check.
    pub fn check(&self, world: &World, alloc: AllocId) -> bool {
        let table = self.table();
        let main = table.processes.iter().find(|(id, _)| id.alloc == alloc && id.task == "main");
        let is_failing = |process: &Process| process.is_sick || table.checks_fail_until > world.clock.now();
        let passes = main.is_some_and(|(_, process)| world.healed.get() || !is_failing(process));
        world.journal.add(Note::Checked(alloc, passes));
        passes
    }

    pub fn files_of(&self, alloc: AllocId) -> Option<Files> {
        self.table().files.get(&alloc).cloned()
    }

    /// Moves the files from the first of `directories` that has any.
    pub fn take_over(&self, alloc: AllocId, directories: &[AllocId]) -> Result<DiskOutcome, HookError> {
        if self.files_of(alloc).is_some() {
            return Ok(DiskOutcome::Transferred);
        }
        let Some((from, files)) = directories.iter().find_map(|&id| Some((id, self.files_of(id)?))) else {
            return Ok(DiskOutcome::NoFiles);
        };
        let outcome = self.receive(alloc, files)?;
        self.table_mut().files.remove(&from);
        Ok(outcome)
    }

    pub fn receive(&self, alloc: AllocId, files: Files) -> Result<DiskOutcome, HookError> {
        if self.is_out_of_descriptors() {
            return Err(HookError::transient("too many open files"));
        }
        let mut table = self.table_mut();
        table.directories.insert(alloc);
        table.files.insert(alloc, files);
        Ok(DiskOutcome::Transferred)
    }

    pub fn record_heartbeat_reply(&self) {
        let silence = self.longest_silence();
        let mut table = self.table_mut();
        table.last_heartbeat_reply = self.host.clock().now();
        table.longest_silence = silence;
    }

    /// The longest that the node has gone without a reply from a scheduler.
    pub fn longest_silence(&self) -> Duration {
        let table = self.table();
        table.longest_silence.max(self.host.clock().now() - table.last_heartbeat_reply)
    }

    /// Saves a task's restart count as of the attempt `next`, and deletes the exit records of its earlier attempts,
    /// except for the first.
    pub fn checkpoint_restarts(&self, next: AttemptId, checkpoint: RestartCheckpoint) {
        let mut table = self.table_mut();
        let earlier = table.exits.range(AttemptId { number: 0, ..next.clone() }..next.clone());
        for id in earlier.skip(1).map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            table.exits.remove(&id);
        }
        table.restart_checkpoints.insert(next, checkpoint);
    }

    pub fn clean_up(&self, alloc: AllocId) -> Input {
        if self.is_out_of_descriptors() || self.table().processes.keys().any(|id| id.alloc == alloc) {
            return Input::CleanUpFailed(alloc);
        }
        let mut table = self.table_mut();
        table.exits.retain(|id, _| id.alloc != alloc);
        table.end_marks.remove(&alloc);
        table.provenances.remove(&alloc);
        table.restarts.retain(|attempt, _| attempt.alloc != alloc);
        table.restart_checkpoints.retain(|attempt, _| attempt.alloc != alloc);
        table.directories.remove(&alloc);
        table.files.remove(&alloc);
        table.hooks.complete.retain(|id| id.alloc != alloc);
        Input::CleanedUp(alloc)
    }

    /// Ends a process. With [`Exit::Unknown`] its keeper dies too, and leaves neither an exit record nor a
    /// notification.
    pub fn exit(&self, world: &World, id: &AttemptId, exit: Exit) {
        let mut table = self.table_mut();
        let Some(process) = table.processes.remove(id) else { return };
        let (has_keeper, started) = (exit != Exit::Unknown, Some(process.since));
        let at = has_keeper.then(|| self.host.now().wall);
        let end = AttemptEnd { result: Ok(exit), stopped: has_keeper && process.signalled, started, at };
        table.exits.insert(id.clone(), (process.epoch, end));
        let notice = table.attempt(id).filter(|_| has_keeper);
        table.notices.extend(notice);
        self.notice_added.notify();
        let finished = exit == Exit::Code(0) && process.is_meant_to_end && !process.signalled;
        self.note(world, id, ProcessEvent::Exited { exit, finished });
    }

    /// Starts a process with this node's label, of an alloc that the log has never heard of.
    pub fn plant_stray(&self, world: &World, epoch: Epoch) {
        let id = AttemptId { alloc: AllocId::random(&mut self.host.rng().entropy()), task: "stray".into(), number: 0 };
        let process = Process {
            epoch,
            ports: Vec::new(),
            cores: Vec::new(),
            since: self.host.now().wall,
            ignores_signals: false,
            is_sick: false,
            is_meant_to_end: false,
            kill_timeout: Duration::ZERO,
            signalled: false,
        };
        self.table_mut().processes.insert(id.clone(), process);
        self.note(world, &id, ProcessEvent::Appeared { foreign: epoch != world.stream.epoch() });
    }

    fn exit_after(self: &Rc<Self>, world: &Rc<World>, id: &AttemptId, wait: Duration, exit: Exit) {
        let (machine, shared, id) = (Rc::clone(self), Rc::clone(world), id.clone());
        world.spawn(None, async move {
            shared.clock.sleep(wait).await;
            machine.exit(&shared, &id, exit);
        });
    }

    fn is_out_of_descriptors(&self) -> bool {
        self.table().starved_until > self.host.clock().now() && !self.host.rng().one_in(4)
    }

    pub fn note(&self, world: &World, id: &AttemptId, process_event: ProcessEvent) {
        world.journal.add(Note::Process(self.id, id.clone(), process_event));
    }
}
