//! Reconciliation: compares what one job wants with the allocs that it has, and writes the difference as a plan.
//!
//! [`reconcile`] goes through these steps, using nothing but the current state:
//!
//! 1. `readiness` says which version of the job is to run, if any.
//! 2. `triage` handles the live allocs whose node is down or draining, or whose job no longer wants them.
//! 3. `group` brings each group to its count and version, in phases, as fast as the `deployment` allows.
//! 4. `deployment` records the progress, and promotes, completes or fails the deployment.
//! 5. `rebalance` ends the job's rebalance, if it has one that has no move left or cannot go on.

mod availability;
mod canaries;
mod context;
mod deployment;
mod drain;
mod filler;
mod group;
mod holders;
mod in_place;
mod plan_builder;
mod readiness;
mod rebalance;
mod reschedule;
mod rolling_update;
mod slots;
mod triage;
mod vacancies;

use std::collections::BTreeMap;

use orch_model::eval::Trigger;
use orch_model::live::DryRunResult;
use orch_model::{AllocId, Incarnation, JobKey, Name};
use orch_state::cluster::{Alloc, Job};

use self::context::Context;
pub(crate) use self::context::{Environment, Mode, Wakeups};
use self::deployment::DeploymentController;
pub(crate) use self::drain::{DrainDeadlines, has_non_system_allocs};
use self::plan_builder::PlanBuilder;
use self::readiness::Readiness;
pub(crate) use self::readiness::unmet_dependencies;
use self::rebalance::Rebalancer;
pub(crate) use self::rebalance::hindrance_of_alloc;
pub(crate) use self::triage::OrphanRepair;
use crate::round::Round;

/// The job to reconcile.
pub(crate) struct JobToReconcile<'a> {
    pub key: &'a JobKey,
    pub incarnation: Incarnation,
    /// `None` if the job has been collected while an alloc or an eval remains. In a dry run, this is a job that the
    /// cluster does not hold.
    pub job: Option<&'a Job>,
    /// The trigger for the eval that is created if the job needs a plan and has no open eval.
    pub trigger: &'a Trigger,
    pub repairs: &'a BTreeMap<AllocId, OrphanRepair>,
}

/// What a reconciliation returns, besides the events that it has added to the round.
pub(crate) struct Reconciled {
    pub wakeups: Wakeups,
    /// A summary of the plan, for a dry run to show.
    pub forecast: DryRunResult,
}

/// A job's live and ended allocs, by the name of their group.
type AllocsByGroup<'a> = BTreeMap<&'a Name, Vec<&'a Alloc>>;

pub(crate) fn reconcile<'a>(env: Environment<'a>, round: &'a mut Round, target: &JobToReconcile) -> Reconciled {
    let cluster = env.cluster;
    let readiness = Readiness::of(cluster, target.job);
    let job = readiness.earlier_job().or(target.job);
    let plan = PlanBuilder::new(round, cluster, target.key, target.incarnation, job.map(Job::version), env.entropy);
    let mut cx = Context::new(env, plan);

    let mut allocs = triage_allocs(&mut cx, job, target);
    deployment::cancel_outdated(&mut cx, target.incarnation, job);
    let mut rebalancer = Rebalancer::load(cluster, target.incarnation, target.job, cx.now);
    if let Some(submitted) = target.job {
        readiness.report(&mut cx, submitted);
    }
    if let Some(job) = job
        && readiness.lets_groups_run()
    {
        cx.wakeups.on_membership_change = job.spec().kind.runs_on_every_node();
        let mut deployment = load_deployment(&mut cx, job, &allocs);
        for group in &job.spec().groups {
            let allocs = allocs.remove(&group.name).unwrap_or_default();
            group::reconcile(&mut cx, job, group, allocs, &mut deployment, rebalancer.as_mut());
        }
        deployment.finish(&mut cx, job);
    }
    if let Some(rebalancer) = rebalancer {
        rebalancer.finish(&mut cx);
    }
    cx.report_overdue_confirmations();

    let Context { plan, entropy, mut wakeups, .. } = cx;
    let finished = plan.finish(target.trigger, entropy);
    wakeups.immediately |= finished.needs_another_plan;
    Reconciled { wakeups, forecast: finished.forecast }
}

/// Triages each live alloc, and adds those that stay to `cx.alloc_counts`. Returns all the job's allocs, live or ended.
fn triage_allocs<'a>(cx: &mut Context<'a, '_>, job: Option<&Job>, target: &JobToReconcile) -> AllocsByGroup<'a> {
    let mut by_group = AllocsByGroup::new();
    for alloc in cx.cluster.allocs_of(target.incarnation) {
        let group = &alloc.placement.group;
        by_group.entry(group).or_default().push(alloc);
        if alloc.is_live() {
            triage::triage(cx, job, alloc, target.repairs.get(&alloc.id()).copied());
            if !cx.plan.is_leaving(alloc) && !cx.plan.is_lost_on_replacement(alloc) {
                *cx.alloc_counts.entry(group.clone()).or_default().entry(alloc.node()).or_default() += 1;
            }
        }
    }
    by_group
}

/// Loads the job's deployment. A promotion that is due is postponed until the canaries' nodes have confirmed that the
/// canaries still run.
fn load_deployment<'a>(cx: &mut Context<'a, '_>, job: &Job, allocs: &AllocsByGroup<'a>) -> DeploymentController<'a> {
    let promotable_canaries = |group: &Name| {
        allocs.get(group).into_iter().flatten().copied().filter(|alloc| {
            alloc.is_live() && cx.cluster.is_unpromoted_canary(alloc) && canaries::is_promotable(cx, job, alloc)
        })
    };
    let mut deployment = DeploymentController::load(cx.cluster, job, |group| promotable_canaries(group).count() as u32);
    let to_promote = deployment.groups_to_promote().flat_map(promotable_canaries);
    let unconfirmed: Vec<_> = to_promote.filter(|canary| !cx.is_confirmed(canary)).collect();
    if !unconfirmed.is_empty() {
        deployment.postpone_promotion();
        cx.await_confirmation(&unconfirmed);
    }
    deployment
}
