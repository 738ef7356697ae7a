//! The fault test's rounds in which one service is unavailable for a short time. Nothing may be lost.

use std::thread::sleep;
use std::time::Duration;

use super::compose::{Client, Compose, NODES, docker};
use super::load::Rng;
use super::state::FaultTest;

const OUTAGE: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy)]
pub struct Outage(Victim, ContainerFault);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Victim {
    NatsLeader,
    Api,
    ActiveScheduler,
    Gc,
    Node,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContainerFault {
    Kill,
    Freeze,
    /// Disconnects the container from the cluster's network.
    CutOff,
}

impl Outage {
    pub fn all() -> Vec<Self> {
        let victims = [Victim::NatsLeader, Victim::Api, Victim::ActiveScheduler, Victim::Gc, Victim::Node];
        victims.into_iter().flat_map(|victim| ContainerFault::ALL.map(|fault| Self(victim, fault))).collect()
    }

    pub fn run(self, test: &mut FaultTest, rng: &mut Rng) {
        let Self(victim, fault) = self;
        let cluster = test.cluster;
        let service = choose(cluster, &test.client, victim, rng);
        eprintln!("{fault:?} {service} ({victim:?})");
        test.load.during(|| {
            if (victim, fault) == (Victim::Node, ContainerFault::Kill) {
                // Only the agent is killed, and the container's init restarts it. Killing the container would be the
                // loss of a machine.
                cluster.shell(&service, "kill -KILL $(cat /run/agent.pid)");
                sleep(OUTAGE);
            } else {
                fault.inject(cluster, &service, || sleep(OUTAGE));
            }
        });
    }
}

impl ContainerFault {
    pub const ALL: [Self; 3] = [Self::Kill, Self::Freeze, Self::CutOff];

    /// Applies the fault to the service's container, runs `meanwhile`, and then undoes the fault.
    pub fn inject(self, cluster: &Compose, service: &str, meanwhile: impl FnOnce()) {
        let container = cluster.container(service);
        let network = cluster.network();
        let (apply, heal): (&[&str], &[&str]) = match self {
            Self::Kill => (&["kill", &container], &["start", &container]),
            Self::Freeze => (&["pause", &container], &["unpause", &container]),
            Self::CutOff => (
                &["network", "disconnect", &network, &container],
                &["network", "connect", "--alias", service, &network, &container],
            ),
        };
        docker(apply);
        meanwhile();
        docker(heal);
    }
}

fn choose(cluster: &Compose, client: &Client, victim: Victim, rng: &mut Rng) -> String {
    match victim {
        Victim::NatsLeader => cluster.nats_leader(),
        Victim::Api => format!("api{}", 1 + rng.below(2)),
        Victim::ActiveScheduler => client.get("status/leader"),
        Victim::Gc => "gc".into(),
        Victim::Node => NODES[rng.below(NODES.len())].into(),
    }
}
