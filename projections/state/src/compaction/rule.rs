//! Which events a base keeps.
//!
//! This works like key-based compaction in Kafka. A *key* is an entity and one aspect of it, such as an alloc's health.
//! Each key is *held* by the last event that set it, and a tombstone drops all the keys of its entity. The base keeps
//! the events that still hold a key.
//!
//! Compaction makes two passes over the same records, so that only the keys have to stay in memory. A [`Rule`] sees
//! every record in the first pass, and then becomes a [`BaseFilter`] that filters them in the second.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use orch_model::alloc::Order;
use orch_model::id::AccessorId;
use orch_model::job::{Dispatch, JobVersion};
use orch_model::secret::{KeyId, Sealed};
use orch_model::variable::VariableKey;
use orch_model::{
    AllocId, DeploymentId, Entry, EvalId, Event, FindingId, Incarnation, Index, JobKey, Name, NodeId, Subject, Version,
};

/// An event's position among all the events of the pass, counted from 1.
type EventNumber = NonZeroU64;

/// The event that holds a key, if any does.
type Holder = Option<EventNumber>;

#[derive(Debug, Default)]
pub struct Rule {
    /// How many events have been seen.
    seen: u64,
    /// The index of the last record on each control subject (intent, plan and gc). The base keeps that record even if
    /// none of its events is left, because the next append on the subject is fenced on its index.
    heads: BTreeMap<Subject, Index>,
    versions: BTreeMap<Incarnation, BTreeMap<Version, VersionKeys>>,
    ledgers: BTreeMap<Incarnation, EventNumber>,
    scalings: BTreeMap<Incarnation, BTreeMap<u8, EventNumber>>,
    launches: BTreeMap<Incarnation, BTreeMap<LaunchKey, EventNumber>>,
    outcomes: BTreeMap<JobKey, EventNumber>,
    evals: BTreeMap<EvalId, OpenCloseKeys>,
    allocs: BTreeMap<AllocId, AllocKeys>,
    nodes: BTreeMap<NodeId, NodeKeys>,
    findings: BTreeMap<FindingId, OpenCloseKeys>,
    deployments: BTreeMap<DeploymentId, DeploymentKeys>,
    rebalances: BTreeMap<Incarnation, OpenCloseKeys>,
    namespaces: BTreeMap<Name, EventNumber>,
    pools: BTreeMap<Name, EventNumber>,
    election: Holder,
    settings: Holder,
    level: Holder,
    /// The keys for ACLs, variables and the keyring.
    access: BTreeMap<AccessKey, EventNumber>,
    /// Each resealed credential, with the encryption key that resealed it. The removal of that key is its tombstone.
    passwords: BTreeMap<Sealed, (KeyId, EventNumber)>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum AccessKey {
    ActiveKey,
    FormerKey(KeyId),
    Bootstrap,
    Policy(Name),
    Token(AccessorId),
    Variable(VariableKey),
}

#[derive(Debug)]
struct VersionKeys {
    registered: EventNumber,
    stability: Holder,
    source: Holder,
    /// Held by `DependenciesMet`.
    release: Holder,
    tag: Holder,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LaunchKey {
    /// The last scheduled time that a periodic job reached.
    Slot,
    Children,
    /// A position in the ring buffer of a job's idempotency tokens.
    Token(u64),
}

#[derive(Debug, Default)]
struct DeploymentKeys {
    started: Holder,
    state: Holder,
    promoted: Holder,
    paused: Holder,
    failed: Holder,
}

/// The keys of an entity that one event opens and one event closes: an eval and its plan, a finding and its
/// resolution, or a rebalance and its end.
#[derive(Debug)]
struct OpenCloseKeys {
    opened: EventNumber,
    closed: Holder,
}

#[derive(Debug)]
struct AllocKeys {
    node: NodeId,
    placed: EventNumber,
    /// Indexed by [`AllocKey`].
    holders: [Holder; AllocKey::COUNT],
}

/// The keys that an alloc has besides its placement.
#[derive(Debug, Clone, Copy)]
enum AllocKey {
    StopRequest,
    Update,
    Stop,
    PlaceAck,
    UpdateAck,
    StopAck,
    Tasks,
    Health,
    Services,
    Reachability,
    Disk,
    /// This must stay the last variant, because [`Self::COUNT`] relies on it.
    End,
}

#[derive(Debug, Default)]
struct NodeKeys {
    registration: Holder,
    /// The last registration that reported a rewind of the log.
    rewind: Holder,
    inventory: Holder,
    orders: Holder,
    sync: Holder,
    down: Holder,
    eligibility: Holder,
    drain: Holder,
    drained: Holder,
}

impl Rule {
    /// The first pass: gives each event of the record its keys.
    pub fn see(&mut self, entry: &Entry) {
        if entry.subject.is_fenced_by_view() {
            self.heads.insert(entry.subject, entry.index);
        }
        for event in entry.events() {
            let number = EventNumber::MIN.saturating_add(self.seen);
            self.seen += 1;
            self.assign_keys(event, entry.subject, number);
        }
    }

