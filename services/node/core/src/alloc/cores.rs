//! Keeps an alloc's tasks on the right CPU cores. A task that reserves no cores runs on the *shared* cores, which are
//! those that no alloc reserves. That set changes as other allocs start and end.

use super::Alloc;
use crate::context::Context;
use crate::cores::CoreSet;
use crate::{AttemptId, AttemptSpec, Effect};

impl Alloc {
    /// Moves the running tasks to the current shared cores. Call this before starting any task, so that the task starts
    /// on the cores that are shared now.
    pub(super) fn move_to_shared_cores(&mut self, cx: &mut Context) {
        let id = self.id();
        let Some(spec) = &mut self.spec else { return };
        spec.shared_cores.clone_from(&cx.cores.shared);
        for (index, task) in self.tasks.iter_mut().enumerate() {
            let uses_shared_cores = spec.group().tasks[index].cores == 0 && task.handle().is_some();
            if uses_shared_cores && task.cores != spec.shared_cores {
                task.cores.clone_from(&spec.shared_cores);
                cx.effects.push(Effect::SetCores(AttemptSpec::new(
                    task.attempt(id),
                    &self.order,
                    spec,
                    index,
                    cx.node,
                )));
            }
        }
    }

    /// Forgets which cores the task was given, so that the move is tried again.
    pub fn set_cores_failed(&mut self, attempt: &AttemptId) {
        if let Some((task, _)) = self.task_of_attempt(attempt) {
            task.cores = CoreSet::default();
        }
    }
}
