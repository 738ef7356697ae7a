//! Damage to the files of NATS servers.
//!
//! `ORCH_TEST_DAMAGE_ROUNDS` sets the number of random rounds, and `ORCH_TEST_SEED` decides what they damage.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use orch_harness::{FileFault, Nats, until};
use orch_model::Entropy;
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, Task, text};
use serde_json::json;

use crate::rounds::{SetOnDrop, number_from_env};

const LOG: &str = "ORCH";
const ARCHIVE: &str = "OBJ_orch-archive";

/// Text in the job's script, by which the job's record is found in NATS's files.
const TARGET_TEXT: &str = "# to be damaged";

/// Starts a server, a node and a job. Returns the cluster with the job's tasks, which the damage must not disturb.
fn running_cluster(servers: usize) -> (Cluster, Vec<Task>) {
    let cluster = Cluster::on_nats(servers).with(Role::Server, "server", &[]).with(Role::Node, "n1", &[]).ready();
    cluster.api().run(&Job::service("web", &format!("{FOREVER} {TARGET_TEXT}")).count(2));
    cluster.api().wait_for_allocs("web", "running", 2);
    let tasks = cluster.tasks("web");
    (cluster, tasks)
}

/// Damages the job's record on one server, a follower if there is one, and returns that server's number.
fn damage_the_jobs_record(nats: &mut Nats, servers: usize, fault: FileFault) -> usize {
    let victim = (nats.stream_leader(LOG) + 1) % servers;
    nats.wait_until_current(LOG);
    nats.stop(victim);
    nats.store(victim).damage(LOG, TARGET_TEXT, fault);
    nats.start(victim);
    victim
}

/// Runs `log verify` until it prints a result.
fn verify(api: &Api) -> Output {
    until("a result", || Some(api.orchctl(&["log", "verify"])).filter(|output| !output.stdout.is_empty()))
}

