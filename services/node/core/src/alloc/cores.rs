//! Moves an alloc's tasks when the cores that they share with others change.

use super::*;

impl Alloc {
    /// Call it before any task starts in this turn.
    pub(super) fn follow_shared_cores(&mut self, turn: &mut Turn) {
        let (id, Some(spec)) = (self.id(), &mut self.spec) else { return };
        spec.shared_cores.clone_from(&turn.cores.shared);
        for (index, task) in self.tasks.iter_mut().enumerate() {
            let shares = spec.group().tasks[index].cores == 0 && task.handle().is_some();
            if shares && task.cores != spec.shared_cores {
                task.cores.clone_from(&spec.shared_cores);
                turn.effects.push(Effect::Confine(Start::new(task.attempt(id), &self.order, spec, index, turn.node)));
            }
        }
    }

    pub fn confine_failed(&mut self, attempt: &AttemptId) {
        self.running(attempt).into_iter().for_each(|(task, _)| task.cores = Default::default());
    }
}
