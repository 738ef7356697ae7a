//! Packs one round of decisions into one atomic batch: the plans at its head, and then each node's orders.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::draft::{Draft, MAX_BATCH_RECORDS, MAX_RECORD_BYTES, Proposal};
use orch_model::job::JobVersion;
use orch_model::record::encoded_len;
use orch_model::{Actor, Event, Incarnation, Index, NodeId, Subject, Version};
use orch_state::Cluster;

/// What a record's events may take, with room to spare for its envelope and its first event.
pub(super) const RECORD_ROOM: usize = MAX_RECORD_BYTES - 8 * 1024;

/// A round is full at any of these. They bound how long a small job waits behind a large one.
const MAX_EVENTS: usize = 8_000;
const MAX_BYTES: usize = 8 << 20;
/// The rest are for the plan and the evals that close the round.
const MAX_RECORDS: usize = MAX_BATCH_RECORDS - 10;

pub(crate) struct Round<'a> {
    cluster: &'a Cluster,
    actor: Actor,
    cause: Option<Index>,
    plans: Vec<Sheet>,
    orders: BTreeMap<NodeId, Vec<Sheet>>,
    job_bytes: BTreeMap<(Incarnation, Version), usize>,
    events: usize,
    bytes: usize,
    records: usize,
    is_dry: bool,
}

/// A record in the making.
#[derive(Default)]
struct Sheet {
    jobs: BTreeMap<(Incarnation, Version), Arc<JobVersion>>,
    events: Vec<Event>,
    bytes: usize,
}

impl<'a> Round<'a> {
    pub fn new(cluster: &'a Cluster, actor: Actor) -> Self {
        let (plans, orders, job_bytes) = (vec![Sheet::default()], BTreeMap::new(), BTreeMap::new());
        Self { cluster, actor, cause: None, plans, orders, job_bytes, events: 0, bytes: 0, records: 1, is_dry: false }
    }

    /// One for a dry run. It keeps nothing, and so is never full.
    pub fn dry(cluster: &'a Cluster, actor: Actor) -> Self {
        Self { is_dry: true, ..Self::new(cluster, actor) }
    }

    pub fn is_dry(&self) -> bool {
        self.is_dry
    }

    /// The index of the view that this round is decided on.
    pub fn as_of(&self) -> Index {
        self.cluster.changes().index
    }

    pub fn is_empty(&self) -> bool {
        self.events == 0
    }

    pub fn is_full(&self) -> bool {
        self.is_beyond(1)
    }

    pub fn is_half_full(&self) -> bool {
        self.is_beyond(2)
    }

    fn is_beyond(&self, part: usize) -> bool {
        self.events >= MAX_EVENTS / part || self.bytes >= MAX_BYTES / part || self.records >= MAX_RECORDS / part
    }

    /// A round's records name the first of the records that led to it.
    pub fn caused_by(&mut self, index: Index) {
        self.cause = Some(self.cause.map_or(index, |cause| cause.min(index)));
    }

    /// Adds an event to the plan subject.
    pub fn state(&mut self, event: Event) {
        if self.is_dry {
            return;
        }
        let bytes = encoded_len(&event);
        if self.plans.last().is_some_and(|sheet| sheet.bytes + bytes > RECORD_ROOM) {
            self.plans.push(Sheet::default());
            self.records += 1;
        }
        if let Some(sheet) = self.plans.last_mut() {
            sheet.bytes += bytes;
            sheet.events.push(event);
        }
        (self.events, self.bytes) = (self.events + 1, self.bytes + bytes);
    }

    /// Adds an order for `node`, in a record that also carries `jobs`.
    pub fn order(&mut self, node: NodeId, event: Event, jobs: &[&Arc<JobVersion>]) {
        if self.is_dry {
            return;
        }
        let key = |job: &JobVersion| (job.incarnation, job.version);
        let event_bytes = encoded_len(&event);
        let mut bytes_on = |sheet: &Sheet| {
            let missing = jobs.iter().filter(|job| !sheet.jobs.contains_key(&key(job)));
            event_bytes
                + missing.map(|job| *self.job_bytes.entry(key(job)).or_insert_with(|| encoded_len(job))).sum::<usize>()
        };
        let sheets = self.orders.entry(node).or_default();
        if sheets.last().is_none_or(|sheet| sheet.bytes + bytes_on(sheet) > RECORD_ROOM) {
            sheets.push(Sheet::default());
            self.records += 1;
        }
        let Some(sheet) = sheets.last_mut() else { return };
        let bytes = bytes_on(sheet);
        for job in jobs {
            sheet.jobs.entry(key(job)).or_insert_with(|| Arc::clone(job));
        }
        sheet.events.push(event);
        sheet.bytes += bytes;
        (self.events, self.bytes) = (self.events + 1, self.bytes + bytes);
    }

    /// The first record is on the plan subject even when it holds nothing, since it is what fences the orders.
    pub fn into_draft(self) -> Option<Draft> {
        if self.is_empty() {
            return None;
        }
        let propose = |subject, events| Proposal { subject, actor: self.actor.clone(), cause: self.cause, events };
        let mut proposals: Vec<_> = self.plans.into_iter().map(|sheet| propose(Subject::Plan, sheet.events)).collect();
        for (node, sheets) in self.orders {
            let mut count = self.cluster.decisions(node).orders;
            for Sheet { jobs, mut events, .. } in sheets {
                count = count.next();
                events.insert(0, Event::OrdersSent { node, count, jobs: jobs.into_values().collect() });
                proposals.push(propose(Subject::Assign(node), events));
            }
        }
        Some(Draft(proposals))
    }
}
