//! Decides, from a job's evals, deployments and allocs, whether a change has reached an outcome.

use std::collections::BTreeMap;

use crate::output::{counted, short};
use crate::shapes::{Alloc, Deployment, Eval, Job};
use crate::views;

const SUCCESS: u8 = 0;
const FAILED: u8 = 1;
const UNPLACED: u8 = 2;

/// Failed allocs whose tasks are shown, and events shown for each task.
const FAILURES_SHOWN: usize = 3;
const EVENTS_SHOWN: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    Running,
    /// It runs, and the deployment of its version, if there is one, has succeeded.
    Deployed,
    Stopped,
}

/// A request that the server has accepted.
pub struct Change {
    pub job: Job,
    pub eval: String,
    /// Without one, it is the one that the eval names.
    pub deployment: Option<String>,
    pub goal: Goal,
}

#[derive(Debug, Clone)]
pub struct Outcome {
    /// The program's exit code.
    pub code: u8,
    pub lines: Vec<String>,
    /// False when the next moment could still undo it.
    pub is_final: bool,
}

impl Change {
    /// Where in the log the request lies, or the end of time if its eval has been collected.
    pub fn index(&self, evals: &[Eval]) -> u64 {
        evals.iter().find(|eval| eval.id == self.eval).map_or(u64::MAX, |eval| eval.create_index)
    }

