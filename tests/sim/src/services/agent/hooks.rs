//! Does the work of hooks on a simulated machine, and lets a [`HookFault`](crate::world::HookFault) break it.
//!
//! A *call* is one preparation or teardown of one hook. Each call asserts what the core promises: a hook has one call
//! at a time, hooks are prepared in order and torn down in reverse order, and none is torn down while a process that
//! uses it still runs.

use std::rc::Rc;

use orch_model::AllocId;
use orch_model::job::{NetworkMode, OnChange};
use orch_model::task::TaskWait;
use orch_node_core::hooks::{DiskOutcome, HookAction, HookError, HookEvent, HookId, HookKind, HookOutput, PrepareArgs};
use orch_node_core::{AttemptSpec, Input};

use super::Agent;
use crate::services::RETRY_PAUSE;
use crate::world::{HookFailure, HookStage, Note, Point, ProcessEvent};

/// The longest that a copy from another node takes, in milliseconds.
const LONGEST_COPY: usize = 4_000;
/// The longest that any other call takes when nothing is wrong, in milliseconds.
const LONGEST_CALL: usize = 300;

impl Agent {
    /// Registers or cancels a call. That must happen in the order of the core's effects, so it is done without delay.
    /// Returns whether there is work left for [`Self::run_hook`].
    pub(super) fn begin_hook(&self, id: &HookId, action: &HookAction) -> bool {
        let calls = &mut self.machine.table_mut().hooks.calls;
        match action {
            HookAction::Prepare { .. } | HookAction::TearDown => {
                assert!(calls.insert(id.clone(), false).is_none(), "P3: {} has two calls in flight", describe(id));
                true
            }
            HookAction::Cancel => {
                // The call may have ended, with its last event still on the way to the core.
                calls.entry(id.clone()).and_modify(|is_cancelled| *is_cancelled = true);
                self.machine.hooks_changed.notify();
                false
            }
            HookAction::Update(_) => unreachable!("no simulated template sends a signal or runs a script"),
        }
    }

    /// Runs a call, and returns its last event.
    pub(super) async fn run_hook(self: &Rc<Self>, id: HookId, action: HookAction) -> Input {
        let event = match action {
            HookAction::Prepare { task, args } => {
                let result = self.prepare(&id, &task, args).await;
                if result.is_err() && id.task.is_some() && !self.is_cancelled(&id) && !self.has_process(&id) {
                    self.machine.note(&self.world, &task.attempt, ProcessEvent::FailedToStart);
                }
                HookEvent::Prepared(result)
            }
            _ => HookEvent::TornDown(self.tear_down_network(&id).await),
        };
        self.machine.table_mut().hooks.calls.remove(&id);
        Input::Hook(id, event)
    }

    async fn prepare(
        self: &Rc<Self>,
        id: &HookId,
        task: &AttemptSpec,
        args: PrepareArgs,
    ) -> Result<Option<HookOutput>, HookError> {
        self.assert_earlier_hooks_are_complete(id, task);
        let wait = match id.kind {
            HookKind::Disk => {
                self.apply_fault(id, HookStage::Prepare).await?;
                return Ok(Some(HookOutput::Disk(self.transfer_disk(id.alloc, args).await?)));
            }
            HookKind::Ports => unreachable!("the ports hook makes no calls"),
            HookKind::Network => {
                self.machine.table_mut().hooks.networks.insert(id.alloc);
                None
            }
            HookKind::Artifact => Some(TaskWait::Artifact("a server".into())),
            HookKind::Template => Some(TaskWait::Template("a key".into())),
        };
        if let Some(wait) = wait {
            self.handle(Input::Hook(id.clone(), HookEvent::Waiting(wait)));
        }
        self.take_time().await;
        self.apply_fault(id, HookStage::Prepare).await?;
        if self.machine.table_mut().hooks.complete.insert(id.clone()) {
            self.remark(id, "is prepared");
        }
        if id.kind == HookKind::Template {
            self.watch_templates(id, &task.task().templates[0].on_change).await?;
        }
        Ok(None)
    }

    /// Reports each change until the call is cancelled. A fault can break the call at a change too.
    async fn watch_templates(self: &Rc<Self>, id: &HookId, on_change: &OnChange) -> Result<(), HookError> {
        let changes = || self.machine.table().hooks.template_changes;
        self.handle(Input::Hook(id.clone(), HookEvent::Ready));
        loop {
            let seen = changes();
            self.machine.hooks_changed.until(|| (self.is_cancelled(id) || changes() != seen).then_some(())).await;
            self.take_time().await;
            if self.is_cancelled(id) {
                return Ok(());
            }
            self.apply_fault(id, HookStage::Prepare).await?;
            self.handle(Input::Hook(id.clone(), HookEvent::Output(HookOutput::Changed(vec![on_change.clone()]))));
        }
    }

    async fn tear_down_network(&self, id: &HookId) -> Result<(), HookError> {
        assert!(!self.has_process(id), "P3: {} is torn down under a running process", describe(id));
        let is_last = self.machine.table().hooks.calls.keys().all(|other| other.alloc != id.alloc || other == id);
        assert!(is_last, "P3: {} is torn down before the hooks that came after it", describe(id));
        self.machine.table_mut().hooks.complete.remove(id);
        self.take_time().await;
        self.apply_fault(id, HookStage::TearDown).await?;
        self.machine.table_mut().hooks.networks.remove(&id.alloc);
        self.remark(id, "is torn down");
        Ok(())
    }

