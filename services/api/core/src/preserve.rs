//! What a job that is submitted again takes over from the version that it replaces.

use std::borrow::Cow;

use orch_model::job::JobSpec;
use orch_state::cluster::Job;

/// Groups and tasks are matched by their names. Those that are new stay as they were submitted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Preserve {
    /// The count of each group.
    pub counts: bool,
    /// The CPU and the memory of each task.
    pub resources: bool,
}

impl Preserve {
    pub fn apply<'a>(self, current: Option<&Job>, submitted: &'a JobSpec) -> Cow<'a, JobSpec> {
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
                    (task.cpu_mhz, task.cores) = (old.cpu_mhz, old.cores);
                    (task.memory_mb, task.memory_max_mb) = (old.memory_mb, old.memory_max_mb);
                }
            }
        }
        Cow::Owned(spec)
    }
}
