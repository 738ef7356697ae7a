//! `fold(base + tail) == fold(whole history)`, over histories in which anything can come at any time.
//!
//! Ids come from small pools, so every race between subjects turns up: reports after an end, orders on another node's
//! subject, placements after a collection, decisions on a node that is gone, and events on a subject that is not
//! theirs.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_model::acl::{Policy, SecretHash, Token, TokenKind};
use orch_model::alloc::{LossCause, Order, Outcome, Phase, Placement, Resources, StopCause, StopOrder};
use orch_model::deployment::{Deployment, DeploymentStatus};
use orch_model::disk::{DiskHolder, DiskSource};
use orch_model::eval::{Algorithm, Evaluation, Plan, SchedulerSettings, Trigger};
use orch_model::id::{AccessorId, OrderCount, RecordId, RegistrationId, SchedulerId};
use orch_model::job::{Dispatch, JobOutcome, JobSpec, JobVersion, ScalingNote, SlotFate, VersionTag};
use orch_model::ledger::Ledger;
use orch_model::node::{Differences, Drain, GroupKey, NodeInfo, Workload};
use orch_model::record::{Role, Stamp};
use orch_model::scope::Scope;
use orch_model::secret::Secret;
use orch_model::service::ServiceReport;
use orch_model::task::{Action, TaskReport, TaskState};
use orch_model::variable::{Metadata, Variable, VariableKey};
use orch_model::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use strum::VariantNames;

use super::Rule;
use crate::{Projection, View};

const ALLOCS: u8 = 4;
const EVALS: u8 = 4;
const NODES: u8 = 2;
const FINDINGS: u8 = 2;
const KINDS: u8 = 47;

/// One event: its kind, whom it is about, what it says, and what happens around it.
type Move = (u8, u8, u8, u8);

/// Intents are fenced, so unlike all else they follow from the state of their job.
#[derive(Default)]
struct Author {
    history: Vec<Entry>,
    incarnations: u8,
    /// The one that holds the name: its number, its version and its first index.
    current: Option<(u8, Version, Index)>,
}

fn job() -> JobKey {
    JobKey::in_default_namespace("web")
}

fn definition(incarnation: u8, version: Version) -> Arc<JobVersion> {
    let spec = JobSpec::default();
    Arc::new(JobVersion { job: job(), incarnation: Incarnation::from_u128(incarnation.into()), version, spec })
}

fn node(who: u8) -> NodeId {
    NodeId::from_u128((who % NODES).into())
}

fn alloc(who: u8) -> AllocId {
    AllocId::from_u128((who % ALLOCS).into())
}

fn eval(who: u8) -> EvalId {
    EvalId::from_u128((who % EVALS).into())
}

fn finding(who: u8) -> FindingId {
    FindingId::from_u128((who % FINDINGS).into())
}

impl Author {
    fn add(&mut self, (kind, who, what, around): Move) {
        let next = Index(self.history.len() as u64 + 1);
        let (mut subject, event) = match kind {
            0..6 => (Subject::Intent, self.intent(kind, who, what, next)),
            6..20 => self.about_alloc(kind - 6, who, what),
            20..28 => about_node(kind - 20, who, what),
            29 if who < 128 => self.about_lineage(who, what),
            28..34 => self.other(kind - 28, who, what),
            34..44 => self.about_rollout(kind - 34, who, what),
            _ => (Subject::Intent, about_access(kind - 44, who, what)),
        };
        if around % 16 == 1 && subject != Subject::Intent {
            subject = Subject::Report(node(what));
        }
        match self.history.last_mut() {
            Some(last) if last.subject == subject && around % 2 == 0 && kind >= 6 => last.record.events.push(event),
            _ => {
                let (id, time) = (RecordId::from_u128(next.0.into()), Timestamp::from_nanos(around.into()));
                let (epoch, actor) = (Epoch::from_u128(1), Role::User.named(next.to_string()));
                let record = Record { id, epoch, time, actor, cause: None, events: vec![event] };
                self.history.push(Entry::new(next, subject, record));
            }
        }
    }

