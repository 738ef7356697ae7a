//! The conformance suite: the same cases, run on every driver.
//!
//! A driver takes part through a [`Fixture`], which says how to run a shell script with it. The tests are named
//! `drivers::conformance::DRIVER::CASE`.

mod behaviour;
mod declaration;
mod fixtures;

use orch_model::job::{Driver, DriverDeclaration};
use orch_tests::cluster::{Cluster, HostProcess, Job};
use serde_json::{Value, json};

use self::fixtures::Fixture;
use super::{cluster, skip_test};

/// Generates a module of tests for each `driver: Fixture`.
macro_rules! conformance_suite {
    ($($driver:ident: $fixture:ty,)*) => {
        const DRIVERS_WITH_FIXTURES: &[&str] = &[$(stringify!($driver)),*];

        $(mod $driver {
            use super::*;

            cases! { $driver, $fixture;
                behaviour::a_task_starts_with_its_environment_and_its_output_is_logged,
                behaviour::each_way_to_fail_is_reported,
                behaviour::a_task_gets_signals_and_its_kill_signal,
                behaviour::a_task_that_ignores_its_kill_signal_is_killed_after_the_timeout,
                behaviour::a_stop_ends_the_whole_process_tree,
                behaviour::a_failed_sibling_takes_the_healthy_task_with_it,
                behaviour::a_users_command_runs_inside_the_task,
                behaviour::a_script_check_runs_inside_the_task_and_one_that_hangs_is_killed,
                behaviour::a_new_agent_adopts_tasks_and_reports_what_it_missed,
                behaviour::a_node_that_lost_its_state_keeps_wanted_tasks_and_ends_the_others,
                behaviour::a_task_ends_with_its_keeper_before_it_is_restarted,
                declaration::isolation_is_as_declared,
                declaration::only_an_unisolated_task_needs_alloc_node_exec,
                declaration::volume_mounts_are_as_declared,
                declaration::ports_are_reached_as_declared,
                declaration::a_declared_secret_reaches_the_node_and_no_reader,
                declaration::a_job_has_the_format_level_of_its_driver,
            }
        })*
    };
}

macro_rules! cases {
    ($driver:ident, $fixture:ty; $($module:ident::$case:ident,)*) => {
        $(#[test]
        fn $case() {
            if let Some(driver) = DriverUnderTest::new::<$fixture>(stringify!($driver)) {
                $module::$case(&driver);
            }
        })*
    };
}

conformance_suite! {
    docker: fixtures::DockerFixture,
    exec: fixtures::ExecFixture,
    java: fixtures::JavaFixture,
    raw_exec: fixtures::RawExecFixture,
}

#[test]
fn every_driver_has_a_fixture() {
    let drivers: Vec<_> = Driver::ALL.iter().map(|driver| driver.name).collect();
    assert_eq!(DRIVERS_WITH_FIXTURES, drivers);
}

/// What each case is given.
struct DriverUnderTest {
    declaration: &'static DriverDeclaration,
    fixture: Box<dyn Fixture>,
}

impl DriverUnderTest {
    fn new<F: Fixture + 'static>(name: &str) -> Option<Self> {
        let declaration = Driver::ALL.iter().find(|driver| driver.name == name).expect("the model has the driver");
        Some(Self { declaration, fixture: Box::new(F::new()?) })
    }

    /// A server and the node `n1`. `None`, after a warning, if the node does not offer the driver on this host.
    fn cluster(&self, node_flags: &[&str]) -> Option<Cluster> {
        let cluster = cluster(node_flags);
        self.is_offered_by(&cluster.api().node("n1")).then_some(cluster)
    }

    fn is_offered_by(&self, node: &Value) -> bool {
        let is_offered = node["Drivers"].get(self.declaration.name).is_some();
        if !is_offered {
            skip_test(&format!("a node on this host does not offer the {} driver", self.declaration.name));
        }
        is_offered
    }

    /// A service with one task, `task`, that runs the script.
    fn service(&self, cluster: &Cluster, id: &str, script: &str) -> Job {
        with_tasks(cluster, Job::service(id, ""), [self.fixture.task("task", script)])
    }

    /// A batch job with one task, `task`, that runs the script.
    fn batch(&self, cluster: &Cluster, id: &str, script: &str) -> Job {
        with_tasks(cluster, Job::batch(id, ""), [self.fixture.task("task", script)])
    }

    /// Asserts that no task of the cluster has a process, or anything else that its driver made for it.
    #[track_caller]
    fn assert_nothing_is_left(&self, cluster: &Cluster) {
        let mut processes = cluster.processes();
        processes.retain(|process| process.env.contains_key("NOMAD_JOB_ID"));
        assert!(processes.is_empty(), "{processes:?}");
        assert_eq!(self.fixture.leftovers(), [""; 0]);
    }
}

/// Gives the job these tasks, which are neither restarted nor rescheduled, and which stop on SIGTERM.
fn with_tasks(cluster: &Cluster, job: Job, tasks: impl IntoIterator<Item = Value>) -> Job {
    let mut tasks = Vec::from_iter(tasks);
    for task in &mut tasks {
        // An isolated task does not inherit the variable by which the cluster finds its processes.
        task["Env"]["MARKERS"] = json!(cluster.markers());
        task["KillSignal"] = "SIGTERM".into();
    }
    job.set_in_groups("Tasks", tasks).no_restarts().no_reschedules()
}

/// The pids on the host of the job's `sleep` processes with this argument, in order.
fn sleep_pids(cluster: &Cluster, job: &str, seconds: u32) -> Vec<i32> {
    let is_of_job = |process: &HostProcess| process.env.get("NOMAD_JOB_ID").is_some_and(|id| id == job);
    let is_sleeper = |pid: &i32| {
        let command_line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        command_line == format!("sleep\0{seconds}\0")
    };
    let mut pids: Vec<_> = cluster.processes().into_iter().filter(is_of_job).map(|process| process.pid()).collect();
    pids.retain(is_sleeper);
    pids.sort();
    pids
}
