//! Generates random histories, on which the law of compaction is tested.
//!
//! A history is generated from a list of [`Step`]s, in which any event can come at any time. Ids come from small pools,
//! so every race between subjects turns up: reports after an end, orders on another node's subject, placements after a
//! collection, decisions on a node that is gone, and events on a subject that they do not belong on.

use std::collections::BTreeSet;
use std::sync::Arc;

use orch_model::acl::{Policy, SecretHash, Token, TokenKind};
use orch_model::alloc::{LossCause, Order, Outcome, Phase, Placement, Resources, StopCause, StopOrder};
use orch_model::deployment::{Deployment, DeploymentStatus};
use orch_model::disk::{DiskHolder, DiskSource};
use orch_model::eval::{Algorithm, Evaluation, Plan, SchedulerSettings, Trigger};
use orch_model::id::{AccessorId, OrderCount, RecordId, RegistrationId, SchedulerId};
use orch_model::job::{Dispatch, JobOutcome, JobSpec, JobVersion, LaunchOutcome, ScalingNote, VersionTag};
use orch_model::ledger::Ledger;
use orch_model::node::{Differences, Drain, GroupKey, NodeInfo, Workload};
use orch_model::rebalance::{Rebalance, RebalanceOutcome};
use orch_model::record::{Role, Stamp};
use orch_model::scope::Scope;
use orch_model::secret::Secret;
use orch_model::service::ServiceReport;
use orch_model::task::{Action, TaskReport, TaskState};
use orch_model::variable::{Metadata, Variable, VariableKey};
use orch_model::*;
use proptest::prelude::*;
use strum::VariantNames;

// The sizes of the pools of ids.
const ALLOCS: u8 = 4;
const EVALS: u8 = 4;
const NODES: u8 = 2;
const FINDINGS: u8 = 2;

// The values of `Step::kind` are divided into ranges, each with its own generator. These are the ranges' first values.
const JOB_KINDS: u8 = 0;
const ALLOC_KINDS: u8 = 6;
const NODE_KINDS: u8 = 20;
const EVAL_KINDS: u8 = 28;
const DEPLOYMENT_KINDS: u8 = 34;
const ACCESS_KINDS: u8 = 44;
const KINDS: u8 = 47;
/// Half of the steps of this kind are events about launches, and the other half are `EvalCreated`.
const LAUNCH_KIND: u8 = EVAL_KINDS + 1;

/// The random numbers from which one event is generated.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    /// Chooses a generator, and a branch within it.
    kind: u8,
    /// Chooses the ids from their pools. Some branches also use it to choose the type of event.
    entity: u8,
    /// Chooses the values of the event's fields, and the type of event within a branch.
    detail: u8,
    /// Chooses the record's time, whether the event joins the previous record, and whether it is on a wrong subject.
    framing: u8,
}

/// Builds a history of one job key. The events that give a job a version are all on the intent subject, whose fence
/// rules out races between them. So unlike other events they must be consistent with the job's state, which is tracked
/// here.
#[derive(Default)]
pub struct HistoryBuilder {
    pub history: Vec<Entry>,
    /// How many incarnations the job has had.
    incarnations: u8,
    current: Option<CurrentJob>,
}

/// The incarnation that holds the job's key.
#[derive(Clone, Copy)]
struct CurrentJob {
    /// The incarnation's number, which is also its id.
    number: u8,
    version: Version,
    created: Index,
}

fn job() -> JobKey {
    JobKey::in_default_namespace("web")
}

fn definition(incarnation: u8, version: Version) -> Arc<JobVersion> {
    let spec = JobSpec::default();
    Arc::new(JobVersion { job: job(), incarnation: Incarnation::from_u128(incarnation.into()), version, spec })
}

fn node(entity: u8) -> NodeId {
    NodeId::from_u128((entity % NODES).into())
}

fn alloc(entity: u8) -> AllocId {
    AllocId::from_u128((entity % ALLOCS).into())
}

fn eval(entity: u8) -> EvalId {
    EvalId::from_u128((entity % EVALS).into())
}

fn finding(entity: u8) -> FindingId {
    FindingId::from_u128((entity % FINDINGS).into())
}

