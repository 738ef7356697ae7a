//! History survives collection, compaction and restarts, and incorrect state is rebuilt from it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use orch_harness::{Process, TIMEOUT, until};
use orch_model::{Entry, Index};
use orch_replica::store::{Resumed, Store};
use orch_state::table::AnyTable;
use orch_state::{Fold, Projection, View};
use orch_tests::cluster::{Api, Cluster, FOREVER, Job, Output, Role, Service, Signal, orchctl, text};
use serde_json::Value;

fn last_index(api: &Api) -> u64 {
    api.get("orch/log")["LastIndex"].as_u64().unwrap()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| line.parse().unwrap()).collect()
}

/// Subscribes to Nomad's event stream, and returns its lines, including heartbeats.
fn subscribe(api: &Api, query: &str) -> impl Iterator<Item = Value> + use<> {
    let agent = ureq::Agent::config_builder().proxy(None).timeout_global(Some(TIMEOUT)).build().new_agent();
    let body = agent.get(format!("{}/v1/event/stream?{query}", api.url())).call().unwrap().into_body();
    BufReader::new(body.into_reader()).lines().map(|line| line.unwrap().parse().unwrap())
}

/// Starts `orchctl events tail`. Returns the process, and a function that reads the events that it has printed so far.
fn follow(cluster: &Cluster, args: &[&str]) -> (Process, impl Fn() -> Vec<Value> + use<>) {
    let path = cluster.dir().join("tail");
    let mut command = cluster.api().orchctl_command();
    command.args(["events", "tail", "--json"]).args(args).stdout(File::create(&path).unwrap());
    (Process::spawn(&mut command), move || json_lines(&fs::read_to_string(&path).unwrap()))
}

#[test]
fn a_collected_job_can_be_read_after_every_service_has_lost_its_data() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.with_header("X-Orch-User", "alice").run(&Job::service("web", FOREVER));
    let alloc = text(&api.wait_for_allocs("web", "running", 1)[0]["ID"]).to_owned();
    let running = last_index(&api).to_string();
    api.with_header("X-Orch-User", "bob").stop("web");
    api.wait_for_allocs("web", "complete", 1);
    until("the job to be collected", || {
        api.collect_garbage();
        api.list("jobs").is_empty().then_some(())
    });
    assert!(api.get("orch/log")["Hot"]["FirstIndex"].as_u64() > running.parse().ok());
    for service in cluster.services() {
        service.kill().delete_data();
    }
    for service in cluster.services() {
        service.start();
    }
    cluster.wait_until_ready();

    let then = api.orchctl(&["alloc", "status", &alloc[..8], "--at", &running, "--json"]);
    assert!(then.stderr.contains(&format!("As of index {running}")), "{then:?}");
    assert_eq!(then.json()["ClientStatus"], "running");
    assert!(api.orchctl(&["job", "status", "--at", "1h ago"]).stderr.contains("As of index 0"));

    for id in ["web", &alloc[..8]] {
        let explanation = api.orchctl(&["why", id]).ok();
        let mentions =
            |who: &str, what: &str| explanation.lines().any(|line| line.contains(who) && line.contains(what));
        assert!(
            mentions("user:alice", "was registered") && mentions("user:bob", "job web was stopped"),
            "{explanation}"
        );
        assert!(explanation.contains("on node n1") && explanation.contains("is collected"), "{explanation}");
    }

    let job_events =
        json_lines(&api.orchctl(&["events", "tail", "--from", "0", "--job", "web", "--no-follow", "--json"]).ok());
    let mut kinds = job_events.iter().map(|event| text(&event["type"]));
    for kind in ["JobRegistered", "AllocPlaced", "JobDeregistered", "AllocStopOrdered", "AllocEnded", "JobCollected"] {
        assert!(kinds.any(|next| next == kind), "{kind} is missing or out of order");
    }

    let replay = api.orchctl(&["events", "replay", "--job", "web"]).ok();
    assert!(replay.contains("status running -> stopped") && replay.contains("- job web"), "{replay}");
    let backup = cluster.dir().join("backup").display().to_string();
    api.orchctl(&["log", "backup", &backup]).ok();
    cluster.service("server").kill();
    let offline = ["events", "replay", "--job", "web", "--backup", &backup, "--address", api.url()];
    assert_eq!(Output::of(orchctl().args(offline)).ok(), replay);
}