    fn pick(&self, who: u8) -> u8 {
        self.incarnations.saturating_sub(1 + who % 2)
    }

    fn intent(&mut self, kind: u8, who: u8, what: u8, index: Index) -> Event {
        let incarnation = Incarnation::from_u128(self.pick(who).into());
        match (kind, self.current) {
            (0..4, None) => {
                self.current = Some((self.incarnations, Version::ZERO, index));
                self.incarnations += 1;
                Event::JobRegistered { definition: definition(self.incarnations - 1, Version::ZERO), created: None }
            }
            (0..4, Some((number, version, created))) => {
                let (definition, purge) = (definition(number, version.next()), kind == 3 && what.is_multiple_of(2));
                self.current = (!purge).then_some((number, version.next(), created));
                match (kind, Some(created)) {
                    (3, created) => Event::JobDeregistered { definition, created, purge, skip_shutdown_delay: false },
                    (_, created) => Event::JobRegistered { definition, created },
                }
            }
            (4, _) => {
                let versions = (0..8).filter(|bit| what >> bit & 1 == 1).map(Version).collect();
                Event::JobVersionsCollected { job: job(), incarnation, versions }
            }
            _ => {
                let collected = self.pick(who);
                self.current.take_if(|(number, ..)| *number == collected);
                Event::JobCollected { job: job(), incarnation }
            }
        }
    }

    fn about_alloc(&self, kind: u8, who: u8, what: u8) -> (Subject, Event) {
        // Mostly an alloc is on the node that its id gives.
        let node = node(who ^ u8::from(what > 224));
        let (alloc, job, eval, version) = (alloc(who), job(), eval(what), Version(what.into()));
        let incarnation = Incarnation::from_u128(self.pick(what).into());
        let report = TaskReport {
            name: "t".into(),
            state: TaskState::Running,
            started: None,
            restarts: what.into(),
            events: Vec::new(),
        };
        let (tasks, skip_shutdown_delay) = (Arc::from([report]), what.is_multiple_of(2));
        let (assign, report) = (Subject::Assign(node), Subject::Report(node));
        match kind {
            0..3 => {
                let resources = Resources { cpu_mhz: what.into(), ..Resources::default() };
                let (group, ordinal, ports, replaces) = ("g".into(), 0, Vec::new(), None);
                let (cores, canary) = (Vec::new(), false);
                let placement = Placement {
                    alloc,
                    job,
                    incarnation,
                    version,
                    group,
                    ordinal,
                    node,
                    eval,
                    resources,
                    ports,
                    cores,
                    canary,
                    replaces,
                    disk: None,
                };
                (assign, Event::AllocPlaced(placement))
            }
            3 => (Subject::Intent, Event::AllocStopRequested { alloc, job, skip_shutdown_delay }),
            4 => (assign, Event::AllocUpdated { alloc, job, version, eval }),
            5 => {
                let order = StopOrder { eval, cause: StopCause::Requested, skip_shutdown_delay };
                (assign, Event::AllocStopOrdered { alloc, job, order })
            }
            6 => (assign, Event::AllocLost { alloc, job, eval, cause: LossCause::NodeDown }),
            7 if what.is_multiple_of(2) => {
                let source = DiskSource { holder: DiskHolder { alloc, node }, node_name: "n".into(), in_use: false };
                (report, Event::AllocDiskSettled { alloc, job, source, left: None })
            }
            7 | 8 => {
                let order = [Order::Place, Order::Update(version), Order::Stop][usize::from(what % 3)];
                (report, Event::AllocAcked { alloc, job, order })
            }
            9 | 10 => {
                let phase = [Phase::Pending, Phase::Running][usize::from(what % 2)];
                (report, Event::AllocTransitioned { alloc, job, phase, tasks })
            }
            11 => {
                let outcome = [Outcome::Complete, Outcome::Failed][usize::from(what % 2)];
                (report, Event::AllocEnded { alloc, job, outcome, tasks })
            }
            _ => (Subject::Gc, Event::AllocsCollected { job, incarnation, allocs: vec![alloc, self::alloc(what)] }),
        }
    }

