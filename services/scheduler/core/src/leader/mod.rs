//! A scheduler's role: it stands by until the active one falls silent, and then elects itself.
//!
//! Probes only choose when to take over. What makes it safe is that an election is appended to the same subject as the
//! plans, so it refuses every plan that was decided before it.

mod agenda;
mod confirmations;
pub(crate) mod cost;
pub(crate) mod drains;
mod dry_run;
mod intents;
mod liveness;
mod periodic;
mod repair;
mod roll_call;
mod sync;
mod term;

use std::time::Duration;

use orch_model::draft::{Draft, Proposal};
use orch_model::id::SchedulerId;
use orch_model::live::{Confirmation, HeartbeatReply, KnownNode};
use orch_model::record::Role;
use orch_model::{Actor, Entropy, Epoch, Event, FormatLevel, NodeId, Now, Subject};
use orch_state::Cluster;

pub use self::dry_run::dry_run;
use self::term::Term;
use crate::Config;

/// What came of asking the elected scheduler whether it is there. The active one asks itself, which shows that it can
/// hear.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Answered,
    /// Nobody is listening: its process has ended, or has lost its connection.
    Gone,
    /// It did not answer within [`Scheduler::PROBE_TIMEOUT`].
    Silent,
    /// The asker has no connection, and so has learnt nothing.
    CutOff,
}

pub struct Scheduler {
    id: SchedulerId,
    config: Config,
    entropy: Entropy,
    /// `Some` while this one is the active scheduler.
    term: Option<Term>,
    /// The scheduler whose last probes have failed, and how many did.
    suspect: Option<(SchedulerId, u32)>,
}

impl Scheduler {
    pub const PROBE_INTERVAL: Duration = Duration::from_millis(400);
    pub const PROBE_TIMEOUT: Duration = Duration::from_millis(700);

    /// One silence can be the asker's own pause, so it takes two in a row.
    const SILENCES: u32 = 2;

    pub fn new(config: Config, mut entropy: Entropy) -> Self {
        Self { id: SchedulerId::random(&mut entropy), config, entropy, term: None, suspect: None }
    }

    pub fn id(&self) -> SchedulerId {
        self.id
    }

    pub fn actor(&self) -> Actor {
        Role::Scheduler.named(self.config.name.clone())
    }

    pub fn is_active(&self) -> bool {
        self.term.is_some()
    }

    /// What to append next, if anything: plans, or on the intent subject a change to a job. Call it again once that has
    /// been folded, or after [`Self::abandon`].
    pub fn decide(&mut self, cluster: &Cluster, now: Now) -> Option<Draft> {
        let elected = cluster.election();
        let Some(election) = elected.filter(|election| election.scheduler == self.id) else {
            self.term = None;
            return self.stand_for_election(elected.map(|election| election.scheduler));
        };
        // Another scheduler may have had a term between two of ours.
        self.term.take_if(|term| term.elected() != election.at.index);
        let actor = self.actor();
        let term = self.term.get_or_insert_with(|| Term::begin(cluster, election.at.index, &self.config, actor, now));
        term.decide(cluster, now, &mut self.entropy)
    }

    /// Whether a job waits for [`Self::decide_costly`].
    pub fn has_costly_work(&self) -> bool {
        self.term.as_ref().is_some_and(Term::has_costly_work)
    }

    /// As [`Self::decide`], which leaves out the jobs that take long to plan. This takes one of them in, so it is to be
    /// given a copy of the view, and a thread that nobody waits for.
    pub fn decide_costly(&mut self, cluster: &Cluster, now: Now) -> Option<Draft> {
        self.term.iter_mut().for_each(|term| term.admit_costly_job(cluster));
        self.decide(cluster, now)
    }

    /// The nodes that are to be asked for a [`Confirmation`] now. Take them after each decision.
    pub fn take_questions(&mut self) -> Vec<NodeId> {
        self.term.as_mut().map(|term| term.confirmations().take_questions()).unwrap_or_default()
    }

    /// Takes a node's answer to a question that was sent at `asked`.
    pub fn confirmed(&mut self, node: NodeId, confirmation: Confirmation, asked: Now) {
        if let Some(term) = &mut self.term {
            term.confirmations().answered(node, confirmation, asked);
        }
    }

    /// The last draft was refused, or nobody knows what became of it.
    pub fn abandon(&mut self, now: Now) {
        if let Some(term) = &mut self.term {
            term.abandon(now);
        }
    }

    /// How soon [`Self::decide`] has something to do if nothing happens before. A probe's result counts as something
    /// happening, and drives the slower timers.
    pub fn patience(&self, now: Now) -> Option<Duration> {
        self.term.as_ref()?.patience(now)
    }

    /// Takes the result of a probe of `target`, which is to be sent each [`Self::PROBE_INTERVAL`] to whoever is
    /// elected.
    pub fn probed(&mut self, target: SchedulerId, result: Probe, now: Now) {
        if target == self.id {
            if let Some(term) = &mut self.term {
                term.liveness().own_hearing(result == Probe::Answered, now);
            }
            return;
        }
        let failed = self.suspect.filter(|&(suspect, _)| suspect == target).map_or(0, |(_, failed)| failed);
        self.suspect = match result {
            Probe::Answered | Probe::CutOff => None,
            Probe::Gone => Some((target, Self::SILENCES)),
            Probe::Silent => Some((target, failed.saturating_add(1))),
        };
    }

    /// Takes a node's heartbeat. Only the active scheduler [answers](answer_heartbeat) one.
    pub fn heard(&mut self, cluster: &Cluster, node: NodeId, now: Now) {
        let Some((term, node)) = self.term.as_mut().zip(cluster.node(node)) else { return };
        term.liveness().heard(node.id, now);
        // A node of release 0.1 cannot be asked, so its heartbeat has to do.
        if node.info().level() == FormatLevel::ONE {
            term.confirmations().answered(node.id, Confirmation::default(), now);
        }
    }

    fn stand_for_election(&self, elected: Option<SchedulerId>) -> Option<Draft> {
        let has_failed = |id| self.suspect.is_some_and(|(suspect, failed)| suspect == id && failed >= Self::SILENCES);
        elected.is_none_or(has_failed).then(|| {
            let events = vec![Event::SchedulerElected { scheduler: self.id, name: self.config.name.clone() }];
            Proposal { subject: Subject::Plan, actor: self.actor(), cause: None, events }.into()
        })
    }
}

/// It takes nothing but the view, so it never waits for a plan.
pub fn answer_heartbeat(config: &Config, cluster: &Cluster, epoch: Epoch, node: NodeId, now: Now) -> HeartbeatReply {
    let standing = cluster.node(node).map(|node| KnownNode {
        registration: node.registration.id,
        down: node.is_down(),
        orders: node.decisions.orders,
    });
    HeartbeatReply { epoch, interval: config.heartbeat_interval(), known_as: standing, time: Some(now.wall) }
}
