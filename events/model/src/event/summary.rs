//! Each event as a plain sentence, for people. The wording may change: programs should read the event's fields.

use std::fmt::{self, Display, Formatter};

use crate::alloc::{Order, Outcome, Phase, Placement};
use crate::deployment::Deployment;
use crate::eval::{Algorithm, Plan, Trigger};
use crate::job::{JobOutcome, LaunchOutcome};
use crate::recovery::Recovery;
use crate::service::{CheckStatus, ServiceReport};
use crate::task::{TaskEventKind, TaskReport};
use crate::{AllocId, Event, JobKey};

/// Writes one line, with no full stop. Allocs, evals, nodes and findings are named by their short ids.
impl Display for Event {
    #[expect(clippy::too_many_lines, reason = "there is one arm for each event, so that none can be forgotten")]
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        use Event::*;
        match self {
            FormatRaised { level } => write!(f, "the log's format level was raised to {level}"),
            JobRegistered { definition, .. } => {
                write!(f, "job {} was registered as version {}", definition.job, definition.version)?;
                match definition.spec.parent() {
                    Some(parent) => write!(f, ", as a child of job {parent}"),
                    None => Ok(()),
                }
            }
            JobDeregistered { definition, purge, .. } => {
                let how = if *purge { "purged" } else { "stopped" };
                write!(f, "job {} was {how} as version {}", definition.job, definition.version)
            }
            EvalCreated(eval) => {
                write!(f, "eval {} of job {} was opened: {}", eval.eval.short(), eval.job, eval.trigger)
            }
            AllocStopRequested { alloc, job, .. } => {
                write!(f, "alloc {} of job {job} was asked to stop", alloc.short())
            }
            RebalanceRequested(request) => match request.moves.len() {
                0 => write!(f, "the rebalance of job {} was asked to stop", request.job),
                moves => write!(f, "a rebalance of job {} was asked to move {moves} of its allocs", request.job),
            },
            RebalanceEnded { job, outcome, moved: 0, .. } => write!(f, "the rebalance of job {job} {outcome}"),
            RebalanceEnded { job, outcome, moved, .. } => {
                write!(f, "the rebalance of job {job} {outcome}, with {moved} of its allocs moved")
            }
            NodeEligibilitySet { node, eligible, reason } => {
                let now = if *eligible { "eligible" } else { "ineligible" };
                write!(f, "node {} is {now} for new allocs: {reason}", node.short())
            }
            NodeDrainSet { node, drain: None } => write!(f, "the drain of node {} was cancelled", node.short()),
            NodeDrainSet { node, drain: Some(drain) } => {
                match drain.deadline {
                    Some(deadline) => write!(f, "node {} is to be drained by {deadline}", node.short())?,
                    None => write!(f, "node {} is to be drained, with no deadline", node.short())?,
                }
                drain.message().map_or(Ok(()), |message| write!(f, ": {message}"))
            }
            DeploymentPromoted { deployment, job, .. } => {
                write!(f, "the canaries of deployment {} of job {job} were promoted", deployment.short())
            }
            DeploymentPauseSet { deployment, job, paused } => {
                let how = if *paused { "paused" } else { "resumed" };
                write!(f, "deployment {} of job {job} was {how}", deployment.short())
            }
            DeploymentFailRequested { deployment, job } => {
                write!(f, "deployment {} of job {job} was asked to fail", deployment.short())
            }
            JobStabilitySet { job, version, stable, .. } => {
                write!(f, "version {version} of job {job} is {}", if *stable { "stable" } else { "not stable" })
            }
            JobSourceKept { job, version, .. } => write!(f, "the source of version {version} of job {job} was kept"),
            JobVersionTagged { job, version, tag, .. } => {
                write!(f, "version {version} of job {job} was tagged {:?}", tag.name)
            }
            JobVersionUntagged { job, version, name, .. } => {
                write!(f, "the tag {name:?} was removed from version {version} of job {job}")
            }
            ScalingNoted { job, note, .. } => {
                write!(f, "group {} of job {job} ", note.group)?;
                match note.count {
                    Some(count) => write!(f, "was scaled from {} to {count}", note.previous_count)?,
                    None => f.write_str("was not scaled")?,
                }
                if note.message.is_empty() { Ok(()) } else { write!(f, ": {}", note.message) }
            }
            SlotReached { job, slot, fate: LaunchOutcome::Launched(child), .. } => {
                write!(f, "job {job} launched {child} for {slot}")
            }
            SlotReached { job, slot, fate: LaunchOutcome::Skipped(child), .. } => {
                write!(f, "job {job} skipped its launch for {slot}, as {child} had not finished")
            }
            DispatchTokenUsed { job, token, child, .. } => {
                write!(f, "job {job} was dispatched as {child} with the idempotency token {token:?}")
            }
            ChildrenCounted { job, collected, .. } => {
                write!(f, "{collected} of the children of job {job} have been collected")
            }
            OutcomeRemembered { job, outcome, .. } => {
                let ended = if *outcome == JobOutcome::Complete { "completed" } else { "failed" };
                write!(f, "kept that job {job} has {ended}, for the jobs that depend on it")
            }
            OutcomeForgotten { job } => write!(f, "forgot how job {job} ended"),
            DependenciesMet { job, version, .. } => {
                write!(f, "the dependencies of job {job} are met, and its version {version} may start")
            }
            SchedulerConfigured(settings) => {
                let kinds: Vec<_> = settings.preempting.iter().map(|kind| kind.as_str()).collect();
                let spreads = settings.algorithm == Algorithm::Spread;
                let algorithm = if spreads { ", and allocs go to the emptiest nodes" } else { "" };
                write!(f, "the kinds of job that may preempt are now [{}]{algorithm}", kinds.join(", "))
            }
            NamespaceSet(namespace) => write!(f, "namespace {} was set", namespace.name),
            NamespaceDeleted { name } => write!(f, "namespace {name} was deleted"),
            NodePoolSet(pool) => write!(f, "node pool {} was set", pool.name),
            NodePoolDeleted { name } => write!(f, "node pool {name} was deleted"),
            JobVersionsCollected { job, versions, .. } => {
                write!(f, "collected {} of job {job}", Count(versions.len(), "old version"))
            }
            JobCollected { job, .. } => write!(f, "collected job {job}"),

            KeyAdopted { key } => write!(f, "secrets are sealed with the key {key}"),
            KeyRetired { key, lost: false } => write!(f, "the key {key} was retired"),
            KeyRetired { key, lost: true } => write!(f, "the key {key} was given up as lost"),
            KeyRemoved { key } => write!(f, "the key {key} was removed"),
            VariableResealed { metadata, items } => {
                write!(f, "variable {} was sealed anew with the key {}", metadata.key, items.key())
            }
            PasswordResealed { sealed, .. } => {
                write!(f, "a job's credential was sealed anew with the key {}", sealed.key())
            }
            AclBootstrapped { accessor } => write!(f, "tokens are in use, starting with {}", accessor.short()),
            VariableSet(variable) => write!(f, "variable {} was set", variable.key),
            VariableDeleted { key } => write!(f, "variable {key} was deleted"),
            PolicySet(policy) => write!(f, "policy {} was set", policy.name),
            PolicyDeleted { name } => write!(f, "policy {name} was deleted"),
            TokenSet(token) => {
                let how = if token.created.is_some() { "changed" } else { "issued" };
                write!(f, "token {} ({}) was {how}", token.accessor.short(), token.name)
            }
            TokenRevoked { accessor } => write!(f, "token {} was revoked", accessor.short()),

            SchedulerElected { scheduler, name } => write!(f, "scheduler {name} ({}) took over", scheduler.short()),
            PlanCommitted(plan) => write_plan(f, plan),
            NodeMarkedDown { node } => write!(f, "node {} was marked down after it fell silent", node.short()),
            NodeDrained { node, .. } => write!(f, "node {} is drained", node.short()),
            DeploymentStarted(deployment) | DeploymentProgressed(deployment) | DeploymentEnded(deployment) => {
                write_deployment(f, deployment)
            }
            DeploymentsCollected { job, deployments } => {
                write!(f, "collected {} of job {job}", Count(deployments.len(), "deployment"))
            }
            AllocUnreachable { alloc, job, until } => {
                write!(f, "alloc {} of job {job} is unreachable, and is lost ", alloc.short())?;
                match until {
                    Some(until) => write!(f, "at {until}"),
                    None => f.write_str("only if an operator stops it"),
                }
            }
            AllocReconnected { alloc, job } => write!(f, "alloc {} of job {job} can be reached again", alloc.short()),
            AllocActionRequested { alloc, job, task, action, .. } => {
                write!(f, "{action} was requested for alloc {} of job {job}", alloc.short())?;
                match task {
                    Some(task) => write!(f, ", task {task:?}"),
                    None => Ok(()),
                }
            }
            Audited { act, occurrences } if occurrences.count == 1 => act.fmt(f),
            Audited { act, occurrences } => write!(f, "{act} ({} times)", occurrences.count),
            StrayEndRequested { node, alloc } => {
                write!(f, "node {} was asked to end the stray {}", node.short(), alloc.short())
            }
            NodeMetaRequested { node, changes } => {
                write!(f, "node {} was asked to change its metadata {:?}", node.short(), Vec::from_iter(changes.keys()))
            }
            AllocServicesChanged { alloc, job, services } => write_services(f, *alloc, job, services),
            AllocHealthJudged { alloc, job, version, healthy, reason } => {
                let verdict = if *healthy { "healthy" } else { "unhealthy" };
                write!(f, "alloc {} is {verdict} on version {version} of job {job}", alloc.short())?;
                if reason.is_empty() { Ok(()) } else { write!(f, ": {reason}") }
            }

            OrdersSent { node, count, .. } => write!(f, "node {} was sent its orders, number {count}", node.short()),
            AllocPlaced(placement) => write_placement(f, placement),
            AllocUpdated { alloc, job, version, .. } => {
                write!(f, "alloc {} moves to version {version} of job {job}, in place", alloc.short())
            }
            AllocStopOrdered { alloc, job, order } => {
                write!(f, "alloc {} of job {job} was ordered to stop: {}", alloc.short(), order.cause)
            }
            AllocLost { alloc, job, cause, .. } => write!(f, "alloc {} of job {job} is lost: {cause}", alloc.short()),
            AllocsListed { node, page, allocs } => {
                write!(f, "page {page} of node {}'s sync lists {}", node.short(), Count(allocs.len(), "alloc"))
            }
            NodeSynced { node, as_of, .. } => write!(f, "node {} was synced as of index {as_of}", node.short()),

            NodeRegistered { node, info, inventory, rewound, .. } => {
                let tasks = Count(inventory.len(), "task");
                write!(f, "node {} ({}) registered in {}, running {tasks}", node.short(), info.name, info.datacenter)?;
                f.write_str(if *rewound { "; it found the log rewound" } else { "" })
            }
            AllocAcked { alloc, job, order } => {
                write!(f, "the node of alloc {} of job {job} acknowledged ", alloc.short())?;
                match order {
                    Order::Place => f.write_str("its placement"),
                    Order::Update(version) => write!(f, "its update to version {version}"),
                    Order::Stop => f.write_str("its stop"),
                }
            }
            AllocDiskSettled { alloc, job, source, left } => {
                let alloc = alloc.short();
                let holder = source.holder.alloc.short();
                match left {
                    None => write!(f, "alloc {alloc} of job {job} took over the files of alloc {holder}"),
                    Some(why) => {
                        write!(f, "alloc {alloc} of job {job} starts without the files of alloc {holder}: {why}")
                    }
                }
            }
            AllocTransitioned { alloc, job, phase, tasks } => {
                let phase = match phase {
                    Phase::Pending => "pending",
                    Phase::Running => "running",
                };
                write!(f, "alloc {} of job {job} is {phase}", alloc.short())?;
                write_latest_task_event(f, tasks, |_| true)
            }
            AllocEnded { alloc, job, outcome, tasks } => {
                let ended = match outcome {
                    Outcome::Complete => "completed",
                    Outcome::Stopped => "stopped",
                    Outcome::Failed => "failed",
                    Outcome::Lost => "is lost",
                };
                write!(f, "alloc {} of job {job} {ended}", alloc.short())?;
                // Word of progress, as during a slow teardown, does not say why the alloc ended.
                write_latest_task_event(f, tasks, |what| !matches!(what, TaskEventKind::Driver { .. }))
            }
            InventoryChanged { node, differences } => {
                match (differences.unexplained.len(), differences.missing.len()) {
                    (0, 0) => write!(f, "node {} runs just what it was told to", node.short()),
                    (extra, missing) => {
                        let extra = Count(extra, "unexplained task");
                        let missing = Count(missing, "missing alloc");
                        write!(f, "node {} has {extra} and {missing}", node.short())
                    }
                }
            }

            OrphanDetected { finding, node, orphans } => {
                write!(f, "finding {}: {} on node {}", finding.short(), Count(orphans.len(), "orphan"), node.short())?;
                match orphans.first() {
                    Some(first) => write!(f, "; alloc {} is {}", first.alloc.short(), first.kind),
                    None => Ok(()),
                }
            }
            OrphanResolved { finding, node, resolution } => {
                write!(f, "finding {} on node {} is resolved: {resolution}", finding.short(), node.short())
            }
            FindingsCollected { findings } => write!(f, "collected {}", Count(findings.len(), "finding")),
            AllocsCollected { job, allocs, .. } => write!(f, "collected {} of job {job}", Count(allocs.len(), "alloc")),
            LedgerCarried { job, .. } => write!(f, "kept what the collected allocs of job {job} add up to"),
            EvalsCollected { job, evals } => write!(f, "collected {} of job {job}", Count(evals.len(), "eval")),
            NodeCollected { node } => write!(f, "collected node {}", node.short()),
            LogCompacted(compacted) => write!(f, "compacted the log through index {}", compacted.cut),
            LogRecovered(recovery) => write_recovery(f, recovery),
        }
    }
}

