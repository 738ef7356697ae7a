//! Holds tasks back until their files are made, and carries out the `change_mode` of templates.

use orch_model::job::OnChange;

use super::*;
use crate::furnishing::{Chore, Files, Furnishing, Progress, TIMEOUT, Worker, needs_variables};
use crate::io::Exec;

const RETRY_PAUSE: Duration = Duration::from_secs(60);
const CHANGED: &str = "a template has changed";

/// One task, with what it takes to describe its attempt.
pub(super) struct Seat<'a> {
    pub order: &'a Arc<Ordered>,
    pub spec: &'a Spec,
    pub index: usize,
    pub task: &'a mut Task,
}

impl Alloc {
    /// `about` is the attempt that the chore was for.
    pub fn furnishing(&mut self, about: &AttemptId, progress: Progress, turn: &mut Turn) {
        let id = self.id();
        let Some((task, rules)) = self.task_mut(&about.task) else { return };
        let (now, attempt) = (turn.now, task.attempt(id));
        let Some(state) = task.furnishing.as_deref_mut() else { return };
        match progress {
            Progress::Ended(failure) => {
                let was_wanted = std::mem::take(&mut state.worker) == Worker::Present;
                match failure.filter(|_| was_wanted) {
                    Some(failure) if task.is_pending() => fail_start(task, failure, rules, turn),
                    Some(failure) => {
                        task.furnishing.get_or_insert_default().files =
                            Files::Unwatched { retry: later(now, RETRY_PAUSE) };
                        note(task, &format!("Its templates are not watched for {RETRY_PAUSE:?}: {failure}"), now);
                    }
                    None => {}
                }
            }
            Progress::ScriptRan { fault, is_vital } => {
                state.scripts = state.scripts.saturating_sub(1);
                let message = format!("The change_script {}", fault.as_deref().unwrap_or("has run"));
                note(task, &message, now);
                if fault.is_some() && is_vital && attempt == *about && rules.may_restart {
                    task.condemn(id, turn);
                }
            }
            _ if state.worker != Worker::Present => {}
            Progress::Waiting(now_for) => {
                if let Files::Underway { wait, .. } = &mut state.files {
                    *wait = now_for;
                }
            }
            Progress::Noted(what) => task.note(now.wall, what, News::IfItLasts),
            Progress::Ready => state.files = Files::Ready { attempt: attempt.number },
            Progress::Variables(variables) => {
                if state.variables.replace(variables.clone()) != Some(variables) {
                    self.offers.is_stale = true;
                }
            }
            Progress::Changed(actions) => {
                for action in actions {
                    if !state.owed.contains(&action) {
                        state.owed.push(action);
                    }
                }
            }
        }
    }

    pub(super) fn give_up_overdue_files(&mut self, turn: &mut Turn) {
        let (id, Some(spec)) = (self.id(), &self.spec) else { return };
        for (index, task) in self.tasks.iter_mut().enumerate() {
            if let Some((wait, _)) = awaited(task).filter(|&(_, due)| due <= turn.now.steady) {
                let failure = StartFailure::passing(&format!("it has waited {TIMEOUT:?} for {wait}"));
                dismiss(task, id, turn);
                fail_start(task, failure, rules(spec, index, self.closing.as_deref()), turn);
            }
        }
    }

    pub(super) fn tend_files(&mut self, turn: &mut Turn) {
        let (id, Some(spec)) = (self.id(), &self.spec) else { return };
        for (index, task) in self.tasks.iter_mut().enumerate() {
            let may_restart = self.closing.is_none();
            let mut seat = Seat { order: &self.order, spec, index, task };
            if seat.task.end().is_some() {
                dismiss(seat.task, id, turn);
            } else if seat.task.is_pending() {
                // Its next attempt will find the new files.
                seat.task.furnishing.iter_mut().for_each(|state| state.owed.clear());
            } else if !seat.rules().templates.is_empty() {
                seat.begin(false, turn);
                seat.pay(may_restart, turn);
            }
        }
    }

    /// Whether a task that was taken over has services, and the variables of its templates have not been read yet.
    pub(super) fn awaits_variables(&self) -> bool {
        let awaits = |(spec, task): (&job::Task, &Task)| {
            let state = task.furnishing.as_deref().filter(|_| task.is_running() && needs_variables(spec));
            state.is_some_and(|it| it.variables.is_none() && matches!(it.files, Files::Underway { .. }))
        };
        specs(self.spec.as_ref()).iter().zip(&self.tasks).any(awaits)
    }

    pub(super) fn has_workers(&self) -> bool {
        self.tasks.iter().filter_map(|task| task.furnishing.as_ref()).any(|state| state.worker != Worker::Absent)
    }

    pub(super) fn files_deadline(&self) -> Option<Duration> {
        let due = |task: &Task| match task.furnishing.as_ref()?.files {
            Files::Unwatched { retry } => task.is_active().then_some(retry),
            _ => awaited(task).map(|(_, due)| due),
        };
        self.tasks.iter().filter_map(due).min()
    }
}

