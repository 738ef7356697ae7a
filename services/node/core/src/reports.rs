//! What the node appends. The core notes only *that* something is owed, and words it when the log is ready for it, so
//! a log that is away costs no memory and changes that follow each other become one event.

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

use super::Core;
use super::alloc::Alloc;
use super::clock::Skew;
use super::verdict::Verdict;

/// A record takes no more events once it has this many bytes. The other half of its limit is for the one that crosses.
const RECORD_TARGET: usize = MAX_RECORD_BYTES / 2 - 4096;

/// What the log has yet to hear about one alloc.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Owed {
    pub place: bool,
    pub update: bool,
    pub stop: bool,
    pub disk: bool,
    pub verdict: bool,
    pub services: bool,
    pub state: bool,
}

impl Owed {
    pub const STATE: Self =
        Self { place: false, update: false, stop: false, disk: false, verdict: false, services: false, state: true };

    fn and(self, other: Self) -> Self {
        Self {
            place: self.place || other.place,
            update: self.update || other.update,
            stop: self.stop || other.stop,
            disk: self.disk || other.disk,
            verdict: self.verdict || other.verdict,
            services: self.services || other.services,
            state: self.state || other.state,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Outbox {
    /// Each alloc of which something is owed, once.
    queue: VecDeque<AllocId>,
    in_flight: Option<Flight>,
    /// The differences that the log holds. `None` when it holds something else in their place.
    told: Option<Differences>,
    review: bool,
    /// The index of the last report that has landed.
    reported: Index,
}

#[derive(Debug, Clone)]
enum Flight {
    Registration,
    Inventory,
    /// With whether each alloc's end is among the events.
    Allocs(Vec<(AllocId, Owed, bool)>),
}

impl Outbox {
    /// The differences may have changed.
    pub fn review_inventory(&mut self) {
        self.review = true;
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.in_flight.is_none()
    }
}

impl Core {
    pub(super) fn owe(&mut self, id: AllocId, owed: Owed) {
        let Some(slot) = self.allocs.get_mut(&id).filter(|_| owed != Owed::default()) else { return };
        if slot.owed == Owed::default() {
            self.outbox.queue.push_back(id);
        }
        slot.owed = slot.owed.and(owed);
    }

    /// The next record to append, if one is due and none is in flight. Ask after each input, or after several. Date it
    /// by [`Self::record_time`], and answer with
    /// [`Input::Appended`](super::Input::Appended) or [`Input::AppendFailed`](super::Input::AppendFailed).
    pub fn next_report(&mut self, now: Now) -> Option<Proposal> {
        if self.epoch.is_none() || self.outbox.in_flight.is_some() || self.pace.resting_until().is_some() {
            return None;
        }
        let (flight, cause, events) = if self.session.is_unsent() {
            (Flight::Registration, None, vec![self.registration()])
        } else if let Some(event) = self.changed_inventory() {
            (Flight::Inventory, None, vec![event])
        } else if !self.clock.is_known() && self.grace.is_some() {
            // A new agent has yet to learn whether its clock is right.
            return None;
        } else {
            self.alloc_reports(self.clock.skew(now))?
        };
        self.outbox.in_flight = Some(flight);
        self.pace.sent();
        let actor = Role::Node.named(self.settings.info.name.clone());
        Some(Proposal { subject: Subject::Report(self.settings.node), actor, cause, events })
    }

    fn registration(&mut self) -> Event {
        self.session.sending();
        let running = self.allocs.values().flat_map(|slot| slot.alloc.workloads());
        let inventory = as_many_as_fit(self.strangers.unexplained().chain(running));
        self.outbox.told = inventory.is_empty().then(Differences::default);
        let (node, info) = (self.settings.node, Arc::clone(&self.settings.info));
        let registration = self.session.registration;
        Event::NodeRegistered {
            node,
            registration,
            info,
            inventory,
            rewound: self.indicates_rewind == Some(registration),
        }
    }

    /// For an agent that has yet to register, and whose log no longer holds the place that it had read to. The control
    /// services cannot tell that if their own data went back with the log.
    pub fn find_log_rewound(&mut self) {
        self.indicates_rewind = Some(self.session.registration);
    }

    /// Until a sync has said what should run, nothing can be called unexplained.
    fn changed_inventory(&mut self) -> Option<Event> {
        if !self.session.is_synced() || !std::mem::take(&mut self.outbox.review) {
            return None;
        }
        let missing = self.missing.iter().copied().take(RECORD_TARGET / 32).collect();
        let doubted = self.doubts.keys().filter_map(|id| self.allocs.get(id)).flat_map(|slot| slot.alloc.workloads());
        let differences =
            Differences { unexplained: as_many_as_fit(self.strangers.unexplained().chain(doubted)), missing };
        let changed = self.outbox.told.replace(differences.clone()).as_ref() != Some(&differences);
        changed.then_some(Event::InventoryChanged { node: self.settings.node, differences })
    }

    fn alloc_reports(&mut self, skew: Skew) -> Option<(Flight, Option<Index>, Vec<Event>)> {
        let (mut sent, mut events, mut cause, mut bytes) = (Vec::new(), Vec::new(), None, 0);
        while bytes < RECORD_TARGET
            && let Some(id) = self.outbox.queue.pop_front()
        {
            let Some(slot) = self.allocs.get_mut(&id) else { continue };
            let (owed, alloc, before) = (std::mem::take(&mut slot.owed), &slot.alloc, events.len());
            let health = [owed.services.then(|| services(alloc)), verdict(alloc).filter(|_| owed.verdict)];
            let disk = alloc.disk_report().filter(|_| owed.disk);
            for event in acks(alloc, owed).chain(disk).chain(health.into_iter().flatten()) {
                bytes += encoded_len(&event);
                events.push(event);
            }
            if let Some((event, size)) = owed.state.then(|| state(alloc, skew)).flatten() {
                bytes += size;
                events.push(event);
                slot.report_at = None;
            }
            if events.len() > before {
                cause = cause.max(Some(alloc.order.modified));
                sent.push((id, owed, owed.state && alloc.ended().is_some()));
            }
        }
        (!events.is_empty()).then_some((Flight::Allocs(sent), cause, events))
    }

    /// The answer to a scheduler that asks whether the log is up to date. `None` while the node's orders may not be.
    pub fn confirmation(&self) -> Option<Confirmation> {
        let sent = if let Some(Flight::Allocs(sent)) = &self.outbox.in_flight { &sent[..] } else { &[] };
        let has_news = self.allocs.iter().filter(|(_, slot)| slot.owed != Owed::default() || slot.report_at.is_some());
        let except = has_news.map(|(&id, _)| id).chain(sent.iter().map(|&(id, ..)| id)).collect();
        self.is_synced().then_some(Confirmation { reported: self.outbox.reported, except })
    }

    pub(super) fn appended(&mut self, index: Index, now: Now) {
        self.outbox.reported = index;
        self.pace.landed(index, now.steady, &mut self.shared.entropy);
        match self.outbox.in_flight.take() {
            Some(Flight::Registration) => self.session.sent(true, now, &mut self.shared.entropy),
            Some(Flight::Allocs(sent)) => {
                for (id, owed, ended) in sent {
                    let Some(slot) = self.allocs.get_mut(&id) else { continue };
                    if owed.disk {
                        slot.alloc.disk_reported().into_iter().for_each(|holder| self.handed_on(holder, id, now));
                        self.stirred.push_back(id);
                    }
                    if ended {
                        self.orders.release(id);
                        self.retire(id, Some(index), now);
                    }
                }
            }
            Some(Flight::Inventory) | None => {}
        }
    }

    pub(super) fn append_failed(&mut self, now: Now) {
        self.pace.failed(now.steady, &mut self.shared.entropy);
        match self.outbox.in_flight.take() {
            Some(Flight::Registration) => self.session.sent(false, now, &mut self.shared.entropy),
            Some(Flight::Inventory) => (self.outbox.told, self.outbox.review) = (None, true),
            Some(Flight::Allocs(sent)) => sent.into_iter().for_each(|(id, owed, _)| self.owe(id, owed)),
            None => {}
        }
    }
}

fn acks(alloc: &Alloc, owed: Owed) -> impl Iterator<Item = Event> {
    let orders =
        [(owed.place, Order::Place), (owed.update, Order::Update(alloc.order.version)), (owed.stop, Order::Stop)];
    let ack = |order| Event::AllocAcked { alloc: alloc.id(), job: alloc.order.placement.job.clone(), order };
    orders.into_iter().filter(|&(owed, _)| owed).map(move |(_, order)| ack(order))
}

fn services(alloc: &Alloc) -> Event {
    Event::AllocServicesChanged {
        alloc: alloc.id(),
        job: alloc.order.placement.job.clone(),
        services: alloc.services(),
    }
}

fn verdict(alloc: &Alloc) -> Option<Event> {
    let Verdict { version, healthy, reason } = alloc.verdict()?.clone();
    Some(Event::AllocHealthJudged {
        alloc: alloc.id(),
        job: alloc.order.placement.job.clone(),
        version,
        healthy,
        reason,
    })
}

/// The alloc's state, and its size. A spent alloc has nothing to say but its end, which is on its way.
fn state(alloc: &Alloc, skew: Skew) -> Option<(Event, usize)> {
    if alloc.is_spent() && alloc.ended().is_none() {
        return None;
    }
    let word = |tasks| {
        let (id, job) = (alloc.id(), alloc.order.placement.job.clone());
        let event = match alloc.ended() {
            Some(outcome) => Event::AllocEnded { alloc: id, job, outcome, tasks },
            None => Event::AllocTransitioned { alloc: id, job, phase: alloc.phase(), tasks },
        };
        let size = encoded_len(&event);
        (event, size)
    };
    // A group of very many tasks goes without their events, and at worst without the tasks.
    let fits = |(_, size): &(Event, usize)| *size <= RECORD_TARGET - MAX_SERVICES_BYTES;
    let reports = || alloc.reports().map(|report| skew.correct_report(report));
    let brief = || reports().map(|report| TaskReport { events: Vec::new(), ..report }).collect();
    let whole = Some(word(reports().collect())).filter(fits);
    whole.or_else(|| Some(word(brief())).filter(fits)).or_else(|| Some(word(Arc::default())))
}

fn as_many_as_fit(workloads: impl Iterator<Item = Workload>) -> Vec<Workload> {
    let mut bytes = 0;
    let fits = |workload: &Workload| {
        bytes += encoded_len(workload);
        bytes <= RECORD_TARGET
    };
    workloads.take_while(fits).collect()
}