impl Display for Trigger {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::JobRegistered => f.write_str("the job was registered"),
            Self::JobDeregistered => f.write_str("the job was stopped"),
            Self::Requested { force_reschedule: false } => f.write_str("a user asked for it"),
            Self::Requested { force_reschedule: true } => f.write_str("a user asked to replace the failed allocs"),
            Self::AllocStopRequested => f.write_str("a user stopped an alloc"),
            Self::AllocEnded => f.write_str("an alloc ended"),
            Self::NodeChanged => f.write_str("a node changed"),
            Self::OrphanDetected => f.write_str("an orphan was found"),
            Self::Rebalance => f.write_str("a user asked to rebalance it"),
            Self::NodeDrain => f.write_str("a node is being drained"),
            Self::Deployment => f.write_str("its deployment moved on"),
            Self::Preemption => f.write_str("a job of higher priority took its room"),
            Self::Launched => f.write_str("its parent launched it"),
            Self::DependencyChanged => f.write_str("a job that it depends on changed"),
            Self::FollowUp { previous, .. } => write!(f, "eval {} left work waiting", previous.short()),
        }
    }
}

fn write_recovery(f: &mut Formatter<'_>, recovery: &Recovery) -> fmt::Result {
    f.write_str("the log was recovered")?;
    if let Some(epoch) = recovery.epoch {
        write!(f, " under the new epoch {}", epoch.short())?;
    }
    if let Some(index) = recovery.rewound_from {
        write!(f, ", after it was rewound from index {index}")?;
    }
    for hole in &recovery.holes {
        write!(f, ", with {hole}")?;
    }
    Ok(())
}

