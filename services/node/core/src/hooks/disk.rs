//! Gives an alloc with a sticky or migrating `ephemeral_disk` the files of the previous alloc.
//!
//! Tasks start only once the log says what became of the files. So whatever a task writes, the log knows where it is.

use orch_model::disk::DiskSource;
use orch_model::job::DiskPolicy;
use orch_model::task::{TaskEventKind, TaskWait};
use orch_model::{AllocId, Event, Name};

use super::hook::{Definition, Failure, Hook, Policy, Prepare};
use super::{HookContext, HookError, HookKind, HookOutput, NodeResources, PrepareArgs};
use crate::task::Wait;

/// The policy has no limits: tasks wait for as long as the transfer may still succeed, so that none silently starts on
/// an empty disk. A transfer is never cancelled, because the log has to record where files have moved.
pub(super) const HOOK: Definition = Definition { kind: HookKind::Disk, policy: Policy::UNLIMITED, create };

/// What became of the previous alloc's files.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DiskOutcome {
    /// They are in the new alloc's directory, and would survive a loss of power.
    Transferred,
    /// The previous alloc's node has none.
    NoFiles,
    /// They cannot be fetched, for this reason, so the alloc starts without them.
    OutOfReach(Name),
}

#[derive(Debug)]
struct DiskHook {
    /// The previous alloc, which holds the files, and its node.
    source: DiskSource,
    /// The previous alloc, if it ran on this node.
    local_previous: Option<AllocId>,
    outcome: Option<DiskOutcome>,
    last_error: Option<HookError>,
}

fn create(cx: &mut HookContext, _: &mut NodeResources) -> Option<Box<dyn Hook>> {
    let order = cx.order();
    let policy = cx.group()?.disk_policy;
    if policy == DiskPolicy::Scratch || order.disk_settled || cx.has_claims() || cx.is_shutting_down() {
        return None;
    }
    let source = order.placement.disk_source()?;
    let is_local = source.holder.node == order.placement.node;
    let out_of_reach = match policy {
        _ if source.in_use => Some("a canary runs beside the copy that uses them"),
        DiskPolicy::Sticky if !is_local => {
            Some("they are on another node, and its ephemeral_disk has sticky without migrate")
        }
        _ => None,
    };
    Some(Box::new(DiskHook {
        local_previous: is_local.then_some(source.holder.alloc),
        outcome: out_of_reach.map(|reason| DiskOutcome::OutOfReach(reason.into())),
        last_error: None,
        source,
    }))
}

impl Hook for DiskHook {
    fn wait_reason(&self) -> TaskWait {
        TaskWait::Disk(self.source.holder.alloc)
    }

    fn prepare(&mut self, cx: &mut HookContext, node: &mut NodeResources) -> Prepare {
        if self.outcome.is_some() {
            return Prepare::Done;
        }
        let Some(previous) = self.local_previous else { return Prepare::Call(PrepareArgs::None) };
        let alloc = cx.order().placement.alloc;
        match node.idle_directories(previous, Some(alloc), cx.now()) {
            Some(directories) => Prepare::Call(PrepareArgs::LocalDisk(directories)),
            None => {
                node.disks.add_waiter(alloc);
                Prepare::Blocked(Wait { reason: self.wait_reason(), until: None })
            }
        }
    }

    fn output(&mut self, output: HookOutput, _: &mut HookContext) {
        if let HookOutput::Disk(outcome) = output {
            self.outcome = Some(outcome);
        }
    }

    fn prepared(&mut self, cx: &mut HookContext) {
        let location = self.source.location();
        // Why the alloc goes without the files, if it does.
        let left: Option<Name> = match &self.outcome {
            Some(DiskOutcome::Transferred) => None,
            // An alloc that is shutting down reports nothing, so the log still names the previous alloc as the holder
            // of the files.
            _ if cx.is_shutting_down() => return,
            Some(DiskOutcome::OutOfReach(reason)) => Some(format!("{reason}; they lie in {location}").into()),
            Some(DiskOutcome::NoFiles) | None => Some(format!("there are none in {location}").into()),
        };
        if let Some(reason) = left.clone() {
            cx.emit(&TaskEventKind::DiskLost { reason });
        }
        // An older scheduler leaves `disk` out of the placement, and its log has no `AllocDiskSettled` event.
        let placement = &cx.order().placement;
        if placement.disk.is_some() {
            let (alloc, job) = (placement.alloc, placement.job.clone());
            cx.log(HookKind::Disk, Event::AllocDiskSettled { alloc, job, source: self.source.clone(), left });
        }
    }

    fn prepare_failed(&mut self, failure: &Failure, cx: &mut HookContext) {
        let is_new = self.last_error.replace(failure.error.clone()).as_ref() != Some(failure.error);
        if is_new && !cx.is_shutting_down() {
            let message = format!("Its files could not be fetched, which is tried again: {}", failure.error).into();
            cx.emit(&TaskEventKind::Driver { message });
        }
    }

    fn logged(&mut self, cx: &mut HookContext, node: &mut NodeResources) {
        if let (Some(previous), Some(DiskOutcome::Transferred)) = (self.local_previous, &self.outcome) {
            node.release_directories(previous, cx.order().placement.alloc, cx.now());
        }
    }

    /// Keeps the directory GC away from the files for as long as the alloc wants them.
    fn update(&mut self, cx: &mut HookContext, node: &mut NodeResources) {
        if let Some(previous) = self.local_previous
            && self.outcome.is_none()
            && !cx.is_shutting_down()
        {
            node.keep_directories(previous, Some(cx.order().placement.alloc), cx.now());
        }
    }
}
