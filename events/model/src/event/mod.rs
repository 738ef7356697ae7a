//! The events. Each is a fact that was decided before it was appended, so replaying the log decides nothing.
//!
//! Two conventions make the log compactable. An event holds the whole state of the thing that it is about, so a later
//! event of the same kind supersedes it. An event also names its job, if it has one, so that it can be read, filtered
//! and authorised after the job has been collected.
//!
//! The doc comments of the events, and of the types inside them, are published as `docs/reference/events.md`, so write
//! them for users. `tests/reference` generates that page. It assumes that an event's writer is the usual writer of its
//! subject, unless a paragraph of the comment starts with "Written by".

mod properties;
mod summary;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::acl::{Policy, Token};
use crate::alloc::{Assignment, LossCause, Order, Outcome, Phase, Placement, StopOrder};
use crate::archive::Compacted;
use crate::audit::{Act, Occurrences};
use crate::deployment::Deployment;
use crate::disk::DiskSource;
use crate::eval::{Evaluation, Plan, SchedulerSettings};
use crate::id::{AccessorId, OrderCount, RegistrationId, SchedulerId};
use crate::job::{JobOutcome, JobVersion, LaunchOutcome, ScalingNote, VersionTag};
use crate::ledger::Ledger;
use crate::node::{Differences, Drain, MetaChanges, NodeInfo, Workload};
use crate::orphan::Orphan;
use crate::rebalance::{Rebalance, RebalanceOutcome};
use crate::recovery::Recovery;
use crate::scope::Scope;
use crate::secret::{KeyId, Sealed};
use crate::service::ServiceReport;
use crate::task::{Action, TaskReport};
use crate::variable::{Metadata, Variable, VariableKey};
use crate::{
    AllocId, DeploymentId, EvalId, FindingId, FormatLevel, Incarnation, Index, JobKey, Name, NodeId, Timestamp,
    Version, is_default,
};