fn write_plan(f: &mut Formatter<'_>, plan: &Plan) -> fmt::Result {
    let counts = [
        (plan.placed, "places"),
        (plan.updated, "updates"),
        (plan.stopped, "stops"),
        (plan.lost, "gives up"),
        (plan.preempted, "preempts"),
    ];
    let orders: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, verb)| format!("{verb} {count}")).collect();
    let orders = if orders.is_empty() { "changes nothing".to_owned() } else { orders.join(", ") };
    write!(f, "the plan for job {} {orders}", plan.job)?;
    for waiting in &plan.waiting {
        match waiting.count {
            0 => write!(f, "; the job is waiting for {}", waiting.reason)?,
            count => write!(f, "; {count} of group {} waiting for {}", waiting.group, waiting.reason)?,
        }
    }
    Ok(())
}

fn write_deployment(f: &mut Formatter<'_>, deployment: &Deployment) -> fmt::Result {
    let Deployment { deployment: id, version, job, status, groups, .. } = deployment;
    write!(f, "deployment {} of version {version} of job {job} {status}", id.short())?;
    if !status.is_active() {
        return Ok(());
    }
    for (name, group) in groups {
        if group.awaits_promotion() {
            write!(f, "; group {name} has {} of {} canaries healthy", group.healthy, group.canaries)?;
        } else {
            write!(f, "; group {name} has {} of {} healthy", group.healthy, group.total)?;
        }
        match group.due {
            Some(due) => write!(f, ", and needs another by {due}")?,
            None if group.awaits_promotion() && group.is_satisfied() => f.write_str(", and waits to be promoted")?,
            None => {}
        }
    }
    Ok(())
}

