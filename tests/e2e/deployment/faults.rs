//! The fault test. Each round hurts the compose cluster under load, heals it, and checks the promises.
//!
//! `ORCH_FAULT_ROUNDS` says how many rounds, and `ORCH_FAULT_SEED` chooses the faults and the load. Odd rounds are
//! [setbacks](super::setbacks) and even ones are [outages](super::outages). So the first five rounds hold every setback,
//! and the first thirty every outage.

use std::collections::BTreeSet;

use orch_harness::{TIMEOUT, until};
use orch_tests::cluster::example;

use super::compose::{Compose, NODES};
use super::load::{Dice, Told};
use super::outages::Outage;
use super::setbacks::Setback;
use super::trial::Trial;
use crate::rounds::setting;

#[test]
fn the_compose_cluster_keeps_its_promises_under_faults() {
    let (rounds, seed) = (setting("ORCH_FAULT_ROUNDS", 5), setting("ORCH_FAULT_SEED", 1));
    let Some(cluster) = Compose::up() else { return };
    check_the_setup(&cluster);

    let (mut trial, mut dice) = (Trial::begin(&cluster, !seed), Dice(seed));
    let (mut setbacks, mut outages) = (Deck::of(Setback::ALL.into()), Deck::of(Outage::all()));
    for round in 1..=rounds {
        eprint!("seed {seed}, round {round}: ");
        if round % 2 == 1 {
            setbacks.draw(&mut dice).play(&mut trial, &mut dice);
        } else {
            outages.draw(&mut dice).play(&mut trial, &mut dice);
        }
        trial.check();
    }

    let told = |what| trial.load.writes.iter().filter(|write| write.told == what).count();
    let [saved, refused, unknown, undone] = [Told::Saved, Told::NotSaved, Told::Unknown, Told::Undone].map(told);
    eprintln!(
        "{rounds} rounds: {saved} writes were acknowledged, {refused} refused, {unknown} left unknown and {undone} \
         undone by a restore"
    );
    assert!(saved > 0);
    until("every health check to pass", || (cluster.ps(&["-q", "--filter=health=healthy"]).len() == 11).then_some(()));
    until("a whole control plane", || (cluster.orchctl(&["status"]).code == Some(0)).then_some(()));
}

/// It deals each card once, in a random order, before it deals any again.
struct Deck<T> {
    all: Vec<T>,
    left: Vec<T>,
}

impl<T: Clone> Deck<T> {
    fn of(all: Vec<T>) -> Self {
        Self { all, left: Vec::new() }
    }

    fn draw(&mut self, dice: &mut Dice) -> T {
        if self.left.is_empty() {
            self.left.clone_from(&self.all);
        }
        self.left.swap_remove(dice.below(self.left.len()))
    }
}

fn check_the_setup(cluster: &Compose) {
    let ports = cluster.ps(&["--format={{.Ports}}"]);
    let published: Vec<_> = ports.iter().filter(|ports| ports.contains("->")).collect();
    assert!(published.len() == 2 && published.iter().all(|port| port.starts_with("127.0.0.1:")), "{ports:?}");
    let stranger = cluster.client(TIMEOUT).anonymous();
    until("a stranger to be refused", || stranger.call(1, "GET", "jobs", "").filter(|(status, _)| *status == 403));
    assert!(stranger.insist(0, "GET", "metrics", "").contains("orch_nodes{status=\"ready\"} 3\n"));
    // A log with too few replicas, or servers whose syncing cannot be checked, would be in the message.
    until("health with no warning", || {
        stranger.call(0, "GET", "agent/health", "").filter(|(_, health)| health.contains(r#""message":"ok""#))
    });

    // The example that `up` suggests.
    until("the example", || {
        cluster.orchctl(&["job", "run", "--detach", &example("everywhere.nomad.hcl")]).code.filter(|&it| it == 0)
    });
    let nodes = || cluster.running().into_iter().map(|it| it.node).collect::<BTreeSet<_>>();
    until("the example to run on every node", || (nodes().len() == NODES.len()).then_some(()));
    cluster.client(TIMEOUT).insist(0, "DELETE", "job/everywhere?purge=true", "");
}