    /// The deployment that is followed, and then those that came after it. `all` are oldest first.
    pub fn deployments<'a>(&self, evals: &[Eval], all: &'a [Deployment]) -> &'a [Deployment] {
        let named = || evals.iter().find(|eval| eval.id == self.eval).map(|eval| &eval.deployment);
        // A version that had to wait for its dependencies gets its deployment from a later eval.
        let is_late = |it: &&Deployment| it.job_version == self.job.version && it.create_index > self.index(evals);
        let late = || all.iter().find(is_late).map(|it| &it.id);
        let id = self.deployment.as_ref().or_else(late).or_else(named).filter(|_| self.goal == Goal::Deployed);
        all.iter().position(|it| Some(&it.id) == id).map_or(&[], |own| &all[own..])
    }

    pub fn outcome(&self, evals: &[Eval], deployments: &[Deployment], allocs: &[Alloc]) -> Option<Outcome> {
        if let Some(own) = evals.iter().find(|eval| eval.id == self.eval) {
            if own.is_open() {
                return None;
            }
            if own.status == "failed" {
                return Some(self.ends(FAILED, Vec::new(), &format!("was not planned: {}", own.status_description)));
            }
        }
        let is_hold = |eval: &&Eval| eval.is_open() && eval.triggered_by == "dependency";
        if let Some(hold) =
            evals.iter().find(is_hold).filter(|_| self.goal != Goal::Stopped && self.deployment.is_none())
        {
            let ending = "is held. It stays queued, and starts once its dependencies are met";
            return (hold.status == "blocked")
                .then(|| Outcome { is_final: false, ..self.ends(UNPLACED, Vec::new(), ending) });
        }
        match self.goal {
            Goal::Running | Goal::Deployed => match self.deployments(evals, deployments) {
                [] => self.running(evals, allocs),
                // A task that fails may yet turn healthy, so that is the deployment's to judge.
                [own, ..] if own.is_active() => self.running(evals, allocs).filter(|it| it.code == UNPLACED),
                [own, ..] if own.status == "successful" => Some(self.deployed(own, evals)),
                [own, later @ ..] => self.not_deployed(own, later.first(), evals),
            },
            Goal::Stopped => {
                // What somebody starts afterwards is not this stop's to wait for.
                let since = self.index(evals);
                let is_left = |alloc: &Alloc| !alloc.has_ended() && (!alloc.is_wanted() || alloc.create_index <= since);
                (!allocs.iter().any(is_left)).then(|| self.ends(SUCCESS, Vec::new(), "has stopped"))
            }
        }
    }

    /// A system job's deployment succeeds without the nodes that have no room.
    fn deployed(&self, own: &Deployment, evals: &[Eval]) -> Outcome {
        match evals.iter().find(|eval| eval.is_open() && !eval.unplaced.is_empty()) {
            Some(stuck) => self.ends(UNPLACED, views::unplaced(stuck), "is deployed wherever it has room"),
            None => self.ends(SUCCESS, Vec::new(), &format!("is running, and version {} is healthy", own.job_version)),
        }
    }

    /// A revert is followed to its end, and the outcome is a failure all the same.
    fn not_deployed(&self, own: &Deployment, next: Option<&Deployment>, evals: &[Eval]) -> Option<Outcome> {
        let mut ending = format!("was not deployed at version {}", own.job_version);
        if let Some(stable) = own.reverts_to {
            let registers =
                |eval: &&Eval| eval.create_index > own.modify_index && eval.triggered_by.starts_with("job-");
            if evals.iter().find(registers).is_none_or(Eval::is_open) || next.is_some_and(Deployment::is_active) {
                return None;
            }
            let result =
                if next.is_none_or(|it| it.status == "successful") { "is back at" } else { "could not go back to" };
            ending = format!("{ending}, and {result} version {stable}");
        }
        Some(self.ends(FAILED, Vec::new(), &ending))
    }

    fn running(&self, evals: &[Eval], allocs: &[Alloc]) -> Option<Outcome> {
        let current = self.current(allocs);
        let is_failing = |alloc: &&Alloc| {
            alloc.client_status == "failed" || alloc.task_states.values().any(|task| task.is_in_trouble())
        };
        let failing: Vec<_> = current.iter().copied().filter(is_failing).collect();
        if !failing.is_empty() {
            return Some(self.failure(&failing));
        }
        if allocs.iter().any(|alloc| !alloc.has_ended() && (!alloc.is_wanted() || alloc.client_status == "pending")) {
            return None;
        }

        let open: Vec<_> = evals.iter().filter(|eval| eval.is_open()).collect();
        let provisional = |outcome| Some(Outcome { is_final: false, ..outcome });
        if !open.is_empty() {
            let last_planned =
                evals.iter().filter(|eval| eval.status == "complete").max_by_key(|eval| eval.modify_index);
            let stuck = open.iter().copied().chain(last_planned).find(|eval| !eval.unplaced.is_empty())?;
            let moves_on =
                |eval: &&Eval| eval.status == "pending" || eval.waiting.iter().any(|wait| wait.until.is_some());
            if open.iter().any(moves_on) {
                return None;
            }
            let ending = "cannot be placed in full. It stays queued, and the rest starts when a node can take it";
            return provisional(self.ends(UNPLACED, views::unplaced(stuck), ending));
        }

        let running = current.iter().filter(|alloc| !alloc.has_ended()).count() as u64;
        let wants_some = !self.job.stop && self.job.task_groups.iter().any(|group| group.count > 0);
        if running > 0 {
            provisional(self.ends(SUCCESS, Vec::new(), &format!("is running, with {}", counted(running, "alloc"))))
        } else if self.job.runs_on_every_node() && wants_some && current.is_empty() && self.job.status != "dead" {
            let ending = "suits no node that is ready. It stays queued, and starts on any node that it suits";
            provisional(self.ends(UNPLACED, Vec::new(), ending))
        } else if self.job.runs_to_completion() && wants_some {
            let is_cut_short =
                |it: &&Alloc| it.version() == self.job.version && (it.client_status == "lost" || !it.is_wanted());
            let ending = match self.newest(allocs).filter(is_cut_short).count() as u64 {
                0 => "has completed".to_owned(),
                count => format!("has ended, with {} lost or stopped and not replaced", counted(count, "alloc")),
            };
            Some(self.ends(SUCCESS, Vec::new(), &ending))
        } else {
            provisional(self.ends(SUCCESS, Vec::new(), "has no alloc running"))
        }
    }

    /// The newest alloc in each of the job's places.
    fn newest<'a>(&self, allocs: &'a [Alloc]) -> impl Iterator<Item = &'a Alloc> {
        let mut newest = BTreeMap::new();
        for alloc in allocs {
            let place = (&alloc.name, self.job.runs_on_every_node().then_some(&alloc.node));
            let holder: &mut &Alloc = newest.entry(place).or_insert(alloc);
            if alloc.create_index > holder.create_index {
                *holder = alloc;
            }
        }
        newest.into_values()
    }

    /// Those of them that were not stopped, and have not ended under an older version.
    fn current<'a>(&self, allocs: &'a [Alloc]) -> Vec<&'a Alloc> {
        let is_history = |alloc: &Alloc| alloc.client_status != "complete" && alloc.version() < self.job.version;
        self.newest(allocs).filter(|alloc| alloc.is_wanted() && !(alloc.has_ended() && is_history(alloc))).collect()
    }

    /// How the first few of these allocs came to fail.
    pub fn troubles<'a>(failing: impl IntoIterator<Item = &'a Alloc>) -> Vec<String> {
        let mut lines = Vec::new();
        for alloc in failing.into_iter().take(FAILURES_SHOWN) {
            let id = short(&alloc.id);
            for (name, task) in alloc.task_states.iter().filter(|(_, task)| task.is_in_trouble()) {
                lines.push(format!("Task {name:?} of alloc {id} failed:"));
                let events = views::task_events(task).skip(task.events.len().saturating_sub(EVENTS_SHOWN));
                lines.extend(events.map(|[time, _, message]| format!("  {time}  {message}")));
                lines.push(format!("  Its output: orchctl alloc logs --stderr {id} {name}"));
            }
        }
        lines
    }

    fn failure(&self, failing: &[&Alloc]) -> Outcome {
        let lines = Self::troubles(failing.iter().copied());
        // As in Nomad, a batch job succeeds by being placed. It may as well fail an hour after the command returns.
        let code = if self.job.runs_to_completion() { SUCCESS } else { FAILED };
        let allocs = counted(failing.len() as u64, "failing alloc");
        self.ends(code, lines, &format!("has {allocs}. Its restart and reschedule policies decide what happens next"))
    }

    fn ends(&self, code: u8, mut lines: Vec<String>, ending: &str) -> Outcome {
        lines.push(format!("Job {:?} {ending}.", self.job.id));
        Outcome { code, lines, is_final: true }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::shapes::read;

    fn alloc(index: u64, version: u64, desired: &str, status: &str) -> Value {
        json!({
            "ID": format!("alloc-{index}"), "Name": "web.g[0]", "CreateIndex": index, "JobVersion": version,
            "DesiredStatus": desired, "ClientStatus": status, "TaskStates": null,
        })
    }

    /// The outcome for version 1 of a job, once its own eval at index 10 is complete.
    fn outcome(kind: &str, goal: Goal, more_evals: &[Value], allocs: &[Value]) -> Option<(u8, String)> {
        let job = read(json!({"ID": "web", "Type": kind, "Version": 1, "TaskGroups": [{"Count": 1}]})).unwrap();
        let evals = [&[json!({"ID": "own", "Status": "complete", "CreateIndex": 10})], more_evals].concat();
        let (evals, allocs): (Vec<_>, Vec<_>) = (read(json!(evals)).unwrap(), read(json!(allocs)).unwrap());
        let outcome = Change { job, eval: "own".to_owned(), deployment: None, goal }.outcome(&evals, &[], &allocs)?;
        Some((outcome.code, outcome.lines.join("\n")))
    }

    fn code(kind: &str, more_evals: &[Value], allocs: &[Value]) -> Option<u8> {
        outcome(kind, Goal::Running, more_evals, allocs).map(|(code, _)| code)
    }

    #[test]
    fn an_update_is_followed_until_its_replacement_runs() {
        let follow_up = [json!({"Status": "blocked", "Waiting": [{"What": "exits", "Until": "2030-01-01T00:00:00Z"}]})];
        let old = alloc(1, 0, "stop", "complete");
        assert_eq!(code("service", &follow_up, &[alloc(1, 0, "stop", "running")]), None);
        assert_eq!(code("service", &follow_up, std::slice::from_ref(&old)), None);
        assert_eq!(code("service", &[], &[old.clone(), alloc(12, 1, "run", "pending")]), None);
        assert_eq!(code("service", &[], &[old, alloc(12, 1, "run", "running")]), Some(SUCCESS));
    }

    #[test]
    fn a_job_with_no_room_says_why_and_does_not_wait() {
        let why = json!({"g": {"NodesEvaluated": 2, "DimensionExhausted": {"memory": 2}}});
        let blocked = [json!({"Status": "blocked", "FailedTGAllocs": why})];
        let (code, text) = outcome("service", Goal::Running, &blocked, &[]).unwrap();
        assert!(
            code == UNPLACED && text.contains("2 nodes short of memory") && text.contains("stays queued"),
            "{text}"
        );
        assert_eq!(outcome("system", Goal::Running, &[], &[]).unwrap().0, UNPLACED);
    }

    #[test]
    fn a_failing_task_is_shown_with_its_events() {
        let mut restarting = alloc(12, 1, "run", "pending");
        let events = json!([{"Type": "Terminated", "DisplayMessage": "exited with code 3"}, {"Type": "Restarting"}]);
        restarting["TaskStates"] = json!({"app": {"State": "pending", "Events": events}});
        for (kind, wanted) in [("service", FAILED), ("batch", SUCCESS)] {
            let (code, text) = outcome(kind, Goal::Running, &[], std::slice::from_ref(&restarting)).unwrap();
            assert!(code == wanted && text.contains("exited with code 3"), "{text}");
        }
    }

    #[test]
    fn earlier_failures_do_not_count() {
        let replaced = [alloc(2, 1, "run", "failed"), alloc(12, 1, "run", "running")];
        assert_eq!(code("service", &[], &replaced), Some(SUCCESS));
        assert_eq!(code("service", &[json!({"Status": "pending"})], &[alloc(2, 0, "run", "failed")]), None);
    }

    #[test]
    fn a_stop_is_done_only_when_every_alloc_has_ended() {
        let stopped = |allocs: &[Value]| outcome("service", Goal::Stopped, &[], allocs).is_some();
        assert!(!stopped(&[alloc(1, 0, "stop", "running")]) && !stopped(&[alloc(1, 0, "run", "running")]));
        assert!(stopped(&[alloc(1, 0, "stop", "complete"), alloc(12, 2, "run", "running")]));
    }
}
