//! `-preserve-counts` and `-preserve-resources`: the fields that a submitted job copies from its current version.

use std::borrow::Cow;

use orch_model::job::JobSpec;
use orch_state::cluster::Job;

/// Which fields to copy. Groups and tasks are matched by name, and new ones stay as they were submitted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Preserve {
    /// The count of each group.
    pub counts: bool,
    /// The CPU and the memory of each task.
    pub resources: bool,
}

impl Preserve {
    pub(crate) fn apply<'a>(self, current: Option<&Job>, submitted: &'a JobSpec) -> Cow<'a, JobSpec> {
        let Some(current) = current.filter(|_| self.counts || self.resources) else { return Cow::Borrowed(submitted) };
        let mut spec = submitted.clone();
        for group in &mut spec.groups {
            let Some(old_group) = current.spec().group(&group.name) else { continue };
            if self.counts {
                group.count = old_group.count;
            }
            if self.resources {
                for task in &mut group.tasks {
                    let Some(old) = old_group.task(&task.name) else { continue };
                    task.cpu_mhz = old.cpu_mhz;
                    task.cores = old.cores;
                    task.memory_mb = old.memory_mb;
                    task.memory_max_mb = old.memory_max_mb;
                }
            }
        }
        Cow::Owned(spec)
    }
}
