//! The events: facts, decided before they are appended, so that replaying them decides nothing.
//!
//! Two habits make the log compactable. An event states the whole of the thing that it is about, so a later one of the
//! same kind supersedes it. And an event names its job where it has one, so it can be read, filtered and authorised
//! long after everything around it has been collected.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::acl::{Policy, Token};
use crate::alloc::{Assignment, LossCause, Order, Outcome, Phase, Placement, StopOrder};
use crate::archive::Compacted;
use crate::deployment::Deployment;
use crate::disk::DiskSource;
use crate::eval::{Algorithm, Evaluation, Plan, SchedulerSettings, Trigger, Waiting};
use crate::id::{AccessorId, OrderCount, RegistrationId, SchedulerId};
use crate::job::{JobOutcome, JobVersion, ScalingNote, SlotFate, VersionTag};
use crate::ledger::Ledger;
use crate::node::{Differences, Drain, MetaChanges, NodeInfo, Workload};
use crate::orphan::Orphan;
use crate::recovery::Recovery;
use crate::scope::Scope;
use crate::secret::{KeyId, Sealed};
use crate::service::ServiceReport;
use crate::task::{Action, TaskReport};
use crate::variable::{Metadata, Variable, VariableKey};
use crate::{
    AllocId, DeploymentId, EvalId, FindingId, FormatLevel, Incarnation, Index, JobKey, Name, NodeId, Subject,
    Timestamp, Version, is_default,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Event {
    // On `orch.intent`.
    /// Every control service reads this level, so the cluster may write it from here on.
    FormatRaised {
        level: FormatLevel,
    },
    /// A new version of a job, which is to run.
    JobRegistered {
        definition: Arc<JobVersion>,
        /// The index of the incarnation's first version. `None` when that is this record.
        #[serde(default, skip_serializing_if = "is_default")]
        created: Option<Index>,
    },
    /// A new version of a job, which is not to run. A purge also frees the job's name.
    JobDeregistered {
        definition: Arc<JobVersion>,
        #[serde(default, skip_serializing_if = "is_default")]
        created: Option<Index>,
        purge: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        skip_shutdown_delay: bool,
    },
    /// Also on `orch.plan`, when the scheduler looks at a job unasked.
    EvalCreated(Evaluation),
    AllocStopRequested {
        alloc: AllocId,
        job: JobKey,
        #[serde(default, skip_serializing_if = "is_default")]
        skip_shutdown_delay: bool,
    },
    /// Only for the record: the request goes straight to the node, and the task's own events tell what came of it.
    AllocActionRequested {
        alloc: AllocId,
        job: JobKey,
        /// `None` is every task that runs.
        #[serde(default, skip_serializing_if = "is_default")]
        task: Option<Name>,
        action: Action,
    },
    /// Only for the record: the node keeps its metadata, and registers again when that has changed.
    NodeMetaRequested {
        node: NodeId,
        changes: MetaChanges,
    },
    /// Only for the record: the request goes straight to the node, whose inventory tells what came of it.
    StrayEndRequested {
        node: NodeId,
        alloc: AllocId,
    },
    /// Also on `orch.plan`, when the scheduler gives up on a node.
    NodeEligibilitySet {
        node: NodeId,
        eligible: bool,
        reason: String,
    },
    /// Starts or changes a drain, or with `None` cancels it. The node's eligibility is set in the same record.
    NodeDrainSet {
        node: NodeId,
        drain: Option<Drain>,
    },
    /// `groups` are all that have been promoted so far.
    DeploymentPromoted {
        deployment: DeploymentId,
        job: JobKey,
        groups: BTreeSet<Name>,
    },
    DeploymentPauseSet {
        deployment: DeploymentId,
        job: JobKey,
        paused: bool,
    },
    DeploymentFailRequested {
        deployment: DeploymentId,
        job: JobKey,
    },
    /// A stable version is one to revert to. Also on `orch.plan`, when its deployment succeeds.
    JobStabilitySet {
        job: JobKey,
        incarnation: Incarnation,
        version: Version,
        stable: bool,
    },
    /// The file and the variables that a version was submitted from. They can hold secrets, and go with the version.
    JobSourceKept {
        job: JobKey,
        incarnation: Incarnation,
        version: Version,
        source: Sealed,
    },
    /// It replaces the version's earlier tag. While a version has one, neither it nor its job is collected.
    JobVersionTagged {
        job: JobKey,
        incarnation: Incarnation,
        version: Version,
        tag: VersionTag,
    },
    JobVersionUntagged {
        job: JobKey,
        incarnation: Incarnation,
        version: Version,
        name: Name,
    },
    /// It supersedes the job's earlier note in that slot. A new count is a new version, in the same record.
    ScalingNoted {
        job: JobKey,
        incarnation: Incarnation,
        slot: u8,
        note: Arc<ScalingNote>,
    },
    /// No slot of the periodic job up to this one is ever launched from here on.
    SlotReached {
        job: JobKey,
        incarnation: Incarnation,
        slot: Timestamp,
        fate: SlotFate,
    },
    /// The child that is registered in the same record is the answer to this idempotency token. It supersedes the
    /// job's token whose number is [`KEPT_TOKENS`](crate::job::Dispatch::KEPT_TOKENS) lower.
    DispatchTokenUsed {
        job: JobKey,
        incarnation: Incarnation,
        number: u64,
        token: Name,
        child: Name,
    },
    /// How many of the job's children have been collected in all.
    ChildrenCounted {
        job: JobKey,
        incarnation: Incarnation,
        collected: u64,
    },
    /// How the job that is collected in the same record had ended, for those that depend on it. It holds until a job
    /// takes the name again.
    OutcomeRemembered {
        job: JobKey,
        outcome: JobOutcome,
        ended: Timestamp,
    },
    OutcomeForgotten {
        job: JobKey,
    },
    SchedulerConfigured(SchedulerSettings),
    NamespaceSet(Arc<Scope>),
    NamespaceDeleted {
        name: Name,
    },
    NodePoolSet(Arc<Scope>),
    NodePoolDeleted {
        name: Name,
    },
    JobVersionsCollected {
        job: JobKey,
        incarnation: Incarnation,
        versions: Vec<Version>,
    },
    /// Drops the incarnation's versions and ledger. It is an intent, so that it cannot race with a registration.
    JobCollected {
        job: JobKey,
        incarnation: Incarnation,
    },
    /// New secrets are sealed with this key. If another was active, that is retired in the same record.
    KeyAdopted {
        key: KeyId,
    },
    /// The key seals nothing more. With `lost`, an operator chose to go on without it.
    KeyRetired {
        key: KeyId,
        #[serde(default, skip_serializing_if = "is_default")]
        lost: bool,
    },
    /// Every api service erases the key, and nothing that it sealed is opened again.
    KeyRemoved {
        key: KeyId,
    },
    /// The variable is as it was, under another key.
    VariableResealed {
        metadata: Metadata,
        items: Sealed,
    },
    /// `sealed` is, under another key, the password that jobs hold as `original`. It goes with that key's removal.
    PasswordResealed {
        original: Sealed,
        sealed: Sealed,
    },
    /// From here on, requests need tokens. The first is set in the same record.
    AclBootstrapped {
        accessor: AccessorId,
    },
    VariableSet(Arc<Variable>),
    VariableDeleted {
        key: VariableKey,
    },
    PolicySet(Arc<Policy>),
    PolicyDeleted {
        name: Name,
    },
    TokenSet(Arc<Token>),
    TokenRevoked {
        accessor: AccessorId,
    },

    // On `orch.plan`.
    /// Appending this fences whichever scheduler was active.
    SchedulerElected {
        scheduler: SchedulerId,
        name: Name,
    },
    PlanCommitted(Arc<Plan>),
    /// The node has been silent for too long. It is down until its next sync.
    NodeMarkedDown {
        node: NodeId,
    },

    /// Nothing is left running of what the drain that was set at index `drain` had to move.
    NodeDrained {
        node: NodeId,
        drain: Index,
    },
    /// This version of the job may start, whatever becomes of the jobs that it depends on.
    DependenciesMet {
        job: JobKey,
        incarnation: Incarnation,
        version: Version,
    },
    DeploymentStarted(Arc<Deployment>),
    DeploymentProgressed(Arc<Deployment>),
    DeploymentEnded(Arc<Deployment>),
    /// Its node is down. It is lost at `until`, or sooner if it is replaced or stopped.
    AllocUnreachable {
        alloc: AllocId,
        job: JobKey,
        until: Option<Timestamp>,
    },
    AllocReconnected {
        alloc: AllocId,
        job: JobKey,
    },

    // On `orch.assign.<node>`.
    /// Opens every assign record, and holds each job version that the record's orders need.
    OrdersSent {
        node: NodeId,
        count: OrderCount,
        #[serde(default, skip_serializing_if = "is_default")]
        jobs: Vec<Arc<JobVersion>>,
    },
    AllocPlaced(Placement),
    /// The alloc moves on to another version of its job, and its processes stay.
    AllocUpdated {
        alloc: AllocId,
        job: JobKey,
        version: Version,
        eval: EvalId,
    },
    AllocStopOrdered {
        alloc: AllocId,
        job: JobKey,
        order: StopOrder,
    },
    /// The one end that is declared without the node's word.
    AllocLost {
        alloc: AllocId,
        job: JobKey,
        eval: EvalId,
        cause: LossCause,
    },
    /// One page of a full sync, from 0. Pages take effect with the `NodeSynced` that follows them.
    AllocsListed {
        node: NodeId,
        page: u32,
        allocs: Vec<Assignment>,
    },
    /// The last `pages` pages are every live alloc of the node, as the log stood at `as_of`. The node is ready.
    NodeSynced {
        node: NodeId,
        registration: RegistrationId,
        pages: u32,
        as_of: Index,
    },

    // On `orch.report.<node>`.
    /// The node asks for a full sync, and says what it is and all that it runs.
    NodeRegistered {
        node: NodeId,
        registration: RegistrationId,
        info: Arc<NodeInfo>,
        inventory: Vec<Workload>,
        /// Whether the node has just found that the log no longer holds a record which it had read.
        #[serde(default, skip_serializing_if = "is_default")]
        rewound: bool,
    },
    AllocAcked {
        alloc: AllocId,
        job: JobKey,
        order: Order,
    },
    /// The alloc has its slot's files from here on. It has taken them over from `source`, unless `left` says why not.
    AllocDiskSettled {
        alloc: AllocId,
        job: JobKey,
        source: DiskSource,
        #[serde(default, skip_serializing_if = "is_default")]
        left: Option<Name>,
    },
    AllocTransitioned {
        alloc: AllocId,
        job: JobKey,
        phase: Phase,
        tasks: Arc<[TaskReport]>,
    },
    /// Every process of the alloc is gone. An alloc's first end is final: all that is said of it later is ignored.
    AllocEnded {
        alloc: AllocId,
        job: JobKey,
        outcome: Outcome,
        tasks: Arc<[TaskReport]>,
    },
    /// The verdict on one version of an alloc. Also on `orch.intent`, when an operator gives it.
    AllocHealthJudged {
        alloc: AllocId,
        job: JobKey,
        version: Version,
        healthy: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        reason: Name,
    },
    /// All that the alloc offers now. It is empty once the alloc begins to end, and counts for nothing after its end.
    AllocServicesChanged {
        alloc: AllocId,
        job: JobKey,
        services: Arc<[ServiceReport]>,
    },
    /// Supersedes the node's last inventory, and the one in its registration.
    InventoryChanged {
        node: NodeId,
        differences: Differences,
    },

    // On `orch.gc`.
    OrphanDetected {
        finding: FindingId,
        node: NodeId,
        orphans: Vec<Orphan>,
    },
    OrphanResolved {
        finding: FindingId,
        node: NodeId,
        resolution: String,
    },
    FindingsCollected {
        findings: Vec<FindingId>,
    },
    /// Only ended allocs, each no later than the earlier allocs of its slot. The job's new ledger is in the same record.
    AllocsCollected {
        job: JobKey,
        incarnation: Incarnation,
        allocs: Vec<AllocId>,
    },
    LedgerCarried {
        job: JobKey,
        incarnation: Incarnation,
        ledger: Arc<Ledger>,
    },
    EvalsCollected {
        job: JobKey,
        evals: Vec<EvalId>,
    },
    DeploymentsCollected {
        job: JobKey,
        deployments: Vec<DeploymentId>,
    },
    /// Also on `orch.intent`, when an operator purges the node.
    NodeCollected {
        node: NodeId,
    },
    /// The archive holds every record up to the cut, and a base at it. Only what the last of these names is kept there.
    LogCompacted(Arc<Compacted>),
    /// An operator has decided to go on without what the log has lost.
    LogRecovered(Arc<Recovery>),
}

impl Event {
    /// The event's type, as `orchctl events tail` shows it.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// The level that a process must read to understand this event.
    pub fn level(&self) -> FormatLevel {
        use Event::*;
        match self {
            FormatRaised { level } => *level,
            JobRegistered { definition, .. } | JobDeregistered { definition, .. } => definition.spec.level,
            StrayEndRequested { .. } | LogRecovered(_) | AllocDiskSettled { .. } => FormatLevel::TWO,
            JobVersionTagged { .. } | JobVersionUntagged { .. } => FormatLevel::TWO,
            PolicySet(policy) => policy.rules.level(),
            OrdersSent { jobs, .. } => jobs.iter().map(|job| job.spec.level).max().unwrap_or_default(),
            SchedulerConfigured(SchedulerSettings { algorithm: Algorithm::Spread, .. }) => FormatLevel::TWO,
            PlanCommitted(plan) => Waiting::level_of(&plan.waiting),
            EvalCreated(Evaluation { trigger: Trigger::FollowUp { waiting, .. }, .. }) => Waiting::level_of(waiting),
            KeyRetired { .. } | KeyRemoved { .. } | VariableResealed { .. } | PasswordResealed { .. } => {
                FormatLevel::TWO
            }
            EvalCreated(_) | AllocStopRequested { .. } | AllocActionRequested { .. } => FormatLevel::ONE,
            NodeMetaRequested { .. } | NodeEligibilitySet { .. } | NodeDrainSet { .. } => FormatLevel::ONE,
            DeploymentPromoted { .. } | DeploymentPauseSet { .. } => FormatLevel::ONE,
            DeploymentFailRequested { .. } | JobStabilitySet { .. } | JobSourceKept { .. } => FormatLevel::ONE,
            ScalingNoted { .. } | SlotReached { .. } | DispatchTokenUsed { .. } => FormatLevel::ONE,
            ChildrenCounted { .. } | OutcomeRemembered { .. } | OutcomeForgotten { .. } => FormatLevel::ONE,
            SchedulerConfigured(_) | NamespaceSet(_) | NamespaceDeleted { .. } | NodePoolSet(_) => FormatLevel::ONE,
            NodePoolDeleted { .. } | JobVersionsCollected { .. } | JobCollected { .. } => FormatLevel::ONE,
            KeyAdopted { .. } | AclBootstrapped { .. } | VariableSet(_) | VariableDeleted { .. } => FormatLevel::ONE,
            PolicyDeleted { .. } | TokenSet(_) | TokenRevoked { .. } | SchedulerElected { .. } => FormatLevel::ONE,
            NodeMarkedDown { .. } | NodeDrained { .. } | DependenciesMet { .. } => FormatLevel::ONE,
            DeploymentStarted(_) | DeploymentProgressed(_) | DeploymentEnded(_) => FormatLevel::ONE,
            AllocUnreachable { .. } | AllocReconnected { .. } | AllocPlaced(_) => FormatLevel::ONE,
            AllocUpdated { .. } | AllocStopOrdered { .. } | AllocLost { .. } => FormatLevel::ONE,
            AllocsListed { .. } | NodeSynced { .. } | NodeRegistered { .. } | AllocAcked { .. } => FormatLevel::ONE,
            AllocTransitioned { .. } | AllocEnded { .. } | AllocHealthJudged { .. } => FormatLevel::ONE,
            AllocServicesChanged { .. } | InventoryChanged { .. } | OrphanDetected { .. } => FormatLevel::ONE,
            OrphanResolved { .. } | FindingsCollected { .. } | AllocsCollected { .. } => FormatLevel::ONE,
            LedgerCarried { .. } | EvalsCollected { .. } | DeploymentsCollected { .. } => FormatLevel::ONE,
            NodeCollected { .. } | LogCompacted(_) => FormatLevel::ONE,
        }
    }

    /// Whether the writer of `subject` has the right to state this. A node can speak only of itself; that an alloc is
    /// its own takes state to check, so folds do that.
    pub fn belongs_on(&self, subject: Subject) -> bool {
        use Event::*;
        match self {
            FormatRaised { .. } | StrayEndRequested { .. } => subject == Subject::Intent,
            JobRegistered { .. } | JobDeregistered { .. } | AllocStopRequested { .. } => subject == Subject::Intent,
            JobVersionsCollected { .. } | JobCollected { .. } => subject == Subject::Intent,
            KeyAdopted { .. } | AclBootstrapped { .. } | PolicySet(_) | TokenSet(_) => subject == Subject::Intent,
            PolicyDeleted { .. } | TokenRevoked { .. } => subject == Subject::Intent,
            VariableSet(_) | VariableDeleted { .. } => subject == Subject::Intent,
            KeyRetired { .. } | KeyRemoved { .. } => subject == Subject::Intent,
            VariableResealed { .. } | PasswordResealed { .. } => subject == Subject::Intent,
            EvalCreated(_) | NodeEligibilitySet { .. } => matches!(subject, Subject::Intent | Subject::Plan),
            SchedulerElected { .. } | PlanCommitted(_) | NodeMarkedDown { .. } => subject == Subject::Plan,
            NodeDrainSet { .. } | SchedulerConfigured(_) | DeploymentPromoted { .. } => subject == Subject::Intent,
            DeploymentPauseSet { .. } | DeploymentFailRequested { .. } => subject == Subject::Intent,
            NamespaceSet(_) | NamespaceDeleted { .. } => subject == Subject::Intent,
            NodePoolSet(_) | NodePoolDeleted { .. } => subject == Subject::Intent,
            JobStabilitySet { .. } => matches!(subject, Subject::Intent | Subject::Plan),
            DeploymentStarted(_) | DeploymentProgressed(_) | DeploymentEnded(_) => subject == Subject::Plan,
            NodeDrained { .. } | AllocUnreachable { .. } | AllocReconnected { .. } => subject == Subject::Plan,
            AllocHealthJudged { .. } => matches!(subject, Subject::Report(_) | Subject::Intent),
            AllocActionRequested { .. } | NodeMetaRequested { .. } => subject == Subject::Intent,
            AllocServicesChanged { .. } | AllocDiskSettled { .. } => matches!(subject, Subject::Report(_)),
            DeploymentsCollected { .. } => subject == Subject::Gc,
            OrdersSent { node, .. } | AllocsListed { node, .. } | NodeSynced { node, .. } => {
                subject == Subject::Assign(*node)
            }
            AllocPlaced(placement) => subject == Subject::Assign(placement.node),
            AllocUpdated { .. } | AllocStopOrdered { .. } | AllocLost { .. } => matches!(subject, Subject::Assign(_)),
            NodeRegistered { node, .. } | InventoryChanged { node, .. } => subject == Subject::Report(*node),
            AllocAcked { .. } | AllocTransitioned { .. } | AllocEnded { .. } => matches!(subject, Subject::Report(_)),
            OrphanDetected { .. } | OrphanResolved { .. } | FindingsCollected { .. } => subject == Subject::Gc,
            AllocsCollected { .. } | LedgerCarried { .. } | EvalsCollected { .. } => subject == Subject::Gc,
            NodeCollected { .. } => matches!(subject, Subject::Gc | Subject::Intent),
            ScalingNoted { .. } | JobSourceKept { .. } => subject == Subject::Intent,
            JobVersionTagged { .. } | JobVersionUntagged { .. } => subject == Subject::Intent,
            SlotReached { .. } | DispatchTokenUsed { .. } | ChildrenCounted { .. } => subject == Subject::Intent,
            OutcomeRemembered { .. } | OutcomeForgotten { .. } => subject == Subject::Intent,
            DependenciesMet { .. } => subject == Subject::Plan,
            LogCompacted(_) | LogRecovered(_) => subject == Subject::Gc,
        }
    }

    /// The one job that this is about, if there is one.
    pub fn job(&self) -> Option<&JobKey> {
        use Event::*;
        match self {
            JobRegistered { definition, .. } | JobDeregistered { definition, .. } => Some(&definition.job),
            EvalCreated(evaluation) => Some(&evaluation.job),
            PlanCommitted(plan) => Some(&plan.job),
            AllocPlaced(placement) => Some(&placement.job),
            DeploymentStarted(it) | DeploymentProgressed(it) | DeploymentEnded(it) => Some(&it.job),
            AllocStopRequested { job, .. }
            | DeploymentPromoted { job, .. }
            | DeploymentPauseSet { job, .. }
            | DeploymentFailRequested { job, .. }
            | DeploymentsCollected { job, .. }
            | JobStabilitySet { job, .. }
            | JobSourceKept { job, .. }
            | JobVersionTagged { job, .. }
            | JobVersionUntagged { job, .. }
            | ScalingNoted { job, .. }
            | SlotReached { job, .. }
            | DispatchTokenUsed { job, .. }
            | ChildrenCounted { job, .. }
            | OutcomeRemembered { job, .. }
            | OutcomeForgotten { job }
            | DependenciesMet { job, .. }
            | AllocUnreachable { job, .. }
            | AllocReconnected { job, .. }
            | AllocHealthJudged { job, .. }
            | AllocActionRequested { job, .. }
            | AllocServicesChanged { job, .. }
            | JobVersionsCollected { job, .. }
            | JobCollected { job, .. }
            | AllocUpdated { job, .. }
            | AllocStopOrdered { job, .. }
            | AllocLost { job, .. }
            | AllocAcked { job, .. }
            | AllocDiskSettled { job, .. }
            | AllocTransitioned { job, .. }
            | AllocEnded { job, .. }
            | AllocsCollected { job, .. }
            | LedgerCarried { job, .. }
            | EvalsCollected { job, .. } => Some(job),
            FormatRaised { .. } | NodeMetaRequested { .. } | StrayEndRequested { .. } => None,
            NodeEligibilitySet { .. } | NodeDrainSet { .. } | SchedulerConfigured(_) | NamespaceSet(_) => None,
            NamespaceDeleted { .. } | NodePoolSet(_) | NodePoolDeleted { .. } | KeyAdopted { .. } => None,
            KeyRetired { .. } | KeyRemoved { .. } | VariableResealed { .. } | PasswordResealed { .. } => None,
            AclBootstrapped { .. } | VariableSet(_) | VariableDeleted { .. } | PolicySet(_) => None,
            PolicyDeleted { .. } | TokenSet(_) | TokenRevoked { .. } | SchedulerElected { .. } => None,
            NodeMarkedDown { .. } | NodeDrained { .. } | OrdersSent { .. } | AllocsListed { .. } => None,
            NodeSynced { .. } | NodeRegistered { .. } | InventoryChanged { .. } | OrphanDetected { .. } => None,
            OrphanResolved { .. } | FindingsCollected { .. } | NodeCollected { .. } | LogCompacted(_) => None,
            LogRecovered(_) => None,
        }
    }

    /// The one alloc that this is about, if there is one.
    pub fn alloc(&self) -> Option<AllocId> {
        use Event::*;
        match self {
            AllocPlaced(placement) => Some(placement.alloc),
            AllocStopRequested { alloc, .. }
            | AllocUnreachable { alloc, .. }
            | AllocReconnected { alloc, .. }
            | AllocHealthJudged { alloc, .. }
            | AllocActionRequested { alloc, .. }
            | AllocServicesChanged { alloc, .. }
            | AllocUpdated { alloc, .. }
            | AllocStopOrdered { alloc, .. }
            | AllocLost { alloc, .. }
            | AllocAcked { alloc, .. }
            | AllocDiskSettled { alloc, .. }
            | AllocTransitioned { alloc, .. }
            | AllocEnded { alloc, .. } => Some(*alloc),
            FormatRaised { .. } | JobRegistered { .. } | JobDeregistered { .. } | EvalCreated(_) => None,
            NodeMetaRequested { .. } | StrayEndRequested { .. } | NodeEligibilitySet { .. } => None,
            NodeDrainSet { .. } | DeploymentPromoted { .. } | DeploymentPauseSet { .. } => None,
            DeploymentFailRequested { .. } | JobStabilitySet { .. } | JobSourceKept { .. } => None,
            JobVersionTagged { .. } | JobVersionUntagged { .. } | ScalingNoted { .. } | SlotReached { .. } => None,
            DispatchTokenUsed { .. } | ChildrenCounted { .. } | OutcomeRemembered { .. } => None,
            OutcomeForgotten { .. } | SchedulerConfigured(_) | NamespaceSet(_) | NamespaceDeleted { .. } => None,
            NodePoolSet(_) | NodePoolDeleted { .. } | JobVersionsCollected { .. } | JobCollected { .. } => None,
            KeyAdopted { .. } | KeyRetired { .. } | KeyRemoved { .. } | VariableResealed { .. } => None,
            PasswordResealed { .. } | AclBootstrapped { .. } | VariableSet(_) | VariableDeleted { .. } => None,
            PolicySet(_) | PolicyDeleted { .. } | TokenSet(_) | TokenRevoked { .. } | SchedulerElected { .. } => None,
            PlanCommitted(_) | NodeMarkedDown { .. } | NodeDrained { .. } | DependenciesMet { .. } => None,
            DeploymentStarted(_) | DeploymentProgressed(_) | DeploymentEnded(_) | OrdersSent { .. } => None,
            AllocsListed { .. } | NodeSynced { .. } | NodeRegistered { .. } | InventoryChanged { .. } => None,
            OrphanDetected { .. } | OrphanResolved { .. } | FindingsCollected { .. } | AllocsCollected { .. } => None,
            LedgerCarried { .. } | EvalsCollected { .. } | DeploymentsCollected { .. } | NodeCollected { .. } => None,
            LogCompacted(_) | LogRecovered(_) => None,
        }
    }
}
