//! Taking over the files that the alloc's slot has kept. Its tasks wait for as long as those can be had.
//!
//! They start only once the log says what became of the files. So whatever a task writes, the log knows where it is.

use orch_model::Event;
use orch_model::disk::DiskSource;
use orch_model::job::DiskPolicy;

use super::*;
use crate::io::{Handover, Inherit};

const RETRY_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
pub(super) struct Inheritance {
    source: DiskSource,
    stage: Stage,
    /// Why the last try failed.
    setback: Option<Name>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Stage {
    /// For the holder to end, or for the steady time of the next try.
    Waiting(Option<Duration>),
    Fetching,
    /// With why it goes without the files, if it does.
    Unreported {
        left: Option<Name>,
        is_news: bool,
    },
}

impl Alloc {
    pub(super) fn expect_inheritance(&mut self, now: Now) {
        let (placement, policy) = (&self.order.placement, self.disk_policy());
        let is_open = policy != DiskPolicy::Scratch && !self.has_trace() && self.closing.is_none();
        let Some(source) = placement.disk_source().filter(|_| is_open && !self.order.disk_settled) else { return };
        let reason = match policy {
            _ if source.in_use => Some("a canary runs beside the copy that uses them"),
            DiskPolicy::Sticky if source.holder.node != placement.node => {
                Some("they are on another node, and its ephemeral_disk has sticky without migrate")
            }
            _ => None,
        };
        self.inheritance = Some(Box::new(Inheritance { source, stage: Stage::Waiting(None), setback: None }));
        reason.into_iter().for_each(|reason| self.inherited(Handover::OutOfReach(reason.into()), now));
    }

    fn disk_policy(&self) -> DiskPolicy {
        self.spec.as_ref().map(|spec| spec.group().disk_policy).unwrap_or_default()
    }

    /// The alloc on this node whose files it waits for.
    pub fn local_holder(&self) -> Option<AllocId> {
        let waiting = self.inheritance.as_ref().filter(|it| matches!(it.stage, Stage::Waiting(_)))?;
        Some(waiting.source.holder).filter(|holder| holder.node == self.order.placement.node).map(|it| it.alloc)
    }

    /// For a holder on this node, `directories` are where its files can be, once nothing runs there.
    pub fn await_files(&mut self, directories: Option<Vec<AllocId>>, turn: &mut Turn) -> Hold {
        let (alloc, is_local) = (self.id(), self.local_holder().is_some());
        self.inheritance.take_if(|it| self.closing.is_some() && matches!(it.stage, Stage::Waiting(_)));
        let (waiting, group) = (self.inheritance.as_mut()?, self.spec.as_ref()?.group());
        if waiting.stage == Stage::Waiting(None) && (directories.is_some() || !is_local) {
            waiting.stage = Stage::Fetching;
            let tasks = group.tasks.iter().map(|task| task.name.clone()).collect();
            turn.effects.push(Effect::Inherit(Inherit { alloc, directories, tasks }));
        }
        Some((TaskWait::Disk(waiting.source.holder.alloc), None))
    }

    pub fn inherited(&mut self, handover: Handover, now: Now) {
        let Some(mut waiting) = self.inheritance.take() else { return };
        let left = match handover {
            Handover::Done => None,
            // The files are still where they were, and the log goes on saying so.
            _ if self.closing.is_some() => return,
            Handover::Failed(reason) => {
                if waiting.setback.replace(reason.clone()).as_ref() != Some(&reason) {
                    let message = format!("Its files could not be fetched, which is tried again: {reason}").into();
                    self.tell_tasks(&TaskEventKind::Driver { message }, now);
                }
                waiting.stage = Stage::Waiting(Some(later(now, RETRY_PAUSE)));
                return self.inheritance = Some(waiting);
            }
            Handover::OutOfReach(reason) => Some(format!("{reason}; they lie in {}", waiting.source.location()).into()),
            Handover::NoFiles => Some(format!("there are none in {}", waiting.source.location()).into()),
        };
        if let Some(reason) = Option::<Name>::clone(&left) {
            self.tell_tasks(&TaskEventKind::DiskLost { reason }, now);
        }
        // A log that did not name the files cannot be told of them either.
        waiting.stage = Stage::Unreported { left, is_news: true };
        self.inheritance = Some(waiting).filter(|_| self.order.placement.disk.is_some());
    }

    /// Whether the log is now owed [`Self::disk_report`].
    pub fn take_disk_news(&mut self) -> bool {
        let Some(Stage::Unreported { is_news, .. }) = self.inheritance.as_mut().map(|it| &mut it.stage) else {
            return false;
        };
        std::mem::take(is_news)
    }

    pub fn disk_report(&self) -> Option<Event> {
        let Inheritance { source, stage: Stage::Unreported { left, .. }, .. } = self.inheritance.as_deref()? else {
            return None;
        };
        let (alloc, job) = (self.id(), self.order.placement.job.clone());
        Some(Event::AllocDiskSettled { alloc, job, source: source.clone(), left: left.clone() })
    }

    /// Returns the holder on this node whose files it has taken, if there is one.
    pub fn disk_reported(&mut self) -> Option<AllocId> {
        let Inheritance { source, stage, .. } = *self.inheritance.take()?;
        let has_taken = matches!(stage, Stage::Unreported { left: None, .. });
        (has_taken && source.holder.node == self.order.placement.node).then_some(source.holder.alloc)
    }

    /// Files may be on the move while this holds, so the alloc does not end.
    pub(super) fn is_fetching(&self) -> bool {
        self.inheritance.as_ref().is_some_and(|it| it.stage == Stage::Fetching)
    }

    pub fn end_disk_pause(&mut self, now: Now) {
        if let Some(Stage::Waiting(retry)) = self.inheritance.as_mut().map(|it| &mut it.stage) {
            retry.take_if(|due| *due <= now.steady);
        }
    }

    pub(super) fn disk_deadline(&self) -> Option<Duration> {
        if let Stage::Waiting(retry) = self.inheritance.as_ref()?.stage { retry } else { None }
    }
}
