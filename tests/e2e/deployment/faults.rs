//! The fault test. Each round hurts one service of the compose cluster under load, heals it, and checks the promises.
//!
//! `ORCH_FAULT_ROUNDS` says how many rounds, and `ORCH_FAULT_SEED` chooses the faults and the load. Any fifteen rounds
//! from the start hold every fault once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use orch_harness::{PATIENCE, until};
use orch_tests::cluster::{example, text};
use serde_json::{Value, json};

use super::compose::{Client, Compose, NODES, Running, docker};
use super::load::{COPIES, Dice, Load, STARTS, Told, Write, job};

/// How long the load runs before a fault and after it, and how long the fault lasts.
const CALM: Duration = Duration::from_millis(1_500);
const OUTAGE: Duration = Duration::from_secs(8);
/// How long the load waits for an answer.
const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
const SETTLING: Duration = Duration::from_secs(180);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Victim {
    NatsLeader,
    Api,
    ActiveScheduler,
    Gc,
    Node,
}

#[derive(Debug, Clone, Copy)]
enum Harm {
    Kill,
    Freeze,
    CutOff,
}

#[test]
fn the_compose_cluster_keeps_its_promises_under_faults() {
    let (rounds, seed) = (setting("ORCH_FAULT_ROUNDS", 2), setting("ORCH_FAULT_SEED", 1));
    let Some(cluster) = Compose::up() else { return };
    let client = cluster.client(PATIENCE);
    check_the_setup(&cluster);
    let bystanders = start_bystanders(&cluster, &client);

    let (mut dice, mut load, mut deck) = (Dice(seed), Load::new(cluster.client(CLIENT_PATIENCE), !seed), Vec::new());
    for round in 1..=rounds {
        if deck.is_empty() {
            let victims = [Victim::NatsLeader, Victim::Api, Victim::ActiveScheduler, Victim::Gc, Victim::Node];
            deck.extend(victims.into_iter().flat_map(|it| [Harm::Kill, Harm::Freeze, Harm::CutOff].map(|by| (it, by))));
        }
        let (victim, harm) = deck.swap_remove(dice.below(deck.len()));
        let service = choose(&cluster, &client, victim, &mut dice);
        eprintln!("seed {seed}, round {round}: {harm:?} {service} ({victim:?})");
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| load.run_until(&done));
            let _done = SetOnDrop(&done);
            sleep(CALM);
            inflict(&cluster, &service, victim, harm);
            sleep(CALM);
        });

        let running = settle(&cluster, &client);
        assert!(bystanders.iter().all(|it| running.contains(it)), "{bystanders:?} became {running:?}");
        check_writes(&client, &load.writes);
        check_starts(&cluster, &client);
    }

    let told = |what| load.writes.iter().filter(|write| write.told == what).count();
    let [saved, refused, unknown] = [Told::Saved, Told::NotSaved, Told::Unknown].map(told);
    eprintln!("{rounds} rounds: {saved} writes were acknowledged, {refused} refused and {unknown} left unknown");
    assert!(saved > 0);
    until("every health check to pass", || (cluster.ps(&["-q", "--filter=health=healthy"]).len() == 11).then_some(()));
    until("a whole control plane", || (cluster.orchctl(&["status"]).code == Some(0)).then_some(()));
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("the variable holds a number"))
}

/// Ends the load, also when a fault cannot be inflicted.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn check_the_setup(cluster: &Compose) {
    let ports = cluster.ps(&["--format={{.Ports}}"]);
    let published: Vec<_> = ports.iter().filter(|ports| ports.contains("->")).collect();
    assert!(published.len() == 2 && published.iter().all(|port| port.starts_with("127.0.0.1:")), "{ports:?}");
    let stranger = cluster.client(PATIENCE).anonymous();
    until("a stranger to be refused", || stranger.call(1, "GET", "jobs", "").filter(|(status, _)| *status == 403));
    assert!(stranger.insist(0, "GET", "metrics", "").contains("orch_nodes{status=\"ready\"} 3\n"));

    // The example that `up` suggests.
    until("the example", || {
        cluster.orchctl(&["job", "run", "--detach", &example("everywhere.nomad.hcl")]).code.filter(|&it| it == 0)
    });
    let nodes = || cluster.running().into_iter().map(|it| it.node).collect::<BTreeSet<_>>();
    until("the example to run on every node", || (nodes().len() == NODES.len()).then_some(()));
    cluster.client(PATIENCE).insist(0, "DELETE", "job/everywhere?purge=true", "");
}