    fn about_rollout(&self, kind: u8, who: u8, what: u8) -> (Subject, Event) {
        let (job, alloc, node, yes) = (job(), alloc(who), node(who), what > 127);
        let (deployment, version) = (DeploymentId::from_u128((who % 2).into()), Version((who % 2).into()));
        let status = if yes { DeploymentStatus::Running } else { DeploymentStatus::Successful };
        let (incarnation, groups) = (Incarnation::from_u128(0), Default::default());
        let state = Arc::new(Deployment { deployment, job: job.clone(), incarnation, version, status, groups });
        let (intent, plan) = (Subject::Intent, Subject::Plan);
        match (kind, what % 3) {
            (0, _) => (plan, Event::DeploymentStarted(state)),
            (1, 0) => (plan, Event::DeploymentEnded(state)),
            (1, _) => (plan, Event::DeploymentProgressed(state)),
            (2, 0) => (intent, Event::DeploymentPromoted { deployment, job, groups: [what.to_string().into()].into() }),
            (2, 1) => (intent, Event::DeploymentPauseSet { deployment, job, paused: yes }),
            (2, _) => (intent, Event::DeploymentFailRequested { deployment, job }),
            (3, 0) => (Subject::Gc, Event::DeploymentsCollected { job, deployments: vec![deployment] }),
            (3, 1) => (intent, about_scope(who, what)),
            (3, _) if what > 250 => (intent, Event::FormatRaised { level: FormatLevel::NEWEST }),
            (3, _) => {
                let settings = if yes {
                    SchedulerSettings::default()
                } else {
                    SchedulerSettings { preempting: Vec::new(), algorithm: Algorithm::Spread }
                };
                (intent, Event::SchedulerConfigured(settings))
            }
            (4, slot) if yes => {
                let incarnation = Incarnation::from_u128(self.pick(who).into());
                let note = Arc::new(ScalingNote { previous_count: what.into(), ..ScalingNote::default() });
                (intent, Event::ScalingNoted { job, incarnation, slot, note })
            }
            (5, version) if what % 4 == 1 => {
                let (incarnation, version) = (Incarnation::from_u128(self.pick(who).into()), Version(version.into()));
                let source = format!("sealed:1:{what:016x}:").parse().unwrap();
                (intent, Event::JobSourceKept { job, incarnation, version, source })
            }
            (4 | 5, version) if what % 4 == 2 => {
                let (incarnation, version) = (Incarnation::from_u128(self.pick(who).into()), Version(version.into()));
                let tag = VersionTag { name: what.to_string().into(), description: String::new() };
                if who < 160 {
                    (intent, Event::JobVersionTagged { job, incarnation, version, tag })
                } else {
                    (intent, Event::JobVersionUntagged { job, incarnation, version, name: tag.name })
                }
            }
            (4 | 5, version) => {
                let (incarnation, version) = (Incarnation::from_u128(self.pick(who).into()), Version(version.into()));
                (
                    [intent, plan][usize::from(kind % 2)],
                    Event::JobStabilitySet { job, incarnation, version, stable: yes },
                )
            }
            (6, 0) => (plan, Event::NodeDrained { node, drain: Index(what.into()) }),
            (6, _) => {
                let drain = yes.then(|| Drain::new(Timestamp::default(), None));
                (intent, Event::NodeDrainSet { node, drain })
            }
            (7, _) => (plan, Event::AllocUnreachable { alloc, job, until: Some(Timestamp::from_nanos(what.into())) }),
            (8, 1) => {
                let (name, address) = (what.to_string().into(), "127.0.0.1".into());
                let (provider, listing, checks) = Default::default();
                let service = ServiceReport { name, provider, task: None, address, port: None, listing, checks };
                (Subject::Report(node), Event::AllocServicesChanged { alloc, job, services: [service].into() })
            }
            (8, 2) if yes => {
                let action = Action::Restart { all_tasks: false };
                (intent, Event::AllocActionRequested { alloc, job, task: None, action })
            }
            (8, 2) if who > 170 => (intent, Event::StrayEndRequested { node, alloc }),
            (8, 2) if who > 85 => {
                let recovery = recovery::Recovery { dropped: vec![alloc], ..Default::default() };
                (Subject::Gc, Event::LogRecovered(Arc::new(recovery)))
            }
            (8, 2) => (intent, Event::NodeMetaRequested { node, changes: Default::default() }),
            (8, _) => (plan, Event::AllocReconnected { alloc, job }),
            (_, by) => {
                let subject = if by == 0 { intent } else { Subject::Report(node) };
                (subject, Event::AllocHealthJudged { alloc, job, version, healthy: yes, reason: Name::default() })
            }
        }
    }