/// One fact in the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, strum::VariantNames)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Event {
    // On `orch.intent`.
    /// The cluster may write this format level from here on, because every control service supports it.
    ///
    /// Written by a control service.
    FormatRaised {
        /// The new format level.
        level: FormatLevel,
    },
    /// A new version of a job was stored, and is to run.
    ///
    /// Written by an api service, or by the scheduler when it launches a periodic job's child or reverts a failed
    /// deployment.
    JobRegistered {
        /// The new version, with every default filled in.
        definition: Arc<JobVersion>,
        /// The index of the incarnation's first version. Absent if this is the first version.
        #[serde(default, skip_serializing_if = "is_default")]
        created: Option<Index>,
    },
    /// A job was stopped. This stores a new version of it, which is not to run.
    JobDeregistered {
        /// The new version.
        definition: Arc<JobVersion>,
        /// The index of the incarnation's first version. Absent if this is the first version.
        #[serde(default, skip_serializing_if = "is_default")]
        created: Option<Index>,
        /// Whether the job was also purged, which frees its ID.
        purge: bool,
        /// Whether its allocs stop without waiting for their `shutdown_delay`.
        #[serde(default, skip_serializing_if = "is_default")]
        skip_shutdown_delay: bool,
    },
    /// An eval was opened, which asks the scheduler to reconcile a job.
    ///
    /// Written by an api service or the scheduler.
    EvalCreated(Evaluation),
    /// A user asked to stop one alloc. The scheduler responds with `AllocStopOrdered`.
    AllocStopRequested {
        alloc: AllocId,
        job: JobKey,
        /// Whether the alloc stops without waiting for its `shutdown_delay`.
        #[serde(default, skip_serializing_if = "is_default")]
        skip_shutdown_delay: bool,
    },
    /// A user asked to restart or signal a task, or to run a command in it. This event is only for auditing: the
    /// request goes directly to the node, and the task's events show the result.
    AllocActionRequested {
        alloc: AllocId,
        job: JobKey,
        /// The task's name. Absent if the action is for every running task.
        #[serde(default, skip_serializing_if = "is_default")]
        task: Option<Name>,
        action: Action,
        /// The arguments of a command. They are sealed, because they can hold secrets. Absent if there are none, or if
        /// the api service lacked the key.
        #[serde(default, skip_serializing_if = "is_default")]
        arguments: Option<Sealed>,
    },
    /// A user asked to change a node's dynamic metadata. This event is only for auditing: the node stores its own
    /// metadata, and registers again when that changes.
    NodeMetaRequested {
        node: NodeId,
        /// The new value of each key. Null removes the key.
        changes: MetaChanges,
    },
    /// An operator asked a node to end a stray. This event is only for auditing: the request goes directly to the node,
    /// and the node's next inventory shows the result.
    StrayEndRequested {
        node: NodeId,
        /// The alloc that the stray was started for.
        alloc: AllocId,
    },
    /// A node was made eligible or ineligible for new allocs.
    ///
    /// Written by an api service, or by the scheduler when a node does not act on its orders.
    NodeEligibilitySet {
        node: NodeId,
        /// Whether new allocs may be placed on the node.
        eligible: bool,
        /// Why it changed, for people to read.
        reason: String,
    },
    /// A node's drain was started, changed or cancelled. A change to the node's eligibility is in the same record.
    NodeDrainSet {
        node: NodeId,
        /// The drain's settings. Null cancels the drain.
        drain: Option<Drain>,
    },
    /// A user asked to move some of a job's allocs to other nodes. This replaces the job's earlier request.
    RebalanceRequested(Arc<Rebalance>),
    /// An operator promoted a deployment's canaries.
    DeploymentPromoted {
        deployment: DeploymentId,
        job: JobKey,
        /// Every group that has been promoted so far.
        groups: BTreeSet<Name>,
    },
    /// An operator paused or resumed a deployment.
    DeploymentPauseSet {
        deployment: DeploymentId,
        job: JobKey,
        /// True for a pause, and false for a resumption.
        paused: bool,
    },
    /// An operator asked to fail a deployment. The scheduler responds with `DeploymentEnded`.
    DeploymentFailRequested { deployment: DeploymentId, job: JobKey },
    /// A job's version was marked as stable or as not stable. `auto_revert` goes back to a stable version.
    ///
    /// Written by an api service, or by the scheduler when a deployment succeeds.
    JobStabilitySet {
        job: JobKey,
        incarnation: Incarnation,
        version: Version,
        /// Whether the version is stable.
        stable: bool,
    },
    /// The job file and the variables that a version was submitted from were stored. They are collected with the
    /// version.
    JobSourceKept {
        job: JobKey,
        incarnation: Incarnation,
        version: Version,
        /// The file and the variables. They are sealed, because they can hold secrets.
        source: Sealed,
    },
    /// A job's version was given a tag, which replaces its earlier tag. Neither a tagged version nor its job is
    /// collected.
    JobVersionTagged { job: JobKey, incarnation: Incarnation, version: Version, tag: VersionTag },
    /// A tag was removed from a job's version.
    JobVersionUntagged {
        job: JobKey,
        incarnation: Incarnation,
        version: Version,
        /// The tag's name.
        name: Name,
    },
    /// A scaling event was recorded for a job. If it changed a count, the new version is in the same record.
    ScalingNoted {
        job: JobKey,
        incarnation: Incarnation,
        /// The position in the job's ring buffer of 64 scaling events. This event replaces the one that was there.
        slot: u8,
        note: Arc<ScalingNote>,
    },
    /// A periodic job reached a scheduled time. Neither this time nor an earlier one is ever launched again.
    ///
    /// Written by the scheduler.
    SlotReached {
        job: JobKey,
        incarnation: Incarnation,
        /// The scheduled time.
        slot: Timestamp,
        fate: LaunchOutcome,
    },
    /// A job was dispatched with an idempotency token. The child is registered in the same record.
    DispatchTokenUsed {
        job: JobKey,
        incarnation: Incarnation,
        /// How many tokens the job had used before this one. Only the last 10,000 are kept, so this token replaces the
        /// one whose number is 10,000 lower.
        number: u64,
        /// The idempotency token.
        token: Name,
        /// The ID of the child, which is returned to a later dispatch with the same token.
        child: Name,
    },
    /// Children of a periodic or parameterized job were collected. The parent's summary still counts them, as dead.
    ///
    /// Written by gc.
    ChildrenCounted {
        job: JobKey,
        incarnation: Incarnation,
        /// How many of the job's children have been collected in total.
        collected: u64,
    },
    /// A job was collected, and its outcome was kept for the jobs that depend on it. `JobCollected` is in the same
    /// record. The outcome applies until another job takes the same ID.
    ///
    /// Written by gc.
    OutcomeRemembered {
        job: JobKey,
        outcome: JobOutcome,
        /// When the job ended.
        ended: Timestamp,
    },
    /// The outcome that `OutcomeRemembered` kept was dropped.
    ///
    /// Written by gc or an api service.
    OutcomeForgotten { job: JobKey },
    /// An operator changed the scheduler's settings.
    SchedulerConfigured(SchedulerSettings),
    /// A namespace was created or changed.
    NamespaceSet(Arc<Scope>),
    /// A namespace was deleted.
    NamespaceDeleted {
        /// The namespace's name.
        name: Name,
    },
    /// A node pool was created or changed.
    NodePoolSet(Arc<Scope>),
    /// A node pool was deleted.
    NodePoolDeleted {
        /// The pool's name.
        name: Name,
    },
    /// Old versions of a job were collected.
    ///
    /// Written by gc.
    JobVersionsCollected {
        job: JobKey,
        incarnation: Incarnation,
        /// The versions that were collected.
        versions: Vec<Version>,
    },
    /// A dead job was collected, with its versions and its ledger. This event is on `orch.intent` so that it cannot
    /// race with a registration of the same job.
    ///
    /// Written by gc.
    JobCollected { job: JobKey, incarnation: Incarnation },
    /// New secrets are sealed with this key from here on. If another key was active, it is retired in the same record.
    KeyAdopted { key: KeyId },
    /// A key is not used to seal new secrets from here on.
    KeyRetired {
        key: KeyId,
        /// Whether the key is lost, and an operator chose to go on without it.
        #[serde(default, skip_serializing_if = "is_default")]
        lost: bool,
    },
    /// A key was removed. Every api service erases it, so the secrets that it sealed cannot be opened again.
    KeyRemoved { key: KeyId },
    /// A variable was sealed again under another key. Its content did not change.
    VariableResealed {
        metadata: Metadata,
        /// The variable's items, under the new key.
        items: Sealed,
    },
    /// A credential in a job was sealed again under another key. The job's versions keep the original text, and this
    /// event maps it to the new one.
    PasswordResealed {
        /// The credential as it appears in jobs.
        original: Sealed,
        /// The same credential under the new key. It is dropped when that key is removed.
        sealed: Sealed,
    },
    /// Access control was turned on, so requests need a token from here on. The first token is set in the same record.
    AclBootstrapped { accessor: AccessorId },
    /// A variable was created or changed.
    VariableSet(Arc<Variable>),
    /// A variable was deleted.
    VariableDeleted { key: VariableKey },
    /// An ACL policy was created or changed.
    PolicySet(Arc<Policy>),
    /// An ACL policy was deleted.
    PolicyDeleted {
        /// The policy's name.
        name: Name,
    },
    /// An ACL token was created or changed.
    TokenSet(Arc<Token>),
    /// An ACL token was deleted, either on request or after it had expired.
    TokenRevoked { accessor: AccessorId },

    // On `orch.plan`.
    /// A scheduler became the active one. The scheduler that was active before can append nothing more, because its
    /// fence is now out of date.
    SchedulerElected {
        scheduler: SchedulerId,
        /// The name of the scheduler's process.
        name: Name,
    },
    /// The scheduler made a plan for one job, which closes that job's open evals.
    PlanCommitted(Arc<Plan>),
    /// A node has missed its heartbeats for too long. It is down until its next `NodeSynced`.
    NodeMarkedDown { node: NodeId },
    /// A node's drain is complete: none of the allocs that it had to move still runs there.
    NodeDrained {
        node: NodeId,
        /// The index of the `NodeDrainSet` that set the drain.
        drain: Index,
    },
    /// A job's rebalance ended, and moves no further alloc.
    RebalanceEnded {
        job: JobKey,
        incarnation: Incarnation,
        /// The index of the `RebalanceRequested` that began it.
        request: Index,
        outcome: RebalanceOutcome,
        /// How many allocs are on the nodes that the request chose for them. It is 0 for a request that cancels, and
        /// for a job that was stopped.
        moved: u32,
    },
    /// The dependencies of this version of a job are met, so it may start. Later changes to the jobs that it depends on
    /// do not affect it.
    DependenciesMet { job: JobKey, incarnation: Incarnation, version: Version },
    /// The rollout of a job's version began.
    DeploymentStarted(Arc<Deployment>),
    /// The status or the counts of an active deployment changed.
    DeploymentProgressed(Arc<Deployment>),
    /// A deployment succeeded, failed or was cancelled.
    DeploymentEnded(Arc<Deployment>),
    /// An alloc's node is down, so it is unknown whether the alloc still runs.
    AllocUnreachable {
        alloc: AllocId,
        job: JobKey,
        /// When the alloc is declared lost, unless it is replaced or stopped sooner. Null if it stays unreachable until
        /// its node returns or an operator stops it.
        until: Option<Timestamp>,
    },
    /// The node of an unreachable alloc came back.
    AllocReconnected { alloc: AllocId, job: JobKey },

    // On `orch.assign.<node>`.
    /// The first event of every record of orders to a node.
    OrdersSent {
        node: NodeId,
        count: OrderCount,
        /// Every job version that the record's orders need, so that the node reads no other subject.
        #[serde(default, skip_serializing_if = "is_default")]
        jobs: Vec<Arc<JobVersion>>,
    },
    /// A node was ordered to run a new alloc.
    AllocPlaced(Placement),
    /// An alloc was updated in place: it moves to another version of its job, and its processes keep running.
    AllocUpdated {
        alloc: AllocId,
        job: JobKey,
        /// The version that the alloc moves to.
        version: Version,
        eval: EvalId,
    },
    /// A node was ordered to stop an alloc.
    AllocStopOrdered { alloc: AllocId, job: JobKey, order: StopOrder },
    /// An alloc was declared lost. This is the only way for an alloc to end without a report from its node.
    AllocLost { alloc: AllocId, job: JobKey, eval: EvalId, cause: LossCause },
    /// One page of a full sync, which lists a node's live allocs. The pages take effect with the `NodeSynced` that
    /// follows them.
    AllocsListed {
        node: NodeId,
        /// The page's number, from 0.
        page: u32,
        /// The allocs on this page.
        allocs: Vec<Assignment>,
    },
    /// A full sync is complete, and the node is ready.
    NodeSynced {
        node: NodeId,
        /// The registration that this sync replies to.
        registration: RegistrationId,
        /// How many `AllocsListed` pages came before this event. Together they list every live alloc of the node.
        pages: u32,
        /// The index of the state that the pages were made from.
        as_of: Index,
    },

    // On `orch.report.<node>`.
    /// A node described itself and asked for a full sync.
    NodeRegistered {
        node: NodeId,
        registration: RegistrationId,
        info: Arc<NodeInfo>,
        /// Everything that runs on the node.
        inventory: Vec<Workload>,
        /// Whether the node has just found that the log has lost a record which the node had read.
        #[serde(default, skip_serializing_if = "is_default")]
        rewound: bool,
    },
    /// A node acknowledged an order for an alloc.
    AllocAcked { alloc: AllocId, job: JobKey, order: Order },
    /// An alloc with a `sticky` or `migrate` disk took over the files of an earlier alloc, or started without them.
    /// From here on, this alloc holds its slot's files.
    AllocDiskSettled {
        alloc: AllocId,
        job: JobKey,
        source: DiskSource,
        /// Why the files were left behind. Absent if they were taken over.
        #[serde(default, skip_serializing_if = "is_default")]
        left: Option<Name>,
    },
    /// The state of an alloc, or of one of its tasks, changed.
    AllocTransitioned {
        alloc: AllocId,
        job: JobKey,
        phase: Phase,
        /// The whole state of each task.
        tasks: Arc<[TaskReport]>,
    },
    /// An alloc ended, and all of its processes are gone. An alloc's first end is final: later events about it are
    /// ignored.
    AllocEnded {
        alloc: AllocId,
        job: JobKey,
        outcome: Outcome,
        /// The final state of each task.
        tasks: Arc<[TaskReport]>,
    },
    /// An alloc was judged healthy or unhealthy, for a deployment or a migration.
    ///
    /// Written by a node, or by an api service when an operator sets the health.
    AllocHealthJudged {
        alloc: AllocId,
        job: JobKey,
        /// The version of the job that was judged.
        version: Version,
        /// Whether the alloc is healthy.
        healthy: bool,
        /// Why the alloc was judged so, for people to read.
        #[serde(default, skip_serializing_if = "is_default")]
        reason: Name,
    },
    /// An alloc's services, or the statuses of their checks, changed. This event is ignored after the alloc has ended.
    AllocServicesChanged {
        alloc: AllocId,
        job: JobKey,
        /// Every service that the alloc offers. The list is empty once the alloc begins to stop.
        services: Arc<[ServiceReport]>,
    },
    /// A node compared what runs on it with its orders, and the result changed. This supersedes the node's previous
    /// inventory, including the one in `NodeRegistered`.
    InventoryChanged { node: NodeId, differences: Differences },

    // On `orch.gc`.
    /// gc found orphans on a node, and opened a finding for them.
    OrphanDetected {
        finding: FindingId,
        node: NodeId,
        /// The orphans that were found.
        orphans: Vec<Orphan>,
    },
    /// A finding was closed, because its orphans are gone.
    OrphanResolved {
        finding: FindingId,
        node: NodeId,
        /// How they were resolved, for people to read.
        resolution: String,
    },
    /// Resolved findings were collected.
    FindingsCollected {
        /// The findings that were collected.
        findings: Vec<FindingId>,
    },
    /// Ended allocs of a job were collected. The job's new ledger is in the same record.
    AllocsCollected {
        job: JobKey,
        incarnation: Incarnation,
        /// The allocs that were collected. An alloc is never collected before the earlier allocs of its slot.
        allocs: Vec<AllocId>,
    },
    /// A job's ledger was replaced by one that also covers the allocs which are collected in the same record.
    LedgerCarried { job: JobKey, incarnation: Incarnation, ledger: Arc<Ledger> },
    /// Closed evals of a job were collected.
    EvalsCollected {
        job: JobKey,
        /// The evals that were collected.
        evals: Vec<EvalId>,
    },
    /// Ended deployments of a job were collected.
    DeploymentsCollected {
        job: JobKey,
        /// The deployments that were collected.
        deployments: Vec<DeploymentId>,
    },
    /// A node was removed from the cluster.
    ///
    /// Written by gc, or by an api service when an operator purges the node.
    NodeCollected { node: NodeId },
    /// The log was compacted: the archive holds every record up to the cut, and a base at the cut. The archive keeps
    /// only the blobs that the latest of these events refers to.
    LogCompacted(Arc<Compacted>),
    /// An operator decided to go on without the records that the log has lost.
    ///
    /// Written by an api service for `orchctl log recover`, or by `orchctl log restore`.
    LogRecovered(Arc<Recovery>),

    // On `orch.audit`.
    /// The record's actor did something that changed no state, such as reading a secret or being denied. Each
    /// occurrence is counted by exactly one of these events.
    Audited { act: Arc<Act>, occurrences: Occurrences },
}
