//! Runs the scheduler service, and carries its probes, confirmations and heartbeats in place of the bus.

use std::rc::Rc;
use std::time::Duration;

use orch_model::NodeId;
use orch_model::id::SchedulerId;
use orch_model::live::{Confirmation, HeartbeatReply};
use orch_scheduler::Service;
use orch_scheduler_core::{Config, Probe};

use super::{Agent, ControlReplica, Registry};
use crate::world::World;

pub const NODE_GRACE: Duration = Duration::from_secs(8);
pub const LOST_AFTER: Duration = Duration::from_secs(40);
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Scheduler {
    pub replica: Rc<ControlReplica>,
    service: Service,
    peers: Registry<Self>,
    agents: Registry<Agent>,
}

impl Scheduler {
    pub fn start(
        world: &Rc<World>,
        replica: Rc<ControlReplica>,
        peers: Registry<Self>,
        agents: Registry<Agent>,
    ) -> Rc<Self> {
        let config = Config {
            node_grace: NODE_GRACE,
            lost_after: LOST_AFTER,
            orphan_timeout: ORPHAN_TIMEOUT,
            name: replica.host.name().clone(),
        };
        let service = Service::new(config, replica.inner.clone());
        let scheduler = Rc::new(Self { replica: Rc::clone(&replica), service, peers, agents });
        replica.spawn(world, &scheduler, async |this| {
            let error = this.service.schedule().await;
            panic!("{} stops: {error}", this.replica.host.name())
        });
        replica.spawn(world, &scheduler, async |this| this.service.probe_leader(|leader| this.probe(leader)).await);
        replica.spawn(world, &scheduler, async |this| this.service.confirm_nodes(|node| this.confirm(node)).await);
        scheduler
    }

    pub fn heartbeat(&self, node: NodeId) -> Option<HeartbeatReply> {
        if self.replica.host.is_reachable() { self.service.heartbeat(node) } else { None }
    }

    async fn confirm(&self, node: NodeId) -> Option<Confirmation> {
        let host = &self.replica.host;
        host.delay().await;
        let reply = self.agents.running().into_iter().find_map(|agent| agent.confirm(node));
        host.delay().await;
        reply.filter(|_| !host.is_cut_off())
    }

    async fn probe(&self, leader: SchedulerId) -> Probe {
        let host = &self.replica.host;
        let result = match self.peers.running().into_iter().find(|peer| peer.service.id() == leader) {
            _ if host.is_cut_off() => Probe::SenderDisconnected,
            None => Probe::Gone,
            // NATS may or may not have noticed that the leader's connection is dead.
            Some(peer) if peer.replica.host.is_cut_off() => host.rng().of(&[Probe::Gone, Probe::Silent]),
            Some(peer) if peer.replica.host.is_reachable() => Probe::Answered,
            Some(_) => Probe::Silent,
        };
        if result == Probe::Silent {
            host.sleep(orch_scheduler_core::Scheduler::PROBE_TIMEOUT).await;
        }
        result
    }
}
