//! Drives the scheduler's core, and carries its probes and the nodes' heartbeats.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use orch_events::id::SchedulerId;
use orch_events::live::HeartbeatReply;
use orch_events::log::{Commit, Draft, Log, LogError};
use orch_events::{NodeId, Now, Subject};
use orch_scheduler::{Config, Probe, Scheduler as Core};

use super::{RETRY_PAUSE, Replica, Roster, Writer};
use crate::world::{Decision, Journal, Note, World};

pub const NODE_GRACE: Duration = Duration::from_secs(8);
const ORPHAN_PATIENCE: Duration = Duration::from_secs(30);

pub struct Scheduler {
    pub replica: Rc<Replica>,
    core: RefCell<Core>,
    journal: Journal,
}

impl Scheduler {
    pub fn start(world: &Rc<World>, replica: Rc<Replica>, peers: Roster<Self>) -> Rc<Self> {
        let host = replica.host.clone();
        let config =
            Config { node_grace: NODE_GRACE, orphan_patience: ORPHAN_PATIENCE, ..Config::named(host.name().clone()) };
        let core = RefCell::new(Core::new(config, host.dice().entropy()));
        let scheduler = Rc::new(Self { replica, core, journal: world.journal.clone() });
        let actor = scheduler.core.borrow().actor();
        let writers = [Subject::Plan, Subject::Intent].map(|subject| Writer::new(world, &host, subject, actor.clone()));
        world.spawn(Some(&host), Rc::clone(&scheduler).schedule(writers));
        world.spawn(Some(&host), Rc::clone(&scheduler).probe(peers));
        scheduler
    }

    pub fn heartbeat(&self, node: NodeId) -> Option<HeartbeatReply> {
        let Replica { host, link, .. } = &*self.replica;
        let reply = || self.core.borrow_mut().heartbeat(&self.replica.view().cluster, link.epoch(), node, host.now());
        host.is_reachable().then(reply).flatten()
    }

    async fn schedule(self: Rc<Self>, mut writers: [Writer; 2]) {
        let host = &self.replica.host;
        loop {
            if self.take_turn(&mut writers).await.is_err() {
                self.core.borrow_mut().abandon(host.now());
                host.sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn take_turn(&self, [plans, intents]: &mut [Writer; 2]) -> Result<(), LogError> {
        let host = &self.replica.host;
        self.replica.reach(plans.prepare().await?).await;
        let now = host.now();
        let Some(draft) = self.core.borrow_mut().decide(&self.replica.view().cluster, now) else {
            let patience = self.core.borrow().patience(host.now()).unwrap_or(Core::PROBE_INTERVAL * 10);
            host.clock().timeout(patience.max(Duration::from_millis(1)), self.replica.stirred.next_ring()).await;
            return Ok(());
        };
        self.disclose(&draft, now);
        let writer = if draft.0[0].subject == Subject::Intent { intents } else { plans };
        match self.replica.commit_if_current(writer, draft).await? {
            Commit::Landed { last, .. } => self.replica.reach(last).await,
            Commit::Refused => self.core.borrow_mut().abandon(host.now()),
        }
        Ok(())
    }

    /// Shows the checks what it has decided, and on what grounds.
    fn disclose(&self, draft: &Draft, now: Now) {
        let events = draft.0.iter().flat_map(|proposal| &proposal.events);
        if events.clone().any(|event| event.job().is_some()) {
            let (cluster, events) = (self.replica.view().cluster.clone(), events.cloned().collect());
            self.journal.add(Note::Decided(Box::new(Decision { cluster, now: now.wall, events })));
        }
    }

    async fn probe(self: Rc<Self>, peers: Roster<Self>) {
        let host = &self.replica.host;
        while self.replica.catch_up().await.is_err() {
            host.sleep(RETRY_PAUSE).await;
        }
        loop {
            let elected = self.replica.view().cluster.election().map(|election| election.scheduler);
            if let Some(target) = elected {
                let result = self.ask(target, &peers);
                if result == Probe::Silent {
                    host.sleep(Core::PROBE_TIMEOUT).await;
                }
                self.core.borrow_mut().probed(target, result, host.now());
                self.replica.stirred.ring();
            }
            host.sleep(Core::PROBE_INTERVAL).await;
        }
    }

    fn ask(&self, target: SchedulerId, peers: &Roster<Self>) -> Probe {
        let host = &self.replica.host;
        match peers.running().into_iter().find(|peer| peer.core.borrow().id() == target) {
            _ if host.is_cut_off() => Probe::CutOff,
            None => Probe::Gone,
            Some(peer) if peer.replica.host.is_cut_off() => host.dice().of(&[Probe::Gone, Probe::Silent]),
            Some(peer) if peer.replica.host.is_reachable() => Probe::Answered,
            Some(_) => Probe::Silent,
        }
    }
}
