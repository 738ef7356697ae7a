//! Which events a base keeps.
//!
//! Each event has keys: its entity, and its kind. A later event takes a key from an earlier one, a tombstone drops its
//! entity's keys, and the base keeps the events that still hold one. That takes two passes over the same records, and
//! only the keys stay in memory: a [`Rule`] sees them all, and becomes a [`BaseFilter`] that they are poured through.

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

/// An event's number among all that were seen, from 1.
type Place = NonZeroU64;

/// The event that holds a key.
type Holder = Option<Place>;

#[derive(Debug, Default)]
pub struct Rule {
    seen: u64,
    /// The last record of each control subject stays, if only as an envelope, since writers are fenced by its index.
    heads: BTreeMap<Subject, Index>,
    versions: BTreeMap<Incarnation, BTreeMap<Version, VersionKeys>>,
    ledgers: BTreeMap<Incarnation, Place>,
    scalings: BTreeMap<Incarnation, BTreeMap<u8, Place>>,
    lineages: BTreeMap<Incarnation, BTreeMap<LineageKey, Place>>,
    outcomes: BTreeMap<JobKey, Place>,
    evals: BTreeMap<EvalId, Exchange>,
    allocs: BTreeMap<AllocId, AllocKeys>,
    nodes: BTreeMap<NodeId, NodeKeys>,
    findings: BTreeMap<FindingId, Exchange>,
    deployments: BTreeMap<DeploymentId, DeploymentKeys>,
    namespaces: BTreeMap<Name, Place>,
    pools: BTreeMap<Name, Place>,
    election: Holder,
    settings: Holder,
    level: Holder,
    access: BTreeMap<AccessKey, Place>,
    /// Each with the key that sealed it anew, whose removal is its tombstone.
    passwords: BTreeMap<Sealed, (KeyId, Place)>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum AccessKey {
    Key,
    FormerKey(KeyId),
    Bootstrap,
    Policy(Name),
    Token(AccessorId),
    Variable(VariableKey),
}

#[derive(Debug)]
struct VersionKeys {
    registered: Place,
    stability: Holder,
    source: Holder,
    release: Holder,
    tag: Holder,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum LineageKey {
    Slot,
    Children,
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

/// What brought an entity about, and the one kind of thing that is said of it later: an eval and its plan, say.
#[derive(Debug)]
struct Exchange {
    opened: Place,
    answered: Holder,
}

#[derive(Debug)]
struct AllocKeys {
    node: NodeId,
    placed: Place,
    /// Indexed by [`Said`].
    said: [Holder; 12],
}

/// The kinds of thing that are said about an alloc once it is placed.
#[derive(Debug, Clone, Copy)]
enum Said {
    StopRequest,
    Update,
    Stop,
    PlaceAck,
    UpdateAck,
    StopAck,
    Tasks,
    Health,
    Services,
    Reach,
    Disk,
    End,
}

#[derive(Debug, Default)]
struct NodeKeys {
    registration: Holder,
    /// The last registration that told of a rewind.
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
    pub fn see(&mut self, entry: &Entry) {
        if entry.subject.node().is_none() {
            self.heads.insert(entry.subject, entry.index);
        }
        for event in entry.events() {
            let place = Place::MIN.saturating_add(self.seen);
            self.seen += 1;
            self.see_event(event, entry.subject, place);
        }
    }

    #[expect(clippy::too_many_lines, reason = "one arm an event, so that a new event cannot be forgotten")]
    fn see_event(&mut self, event: &Event, subject: Subject, place: Place) {
        use Event::*;
        let here = Some(place);
        match event {
            JobRegistered { definition, .. } | JobDeregistered { definition, .. } => self.revise(definition, place),
            JobVersionsCollected { incarnation, versions, .. } => self.collect_versions(*incarnation, versions),
            JobStabilitySet { incarnation, version, .. } => {
                self.mark(*incarnation, *version, |keys| keys.stability = here)
            }
            JobSourceKept { incarnation, version, .. } => self.mark(*incarnation, *version, |keys| keys.source = here),
            JobVersionTagged { incarnation, version, .. } => self.mark(*incarnation, *version, |keys| keys.tag = here),
            JobVersionUntagged { incarnation, version, .. } => {
                self.mark(*incarnation, *version, |keys| keys.tag = None)
            }
            ScalingNoted { incarnation, slot, .. } => {
                self.scalings.entry(*incarnation).or_default().insert(*slot, place);
            }
            LedgerCarried { incarnation, .. } => drop(self.ledgers.insert(*incarnation, place)),
            JobCollected { incarnation, .. } => {
                self.versions.remove(incarnation);
                self.ledgers.remove(incarnation);
                self.scalings.remove(incarnation);
                self.lineages.remove(incarnation);
            }
            SlotReached { incarnation, .. } => self.descend(*incarnation, LineageKey::Slot, place),
            ChildrenCounted { incarnation, .. } => self.descend(*incarnation, LineageKey::Children, place),
            DispatchTokenUsed { incarnation, number, .. } => {
                self.descend(*incarnation, LineageKey::Token(number % Dispatch::KEPT_TOKENS), place);
            }
            OutcomeRemembered { job, .. } => drop(self.outcomes.insert(job.clone(), place)),
            OutcomeForgotten { job } => drop(self.outcomes.remove(job)),
            DependenciesMet { incarnation, version, .. } => {
                self.mark(*incarnation, *version, |keys| keys.release = here)
            }

            EvalCreated(evaluation) => drop(self.evals.insert(evaluation.eval, Exchange::new(place))),
            PlanCommitted(plan) => plan.evals.iter().for_each(|eval| answer(self.evals.get_mut(eval), place)),
            EvalsCollected { evals, .. } => evals.iter().for_each(|eval| _ = self.evals.remove(eval)),

            DeploymentStarted(it) => {
                self.deployments.insert(it.deployment, DeploymentKeys { started: here, ..Default::default() });
            }
            DeploymentProgressed(it) | DeploymentEnded(it) => self.steer(it.deployment, |keys| keys.state = here),
            DeploymentPromoted { deployment, .. } => self.steer(*deployment, |keys| keys.promoted = here),
            DeploymentPauseSet { deployment, .. } => self.steer(*deployment, |keys| keys.paused = here),
            DeploymentFailRequested { deployment, .. } => self.steer(*deployment, |keys| keys.failed = here),
            DeploymentsCollected { deployments, .. } => {
                deployments.iter().for_each(|id| _ = self.deployments.remove(id))
            }

            AllocPlaced(placement) => {
                let keys = AllocKeys { node: placement.node, placed: place, said: [None; 12] };
                self.allocs.entry(placement.alloc).or_insert(keys);
            }
            AllocStopRequested { alloc, .. } => self.say(*alloc, subject, &[Said::StopRequest], place),
            AllocUpdated { alloc, .. } => self.say(*alloc, subject, &[Said::Update], place),
            AllocStopOrdered { alloc, .. } => self.say(*alloc, subject, &[Said::Stop], place),
            AllocAcked { alloc, order, .. } => self.say(*alloc, subject, &[Said::ack(*order)], place),
            AllocTransitioned { alloc, .. } => self.say(*alloc, subject, &[Said::Tasks], place),
            AllocHealthJudged { alloc, .. } => self.say(*alloc, subject, &[Said::Health], place),
            AllocServicesChanged { alloc, .. } => self.say(*alloc, subject, &[Said::Services], place),
            AllocUnreachable { alloc, .. } | AllocReconnected { alloc, .. } => {
                self.say(*alloc, subject, &[Said::Reach], place)
            }
            AllocDiskSettled { alloc, .. } => self.say(*alloc, subject, &[Said::Disk], place),
            AllocEnded { alloc, .. } => self.say(*alloc, subject, &[Said::Tasks, Said::End], place),
            AllocLost { alloc, .. } => self.say(*alloc, subject, &[Said::End], place),
            AllocsCollected { allocs, .. } => allocs.iter().for_each(|&alloc| self.collect_alloc(alloc)),
            LogRecovered(recovery) => recovery.dropped.iter().for_each(|alloc| _ = self.allocs.remove(alloc)),

            NodeRegistered { node, rewound, .. } => {
                let keys = self.node(*node);
                keys.rewind = if *rewound { here } else { keys.rewind };
                (keys.registration, keys.inventory) = (here, here);
            }
            InventoryChanged { node, .. } => self.node(*node).inventory = here,
            OrdersSent { node, .. } => self.node(*node).orders = here,
            NodeSynced { node, .. } => self.node(*node).sync = here,
            NodeMarkedDown { node } => self.node(*node).down = here,
            NodeEligibilitySet { node, .. } => self.node(*node).eligibility = here,
            NodeDrainSet { node, .. } => self.node(*node).drain = here,
            NodeDrained { node, .. } => self.node(*node).drained = here,
            NodeCollected { node } => drop(self.nodes.remove(node)),

            OrphanDetected { finding, .. } => drop(self.findings.insert(*finding, Exchange::new(place))),
            OrphanResolved { finding, .. } => answer(self.findings.get_mut(finding), place),
            FindingsCollected { findings } => findings.iter().for_each(|finding| _ = self.findings.remove(finding)),

            KeyAdopted { .. } => drop(self.access.insert(AccessKey::Key, place)),
            KeyRetired { key, .. } => drop(self.access.insert(AccessKey::FormerKey(*key), place)),
            KeyRemoved { key } => {
                self.access.insert(AccessKey::FormerKey(*key), place);
                self.passwords.retain(|_, (sealed_with, _)| sealed_with != key);
            }
            PasswordResealed { original, sealed } => {
                self.passwords.insert(original.clone(), (sealed.key(), place));
            }
            VariableResealed { metadata, .. } => {
                self.access.insert(AccessKey::Variable(metadata.key.clone()), place);
            }
            AclBootstrapped { .. } => drop(self.access.insert(AccessKey::Bootstrap, place)),
            VariableSet(variable) => drop(self.access.insert(AccessKey::Variable(variable.key.clone()), place)),
            VariableDeleted { key } => drop(self.access.remove(&AccessKey::Variable(key.clone()))),
            PolicySet(policy) => drop(self.access.insert(AccessKey::Policy(policy.name.clone()), place)),
            PolicyDeleted { name } => drop(self.access.remove(&AccessKey::Policy(name.clone()))),
            TokenSet(token) => drop(self.access.insert(AccessKey::Token(token.accessor), place)),
            TokenRevoked { accessor } => drop(self.access.remove(&AccessKey::Token(*accessor))),

            NamespaceSet(it) => drop(self.namespaces.insert(it.name.clone(), place)),
            NamespaceDeleted { name } => drop(self.namespaces.remove(name)),
            NodePoolSet(it) => drop(self.pools.insert(it.name.clone(), place)),
            NodePoolDeleted { name } => drop(self.pools.remove(name)),

            SchedulerElected { .. } => self.election = here,
            SchedulerConfigured(_) => self.settings = here,
            FormatRaised { .. } => self.level = here,
            // No fold reads these. Those who do, read them in the log itself.
            AllocsListed { .. } | LogCompacted(_) => {}
            AllocActionRequested { .. } | NodeMetaRequested { .. } | StrayEndRequested { .. } => {}
        }
    }

    fn descend(&mut self, incarnation: Incarnation, key: LineageKey, place: Place) {
        self.lineages.entry(incarnation).or_default().insert(key, place);
    }

    fn revise(&mut self, definition: &JobVersion, place: Place) {
        self.outcomes.remove(&definition.job);
        let versions = self.versions.entry(definition.incarnation).or_default();
        if versions.last_key_value().is_none_or(|(&latest, _)| latest < definition.version) {
            versions.insert(
                definition.version,
                VersionKeys { registered: place, stability: None, source: None, release: None, tag: None },
            );
        }
    }

    fn mark(&mut self, incarnation: Incarnation, version: Version, take: impl FnOnce(&mut VersionKeys)) {
        if let Some(keys) = self.versions.get_mut(&incarnation).and_then(|versions| versions.get_mut(&version)) {
            take(keys);
        }
    }

    /// The latest version goes only with its job.
    fn collect_versions(&mut self, incarnation: Incarnation, collected: &[Version]) {
        let Some(versions) = self.versions.get_mut(&incarnation) else { return };
        let latest = versions.keys().next_back().copied();
        for version in collected.iter().filter(|&&version| Some(version) != latest) {
            versions.remove(version);
        }
    }

    /// Nothing counts that comes after an alloc's end, or on another node's subject.
    fn say(&mut self, alloc: AllocId, subject: Subject, kinds: &[Said], place: Place) {
        if let Some(keys) = self.allocs.get_mut(&alloc)
            && !keys.has_ended()
            && subject.node().is_none_or(|node| node == keys.node)
        {
            kinds.iter().for_each(|&kind| keys.said[kind as usize] = Some(place));
        }
    }

    fn collect_alloc(&mut self, alloc: AllocId) {
        if self.allocs.get(&alloc).is_some_and(AllocKeys::has_ended) {
            self.allocs.remove(&alloc);
        }
    }

    fn steer(&mut self, deployment: DeploymentId, take: impl FnOnce(&mut DeploymentKeys)) {
        if let Some(keys) = self.deployments.get_mut(&deployment) {
            take(keys);
        }
    }

    fn node(&mut self, node: NodeId) -> &mut NodeKeys {
        self.nodes.entry(node).or_default()
    }

    pub fn into_filter(self) -> BaseFilter {
        let Self {
            seen,
            heads,
            versions,
            ledgers,
            scalings,
            lineages,
            outcomes,
            evals,
            allocs,
            nodes,
            findings,
            deployments,
            namespaces,
            pools,
            election,
            settings,
            level,
            access,
            passwords,
        } = self;
        let mut kept = vec![0_u64; seen as usize / 64 + 1];
        let mut keep = |place: Place| kept[place.get() as usize / 64] |= 1 << (place.get() % 64);
        [election, settings, level].into_iter().flatten().for_each(&mut keep);
        ledgers.into_values().chain(access.into_values()).for_each(&mut keep);
        passwords.into_values().for_each(|(_, place)| keep(place));
        scalings.into_values().flat_map(BTreeMap::into_values).for_each(&mut keep);
        namespaces.into_values().chain(pools.into_values()).for_each(&mut keep);
        let lineages = lineages.into_values().flat_map(BTreeMap::into_values);
        lineages.chain(outcomes.into_values()).for_each(&mut keep);
        for DeploymentKeys { started, state, promoted, paused, failed } in deployments.into_values() {
            [started, state, promoted, paused, failed].into_iter().flatten().for_each(&mut keep);
        }
        for VersionKeys { registered, stability, source, release, tag } in
            versions.into_values().flat_map(BTreeMap::into_values)
        {
            [Some(registered), stability, source, release, tag].into_iter().flatten().for_each(&mut keep);
        }
        for Exchange { opened, answered } in evals.into_values().chain(findings.into_values()) {
            answered.into_iter().chain([opened]).for_each(&mut keep);
        }
        for AllocKeys { placed, said, .. } in allocs.into_values() {
            said.into_iter().flatten().chain([placed]).for_each(&mut keep);
        }
        for NodeKeys { registration, rewind, inventory, orders, sync, down, eligibility, drain, drained } in
            nodes.into_values()
        {
            [registration, rewind, inventory, orders, sync, down, eligibility, drain, drained]
                .into_iter()
                .flatten()
                .for_each(&mut keep);
        }
        BaseFilter { seen: 0, kept, heads }
    }
}

impl Exchange {
    fn new(opened: Place) -> Self {
        Self { opened, answered: None }
    }
}

fn answer(exchange: Option<&mut Exchange>, place: Place) {
    if let Some(exchange) = exchange {
        exchange.answered = Some(place);
    }
}

impl AllocKeys {
    fn has_ended(&self) -> bool {
        self.said[Said::End as usize].is_some()
    }
}

impl Said {
    fn ack(order: Order) -> Self {
        match order {
            Order::Place => Self::PlaceAck,
            Order::Update(_) => Self::UpdateAck,
            Order::Stop => Self::StopAck,
        }
    }
}

/// What a [`Rule`] decided. It must be given the same records, in the same order.
#[derive(Debug)]
pub struct BaseFilter {
    seen: u64,
    /// One bit for each place.
    kept: Vec<u64>,
    heads: BTreeMap<Subject, Index>,
}

impl BaseFilter {
    /// What the base keeps of this record, under its own index, time and actor.
    pub fn sift(&mut self, mut entry: Entry) -> Option<Entry> {
        let subject = entry.subject;
        entry.abridge(|event| event.belongs_on(subject) && self.keeps_next());
        (!entry.record.events.is_empty() || self.heads.get(&subject) == Some(&entry.index)).then_some(entry)
    }

    fn keeps_next(&mut self) -> bool {
        self.seen += 1;
        self.kept.get(self.seen as usize / 64).is_some_and(|bits| bits >> (self.seen % 64) & 1 == 1)
    }
}
