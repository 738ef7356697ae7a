//! The rules, against the real fold.

use orch_model::id::RecordId;
use orch_model::job::{Condition, Dependency, Dispatch, JobKind, JobSpec, MAX_JOB_BYTES, Parameterized};
use orch_model::record::Role;
use orch_model::{Entry, Epoch, JobKey, Record, Timestamp, Version};
use orch_state::Projection;
use orch_state::cluster::Job;
use serde_json::json;

use super::*;

struct World {
    cluster: Cluster,
    index: Index,
    entropy: Entropy,
}

impl World {
    fn new() -> Self {
        Self { cluster: Cluster::default(), index: Index(1), entropy: Entropy::from_seed(1) }
    }

    /// Decides, checks that the log would take the draft, and folds it.
    fn round(&mut self, requests: &[Request]) -> Round {
        let round = decide(&self.cluster, "global", requests, &mut self.entropy);
        let (epoch, time) = (Epoch::from_u128(1), Timestamp::default());
        if let Some(draft) = round.draft.clone() {
            draft.clone().encode(epoch, self.index, time, &mut self.entropy).unwrap();
            for Proposal { subject, actor, cause, events } in draft.0 {
                self.index = self.index.next();
                let record = Record { id: RecordId::random(&mut self.entropy), epoch, time, actor, cause, events };
                self.cluster.apply(&Entry::new(self.index, subject, record));
            }
        }
        round
    }

    /// The types of the events that `command` appends.
    fn run(&mut self, command: Command) -> Result<Vec<&'static str>, Rejection> {
        let before = self.index;
        let Round { draft, mut verdicts } = self.round(&[by("a", command)]);
        let settled = verdicts.remove(0).settle(before, before.next()).unwrap();
        assert!(settled.is_ok() || draft.is_none());
        settled.map(|_| draft.iter().flat_map(|draft| &draft.0[0].events).map(Event::kind).collect())
    }

    fn web(&self) -> &Job {
        self.cluster.job(&key("web")).unwrap()
    }
}

const NOTHING: Preserve = Preserve { counts: false, resources: false };
const REGISTERED: [&str; 2] = ["JobRegistered", "EvalCreated"];
const DEREGISTERED: [&str; 2] = ["JobDeregistered", "EvalCreated"];
const ONLY_AN_EVAL: [&str; 1] = ["EvalCreated"];

fn by(user: &str, command: Command) -> Request {
    Request { actor: Role::User.named(user), command }
}

fn key(id: &str) -> JobKey {
    JobKey::in_default_namespace(id)
}

fn spec() -> Box<JobSpec> {
    let task = json!({"Name": "t", "Driver": "raw_exec", "Config": {"command": "/bin/true"}});
    let job = json!({"ID": "web", "TaskGroups": [{"Name": "g", "Tasks": [task]}]});
    Box::new(orch_jobspec::json::to_model(&job).unwrap().spec)
}

fn register(id: &str, change: impl FnOnce(&mut JobSpec)) -> Command {
    let mut spec = spec();
    change(&mut spec);
    Command::Register { job: key(id), spec, stop: false, check_index: None, source: None, preserve: NOTHING }
}

fn padded(id: &str, bytes: usize) -> Command {
    register(id, |spec| drop(spec.meta.insert("pad".into(), "x".repeat(bytes))))
}

fn stop(purge: bool) -> Command {
    Command::Deregister { job: key("web"), purge, skip_shutdown_delay: false }
}

fn places(round: &Round) -> Vec<Option<usize>> {
    let place = |verdict: &Verdict| if let Verdict::Accepted { record, .. } = verdict { Some(*record) } else { None };
    round.verdicts.iter().map(place).collect()
}

#[test]
fn only_a_change_makes_a_version() {
    let mut world = World::new();
    assert_eq!(world.run(register("web", |_| {})).unwrap(), REGISTERED);
    assert_eq!(world.run(register("web", |_| {})).unwrap(), ONLY_AN_EVAL);
    assert_eq!(world.run(register("web", |spec| spec.priority = 60)).unwrap(), REGISTERED);
    assert_eq!(world.run(stop(false)).unwrap(), DEREGISTERED);
    assert_eq!(world.run(stop(false)).unwrap(), ONLY_AN_EVAL);
    assert_eq!(world.run(register("web", |spec| spec.priority = 60)).unwrap(), REGISTERED);
    assert_eq!((world.web().version(), world.web().is_stopped()), (Version(3), false));
}