fn write_placement(f: &mut Formatter<'_>, placement: &Placement) -> fmt::Result {
    let alloc = placement.alloc.short();
    write!(f, "alloc {alloc} ({}) was placed on node {}", placement.name(), placement.node.short())?;
    match &placement.replaces {
        Some(replaced) => write!(f, ", to replace {}", replaced.previous.short()),
        None => Ok(()),
    }
}

/// Writes the latest relevant event of any task. A decision on whether to restart comes after the failure behind it.
fn write_latest_task_event(
    f: &mut Formatter<'_>,
    tasks: &[TaskReport],
    is_relevant: fn(&TaskEventKind) -> bool,
) -> fmt::Result {
    use TaskEventKind::{Exited, NotRestarting, Restarting, StartFailed};
    let last_of_each_task = tasks.iter().filter_map(|task| {
        let mut newest_first = task.events.iter().rev().filter(|event| is_relevant(&event.what));
        Some((&task.name, newest_first.next()?, newest_first.next()))
    });
    let Some((task, last, previous)) = last_of_each_task.max_by_key(|(_, last, _)| last.at) else { return Ok(()) };
    match (previous.map(|event| &event.what), &last.what) {
        (Some(failure @ (Exited(_) | StartFailed { .. })), decision @ (Restarting { .. } | NotRestarting { .. })) => {
            write!(f, " ({task}: {failure}; {decision})")
        }
        (_, last) => write!(f, " ({task}: {last})"),
    }
}

fn write_services(f: &mut Formatter<'_>, alloc: AllocId, job: &JobKey, services: &[ServiceReport]) -> fmt::Result {
    write!(f, "alloc {} of job {job} offers", alloc.short())?;
    for (position, service) in services.iter().enumerate() {
        write!(f, "{} service {:?}", if position == 0 { "" } else { ";" }, service.name)?;
        for check in &service.checks {
            write!(f, ", check {:?} is {}", check.name, check.status)?;
            if check.status == CheckStatus::Critical && !check.output.trim().is_empty() {
                write!(f, " ({:?})", check.output.trim())?;
            }
        }
    }
    if services.is_empty() { f.write_str(" no service") } else { Ok(()) }
}

/// Displays a number and a noun. The noun is plural unless the number is 1.
struct Count(usize, &'static str);

impl Display for Count {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}
