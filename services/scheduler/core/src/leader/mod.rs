//! Leadership: a scheduler stands by until the active one stops replying to probes, and then elects itself.
//!
//! Probes only decide when to take over. A takeover is safe because the election is appended to the same subject as the
//! plans, so the log's fence refuses every plan that was decided without seeing the election. What the leader does is
//! in `term`.

mod confirmations;
mod cost;
mod drains;
mod dry_run;
mod intents;
mod job_queue;
mod liveness;
mod periodic;
mod recovery_pause;
mod repair;
mod sync;
mod term;

use std::time::Duration;

use orch_model::draft::{Draft, Proposal};
use orch_model::id::SchedulerId;
use orch_model::live::{Confirmation, HeartbeatReply, KnownNode};
use orch_model::record::Role;
use orch_model::{Actor, Entropy, Epoch, Event, FormatLevel, NodeId, Now, Subject};
use orch_state::Cluster;

pub use self::cost::is_costly_to_dry_run;
pub use self::dry_run::dry_run;
pub(crate) use self::term::Term;
use crate::Config;

/// The result of probing the elected scheduler with a NATS request. The active scheduler probes itself, which shows
/// that it can receive heartbeats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Answered,
    /// The probe had no subscriber: the scheduler's process has ended, or has lost its connection.
    Gone,
    /// The scheduler did not reply within [`Scheduler::PROBE_TIMEOUT`].
    Silent,
    /// The sender of the probe has no connection, and so has learnt nothing.
    SenderDisconnected,
}

pub struct Scheduler {
    id: SchedulerId,
    config: Config,
    entropy: Entropy,
    /// `Some` while this scheduler is the active one.
    term: Option<Term>,
    failed_probes: Option<FailedProbes>,
}

/// How many probes of one scheduler have failed in a row.
#[derive(Clone, Copy)]
struct FailedProbes {
    target: SchedulerId,
    count: u32,
}

impl Scheduler {
    pub const PROBE_INTERVAL: Duration = Duration::from_millis(400);
    pub const PROBE_TIMEOUT: Duration = Duration::from_millis(700);

    /// A probe can also time out because the standby that sent it was paused, so a takeover needs two timeouts in a
    /// row.
    const FAILED_PROBES_FOR_TAKEOVER: u32 = 2;

    pub fn new(config: Config, mut entropy: Entropy) -> Self {
        Self { id: SchedulerId::random(&mut entropy), config, entropy, term: None, failed_probes: None }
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

    /// Returns the next draft, if there is one: an election, a round of plans, or intents (reverts and periodic
    /// launches). Call it again once the draft has been folded, or after [`Self::abandon`].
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

    /// Whether any job is waiting for [`Self::decide_costly`].
    pub fn has_costly_work(&self) -> bool {
        self.term.as_ref().is_some_and(Term::has_costly_work)
    }

    /// Like [`Self::decide`], but also plans one of the jobs that `decide` sets aside because planning them would hold
    /// the lock on the view for too long. Call it with a copy of the view, on a thread that may block.
    pub fn decide_costly(&mut self, cluster: &Cluster, now: Now) -> Option<Draft> {
        if let Some(term) = &mut self.term {
            term.allow_one_costly_job(cluster);
        }
        self.decide(cluster, now)
    }

    /// Returns the nodes that must be sent a request for a [`Confirmation`]. Call it after each decision.
    pub fn take_confirmation_requests(&mut self) -> Vec<NodeId> {
        self.term.as_mut().map(|term| term.confirmations().take_requests()).unwrap_or_default()
    }

    /// Records a node's reply to a request for confirmation that was sent at `requested`.
    pub fn record_confirmation(&mut self, node: NodeId, confirmation: Confirmation, requested: Now) {
        if let Some(term) = &mut self.term {
            term.confirmations().record_reply(node, confirmation, requested);
        }
    }

    /// Reports that the last draft was refused, or that it is not known whether it reached the log.
    pub fn abandon(&mut self, now: Now) {
        if let Some(term) = &mut self.term {
            term.abandon(now);
        }
    }

    /// Returns how long the shell may wait before it calls [`Self::decide`] again. The shell must also call `decide`
    /// after each change to the view and after each probe. Some deadlines, such as the nodes' grace periods, set no
    /// timer, and are checked in the call that follows each probe. `None` means that no timer is set.
    pub fn idle_timeout(&self, now: Now) -> Option<Duration> {
        self.term.as_ref()?.idle_timeout(now)
    }

    /// Records the result of a probe of `target`. The shell probes the elected scheduler every
    /// [`Self::PROBE_INTERVAL`].
    pub fn record_probe(&mut self, target: SchedulerId, result: Probe, now: Now) {
        if target == self.id {
            if let Some(term) = &mut self.term {
                term.liveness().record_self_probe(result == Probe::Answered, now);
            }
            return;
        }
        let count = match result {
            Probe::Answered | Probe::SenderDisconnected => 0,
            Probe::Gone => Self::FAILED_PROBES_FOR_TAKEOVER,
            Probe::Silent => self.failed_probes_of(target).saturating_add(1),
        };
        self.failed_probes = Some(FailedProbes { target, count });
    }

    /// Records a node's heartbeat. Only the active scheduler [replies](reply_to_heartbeat) to heartbeats.
    pub fn record_heartbeat(&mut self, cluster: &Cluster, node: NodeId, now: Now) {
        let (Some(term), Some(node)) = (&mut self.term, cluster.node(node)) else { return };
        term.liveness().record_heartbeat(node.id, now);
        // An agent of orch 0.1, which is at format level 1, does not serve requests for confirmation. So its heartbeat
        // counts as a confirmation.
        if node.info().level() == FormatLevel::ONE {
            term.confirmations().record_reply(node.id, Confirmation::default(), now);
        }
    }

    fn failed_probes_of(&self, target: SchedulerId) -> u32 {
        self.failed_probes.filter(|failed| failed.target == target).map_or(0, |failed| failed.count)
    }

    /// Returns a draft that elects this scheduler, if no scheduler is elected or the elected one has failed its probes.
    fn stand_for_election(&self, elected: Option<SchedulerId>) -> Option<Draft> {
        if elected.is_some_and(|leader| self.failed_probes_of(leader) < Self::FAILED_PROBES_FOR_TAKEOVER) {
            return None;
        }
        let events = vec![Event::SchedulerElected { scheduler: self.id, name: self.config.name.clone() }];
        Some(Proposal { subject: Subject::Plan, actor: self.actor(), sender: None, cause: None, events }.into())
    }
}

/// Builds the reply to a heartbeat. It needs only the view and not the [`Scheduler`], so it never waits for a round.
pub fn reply_to_heartbeat(config: &Config, cluster: &Cluster, epoch: Epoch, node: NodeId, now: Now) -> HeartbeatReply {
    let known_as = cluster.node(node).map(|node| KnownNode {
        registration: node.registration.id,
        down: node.is_down(),
        orders: node.decisions.orders,
    });
    HeartbeatReply { epoch, interval: config.heartbeat_interval(), known_as, time: Some(now.wall) }
}
