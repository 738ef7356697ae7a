//! What every event must declare: its format level, its subjects, and the job and alloc that it is about.
//!
//! No match here has a wildcard arm, so a new event does not compile until it has declared all three.

use super::Event::{self, *};
use crate::alloc::StopOrder;
use crate::eval::{Algorithm, Trigger, Waiting};
use crate::{AllocId, FormatLevel, JobKey, Subject};

/// What an event is about, for the filters on jobs and allocs.
enum About<'a> {
    Alloc(AllocId, &'a JobKey),
    Job(&'a JobKey),
    Other,
}

impl Event {
    /// The event's type, as `orchctl events tail` shows it.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// The format level that a process must support to understand this event.
    #[rustfmt::skip]
    pub fn level(&self) -> FormatLevel {
        match self {
            FormatRaised { level } => *level,
            JobRegistered { definition, .. } | JobDeregistered { definition, .. } => definition.spec.level,
            OrdersSent { jobs, .. } => jobs.iter().map(|job| job.spec.level).max().unwrap_or_default(),
            PolicySet(policy) => policy.rules.level(),
            PlanCommitted(plan) => Waiting::level_of(&plan.waiting),
            EvalCreated(evaluation) => match &evaluation.trigger {
                Trigger::FollowUp { waiting, .. } => Waiting::level_of(waiting),
                Trigger::Rebalance => FormatLevel::TWO,
                _ => FormatLevel::ONE,
            },
            AllocStopOrdered { order, .. } => order.level(),
            AllocsListed { allocs, .. } => {
                allocs.iter().filter_map(|alloc| alloc.stop).map(StopOrder::level).max().unwrap_or_default()
            }
            RebalanceEnded { .. } | RebalanceRequested(_) => FormatLevel::TWO,
            SchedulerConfigured(settings) => match settings.algorithm {
                Algorithm::Binpack => FormatLevel::ONE,
                Algorithm::Spread => FormatLevel::TWO,
            },

            AllocDiskSettled { .. } | JobVersionTagged { .. } | JobVersionUntagged { .. } | KeyRemoved { .. }
            | KeyRetired { .. } | LogRecovered(_) | PasswordResealed { .. } | StrayEndRequested { .. }
            | VariableResealed { .. } | Audited { .. } => FormatLevel::TWO,

            AclBootstrapped { .. } | AllocAcked { .. } | AllocActionRequested { .. } | AllocEnded { .. }
            | AllocHealthJudged { .. } | AllocLost { .. } | AllocPlaced(_) | AllocReconnected { .. }
            | AllocServicesChanged { .. } | AllocStopRequested { .. }
            | AllocTransitioned { .. } | AllocUnreachable { .. } | AllocUpdated { .. } | AllocsCollected { .. }
            | ChildrenCounted { .. } | DependenciesMet { .. } | DeploymentEnded(_)
            | DeploymentFailRequested { .. } | DeploymentPauseSet { .. } | DeploymentProgressed(_)
            | DeploymentPromoted { .. } | DeploymentStarted(_) | DeploymentsCollected { .. } | DispatchTokenUsed { .. }
            | EvalsCollected { .. } | FindingsCollected { .. } | InventoryChanged { .. } | JobCollected { .. }
            | JobSourceKept { .. } | JobStabilitySet { .. } | JobVersionsCollected { .. } | KeyAdopted { .. }
            | LedgerCarried { .. } | LogCompacted(_) | NamespaceDeleted { .. } | NamespaceSet(_) | NodeCollected { .. }
            | NodeDrainSet { .. } | NodeDrained { .. } | NodeEligibilitySet { .. } | NodeMarkedDown { .. }
            | NodeMetaRequested { .. } | NodePoolDeleted { .. } | NodePoolSet(_) | NodeRegistered { .. }
            | NodeSynced { .. } | OrphanDetected { .. } | OrphanResolved { .. } | OutcomeForgotten { .. }
            | OutcomeRemembered { .. } | PolicyDeleted { .. } | ScalingNoted { .. } | SchedulerElected { .. }
            | SlotReached { .. } | TokenRevoked { .. } | TokenSet(_) | VariableDeleted { .. }
            | VariableSet(_) => FormatLevel::ONE,
        }
    }

    /// Whether this event is valid on `subject`. Folds ignore an event on any other subject.
    ///
    /// A node may report only on itself. Checking that an alloc belongs to the node takes state, so the folds do that.
    #[rustfmt::skip]
    pub fn belongs_on(&self, subject: Subject) -> bool {
        match self {
            AclBootstrapped { .. } | AllocActionRequested { .. } | AllocStopRequested { .. } | ChildrenCounted { .. }
            | DeploymentFailRequested { .. } | DeploymentPauseSet { .. } | DeploymentPromoted { .. }
            | DispatchTokenUsed { .. } | FormatRaised { .. } | JobCollected { .. } | JobDeregistered { .. }
            | JobRegistered { .. } | JobSourceKept { .. } | JobVersionTagged { .. } | JobVersionUntagged { .. }
            | JobVersionsCollected { .. } | KeyAdopted { .. } | KeyRemoved { .. } | KeyRetired { .. }
            | NamespaceDeleted { .. } | NamespaceSet(_) | NodeDrainSet { .. } | NodeMetaRequested { .. }
            | NodePoolDeleted { .. } | NodePoolSet(_) | OutcomeForgotten { .. } | OutcomeRemembered { .. }
            | PasswordResealed { .. } | PolicyDeleted { .. } | PolicySet(_) | ScalingNoted { .. }
            | SchedulerConfigured(_) | SlotReached { .. } | StrayEndRequested { .. } | TokenRevoked { .. } | TokenSet(_)
            | VariableDeleted { .. } | VariableResealed { .. } | VariableSet(_) => subject == Subject::Intent,

            AllocReconnected { .. } | AllocUnreachable { .. } | DependenciesMet { .. } | DeploymentEnded(_)
            | DeploymentProgressed(_) | DeploymentStarted(_) | NodeDrained { .. } | NodeMarkedDown { .. }
            | PlanCommitted(_) | RebalanceEnded { .. } | SchedulerElected { .. } => subject == Subject::Plan,

            AllocsCollected { .. } | DeploymentsCollected { .. } | EvalsCollected { .. } | FindingsCollected { .. }
            | LedgerCarried { .. } | LogCompacted(_) | LogRecovered(_) | OrphanDetected { .. }
            | OrphanResolved { .. } => subject == Subject::Gc,

            Audited { .. } => subject == Subject::Audit,

            RebalanceRequested(_) => subject == Subject::Intent,
            AllocLost { .. } | AllocStopOrdered { .. } | AllocUpdated { .. } => matches!(subject, Subject::Assign(_)),
            AllocsListed { node, .. } | NodeSynced { node, .. }
            | OrdersSent { node, .. } => subject == Subject::Assign(*node),
            AllocPlaced(placement) => subject == Subject::Assign(placement.node),
            AllocAcked { .. } | AllocDiskSettled { .. } | AllocEnded { .. } | AllocServicesChanged { .. }
            | AllocTransitioned { .. } => matches!(subject, Subject::Report(_)),
            InventoryChanged { node, .. } | NodeRegistered { node, .. } => subject == Subject::Report(*node),
            NodeCollected { .. } => matches!(subject, Subject::Gc | Subject::Intent),
            EvalCreated(_) | JobStabilitySet { .. }
            | NodeEligibilitySet { .. } => matches!(subject, Subject::Intent | Subject::Plan),
            AllocHealthJudged { .. } => matches!(subject, Subject::Report(_) | Subject::Intent),
        }
    }

    /// The job that this event is about, if it is about exactly one.
    pub fn job(&self) -> Option<&JobKey> {
        match self.about() {
            About::Alloc(_, job) | About::Job(job) => Some(job),
            About::Other => None,
        }
    }

    /// The alloc that this event is about, if it is about exactly one.
    pub fn alloc(&self) -> Option<AllocId> {
        match self.about() {
            About::Alloc(alloc, _) => Some(alloc),
            About::Job(_) | About::Other => None,
        }
    }

    #[inline]
    #[rustfmt::skip]
    fn about(&self) -> About<'_> {
        match self {
            AllocPlaced(placement) => About::Alloc(placement.alloc, &placement.job),
            AllocAcked { alloc, job, .. } | AllocActionRequested { alloc, job, .. }
            | AllocDiskSettled { alloc, job, .. } | AllocEnded { alloc, job, .. } | AllocHealthJudged { alloc, job, .. }
            | AllocLost { alloc, job, .. } | AllocReconnected { alloc, job, .. }
            | AllocServicesChanged { alloc, job, .. } | AllocStopOrdered { alloc, job, .. }
            | AllocStopRequested { alloc, job, .. } | AllocTransitioned { alloc, job, .. }
            | AllocUnreachable { alloc, job, .. } | AllocUpdated { alloc, job, .. } => About::Alloc(*alloc, job),

            JobRegistered { definition, .. } | JobDeregistered { definition, .. } => About::Job(&definition.job),
            EvalCreated(evaluation) => About::Job(&evaluation.job),
            PlanCommitted(plan) => About::Job(&plan.job),
            RebalanceRequested(request) => About::Job(&request.job),
            DeploymentStarted(deployment) | DeploymentProgressed(deployment) | DeploymentEnded(deployment) => {
                About::Job(&deployment.job)
            }
            AllocsCollected { job, .. } | ChildrenCounted { job, .. } | DependenciesMet { job, .. }
            | DeploymentFailRequested { job, .. } | DeploymentPauseSet { job, .. } | DeploymentPromoted { job, .. }
            | DeploymentsCollected { job, .. } | DispatchTokenUsed { job, .. } | EvalsCollected { job, .. }
            | JobCollected { job, .. } | JobSourceKept { job, .. } | JobStabilitySet { job, .. }
            | JobVersionTagged { job, .. } | JobVersionUntagged { job, .. } | JobVersionsCollected { job, .. }
            | LedgerCarried { job, .. } | OutcomeForgotten { job, .. } | OutcomeRemembered { job, .. }
            | RebalanceEnded { job, .. } | ScalingNoted { job, .. } | SlotReached { job, .. } => About::Job(job),

            // A stray has an alloc's id, but is not a live alloc of this log.
            StrayEndRequested { .. } => About::Other,
            // The right to read a job does not include seeing who else has read it.
            Audited { .. } => About::Other,
            AclBootstrapped { .. } | AllocsListed { .. } | FindingsCollected { .. } | FormatRaised { .. }
            | InventoryChanged { .. } | KeyAdopted { .. } | KeyRemoved { .. } | KeyRetired { .. } | LogCompacted(_)
            | LogRecovered(_) | NamespaceDeleted { .. } | NamespaceSet(_) | NodeCollected { .. } | NodeDrainSet { .. }
            | NodeDrained { .. } | NodeEligibilitySet { .. } | NodeMarkedDown { .. } | NodeMetaRequested { .. }
            | NodePoolDeleted { .. } | NodePoolSet(_) | NodeRegistered { .. } | NodeSynced { .. } | OrdersSent { .. }
            | OrphanDetected { .. } | OrphanResolved { .. } | PasswordResealed { .. } | PolicyDeleted { .. }
            | PolicySet(_) | SchedulerConfigured(_) | SchedulerElected { .. } | TokenRevoked { .. } | TokenSet(_)
            | VariableDeleted { .. } | VariableResealed { .. } | VariableSet(_) => About::Other,
        }
    }
}
