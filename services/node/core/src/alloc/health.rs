//! An alloc's health: which of its services are registered, when their checks run, and its health verdict.

use std::sync::Arc;

use orch_model::alloc::Outcome;
use orch_model::job::{self, HealthCheck};
use orch_model::service::ServiceReport;
use orch_model::{Name, Now};

use super::shutdown::ShutdownCause;
use super::{Alloc, task_specs};
use crate::check::Target;
use crate::context::Context;
use crate::coordinator::{Conclusion, TaskCoordinator};
use crate::health::{Condition, HealthVerdict};
use crate::hooks::needs_variables;
use crate::task::Task;
use crate::{AttemptSpec, CheckResult, CheckRun, Effect, Exec, RestartCause};

impl Alloc {
    /// Notes that a sync has listed the alloc, so that `order` holds the health verdict and the services that are in
    /// the log.
    pub fn confirm(&mut self) {
        self.is_confirmed = true;
    }

    /// Registers and deregisters the alloc's services, and begins the checks that are due. Returns whether the services
    /// have to be reported.
    pub fn advance_services(&mut self, cx: &mut Context) -> bool {
        let Some(spec) = self.spec.as_ref().filter(|_| !self.awaits_variables()) else { return false };
        let (id, now, node) = (self.id(), cx.now, cx.node);
        let (order, tasks, services) = (&self.order, &self.tasks, &mut self.services);
        let describe_attempt = |index: usize| AttemptSpec::new(tasks[index].attempt(id), order, spec, index, node);
        if (services.is_stale || services.version != Some(spec.job.version)) && !tasks.is_empty() {
            services.resolve(describe_attempt, |index| tasks[index].hook_variables.as_ref(), cx.host, now);
        }
        let running_index = |name: &Name| tasks.iter().position(|task| task.name == *name && task.is_running());
        let all_tasks_run = TaskCoordinator { specs: &spec.group().tasks, tasks }.first_not_running().is_none();

        for service in &mut services.all {
            let has_process = match &service.report.task {
                Some(owner) => running_index(owner).is_some(),
                None => tasks.iter().any(Task::has_run),
            };
            let is_registered = has_process && self.shutdown.is_none();
            services.changed |= service.set_registered(is_registered, now);
            if !is_registered {
                continue;
            }
            for check in &mut service.checks {
                let task_index = check.task.as_ref().and_then(running_index);
                check.enable(now, cx.entropy);
                check.set_tasks_running(if check.task.is_some() { task_index.is_some() } else { all_tasks_run }, now);
                let run = CheckRun { alloc: id, number: services.check_runs };
                if !check.begin_if_due(run.number, now) {
                    continue;
                }
                services.check_runs += 1;
                let timeout = check.spec.timeout;
                match (check.target.clone(), task_index) {
                    (Target::Network(check), _) => cx.effects.push(Effect::NetworkCheck { run, check, timeout }),
                    (Target::Script { command, args }, Some(index)) => {
                        let exec = Exec { task: describe_attempt(index), command, args, timeout };
                        cx.effects.push(Effect::ScriptCheck { run, exec });
                    }
                    _ => services.changed |= check.finish(Some(CheckResult::critical("its task is not running")), now),
                }
            }
        }
        if self.is_confirmed {
            services.restore_statuses(&order.services);
        }
        services.take_changed()
    }

    /// Whether a running task still waits for the variables of its `env = true` templates, which its services can refer
    /// to. This happens after an agent restart, until the template hook has read them back.
    fn awaits_variables(&self) -> bool {
        let awaits = |(spec, task): (&job::Task, &Task)| {
            task.hook_variables.is_none() && task.hooks.is_preparing() && task.is_running() && needs_variables(spec)
        };
        task_specs(self.spec.as_ref()).iter().zip(&self.tasks).any(awaits)
    }

    /// Applies the result of one run of a check, and restarts tasks if `check_restart` calls for it. `None` means that
    /// the node could not run the check.
    pub fn check_finished(&mut self, run: CheckRun, result: Option<CheckResult>, cx: &mut Context) {
        let mut checks = self.services.all.iter_mut().flat_map(|service| &mut service.checks);
        let Some(check) = checks.find(|check| check.is_running(run.number)) else { return };
        self.services.changed |= check.finish(result, cx.now);
        if check.calls_for_restart() && self.shutdown.is_none() {
            let reason = format!("check {:?} is {}", check.report.name, check.report.status);
            let is_affected = |task: &&mut Task| check.task.as_ref().is_none_or(|name| *name == task.name);
            for task in self.tasks.iter_mut().filter(is_affected) {
                task.begin_restart(run.alloc, RestartCause::Unhealthy, &reason, cx);
            }
        }
    }

    pub fn service_reports(&self) -> Arc<[ServiceReport]> {
        self.services.reported()
    }

    /// Evaluates the alloc's health, if the job version that it runs has no verdict (healthy or unhealthy) yet. Returns
    /// whether there is a new verdict.
    pub fn advance_health(&mut self, now: Now) -> bool {
        let version = self.order.version;
        let needs_verdict = self.is_confirmed && self.order.judged < Some(version) && !self.health.has_verdict(version);
        let group = self.group().filter(|_| needs_verdict);
        let Some(rule) = group.and_then(|group| self.order.placement.health_rule(group, version)) else {
            self.health.stop();
            return false;
        };
        self.health.observe(version, rule, self.condition(rule.check), now)
    }

    fn condition(&self, method: HealthCheck) -> Condition {
        match self.shutdown.as_ref().map(|shutdown| &shutdown.cause) {
            Some(ShutdownCause::Tasks(Conclusion::Failed(task))) => {
                return Condition::Failed(format!("task {task:?} failed"));
            }
            Some(ShutdownCause::FixedOutcome(Outcome::Failed)) => return Condition::Failed("it failed".into()),
            Some(_) => return Condition::ShuttingDown,
            None => {}
        }
        if let Some(task) = self.coordinator().first_not_running() {
            return Condition::Unhealthy(format!("task {task:?} was not running"));
        }
        if method == HealthCheck::Checks
            && let Some(check) =
                self.services.active_checks().find(|check| !check.spec.on_update.accepts(check.report.status))
        {
            return Condition::Unhealthy(format!("check {:?} was {}", check.report.name, check.report.status));
        }
        if self.awaits_variables() {
            Condition::Unhealthy("its checks had not begun".into())
        } else {
            Condition::Healthy
        }
    }

    pub fn verdict(&self) -> Option<&HealthVerdict> {
        self.health.verdict()
    }
}