    #[expect(
        clippy::too_many_lines,
        reason = "there is one arm for each event, so that a new event cannot be forgotten"
    )]
    fn assign_keys(&mut self, event: &Event, subject: Subject, number: EventNumber) {
        use Event::*;
        let this_event = Some(number);
        match event {
            JobRegistered { definition, .. } | JobDeregistered { definition, .. } => {
                self.add_version(definition, number)
            }
            JobVersionsCollected { incarnation, versions, .. } => self.collect_versions(*incarnation, versions),
            JobStabilitySet { incarnation, version, .. } => {
                self.update_version_keys(*incarnation, *version, |keys| keys.stability = this_event)
            }
            JobSourceKept { incarnation, version, .. } => {
                self.update_version_keys(*incarnation, *version, |keys| keys.source = this_event)
            }
            JobVersionTagged { incarnation, version, .. } => {
                self.update_version_keys(*incarnation, *version, |keys| keys.tag = this_event)
            }
            JobVersionUntagged { incarnation, version, .. } => {
                self.update_version_keys(*incarnation, *version, |keys| keys.tag = None)
            }
            ScalingNoted { incarnation, slot, .. } => {
                self.scalings.entry(*incarnation).or_default().insert(*slot, number);
            }
            LedgerCarried { incarnation, .. } => drop(self.ledgers.insert(*incarnation, number)),
            JobCollected { incarnation, .. } => {
                self.versions.remove(incarnation);
                self.ledgers.remove(incarnation);
                self.scalings.remove(incarnation);
                self.launches.remove(incarnation);
                self.rebalances.remove(incarnation);
            }
            SlotReached { incarnation, .. } => self.take_launch_key(*incarnation, LaunchKey::Slot, number),
            ChildrenCounted { incarnation, .. } => self.take_launch_key(*incarnation, LaunchKey::Children, number),
            DispatchTokenUsed { incarnation, number: token, .. } => {
                self.take_launch_key(*incarnation, LaunchKey::Token(token % Dispatch::KEPT_TOKENS), number);
            }
            OutcomeRemembered { job, .. } => drop(self.outcomes.insert(job.clone(), number)),
            OutcomeForgotten { job } => drop(self.outcomes.remove(job)),
            DependenciesMet { incarnation, version, .. } => {
                self.update_version_keys(*incarnation, *version, |keys| keys.release = this_event)
            }

            EvalCreated(evaluation) => drop(self.evals.insert(evaluation.eval, OpenCloseKeys::new(number))),
            PlanCommitted(plan) => {
                for eval in &plan.evals {
                    close(self.evals.get_mut(eval), number);
                }
            }
            EvalsCollected { evals, .. } => remove_all(&mut self.evals, evals),

            DeploymentStarted(state) => {
                self.deployments.insert(state.deployment, DeploymentKeys { started: this_event, ..Default::default() });
            }
            DeploymentProgressed(state) | DeploymentEnded(state) => {
                self.update_deployment_keys(state.deployment, |keys| keys.state = this_event)
            }
            DeploymentPromoted { deployment, .. } => {
                self.update_deployment_keys(*deployment, |keys| keys.promoted = this_event)
            }
            DeploymentPauseSet { deployment, .. } => {
                self.update_deployment_keys(*deployment, |keys| keys.paused = this_event)
            }
            DeploymentFailRequested { deployment, .. } => {
                self.update_deployment_keys(*deployment, |keys| keys.failed = this_event)
            }
            DeploymentsCollected { deployments, .. } => remove_all(&mut self.deployments, deployments),

            RebalanceRequested(request) => {
                self.rebalances.insert(request.incarnation, OpenCloseKeys::new(number));
            }
            RebalanceEnded { incarnation, .. } => close(self.rebalances.get_mut(incarnation), number),

            AllocPlaced(placement) => {
                let keys = AllocKeys { node: placement.node, placed: number, holders: [None; AllocKey::COUNT] };
                self.allocs.entry(placement.alloc).or_insert(keys);
            }
            AllocStopRequested { alloc, .. } => self.take_alloc_keys(*alloc, subject, &[AllocKey::StopRequest], number),
            AllocUpdated { alloc, .. } => self.take_alloc_keys(*alloc, subject, &[AllocKey::Update], number),
            AllocStopOrdered { alloc, .. } => self.take_alloc_keys(*alloc, subject, &[AllocKey::Stop], number),
            AllocAcked { alloc, order, .. } => self.take_alloc_keys(*alloc, subject, &[AllocKey::ack(*order)], number),
            AllocTransitioned { alloc, .. } => self.take_alloc_keys(*alloc, subject, &[AllocKey::Tasks], number),
            AllocHealthJudged { alloc, .. } => self.take_alloc_keys(*alloc, subject, &[AllocKey::Health], number),
            AllocServicesChanged { alloc, .. } => self.take_alloc_keys(*alloc, subject, &[AllocKey::Services], number),
            AllocUnreachable { alloc, .. } | AllocReconnected { alloc, .. } => {
                self.take_alloc_keys(*alloc, subject, &[AllocKey::Reachability], number)
            }
            AllocDiskSettled { alloc, .. } => self.take_alloc_keys(*alloc, subject, &[AllocKey::Disk], number),
            AllocEnded { alloc, .. } => {
                self.take_alloc_keys(*alloc, subject, &[AllocKey::Tasks, AllocKey::End], number)
            }
            AllocLost { alloc, .. } => self.take_alloc_keys(*alloc, subject, &[AllocKey::End], number),
            AllocsCollected { allocs, .. } => self.collect_allocs(allocs),
            LogRecovered(recovery) => remove_all(&mut self.allocs, &recovery.dropped),

            NodeRegistered { node, rewound, .. } => {
                let keys = self.node(*node);
                keys.registration = this_event;
                keys.inventory = this_event;
                if *rewound {
                    keys.rewind = this_event;
                }
            }
            InventoryChanged { node, .. } => self.node(*node).inventory = this_event,
            OrdersSent { node, .. } => self.node(*node).orders = this_event,
            NodeSynced { node, .. } => self.node(*node).sync = this_event,
            NodeMarkedDown { node } => self.node(*node).down = this_event,
            NodeEligibilitySet { node, .. } => self.node(*node).eligibility = this_event,
            NodeDrainSet { node, .. } => self.node(*node).drain = this_event,
            NodeDrained { node, .. } => self.node(*node).drained = this_event,
            NodeCollected { node } => drop(self.nodes.remove(node)),

            OrphanDetected { finding, .. } => drop(self.findings.insert(*finding, OpenCloseKeys::new(number))),
            OrphanResolved { finding, .. } => close(self.findings.get_mut(finding), number),
            FindingsCollected { findings } => remove_all(&mut self.findings, findings),

            KeyAdopted { .. } => drop(self.access.insert(AccessKey::ActiveKey, number)),
            KeyRetired { key, .. } => drop(self.access.insert(AccessKey::FormerKey(*key), number)),
            KeyRemoved { key } => {
                self.access.insert(AccessKey::FormerKey(*key), number);
                self.passwords.retain(|_, (sealed_with, _)| sealed_with != key);
            }
            PasswordResealed { original, sealed } => {
                self.passwords.insert(original.clone(), (sealed.key(), number));
            }
            VariableResealed { metadata, .. } => {
                self.access.insert(AccessKey::Variable(metadata.key.clone()), number);
            }
            AclBootstrapped { .. } => drop(self.access.insert(AccessKey::Bootstrap, number)),
            VariableSet(variable) => drop(self.access.insert(AccessKey::Variable(variable.key.clone()), number)),
            VariableDeleted { key } => drop(self.access.remove(&AccessKey::Variable(key.clone()))),
            PolicySet(policy) => drop(self.access.insert(AccessKey::Policy(policy.name.clone()), number)),
            PolicyDeleted { name } => drop(self.access.remove(&AccessKey::Policy(name.clone()))),
            TokenSet(token) => drop(self.access.insert(AccessKey::Token(token.accessor), number)),
            TokenRevoked { accessor } => drop(self.access.remove(&AccessKey::Token(*accessor))),

            NamespaceSet(scope) => drop(self.namespaces.insert(scope.name.clone(), number)),
            NamespaceDeleted { name } => drop(self.namespaces.remove(name)),
            NodePoolSet(scope) => drop(self.pools.insert(scope.name.clone(), number)),
            NodePoolDeleted { name } => drop(self.pools.remove(name)),

            SchedulerElected { .. } => self.election = this_event,
            SchedulerConfigured(_) => self.settings = this_event,
            FormatRaised { .. } => self.level = this_event,
            // These events do not affect the state that is folded from a base, so they get no key. Code that needs them
            // reads the log or the archive's segments.
            AllocsListed { .. } | LogCompacted(_) => {}
            AllocActionRequested { .. } | NodeMetaRequested { .. } | StrayEndRequested { .. } | Audited { .. } => {}
        }
    }

