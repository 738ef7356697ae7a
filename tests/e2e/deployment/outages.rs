//! The fault test's rounds in which one service is away for a short while, which must cost nothing.

use std::thread::sleep;
use std::time::Duration;

use super::compose::{Client, Compose, NODES, docker};
use super::load::Dice;
use super::trial::Trial;

const OUTAGE: Duration = Duration::from_secs(8);

#[derive(Debug, Clone, Copy)]
pub struct Outage(Victim, Harm);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Victim {
    NatsLeader,
    Api,
    ActiveScheduler,
    Gc,
    Node,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Harm {
    Kill,
    Freeze,
    CutOff,
}

impl Outage {
    pub fn all() -> Vec<Self> {
        let victims = [Victim::NatsLeader, Victim::Api, Victim::ActiveScheduler, Victim::Gc, Victim::Node];
        victims.into_iter().flat_map(|victim| Harm::ALL.map(|harm| Self(victim, harm))).collect()
    }

    pub fn play(self, trial: &mut Trial, dice: &mut Dice) {
        let (Self(victim, harm), cluster) = (self, trial.cluster);
        let service = choose(cluster, &trial.client, victim, dice);
        eprintln!("{harm:?} {service} ({victim:?})");
        trial.load.during(|| {
            if (victim, harm) == (Victim::Node, Harm::Kill) {
                // The end of a node's container would be the loss of a machine. Its init starts the agent again.
                cluster.shell(&service, "kill -KILL $(cat /run/agent.pid)");
                sleep(OUTAGE);
            } else {
                harm.inflict(cluster, &service, || sleep(OUTAGE));
            }
        });
    }
}

impl Harm {
    pub const ALL: [Self; 3] = [Self::Kill, Self::Freeze, Self::CutOff];

    /// Hurts the service's container, and heals it when `meanwhile` has returned.
    pub fn inflict(self, cluster: &Compose, service: &str, meanwhile: impl FnOnce()) {
        let (container, network) = (cluster.container(service), cluster.network());
        let (hurt, heal): (&[&str], &[&str]) = match self {
            Self::Kill => (&["kill", &container], &["start", &container]),
            Self::Freeze => (&["pause", &container], &["unpause", &container]),
            Self::CutOff => (
                &["network", "disconnect", &network, &container],
                &["network", "connect", "--alias", service, &network, &container],
            ),
        };
        docker(hurt);
        meanwhile();
        docker(heal);
    }
}

fn choose(cluster: &Compose, client: &Client, victim: Victim, dice: &mut Dice) -> String {
    match victim {
        Victim::NatsLeader => cluster.nats_leader(),
        Victim::Api => format!("api{}", 1 + dice.below(2)),
        Victim::ActiveScheduler => client.get("status/leader"),
        Victim::Gc => "gc".into(),
        Victim::Node => NODES[dice.below(NODES.len())].into(),
    }
}