#[test]
fn later_versions_say_where_the_job_began() {
    let mut world = World::new();
    let mut created = |command| match world.round(&[by("a", command)]).draft.unwrap().0[0].events[0] {
        Event::JobRegistered { created, .. } | Event::JobDeregistered { created, .. } => created,
        ref other => panic!("{other}"),
    };
    assert_eq!(created(register("web", |_| {})), None);
    assert_eq!(created(padded("web", 1)), Some(Index(2)));
    assert_eq!(created(stop(true)), Some(Index(2)));
    assert_eq!(created(register("web", |_| {})), None);
}

#[test]
fn a_purge_frees_the_name_for_a_new_incarnation() {
    let mut world = World::new();
    world.run(register("web", |_| {})).unwrap();
    let first = world.web().incarnation();
    world.run(stop(false)).unwrap();
    let batch = || register("web", |spec| spec.kind = JobKind::Batch);
    assert!(matches!(world.run(batch()), Err(Rejection::KindChanged { .. })));

    assert_eq!(world.run(stop(true)).unwrap(), DEREGISTERED);
    assert!(world.run(stop(true)).unwrap().is_empty());
    assert_eq!(world.run(batch()).unwrap(), REGISTERED);
    assert_ne!(world.web().incarnation(), first);
    assert_eq!(world.web().version(), Version::ZERO);
}

#[test]
fn a_job_can_be_registered_as_stopped() {
    let mut world = World::new();
    let stopped = || Command::Register {
        job: key("web"),
        spec: spec(),
        stop: true,
        check_index: None,
        source: None,
        preserve: NOTHING,
    };
    assert_eq!(world.run(stopped()).unwrap(), DEREGISTERED);
    assert_eq!(world.run(stopped()).unwrap(), ONLY_AN_EVAL);
    assert!(world.web().is_stopped());
}

#[test]
fn a_checked_index_must_be_that_of_the_latest_version() {
    let mut world = World::new();
    let at = |index| Command::Register {
        job: key("web"),
        spec: spec(),
        stop: false,
        check_index: Some(Index(index)),
        source: None,
        preserve: NOTHING,
    };
    assert!(matches!(world.run(at(7)), Err(Rejection::NoJobToCheck { .. })));
    assert_eq!(world.run(at(0)).unwrap(), REGISTERED);
    assert!(matches!(world.run(at(0)), Err(Rejection::StaleIndex { found: Index(2), .. })));
    assert_eq!(world.run(at(2)).unwrap(), ONLY_AN_EVAL);
    assert!(matches!(world.run(at(3)), Err(Rejection::StaleIndex { found: Index(2), .. })));
}

#[test]
fn what_the_cluster_cannot_take_is_rejected() {
    let mut world = World::new();
    let job = JobKey::new("team", "web").unwrap();
    let elsewhere =
        Command::Register { job, spec: spec(), stop: false, check_index: None, source: None, preserve: NOTHING };
    assert_eq!(world.run(elsewhere), Err(Rejection::UnknownNamespace("team".into())));
    let abroad = register("web", |spec| spec.region = "eu".into());
    assert!(matches!(world.run(abroad), Err(Rejection::UnknownRegion { .. })));
    assert!(matches!(world.run(padded("web", MAX_JOB_BYTES)), Err(Rejection::JobTooLarge { .. })));
    let evaluate = Command::Evaluate { job: key("web"), force_reschedule: true };
    assert_eq!(world.run(evaluate), Err(Rejection::UnknownJob(key("web"))));
}

#[test]
fn a_round_has_one_record_for_each_run_of_an_actor_and_one_command_for_each_job() {
    let new = |id| register(id, |_| {});
    let requests =
        [by("a", new("web")), by("a", new("db")), by("a", stop(false)), by("b", new("x")), by("a", new("y"))];
    let round = World::new().round(&requests);
    assert_eq!(places(&round), [Some(0), Some(0), None, Some(1), Some(2)]);
    assert_eq!(round.verdicts[2], Verdict::Deferred);
    let reply = round.verdicts[4].clone().settle(Index(1), Index(10)).unwrap().unwrap();
    assert_eq!((reply.index, reply.modified), (Index(12), Index(12)));
}

