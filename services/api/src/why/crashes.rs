//! Says why tasks ended, and folds a crash loop into one line with a count.
//!
//! A loop has two forms. A node restarts a task within its alloc, and the scheduler replaces an alloc that has failed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::{Outcome, Placement};
use orch_model::job::JobVersion;
use orch_model::service::{CheckReport, CheckStatus, ServiceReport};
use orch_model::task::{Exit, TaskEvent, TaskEventKind, TaskReport, TaskState};
use orch_model::{AllocId, Event, JobKey, Name, Timestamp};

use super::lines::{Line, Lines};

/// Restarts that are further apart than this belong to separate loops.
const LOOP_GAP: Duration = Duration::from_hours(1);

/// How many different causes of one loop are shown.
const MAX_CAUSES: usize = 5;

/// Why an attempt of a task ended, other than by finishing its work or by an order to stop.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cause {
    pub at: Timestamp,
    pub task: Name,
    /// Completes the sentence "the task ...".
    pub what: String,
}

/// What is needed to describe the ends of one alloc's tasks.
#[derive(Default)]
pub struct AllocContext {
    /// The alloc's version of its job, and its group.
    group: Option<(Arc<JobVersion>, Name)>,
    /// The check that was critical most recently.
    failed_check: Option<CheckReport>,
}

impl AllocContext {
    pub fn new(placement: &Placement, definition: Option<Arc<JobVersion>>) -> Self {
        Self { group: definition.map(|definition| (definition, placement.group.clone())), failed_check: None }
    }

    /// The latest cause in any task. A task that has failed for good comes first, because its siblings end after it.
    pub fn cause(&self, tasks: &[TaskReport]) -> Option<Cause> {
        let causes = tasks.iter().filter_map(|task| Some((task, last_interruption(task)?)));
        let (task, event) = causes.max_by_key(|(task, event)| (has_failed(task), event.at))?;
        Some(Cause { at: event.at, task: task.name.clone(), what: self.describe(&task.name, &event.what) })
    }

    fn describe(&self, task: &str, what: &TaskEventKind) -> String {
        let spec = self.group.as_ref().and_then(|(job, group)| job.spec.group(group)?.task(task));
        match (what, spec) {
            (TaskEventKind::Exited(exit @ Exit::OutOfMemory), Some(spec)) => {
                format!("{exit} of {} MB", spec.memory_max_mb.unwrap_or(spec.memory_mb))
            }
            (TaskEventKind::Exited(exit @ Exit::Signal(number)), _) => match signal_name(*number) {
                Some(name) => format!("{exit} ({name})"),
                None => exit.to_string(),
            },
            (TaskEventKind::Exited(exit), _) => exit.to_string(),
            (TaskEventKind::StartFailed { reason }, _) => format!("could not start: {reason}"),
            (TaskEventKind::RestartSignalled { reason }, _) => {
                let check = self.failed_check.as_ref().filter(|check| reason.contains(&*check.name));
                match check.map(|check| check.output.trim()).filter(|output| !output.is_empty()) {
                    Some(output) => format!("was ended for a restart: {reason} ({output})"),
                    None => format!("was ended for a restart: {reason}"),
                }
            }
            (TaskEventKind::OutOfTime { limit }, _) => format!("reached its max_run_duration of {limit:?}"),
            (other, _) => format!("ended: {other}"),
        }
    }

    fn note_checks(&mut self, services: &[ServiceReport]) {
        let checks = services.iter().flat_map(|service| &service.checks);
        let failed = checks.filter(|check| check.status == CheckStatus::Critical).max_by_key(|check| check.since);
        self.failed_check = failed.cloned().or(self.failed_check.take());
    }
}

fn has_failed(task: &TaskReport) -> bool {
    matches!(task.state, TaskState::Dead { failed: true, .. })
}

