//! The two clocks that end an alloc without an order: `max_run_duration`, and `stop_on_client_after`.

use super::*;

/// How long an alloc has run. The times in its claims let a new agent go on counting.
#[derive(Debug, Clone, Copy)]
pub(super) struct Age {
    /// What it was at `steady`.
    elapsed: Duration,
    steady: Duration,
}

impl Age {
    pub fn new(began: Timestamp, now: Now) -> Self {
        Self { elapsed: now.wall.since(began), steady: now.steady }
    }
}

impl Alloc {
    /// When its time is up, and what the limit is.
    fn run_limit(&self) -> Option<(Duration, Duration)> {
        let (age, limit) = (self.age?, self.spec.as_ref()?.group().max_run_duration?);
        Some((age.steady.saturating_add(limit.saturating_sub(age.elapsed)), limit))
    }

    pub(super) fn limit_deadline(&self) -> Option<Duration> {
        let is_binding = self.closing.as_ref().is_none_or(|closing| !closing.abandoned);
        let cut_off = self.cut_off_at.filter(|_| self.closing.is_none());
        self.run_limit().filter(|_| is_binding).map(|(due, _)| due).into_iter().chain(cut_off).min()
    }

    /// An alloc that is out of time runs no poststop task, or no more of it.
    pub(super) fn enforce_run_limit(&mut self, now: Now) {
        if self.age.is_none() && (self.is_active() || self.has_trace()) {
            self.age = Some(Age::new(now.wall, now));
        }
        let Some((_, limit)) = self.run_limit().filter(|&(due, _)| due <= now.steady) else { return };
        if self.closing.as_ref().is_some_and(|closing| closing.abandoned) {
            return;
        }
        self.tell_tasks(&TaskEventKind::OutOfTime { limit }, now);
        let why = match self.lineup().conclusion() {
            None | Some(Conclusion::Interrupted) if self.order.stop.is_some() || self.order.lost => Why::Ordered,
            None | Some(Conclusion::Interrupted) => Why::Settled(Outcome::Complete),
            Some(conclusion) => Why::Tasks(conclusion),
        };
        self.close(why, now).abandoned = true;
    }

    pub(super) fn enforce_cut_off(&mut self, turn: &Turn) {
        let limit = self.spec.as_ref().and_then(|spec| spec.group().disconnect.stop_on_node_after);
        self.cut_off_at = limit.map(|limit| turn.silent_from.saturating_add(limit));
        if let Some(limit) = limit.filter(|_| self.closing.is_none() && self.cut_off_at <= Some(turn.now.steady)) {
            self.tell_tasks(&TaskEventKind::CutOff { limit }, turn.now);
            self.close(Why::Ordered, turn.now);
        }
    }

    pub(super) fn tell_tasks(&mut self, what: &TaskEventKind, now: Now) {
        for task in self.tasks.iter_mut().filter(|task| task.end().is_none()) {
            task.note(now.wall, what.clone(), News::IfItLasts);
        }
    }
}
