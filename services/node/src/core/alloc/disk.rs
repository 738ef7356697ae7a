//! Taking over the files of the alloc that this one replaces. It is best effort: the wait always ends in a start.

use orch_events::job::DiskPolicy;

use super::*;
use crate::core::io::Inherit;

/// How long the previous alloc has to end, and its files to arrive.
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(Debug, Clone)]
pub(super) struct Inheritance {
    previous: AllocId,
    is_local: bool,
    until: Timestamp,
    /// `None` once it has been asked for, and then the answer ends the wait.
    due: Option<Duration>,
}

impl Alloc {
    pub(super) fn expect_inheritance(&mut self, now: Now) {
        let (placement, policy) = (&self.order.placement, self.disk_policy());
        let Some(succession) = placement.replaces.as_ref().filter(|_| !self.has_trace()) else { return };
        let is_local = succession.node == placement.node;
        if policy == DiskPolicy::Migrate || policy == DiskPolicy::Sticky && is_local {
            let (previous, until, due) = (succession.previous, now.wall + PATIENCE, Some(later(now, PATIENCE)));
            self.inheritance = Some(Box::new(Inheritance { previous, is_local, until, due }));
        }
    }

    fn disk_policy(&self) -> DiskPolicy {
        self.spec.as_ref().map(|spec| spec.group().disk_policy).unwrap_or_default()
    }

    /// Whether a replacement may come for its files.
    pub fn leaves_files(&self) -> bool {
        self.disk_policy() != DiskPolicy::Scratch
    }

    /// The alloc whose files it still waits for.
    pub fn testator(&self) -> Option<AllocId> {
        self.inheritance.as_ref().map(|it| it.previous)
    }

    /// `is_gone` says that no process of the previous alloc is left on this node.
    pub fn await_files(&mut self, is_gone: bool, turn: &mut Turn) -> Hold {
        let (alloc, now) = (self.id(), turn.now);
        self.inheritance.take_if(|_| self.closing.is_some());
        let (waiting, group) = (self.inheritance.as_mut()?, self.spec.as_ref()?.group());
        let hold = Some((TaskWait::Disk(waiting.previous), Some(waiting.until)));
        match waiting.due {
            Some(due) if due <= now.steady => {
                self.inherited(Err("it did not end in time".into()), now);
                return None;
            }
            Some(due) if is_gone => {
                waiting.due = None;
                turn.effects.push(Effect::Inherit(Inherit {
                    alloc,
                    previous: waiting.previous,
                    is_local: waiting.is_local,
                    tasks: group.tasks.iter().map(|task| task.name.clone()).collect(),
                    max_bytes: group.disk_mb.saturating_mul(1 << 20),
                    patience: due - now.steady,
                }));
            }
            _ => {}
        }
        hold
    }

    pub fn inherited(&mut self, result: Result<(), Name>, now: Now) {
        if let (Some(_), Err(reason)) = (self.inheritance.take(), result) {
            self.tell_tasks(&Happening::DiskLost { reason }, now);
        }
    }
}
