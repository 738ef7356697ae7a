//! An alloc's health: which services it offers, when their checks run, and what the judge hears of it.

use orch_model::job::HealthCheck;
use orch_model::service::ServiceReport;

use super::*;
use crate::check::{Finding, Target};
use crate::io::{CheckRun, Exec, RestartCause};
use crate::verdict::{Condition, Verdict};

impl Alloc {
    pub fn confirm(&mut self) {
        self.confirmed = true;
    }

    /// Opens and closes its services, and begins the checks that are due. Returns whether the log is owed them.
    pub fn tend_services(&mut self, turn: &mut Turn) -> bool {
        let Some(spec) = self.spec.as_ref().filter(|_| !self.awaits_variables()) else { return false };
        let (id, now, node, order, tasks) = (self.id(), turn.now, turn.node, &self.order, &self.tasks);
        let start = |index: usize| Start::new(tasks[index].attempt(id), order, spec, index, node);
        let offers = &mut self.offers;
        if (offers.is_stale || offers.version != Some(spec.job.version)) && !tasks.is_empty() {
            let rendered = |index: usize| tasks[index].furnishing.as_ref()?.variables.as_ref();
            offers.resolve(start, rendered, turn.host, now);
        }
        let running = |name: &Name| tasks.iter().position(|task| task.name == *name && task.is_running());
        let all_run = Lineup { specs: &spec.group().tasks, tasks }.laggard().is_none();

        for offer in &mut offers.services {
            let is_there =
                offer.report.task.as_ref().map_or(tasks.iter().any(Task::has_run), |it| running(it).is_some());
            let is_open = is_there && self.closing.is_none();
            if std::mem::replace(&mut offer.is_open, is_open) != is_open {
                offers.changed = true;
                offer.checks.iter_mut().filter(|_| !is_open).for_each(|check| check.switch_off(now));
            }
            for check in offer.checks.iter_mut().filter(|_| is_open) {
                let inside = check.task.as_ref().and_then(running);
                check.switch_on(now, turn.entropy);
                check.arm(if check.task.is_some() { inside.is_some() } else { all_run }, now);
                let (run, timeout) = (CheckRun { alloc: id, number: offers.runs }, check.spec.timeout);
                if !check.begin(run.number, now) {
                    continue;
                }
                offers.runs += 1;
                match (check.target.clone(), inside) {
                    (Target::Network(dial), _) => turn.effects.push(Effect::Dial { run, dial, timeout }),
                    (Target::Script { command, args }, Some(index)) => {
                        turn.effects
                            .push(Effect::Script { run, exec: Exec { task: start(index), command, args, timeout } });
                    }
                    _ => offers.changed |= check.take_in(Some(Finding::critical("its task is not running")), now),
                }
            }
        }
        if self.confirmed {
            offers.resume(&order.services);
        }
        offers.take_news()
    }

    pub fn checked(&mut self, run: CheckRun, finding: Option<Finding>, turn: &mut Turn) {
        let mut checks = self.offers.services.iter_mut().flat_map(|offer| &mut offer.checks);
        let Some(check) = checks.find(|check| check.awaits(run.number)) else { return };
        self.offers.changed |= check.take_in(finding, turn.now);
        if check.calls_for_restart() && self.closing.is_none() {
            let reason = format!("check {:?} is {}", check.report.name, check.report.status);
            let is_meant = |task: &&mut Task| check.task.as_ref().is_none_or(|name| *name == task.name);
            for task in self.tasks.iter_mut().filter(is_meant) {
                task.begin_restart(run.alloc, RestartCause::Unhealthy, &reason, turn);
            }
        }
    }

    pub fn services(&self) -> Arc<[ServiceReport]> {
        self.offers.told()
    }

    /// Moves its trial on. Returns whether there is a new verdict.
    pub fn judge(&mut self, now: Now) -> bool {
        let version = self.order.version;
        let open = self.confirmed && self.order.judged < Some(version) && !self.judge.has_judged(version);
        let spec = self.spec.as_ref().filter(|_| open);
        let Some(rule) = spec.and_then(|spec| self.order.placement.health_rule(spec.group(), version)) else {
            self.judge.adjourn();
            return false;
        };
        self.judge.hear(version, rule, self.condition(rule.check == HealthCheck::Checks), now)
    }

    fn condition(&self, by_checks: bool) -> Condition {
        let mut checks = self.offers.open_checks().filter(|_| by_checks);
        let ailing = checks.find(|check| !check.spec.on_update.accepts(check.report.status)).map(|check| &check.report);
        match (self.closing.as_ref().map(|closing| &closing.why), self.lineup().laggard(), ailing) {
            (Some(Why::Tasks(Conclusion::Failed(task))), ..) => Condition::Failed(format!("task {task:?} failed")),
            (Some(Why::Settled(Outcome::Failed)), ..) => Condition::Failed("it failed".into()),
            (Some(_), ..) => Condition::Leaving,
            (None, Some(task), _) => Condition::Unwell(format!("task {task:?} was not running")),
            (None, None, Some(check)) => Condition::Unwell(format!("check {:?} was {}", check.name, check.status)),
            (None, None, None) if self.awaits_variables() => Condition::Unwell("its checks had not begun".into()),
            (None, None, None) => Condition::Well,
        }
    }

    pub fn verdict(&self) -> Option<&Verdict> {
        self.judge.verdict()
    }
}