    fn take_launch_key(&mut self, incarnation: Incarnation, key: LaunchKey, number: EventNumber) {
        self.launches.entry(incarnation).or_default().insert(key, number);
    }

    fn add_version(&mut self, definition: &JobVersion, number: EventNumber) {
        self.outcomes.remove(&definition.job);
        let versions = self.versions.entry(definition.incarnation).or_default();
        if versions.last_key_value().is_none_or(|(&latest, _)| latest < definition.version) {
            versions.insert(
                definition.version,
                VersionKeys { registered: number, stability: None, source: None, release: None, tag: None },
            );
        }
    }

    fn update_version_keys(&mut self, incarnation: Incarnation, version: Version, take: impl FnOnce(&mut VersionKeys)) {
        if let Some(keys) = self.versions.get_mut(&incarnation).and_then(|versions| versions.get_mut(&version)) {
            take(keys);
        }
    }

    /// A job's latest version is dropped only by the job's own tombstone.
    fn collect_versions(&mut self, incarnation: Incarnation, collected: &[Version]) {
        let Some(versions) = self.versions.get_mut(&incarnation) else { return };
        let latest = versions.keys().next_back().copied();
        for version in collected.iter().filter(|&&version| Some(version) != latest) {
            versions.remove(version);
        }
    }

