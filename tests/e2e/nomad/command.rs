//! The stock `nomad` command, against orch.

use std::fs;
use std::path::PathBuf;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, Job, Output, Role, text};
use serde_json::json;

use super::WEB;
use crate::live::Client;

/// Runs `nomad` against `orchd dev`, in a directory that holds the test's job files.
pub struct Shell {
    api: Api,
    dir: PathBuf,
    token: String,
}

impl Shell {
    pub fn at(cluster: &Cluster) -> Self {
        let shell = Self { api: cluster.api(), dir: cluster.dir().into(), token: String::new() };
        shell.write("web.hcl", WEB);
        shell
    }

    pub fn write(&self, name: &str, contents: &str) {
        fs::write(self.dir.join(name), contents).unwrap();
    }

    /// Runs `nomad` with `line` split at its spaces. The command may fail, but must not panic.
    #[track_caller]
    fn run(&self, line: &str) -> Output {
        let mut command = self.api.nomad_command();
        let output = Output::of(command.args(line.split(' ')).current_dir(&self.dir).env("NOMAD_TOKEN", &self.token));
        assert!(!output.stderr.contains("panic"), "nomad {line}: {}", output.stderr);
        output
    }

    /// Asserts that the command exits with `code` and prints each of `expected`, ignoring differences in whitespace.
    #[track_caller]
    pub fn assert_exits(&self, code: i32, line: &str, expected: &[&str]) -> String {
        let output = self.run(line);
        let printed = [&*output.stdout, &output.stderr].concat().split_whitespace().collect::<Vec<_>>().join(" ");
        let is_right = output.code == Some(code) && expected.iter().all(|expected| printed.contains(expected));
        assert!(is_right, "nomad {line}: {:?}, and not {expected:?}\n{}{}", output.code, output.stdout, output.stderr);
        printed
    }

    /// Asserts that the command succeeds, prints each of `expected`, and prints no error.
    #[track_caller]
    pub fn assert_prints(&self, line: &str, expected: &[&str]) {
        let printed = self.assert_exits(0, line, expected);
        assert!(!["Error", "error", "Couldn't"].iter().any(|word| printed.contains(word)), "nomad {line}: {printed}");
    }

    /// Returns the id of the job's only running alloc.
    fn alloc(&self, job: &str) -> String {
        text(&self.api.wait_for_allocs(job, "running", 1)[0]["ID"]).to_owned()
    }

    /// Waits until this version of `web` has one healthy alloc, and returns the short id of its deployment.
    fn wait_for_canary(&self, version: u64) -> String {
        let is_ready = |deployment: &serde_json::Value| {
            deployment["JobVersion"] == version && deployment["TaskGroups"]["app"]["HealthyAllocs"] == 1
        };
        text(&self.api.wait_for("job/web/deployment", is_ready)["ID"])[..8].to_owned()
    }
}

pub fn dev() -> Cluster {
    Cluster::without_nats().with(Role::Dev, "dev", &[]).ready()
}

