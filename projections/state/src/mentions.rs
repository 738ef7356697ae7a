//! Lists the objects that an event mentions, for code that indexes, filters or shows history.

use orch_model::audit::Act;
use orch_model::id::AccessorId;
use orch_model::orphan::Orphan;
use orch_model::record::Role;
use orch_model::variable::VariableKey;
use orch_model::{AllocId, Entry, EvalId, Event, JobKey, Name, NodeId, Subject};

fn orphans(event: &Event) -> &[Orphan] {
    if let Event::OrphanDetected { orphans, .. } = event { orphans } else { &[] }
}

pub fn jobs(event: &Event) -> impl Iterator<Item = &JobKey> {
    event.job().into_iter().chain(orphans(event).iter().filter_map(|orphan| orphan.job.as_ref()))
}

pub fn allocs(event: &Event) -> impl Iterator<Item = AllocId> {
    let collected: &[_] = if let Event::AllocsCollected { allocs, .. } = event { allocs } else { &[] };
    let listed: &[_] = if let Event::AllocsListed { allocs, .. } = event { allocs } else { &[] };
    let listed = listed.iter().map(|assignment| assignment.placement.alloc);
    let orphaned = orphans(event).iter().map(|orphan| orphan.alloc);
    event.alloc().into_iter().chain(collected.iter().copied()).chain(listed).chain(orphaned)
}

/// Returns the evals that the event creates, completes or collects.
pub fn evals(event: &Event) -> &[EvalId] {
    match event {
        Event::EvalCreated(evaluation) => std::slice::from_ref(&evaluation.eval),
        Event::PlanCommitted(plan) => &plan.evals,
        Event::EvalsCollected { evals, .. } => evals,
        _ => &[],
    }
}

pub fn variable(event: &Event) -> Option<&VariableKey> {
    match event {
        Event::VariableSet(variable) => Some(&variable.key),
        Event::VariableResealed { metadata, .. } => Some(&metadata.key),
        Event::VariableDeleted { key } => Some(key),
        Event::Audited { act, .. } => match &**act {
            Act::VariableRead { key, .. } => Some(key),
            _ => None,
        },
        _ => None,
    }
}

pub fn token(event: &Event) -> Option<AccessorId> {
    match event {
        Event::TokenSet(token) => Some(token.accessor),
        Event::TokenRevoked { accessor } | Event::AclBootstrapped { accessor } => Some(*accessor),
        _ => None,
    }
}

/// The accessor of the token whose request led to the record.
pub fn sender(entry: &Entry) -> Option<AccessorId> {
    entry.record.sender.filter(|_| is_in_audit_trail(entry))?.accessor
}

/// A node chooses its records' actor and sender, so a user counts only on the control services' subjects.
pub fn is_in_audit_trail(entry: &Entry) -> bool {
    entry.subject == Subject::Audit || (entry.record.actor.role == Role::User && entry.subject.node().is_none())
}

/// An object that users or operators set up, as opposed to one that the scheduler derives.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Configured {
    Job(JobKey),
    Node(NodeId),
    Variable(VariableKey),
    Policy(Name),
    Token(AccessorId),
    Namespace(Name),
    Pool(Name),
    /// The scheduler's settings.
    Settings,
}

/// Returns the object that the event creates, changes or removes.
pub fn configured(event: &Event) -> Option<Configured> {
    use Event::*;
    Some(match event {
        JobRegistered { .. } | JobDeregistered { .. } | JobCollected { .. } => Configured::Job(event.job()?.clone()),
        NodeRegistered { node, .. }
        | NodeEligibilitySet { node, .. }
        | NodeDrainSet { node, .. }
        | NodeMetaRequested { node, .. }
        | NodeMarkedDown { node }
        | NodeCollected { node } => Configured::Node(*node),
        VariableSet(_) | VariableDeleted { .. } => Configured::Variable(variable(event)?.clone()),
        PolicySet(policy) => Configured::Policy(policy.name.clone()),
        PolicyDeleted { name } => Configured::Policy(name.clone()),
        TokenSet(_) | TokenRevoked { .. } => Configured::Token(token(event)?),
        NamespaceSet(scope) => Configured::Namespace(scope.name.clone()),
        NamespaceDeleted { name } => Configured::Namespace(name.clone()),
        NodePoolSet(scope) => Configured::Pool(scope.name.clone()),
        NodePoolDeleted { name } => Configured::Pool(name.clone()),
        SchedulerConfigured(_) => Configured::Settings,
        _ => return None,
    })
}

/// Returns the node that the event names, or else the node whose subject the record is on.
pub fn node(entry: &Entry, event: &Event) -> Option<NodeId> {
    use Event::*;
    let of_subject = entry.subject.node();
    match *event {
        NodeEligibilitySet { node, .. }
        | NodeDrainSet { node, .. }
        | NodeMetaRequested { node, .. }
        | StrayEndRequested { node, .. }
        | NodeDrained { node, .. }
        | NodeMarkedDown { node }
        | OrphanDetected { node, .. }
        | OrphanResolved { node, .. }
        | NodeCollected { node } => Some(node),
        // There is no wildcard, so that a new event about a node cannot drop out of the filters on nodes.
        FormatRaised { .. } | JobRegistered { .. } | JobDeregistered { .. } | EvalCreated(_) => of_subject,
        AllocStopRequested { .. } | AllocActionRequested { .. } | DeploymentPromoted { .. } => of_subject,
        RebalanceRequested(_) | RebalanceEnded { .. } => of_subject,
        DeploymentPauseSet { .. } | DeploymentFailRequested { .. } | JobStabilitySet { .. } => of_subject,
        JobSourceKept { .. } | JobVersionTagged { .. } | JobVersionUntagged { .. } => of_subject,
        ScalingNoted { .. } | SlotReached { .. } | DispatchTokenUsed { .. } | ChildrenCounted { .. } => of_subject,
        OutcomeRemembered { .. } | OutcomeForgotten { .. } | SchedulerConfigured(_) | NamespaceSet(_) => of_subject,
        NamespaceDeleted { .. } | NodePoolSet(_) | NodePoolDeleted { .. } | JobVersionsCollected { .. } => of_subject,
        JobCollected { .. } | KeyAdopted { .. } | KeyRetired { .. } | KeyRemoved { .. } => of_subject,
        VariableResealed { .. } | PasswordResealed { .. } | AclBootstrapped { .. } | VariableSet(_) => of_subject,
        VariableDeleted { .. } | PolicySet(_) | PolicyDeleted { .. } | TokenSet(_) => of_subject,
        TokenRevoked { .. } | SchedulerElected { .. } | PlanCommitted(_) | DependenciesMet { .. } => of_subject,
        DeploymentStarted(_) | DeploymentProgressed(_) | DeploymentEnded(_) | AllocUnreachable { .. } => of_subject,
        AllocReconnected { .. } | OrdersSent { .. } | AllocPlaced(_) | AllocUpdated { .. } => of_subject,
        AllocStopOrdered { .. } | AllocLost { .. } | AllocsListed { .. } | NodeSynced { .. } => of_subject,
        NodeRegistered { .. } | AllocAcked { .. } | AllocDiskSettled { .. } | AllocTransitioned { .. } => of_subject,
        AllocEnded { .. } | AllocHealthJudged { .. } | AllocServicesChanged { .. } => of_subject,
        InventoryChanged { .. } | FindingsCollected { .. } | AllocsCollected { .. } => of_subject,
        LedgerCarried { .. } | EvalsCollected { .. } | DeploymentsCollected { .. } | LogCompacted(_) => of_subject,
        LogRecovered(_) | Audited { .. } => of_subject,
    }
}