/// The event that says why the task's latest interrupted attempt ended.
fn last_interruption(task: &TaskReport) -> Option<&TaskEvent> {
    use TaskEventKind::*;
    let mut last = None;
    // An exit says nothing once the attempt has been told to end.
    let mut was_told_to_end = false;
    for (position, event) in task.events.iter().enumerate() {
        let is_restarted = matches!(task.events.get(position + 1), Some(TaskEvent { what: Restarting { .. }, .. }));
        match event.what {
            Started => was_told_to_end = false,
            Killing { .. } => was_told_to_end = true,
            RestartSignalled { .. } | OutOfTime { .. } | CutOff { .. } => (last, was_told_to_end) = (Some(event), true),
            Exited(Exit::Code(0)) if !is_restarted && !has_failed(task) => {}
            Exited(_) if !was_told_to_end => last = Some(event),
            StartFailed { .. } => last = Some(event),
            _ => {}
        }
    }
    last
}

/// The signals that commonly end a process, as Linux numbers them.
fn signal_name(number: i32) -> Option<&'static str> {
    const NAMES: &str = "SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 \
        SIGPIPE SIGALRM SIGTERM";
    NAMES.split(' ').nth(usize::try_from(number).ok()?.checked_sub(1)?)
}

/// Repeated restarts of one alloc's tasks, or repeated failures of the allocs in one slot.
#[derive(Clone)]
struct Loop {
    since: Timestamp,
    count: u32,
    /// The latest distinct causes, oldest first.
    causes: Vec<Cause>,
}

impl Loop {
    fn new(since: Timestamp) -> Self {
        Self { since, count: 0, causes: Vec::new() }
    }

    fn add(&mut self, cause: Cause) {
        self.causes.retain(|other| (&other.task, &other.what) != (&cause.task, &cause.what));
        self.causes.push(cause);
        self.causes.drain(..self.causes.len().saturating_sub(MAX_CAUSES));
    }

    fn earlier_causes(&self) -> impl Iterator<Item = String> {
        self.causes.iter().rev().skip(1).map(|cause| format!("earlier, task {:?} {}", cause.task, cause.what))
    }
}

#[derive(Default)]
struct LiveAlloc {
    context: AllocContext,
    /// The sum of its tasks' restarts, as last reported.
    restarts: u32,
    /// Its latest loop of restarts, and the line that stands for it.
    restarting: Option<(Loop, Line)>,
    /// The failed alloc that this one replaces, and the failures in a row up to that.
    replaces: Option<(AllocId, Loop)>,
    is_stopping: bool,
}

/// The latest thing that went wrong in an alloc.
pub struct Crash {
    pub alloc: AllocId,
    pub cause: Cause,
    pub restarts: u32,
    /// How many allocs in a row have failed in its slot.
    pub failed_allocs: u32,
}

#[derive(Default)]
pub struct Crashes {
    live: BTreeMap<AllocId, LiveAlloc>,
    /// The failed allocs that may still be replaced, each with the failures in a row that it ends.
    failed: BTreeMap<AllocId, Loop>,
    pub latest: Option<Crash>,
}

impl Crashes {
    pub fn note_placement(&mut self, placement: &Placement, definition: Option<Arc<JobVersion>>) {
        let previous = placement.replaces.as_ref().map(|replaced| replaced.previous);
        let replaces = previous.and_then(|previous| self.failed.remove_entry(&previous));
        let context = AllocContext::new(placement, definition);
        self.live.insert(placement.alloc, LiveAlloc { context, replaces, ..LiveAlloc::default() });
    }

    /// Adds the event's line to `lines`, or merges it with the lines of the loop that it belongs to.
    pub fn add(&mut self, event: &Event, line: Line, lines: &mut Lines) {
        match event {
            Event::AllocTransitioned { alloc, job, tasks, .. } => {
                return self.transition(*alloc, job, tasks, line, lines);
            }
            Event::AllocEnded { alloc, job, outcome: Outcome::Failed, tasks } => {
                return self.fail(*alloc, job, tasks, line, lines);
            }
            Event::AllocEnded { alloc, .. } | Event::AllocLost { alloc, .. } => drop(self.live.remove(alloc)),
            Event::AllocsCollected { allocs, .. } => allocs.iter().for_each(|alloc| drop(self.failed.remove(alloc))),
            Event::AllocStopOrdered { alloc, .. } => {
                self.live.entry(*alloc).and_modify(|live| live.is_stopping = true);
            }
            Event::AllocServicesChanged { alloc, services, .. } => {
                if let Some(live) = self.live.get_mut(alloc) {
                    live.context.note_checks(services);
                    // Checks fail and recover with each restart.
                    let is_looping =
                        |(restarts, shown): &(Loop, Line)| restarts.count > 1 && is_soon_after(shown, &line);
                    if live.restarting.as_ref().is_some_and(is_looping) {
                        return;
                    }
                }
            }
            _ => {}
        }
        lines.add(line);
    }