#[test]
fn a_round_stays_within_the_limits_of_the_log_and_keeps_its_order() {
    let large = (0..30).map(|number| by("a", padded(&format!("j{number}"), MAX_JOB_BYTES - 2_000)));
    let large: Vec<_> = large.chain([by("a", padded("small", 1))]).collect();
    let many: Vec<_> = (0..1_010).map(|number| by(&number.to_string(), padded(&format!("j{number}"), 1))).collect();
    for (requests, taken) in [(large, 16), (many, MAX_BATCH_RECORDS)] {
        let places = places(&World::new().round(&requests));
        assert!(places[..taken].iter().all(Option::is_some));
        assert!(places[taken..].iter().all(Option::is_none));
    }
}

#[test]
fn a_namespace_is_not_deleted_in_the_round_in_which_a_job_enters_it() {
    let mut world = World::new();
    let team = orch_model::scope::Scope { name: "team".into(), ..Default::default() };
    let set = Command::Scope(ScopeCommand::SetNamespace(team));
    let delete = by("a", Command::Scope(ScopeCommand::DeleteNamespace("team".into())));
    let job = JobKey::new("team", "web").unwrap();
    let enter = by(
        "b",
        Command::Register { job, spec: spec(), stop: false, source: None, check_index: None, preserve: NOTHING },
    );
    for requests in [[delete.clone(), enter.clone()], [enter, delete]] {
        assert_eq!(world.run(set.clone()).unwrap(), ["NamespaceSet"]);
        let verdicts = world.round(&requests).verdicts;
        assert!(matches!(verdicts[..], [Verdict::Accepted { .. }, Verdict::Deferred]), "{verdicts:?}");
        assert!(world.run(requests[1].command.clone()).is_err());
    }
}

fn parameterized(spec: &mut JobSpec) {
    (spec.kind, spec.parameterized) = (JobKind::Batch, Some(Parameterized::default()));
}

fn dispatch(number: u64, token: Option<&str>) -> Command {
    let (child, dispatch) =
        (key(&format!("web/{number}")), Dispatch { token: token.map(Into::into), ..Dispatch::default() });
    let order = DispatchOrder { child, meta: Default::default(), dispatch, priority: None };
    Command::Launch { job: key("web"), launch: Launch::Dispatch(Box::new(order)) }
}

#[test]
fn dispatches_share_a_round_and_a_token_launches_one_child() {
    let mut world = World::new();
    assert_eq!(world.run(register("web", parameterized)).unwrap(), ["JobRegistered"]);
    let burst = [dispatch(1, None), dispatch(2, None), dispatch(3, Some("t")), dispatch(4, Some("t"))];
    assert_eq!(places(&world.round(&burst.map(|command| by("a", command)))), [Some(0), Some(0), Some(0), None]);
    let repeated = LaunchRefusal::Repeated { child: "web/3".into(), created: world.index };
    assert_eq!(world.run(dispatch(4, Some("t"))), Err(repeated.into()));

    let as_ordinary = |id| register(id, |spec| spec.kind = JobKind::Batch);
    for id in ["web", "web/1"] {
        assert!(matches!(world.run(as_ordinary(id)), Err(Rejection::Launch(LaunchRefusal::RoleChanged { .. }))));
    }
    assert_eq!(world.run(stop(false)).unwrap(), ["JobDeregistered"]);
    assert_eq!(world.run(dispatch(5, None)), Err(LaunchRefusal::Stopped(key("web")).into()));
}

#[test]
fn a_cycle_is_refused_also_when_its_parts_come_together() {
    let after = |id, other: &str| {
        register(id, |spec| spec.dependencies.push(Dependency { job: other.into(), condition: Condition::Healthy }))
    };
    let mut world = World::new();
    world.run(after("a", "b")).unwrap();
    assert_eq!(places(&world.round(&[by("x", after("b", "c")), by("x", after("c", "a"))])), [Some(0), None]);
    let cycle = ["c", "a", "b", "c"].map(str::to_owned).to_vec();
    assert_eq!(world.run(after("c", "a")), Err(LaunchRefusal::Cycle(cycle).into()));
}