    fn about_lineage(&self, who: u8, what: u8) -> (Subject, Event) {
        let (job, incarnation) = (job(), Incarnation::from_u128(self.pick(who).into()));
        let (time, child) = (Timestamp::from_nanos(what.into()), Name::from(what.to_string()));
        let event = match what % 6 {
            0 => Event::SlotReached { job, incarnation, slot: time, fate: SlotFate::Launched(child) },
            1 => Event::ChildrenCounted { job, incarnation, collected: what.into() },
            2 => {
                let number = u64::from(what) * Dispatch::KEPT_TOKENS + u64::from(who / 64);
                Event::DispatchTokenUsed { job, incarnation, number, token: child.clone(), child }
            }
            3 => Event::OutcomeRemembered { job, outcome: JobOutcome::Complete, ended: time },
            4 => Event::OutcomeForgotten { job },
            _ => {
                return (
                    Subject::Plan,
                    Event::DependenciesMet { job, incarnation, version: Version((who % 3).into()) },
                );
            }
        };
        (Subject::Intent, event)
    }

    fn other(&self, kind: u8, who: u8, what: u8) -> (Subject, Event) {
        let (job, incarnation) = (job(), Incarnation::from_u128(self.pick(who).into()));
        let (evals, finding, node) = (vec![eval(who), eval(what)], finding(who), node(what));
        match (kind, what % 5) {
            (0 | 1, _) => {
                // An eval's id can come again, but never for another incarnation.
                let incarnation = Incarnation::from_u128((who % 2).into());
                let trigger = Trigger::Requested { force_reschedule: what > 127 };
                let subject = [Subject::Intent, Subject::Plan][usize::from(kind)];
                (subject, Event::EvalCreated(Evaluation { eval: eval(who), job, incarnation, trigger }))
            }
            (2, _) => {
                let (version, updated, stopped, lost, waiting, follow_up, deployment, preempted) = Default::default();
                let plan = Plan {
                    job,
                    incarnation,
                    version,
                    evals,
                    placed: what.into(),
                    updated,
                    stopped,
                    lost,
                    waiting,
                    follow_up,
                    deployment,
                    preempted,
                };
                (Subject::Plan, Event::PlanCommitted(Arc::new(plan)))
            }
            (3, 0..3) => (Subject::Gc, Event::EvalsCollected { job, evals }),
            (3, _) => {
                let ledger = Arc::new(Ledger { version: Version(what.into()), ..Ledger::default() });
                (Subject::Gc, Event::LedgerCarried { job, incarnation, ledger })
            }
            (_, 0) => {
                let scheduler = SchedulerId::from_u128(who.into());
                (Subject::Plan, Event::SchedulerElected { scheduler, name: "s".into() })
            }
            (_, 1 | 2) => (Subject::Gc, Event::OrphanDetected { finding, node, orphans: Vec::new() }),
            (_, 3) => (Subject::Gc, Event::OrphanResolved { finding, node, resolution: who.to_string() }),
            _ => (Subject::Gc, Event::FindingsCollected { findings: vec![finding] }),
        }
    }
}