    /// Makes the event the holder of these keys of the alloc. It takes no key if it comes after the alloc's end, or is
    /// on another node's subject, because the folds ignore such an event.
    fn take_alloc_keys(&mut self, alloc: AllocId, subject: Subject, kinds: &[AllocKey], number: EventNumber) {
        if let Some(keys) = self.allocs.get_mut(&alloc)
            && !keys.has_ended()
            && subject.node().is_none_or(|node| node == keys.node)
        {
            for &kind in kinds {
                keys.holders[kind as usize] = Some(number);
            }
        }
    }

    /// A tombstone has no effect on an alloc that has not ended.
    fn collect_allocs(&mut self, allocs: &[AllocId]) {
        for alloc in allocs {
            if self.allocs.get(alloc).is_some_and(AllocKeys::has_ended) {
                self.allocs.remove(alloc);
            }
        }
    }

    fn update_deployment_keys(&mut self, deployment: DeploymentId, take: impl FnOnce(&mut DeploymentKeys)) {
        if let Some(keys) = self.deployments.get_mut(&deployment) {
            take(keys);
        }
    }

    fn node(&mut self, node: NodeId) -> &mut NodeKeys {
        self.nodes.entry(node).or_default()
    }

    /// Ends the first pass. Every struct is destructured in full, so that a new key cannot be forgotten.
    pub fn into_filter(self) -> BaseFilter {
        let Self {
            seen,
            heads,
            versions,
            ledgers,
            scalings,
            launches,
            outcomes,
            evals,
            allocs,
            nodes,
            findings,
            deployments,
            rebalances,
            namespaces,
            pools,
            election,
            settings,
            level,
            access,
            passwords,
        } = self;
        let mut kept = EventSet::with_capacity(seen);
        kept.insert_holders([election, settings, level]);
        kept.insert_all(ledgers.into_values());
        kept.insert_all(access.into_values());
        kept.insert_all(passwords.into_values().map(|(_, number)| number));
        kept.insert_all(scalings.into_values().flat_map(BTreeMap::into_values));
        kept.insert_all(namespaces.into_values());
        kept.insert_all(pools.into_values());
        kept.insert_all(launches.into_values().flat_map(BTreeMap::into_values));
        kept.insert_all(outcomes.into_values());
        for DeploymentKeys { started, state, promoted, paused, failed } in deployments.into_values() {
            kept.insert_holders([started, state, promoted, paused, failed]);
        }
        for keys in versions.into_values().flat_map(BTreeMap::into_values) {
            let VersionKeys { registered, stability, source, release, tag } = keys;
            kept.insert_holders([Some(registered), stability, source, release, tag]);
        }
        for OpenCloseKeys { opened, closed } in
            evals.into_values().chain(findings.into_values()).chain(rebalances.into_values())
        {
            kept.insert_holders([Some(opened), closed]);
        }
        for AllocKeys { node: _, placed, holders } in allocs.into_values() {
            kept.insert_all([placed]);
            kept.insert_holders(holders);
        }
        for keys in nodes.into_values() {
            let NodeKeys { registration, rewind, inventory, orders, sync, down, eligibility, drain, drained } = keys;
            kept.insert_holders([registration, rewind, inventory, orders, sync, down, eligibility, drain, drained]);
        }
        BaseFilter { seen: 0, kept, heads }
    }
}

