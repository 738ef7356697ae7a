//! Steers the deployment of a job's current version: starts it, follows its allocs' health, and ends it.
//!
//! All that it goes by is in the log, its deadlines too, so a new scheduler simply carries on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orch_model::deployment::{Deployment, DeploymentStatus, FailureCause, GroupProgress};
use orch_model::job::{Group, JobKind};
use orch_model::{DeploymentId, Event, Incarnation, Name, Timestamp};
use orch_state::Cluster;
use orch_state::cluster::{Job, Rollout};

use super::Context;

/// Ends the deployments of versions that are no longer to run.
pub(super) fn cancel_outdated(cx: &mut Context, incarnation: Incarnation, job: Option<&Job>) {
    for rollout in cx.cluster.deployments_of(incarnation).filter(|rollout| rollout.is_active()) {
        let status = match job.filter(|job| !job.is_stopped()) {
            Some(job) if job.version() == rollout.state.version => continue,
            Some(_) => DeploymentStatus::Superseded,
            None => DeploymentStatus::JobStopped,
        };
        let mut ended = Deployment { status, ..Deployment::clone(&rollout.state) };
        ended.groups.values_mut().for_each(|group| group.due = None);
        cx.orders.state(Event::DeploymentEnded(Arc::new(ended)));
    }
}

/// How far a group's rollout lets this plan go.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Gate {
    /// How many copies may be down at once. `None` is any number, and zero holds the rollout.
    pub max_down: Option<u32>,
    /// How many canaries have yet to be promoted.
    pub canaries: Option<u32>,
    /// This plan is about to promote them.
    pub is_promoting: bool,
    pub has_failed: bool,
    /// How many copies may be missing without counting as down.
    pub excused: u32,
}

impl Gate {
    /// How many more copies may go down while this many are.
    pub fn room_beside(self, down: usize) -> usize {
        let down = down.saturating_sub(self.excused as usize);
        self.max_down.map_or(usize::MAX, |most| (most as usize).saturating_sub(down))
    }
}

/// What a plan has found, or brought about, in one group.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Census {
    pub total: u32,
    pub placed: u32,
    pub healthy: u32,
    pub unhealthy: u32,
}

pub(super) struct Helm<'a> {
    /// `None` until this version's first plan.
    rollout: Option<&'a Rollout>,
    status: DeploymentStatus,
    groups: BTreeMap<Name, GroupProgress>,
    promoting: BTreeSet<Name>,
    /// Whether a promotion that is due has to wait.
    is_held: bool,
}

impl<'a> Helm<'a> {
    /// `sound_canaries` counts those of a group that could be promoted now.
    pub fn take(cluster: &'a Cluster, job: &Job, sound_canaries: impl Fn(&Name) -> u32) -> Self {
        let rollout = cluster.deployments_of(job.incarnation()).rfind(|it| it.state.version == job.version());
        let Some(rollout) = rollout else {
            let status = DeploymentStatus::Running;
            return Self { rollout: None, status, groups: BTreeMap::new(), promoting: BTreeSet::new(), is_held: false };
        };
        let status = match rollout.state.status {
            status if !status.is_active() => status,
            _ if rollout.steering.fail => failure(job, &rollout.state.groups, FailureCause::Requested),
            _ if rollout.steering.paused => DeploymentStatus::Paused,
            _ => DeploymentStatus::Running,
        };
        let groups = rollout.state.groups.clone();
        let helm = Self { rollout: Some(rollout), status, groups, promoting: BTreeSet::new(), is_held: false };
        let is_sound = |name: &Name, it: &_| GroupProgress { healthy: sound_canaries(name), ..*it }.is_satisfied();
        Self { promoting: helm.due_for_promotion(is_sound), ..helm }
    }

    /// The groups whose canaries this plan is about to promote.
    pub fn promoting(&self) -> impl Iterator<Item = &Name> {
        self.promoting.iter()
    }

    pub fn hold_promotion(&mut self) {
        (self.promoting, self.is_held) = (BTreeSet::new(), true);
    }

