//! Drives the scheduler's core, and carries its probes and the nodes' heartbeats.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use orch_log::{Commit, Log, LogError};
use orch_model::draft::Draft;
use orch_model::id::SchedulerId;
use orch_model::live::HeartbeatReply;
use orch_model::{NodeId, Now, Subject};
use orch_scheduler_core::{Config, Probe, Scheduler as Core, answer_heartbeat};

use super::{Agent, RETRY_PAUSE, Replica, Roster, Writer};
use crate::world::{Decision, Note, World};

pub const NODE_GRACE: Duration = Duration::from_secs(8);
pub const LOST_AFTER: Duration = Duration::from_secs(40);
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Scheduler {
    pub replica: Rc<Replica>,
    core: RefCell<Core>,
    config: Config,
    agents: Roster<Agent>,
    world: Rc<World>,
}

impl Scheduler {
    pub fn start(world: &Rc<World>, replica: Rc<Replica>, peers: Roster<Self>, agents: Roster<Agent>) -> Rc<Self> {
        let host = replica.host.clone();
        let config = Config {
            node_grace: NODE_GRACE,
            lost_after: LOST_AFTER,
            orphan_timeout: ORPHAN_TIMEOUT,
            name: host.name().clone(),
        };
        let core = RefCell::new(Core::new(config.clone(), host.dice().entropy()));
        let scheduler = Rc::new(Self { replica, core, config, agents, world: Rc::clone(world) });
        let actor = scheduler.core.borrow().actor();
        let writers = [Subject::Plan, Subject::Intent].map(|subject| Writer::new(world, &host, subject, actor.clone()));
        world.spawn(Some(&host), Rc::clone(&scheduler).schedule(writers));
        world.spawn(Some(&host), Rc::clone(&scheduler).probe(peers));
        scheduler
    }

    pub fn heartbeat(&self, node: NodeId) -> Option<HeartbeatReply> {
        let Replica { host, link, .. } = &*self.replica;
        let (mut core, view) = (self.core.borrow_mut(), self.replica.view());
        (host.is_reachable() && core.is_active()).then(|| {
            core.heard(&view.cluster, node, host.now());
            answer_heartbeat(&self.config, &view.cluster, link.epoch(), node, host.now())
        })
    }

    async fn ask_for_confirmation(self: Rc<Self>, node: NodeId) {
        let (host, asked) = (&self.replica.host, self.replica.host.now());
        host.delay().await;
        let answer = self.agents.running().into_iter().find_map(|agent| agent.confirm(node));
        host.delay().await;
        if let Some(answer) = answer.filter(|_| !host.is_cut_off()) {
            self.core.borrow_mut().confirmed(node, answer, asked);
            self.replica.stirred.ring();
        }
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

    async fn take_turn(self: &Rc<Self>, [plans, intents]: &mut [Writer; 2]) -> Result<(), LogError> {
        let host = &self.replica.host;
        self.replica.reach(plans.prepare().await?).await;
        let now = host.now();
        let draft = self.core.borrow_mut().decide(&self.replica.view().cluster, now);
        for node in self.core.borrow_mut().take_questions() {
            self.world.spawn(Some(host), Rc::clone(self).ask_for_confirmation(node));
        }
        let Some(draft) = draft else {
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
            let keeps_time = !self.replica.host.ailments().was_skewed;
            self.world.journal.add(Note::Decided(Box::new(Decision { cluster, now: now.wall, keeps_time, events })));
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