impl OpenCloseKeys {
    fn new(opened: EventNumber) -> Self {
        Self { opened, closed: None }
    }
}

fn remove_all<K: Ord, V>(entities: &mut BTreeMap<K, V>, ids: &[K]) {
    for id in ids {
        entities.remove(id);
    }
}

fn close(keys: Option<&mut OpenCloseKeys>, number: EventNumber) {
    if let Some(keys) = keys {
        keys.closed = Some(number);
    }
}

impl AllocKeys {
    fn has_ended(&self) -> bool {
        self.holders[AllocKey::End as usize].is_some()
    }
}

impl AllocKey {
    const COUNT: usize = Self::End as usize + 1;

    fn ack(order: Order) -> Self {
        match order {
            Order::Place => Self::PlaceAck,
            Order::Update(_) => Self::UpdateAck,
            Order::Stop => Self::StopAck,
        }
    }
}

/// The second pass. It must be given the same records as its [`Rule`], in the same order.
#[derive(Debug)]
pub struct BaseFilter {
    seen: u64,
    kept: EventSet,
    heads: BTreeMap<Subject, Index>,
}

impl BaseFilter {
    /// Strips a record of the events that hold no key. Returns `None` if nothing is left, unless the record is the last
    /// on a control subject. The record keeps its index, time and actor.
    pub fn filter_record(&mut self, mut entry: Entry) -> Option<Entry> {
        let subject = entry.subject;
        entry.retain_events(|event| event.belongs_on(subject) && self.keeps_next());
        (!entry.record.events.is_empty() || self.heads.get(&subject) == Some(&entry.index)).then_some(entry)
    }

    fn keeps_next(&mut self) -> bool {
        self.seen += 1;
        self.kept.contains(self.seen)
    }
}

/// A bit set of event numbers.
#[derive(Debug)]
struct EventSet(Vec<u64>);

impl EventSet {
    fn with_capacity(events: u64) -> Self {
        Self(vec![0; events as usize / 64 + 1])
    }

    fn insert_all(&mut self, numbers: impl IntoIterator<Item = EventNumber>) {
        for number in numbers {
            self.0[number.get() as usize / 64] |= 1 << (number.get() % 64);
        }
    }

    fn insert_holders(&mut self, holders: impl IntoIterator<Item = Holder>) {
        self.insert_all(holders.into_iter().flatten());
    }

    fn contains(&self, number: u64) -> bool {
        self.0.get(number as usize / 64).is_some_and(|bits| bits >> (number % 64) & 1 == 1)
    }
}
