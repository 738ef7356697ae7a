//! The stock `nomad` command, against orch.

use std::fs;
use std::path::PathBuf;

use orch_harness::until;
use orch_tests::cluster::{Api, Cluster, Job, Output, Role, text};
use serde_json::json;

use super::WEB;
use crate::live::Client;

/// `orchd dev`, and a user with job files in the current directory.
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

    /// `line` is split at its spaces. It may fail, and must not panic.
    #[track_caller]
    fn run(&self, line: &str) -> Output {
        let mut command = self.api.nomad_command();
        let output = Output::of(command.args(line.split(' ')).current_dir(&self.dir).env("NOMAD_TOKEN", &self.token));
        assert!(!output.stderr.contains("panic"), "nomad {line}: {}", output.stderr);
        output
    }

    /// Wants that exit code, and each of `words` in what it prints, however that is aligned.
    #[track_caller]
    pub fn exits(&self, code: i32, line: &str, words: &[&str]) -> String {
        let output = self.run(line);
        let said = [&*output.stdout, &output.stderr].concat().split_whitespace().collect::<Vec<_>>().join(" ");
        let is_right = output.code == Some(code) && words.iter().all(|words| said.contains(words));
        assert!(is_right, "nomad {line}: {:?}, and not {words:?}\n{}{}", output.code, output.stdout, output.stderr);
        said
    }

    /// Wants it to succeed with no complaint.
    #[track_caller]
    pub fn says(&self, line: &str, words: &[&str]) {
        let said = self.exits(0, line, words);
        assert!(!["Error", "error", "Couldn't"].iter().any(|word| said.contains(word)), "nomad {line}: {said}");
    }

    /// The id of the job's one running alloc.
    fn alloc(&self, job: &str) -> String {
        text(&self.api.wait_for_allocs(job, "running", 1)[0]["ID"]).to_owned()
    }

    /// The id of the deployment of that version of `web`, once its canary is healthy.
    fn trial(&self, version: u64) -> String {
        let is_ready =
            |it: &serde_json::Value| it["JobVersion"] == version && it["TaskGroups"]["app"]["HealthyAllocs"] == 1;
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
    nomad.says("job validate web.hcl", &["Job validation successful"]);
    nomad.exits(1, "job plan web.hcl", &["1 create", "All tasks successfully allocated"]);
    nomad.says("job run -check-index 0 web.hcl", &["Deployment completed successfully"]);
    nomad.exits(1, "job run -check-index 0 web.hcl", &["Enforcing job modify index"]);
    nomad.says("job plan web.hcl", &["1 ignore"]);

    let alloc = nomad.alloc("web");
    nomad.says("job status", &["web service 50 running"]);
    nomad.says("job status -verbose -evals we", &["Status = running", "job-register", &alloc]);
    nomad.says("job inspect web", &[r#""RELEASE": "1""#]);
    nomad.says("job allocs web", &[&alloc[..8], "run running"]);
    nomad.says("job deployments web", &["successful"]);
    nomad.says("job eval web", &[r#"finished with status "complete""#]);

    nomad.says("job run -var release=2 web.hcl", &["Deployment completed successfully"]);
    nomad.says("job history -p web", &[r#"Env[RELEASE]: "1" => "2""#]);
    nomad.says("job revert web 0", &["Deployment completed successfully"]);
    nomad.says("job scale web 2", &["Deployment completed successfully"]);
    nomad.exits(1, "job scale web 9", &["from 0 to 3"]);
    nomad.says("job scaling-events web", &["app 2 1"]);
    nomad.says("scaling policy list", &["horizontal"]);
    assert_eq!(cluster.tasks("web").len(), 2);

    nomad.says("job stop web", &[r#"finished with status "complete""#]);
    cluster.wait_for_tasks("web", 0);
    nomad.says("job status web", &["dead (stopped)"]);
    nomad.says("job start -detach web", &[]);
    cluster.wait_for_tasks("web", 2);
    nomad.says("job stop -purge -detach web", &[]);
    cluster.wait_for_tasks("web", 0);
    nomad.says("system gc", &[]);
    nomad.exits(1, "job status web", &["No job(s)"]);
}

#[test]
fn deployments_are_shown_and_steered() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    nomad.says("job run -detach web.hcl", &[]);
    nomad.says(&format!("deployment status -monitor {}", nomad.trial(0)), &["successful"]);
    let try_out = |version: u64| {
        nomad.says(&format!("job run -detach -var canary=1 -var release=v{version} web.hcl"), &[]);
        nomad.trial(version)
    };

    let id = try_out(1);
    nomad.says("deployment list", &[&id, "requires manual promotion"]);
    nomad.says(&format!("deployment pause {id}"), &["paused"]);
    nomad.says(&format!("deployment status {id}"), &["Status = paused"]);
    nomad.says(&format!("deployment resume -detach {id}"), &["resumed"]);
    nomad.says(&format!("deployment promote {id}"), &["successful"]);

    try_out(2);
    nomad.says("job promote web", &["successful"]);

    let id = try_out(3);
    nomad.says(&format!("deployment fail -detach {id}"), &["failed"]);
    nomad.api.wait_for("job/web/deployment", |it| it["Status"] == "failed");
    nomad.says("job status web", &["Status = failed"]);
}

#[test]
fn allocs_are_shown_read_signalled_restarted_and_stopped() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    nomad.says("job run web.hcl", &[]);
    let alloc = nomad.alloc("web");
    let on = |command: &str| command.replace("ALLOC", &alloc[..8]);
    let logs_become =
        |wanted: &str| until(wanted, || (nomad.run(&on("alloc logs ALLOC")).ok() == wanted).then_some(()));

    logs_become("release 1\n");
    nomad.exits(0, &on("alloc status -verbose ALLOC"), &["Client Status = running", r#"Task "serve" is "running""#]);
    let follower = Client::start(&cluster, nomad.api.nomad_command().args(["alloc", "logs", "-f", &alloc]));
    ["release 1", "oops"].into_iter().for_each(|earlier| follower.wait_for(earlier));
    nomad.says(&on("alloc signal -s SIGHUP ALLOC"), &[]);
    follower.wait_for("hup");
    logs_become("release 1\nhup\n");
    nomad.says("status web", &["Status = running", &alloc[..8]]);
    nomad.says(&on("alloc logs -stderr ALLOC serve"), &["oops"]);
    assert_eq!(nomad.run(&on("alloc logs -tail -n 1 ALLOC")).ok(), "hup\n");
    nomad.says(&on("alloc restart ALLOC"), &[]);
    logs_become("release 1\nhup\nrelease 1\n");
    nomad.says("job restart -yes -on-error=fail web", &["Job restarted successfully"]);
    logs_become("release 1\nhup\nrelease 1\nrelease 1\n");

    nomad.says(&on("alloc stop ALLOC"), &[r#"finished with status "complete""#]);
    nomad.api.wait_for_allocs("web", "complete", 1);
    let second = nomad.alloc("web");
    nomad.exits(0, &on("alloc status ALLOC"), &["Client Status = complete", &second[..8]]);
    nomad.says("job restart -yes -on-error=fail -reschedule web", &["Job restarted successfully"]);
    assert_ne!(nomad.alloc("web"), second);
}

#[test]
fn what_fails_or_cannot_be_placed_is_shown_too() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    let huge = Job::batch("huge", "true").set_in_tasks("Resources", json!({"MemoryMB": 900_000}));
    nomad.write("huge.json", &json!({"Job": *huge}).to_string());
    nomad.exits(1, "job plan -json huge.json", &[r#"Dimension "memory" exhausted on 1 nodes"#]);
    nomad.exits(2, "job run -json huge.json", &["waiting for additional capacity"]);
    nomad.says("job status huge", &["Status = pending", "Placement Failure"]);
    let eval = text(&nomad.api.list("job/huge/evaluations")[0]["ID"]).to_owned();
    nomad.says("eval list", &[&eval[..8], "blocked"]);
    nomad.says(&format!("eval status -verbose {}", &eval[..8]), &[&eval, "exhausted"]);

    nomad.api.run(&Job::batch("broken", "exit 3").no_restarts().no_reschedules());
    nomad.api.run(&Job::service("again", "exit 3").no_restarts());
    nomad.api.run(&Job::sysbatch("once", "true"));
    for (job, status) in [("broken", "failed"), ("again", "failed"), ("once", "complete")] {
        let alloc = nomad.api.wait_for_allocs(job, status, 1).remove(0);
        nomad.says(&format!("job status {job}"), &[status]);
        nomad.exits(0, &format!("alloc status -verbose {}", text(&alloc["ID"])), &["Terminated"]);
    }

    nomad.write("vault.hcl", &WEB.replace("env {", "vault {}\nenv {"));
    nomad.exits(1, "job validate vault.hcl", &["vault"]);
    nomad.write("stray.hcl", &WEB.replace("meta {", "namespace = \"none\"\nmeta {"));
    nomad.exits(1, "job validate -namespace default stray.hcl", &["does not exist"]);
    nomad.exits(1, "job run vault.hcl", &["vault"]);
}

#[test]
fn nodes_are_shown_labelled_and_drained() {
    let cluster = Cluster::without_nats();
    let volume = format!("--host-volume=data={}:ro", cluster.markers().display());
    let cluster = cluster.with(Role::Dev, "dev", &[&volume, "--host-network=near=127.0.0.1"]).ready();
    let nomad = Shell::at(&cluster);
    nomad.says("job run web.hcl", &[]);
    let node = text(&nomad.api.node("dev")["ID"])[..8].to_owned();
    nomad.says("server members", &["dev.global", "alive"]);
    nomad.says("node status", &[&node, "eligible ready"]);
    nomad.exits(
        0,
        &format!("node status -verbose {node}"),
        &["Allocated Resources", "50/100000 MHz", "kernel.name = linux"],
    );
    nomad.exits(0, "node status -self -stats", &["Host Volumes = data", "Host Networks = near", "MountPoint"]);
    nomad.says("node meta apply rack=r1", &[]);
    nomad.says(&format!("node meta read -node-id {node}"), &["rack = r1"]);

    nomad.says(&format!("node eligibility -disable {node}"), &["ineligible"]);
    nomad.says(&format!("node drain -enable -yes -deadline 1m {node}"), &["All allocations on node"]);
    assert_eq!(cluster.tasks("web"), []);
    nomad.says("node drain -disable -self", &["drain strategy unset"]);
    cluster.wait_for_tasks("web", 1);

    nomad.says("operator scheduler set-config -preempt-batch-scheduler=true", &["updated"]);
    nomad.says("operator scheduler get-config", &["Preemption Batch Scheduler = true"]);
}

#[test]
fn namespaces_and_node_pools_are_managed() {
    let cluster = dev();
    let nomad = Shell::at(&cluster);
    nomad.says("namespace apply -description Shoppers shop", &["Successfully applied"]);
    nomad.says("namespace list", &["shop Shoppers"]);
    nomad.says("namespace status sh", &["Description = Shoppers"]);
    nomad.says("job run -namespace shop web.hcl", &["Deployment completed successfully"]);
    nomad.says("job status -namespace *", &["web shop service"]);
    nomad.exits(1, "namespace delete shop", &["in use"]);
    nomad.says("node pool jobs -namespace shop default", &["web"]);
    nomad.says("job stop -namespace shop web", &[]);
    nomad.api.wait_for("job/web/allocations?namespace=shop", |allocs| allocs[0]["ClientStatus"] == "complete");
    nomad.says("namespace delete shop", &["Successfully deleted"]);

    nomad.write("pool.hcl", "node_pool \"gpu\" {\n description = \"Large\"\n meta {\n rack = \"r1\"\n }\n}");
    nomad.says("node pool apply pool.hcl", &["Successfully applied"]);
    nomad.says("node pool list", &["all", "default", "gpu Large"]);
    nomad.says("node pool info gpu", &["rack = r1"]);
    nomad.says("node pool nodes all", &["dev"]);
    nomad.says("node pool delete gpu", &["Successfully deleted"]);
}

#[test]
fn tokens_are_made_and_obeyed() {
    let cluster = Cluster::without_nats().with(Role::Dev, "dev", &["--acl"]);
    let mut nomad = Shell::at(&cluster);
    nomad.api.wait_for("agent/health", |_| true);
    nomad.exits(1, "job status", &["403"]);
    nomad.token = text(&nomad.run("acl bootstrap -json").json()["SecretID"]).into();

    nomad.write("read.hcl", r#"namespace "default" { policy = "read" }"#);
    nomad.says("acl policy apply read read.hcl", &["Successfully wrote"]);
    nomad.says("acl policy info read", &[r#"policy = "read""#]);
    nomad.says("job run -detach web.hcl", &["Job registration successful"]);
    nomad.token = text(&nomad.run("acl token create -name reader -policy read -json").json()["SecretID"]).into();
    nomad.says("acl token self", &["Name = reader"]);
    nomad.says("job status", &["web"]);
    nomad.exits(1, "job stop -detach web", &["Permission denied"]);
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
    for (job, words) in [(render, "Job registration successful"), (report, "Approximate next launch time")] {
        nomad.write("job.json", &json!({"Job": *job}).to_string());
        nomad.run("job plan -json job.json");
        nomad.says("job run -json job.json", &[words]);
    }

    nomad.write("scene", "teapot");
    nomad.exits(1, "job dispatch render scene", &["size"]);
    nomad.says("job dispatch -meta size=4 -idempotency-token once re scene", &["Dispatched Job ID = render/dispatch-"]);
    nomad.says("job dispatch -meta size=4 -idempotency-token once re scene", &["render/dispatch-"]);
    assert_eq!(cluster.wait_for_marker("render", 1), ["4 teapot"]);
    nomad.says("job status render", &["Parameterized Job Summary", "render/dispatch-"]);

    nomad.says("job periodic force re", &[r#"finished with status "complete""#]);
    cluster.wait_for_marker("report", 1);
    nomad.says("job status report", &["Next Periodic Launch", "report/periodic-"]);
    nomad.says("job status", &["batch/periodic", "batch/parameterized"]);
    assert_eq!(nomad.api.list("jobs").len(), 4);
}
