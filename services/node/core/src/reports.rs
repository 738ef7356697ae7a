//! What the node appends to the log. The core notes only *that* something is unreported, and builds the event when the
//! log is ready for it. So an unreachable log costs no memory, and changes that follow each other become one event.

use std::collections::VecDeque;
use std::sync::Arc;

use orch_model::alloc::Order;
use orch_model::draft::{MAX_RECORD_BYTES, Proposal};
use orch_model::live::Confirmation;
use orch_model::node::{Differences, Workload};
use orch_model::record::{Role, encoded_len};
use orch_model::service::MAX_SERVICES_BYTES;
use orch_model::task::TaskReport;
use orch_model::{AllocId, Event, Index, Now, Subject};

use crate::Core;
use crate::advance::Teardown;
use crate::alloc::Alloc;
use crate::clock::Skew;
use crate::health::HealthVerdict;

/// No further alloc is added to a report once it has this many bytes. The last alloc's events may go past this size, so
/// the other half of [`MAX_RECORD_BYTES`] is left for them.
const RECORD_TARGET: usize = MAX_RECORD_BYTES / 2 - 4096;

/// What the log has yet to hear about one alloc.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Unreported {
    /// The acknowledgements of the orders to place, update and stop the alloc.
    pub place: bool,
    pub update: bool,
    pub stop: bool,
    pub hook_events: bool,
    pub verdict: bool,
    pub services: bool,
    pub state: bool,
}

impl Unreported {
    fn union(self, other: Self) -> Self {
        Self {
            place: self.place || other.place,
            update: self.update || other.update,
            stop: self.stop || other.stop,
            hook_events: self.hook_events || other.hook_events,
            verdict: self.verdict || other.verdict,
            services: self.services || other.services,
            state: self.state || other.state,
        }
    }
}

/// What is waiting to be reported, and the report that is being appended.
#[derive(Debug, Clone, Default)]
pub(crate) struct Outbox {
    /// Each alloc with something unreported, once.
    queue: VecDeque<AllocId>,
    in_flight: Option<InFlight>,
    /// The inventory differences that were last reported. `None` if the log may hold others, as after a failed append
    /// or a registration that listed processes.
    logged_differences: Option<Differences>,
    /// Whether the inventory differences may have changed since they were last computed.
    must_recheck: bool,
    /// The index of the last report that was appended.
    reported: Index,
}

#[derive(Debug, Clone)]
enum InFlight {
    Registration,
    Inventory,
    Allocs(Vec<SentAlloc>),
}

/// What a report in flight says about one alloc.
#[derive(Debug, Clone)]
struct SentAlloc {
    id: AllocId,
    contents: Unreported,
    /// How many of the alloc's hook events are in the report.
    hook_events: usize,
    has_ended: bool,
}

impl Outbox {
    /// Notes that the inventory differences may have changed.
    pub fn recheck_inventory(&mut self) {
        self.must_recheck = true;
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_none()
    }
}

impl Core {
    pub(crate) fn mark_unreported(&mut self, id: AllocId, unreported: Unreported) {
        let Some(tracked) = self.allocs.get_mut(&id).filter(|_| unreported != Unreported::default()) else { return };
        if tracked.unreported == Unreported::default() {
            self.outbox.queue.push_back(id);
        }
        tracked.unreported = tracked.unreported.union(unreported);
    }

    /// The next record to append, if one is due and none is in flight. Call this after each input, or after several.
    /// Date the record by [`Self::record_time`], and reply with [`Input::Appended`](crate::Input::Appended) or
    /// [`Input::AppendFailed`](crate::Input::AppendFailed).
    pub fn next_report(&mut self, now: Now) -> Option<Proposal> {
        if self.epoch.is_none() || self.outbox.in_flight.is_some() || self.pacer.paused_until().is_some() {
            return None;
        }
        let (in_flight, cause, events) = if self.session.is_unsent() {
            (InFlight::Registration, None, vec![self.registration()])
        } else if let Some(event) = self.changed_inventory() {
            (InFlight::Inventory, None, vec![event])
        } else if !self.clock.is_known() && self.first_sync_deadline.is_some() {
            // Alloc reports carry times. So they wait until the agent has learned the scheduler's clock, or has stopped
            // waiting for its first sync.
            return None;
        } else {
            self.alloc_reports(self.clock.skew(now))?
        };
        self.outbox.in_flight = Some(in_flight);
        self.pacer.sent();
        let actor = Role::Node.named(self.settings.info.name.clone());
        Some(Proposal { subject: Subject::Report(self.settings.node), actor, sender: None, cause, events })
    }