/// Waits until the health route reports the fault, and checks that `status`, `log verify` and the metrics do too.
#[track_caller]
pub fn assert_fault_is_reported(api: &Api, kind: &str, message: &str) {
    let health = until("health to name the fault", || {
        Some(api.call("GET", "agent/health", "")).filter(|health| health.body.contains(message))
    });
    assert!(health.body.contains(r#""ok":false"#), "{health:?}");
    for command in [&["status"][..], &["log", "verify"]] {
        let printed = until("the command to name the fault", || {
            let printed = api.orchctl(command);
            assert_eq!(printed.code, Some(1), "{printed:?}");
            Some(printed.stdout + &printed.stderr).filter(|printed| printed.contains(message))
        });
        assert!(!printed.contains("is sound"), "{printed}");
    }
    let metrics = api.call("GET", "metrics", "").body;
    assert!(metrics.contains(&format!("orch_faults{{kind=\"{kind}\"}} 1\n")), "{metrics}");
}

/// Repairs a damaged NATS server as orch's fault message advises: wipes its store, and waits until it has caught up.
fn replace_store(cluster: &mut Cluster, server: usize) {
    cluster.nats().wipe(server);
    cluster.nats().start(server);
    cluster.nats().wait_until_ready();
    let api = cluster.api();
    until("the server to be repaired", || {
        cluster.nats().wait_until_current(LOG);
        Some(verify(&api)).filter(|outcome| outcome.code == Some(0) && !outcome.stdout.contains("NATS server"))
    });
}

#[test]
fn a_service_without_state_reads_around_a_flipped_bit_and_names_the_server() {
    let (mut cluster, tasks) = running_cluster(3);
    let victim = damage_the_jobs_record(cluster.nats(), 3, FileFault::Flip);
    cluster.service("server").kill().delete_state().start();

    let api = cluster.api();
    let named = format!("NATS server n{victim} has a damaged copy of the log");
    assert_eq!(api.get("job/web")["ID"], "web");
    assert_fault_is_reported(&api, "damaged_replica", &named);

    replace_store(&mut cluster, victim);
    assert_eq!((api.orchctl(&["status"]).code, cluster.tasks("web")), (Some(0), tasks));
}

#[test]
fn writes_resume_when_a_truncated_server_takes_the_lead() {
    let (mut cluster, tasks) = running_cluster(3);
    let victim = damage_the_jobs_record(cluster.nats(), 3, FileFault::Truncate);
    // orchd moves the stream's leadership away from a damaged server. It is frozen here, so that the test can first see
    // the victim become the leader.
    cluster.service("server").freeze();
    cluster.nats().make_leader(LOG, victim);
    cluster.service("server").thaw();

    let api = cluster.api();
    let job = json!({"Job": *Job::service("later", FOREVER)}).to_string();
    until("a write", || (api.call("PUT", "jobs", &job).status == 200).then_some(()));
    cluster.wait_for_tasks("later", 1);
    assert_fault_is_reported(&api, "damaged_replica", &format!("NATS server n{victim} has a damaged"));
    assert_ne!(cluster.nats().stream_leader(LOG), victim);
    assert_eq!(cluster.tasks("web"), tasks);
}

#[test]
fn a_hole_on_a_single_server_is_reported_though_no_service_reads_it() {
    let (mut cluster, tasks) = running_cluster(1);
    let api = cluster.api();
    api.run(&Job::service("other", FOREVER));
    damage_the_jobs_record(cluster.nats(), 1, FileFault::Flip);

    assert_fault_is_reported(&api, "log_hole", "the log has a hole");
    api.run(&Job::service("later", FOREVER));
    cluster.wait_for_tasks("later", 1);
    assert_eq!(cluster.tasks("web"), tasks);
}

fn pick<T: Clone>(rng: &mut Entropy, choices: &[T]) -> T {
    choices[rng.below(choices.len() as u64) as usize].clone()
}

/// When a NATS server's file is damaged.
#[derive(Debug, Clone, Copy)]
enum Moment {
    AfterShutdown,
    AfterCrash,
    /// The server is restarted afterwards, so that it cannot answer from its cache.
    WhileRunning,
}

/// Damages one of the victim's files, and returns a description of the damage.
fn damage_at_random(nats: &mut Nats, victim: usize, rng: &mut Entropy) -> String {
    let moment = pick(rng, &[Moment::AfterShutdown, Moment::AfterShutdown, Moment::AfterCrash, Moment::WhileRunning]);
    match moment {
        Moment::AfterShutdown => nats.stop(victim),
        Moment::AfterCrash => nats.kill(victim),
        // The server is frozen so that it cannot delete the chosen file before the test damages it.
        Moment::WhileRunning => nats.freeze(victim),
    }
    let store = nats.store(victim);
    let kinds = [store.blocks(LOG), store.blocks(LOG), store.blocks(ARCHIVE), store.files()];
    let kind = Some(pick(rng, &kinds)).filter(|files| !files.is_empty()).unwrap_or_else(|| store.files());
    let file = pick(rng, &kind);
    let fault = pick(rng, &FileFault::ALL);
    let offset = rng.below(fs::metadata(&file).expect("it was just listed").len());
    fault.inflict(&file, offset);
    if let Moment::WhileRunning = moment {
        nats.thaw(victim);
        nats.stop(victim);
    }
    nats.try_start(victim);
    let file = file.strip_prefix(nats.store_dir(victim)).expect("it is in the store");
    format!("{fault:?} {} of n{victim} at {offset}, {moment:?}", file.display())
}

/// Writes variables while `work` runs, and then until one more write is acknowledged. Returns the result of `work` and
/// the paths of all acknowledged writes.
fn under_load<T>(api: &Api, round: u64, work: impl FnOnce() -> T) -> (T, Vec<String>) {
    let write = |path: String| {
        let reply = api.try_call("PUT", &format!("var/{path}"), &json!({"Items": {"key": "value"}}).to_string());
        reply.is_ok_and(|reply| reply.status == 200).then_some(path)
    };
    let is_finished = AtomicBool::new(false);
    let (result, mut saved) = thread::scope(|scope| {
        let load = scope.spawn(|| {
            let paced = (0..).take_while(|_| !is_finished.load(Ordering::Relaxed));
            let paced = paced.inspect(|_| thread::sleep(Duration::from_millis(50)));
            paced.filter_map(|number| write(format!("round{round}/{number}"))).collect::<Vec<_>>()
        });
        let finished = SetOnDrop(&is_finished);
        let result = work();
        drop(finished);
        (result, load.join().expect("the load does not panic"))
    });
    saved.push(until("a write to be acknowledged", || write(format!("round{round}/last"))));
    (result, saved)
}

#[test]
fn random_damage_to_one_of_three_servers_loses_nothing() {
    let seed = number_from_env("ORCH_TEST_SEED", 1);
    let (mut cluster, tasks) = running_cluster(3);
    let api = cluster.api();
    let mut rng = Entropy::from_seed(seed);
    let mut acknowledged = BTreeSet::new();
    for round in 0..number_from_env("ORCH_TEST_DAMAGE_ROUNDS", 2) {
        if round % 5 == 0 {
            api.collect_garbage();
        }
        let victim = rng.below(3) as usize;
        let ((damage, outcome), saved) = under_load(&api, round, || {
            let damage = damage_at_random(cluster.nats(), victim, &mut rng);
            (damage, wait_for_heal_or_report(|| verify(&api).stdout, &format!("n{victim}")))
        });
        acknowledged.extend(saved);
        println!("seed {seed}, round {round}: {damage}: {outcome}; {} writes so far", acknowledged.len());

        // Without its local state, orchd must read everything again from the damaged NATS cluster.
        cluster.service("server").kill().delete_state().start();
        let found: BTreeSet<String> =
            api.list("vars").iter().map(|variable| text(&variable["Path"]).to_owned()).collect();
        assert_eq!(acknowledged.difference(&found).next(), None, "an acknowledged write was lost");

        // NATS may hold damage that shows only later, and the next round must have only one damaged server.
        replace_store(&mut cluster, victim);
        for service in cluster.services() {
            service.assert_has_not_exited();
        }
        assert_eq!(cluster.tasks("web"), tasks);
    }
    assert_eq!(api.events("type=NodeMarkedDown,AllocLost").len(), 0);
}

/// Waits until `verify` reports that every copy is intact again, or names the victim. Returns which of these happened.
/// Panics if `verify` reports damage on any other server.
pub fn wait_for_heal_or_report(verify: impl Fn() -> String, victim: &str) -> &'static str {
    until("the cluster to heal, or to name the server", || {
        let printed = verify();
        let mut damaged = printed.lines().filter(|line| line.contains("damaged") || line.contains("hole"));
        assert!(damaged.all(|line| line.starts_with(&format!("NATS server {victim} "))), "{printed}");
        match printed {
            _ if printed.contains("has a damaged copy") => Some("named as damaged"),
            _ if printed.contains(&format!("NATS server {victim} is down")) => Some("named as down"),
            _ => (printed.contains("The log is sound") && !printed.contains("NATS server")).then_some("healed"),
        }
    })
}