impl HistoryBuilder {
    fn add(&mut self, Step { kind, entity, detail, framing }: Step) {
        let next = Index(self.history.len() as u64 + 1);
        let (mut subject, event) = match kind {
            JOB_KINDS..ALLOC_KINDS => (Subject::Intent, self.job_event(kind, entity, detail, next)),
            ALLOC_KINDS..NODE_KINDS => self.alloc_event(kind - ALLOC_KINDS, entity, detail),
            NODE_KINDS..EVAL_KINDS => node_event(kind - NODE_KINDS, entity, detail),
            LAUNCH_KIND if entity < 128 => self.launch_event(entity, detail),
            EVAL_KINDS..DEPLOYMENT_KINDS => self.eval_or_finding_event(kind - EVAL_KINDS, entity, detail),
            DEPLOYMENT_KINDS..ACCESS_KINDS => {
                self.deployment_or_operator_event(kind - DEPLOYMENT_KINDS, entity, detail)
            }
            _ => (Subject::Intent, access_event(kind - ACCESS_KINDS, entity, detail)),
        };
        // Now and then, the event is moved to a node's report subject, where it may be invalid.
        if framing % 16 == 1 && subject != Subject::Intent {
            subject = Subject::Report(node(detail));
        }
        match self.history.last_mut() {
            Some(last) if last.subject == subject && framing % 2 == 0 && kind >= ALLOC_KINDS => {
                last.record.events.push(event)
            }
            _ => {
                let id = RecordId::from_u128(next.0.into());
                let time = Timestamp::from_nanos(framing.into());
                let epoch = Epoch::from_u128(1);
                let actor = Role::User.named(next.to_string());
                let record = Record { id, epoch, time, actor, sender: None, cause: None, events: vec![event] };
                self.history.push(Entry::new(next, subject, record));
            }
        }
    }

    /// Adds a tombstone for every entity that a history can contain.
    pub fn collect_everything(&mut self) {
        let mut add = |expected: &str, kind, entity, detail| {
            self.add(Step { kind, entity, detail, framing: 0 });
            let last = self.history.last().and_then(|entry| entry.record.events.last());
            assert_eq!(last.map(Event::kind), Some(expected));
        };
        for entity in 0..ALLOCS {
            add("VariableDeleted", ACCESS_KINDS, entity, 255);
            // The alloc may be on either node, and must have ended before it can be collected.
            add("AllocLost", ALLOC_KINDS + 6, entity, 0);
            add("AllocLost", ALLOC_KINDS + 6, entity, 255);
            add("AllocsCollected", ALLOC_KINDS + 12, entity, 0);
            add("EvalsCollected", EVAL_KINDS + 3, entity, 0);
            add("NodeCollected", NODE_KINDS + 7, entity, 0);
            add("FindingsCollected", EVAL_KINDS + 4, entity, 4);
            add("DeploymentsCollected", DEPLOYMENT_KINDS + 3, entity, 0);
            add("PolicyDeleted", ACCESS_KINDS, entity, 0);
            add("TokenRevoked", ACCESS_KINDS + 1, entity, 0);
        }
        for entity in 0..2 {
            add("NamespaceDeleted", DEPLOYMENT_KINDS + 3, entity, 4);
            add("NodePoolDeleted", DEPLOYMENT_KINDS + 3, entity, 1);
            add("KeyRemoved", ACCESS_KINDS + 2, entity, 4);
        }
        add("OutcomeForgotten", LAUNCH_KIND, 0, 4);

        // This step is `JobCollected` for the latest incarnation.
        let collect_job = Step { kind: JOB_KINDS + 5, entity: 0, detail: 0, framing: 0 };
        while self.incarnations > 0 {
            self.add(collect_job);
            self.incarnations -= 1;
        }
        self.add(collect_job);
    }

    /// Chooses the job's latest incarnation, or the one before it.
    fn recent_incarnation(&self, entity: u8) -> u8 {
        self.incarnations.saturating_sub(1 + entity % 2)
    }

