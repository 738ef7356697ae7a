//! Controls the deployment of a job's current version: starts it, follows the health of its allocs, and ends it.
//!
//! All of a deployment's state is in the log, including its deadlines, so a new leader simply carries on with it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::deployment::{Deployment, DeploymentStatus, FailureCause, GroupProgress};
use orch_model::job::{Group, JobKind};
use orch_model::{DeploymentId, Event, Incarnation, Name, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{DeploymentRow, Job};

use super::context::{Context, Mode};

/// Ends the active deployments of versions that are no longer to run.
pub(super) fn cancel_outdated(cx: &mut Context, incarnation: Incarnation, job: Option<&Job>) {
    for row in cx.cluster.deployments_of(incarnation).filter(|row| row.is_active()) {
        let status = match job.filter(|job| !job.is_stopped()) {
            Some(job) if job.version() == row.state.version => continue,
            Some(_) => DeploymentStatus::Superseded,
            None => DeploymentStatus::JobStopped,
        };
        let mut ended = Deployment { status, ..Deployment::clone(&row.state) };
        clear_deadlines(&mut ended.groups);
        cx.plan.add_event(Event::DeploymentEnded(Arc::new(ended)));
    }
}

/// What the deployment allows one plan to do to one group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RolloutLimits {
    /// How many slots may be down at once. `None` is any number.
    pub max_down: Option<u32>,
    /// How many canaries the group is to have. `None` if it needs none, or they have been promoted.
    pub canaries: Option<u32>,
    /// Whether this plan is about to promote the group's canaries.
    pub is_promoting: bool,
    pub has_failed: bool,
    /// How many slots may be empty without counting as down. These are the slots whose allocs found no capacity when
    /// the deployment started, and have found none since.
    pub excused: u32,
}

impl RolloutLimits {
    /// Returns how many more slots may go down while `down` slots already are.
    pub fn headroom(self, down: usize) -> usize {
        let down = down.saturating_sub(self.excused as usize);
        self.max_down.map_or(usize::MAX, |max_down| (max_down as usize).saturating_sub(down))
    }

    /// Whether the deployment is paused or has failed, so that no alloc may be replaced and no canary placed.
    pub fn is_halted(self) -> bool {
        self.max_down == Some(0)
    }
}

/// The counts that a deployment shows for one group, including what the current plan places.
#[derive(Debug, Clone, Copy)]
pub(super) struct AllocTotals {
    pub total: u32,
    pub placed: u32,
    pub healthy: u32,
    pub unhealthy: u32,
}

/// The state of a deployment while one plan is made. [`Self::finish`] writes what has changed.
pub(super) struct DeploymentController<'a> {
    /// The deployment as the log has it. `None` in a version's first plan, which starts the deployment.
    stored: Option<&'a DeploymentRow>,
    status: DeploymentStatus,
    groups: BTreeMap<Name, GroupProgress>,
    to_promote: BTreeSet<Name>,
    is_promotion_postponed: bool,
}

impl<'a> DeploymentController<'a> {
    /// Loads the deployment of the job's version, and applies what operators have requested of it.
    /// `promotable_canaries` counts the canaries of a group that could be promoted now.
    pub fn load(cluster: &'a Cluster, job: &Job, promotable_canaries: impl Fn(&Name) -> u32) -> Self {
        let mut deployments = cluster.deployments_of(job.incarnation()).map(Arc::as_ref);
        let stored = deployments.rfind(|row| row.state.version == job.version());
        let status = match stored {
            Some(row) if !row.is_active() => row.state.status,
            // `steering` holds what operators have requested: to fail, pause or promote the deployment.
            Some(row) if row.steering.fail => failed_status(job, &row.state.groups, FailureCause::Requested),
            Some(row) if row.steering.paused => DeploymentStatus::Paused,
            _ => DeploymentStatus::Running,
        };
        let groups = stored.map(|row| row.state.groups.clone()).unwrap_or_default();
        let mut controller =
            Self { stored, status, groups, to_promote: BTreeSet::new(), is_promotion_postponed: false };
        controller.to_promote = controller.due_for_promotion(|name, progress| {
            GroupProgress { healthy: promotable_canaries(name), ..*progress }.is_satisfied()
        });
        controller
    }

