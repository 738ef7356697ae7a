//! The answer to `job plan`: a scheduler's forecast, and the diff with what each change would bring about.

use std::collections::BTreeMap;

use orch_model::eval::WaitReason;
use orch_model::live::{Forecast, GroupChanges};
use orch_model::{Index, Name, Timestamp};
use serde::Serialize;

use super::blanks::Blanks;
use super::diff::{Change, Diff};
use super::eval::Metrics;
use super::waiting::{self, GroupWait};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Planned {
    /// What to give as a check index, to submit the job only if it has not changed since.
    job_modify_index: Index,
    /// The same again, as in Nomad.
    index: Index,
    diff: Option<Diff>,
    annotations: Annotations,
    #[serde(rename = "FailedTGAllocs")]
    failed: Option<BTreeMap<Name, Metrics>>,
    next_periodic_launch: Option<Timestamp>,
    created_evals: (),
    warnings: String,
    waiting: Vec<GroupWait>,
}

#[derive(Serialize)]
struct Annotations {
    #[serde(rename = "DesiredTGUpdates")]
    groups: BTreeMap<Name, Updates>,
    #[serde(rename = "PreemptedAllocs")]
    preempted: (),
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Updates {
    place: u32,
    canary: u32,
    in_place_update: u32,
    destructive_update: u32,
    migrate: u32,
    stop: u32,
    preemptions: u32,
    ignore: u32,
    #[serde(flatten)]
    blanks: Blanks,
}

impl Planned {
    /// `wanted` counts each group's allocs that have not been told to stop, and `index` is that of the job's version.
    pub fn new(
        forecast: &Forecast,
        wanted: &BTreeMap<Name, u32>,
        pool: &Name,
        index: Index,
        mut diff: Option<Diff>,
        warnings: String,
    ) -> Self {
        let mut groups = BTreeMap::new();
        for name in wanted.keys().chain(forecast.groups.keys()) {
            let GroupChanges { placed, canaries, updated, outdated, migrated, stopped, preempted } =
                forecast.groups.get(name).copied().unwrap_or_default();
            // What waits is an outdated alloc's replacement, or else a copy that is still to be placed.
            let waiting = forecast.waiting.iter().filter(|it| it.group == *name && it.reason.is_for_a_placement());
            let unplaced = waiting.map(|it| it.count).sum::<u32>().saturating_sub(outdated + migrated);
            let updates = Updates {
                place: placed + unplaced,
                canary: canaries,
                in_place_update: updated,
                destructive_update: outdated,
                migrate: migrated,
                stop: stopped,
                preemptions: preempted,
                ignore: wanted.get(name).unwrap_or(&0).saturating_sub(updated + outdated + migrated + stopped),
                blanks: Blanks {
                    zero: &["Disconnect", "Reconnect", "RescheduleLater", "RescheduleNow"],
                    ..Blanks::default()
                },
            };
            groups.insert(name.clone(), updates);
        }
        for group in diff.iter_mut().flat_map(|diff| &mut diff.task_groups) {
            annotate(group, groups.get(group.name.as_str()).copied().unwrap_or_default());
        }
        let failures = forecast.waiting.iter().filter_map(|it| match &it.reason {
            WaitReason::NoRoom(shortfall) => {
                Some((it.group.clone(), Metrics::of_failure(shortfall, it.count, pool.clone())))
            }
            _ => None,
        });
        let failed = Some(failures.collect()).filter(|failed: &BTreeMap<_, _>| !failed.is_empty());
        let (annotations, waiting) = (Annotations { groups, preempted: () }, waiting::of_backlog(&forecast.waiting));
        Self {
            job_modify_index: index,
            index,
            diff,
            annotations,
            failed,
            next_periodic_launch: None,
            created_evals: (),
            warnings,
            waiting,
        }
    }

    pub fn launching_at(self, next_periodic_launch: Option<Timestamp>) -> Self {
        Self { next_periodic_launch, ..self }
    }
}

/// Nomad's command line colours these by their words.
fn annotate(group: &mut Diff, it: Updates) {
    let counts = [
        ("create", it.place),
        ("canary", it.canary),
        ("in-place update", it.in_place_update),
        ("create/destroy update", it.destructive_update),
        ("migrate", it.migrate),
        ("destroy", it.stop),
        ("ignore", it.ignore),
    ];
    group.updates = counts.into_iter().filter(|&(_, count)| count > 0).collect();
    for count in group.fields.iter_mut().filter(|field| field.name == "Count") {
        let forced = [("forces create", it.place), ("forces destroy", it.stop)];
        count.annotations.extend(forced.into_iter().find(|&(_, count)| count > 0).map(|(words, _)| words));
    }
    for task in &mut group.tasks {
        task.annotations.extend(match task.change {
            Change::Added => Some("forces create"),
            Change::Deleted => Some("forces destroy"),
            Change::Edited if it.destructive_update > 0 => Some("forces create/destroy update"),
            Change::Edited if it.in_place_update > 0 => Some("forces in-place update"),
            Change::Edited | Change::None => None,
        });
    }
}