    fn job_event(&mut self, kind: u8, entity: u8, detail: u8, index: Index) -> Event {
        let incarnation = Incarnation::from_u128(self.recent_incarnation(entity).into());
        match (kind, self.current) {
            (0..4, None) => {
                self.current = Some(CurrentJob { number: self.incarnations, version: Version::ZERO, created: index });
                self.incarnations += 1;
                Event::JobRegistered { definition: definition(self.incarnations - 1, Version::ZERO), created: None }
            }
            (0..4, Some(CurrentJob { number, version, created })) => {
                let definition = definition(number, version.next());
                let purge = kind == 3 && detail.is_multiple_of(2);
                self.current = (!purge).then_some(CurrentJob { number, version: version.next(), created });
                match (kind, Some(created)) {
                    (3, created) => Event::JobDeregistered { definition, created, purge, skip_shutdown_delay: false },
                    (_, created) => Event::JobRegistered { definition, created },
                }
            }
            (4, _) => {
                let versions = (0..8).filter(|bit| detail >> bit & 1 == 1).map(Version).collect();
                Event::JobVersionsCollected { job: job(), incarnation, versions }
            }
            _ => {
                let collected = self.recent_incarnation(entity);
                self.current.take_if(|current| current.number == collected);
                Event::JobCollected { job: job(), incarnation }
            }
        }
    }