    /// Returns the groups whose canaries this plan is about to promote.
    pub fn groups_to_promote(&self) -> impl Iterator<Item = &Name> {
        self.to_promote.iter()
    }

    /// Leaves all promotions to a later plan.
    pub fn postpone_promotion(&mut self) {
        self.to_promote.clear();
        self.is_promotion_postponed = true;
    }

    /// Adds a group with an `update` block to a deployment that is just starting. The group gets canaries only if it
    /// has allocs to replace, which `outdated` counts.
    pub fn add_group(&mut self, kind: JobKind, group: &Group, outdated: usize) {
        if self.stored.is_some() || kind.runs_to_completion() {
            return;
        }
        let Some(update) = group.rollout() else { return };
        let canaries = match outdated as u32 {
            0 => 0,
            // For a system job, `canary` is a percentage.
            outdated if kind.runs_on_every_node() => outdated.saturating_mul(update.canary.min(100)).div_ceil(100),
            _ => update.canary,
        };
        let progress = GroupProgress {
            canaries,
            auto_promote: update.auto_promote,
            auto_revert: update.auto_revert,
            progress_deadline: update.progress_deadline,
            ..GroupProgress::default()
        };
        self.groups.insert(group.name.clone(), progress);
    }

    pub fn limits(&self, group: &Group) -> RolloutLimits {
        let progress = self.groups.get(&group.name);
        let may_proceed = matches!(self.status, DeploymentStatus::Running | DeploymentStatus::Successful);
        RolloutLimits {
            max_down: group.rollout().map(|update| if may_proceed { update.max_parallel } else { 0 }),
            canaries: progress.filter(|progress| progress.awaits_promotion()).map(|progress| progress.canaries),
            is_promoting: self.to_promote.contains(&group.name),
            has_failed: matches!(self.status, DeploymentStatus::Failed { .. }),
            excused: progress.map_or(0, |progress| progress.excused),
        }
    }

    /// Sets how many of the group's slots are [excused](RolloutLimits::excused), given that `unplaced` allocs found no
    /// capacity in this plan. The deployment's first plan sets the number, and later plans can only lower it.
    pub fn excuse_unplaced(&mut self, group: &Group, unplaced: u32) {
        if let Some(progress) = self.groups.get_mut(&group.name) {
            progress.excused = if self.stored.is_none() { unplaced } else { progress.excused.min(unplaced) };
        }
    }

    /// Updates a group's counts and its progress deadline.
    pub fn record_progress(&mut self, group: &Group, totals: AllocTotals, now: Timestamp) {
        if !self.status.is_active() {
            return;
        }
        let Some(progress) = self.groups.get_mut(&group.name) else { return };
        let AllocTotals { total, placed, healthy, unhealthy } = totals;
        *progress = GroupProgress { total, placed, healthy, unhealthy, ..*progress };

        // Only a new maximum counts as progress. Otherwise an alloc that keeps becoming healthy and then failing would
        // put the deadline off for ever.
        let has_progressed = healthy > progress.most_healthy;
        progress.most_healthy = progress.most_healthy.max(healthy);
        let has_deadline = self.status == DeploymentStatus::Running && !progress.progress_deadline.is_zero();
        if !has_deadline || progress.is_satisfied() {
            progress.due = None;
        } else if has_progressed || progress.due.is_none() {
            progress.due = Some(now + progress.progress_deadline);
        }
    }

    /// Promotes, completes or fails the deployment, and adds the events for what has changed.
    pub fn finish(mut self, cx: &mut Context, job: &Job) {
        match self.stored {
            Some(row) if !row.is_active() => return,
            None if self.groups.values().all(|group| group.total == 0) => return,
            _ => {}
        }
        if self.status == DeploymentStatus::Running {
            let promoted = !self.is_promotion_postponed && self.promote(cx.now);
            if cx.mode != Mode::Real {
                clear_deadlines(&mut self.groups);
            }
            if !promoted {
                self.status = self.next_status(job, cx.now);
            }
            // Another plan is needed at once: to stop the canaries after a failure, or to stop the allocs that the
            // canaries replace after a promotion.
            let has_failed = matches!(self.status, DeploymentStatus::Failed { .. });
            cx.wakeups.immediately |= promoted || has_failed || !self.to_promote.is_empty();
        }
        if !self.status.is_active() {
            clear_deadlines(&mut self.groups);
        }
        for deadline in self.groups.values().filter_map(|group| group.due) {
            cx.wakeups.wake_at(deadline);
        }
        self.add_events(cx, job);
    }