fn about_node(kind: u8, who: u8, what: u8) -> (Subject, Event) {
    let (node, registration) = (node(who), RegistrationId::from_u128(what.into()));
    let (group, forgotten) = ((what > 64).then(|| GroupKey { job: job(), name: "g".into() }), what > 192);
    let (task, handle) = ("t".into(), "pid 1".into());
    let running = vec![Workload { alloc: alloc(what), epoch: None, task, handle, group, forgotten }];
    let (assign, report) = (Subject::Assign(node), Subject::Report(node));
    match kind {
        0 => {
            let info = Arc::new(NodeInfo {
                name: what.to_string().into(),
                datacenter: "dc1".into(),
                pool: "default".into(),
                class: Name::default(),
                address: [127, 0, 0, 1].into(),
                capacity: Resources::default(),
                cores: Vec::new(),
                dynamic_ports: 1..=2,
                drivers: Default::default(),
                attributes: Default::default(),
                meta: Default::default(),
            });
            (report, Event::NodeRegistered { node, registration, info, inventory: running, rewound: forgotten })
        }
        1 => {
            let differences = Differences { unexplained: running, missing: vec![alloc(who)] };
            (report, Event::InventoryChanged { node, differences })
        }
        2 => {
            let jobs = vec![definition(0, Version::ZERO)];
            (assign, Event::OrdersSent { node, count: OrderCount(what.into()), jobs })
        }
        3 => (assign, Event::NodeSynced { node, registration, pages: 1, as_of: Index(what.into()) }),
        4 => (assign, Event::AllocsListed { node, page: 0, allocs: Vec::new() }),
        5 => (Subject::Plan, Event::NodeMarkedDown { node }),
        6 => {
            let subject = [Subject::Intent, Subject::Plan][usize::from(what % 2)];
            (subject, Event::NodeEligibilitySet { node, eligible: what > 127, reason: what.to_string() })
        }
        _ => (Subject::Gc, Event::NodeCollected { node }),
    }
}

fn about_scope(who: u8, what: u8) -> Event {
    let name = Name::from((who % 2).to_string());
    let (description, created) = (what.to_string(), Some(Index(1)));
    let scope = Arc::new(Scope { name: name.clone(), description, created, ..Scope::default() });
    match what % 4 {
        0 => Event::NamespaceDeleted { name },
        1 => Event::NodePoolDeleted { name },
        2 => Event::NamespaceSet(scope),
        _ => Event::NodePoolSet(scope),
    }
}

fn about_access(kind: u8, who: u8, what: u8) -> Event {
    let (accessor, name) = (AccessorId::from_u128((who % 2).into()), Name::from((who % 2).to_string()));
    // A later version says where the first one was, which a base may not keep.
    let created = Some(Index(1));
    let key = VariableKey::new("default", &name);
    match (kind, what % 3) {
        (0, 0) if what > 127 => Event::VariableDeleted { key },
        (0, _) if what > 247 => {
            let metadata = Metadata { key, created: Stamp::default(), modified: Stamp::default() };
            Event::VariableResealed { metadata, items: format!("sealed:1:{what:016x}:AAAA").parse().unwrap() }
        }
        (0, _) if what > 127 => {
            let items = format!("sealed:1:{what:016x}:AAAA").parse().unwrap();
            Event::VariableSet(Arc::new(Variable { key, items, created: (what % 2 == 1).then(Stamp::default) }))
        }
        (0, 0) => Event::PolicyDeleted { name },
        (0, _) => {
            let (description, text, rules) = (what.to_string(), String::new(), Default::default());
            Event::PolicySet(Arc::new(Policy { name, description, text, rules, created }))
        }
        (1, 0) => Event::TokenRevoked { accessor },
        (1, _) => {
            let (secret, kind) = (SecretHash::of(&Secret::new(name)), TokenKind::Management);
            let (name, issued, expires) = (what.to_string().into(), Timestamp::default(), None);
            Event::TokenSet(Arc::new(Token { accessor, secret, name, kind, global: false, issued, expires, created }))
        }
        (_, 0) => Event::AclBootstrapped { accessor },
        _ => about_keys(who, what),
    }
}

fn about_keys(who: u8, what: u8) -> Event {
    let key = format!("{:016x}", who % 2).try_into().unwrap();
    match what % 4 {
        0 => Event::KeyRemoved { key },
        1 => Event::KeyRetired { key, lost: what > 127 },
        2 => {
            let original = format!("sealed:1:{:016x}:AAAA", what / 128).parse().unwrap();
            Event::PasswordResealed { original, sealed: format!("sealed:1:{key}:AAAA").parse().unwrap() }
        }
        _ => Event::KeyAdopted { key },
    }
}