#[test]
fn each_exit_of_a_purged_job_reaches_subscribers() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER).count(3));
    api.wait_for_allocs("web", "running", 3);
    let (_tail, ended) = follow(&cluster, &["--job", "web", "--type", "AllocEnded"]);
    let stream = subscribe(&api, "topic=Allocation:web");
    api.purge("web");

    let events = stream.flat_map(|line| line["Events"].as_array().cloned().unwrap_or_default());
    let exits = events.filter(|event| event["Payload"]["Allocation"]["ClientStatus"] == "complete").take(3);
    let mut streamed: Vec<_> = exits.map(|event| text(&event["Key"]).to_owned()).collect();
    let tailed = until("three ends", || Some(ended()).filter(|events| events.len() == 3));
    let mut tailed: Vec<_> = tailed.iter().map(|event| text(&event["data"]["alloc"])).collect();
    streamed.sort();
    tailed.sort_unstable();
    assert_eq!(streamed, tailed);
    assert_eq!(cluster.tasks("web"), []);
}

#[test]
fn a_reader_resumes_across_a_restart_and_gc_with_nothing_lost() {
    let mut cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let from = (last_index(&api) + 1).to_string();
    let (mut tail, printed) = follow(&cluster, &["--from", &from]);
    api.run(&Job::batch("before", "true"));
    api.wait_for_allocs("before", "complete", 1);
    until("the first events", || printed().pop());

    tail.freeze();
    cluster.service("server").end_with(Signal::TERM);
    cluster.service("server").start();
    api.run(&Job::batch("after", "true"));
    api.wait_for_allocs("after", "complete", 1);
    api.collect_garbage();
    tail.thaw();

    let all = api.events(&format!("from={from}"));
    assert_eq!(until("every event", || Some(printed()).filter(|events| events.len() >= all.len()))[..all.len()], all);
    let jobs = subscribe(&api, &format!("topic=Job&index={from}")).map(|line| line["Events"][0].clone());
    let registered = jobs.filter(|event| event["Type"] == "JobRegistered").map(|event| event["Key"].clone());
    assert_eq!(registered.take(2).collect::<Vec<_>>(), ["before", "after"]);
}

#[test]
fn reading_history_older_than_the_retention_is_an_explicit_error() {
    let cluster = Cluster::on_nats(1).with(Role::Server, "server", &["--archive-retention=1s"]).ready();
    let api = cluster.api();
    let old = api.with_header("X-Orch-User", "alice").run(&Job::service("web", FOREVER))["Index"].as_u64().unwrap();
    let first = until("the registration to expire", || {
        api.put("job/web/evaluate", &serde_json::json!({}));
        api.collect_garbage();
        api.get("orch/log")["FirstIndex"].as_u64().filter(|&first| first > old + 1)
    });

    for path in ["orch/events?from=", "event/stream?index=", "jobs?at=", "orch/replay?from="] {
        let reply = api.call("GET", &format!("{path}{old}"), "");
        assert!(reply.status == 410 && reply.body.contains("retention"), "{path}: {reply:?}");
    }
    assert_eq!(api.orchctl(&["events", "tail", "--from", &old.to_string()]).code, Some(1));
    let rest = api.orchctl(&["events", "tail", "--no-follow", "--json"]);
    assert!(rest.stderr.contains("history is kept from index"), "{rest:?}");
    assert!(json_lines(&rest.ok())[0]["index"].as_u64() >= Some(first));
    assert!(api.orchctl(&["why", "web"]).ok().contains("user:alice"));
}

/// Stops a service, and stores the kind of error that a faulty fold would leave: a node with no memory. `store_as`
/// wraps the state in the projection type that is saved. That type decides which fold versions are stored with the
/// state.
fn corrupt_stored_state<P: Projection>(service: &mut Service, store_as: fn(View) -> P) {
    service.end_with(Signal::TERM);
    let (mut store, resumed) = Store::open::<View>(&service.data_dir().join("state/view")).unwrap();
    let Resumed { position, mut state } = resumed.unwrap();
    let (id, mut row) = state.cluster.nodes(..).map(|node| (node.id, node.registration.clone())).next().unwrap();
    Arc::make_mut(&mut row.info).capacity.memory_mb = 0;
    let (_, table) = state.tables().into_iter().find(|&(name, _)| name == "cluster.registrations").unwrap();
    table.load(&rmp_serde::to_vec(&id).unwrap(), &rmp_serde::to_vec_named(&row).unwrap()).unwrap();
    store.save(store.checkpoint(&mut store_as(state), position)).unwrap();
}