    fn registration(&mut self) -> Event {
        self.session.sending();
        let running = self.allocs.values().flat_map(|tracked| tracked.alloc.workloads());
        let inventory = as_many_as_fit(self.untracked.unexplained().chain(running));
        self.outbox.logged_differences = inventory.is_empty().then(Differences::default);
        let (node, info) = (self.settings.node, Arc::clone(&self.settings.info));
        let registration = self.session.registration;
        Event::NodeRegistered {
            node,
            registration,
            info,
            inventory,
            rewound: self.rewind_registration == Some(registration),
        }
    }

    /// Makes the first registration say that the log no longer holds the position that the node had read to. The
    /// control plane cannot tell that if its own data was rewound with the log.
    pub fn mark_log_rewound(&mut self) {
        self.rewind_registration = Some(self.session.registration);
    }

    /// The `InventoryChanged` event, if the differences between what runs and what was ordered have changed. There is
    /// none before a sync, because only a sync says what should run.
    fn changed_inventory(&mut self) -> Option<Event> {
        if !self.session.is_synced() || !std::mem::take(&mut self.outbox.must_recheck) {
            return None;
        }
        // An alloc's id is reckoned at 32 bytes.
        let missing = self.missing.iter().copied().take(RECORD_TARGET / 32).collect();
        let unlisted =
            self.unlisted.keys().filter_map(|id| self.allocs.get(id)).flat_map(|tracked| tracked.alloc.workloads());
        let differences =
            Differences { unexplained: as_many_as_fit(self.untracked.unexplained().chain(unlisted)), missing };
        let changed = self.outbox.logged_differences.replace(differences.clone()).as_ref() != Some(&differences);
        changed.then_some(Event::InventoryChanged { node: self.settings.node, differences })
    }

    /// Returns the report's contents, its cause (the index of the latest order for any of its allocs), and its events.
    fn alloc_reports(&mut self, skew: Skew) -> Option<(InFlight, Option<Index>, Vec<Event>)> {
        let mut sent = Vec::new();
        let mut events = Vec::new();
        let mut cause = None;
        let mut bytes = 0;
        while bytes < RECORD_TARGET
            && let Some(id) = self.outbox.queue.pop_front()
        {
            let Some(tracked) = self.allocs.get_mut(&id) else { continue };
            let contents = std::mem::take(&mut tracked.unreported);
            let alloc = &tracked.alloc;
            let before = events.len();
            let hook_events = if contents.hook_events { alloc.hook_events() } else { &[] };
            events.extend(ack_events(alloc, contents));
            events.extend(hook_events.iter().map(|(_, event)| event.clone()));
            if contents.services {
                events.push(services_event(alloc));
            }
            if contents.verdict {
                events.extend(verdict_event(alloc));
            }
            bytes += events[before..].iter().map(encoded_len).sum::<usize>();

            // Once its tasks have ended, an alloc's end usually follows in a moment, and is all that is worth
            // reporting.
            let is_about_to_end =
                matches!(tracked.teardown, Teardown::DueBy(_)) && !self.shared.hook_calls.is_teardown_stalled(id);
            if contents.state && !is_about_to_end {
                let (event, size) = state_event(alloc, skew);
                bytes += size;
                events.push(event);
                tracked.report_at = None;
            }
            if events.len() > before {
                cause = cause.max(Some(alloc.order.modified));
                let has_ended = contents.state && alloc.ended().is_some();
                sent.push(SentAlloc { id, contents, hook_events: hook_events.len(), has_ended });
            }
        }
        (!events.is_empty()).then_some((InFlight::Allocs(sent), cause, events))
    }

    /// The reply to a scheduler that asks whether the log is up to date on this node. `None` until the node is synced.
    pub fn confirmation(&self) -> Option<Confirmation> {
        let sent = if let Some(InFlight::Allocs(sent)) = &self.outbox.in_flight { &sent[..] } else { &[] };
        let changed = self
            .allocs
            .iter()
            .filter(|(_, tracked)| tracked.unreported != Unreported::default() || tracked.report_at.is_some());
        let except = changed.map(|(&id, _)| id).chain(sent.iter().map(|sent| sent.id)).collect();
        self.is_synced().then_some(Confirmation { reported: self.outbox.reported, except })
    }