    fn add_events(self, cx: &mut Context, job: &Job) {
        let Self { stored, status, groups, .. } = self;
        let id = stored.map_or_else(|| DeploymentId::random(cx.entropy), DeploymentRow::id);
        let incarnation = job.incarnation();
        let version = job.version();
        let state =
            Arc::new(Deployment { deployment: id, job: job.key().clone(), incarnation, version, status, groups });
        cx.plan.set_deployment(id);
        if stored.is_none() {
            cx.plan.add_event(Event::DeploymentStarted(Arc::clone(&state)));
        }
        if !status.is_active() {
            cx.plan.add_event(Event::DeploymentEnded(state));
        } else if stored.is_some_and(|row| row.state != state) {
            cx.plan.add_event(Event::DeploymentProgressed(state));
        }
        if status == DeploymentStatus::Successful {
            cx.plan.add_event(Event::JobStabilitySet { job: job.key().clone(), incarnation, version, stable: true });
        }
    }

    /// A promotion that an operator has requested is due once that group is ready. An automatic promotion is due only
    /// once every group with canaries is ready and has `auto_promote` set.
    fn due_for_promotion(&self, is_ready: impl Fn(&Name, &GroupProgress) -> bool) -> BTreeSet<Name> {
        if self.status != DeploymentStatus::Running {
            return BTreeSet::new();
        }
        let with_canaries = || self.groups.iter().filter(|(_, group)| group.awaits_promotion());
        let is_automatic = with_canaries().all(|(name, group)| group.auto_promote && is_ready(name, group));
        let is_requested = |name| self.stored.is_some_and(|row| row.steering.promoted.contains(name));
        let due =
            with_canaries().filter(|&(name, group)| (is_automatic || is_requested(name)) && is_ready(name, group));
        due.map(|(name, _)| name.clone()).collect()
    }

    /// Returns whether any group was promoted.
    fn promote(&mut self, now: Timestamp) -> bool {
        let due = self.due_for_promotion(|_, group| group.is_satisfied());
        for (_, group) in self.groups.iter_mut().filter(|(name, _)| due.contains(*name)) {
            group.promoted = true;
            group.due = (!group.progress_deadline.is_zero()).then_some(now + group.progress_deadline);
        }
        !due.is_empty()
    }

    fn next_status(&self, job: &Job, now: Timestamp) -> DeploymentStatus {
        let groups = || self.groups.values();
        if groups().all(|group| !group.awaits_promotion() && group.is_satisfied()) {
            DeploymentStatus::Successful
        } else if groups().any(|group| group.due.is_some_and(|due| due <= now)) {
            failed_status(job, &self.groups, FailureCause::ProgressDeadline)
        } else if groups().any(|group| group.progress_deadline.is_zero() && group.unhealthy > 0) {
            failed_status(job, &self.groups, FailureCause::UnhealthyAlloc)
        } else {
            DeploymentStatus::Running
        }
    }
}

fn clear_deadlines(groups: &mut BTreeMap<Name, GroupProgress>) {
    for group in groups.values_mut() {
        group.due = None;
    }
}

/// Returns the status of a failed deployment, with the stable version to revert to if a group has `auto_revert`. There
/// is no revert to the same spec that has just failed, so a revert that fails is not reverted again.
fn failed_status(job: &Job, groups: &BTreeMap<Name, GroupProgress>, cause: FailureCause) -> DeploymentStatus {
    let auto_reverts = groups.values().any(|group| group.auto_revert);
    let target = job.last_stable().filter(|stable| auto_reverts && stable.definition.spec != *job.spec());
    DeploymentStatus::Failed { cause, revert_to: target.map(|stable| stable.definition.version) }
}