/// One task on each node that no write ever touches.
fn start_bystanders(cluster: &Compose, client: &Client) -> Vec<Running> {
    let apart = json!([{"Operand": "distinct_hosts", "RTarget": "true"}]);
    let job = job("bystander", "").count(NODES.len()).set("Constraints", apart);
    client.insist(0, "PUT", "jobs", &json!({"Job": *job}).to_string());
    let running = settle(cluster, client);
    assert_eq!(running.iter().map(|it| it.node).collect::<BTreeSet<_>>(), NODES.into());
    running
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

fn inflict(cluster: &Compose, service: &str, victim: Victim, harm: Harm) {
    let (container, network) = (cluster.container(service), cluster.network());
    // The end of a node's container would be the loss of a machine. Its init starts the agent again.
    let agent = "kill -KILL $(cat /run/agent.pid)";
    let (hurt, heal): (&[&str], &[&str]) = match harm {
        Harm::Kill if victim == Victim::Node => (&["exec", &container, "sh", "-c", agent], &["start", &container]),
        Harm::Kill => (&["kill", &container], &["start", &container]),
        Harm::Freeze => (&["pause", &container], &["unpause", &container]),
        Harm::CutOff => (
            &["network", "disconnect", &network, &container],
            &["network", "connect", "--alias", service, &network, &container],
        ),
    };
    docker(hurt);
    sleep(OUTAGE);
    docker(heal);
}

/// Waits until the nodes run exactly what the jobs ask for, and the API says just that.
fn settle(cluster: &Compose, client: &Client) -> Vec<Running> {
    // A write through each api service settles any of its earlier ones whose outcome was open.
    for api in [0, 1] {
        client.insist(api, "PUT", "job/bystander/evaluate", "{}");
    }
    let start = Instant::now();
    loop {
        match compare(cluster, client) {
            Ok(running) => return running,
            Err(difference) => assert!(start.elapsed() < SETTLING, "the cluster did not settle: {difference}"),
        }
        sleep(Duration::from_millis(500));
    }
}

fn compare(cluster: &Compose, client: &Client) -> Result<Vec<Running>, String> {
    let mut wanted = Vec::new();
    for listed in client.get::<Vec<Value>>("jobs").iter().filter(|job| job["Stop"] != true) {
        let id = text(&listed["ID"]);
        let version = client.get::<Value>(&format!("job/{id}"))["Version"].take();
        let copies = if id == "bystander" { NODES.len() } else { COPIES };
        wanted.extend((0..copies).map(|index| format!("{id}.group[{index}] v{version} running")));
    }
    let mut live: Vec<Value> = client.get("allocations");
    live.retain(|alloc| !matches!(text(&alloc["ClientStatus"]), "complete" | "failed" | "lost"));
    let describe = |it: &Value| format!("{} v{} {}", text(&it["Name"]), it["JobVersion"], text(&it["ClientStatus"]));
    same("the jobs and the allocs", wanted, live.iter().map(describe).collect())?;

    let running = cluster.running();
    let placed = live.iter().map(|alloc| format!("{} on {}", text(&alloc["ID"]), text(&alloc["NodeName"]))).collect();
    same(
        "the allocs and the processes",
        placed,
        running.iter().map(|it| format!("{} on {}", it.alloc, it.node)).collect(),
    )?;
    let findings: Vec<Value> = client.get("orch/orphans?open=true");
    if findings.is_empty() { Ok(running) } else { Err(format!("there are orphans: {findings:?}")) }
}

fn same(what: &str, mut left: Vec<String>, mut right: Vec<String>) -> Result<(), String> {
    left.sort();
    right.sort();
    if left == right { Ok(()) } else { Err(format!("{what} differ:\n{left:#?}\n{right:#?}")) }
}

/// What was acknowledged is in the log once and in order, and what was refused is not there.
fn check_writes(client: &Client, writes: &[Write]) {
    let read = |kind| client.events(kind).iter().map(|it| (it["index"].as_u64(), it["data"].to_string())).collect();
    let log: BTreeMap<_, Vec<_>> = ["JobRegistered", "JobDeregistered"].map(|kind| (kind, read(kind))).into();
    let mut last = None;
    for write in writes {
        let found: Vec<_> = log[write.event].iter().filter(|(_, data)| data.contains(&write.mark)).collect();
        match write.told {
            Told::Saved => {
                assert_eq!(found.len(), 1, "{write:?}");
                assert!(std::mem::replace(&mut last, found[0].0) < last, "{write:?} is out of order");
            }
            Told::NotSaved => assert_eq!(found.len(), 0, "{write:?}"),
            Told::Unknown => assert!(found.len() <= 1, "{write:?}"),
        }
    }
}

/// No alloc's task started twice or was given up, and none started that the log did not place.
fn check_starts(cluster: &Compose, client: &Client) {
    let starts = NODES.map(|node| cluster.shell(node, &format!("cat {STARTS}"))).concat();
    let placed: String = client.events("AllocPlaced").iter().map(|event| event["data"].to_string()).collect();
    let mut seen = BTreeSet::new();
    for alloc in starts.lines() {
        assert!(seen.insert(alloc), "{alloc} started twice");
        assert!(placed.contains(alloc), "{alloc} was never placed");
    }
    assert_eq!(client.events("AllocLost"), [] as [Value; 0]);
    let allocs: Vec<Value> = client.get("allocations");
    assert_eq!(allocs.iter().find(|alloc| alloc["ClientStatus"] == "failed"), None);
}