    pub(crate) fn appended(&mut self, index: Index, now: Now) {
        self.outbox.reported = index;
        self.pacer.appended(index, now.steady, &mut self.shared.entropy);
        match self.outbox.in_flight.take() {
            Some(InFlight::Registration) => self.session.appended(now, &mut self.shared.entropy),
            Some(InFlight::Allocs(sent)) => {
                for alloc in sent {
                    self.alloc_reported(&alloc, index, now);
                }
            }
            Some(InFlight::Inventory) | None => {}
        }
    }

    fn alloc_reported(&mut self, sent: &SentAlloc, index: Index, now: Now) {
        let id = sent.id;
        if sent.hook_events > 0
            && let Some(mut tracked) = self.allocs.remove(&id)
        {
            let (mut node, mut cx) = self.split_borrow(now);
            tracked.alloc.hook_events_logged(sent.hook_events, &mut node, &mut cx);
            self.allocs.insert(id, tracked);
            self.dirty.push_back(id);
        }
        if let Some(tracked) = self.allocs.get(&id).filter(|_| sent.has_ended) {
            let outcome = tracked.alloc.ended();
            self.orders.release(id);
            self.queue_for_removal(id, Some(index), outcome, now);
        }
    }

    pub(crate) fn append_failed(&mut self, now: Now) {
        self.pacer.failed(now.steady, &mut self.shared.entropy);
        match self.outbox.in_flight.take() {
            Some(InFlight::Registration) => self.session.send_failed(),
            Some(InFlight::Inventory) => {
                self.outbox.logged_differences = None;
                self.outbox.must_recheck = true;
            }
            Some(InFlight::Allocs(sent)) => {
                for alloc in sent {
                    self.mark_unreported(alloc.id, alloc.contents);
                }
            }
            None => {}
        }
    }
}

fn ack_events(alloc: &Alloc, unreported: Unreported) -> impl Iterator<Item = Event> {
    let orders = [
        (unreported.place, Order::Place),
        (unreported.update, Order::Update(alloc.order.version)),
        (unreported.stop, Order::Stop),
    ];
    let ack = |order| Event::AllocAcked { alloc: alloc.id(), job: alloc.order.placement.job.clone(), order };
    orders.into_iter().filter(|&(is_due, _)| is_due).map(move |(_, order)| ack(order))
}

fn services_event(alloc: &Alloc) -> Event {
    Event::AllocServicesChanged {
        alloc: alloc.id(),
        job: alloc.order.placement.job.clone(),
        services: alloc.service_reports(),
    }
}

fn verdict_event(alloc: &Alloc) -> Option<Event> {
    let HealthVerdict { version, healthy, reason } = alloc.verdict()?.clone();
    Some(Event::AllocHealthJudged {
        alloc: alloc.id(),
        job: alloc.order.placement.job.clone(),
        version,
        healthy,
        reason,
    })
}

/// The event that reports the alloc's state, and its encoded size.
fn state_event(alloc: &Alloc, skew: Skew) -> (Event, usize) {
    let with_tasks = |tasks| {
        let (id, job) = (alloc.id(), alloc.order.placement.job.clone());
        let event = match alloc.ended() {
            Some(outcome) => Event::AllocEnded { alloc: id, job, outcome, tasks },
            None => Event::AllocTransitioned { alloc: id, job, phase: alloc.phase(), tasks },
        };
        let size = encoded_len(&event);
        (event, size)
    };
    let fits = |(_, size): &(Event, usize)| *size <= RECORD_TARGET - MAX_SERVICES_BYTES;
    let reports = || alloc.task_reports().map(|report| skew.correct_report(report));
    let whole = with_tasks(reports().collect());
    if fits(&whole) {
        return whole;
    }
    // The event is too large. It is sent without the task events or, if that is still too large, without any task.
    let without_events = with_tasks(reports().map(|report| TaskReport { events: Vec::new(), ..report }).collect());
    if fits(&without_events) { without_events } else { with_tasks(Arc::default()) }
}

fn as_many_as_fit(workloads: impl Iterator<Item = Workload>) -> Vec<Workload> {
    let mut bytes = 0;
    let fits = |workload: &Workload| {
        bytes += encoded_len(workload);
        bytes <= RECORD_TARGET
    };
    workloads.take_while(fits).collect()
}