    /// Takes the group into a deployment that is just starting. Canaries are for when there is something to replace.
    pub fn enrol(&mut self, kind: JobKind, group: &Group, outdated: usize) {
        let Some(update) = group.rollout().filter(|_| self.rollout.is_none() && !kind.runs_to_completion()) else {
            return;
        };
        let canaries = match outdated as u32 {
            0 => 0,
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

    pub fn gate(&self, group: &Group) -> Gate {
        let progress = self.groups.get(&group.name);
        let is_moving = matches!(self.status, DeploymentStatus::Running | DeploymentStatus::Successful);
        Gate {
            max_down: group.rollout().map(|update| if is_moving { update.max_parallel } else { 0 }),
            canaries: progress.filter(|progress| progress.awaits_promotion()).map(|progress| progress.canaries),
            is_promoting: self.promoting.contains(&group.name),
            has_failed: matches!(self.status, DeploymentStatus::Failed { .. }),
            excused: progress.map_or(0, |progress| progress.excused),
        }
    }

    /// The copies that find no room in the first plan are excused, for as long as they find none.
    pub fn excuse(&mut self, group: &Group, unplaced: u32) {
        if let Some(progress) = self.groups.get_mut(&group.name) {
            progress.excused = if self.rollout.is_none() { unplaced } else { progress.excused.min(unplaced) };
        }
    }

    pub fn record(&mut self, group: &Group, census: Census, now: Timestamp) {
        let Some(progress) = self.groups.get_mut(&group.name).filter(|_| self.status.is_active()) else { return };
        let Census { total, placed, healthy, unhealthy } = census;
        *progress = GroupProgress { total, placed, healthy, unhealthy, ..*progress };

        // Only a new best counts as progress, or an alloc that keeps dying healthy would put the deadline off for ever.
        let advanced = healthy > progress.most_healthy;
        progress.most_healthy = progress.most_healthy.max(healthy);
        let is_timed = self.status == DeploymentStatus::Running && !progress.progress_deadline.is_zero();
        let due = progress.due.filter(|_| !advanced).unwrap_or(now + progress.progress_deadline);
        progress.due = (is_timed && !progress.is_satisfied()).then_some(due);
    }

    /// Promotes, completes or fails the deployment, and writes down what has changed.
    pub fn settle(mut self, cx: &mut Context, job: &Job) {
        match self.rollout {
            Some(rollout) if !rollout.is_active() => return,
            None if self.groups.values().all(|group| group.total == 0) => return,
            _ => {}
        }
        if self.status == DeploymentStatus::Running {
            let promoted = !self.is_held && self.promote(cx.now);
            if !promoted {
                self.status = self.verdict(job, cx.now);
            }
            // The next plan stops the canaries, or the allocs that they take over from.
            let has_failed = matches!(self.status, DeploymentStatus::Failed { .. });
            cx.watch.unfinished |= promoted || has_failed || !self.promoting.is_empty();
        }
        if !self.status.is_active() {
            self.groups.values_mut().for_each(|group| group.due = None);
        }
        self.groups.values().filter_map(|group| group.due).for_each(|due| cx.watch.wake_at(due));

        let (key, incarnation, version) = (job.key(), job.incarnation(), job.version());
        let id = self.rollout.map_or_else(|| DeploymentId::random(cx.entropy), Rollout::id);
        let Self { rollout, status, groups, .. } = self;
        let state = Arc::new(Deployment { deployment: id, job: key.clone(), incarnation, version, status, groups });
        cx.orders.belong_to(id);
        if rollout.is_none() {
            cx.orders.state(Event::DeploymentStarted(Arc::clone(&state)));
        }
        if !status.is_active() {
            cx.orders.state(Event::DeploymentEnded(state));
        } else if rollout.is_some_and(|rollout| rollout.state != state) {
            cx.orders.state(Event::DeploymentProgressed(state));
        }
        if status == DeploymentStatus::Successful {
            cx.orders.state(Event::JobStabilitySet { job: key.clone(), incarnation, version, stable: true });
        }
    }

    /// A promotion that was asked for waits until the canaries are sound, and an unaided one until all groups' are.
    fn due_for_promotion(&self, is_sound: impl Fn(&Name, &GroupProgress) -> bool) -> BTreeSet<Name> {
        let is_running = self.status == DeploymentStatus::Running;
        let on_trial = || self.groups.iter().filter(|(_, group)| is_running && group.awaits_promotion());
        let unaided = on_trial().all(|(name, group)| group.auto_promote && is_sound(name, group));
        let is_asked = |name| self.rollout.is_some_and(|rollout| rollout.steering.promoted.contains(name));
        let due = on_trial().filter(|&(name, group)| (unaided || is_asked(name)) && is_sound(name, group));
        due.map(|(name, _)| name.clone()).collect()
    }

    /// Returns whether any promotion took effect.
    fn promote(&mut self, now: Timestamp) -> bool {
        let due = self.due_for_promotion(|_, group| group.is_satisfied());
        for (_, group) in self.groups.iter_mut().filter(|(name, _)| due.contains(*name)) {
            group.promoted = true;
            group.due = (!group.progress_deadline.is_zero()).then_some(now + group.progress_deadline);
        }
        !due.is_empty()
    }

    fn verdict(&self, job: &Job, now: Timestamp) -> DeploymentStatus {
        let groups = || self.groups.values();
        if groups().all(|group| !group.awaits_promotion() && group.is_satisfied()) {
            DeploymentStatus::Successful
        } else if groups().any(|group| group.due.is_some_and(|due| due <= now)) {
            failure(job, &self.groups, FailureCause::ProgressDeadline)
        } else if groups().any(|group| group.progress_deadline.is_zero() && group.unhealthy > 0) {
            failure(job, &self.groups, FailureCause::UnhealthyAlloc)
        } else {
            DeploymentStatus::Running
        }
    }
}

/// It does not revert to the very job that has just failed, so a revert that fails too is the end of it.
fn failure(job: &Job, groups: &BTreeMap<Name, GroupProgress>, cause: FailureCause) -> DeploymentStatus {
    let stable = job.last_stable().filter(|stable| stable.definition.spec != *job.spec());
    let reverts = groups.values().any(|group| group.auto_revert);
    DeploymentStatus::Failed { cause, revert_to: stable.filter(|_| reverts).map(|stable| stable.definition.version) }
}