    async fn transfer_disk(&self, alloc: AllocId, args: PrepareArgs) -> Result<DiskOutcome, HookError> {
        match args {
            PrepareArgs::LocalDisk(directories) => self.machine.take_over(alloc, &directories),
            _ if self.machine.files_of(alloc).is_some() => Ok(DiskOutcome::Transferred),
            _ => {
                self.host.sleep(self.host.rng().millis(LONGEST_COPY)).await;
                self.copy_disk(alloc).await
            }
        }
    }

    /// Copies the files from another node, by the rules with which an api service relays them.
    async fn copy_disk(&self, alloc: AllocId) -> Result<DiskOutcome, HookError> {
        let no_reply = || HookError::transient("there is no answer");
        let api = self.api().ok_or_else(no_reply)?;
        let caught_up = self.host.clock().timeout(RETRY_PAUSE, api.replica.catch_up()).await;
        caught_up.and_then(Result::ok).ok_or_else(no_reply)?;
        let cluster = &api.replica.view().cluster;
        let row = cluster.alloc(alloc).filter(|row| row.is_live() && row.stop.is_none());
        let previous = row.and_then(|row| row.placement.disk_source()).ok_or_else(no_reply)?.holder;
        let mut agents = self.agents.running().into_iter();
        let Some(source) = agents.find(|agent| agent.machine.id == previous.node && agent.host.is_reachable()) else {
            let reason = cluster.disk_unavailable_reason(previous.node).ok_or_else(no_reply)?;
            return Ok(DiskOutcome::OutOfReach(reason.into()));
        };
        let directories = source.core.borrow_mut().idle_directories(previous.alloc, source.host.now());
        match directories.ok_or_else(no_reply)?.into_iter().find_map(|directory| source.machine.files_of(directory)) {
            Some(files) => self.machine.receive(alloc, files),
            None => Ok(DiskOutcome::NoFiles),
        }
    }

    /// Fails or holds up the call if the machine's fault applies to it.
    async fn apply_fault(&self, id: &HookId, stage: HookStage) -> Result<(), HookError> {
        let Some(fault) = self.machine.table().hooks.fault else { return Ok(()) };
        let is_active = || fault.until > self.host.clock().now() && !self.world.healed.get();
        if !is_active()
            || fault.kind.is_some_and(|kind| kind != id.kind)
            || fault.stage.is_some_and(|only| only != stage)
        {
            return Ok(());
        }
        let failures = [HookFailure::Transient, HookFailure::Transient, HookFailure::Hang, HookFailure::Permanent];
        match fault.failure.unwrap_or_else(|| self.host.rng().of(&failures)) {
            // As in the agent, every error of a disk transfer is transient.
            HookFailure::Permanent if id.kind != HookKind::Disk => {
                self.remark(id, "fails for good");
                Err(HookError::permanent("a fault that would only repeat"))
            }
            HookFailure::Transient | HookFailure::Permanent => {
                self.remark(id, "fails");
                Err(HookError::transient("a fault"))
            }
            HookFailure::Hang => {
                self.remark(id, "hangs");
                while is_active() {
                    if self.is_cancelled(id) {
                        return Err(HookError::transient("it was cancelled"));
                    }
                    self.host.sleep(RETRY_PAUSE).await;
                }
                Ok(())
            }
        }
    }

    /// Lets time pass in the middle of a call, where a crash can cut it off.
    async fn take_time(&self) {
        self.host.sleep(self.host.rng().millis(LONGEST_CALL)).await;
        self.host.reach_point(Point::Effect).await;
    }

    fn assert_earlier_hooks_are_complete(&self, id: &HookId, task: &AttemptSpec) {
        let complete = &self.machine.table().hooks.complete;
        let lacks_network = id.task.is_some()
            && task.group().network.mode != NetworkMode::Host
            && !complete.contains(&HookId::of_alloc(id.alloc, HookKind::Network));
        let lacks_artifacts = id.kind == HookKind::Template
            && !task.task().artifacts.is_empty()
            && !complete.contains(&HookId { kind: HookKind::Artifact, ..id.clone() });
        assert!(!lacks_network && !lacks_artifacts, "{} is prepared before the hooks that come first", describe(id));
    }

    fn is_cancelled(&self, id: &HookId) -> bool {
        self.machine.table().hooks.calls.get(id) == Some(&true)
    }

    /// Whether the hook's task, or any task of its alloc if it has none, has a process.
    fn has_process(&self, id: &HookId) -> bool {
        let table = self.machine.table();
        table
            .processes
            .keys()
            .any(|attempt| attempt.alloc == id.alloc && id.task.as_ref().is_none_or(|task| *task == attempt.task))
    }

    fn remark(&self, id: &HookId, what: &str) {
        self.world.journal.add(Note::Remark(format!("{}: {} {what}", self.host.name(), describe(id))));
    }
}

fn describe(id: &HookId) -> String {
    let kind = format!("{:?}", id.kind).to_lowercase();
    match &id.task {
        Some(task) => format!("the {kind} hook of {}/{task}", id.alloc.short()),
        None => format!("the {kind} hook of {}", id.alloc.short()),
    }
}