fn write(moves: Vec<Move>) -> Author {
    let mut author = Author::default();
    moves.into_iter().for_each(|next| author.add(next));
    author
}

fn compact(entries: &[Entry]) -> Vec<Entry> {
    let mut rule = Rule::default();
    entries.iter().for_each(|entry| rule.see(entry));
    let mut sieve = rule.into_filter();
    entries.iter().filter_map(|entry| sieve.sift(entry.clone())).collect()
}

fn fold(mut view: View, entries: &[Entry]) -> View {
    entries.iter().for_each(|entry| view.apply(entry));
    view
}

fn assert_same(from_base: &View, whole: &View) {
    assert_eq!(from_base.cluster, whole.cluster);
    assert_eq!(from_base.orphans, whole.orphans);
    for subject in [Subject::Intent, Subject::Plan, Subject::Gc] {
        assert_eq!(from_base.head(subject), whole.head(subject));
    }
}

fn moves() -> impl Strategy<Value = Vec<Move>> {
    prop::collection::vec((0..KINDS, any::<u8>(), any::<u8>(), any::<u8>()), 0..200)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_base_and_its_tail_fold_as_the_whole_history_does(moves in moves(), every in 1..60_usize) {
        let history = write(moves).history;
        let whole = fold(View::default(), &history);
        let (mut base, mut so_far, mut cut) = (Vec::new(), View::default(), 0);
        for segment in history.chunks(every) {
            (base, cut) = (compact(&[&base, segment].concat()), cut + segment.len());
            so_far = fold(so_far, segment);
            let mut loaded = fold(View::default(), &base);
            assert_same(&loaded, &so_far);
            loaded.reindex(Index(cut as u64));
            assert_same(&fold(loaded, &history[cut..]), &whole);
        }
        // So a base does not depend on when compactions ran.
        assert_eq!(base, compact(&history));
    }

    #[test]
    fn once_all_is_collected_a_base_holds_next_to_nothing(moves in moves()) {
        let mut author = write(moves);
        for who in 0..ALLOCS {
            // A variable's tombstone.
            author.add((44, who, 255, 0));
            // Its loss on either node, its tombstone, and those of an eval, a node, a finding, a deployment and access.
            for (kind, what) in [(12, 0), (12, 255), (18, 0), (31, 0), (27, 0), (32, 4), (37, 0), (44, 0), (45, 0)] {
                author.add((kind, who, what, 0));
            }
        }
        // The deletion of each namespace and node pool.
        for (who, what) in [(0, 4), (1, 4), (0, 1), (1, 1)] {
            author.add((37, who, what, 0));
        }
        // The removal of each key.
        for who in 0..2 {
            author.add((46, who, 4, 0));
        }
        // No outcome is remembered.
        author.add((29, 0, 4, 0));
        while author.incarnations > 0 {
            author.add((5, 0, 0, 0));
            author.incarnations -= 1;
        }
        author.add((5, 0, 0, 0));
        let lasting =
            ["FormatRaised", "SchedulerElected", "SchedulerConfigured", "KeyAdopted", "KeyRemoved", "AclBootstrapped"];
        let base = compact(&author.history);
        let left: Vec<&str> = base.iter().flat_map(Entry::events).map(Event::kind).collect();
        assert!(base.len() <= lasting.len() + 4 && left.iter().all(|kind| lasting.contains(kind)), "{base:#?}");
    }
}

#[test]
fn the_histories_hold_every_type_of_event() {
    let whats = || (0..15).chain(240..255);
    let moves = (0..KINDS).flat_map(|kind| whats().flat_map(move |what| [0, 100, 200].map(|who| (kind, who, what, 3))));
    let history = write(moves.collect()).history;
    let made: BTreeSet<&str> = history.iter().flat_map(Entry::events).map(Event::kind).collect();
    let lacking: Vec<_> = Event::VARIANTS.iter().filter(|kind| !made.contains(*kind)).collect();
    assert_eq!(lacking, [&"LogCompacted"], "a new event needs a move here, to hold its keys to the law");
}