impl<'a> Seat<'a> {
    fn rules(&self) -> &'a job::Task {
        &self.spec.group().tasks[self.index]
    }

    fn start(&self, turn: &Turn) -> Start {
        Start::new(self.task.attempt(self.order.placement.alloc), self.order, self.spec, self.index, turn.node)
    }

    /// For a task that could start otherwise. `None` when it has all its files.
    pub fn await_files(mut self, turn: &mut Turn) -> Hold {
        let (rules, id) = (self.rules(), self.order.placement.alloc);
        if rules.templates.is_empty() && rules.artifacts.is_empty() {
            return None;
        }
        let (number, runs_again) = (self.task.attempt(id).number, self.task.awaits_its_round());
        let state = self.task.furnishing.get_or_insert_default();
        // Nobody has kept the files of a task that was done up to date.
        let afresh = rules.restart.render_templates || (runs_again && state.worker != Worker::Present);
        match state.files {
            Files::Ready { attempt } if attempt == number || !afresh => return None,
            Files::Ready { .. } => {
                state.files = Files::Unmade;
                dismiss(self.task, id, turn);
            }
            Files::Unwatched { .. } => state.files = Files::Unmade,
            Files::Unmade | Files::Underway { .. } => {}
        }
        self.begin(afresh, turn);
        Some(match self.task.furnishing.as_deref() {
            Some(Furnishing { files: Files::Underway { wait, until, .. }, .. }) => (wait.clone(), Some(*until)),
            _ => (TaskWait::Start, Some(turn.now.wall + TIMEOUT)),
        })
    }

    /// It does nothing if the files have been asked for, or the last worker is still leaving.
    fn begin(&mut self, afresh: bool, turn: &mut Turn) {
        let state = self.task.furnishing.get_or_insert_default();
        let is_due = match state.files {
            Files::Unwatched { retry } => retry <= turn.now.steady,
            ref files => matches!(files, Files::Unmade),
        };
        if is_due && state.worker == Worker::Absent {
            let (until, due) = (turn.now.wall + TIMEOUT, later(turn.now, TIMEOUT));
            (state.files, state.worker) = (Files::Underway { wait: TaskWait::Start, until, due }, Worker::Present);
            let start = self.start(turn);
            turn.effects.push(Effect::Furnish(Chore::Begin { start, afresh }));
        }
    }

    /// Does what changed templates have asked for. A restart makes the rest needless.
    fn pay(&mut self, may_restart: bool, turn: &mut Turn) {
        let (id, is_running) = (self.order.placement.alloc, self.task.is_running());
        let Some(state) = self.task.furnishing.as_deref_mut().filter(|it| is_running && it.scripts == 0) else {
            return;
        };
        let owed = std::mem::take(&mut state.owed);
        if may_restart && owed.contains(&OnChange::Restart) {
            return self.task.begin_restart(id, RestartCause::Requested, CHANGED, turn);
        }
        state.scripts = owed.iter().filter(|action| matches!(action, OnChange::Script(_))).count();
        for action in owed {
            let chore = match action {
                OnChange::Noop | OnChange::Restart => continue,
                OnChange::Signal(signal) => {
                    let what = TaskEventKind::Signalled { signal: signal.clone(), by: "a changed template".into() };
                    self.task.note(turn.now.wall, what, News::Urgent);
                    Chore::Signal(self.task.attempt(id), signal)
                }
                OnChange::Script(job::ChangeScript { command, args, timeout, fail_on_error }) => {
                    let exec = Box::new(Exec { task: self.start(turn), command, args, timeout });
                    Chore::Script { exec, is_vital: fail_on_error }
                }
            };
            turn.effects.push(Effect::Furnish(chore));
        }
    }
}

/// What a pending task's files wait for, and until when.
fn awaited(task: &Task) -> Option<(&TaskWait, Duration)> {
    match &task.furnishing.as_ref().filter(|_| task.is_pending())?.files {
        Files::Underway { wait, due, .. } => Some((wait, *due)),
        _ => None,
    }
}

fn dismiss(task: &mut Task, alloc: AllocId, turn: &mut Turn) {
    if let Some(state) = task.furnishing.as_deref_mut().filter(|state| state.worker == Worker::Present) {
        state.worker = Worker::Dismissed;
        turn.effects.push(Effect::Furnish(Chore::Dismiss(task.attempt(alloc))));
    }
}

fn fail_start(task: &mut Task, failure: StartFailure, rules: Rules, turn: &mut Turn) {
    task.furnishing.iter_mut().for_each(|state| state.files = Files::Unmade);
    task.start_failed(failure, rules, turn);
}

fn note(task: &mut Task, message: &str, now: Now) {
    task.note(now.wall, TaskEventKind::Template { message: message.into() }, News::Urgent);
}