#[test]
fn verify_finds_corrupt_state_and_rebuild_repairs_it_without_downtime() {
    let cluster = Cluster::on_nats(1).with(Role::Api, "api", &[]).with(Role::Scheduler, "scheduler", &[]);
    let mut cluster = cluster.with(Role::Gc, "gc", &[]).with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    api.run(&Job::service("steady", FOREVER));
    api.wait_for_allocs("steady", "running", 1);
    let steady = cluster.wait_for_tasks("steady", 1);
    api.collect_garbage();

    corrupt_stored_state(cluster.service("scheduler"), |view| view);
    cluster.service("scheduler").start();
    api.run(&Job::service("starved", FOREVER));
    until("the fault to show", || api.orchctl(&["why", "starved"]).ok().find("passed over node n1"));

    // On a busy machine a process can reply too late, so the command is repeated until all three have replied.
    let in_all_three = |args: &[&str]| {
        let names = |output: &Output| ["api ", "scheduler ", "gc "].iter().all(|name| output.stdout.contains(name));
        until("every process to answer", || {
            Some(api.orchctl(args)).filter(|output| names(output) && !output.stdout.contains("busy"))
        })
    };
    assert_eq!(in_all_three(&["projection", "list"]).ok().lines().count(), 1 + 3 * View::FOLDS.len());
    let found = in_all_three(&["projection", "verify"]);
    assert_eq!((found.code, found.stdout.matches("no difference").count()), (Some(1), 2), "{found:?}");
    assert!(found.stdout.contains("info.capacity.memory_mb: stored 0, fresh 100000"), "{found:?}");
    in_all_three(&["projection", "verify", "orphans"]).ok();

    std::thread::scope(|scope| {
        let rebuild = scope.spawn(|| in_all_three(&["projection", "rebuild"]).ok());
        let mut index = 0;
        while !rebuild.is_finished() {
            let reply = api.call("GET", &format!("job/steady?stale&index={index}&wait=20ms"), "");
            assert_eq!(reply.json()["Status"], "running");
            let next: u64 = reply.headers["x-nomad-index"].to_str().unwrap().parse().unwrap();
            assert!(next >= std::mem::replace(&mut index, next));
        }
    });
    // The rebuild gives the node its memory back without appending a record. The scheduler must still notice, and place
    // the blocked job.
    api.wait_for_allocs("starved", "running", 1);
    assert_eq!(cluster.tasks("steady"), steady);

    cluster.service("scheduler").end_with(Signal::TERM);
    cluster.service("scheduler").start();
    in_all_three(&["projection", "verify"]).ok();
}

/// The view as an earlier release would store it, with an older fold version.
#[derive(Default)]
struct OlderView(View);

impl Projection for OlderView {
    const FOLDS: &'static [Fold] = &[Fold { name: "cluster", version: 0 }];

    fn apply(&mut self, entry: &Entry) {
        self.0.apply(entry);
    }

    fn tables(&mut self) -> Vec<(&'static str, &mut dyn AnyTable)> {
        self.0.tables()
    }

    fn reindex(&mut self, cursor: Index) {
        self.0.reindex(cursor);
    }
}

fn remove_bases(dir: &Path) -> usize {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let is_base = |path: &Path| path.file_name().unwrap().to_string_lossy().contains("base");
    paths.filter(|path| is_base(path)).map(|path| fs::remove_file(path).unwrap()).count()
}

#[test]
fn a_new_version_of_a_fold_rebuilds_by_itself_and_trusts_no_base() {
    let cluster = Cluster::on_nats(1);
    let archive = cluster.dir().join("archive");
    let flag = format!("--archive-dir={}", archive.display());
    let mut cluster = cluster.with(Role::Server, "server", &[&flag]).with(Role::Node, "n1", &[]).ready();
    let api = cluster.api();
    api.run(&Job::service("web", FOREVER));
    let running = api.wait_for_allocs("web", "running", 1);
    api.collect_garbage();

    corrupt_stored_state(cluster.service("server"), OlderView);
    // The bases are removed, so a service that tried to load one would fail to start.
    assert!(remove_bases(&archive) > 0);
    cluster.service("server").start().wait_for_log("has a new version");

    assert_eq!(api.wait_for_allocs("web", "running", 1)[0]["ID"], running[0]["ID"]);
    assert!(api.orchctl(&["projection", "verify"]).ok().contains("no difference"));
}

#[test]
fn long_work_shows_a_progress_bar_on_a_terminal_and_nowhere_else() {
    let cluster = Cluster::with_nodes(0);
    let api = cluster.api();
    let file = cluster.dir().join("backup").display().to_string();
    assert_eq!(api.orchctl(&["log", "backup", &file]).stderr, "");

    let orchctl = api.orchctl_command();
    let program = orchctl.get_program().display();
    let mut terminal = std::process::Command::new("script");
    terminal.envs(orchctl.get_envs().filter_map(|(name, value)| Some((name, value?)))).env("TERM", "xterm");
    let commands = format!("'{program}' log backup '{file}-2' && '{program}' projection rebuild");
    let shown =
        orch_tests::cluster::Output::of(terminal.args(["--quiet", "--return", "--command", &commands, "/dev/null"]))
            .ok();
    assert!(shown.contains("saving the backup [") && shown.contains("folding the history ["), "{shown}");
}
