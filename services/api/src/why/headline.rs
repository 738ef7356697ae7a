//! The sentence that opens an explanation: how things stand, and why.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use orch_model::alloc::{Outcome, StopCause};
use orch_model::deployment::DeploymentStatus;
use orch_model::record::Role;
use orch_model::service::CheckStatus;
use orch_model::{AllocId, Entry, Event, Index, Name, Timestamp};
use orch_nomad::history::LaunchStatus;

use super::WhySubject;
use super::crashes::Crash;
use super::status::{Pending, Standing};

/// A mishap that follows a crash by less than this is taken for its consequence, and is left out.
const CONSEQUENCE_TIME: Duration = Duration::from_mins(1);

/// A part of the sentence, and when it happened.
struct Clause {
    index: Index,
    time: Timestamp,
    text: String,
}

/// What the events of an explanation say about its subject's present state.
#[derive(Default)]
pub struct Headline {
    /// The name of a node or a token.
    name: Option<Name>,
    /// The latest decision about the subject.
    decision: Option<Clause>,
    /// The latest failed deployment, or a node's outage.
    failure: Option<Clause>,
    /// The latest thing that went wrong with an alloc, other than a crash.
    mishap: Option<Clause>,
    /// For each live alloc that has a critical check, one such check.
    critical_checks: BTreeMap<AllocId, Clause>,
    /// How many of a job's allocs have completed and failed since its latest version.
    completed: u64,
    failed: u64,
}

impl Headline {
    /// Takes note of an event that belongs in the explanation.
    pub fn observe(&mut self, subject: &WhySubject, entry: &Entry, event: &Event) {
        let clause = |text: String| Some(Clause { index: entry.index, time: entry.record.time, text });
        let who = &entry.record.actor;
        match (subject, event) {
            (WhySubject::Node(_), Event::NodeRegistered { info, .. }) => self.name = Some(info.name.clone()),
            (WhySubject::Token(id), Event::TokenSet(token)) if token.accessor == *id => {
                self.name = Some(token.name.clone())
            }
            // What went wrong with earlier versions is put right by a user's new one, but not by a revert.
            (WhySubject::Job(_), Event::JobRegistered { .. }) if who.role == Role::User => {
                *self = Self { critical_checks: mem::take(&mut self.critical_checks), ..Self::default() };
            }
            _ => {}
        }
        if let Event::AllocEnded { alloc, .. } | Event::AllocLost { alloc, .. } = event {
            self.critical_checks.remove(alloc);
        }
        // A drain comes with a change of eligibility, which says less.
        let is_part_of_drain = matches!(event, Event::NodeEligibilitySet { .. })
            && self.decision.as_ref().is_some_and(|last| last.index == entry.index);
        if let Some(text) = decision(subject, entry, event).filter(|_| !is_part_of_drain) {
            self.decision = clause(text);
        }
        match (subject, event) {
            (WhySubject::Node(_), Event::NodeMarkedDown { .. }) => self.failure = clause("it fell silent".into()),
            (WhySubject::Node(_), Event::NodeRegistered { .. }) => self.failure = None,
            (WhySubject::Node(_) | WhySubject::Token(_), _) => {}
            (WhySubject::Job(_), Event::DeploymentEnded(ended)) => {
                let has_failed = matches!(ended.status, DeploymentStatus::Failed { .. });
                if has_failed {
                    self.failure = clause(format!("the deployment of version {} {}", ended.version, ended.status));
                }
            }
            (WhySubject::Job(_), Event::AllocEnded { outcome: Outcome::Complete, .. }) => self.completed += 1,
            (WhySubject::Job(_), Event::AllocEnded { outcome: Outcome::Failed, .. }) => self.failed += 1,
            (WhySubject::Job(_), Event::AllocStopOrdered { order, .. }) if order.cause == StopCause::Preempted => {
                self.mishap = clause(event.to_string());
            }
            (_, Event::AllocServicesChanged { alloc, services, .. }) => {
                let mut checks = services.iter().flat_map(|service| &service.checks);
                let critical = checks.find(|check| check.status == CheckStatus::Critical).and_then(|check| {
                    clause(format!(
                        "check {:?} of alloc {} is critical: {:?}",
                        check.name,
                        alloc.short(),
                        check.output.trim()
                    ))
                });
                match critical {
                    Some(critical) => self.critical_checks.insert(*alloc, critical),
                    None => self.critical_checks.remove(alloc),
                };
            }
            (_, Event::AllocLost { .. } | Event::AllocHealthJudged { healthy: false, .. }) => {
                self.mishap = clause(event.to_string());
            }
            _ => {}
        }
    }