#[test]
fn a_job_is_planned_run_shown_changed_and_stopped() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    nomad.assert_prints("job validate web.hcl", &["Job validation successful"]);
    nomad.assert_exits(1, "job plan web.hcl", &["1 create", "All tasks successfully allocated"]);
    nomad.assert_prints("job run -check-index 0 web.hcl", &["Deployment completed successfully"]);
    nomad.assert_exits(1, "job run -check-index 0 web.hcl", &["Enforcing job modify index"]);
    nomad.assert_prints("job plan web.hcl", &["1 ignore"]);

    let alloc = nomad.alloc("web");
    nomad.assert_prints("job status", &["web service 50 running"]);
    nomad.assert_prints("job status -verbose -evals we", &["Status = running", "job-register", &alloc]);
    nomad.assert_prints("job inspect web", &[r#""RELEASE": "1""#]);
    nomad.assert_prints("job allocs web", &[&alloc[..8], "run running"]);
    nomad.assert_prints("job deployments web", &["successful"]);
    nomad.assert_prints("job eval web", &[r#"finished with status "complete""#]);

    nomad.assert_prints("job run -var release=2 web.hcl", &["Deployment completed successfully"]);
    nomad.assert_prints("job history -p web", &[r#"Env[RELEASE]: "1" => "2""#]);
    nomad.assert_prints("job revert web 0", &["Deployment completed successfully"]);
    nomad.assert_prints("job scale web 2", &["Deployment completed successfully"]);
    nomad.assert_exits(1, "job scale web 9", &["from 0 to 3"]);
    nomad.assert_prints("job scaling-events web", &["app 2 1"]);
    nomad.assert_prints("scaling policy list", &["horizontal"]);
    assert_eq!(cluster.tasks("web").len(), 2);

    nomad.assert_prints("job stop web", &[r#"finished with status "complete""#]);
    cluster.wait_for_tasks("web", 0);
    nomad.assert_prints("job status web", &["dead (stopped)"]);
    nomad.assert_prints("job start -detach web", &[]);
    cluster.wait_for_tasks("web", 2);
    nomad.assert_prints("job stop -purge -detach web", &[]);
    cluster.wait_for_tasks("web", 0);
    nomad.assert_prints("system gc", &[]);
    nomad.assert_exits(1, "job status web", &["No job(s)"]);
}

#[test]
fn deployments_are_shown_paused_promoted_and_failed() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    nomad.assert_prints("job run -detach web.hcl", &[]);
    nomad.assert_prints(&format!("deployment status -monitor {}", nomad.wait_for_canary(0)), &["successful"]);
    let deploy_canary = |version: u64| {
        nomad.assert_prints(&format!("job run -detach -var canary=1 -var release=v{version} web.hcl"), &[]);
        nomad.wait_for_canary(version)
    };

    let id = deploy_canary(1);
    nomad.assert_prints("deployment list", &[&id, "requires manual promotion"]);
    nomad.assert_prints(&format!("deployment pause {id}"), &["paused"]);
    nomad.assert_prints(&format!("deployment status {id}"), &["Status = paused"]);
    nomad.assert_prints(&format!("deployment resume -detach {id}"), &["resumed"]);
    nomad.assert_prints(&format!("deployment promote {id}"), &["successful"]);

    deploy_canary(2);
    nomad.assert_prints("job promote web", &["successful"]);

    let id = deploy_canary(3);
    nomad.assert_prints(&format!("deployment fail -detach {id}"), &["failed"]);
    nomad.api.wait_for("job/web/deployment", |deployment| deployment["Status"] == "failed");
    nomad.assert_prints("job status web", &["Status = failed"]);
}

#[test]
fn allocs_are_shown_read_signalled_restarted_and_stopped() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    nomad.assert_prints("job run web.hcl", &[]);
    let alloc = nomad.alloc("web");
    let on = |command: &str| command.replace("ALLOC", &alloc[..8]);
    let wait_for_logs =
        |wanted: &str| until(wanted, || (nomad.run(&on("alloc logs ALLOC")).ok() == wanted).then_some(()));

    wait_for_logs("release 1\n");
    nomad.assert_exits(
        0,
        &on("alloc status -verbose ALLOC"),
        &["Client Status = running", r#"Task "serve" is "running""#],
    );
    let follower = Client::start(&cluster, nomad.api.nomad_command().args(["alloc", "logs", "-f", &alloc]));
    for earlier in ["release 1", "oops"] {
        follower.wait_for(earlier);
    }
    nomad.assert_prints(&on("alloc signal -s SIGHUP ALLOC"), &[]);
    follower.wait_for("hup");
    wait_for_logs("release 1\nhup\n");
    nomad.assert_prints("status web", &["Status = running", &alloc[..8]]);
    nomad.assert_prints(&on("alloc logs -stderr ALLOC serve"), &["oops"]);
    assert_eq!(nomad.run(&on("alloc logs -tail -n 1 ALLOC")).ok(), "hup\n");
    nomad.assert_prints(&on("alloc restart ALLOC"), &[]);
    wait_for_logs("release 1\nhup\nrelease 1\n");
    nomad.assert_prints("job restart -yes -on-error=fail web", &["Job restarted successfully"]);
    wait_for_logs("release 1\nhup\nrelease 1\nrelease 1\n");

    nomad.assert_prints(&on("alloc stop ALLOC"), &[r#"finished with status "complete""#]);
    nomad.api.wait_for_allocs("web", "complete", 1);
    let second = nomad.alloc("web");
    nomad.assert_exits(0, &on("alloc status ALLOC"), &["Client Status = complete", &second[..8]]);
    nomad.assert_prints("job restart -yes -on-error=fail -reschedule web", &["Job restarted successfully"]);
    assert_ne!(nomad.alloc("web"), second);
}

#[test]
fn what_fails_or_cannot_be_placed_is_shown_too() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    let huge = Job::batch("huge", "true").set_in_tasks("Resources", json!({"MemoryMB": 900_000}));
    nomad.write("huge.json", &json!({"Job": *huge}).to_string());
    nomad.assert_exits(1, "job plan -json huge.json", &[r#"Dimension "memory" exhausted on 1 nodes"#]);
    nomad.assert_exits(2, "job run -json huge.json", &["waiting for additional capacity"]);
    nomad.assert_prints("job status huge", &["Status = pending", "Placement Failure"]);
    let eval = text(&nomad.api.list("job/huge/evaluations")[0]["ID"]).to_owned();
    nomad.assert_prints("eval list", &[&eval[..8], "blocked"]);
    nomad.assert_prints(&format!("eval status -verbose {}", &eval[..8]), &[&eval, "exhausted"]);

    nomad.api.run(&Job::batch("broken", "exit 3").no_restarts().no_reschedules());
    nomad.api.run(&Job::service("again", "exit 3").no_restarts());
    nomad.api.run(&Job::sysbatch("once", "true"));
    for (job, status) in [("broken", "failed"), ("again", "failed"), ("once", "complete")] {
        let alloc = nomad.api.wait_for_allocs(job, status, 1).remove(0);
        nomad.assert_prints(&format!("job status {job}"), &[status]);
        nomad.assert_exits(0, &format!("alloc status -verbose {}", text(&alloc["ID"])), &["Terminated"]);
    }

    nomad.write("vault.hcl", &WEB.replace("env {", "vault {}\nenv {"));
    nomad.assert_exits(1, "job validate vault.hcl", &["vault"]);
    nomad.write("stray.hcl", &WEB.replace("meta {", "namespace = \"none\"\nmeta {"));
    nomad.assert_exits(1, "job validate -namespace default stray.hcl", &["does not exist"]);
    nomad.assert_exits(1, "job run vault.hcl", &["vault"]);
}

#[test]
fn nodes_are_shown_labelled_and_drained() {
    let cluster = Cluster::without_nats();
    let volume = format!("--host-volume=data={}:ro", cluster.markers().display());
    let cluster = cluster.with(Role::Dev, "dev", &[&volume, "--host-network=near=127.0.0.1"]).ready();
    let nomad = Shell::at(&cluster);
    nomad.assert_prints("job run web.hcl", &[]);
    let node = text(&nomad.api.node("dev")["ID"])[..8].to_owned();
    nomad.assert_prints("server members", &["dev.global", "alive"]);
    nomad.assert_prints("node status", &[&node, "eligible ready"]);
    nomad.assert_exits(
        0,
        &format!("node status -verbose {node}"),
        &["Allocated Resources", "50/100000 MHz", "kernel.name = linux"],
    );
    nomad.assert_exits(0, "node status -self -stats", &["Host Volumes = data", "Host Networks = near", "MountPoint"]);
    nomad.assert_prints("node meta apply rack=r1", &[]);
    nomad.assert_prints(&format!("node meta read -node-id {node}"), &["rack = r1"]);

    nomad.assert_prints(&format!("node eligibility -disable {node}"), &["ineligible"]);
    nomad.assert_prints(&format!("node drain -enable -yes -deadline 1m {node}"), &["All allocations on node"]);
    assert_eq!(cluster.tasks("web"), []);
    nomad.assert_prints("node drain -disable -self", &["drain strategy unset"]);
    cluster.wait_for_tasks("web", 1);

    nomad.assert_prints("operator scheduler set-config -preempt-batch-scheduler=true", &["updated"]);
    nomad.assert_prints("operator scheduler get-config", &["Preemption Batch Scheduler = true"]);
}

#[test]
fn namespaces_and_node_pools_are_managed() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    nomad.assert_prints("namespace apply -description Shoppers shop", &["Successfully applied"]);
    nomad.assert_prints("namespace list", &["shop Shoppers"]);
    nomad.assert_prints("namespace status sh", &["Description = Shoppers"]);
    nomad.assert_prints("job run -namespace shop web.hcl", &["Deployment completed successfully"]);
    nomad.assert_prints("job status -namespace *", &["web shop service"]);
    nomad.assert_exits(1, "namespace delete shop", &["in use"]);
    nomad.assert_prints("node pool jobs -namespace shop default", &["web"]);
    nomad.assert_prints("job stop -namespace shop web", &[]);
    nomad.api.wait_for("job/web/allocations?namespace=shop", |allocs| allocs[0]["ClientStatus"] == "complete");
    nomad.assert_prints("namespace delete shop", &["Successfully deleted"]);

    nomad.write("pool.hcl", "node_pool \"gpu\" {\n description = \"Large\"\n meta {\n rack = \"r1\"\n }\n}");
    nomad.assert_prints("node pool apply pool.hcl", &["Successfully applied"]);
    nomad.assert_prints("node pool list", &["all", "default", "gpu Large"]);
    nomad.assert_prints("node pool info gpu", &["rack = r1"]);
    nomad.assert_prints("node pool nodes all", &["dev"]);
    nomad.assert_prints("node pool delete gpu", &["Successfully deleted"]);
}

#[test]
fn tokens_are_created_and_enforced() {
    let cluster = Cluster::without_nats().with(Role::Dev, "dev", &["--acl"]);
    let mut nomad = Shell::at(&cluster);
    nomad.api.wait_for("agent/health", |_| true);
    nomad.assert_exits(1, "job status", &["403"]);
    nomad.token = text(&nomad.run("acl bootstrap -json").json()["SecretID"]).into();

    nomad.write("read.hcl", r#"namespace "default" { policy = "read" }"#);
    nomad.assert_prints("acl policy apply read read.hcl", &["Successfully wrote"]);
    nomad.assert_prints("acl policy info read", &[r#"policy = "read""#]);
    nomad.assert_prints("job run -detach web.hcl", &["Job registration successful"]);
    nomad.token = text(&nomad.run("acl token create -name reader -policy read -json").json()["SecretID"]).into();
    nomad.assert_prints("acl token self", &["Name = reader"]);
    nomad.assert_prints("job status", &["web"]);
    nomad.assert_exits(1, "job stop -detach web", &["Permission denied"]);
}

#[test]
fn jobs_are_dispatched_and_forced() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    let parameters = json!({"Payload": "required", "MetaRequired": ["size"]});
    let render = Job::batch("render", "echo $NOMAD_META_size $(cat local/in) >> $MARKERS/render")
        .set("ParameterizedJob", parameters)
        .set_in_tasks("DispatchPayload", json!({"File": "in"}));
    let yearly = json!({"Enabled": true, "SpecType": "cron", "Spec": "0 0 29 2 *"});
    let report = Job::batch("report", "echo ran >> $MARKERS/report").set("Periodic", yearly);
    for (job, expected) in [(render, "Job registration successful"), (report, "Approximate next launch time")] {
        nomad.write("job.json", &json!({"Job": *job}).to_string());
        nomad.run("job plan -json job.json");
        nomad.assert_prints("job run -json job.json", &[expected]);
    }

    nomad.write("scene", "teapot");
    nomad.assert_exits(1, "job dispatch render scene", &["size"]);
    nomad.assert_prints(
        "job dispatch -meta size=4 -idempotency-token once re scene",
        &["Dispatched Job ID = render/dispatch-"],
    );
    nomad.assert_prints("job dispatch -meta size=4 -idempotency-token once re scene", &["render/dispatch-"]);
    assert_eq!(cluster.wait_for_marker("render", 1), ["4 teapot"]);
    nomad.assert_prints("job status render", &["Parameterized Job Summary", "render/dispatch-"]);

    nomad.assert_prints("job periodic force re", &[r#"finished with status "complete""#]);
    cluster.wait_for_marker("report", 1);
    nomad.assert_prints("job status report", &["Next Periodic Launch", "report/periodic-"]);
    nomad.assert_prints("job status", &["batch/periodic", "batch/parameterized"]);
    assert_eq!(nomad.api.list("jobs").len(), 4);
}
