//! Builds the reply to `job plan` from the result of a scheduler's dry run and the job's diff.

use std::collections::BTreeMap;

use orch_model::eval::WaitReason;
use orch_model::live::{DryRunResult, GroupChanges};
use orch_model::{Index, Name, Timestamp};
use orch_nomad::diff::{DiffKind, GroupDiff, JobDiff};
use orch_nomad::plan::{GroupUpdates, PlanAnnotations, PlanReply};

use super::{eval, waiting};

pub struct PlanResult<'a> {
    pub dry_run_result: &'a DryRunResult,
    /// For each group, how many live allocs it has that have not been told to stop.
    pub live_allocs: &'a BTreeMap<Name, u32>,
    pub node_pool: &'a Name,
    /// The index of the job's current version, or 0 if the job does not exist.
    pub job_modify_index: Index,
    pub diff: Option<JobDiff>,
    pub next_periodic_launch: Option<Timestamp>,
    pub warnings: String,
}

impl PlanResult<'_> {
    pub fn into_reply(mut self) -> PlanReply {
        let names = self.live_allocs.keys().chain(self.dry_run_result.groups.keys());
        let groups: BTreeMap<_, _> = names.map(|name| (name.clone(), self.group_updates(name))).collect();
        if let Some(diff) = &mut self.diff {
            for group in diff.task_groups.iter_mut() {
                annotate(group, groups.get(group.name.as_str()).copied().unwrap_or_default());
            }
        }
        let failures = self.dry_run_result.waiting.iter().filter_map(|waiting| match &waiting.reason {
            WaitReason::NoRoom(shortfall) => {
                Some((waiting.group.clone(), eval::failure_metrics(shortfall, waiting.count, self.node_pool.clone())))
            }
            _ => None,
        });
        PlanReply {
            job_modify_index: self.job_modify_index,
            index: self.job_modify_index,
            diff: self.diff,
            annotations: PlanAnnotations { groups, preempted_allocs: () },
            failed_groups: failures.collect(),
            next_periodic_launch: self.next_periodic_launch,
            created_evals: (),
            warnings: self.warnings,
            waiting: waiting::of_backlog(&self.dry_run_result.waiting),
        }
    }

    fn group_updates(&self, name: &Name) -> GroupUpdates {
        let GroupChanges { placed, canaries, updated, outdated, migrated, stopped, preempted } =
            self.dry_run_result.groups.get(name).copied().unwrap_or_default();
        let waiting_placements: u32 = (self.dry_run_result.waiting.iter())
            .filter(|waiting| waiting.group == *name && waiting.reason.is_for_a_placement())
            .map(|waiting| waiting.count)
            .sum();
        // Some waiting placements replace an outdated or migrating alloc. Those are already counted as a destructive
        // update or a migration, so they are not counted again.
        let new_unplaced = waiting_placements.saturating_sub(outdated + migrated);
        let live = self.live_allocs.get(name).copied().unwrap_or(0);
        GroupUpdates {
            place: placed + new_unplaced,
            canary: canaries,
            in_place_update: updated,
            destructive_update: outdated,
            migrate: migrated,
            stop: stopped,
            preemptions: preempted,
            ignore: live.saturating_sub(updated + outdated + migrated + stopped),
            unused: Default::default(),
        }
    }
}

/// Adds the effect of each change to a group's diff. Nomad's command line picks its colours by these exact words.
fn annotate(group: &mut GroupDiff, updates: GroupUpdates) {
    for (update, count) in [
        ("create", updates.place),
        ("canary", updates.canary),
        ("in-place update", updates.in_place_update),
        ("create/destroy update", updates.destructive_update),
        ("migrate", updates.migrate),
        ("destroy", updates.stop),
        ("ignore", updates.ignore),
    ] {
        if count > 0 {
            group.updates.insert(Name::new_static(update), count);
        }
    }
    if let Some(count) = group.fields.iter_mut().find(|field| field.name == "Count") {
        if updates.place > 0 {
            count.annotations.push(Name::new_static("forces create"));
        } else if updates.stop > 0 {
            count.annotations.push(Name::new_static("forces destroy"));
        }
    }
    for task in group.tasks.iter_mut() {
        let effect = match task.kind {
            DiffKind::Added => "forces create",
            DiffKind::Deleted => "forces destroy",
            DiffKind::Edited if updates.destructive_update > 0 => "forces create/destroy update",
            DiffKind::Edited if updates.in_place_update > 0 => "forces in-place update",
            DiffKind::Edited | DiffKind::None => continue,
        };
        task.annotations.push(Name::new_static(effect));
    }
}
