//! Tests of the rules. Each accepted command is folded into a real `Cluster`, against which the next one is decided.

use orch_model::deployment::{Deployment, DeploymentStatus, FailureCause};
use orch_model::draft::{MAX_BATCH_RECORDS, Proposal};
use orch_model::id::RecordId;
use orch_model::job::{Condition, Dependency, Dispatch, JobKind, JobSpec, MAX_JOB_BYTES, Parameterized};
use orch_model::record::Role;
use orch_model::{Entropy, Entry, Epoch, Event, Index, JobKey, Record, Subject, Timestamp, Version};
use orch_state::cluster::Job;
use orch_state::{Cluster, Projection};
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

    /// Decides the requests, checks that the draft is within the log's limits, and folds it.
    fn decide_and_fold(&mut self, requests: &[Request]) -> DecidedBatch {
        let batch = decide(&self.cluster, "global", requests, &mut self.entropy);
        if let Some(draft) = batch.draft.clone() {
            draft.clone().encode(Epoch::from_u128(1), self.index, Timestamp::default(), &mut self.entropy).unwrap();
            draft.0.into_iter().for_each(|proposal| self.fold(proposal));
        }
        batch
    }

    fn fold(&mut self, Proposal { subject, actor, sender, cause, events }: Proposal) {
        self.index = self.index.next();
        let (id, epoch, time) = (RecordId::random(&mut self.entropy), Epoch::from_u128(1), Timestamp::default());
        self.cluster.apply(&Entry::new(self.index, subject, Record { id, epoch, time, actor, sender, cause, events }));
    }

    /// Runs one command, and returns the types of the events that it appends.
    fn run(&mut self, command: Command) -> Result<Vec<&'static str>, Rejection> {
        let before = self.index;
        let DecidedBatch { draft, mut verdicts } = self.decide_and_fold(&[request("a", command)]);
        let reply = verdicts.remove(0).into_result(before, before.next()).unwrap();
        assert!(reply.is_ok() || draft.is_none());
        reply.map(|_| draft.iter().flat_map(|draft| &draft.0[0].events).map(Event::kind).collect())
    }

    fn web(&self) -> &Job {
        self.cluster.job(&key("web")).unwrap()
    }
}

const PRESERVE_NOTHING: Preserve = Preserve { counts: false, resources: false };
const REGISTERED: [&str; 2] = ["JobRegistered", "EvalCreated"];
const DEREGISTERED: [&str; 2] = ["JobDeregistered", "EvalCreated"];
const ONLY_AN_EVAL: [&str; 1] = ["EvalCreated"];

fn request(user: &str, command: Command) -> Request {
    Request { actor: Role::User.named(user), sender: None, command }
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
    Command::Register { job: key(id), spec, stop: false, check_index: None, source: None, preserve: PRESERVE_NOTHING }
}

/// Registers a job that is padded with `bytes` bytes of metadata.
fn padded(id: &str, bytes: usize) -> Command {
    register(id, |spec| drop(spec.meta.insert("pad".into(), "x".repeat(bytes))))
}

fn stop(purge: bool) -> Command {
    Command::Deregister { job: key("web"), purge, skip_shutdown_delay: false }
}