    fn alloc_event(&self, kind: u8, entity: u8, detail: u8) -> (Subject, Event) {
        // An alloc's id usually determines its node, but one event in eight names the other node.
        let node = node(entity ^ u8::from(detail > 224));
        let alloc = alloc(entity);
        let job = job();
        let eval = eval(detail);
        let version = Version(detail.into());
        let incarnation = Incarnation::from_u128(self.recent_incarnation(detail).into());
        let report = TaskReport {
            name: "t".into(),
            state: TaskState::Running,
            started: None,
            restarts: detail.into(),
            events: Vec::new(),
        };
        let tasks = Arc::from([report]);
        let skip_shutdown_delay = detail.is_multiple_of(2);
        let assign = Subject::Assign(node);
        let report = Subject::Report(node);
        match kind {
            0..3 => {
                let resources = Resources { cpu_mhz: detail.into(), ..Resources::default() };
                let placement = Placement {
                    alloc,
                    job,
                    incarnation,
                    version,
                    group: "g".into(),
                    ordinal: 0,
                    node,
                    eval,
                    resources,
                    ports: Vec::new(),
                    cores: Vec::new(),
                    canary: false,
                    replaces: None,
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
            7 if detail.is_multiple_of(2) => {
                let source = DiskSource { holder: DiskHolder { alloc, node }, node_name: "n".into(), in_use: false };
                (report, Event::AllocDiskSettled { alloc, job, source, left: None })
            }
            7 | 8 => {
                let order = [Order::Place, Order::Update(version), Order::Stop][usize::from(detail % 3)];
                (report, Event::AllocAcked { alloc, job, order })
            }
            9 | 10 => {
                let phase = [Phase::Pending, Phase::Running][usize::from(detail % 2)];
                (report, Event::AllocTransitioned { alloc, job, phase, tasks })
            }
            11 => {
                let outcome = [Outcome::Complete, Outcome::Failed][usize::from(detail % 2)];
                (report, Event::AllocEnded { alloc, job, outcome, tasks })
            }
            _ => (Subject::Gc, Event::AllocsCollected { job, incarnation, allocs: vec![alloc, self::alloc(detail)] }),
        }
    }

    fn deployment_or_operator_event(&self, kind: u8, entity: u8, detail: u8) -> (Subject, Event) {
        let job = job();
        let alloc = alloc(entity);
        let node = node(entity);
        let flag = detail > 127;
        let deployment = DeploymentId::from_u128((entity % 2).into());
        let version = Version((entity % 2).into());
        let status = if flag { DeploymentStatus::Running } else { DeploymentStatus::Successful };
        let incarnation = Incarnation::from_u128(0);
        let groups = Default::default();
        let state = Arc::new(Deployment { deployment, job: job.clone(), incarnation, version, status, groups });
        let intent = Subject::Intent;
        let plan = Subject::Plan;
        match (kind, detail % 3) {
            (0, _) => (plan, Event::DeploymentStarted(state)),
            (1, 0) => (plan, Event::DeploymentEnded(state)),
            (1, _) => (plan, Event::DeploymentProgressed(state)),
            (2, 0) => {
                (intent, Event::DeploymentPromoted { deployment, job, groups: [detail.to_string().into()].into() })
            }
            (2, 1) => (intent, Event::DeploymentPauseSet { deployment, job, paused: flag }),
            (2, _) => (intent, Event::DeploymentFailRequested { deployment, job }),
            (3, 0) => (Subject::Gc, Event::DeploymentsCollected { job, deployments: vec![deployment] }),
            (3, 1) => (intent, scope_event(entity, detail)),
            (3, _) if detail > 250 => (intent, Event::FormatRaised { level: FormatLevel::NEWEST }),
            (3, _) => {
                let settings = if flag {
                    SchedulerSettings::default()
                } else {
                    SchedulerSettings { preempting: Vec::new(), algorithm: Algorithm::Spread }
                };
                (intent, Event::SchedulerConfigured(settings))
            }
            (4 | 5, _) => self.version_event(kind, entity, detail),
            (6, 0) => (plan, Event::NodeDrained { node, drain: Index(detail.into()) }),
            (6, _) => {
                let drain = flag.then(|| Drain::new(Timestamp::default(), None));
                (intent, Event::NodeDrainSet { node, drain })
            }
            (7, _) => (plan, Event::AllocUnreachable { alloc, job, until: Some(Timestamp::from_nanos(detail.into())) }),
            (8, 1) => {
                let service = ServiceReport {
                    name: detail.to_string().into(),
                    provider: Default::default(),
                    task: None,
                    address: "127.0.0.1".into(),
                    port: None,
                    listing: Default::default(),
                    checks: Vec::new(),
                };
                (Subject::Report(node), Event::AllocServicesChanged { alloc, job, services: [service].into() })
            }
            (8, 2) if flag && entity > 170 => {
                let occurrences = audit::Occurrences::once(Timestamp::default());
                (Subject::Audit, Event::Audited { act: Arc::new(audit::Act::BackupTaken), occurrences })
            }
            (8, 2) if flag => {
                let action = Action::Restart { all_tasks: false };
                (intent, Event::AllocActionRequested { alloc, job, task: None, action, arguments: None })
            }
            (8, 2) if entity > 170 => (intent, Event::StrayEndRequested { node, alloc }),
            (8, 2) if entity > 85 => {
                let recovery = recovery::Recovery { dropped: vec![alloc], ..Default::default() };
                (Subject::Gc, Event::LogRecovered(Arc::new(recovery)))
            }
            (8, 2) => (intent, Event::NodeMetaRequested { node, changes: Default::default() }),
            (8, _) => (plan, Event::AllocReconnected { alloc, job }),
            (_, writer) => {
                let subject = if writer == 0 { intent } else { Subject::Report(node) };
                (subject, Event::AllocHealthJudged { alloc, job, version, healthy: flag, reason: Name::default() })
            }
        }
    }

    /// An event that annotates a job or one of its versions. `kind` is 4 or 5.
    fn version_event(&self, kind: u8, entity: u8, detail: u8) -> (Subject, Event) {
        let job = job();
        let incarnation = Incarnation::from_u128(self.recent_incarnation(entity).into());
        let version = Version((detail % 3).into());
        let event = if kind == 4 && detail > 127 {
            let note = Arc::new(ScalingNote { previous_count: detail.into(), ..ScalingNote::default() });
            Event::ScalingNoted { job, incarnation, slot: detail % 3, note }
        } else if kind == 5 && detail % 4 == 1 {
            let source = format!("sealed:1:{detail:016x}:").parse().unwrap();
            Event::JobSourceKept { job, incarnation, version, source }
        } else if detail % 4 == 2 {
            let tag = VersionTag { name: detail.to_string().into(), description: String::new() };
            if entity < 160 {
                Event::JobVersionTagged { job, incarnation, version, tag }
            } else {
                Event::JobVersionUntagged { job, incarnation, version, name: tag.name }
            }
        } else {
            let subject = if kind == 4 { Subject::Intent } else { Subject::Plan };
            return (subject, Event::JobStabilitySet { job, incarnation, version, stable: detail > 127 });
        };
        (Subject::Intent, event)
    }

    fn launch_event(&self, entity: u8, detail: u8) -> (Subject, Event) {
        let job = job();
        let incarnation = Incarnation::from_u128(self.recent_incarnation(entity).into());
        let time = Timestamp::from_nanos(detail.into());
        let child = Name::from(detail.to_string());
        let event = match detail % 8 {
            0 => Event::SlotReached { job, incarnation, slot: time, fate: LaunchOutcome::Launched(child) },
            1 => Event::ChildrenCounted { job, incarnation, collected: detail.into() },
            2 => {
                let number = u64::from(detail) * Dispatch::KEPT_TOKENS + u64::from(entity / 64);
                Event::DispatchTokenUsed { job, incarnation, number, token: child.clone(), child }
            }
            3 => Event::OutcomeRemembered { job, outcome: JobOutcome::Complete, ended: time },
            4 => Event::OutcomeForgotten { job },
            5 => {
                let request = Rebalance { job, incarnation, version: Version::ZERO, moves: Vec::new(), deadline: time };
                Event::RebalanceRequested(Arc::new(request))
            }
            6 => {
                // An end is on the plan subject, so it can come after its job's tombstone.
                let incarnation = Incarnation::from_u128((entity % 3).into());
                let (request, outcome) = (Index(entity.into()), RebalanceOutcome::Complete);
                return (Subject::Plan, Event::RebalanceEnded { job, incarnation, request, outcome, moved: 1 });
            }
            _ => {
                return (
                    Subject::Plan,
                    Event::DependenciesMet { job, incarnation, version: Version((entity % 3).into()) },
                );
            }
        };
        (Subject::Intent, event)
    }

    fn eval_or_finding_event(&self, kind: u8, entity: u8, detail: u8) -> (Subject, Event) {
        let job = job();
        let incarnation = Incarnation::from_u128(self.recent_incarnation(entity).into());
        let evals = vec![eval(entity), eval(detail)];
        let finding = finding(entity);
        let node = node(detail);
        match (kind, detail % 5) {
            (0 | 1, _) => {
                // An eval's id can come again, but never for another incarnation.
                let incarnation = Incarnation::from_u128((entity % 2).into());
                let trigger = Trigger::Requested { force_reschedule: detail > 127 };
                let subject = [Subject::Intent, Subject::Plan][usize::from(kind)];
                (subject, Event::EvalCreated(Evaluation { eval: eval(entity), job, incarnation, trigger }))
            }
            (2, _) => {
                let plan = Plan {
                    job,
                    incarnation,
                    version: None,
                    evals,
                    placed: detail.into(),
                    updated: 0,
                    stopped: 0,
                    lost: 0,
                    waiting: Vec::new(),
                    follow_up: None,
                    deployment: None,
                    preempted: 0,
                };
                (Subject::Plan, Event::PlanCommitted(Arc::new(plan)))
            }
            (3, 0..3) => (Subject::Gc, Event::EvalsCollected { job, evals }),
            (3, _) => {
                let ledger = Arc::new(Ledger { version: Version(detail.into()), ..Ledger::default() });
                (Subject::Gc, Event::LedgerCarried { job, incarnation, ledger })
            }
            (_, 0) => {
                let scheduler = SchedulerId::from_u128(entity.into());
                (Subject::Plan, Event::SchedulerElected { scheduler, name: "s".into() })
            }
            (_, 1 | 2) => (Subject::Gc, Event::OrphanDetected { finding, node, orphans: Vec::new() }),
            (_, 3) => (Subject::Gc, Event::OrphanResolved { finding, node, resolution: entity.to_string() }),
            _ => (Subject::Gc, Event::FindingsCollected { findings: vec![finding] }),
        }
    }
}

fn node_event(kind: u8, entity: u8, detail: u8) -> (Subject, Event) {
    let node = node(entity);
    let registration = RegistrationId::from_u128(detail.into());
    let group = (detail > 64).then(|| GroupKey { job: job(), name: "g".into() });
    let forgotten = detail > 192;
    let task = "t".into();
    let handle = "pid 1".into();
    let running = vec![Workload { alloc: alloc(detail), epoch: None, task, handle, group, forgotten }];
    let assign = Subject::Assign(node);
    let report = Subject::Report(node);
    match kind {
        0 => {
            let info = Arc::new(NodeInfo {
                name: detail.to_string().into(),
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
            let differences = Differences { unexplained: running, missing: vec![alloc(entity)] };
            (report, Event::InventoryChanged { node, differences })
        }
        2 => {
            let jobs = vec![definition(0, Version::ZERO)];
            (assign, Event::OrdersSent { node, count: OrderCount(detail.into()), jobs })
        }
        3 => (assign, Event::NodeSynced { node, registration, pages: 1, as_of: Index(detail.into()) }),
        4 => (assign, Event::AllocsListed { node, page: 0, allocs: Vec::new() }),
        5 => (Subject::Plan, Event::NodeMarkedDown { node }),
        6 => {
            let subject = [Subject::Intent, Subject::Plan][usize::from(detail % 2)];
            (subject, Event::NodeEligibilitySet { node, eligible: detail > 127, reason: detail.to_string() })
        }
        _ => (Subject::Gc, Event::NodeCollected { node }),
    }
}

fn scope_event(entity: u8, detail: u8) -> Event {
    let name = Name::from((entity % 2).to_string());
    let description = detail.to_string();
    let created = Some(Index(1));
    let scope = Arc::new(Scope { name: name.clone(), description, created, ..Scope::default() });
    match detail % 4 {
        0 => Event::NamespaceDeleted { name },
        1 => Event::NodePoolDeleted { name },
        2 => Event::NamespaceSet(scope),
        _ => Event::NodePoolSet(scope),
    }
}

fn access_event(kind: u8, entity: u8, detail: u8) -> Event {
    let accessor = AccessorId::from_u128((entity % 2).into());
    let name = Name::from((entity % 2).to_string());
    // An update carries the index of the first version, which a base may not keep.
    let created = Some(Index(1));
    let key = VariableKey::new("default", &name);
    match (kind, detail % 3) {
        (0, 0) if detail > 127 => Event::VariableDeleted { key },
        (0, _) if detail > 247 => {
            let metadata = Metadata { key, created: Stamp::default(), modified: Stamp::default() };
            Event::VariableResealed { metadata, items: format!("sealed:1:{detail:016x}:AAAA").parse().unwrap() }
        }
        (0, _) if detail > 127 => {
            let items = format!("sealed:1:{detail:016x}:AAAA").parse().unwrap();
            Event::VariableSet(Arc::new(Variable { key, items, created: (detail % 2 == 1).then(Stamp::default) }))
        }
        (0, 0) => Event::PolicyDeleted { name },
        (0, _) => {
            let description = detail.to_string();
            let text = String::new();
            let rules = Default::default();
            Event::PolicySet(Arc::new(Policy { name, description, text, rules, created }))
        }
        (1, 0) => Event::TokenRevoked { accessor },
        (1, _) => {
            let secret = SecretHash::of(&Secret::new(name));
            let kind = TokenKind::Management;
            let name = detail.to_string().into();
            let issued = Timestamp::default();
            let expires = None;
            Event::TokenSet(Arc::new(Token { accessor, secret, name, kind, global: false, issued, expires, created }))
        }
        (_, 0) => Event::AclBootstrapped { accessor },
        _ => keyring_event(entity, detail),
    }
}

fn keyring_event(entity: u8, detail: u8) -> Event {
    let key = format!("{:016x}", entity % 2).try_into().unwrap();
    match detail % 4 {
        0 => Event::KeyRemoved { key },
        1 => Event::KeyRetired { key, lost: detail > 127 },
        2 => {
            let original = format!("sealed:1:{:016x}:AAAA", detail / 128).parse().unwrap();
            Event::PasswordResealed { original, sealed: format!("sealed:1:{key}:AAAA").parse().unwrap() }
        }
        _ => Event::KeyAdopted { key },
    }
}

pub fn build_history(steps: Vec<Step>) -> HistoryBuilder {
    let mut builder = HistoryBuilder::default();
    for step in steps {
        builder.add(step);
    }
    builder
}

pub fn steps() -> impl Strategy<Value = Vec<Step>> {
    let numbers = (0..KINDS, any::<u8>(), any::<u8>(), any::<u8>());
    prop::collection::vec(
        numbers.prop_map(|(kind, entity, detail, framing)| Step { kind, entity, detail, framing }),
        0..200,
    )
}

#[test]
fn the_histories_contain_every_type_of_event() {
    let details = || (0..15).chain(240..255);
    let steps = (0..KINDS).flat_map(|kind| {
        details().flat_map(move |detail| [0, 100, 200].map(|entity| Step { kind, entity, detail, framing: 3 }))
    });
    let history = build_history(steps.collect()).history;
    let made: BTreeSet<&str> = history.iter().flat_map(Entry::events).map(Event::kind).collect();
    let lacking: Vec<_> = Event::VARIANTS.iter().filter(|kind| !made.contains(*kind)).collect();
    assert_eq!(
        lacking,
        [&"LogCompacted"],
        "a new event needs a branch in a generator, so that the law is tested for it"
    );
}