    fn transition(&mut self, alloc: AllocId, job: &JobKey, tasks: &[TaskReport], line: Line, lines: &mut Lines) {
        let Some(live) = self.live.get_mut(&alloc).filter(|live| !live.is_stopping) else { return lines.add(line) };
        let restarts: u32 = tasks.iter().map(|task| task.restarts).sum();
        let added = restarts.saturating_sub(std::mem::replace(&mut live.restarts, restarts));
        let current = live.restarting.take().filter(|(_, shown)| is_soon_after(shown, &line));
        let Some(cause) = live.context.cause(tasks).filter(|_| added > 0 || current.is_some()) else {
            return lines.add(line);
        };
        let (mut looping, mut shown) = current.unwrap_or_else(|| (Loop::new(cause.at), line.clone()));
        if added > 0 {
            lines.remove(&shown);
            looping.count += added;
            let Cause { task, what, .. } = &cause;
            let id = alloc.short();
            let text = match looping.count {
                1 => format!("alloc {id} of job {job} restarts, as task {task:?} {what}"),
                count => format!(
                    "alloc {id} of job {job} has restarted {count} times since {}, last as task {task:?} {what}",
                    looping.since
                ),
            };
            looping.add(cause.clone());
            shown = Line { text, details: looping.earlier_causes().collect(), ..line };
            lines.add(shown.clone());
            let failed_allocs = live.replaces.as_ref().map_or(0, |(_, failures)| failures.count);
            self.latest = Some(Crash { alloc, cause, restarts, failed_allocs });
        }
        live.restarting = Some((looping, shown));
    }

    fn fail(&mut self, alloc: AllocId, job: &JobKey, tasks: &[TaskReport], mut line: Line, lines: &mut Lines) {
        // A busy node reports its last restarts only together with the end.
        if let Some((_, shown)) = self.live.get(&alloc).and_then(|live| live.restarting.clone()) {
            self.transition(alloc, job, tasks, shown, lines);
        }
        let live = self.live.remove(&alloc).unwrap_or_default();
        let Some(cause) = live.context.cause(tasks) else { return lines.add(line) };
        let (previous, failures) = live.replaces.unzip();
        let mut failures = failures.unwrap_or_else(|| Loop::new(cause.at));
        failures.count += 1;
        failures.add(cause.clone());
        line.text = format!("alloc {} of job {job} failed, as task {:?} {}", alloc.short(), cause.task, cause.what);
        if let Some(previous) = previous {
            lines.remove_alloc(previous);
            line.text += &format!("; {} allocs in a row have failed since {}", failures.count, failures.since);
        }
        let events = tasks.iter().filter(|task| task.name == cause.task).flat_map(|task| &task.events);
        let verdict = events.map(|event| &event.what).rfind(|what| matches!(what, TaskEventKind::NotRestarting { .. }));
        if line.details.is_empty() {
            line.details.extend(verdict.map(ToString::to_string));
        }
        line.details.extend(failures.earlier_causes());
        lines.add(line);
        let restarts = tasks.iter().map(|task| task.restarts).sum();
        self.latest = Some(Crash { alloc, cause, restarts, failed_allocs: failures.count });
        self.failed.insert(alloc, failures);
    }
}

fn is_soon_after(earlier: &Line, line: &Line) -> bool {
    line.time.since(earlier.time) < LOOP_GAP
}