/// For each command, the number of the record that it was packed into, or `None` if it was not accepted.
fn record_numbers(batch: &DecidedBatch) -> Vec<Option<usize>> {
    let number = |verdict: &CommandVerdict| {
        if let CommandVerdict::Accepted { record, .. } = verdict { Some(*record) } else { None }
    };
    batch.verdicts.iter().map(number).collect()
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
fn later_versions_carry_the_index_of_the_first() {
    let mut world = World::new();
    let mut created = |command| match world.decide_and_fold(&[request("a", command)]).draft.unwrap().0[0].events[0] {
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
    assert!(matches!(world.run(batch()), Err(Rejection::Admission(AdmissionRejection::KindChanged { .. }))));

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
        preserve: PRESERVE_NOTHING,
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
        preserve: PRESERVE_NOTHING,
    };
    assert!(matches!(world.run(at(7)), Err(Rejection::NoJobToCheck { .. })));
    assert_eq!(world.run(at(0)).unwrap(), REGISTERED);
    assert!(matches!(world.run(at(0)), Err(Rejection::StaleIndex { found: Index(2), .. })));
    assert_eq!(world.run(at(2)).unwrap(), ONLY_AN_EVAL);
    assert!(matches!(world.run(at(3)), Err(Rejection::StaleIndex { found: Index(2), .. })));
}

#[test]
fn an_unknown_namespace_region_or_job_and_an_oversized_job_are_rejected() {
    let mut world = World::new();
    let job = JobKey::new("team", "web").unwrap();
    let in_unknown_namespace = Command::Register {
        job,
        spec: spec(),
        stop: false,
        check_index: None,
        source: None,
        preserve: PRESERVE_NOTHING,
    };
    assert_eq!(world.run(in_unknown_namespace), Err(AdmissionRejection::UnknownNamespace("team".into()).into()));
    let in_other_region = register("web", |spec| spec.region = "eu".into());
    assert!(matches!(world.run(in_other_region), Err(Rejection::Admission(AdmissionRejection::UnknownRegion { .. }))));
    assert!(matches!(
        world.run(padded("web", MAX_JOB_BYTES)),
        Err(Rejection::Admission(AdmissionRejection::JobTooLarge { .. }))
    ));
    let evaluate = Command::Evaluate { job: key("web"), force_reschedule: true };
    assert_eq!(world.run(evaluate), Err(Rejection::UnknownJob(key("web"))));
}

#[test]
fn consecutive_commands_of_an_actor_share_a_record_and_a_second_command_on_a_job_is_deferred() {
    let new = |id| register(id, |_| {});
    let requests = [
        request("a", new("web")),
        request("a", new("db")),
        request("a", stop(false)),
        request("b", new("x")),
        request("a", new("y")),
    ];
    let batch = World::new().decide_and_fold(&requests);
    assert_eq!(record_numbers(&batch), [Some(0), Some(0), None, Some(1), Some(2)]);
    assert_eq!(batch.verdicts[2], CommandVerdict::Deferred);
    let reply = batch.verdicts[4].clone().into_result(Index(1), Index(10)).unwrap().unwrap();
    assert_eq!((reply.index, reply.modified), (Index(12), Index(12)));
}

#[test]
fn a_batch_stays_within_the_limits_of_the_log_and_keeps_its_order() {
    let large = (0..30).map(|number| request("a", padded(&format!("j{number}"), MAX_JOB_BYTES - 2_000)));
    let large: Vec<_> = large.chain([request("a", padded("small", 1))]).collect();
    let many: Vec<_> =
        (0..1_010).map(|number| request(&number.to_string(), padded(&format!("j{number}"), 1))).collect();
    for (requests, taken) in [(large, 16), (many, MAX_BATCH_RECORDS)] {
        let record_numbers = record_numbers(&World::new().decide_and_fold(&requests));
        assert!(record_numbers[..taken].iter().all(Option::is_some));
        assert!(record_numbers[taken..].iter().all(Option::is_none));
    }
}

#[test]
fn a_namespace_is_not_deleted_in_the_batch_that_registers_a_job_in_it() {
    let mut world = World::new();
    let team = orch_model::scope::Scope { name: "team".into(), ..Default::default() };
    let set = Command::Scope(ScopeCommand::SetNamespace(team));
    let delete = request("a", Command::Scope(ScopeCommand::DeleteNamespace("team".into())));
    let job = JobKey::new("team", "web").unwrap();
    let register_job = request(
        "b",
        Command::Register {
            job,
            spec: spec(),
            stop: false,
            source: None,
            check_index: None,
            preserve: PRESERVE_NOTHING,
        },
    );
    for requests in [[delete.clone(), register_job.clone()], [register_job, delete]] {
        assert_eq!(world.run(set.clone()).unwrap(), ["NamespaceSet"]);
        let verdicts = world.decide_and_fold(&requests).verdicts;
        assert!(matches!(verdicts[..], [CommandVerdict::Accepted { .. }, CommandVerdict::Deferred]), "{verdicts:?}");
        assert!(world.run(requests[1].command.clone()).is_err());
    }
}

#[test]
fn a_namespace_is_not_deleted_while_a_job_in_it_may_be_reverted() {
    let failed = |revert_to| DeploymentStatus::Failed { cause: FailureCause::UnhealthyAlloc, revert_to };
    for (status, is_deleted) in
        [(DeploymentStatus::Running, false), (failed(Some(Version(0))), false), (failed(None), true)]
    {
        let mut world = World::new();
        let team = orch_model::scope::Scope { name: "team".into(), ..Default::default() };
        world.run(Command::Scope(ScopeCommand::SetNamespace(team))).unwrap();
        let key = JobKey::new("team", "web").unwrap();
        let (job, preserve) = (key.clone(), PRESERVE_NOTHING);
        world
            .run(Command::Register { job, spec: spec(), stop: false, source: None, check_index: None, preserve })
            .unwrap();

        // A plan closes the job's eval and places nothing, so the job is dead.
        let job = world.cluster.job(&key).unwrap();
        let (incarnation, version) = (job.incarnation(), job.version());
        let evals: Vec<_> = world.cluster.open_evals(incarnation).map(|eval| eval.id()).collect();
        let plan = json!({"job": key, "incarnation": incarnation, "version": version, "evals": evals});
        let deployment = orch_model::DeploymentId::random(&mut world.entropy);
        let deployment = Deployment { deployment, job: key, incarnation, version, status, groups: Default::default() };
        let events = vec![
            Event::PlanCommitted(serde_json::from_value(plan).unwrap()),
            Event::DeploymentStarted(deployment.into()),
        ];
        world.fold(Proposal {
            subject: Subject::Plan,
            actor: Role::Scheduler.named("s"),
            sender: None,
            cause: None,
            events,
        });

        let deleted = world.run(Command::Scope(ScopeCommand::DeleteNamespace("team".into())));
        assert_eq!(deleted.is_ok(), is_deleted, "{status:?}");
    }
}

fn parameterized(spec: &mut JobSpec) {
    spec.kind = JobKind::Batch;
    spec.parameterized = Some(Parameterized::default());
}

fn dispatch(number: u64, token: Option<&str>) -> Command {
    let child = key(&format!("web/{number}"));
    let dispatch = Dispatch { token: token.map(Into::into), ..Dispatch::default() };
    let command = DispatchCommand { child, meta: Default::default(), dispatch, priority: None };
    Command::Launch { job: key("web"), launch: Launch::Dispatch(Box::new(command)) }
}

#[test]
fn dispatches_share_a_batch_and_a_token_launches_one_child() {
    let mut world = World::new();
    assert_eq!(world.run(register("web", parameterized)).unwrap(), ["JobRegistered"]);
    let burst = [dispatch(1, None), dispatch(2, None), dispatch(3, Some("t")), dispatch(4, Some("t"))];
    assert_eq!(
        record_numbers(&world.decide_and_fold(&burst.map(|command| request("a", command)))),
        [Some(0), Some(0), Some(0), None]
    );
    let repeated = LaunchRejection::Repeated { child: "web/3".into(), created: world.index };
    assert_eq!(world.run(dispatch(4, Some("t"))), Err(repeated.into()));

    let as_ordinary = |id| register(id, |spec| spec.kind = JobKind::Batch);
    for id in ["web", "web/1"] {
        let reply = world.run(as_ordinary(id));
        assert!(matches!(reply, Err(Rejection::Admission(AdmissionRejection::RoleChanged { .. }))));
    }
    assert_eq!(world.run(stop(false)).unwrap(), ["JobDeregistered"]);
    assert_eq!(world.run(dispatch(5, None)), Err(LaunchRejection::Stopped(key("web")).into()));
}

#[test]
fn a_dependency_cycle_is_rejected_even_if_its_jobs_arrive_in_one_batch() {
    let depending_on = |id, other: &str| {
        register(id, |spec| spec.dependencies.push(Dependency { job: other.into(), condition: Condition::Healthy }))
    };
    let mut world = World::new();
    world.run(depending_on("a", "b")).unwrap();
    assert_eq!(
        record_numbers(
            &world.decide_and_fold(&[request("x", depending_on("b", "c")), request("x", depending_on("c", "a"))])
        ),
        [Some(0), None]
    );
    let cycle = ["c", "a", "b", "c"].map(str::to_owned).to_vec();
    assert_eq!(world.run(depending_on("c", "a")), Err(AdmissionRejection::DependencyCycle(cycle).into()));
}

#[test]
fn a_preview_has_the_version_that_a_registration_would_give() {
    let mut world = World::new();
    let preview = |world: &World, spec: &JobSpec, stop| {
        preview_version(&world.cluster, "global", &key("web"), spec, stop, PRESERVE_NOTHING).unwrap().version
    };
    assert_eq!(preview(&world, &spec(), false), Version::ZERO);
    world.run(register("web", |_| {})).unwrap();
    assert_eq!(preview(&world, &spec(), false), Version::ZERO);
    assert_eq!(preview(&world, &spec(), true), Version(1));
    assert_eq!(preview(&world, &JobSpec { priority: 60, ..*spec() }, false), Version(1));
}