    pub fn sentence(self, subject: &WhySubject, standing: &Standing, crash: Option<&Crash>) -> String {
        let dated = |clause: &Clause| format!("{} ({})", clause.text, clause.time);
        let is_active = matches!(standing.status, "running" | "pending");
        let mut problems = Vec::from_iter(self.failure.iter().map(dated));
        problems.extend(crash.map(|crash| describe_crash(subject, crash)));
        let is_later =
            |mishap: &&Clause| crash.is_none_or(|crash| mishap.time.since(crash.cause.at) > CONSEQUENCE_TIME);
        problems.extend(self.mishap.iter().filter(is_later).map(dated));
        problems.extend(self.critical_checks.values().max_by_key(|check| check.index).map(dated));
        let last_to_end = standing.launches.iter().find(|launch| launch.ended.is_some());
        let failed_launch = last_to_end.filter(|launch| launch.status == LaunchStatus::Failed);
        problems.extend(failed_launch.map(|launch| format!("its launch {} failed, as {}", launch.id, launch.cause)));
        // A deployment only waits for its allocs, so what one of them waits for says more.
        let wait = standing.waits.iter().min_by_key(|wait| wait.is_of_deployment);
        problems.extend(wait.map(|Pending { who, what, .. }| format!("waiting ({who}) for {what}")));

        let mut clauses = Vec::from_iter(standing.detail.clone());
        if !is_active && self.completed + self.failed > 0 {
            clauses.push(format!("of its allocs, {} completed and {} failed", self.completed, self.failed));
        }
        // That a job was submitted, or an alloc placed, explains nothing once something has gone wrong with it.
        if problems.is_empty() || !(is_active || matches!(standing.status, "dead" | "failed") && crash.is_some()) {
            clauses.extend(self.decision.iter().map(dated));
        }
        clauses.extend(problems);
        let name = self.name.filter(|name| !name.is_empty());
        let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
        let colon = if clauses.is_empty() { "" } else { ": " };
        format!("The {} {}{name} is {}{colon}{}.", subject.kind(), subject.id(), standing.status, clauses.join("; "))
    }
}

/// Describes the event, if it settles what becomes of the subject.
fn decision(subject: &WhySubject, entry: &Entry, event: &Event) -> Option<String> {
    use Event::*;
    use WhySubject::*;
    let who = &entry.record.actor;
    Some(match (subject, event) {
        (Job(_), JobRegistered { definition, .. }) => format!("{who} submitted version {}", definition.version),
        (Job(_), JobDeregistered { purge: false, .. }) => format!("{who} stopped it"),
        (Job(_), JobDeregistered { purge: true, .. }) => format!("{who} purged it"),
        (Alloc(id, ..), AllocPlaced(placement)) if placement.alloc == *id => {
            format!("it was placed as {}, at version {}", placement.name(), placement.version)
        }
        (Alloc(..), AllocStopOrdered { order, .. }) => format!("it was ordered to stop, as {}", order.cause),
        (Alloc(..), AllocUnreachable { .. }) => "its node fell silent".into(),
        (Alloc(..), AllocReconnected { .. }) => "its node came back".into(),
        (Alloc(..), AllocEnded { outcome: Outcome::Complete, .. }) => "its tasks finished their work".into(),
        (Eval(id, _), EvalCreated(evaluation)) if evaluation.eval == *id => {
            format!("it was opened, as {}", evaluation.trigger)
        }
        (Eval(id, _), PlanCommitted(plan)) if plan.evals.contains(id) => event.to_string(),
        (Deployment(..), DeploymentStarted(_) | DeploymentProgressed(_) | DeploymentEnded(_)) => event.to_string(),
        (Node(_), NodeDrainSet { drain: Some(drain), .. }) => match drain.message() {
            Some(message) => format!("{who} started a drain, with the message {message:?}"),
            None => format!("{who} started a drain"),
        },
        (Node(_), NodeEligibilitySet { eligible, reason, .. }) => {
            format!("{who} made it {}eligible: {reason}", if *eligible { "" } else { "in" })
        }
        (Variable(_), VariableSet(_)) => format!("{who} last set it"),
        (Variable(_), VariableDeleted { .. }) => format!("{who} deleted it"),
        (Token(id), TokenSet(token)) if token.accessor == *id => {
            format!("{who} {} it", if token.created.is_some() { "last changed" } else { "issued" })
        }
        (Token(id), TokenRevoked { accessor }) if accessor == id => format!("{who} revoked it"),
        _ => return None,
    })
}

fn describe_crash(subject: &WhySubject, crash: &Crash) -> String {
    let Crash { alloc, cause, restarts, failed_allocs } = crash;
    let of_alloc = match subject {
        WhySubject::Alloc(..) => String::new(),
        _ => format!(" of alloc {}", alloc.short()),
    };
    let mut notes = vec![cause.at.to_string()];
    notes.extend((*restarts > 1).then(|| format!("{restarts} restarts")));
    notes.extend((*failed_allocs > 1).then(|| format!("{failed_allocs} failed allocs in a row")));
    format!("task {:?}{of_alloc} {} ({})", cause.task, cause.what, notes.join(", "))
}
