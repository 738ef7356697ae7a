//! Packs one round of decisions into one atomic batch: first the records on the plan subject, then each node's orders.
//!
//! A round is all that the scheduler decides from one view: the plans of one or more jobs, node syncs and node events.

use std::collections::BTreeMap;
use std::sync::Arc;

use orch_model::draft::{Draft, MAX_BATCH_RECORDS, PendingRecord, Proposal};
use orch_model::job::JobVersion;
use orch_model::record::encoded_len;
use orch_model::{Actor, Event, Incarnation, Index, NodeId, Subject, Version};
use orch_state::Cluster;

// A round is full when it reaches any of these limits. They bound how long a small job waits behind a large one.
const MAX_EVENTS: usize = 8_000;
const MAX_BYTES: usize = 8 << 20;
/// This is ten below the limit of a batch, because the last job's plan and evals are still added once the round is
/// full.
const MAX_RECORDS: usize = MAX_BATCH_RECORDS - 10;

type VersionKey = (Incarnation, Version);

pub(crate) struct Round<'a> {
    cluster: &'a Cluster,
    actor: Actor,
    cause: Option<Index>,
    plan_records: Vec<PendingRecord>,
    order_records: BTreeMap<NodeId, Vec<OrderRecord>>,
    /// Caches the encoded size of each job version, which may be sent to many nodes.
    job_bytes: BTreeMap<VersionKey, usize>,
    events: usize,
    bytes: usize,
    records: usize,
    is_dry_run: bool,
}

/// A record that is being filled with orders for one node. A node reads only its own assign subject, so each record
/// carries the job versions that its orders refer to.
#[derive(Default)]
struct OrderRecord {
    jobs: BTreeMap<VersionKey, Arc<JobVersion>>,
    orders: PendingRecord,
}

impl<'a> Round<'a> {
    pub fn new(cluster: &'a Cluster, actor: Actor) -> Self {
        Self {
            cluster,
            actor,
            cause: None,
            plan_records: vec![PendingRecord::default()],
            order_records: BTreeMap::new(),
            job_bytes: BTreeMap::new(),
            events: 0,
            bytes: 0,
            records: 1,
            is_dry_run: false,
        }
    }

    /// A round that discards its events, and so is never full.
    pub fn for_dry_run(cluster: &'a Cluster, actor: Actor) -> Self {
        Self { is_dry_run: true, ..Self::new(cluster, actor) }
    }

    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    /// The index of the view from which this round is computed.
    pub fn as_of(&self) -> Index {
        self.cluster.changes().index
    }

    pub fn is_empty(&self) -> bool {
        self.events == 0
    }

    pub fn is_full(&self) -> bool {
        self.events >= MAX_EVENTS || self.bytes >= MAX_BYTES || self.records >= MAX_RECORDS
    }

    pub fn is_half_full(&self) -> bool {
        self.events >= MAX_EVENTS / 2 || self.bytes >= MAX_BYTES / 2 || self.records >= MAX_RECORDS / 2
    }

    /// Notes a record that led to this round. The round's records name the earliest such record as their cause.
    pub fn add_cause(&mut self, index: Index) {
        self.cause = Some(self.cause.map_or(index, |cause| cause.min(index)));
    }

    /// Adds an event on the plan subject.
    pub fn add_event(&mut self, event: Event) {
        if self.is_dry_run {
            return;
        }
        let bytes = encoded_len(&event);
        if self.plan_records.last().is_none_or(|record| !record.has_capacity_for(bytes)) {
            self.plan_records.push(PendingRecord::default());
            self.records += 1;
        }
        let Some(record) = self.plan_records.last_mut() else { return };
        record.add([event], bytes);
        self.events += 1;
        self.bytes += bytes;
    }

    /// Adds an order for `node`, in a record that also carries `jobs`.
    pub fn add_order(&mut self, node: NodeId, order: Event, jobs: &[&Arc<JobVersion>]) {
        if self.is_dry_run {
            return;
        }
        let key = |job: &JobVersion| (job.incarnation, job.version);
        let order_bytes = encoded_len(&order);
        // The order's size in a record includes the jobs that the record does not carry yet.
        let mut bytes_in = |record: &OrderRecord| {
            let missing = jobs.iter().filter(|job| !record.jobs.contains_key(&key(job)));
            let job_bytes = missing.map(|job| *self.job_bytes.entry(key(job)).or_insert_with(|| encoded_len(job)));
            order_bytes + job_bytes.sum::<usize>()
        };
        let records = self.order_records.entry(node).or_default();
        if records.last().is_none_or(|record| !record.orders.has_capacity_for(bytes_in(record))) {
            records.push(OrderRecord::default());
            self.records += 1;
        }
        let Some(record) = records.last_mut() else { return };
        let bytes = bytes_in(record);
        for job in jobs {
            record.jobs.entry(key(job)).or_insert_with(|| Arc::clone(job));
        }
        record.orders.add([order], bytes);
        self.events += 1;
        self.bytes += bytes;
    }

    /// Only a batch's first record is checked against the fence. So the draft always starts with a record on the plan
    /// subject, even an empty one, and the orders of a stale scheduler are refused with it.
    pub fn into_draft(self) -> Option<Draft> {
        if self.is_empty() {
            return None;
        }
        let proposal =
            |subject, events| Proposal { subject, actor: self.actor.clone(), sender: None, cause: self.cause, events };
        let mut proposals: Vec<_> =
            self.plan_records.into_iter().map(|record| proposal(Subject::Plan, record.into_events())).collect();
        for (node, records) in self.order_records {
            // Each of a node's records is numbered, so that the node notices if it misses one.
            let mut count = self.cluster.decisions(node).orders;
            for OrderRecord { jobs, orders } in records {
                count = count.next();
                let mut events = orders.into_events();
                events.insert(0, Event::OrdersSent { node, count, jobs: jobs.into_values().collect() });
                proposals.push(proposal(Subject::Assign(node), events));
            }
        }
        Some(Draft(proposals))
    }
}
