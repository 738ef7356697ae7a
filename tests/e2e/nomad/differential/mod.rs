//! Sends the same requests to orch and to a real Nomad. Each difference must be listed in `docs/start/from-nomad.md`.

mod access;
mod both;
mod comparison;
mod versions;

use orch_tests::cluster::{Cluster, Job, Nomad};
use serde_json::{Value, json};

use self::both::Both;
use self::versions::{every_block, tags};
use super::WEB;

impl Both {
    fn parse_web_job(&mut self, variables: &str) -> Value {
        self.put("jobs/parse", json!({"JobHCL": WEB, "Variables": variables}))
    }

    fn wait_for_rollout(&self, version: u64) {
        self.wait("job/web/deployment", "/JobVersion", version);
        self.wait("job/web/deployment", "/Status", "successful");
        self.wait("job/web", "/Stable", true);
    }
}

#[test]
fn orch_answers_as_nomad_does_but_for_what_the_manual_lists() {
    let cluster = Cluster::with_nodes(1);
    let nomad = Nomad::beside(&cluster);
    let mut both = Both::new(nomad.api(), cluster.api());

    let early = [an_empty_cluster, scopes, a_first_run, services, files, variables, searches, refusals];
    let late = [an_update, tags, every_block, batch_jobs, a_reschedule, parents, a_job_from_nomad, a_stop, a_drain];
    for scenario in early.into_iter().chain(late) {
        scenario(&mut both);
    }
    both.assert_no_unlisted_differences();
}

fn an_empty_cluster(both: &mut Both) {
    both.bind_id("$node", "nodes", "Name", "n1");
    both.get(&["jobs", "allocations", "evaluations", "deployments", "regions", "scaling/policies"]);
    both.get(&["job/none/allocations", "job/none/evaluations", "job/none/deployment", "jobs?namespace=none"]);
    both.get(&["nodes", "node/$node", "node/$node/allocations", "operator/scheduler/configuration"]);
    both.request("DELETE", "job/none", Value::Null);
    both.get(&["agent/members", "client/metadata?node_id=$node"]);
    let preemption =
        json!({"PreemptionConfig": {"SystemSchedulerEnabled": true}, "MemoryOversubscriptionEnabled": true});
    both.put("operator/scheduler/configuration", preemption);
}

/// Compares namespaces and node pools.
fn scopes(both: &mut Both) {
    let team = json!({"Name": "team", "Description": "One team's", "Meta": {"floor": "3"}});
    both.put("namespace", team.clone());
    both.put("node/pools", team);
    both.get(&["namespaces", "namespace/team", "namespaces?prefix=t", "node/pools", "node/pool/team"]);
    both.get(&["node/pool/all/nodes", "node/pool/team/nodes", "node/pool/team/jobs"]);
    both.request("DELETE", "namespace/team", Value::Null);
    both.request("DELETE", "node/pool/team", Value::Null);
}

fn a_first_run(both: &mut Both) {
    let job = both.parse_web_job("");
    both.put("jobs/parse", json!({"JobHCL": WEB, "Canonicalize": true}));
    both.put("validate/job", json!({"Job": job}));
    both.put("job/web/plan", json!({"Job": job}));
    let source = json!({"Source": WEB, "Format": "hcl2", "VariableFlags": {"release": "1"}});
    both.put("jobs", json!({"Job": job, "Submission": source, "EnforceIndex": true, "JobModifyIndex": 0}));
    both.wait_for_rollout(0);
    both.bind_id("$alloc", "allocations", "JobVersion", 0);
    both.bind_id("$eval", "evaluations", "TriggeredBy", "job-register");
    both.bind_id("$deployment", "deployments", "JobVersion", 0);
    both.bind_id("$policy", "scaling/policies", "Type", "horizontal");
    both.wait("job/web/summary", "/Summary/app/Running", 1);

    both.get(&["jobs", "jobs?meta=true&prefix=w", "job/web", "job/web/summary", "job/web/versions"]);
    both.get(&["job/web/scale", "scaling/policies", "scaling/policy/$policy", "node/pool/default/jobs"]);
    both.get(&["allocations", "allocations?resources=true", "job/web/allocations", "allocation/$alloc"]);
    both.get(&["evaluation/$eval", "evaluation/$eval/allocations", "node/$node/allocations"]);
    both.get(&["deployments", "job/web/deployment", "deployment/$deployment", "deployment/allocations/$deployment"]);
    both.get(&["jobs?filter=Type%20==%20%22batch%22", "allocations?filter=TaskGroup%20==%20app"]);
    both.get(&["job/web/submission?version=0", "job/web/actions", "client/allocation/$alloc/checks"]);
    both.get(&["allocation/$alloc/checks", "evaluation/$eval?related=true", "job/web/versions?diffs=true"]);
    both.get(&["allocations?task_states=false", "job/web/deployments", "nodes?resources=true&os=true"]);
    both.put("job/web/evaluate", json!({"JobID": "web"}));
    both.put("client/allocation/$alloc/signal", json!({"signal": "SIGCONT"}));
}

fn services(both: &mut Both) {
    both.wait("service/web", "/0/ServiceName", "web");
    both.get(&["services", "service/web", "service/none", "service/web?filter=Tags%20contains%20back"]);
    both.get(&["service/web?choose=1%7Ckey", "job/web/services", "allocation/$alloc/services"]);
}

fn files(both: &mut Both) {
    let at = |route: &str, query: &str| format!("client/fs/{route}/$alloc?{query}");
    both.wait(&at("stat", "path=alloc/logs/serve.stdout.0"), "/Size", "release 1\n".len());
    for (route, query) in [
        ("ls", "path=serve/local"),
        ("stat", "path=serve/local/index"),
        ("cat", "path=serve/local/index"),
        ("readat", "path=serve/local/index&offset=1&limit=2"),
        ("logs", "task=serve&type=stdout"),
        ("logs", "task=serve&type=stdout&plain=true&origin=end&offset=2"),
    ] {
        both.get(&[&at(route, query)]);
    }
    for (case, route, query) in [
        ("Listing a missing directory", "ls", "path=none"),
        ("Reading a missing file", "cat", "path=none"),
        ("Listing a task's secrets", "ls", "path=serve/secrets"),
        ("A path that leaves the alloc", "ls", "path=../.."),
        ("The logs of an unknown task", "logs", "task=none&type=stdout"),
    ] {
        both.assert_refused(case, "GET", &at(route, query), Value::Null);
    }
    both.assert_refused(
        "Restarting an unknown task",
        "PUT",
        "client/allocation/$alloc/restart",
        json!({"TaskName": "none"}),
    );
}

fn variables(both: &mut Both) {
    let items = json!({"Items": {"user": "shop"}});
    for path in ["var/app/db?cas=0", "var/app/gone"] {
        both.put(path, items.clone());
    }
    both.assert_refused("Creating a variable again", "PUT", "var/app/db?cas=0", items.clone());
    both.assert_refused("An invalid path", "PUT", "var/a.b", items);
    both.assert_refused("A variable with no items", "PUT", "var/app/empty", json!({}));
    both.get(&["var/app/db", "vars", "vars?prefix=app/d", "vars?per_page=1"]);
    both.request("DELETE", "var/app/gone", Value::Null);
    both.assert_refused("A deleted variable", "GET", "var/app/gone", Value::Null);
}

fn searches(both: &mut Both) {
    for (text, context) in [("we", "jobs"), ("web", "all"), ("serv", "jobs"), ("app", "all")] {
        both.put("search", json!({"Prefix": text, "Context": context}));
        both.put("search/fuzzy", json!({"Text": text, "Context": context}));
    }
    both.assert_refused("An unknown context of a search", "PUT", "search", json!({"Prefix": "we", "Context": "none"}));
    both.assert_refused("A fuzzy search for one letter", "PUT", "search/fuzzy", json!({"Text": "w", "Context": "all"}));
}

fn refusals(both: &mut Both) {
    let job = both.parse_web_job("");
    let none = "00000000-0000-4000-8000-000000000000";
    let with = |field: &str, value: Value| {
        let mut job = job.clone();
        job[field] = value;
        json!({"Job": job})
    };
    for kind in ["job", "allocation", "evaluation", "deployment", "node", "namespace", "node/pool", "nothing"] {
        both.assert_refused(&format!("A missing {kind}"), "GET", &format!("{kind}/{none}"), Value::Null);
    }
    for (case, path) in [
        ("An `index` that is no number", "jobs?index=soon"),
        ("A filter that cannot be read", "jobs?filter=and"),
        ("An unknown region", "jobs?region=moon"),
        ("An id that is no UUID", "allocation/web"),
    ] {
        both.assert_refused(case, "GET", path, Value::Null);
    }
    let stale = json!({"Job": job, "EnforceIndex": true, "JobModifyIndex": 1});
    let scale = json!({"Count": 9, "Target": {"Group": "app"}});
    for (case, path, body) in [
        ("No job in the body", "jobs", json!({})),
        ("An invalid job", "jobs", with("Priority", 1_000.into())),
        ("A job that changes its type", "jobs", with("Type", "batch".into())),
        ("A job in an unknown namespace", "jobs", with("Namespace", "none".into())),
        (
            "A job that names another namespace than its request",
            "job/web/plan?namespace=default",
            with("Namespace", "none".into()),
        ),
        ("A job that is not at the enforced index", "jobs", stale),
        ("A job file that cannot be read", "jobs/parse", json!({"JobHCL": "job {"})),
        ("Reverting to an unknown version", "job/web/revert", json!({"JobID": "web", "JobVersion": 9})),
        ("A count out of bounds", "job/web/scale", scale),
        (
            "Promoting a deployment that has ended",
            "deployment/promote/$deployment",
            json!({"DeploymentID": "$deployment", "All": true}),
        ),
        ("An invalid name for a namespace", "namespace", json!({"Name": "a b"})),
    ] {
        both.assert_refused(case, "PUT", path, body);
    }
    both.assert_refused("Deleting the default namespace", "DELETE", "namespace/default", Value::Null);
    both.assert_refused("The wrong method", "DELETE", "jobs", Value::Null);
}

fn an_update(both: &mut Both) {
    let job = both.parse_web_job("release = 2\ncanary = 1");
    both.put("job/web/plan", json!({"Job": job}));
    both.request_part("PUT", "job/web/plan", json!({"job": job, "diff": true}), "/Diff/TaskGroups/0/Tasks");
    both.put("jobs", json!({"Job": job}));
    both.bind_id("$deployment", "deployments", "JobVersion", 1);
    both.wait("deployment/$deployment", "/TaskGroups/app/HealthyAllocs", 1);
    both.get(&["deployment/$deployment", "deployment/allocations/$deployment"]);
    for pause in [true, false] {
        both.put("deployment/pause/$deployment", json!({"DeploymentID": "$deployment", "Pause": pause}));
        both.request_part("GET", "deployment/$deployment", Value::Null, "/Status");
    }
    both.put("deployment/promote/$deployment", json!({"DeploymentID": "$deployment", "All": true}));
    both.wait_for_rollout(1);
    both.wait("allocation/$alloc", "/ClientStatus", "complete");
    both.get(&["deployment/$deployment", "allocation/$alloc"]);

    both.put("job/web/revert", json!({"JobID": "web", "JobVersion": 0}));
    both.wait_for_rollout(2);
    both.put("job/web/scale", json!({"Count": 2, "Target": {"Group": "app"}, "Message": "busy"}));
    both.wait_for_rollout(3);
    both.wait("job/web/summary", "/Summary/app/Running", 2);
    both.get(&["job/web", "job/web/scale", "job/web/summary", "job/web/versions"]);
}

fn batch_jobs(both: &mut Both) {
    for (id, script, status) in [("done", "true", "complete"), ("broken", "exit 3", "failed")] {
        both.put("jobs", json!({"Job": *Job::batch(id, script).no_restarts().no_reschedules()}));
        both.wait(&format!("job/{id}/allocations"), "/0/ClientStatus", status);
        both.wait(&format!("job/{id}"), "/Status", "dead");
        both.get(&[&format!("job/{id}"), &format!("job/{id}/summary"), &format!("job/{id}/allocations")]);
    }
    let huge = Job::batch("huge", "true").set_in_tasks("Resources", json!({"CPU": 10, "MemoryMB": 900_000}));
    both.put("job/huge/plan", json!({"Job": *huge}));
    both.put("jobs", json!({"Job": *huge}));
    both.bind_id("$eval", "job/huge/evaluations", "Status", "complete");
    both.bind_id("$blocked", "job/huge/evaluations", "Status", "blocked");
    both.get(&["evaluation/$eval", "evaluation/$blocked", "job/huge/summary", "jobs?per_page=2", "jobs?reverse=true"]);
    both.put("jobs", json!({"Job": *huge}));
    both.get(&["job/huge/versions"]);
    both.request("DELETE", "job/huge?purge=true", Value::Null);
    both.assert_refused("A purged job", "GET", "job/huge", Value::Null);
}

fn a_reschedule(both: &mut Both) {
    let delay = 5_000_000_000_u64;
    let policy = json!({"Attempts": 1, "Interval": 100 * delay, "Delay": delay, "DelayFunction": "constant"});
    let job = Job::batch("again", "exit 3").no_restarts().set_in_groups("ReschedulePolicy", policy);
    both.put("jobs", json!({"Job": *job}));
    both.bind_id("$failed", "job/again/allocations", "ClientStatus", "failed");
    both.put("job/again/evaluate", json!({"JobID": "again", "EvalOptions": {"ForceReschedule": true}}));
    both.wait("job/again/summary", "/Summary/group/Failed", 2);
    both.bind_id("$next", "job/again/allocations", "NextAllocation", "");
    both.get(&["allocation/$next"]);
    both.request("DELETE", "job/again?purge=true", Value::Null);
}

/// Compares parameterized and periodic jobs, which launch child jobs.
fn parents(both: &mut Both) {
    let parameters = json!({"Payload": "optional", "MetaRequired": ["size"]});
    let yearly = json!({"Enabled": true, "SpecType": "cron", "Spec": "0 0 29 2 *", "TimeZone": "Europe/Paris"});
    let render = Job::batch("render", "true").set("ParameterizedJob", parameters);
    let report = Job::batch("report", "true").set("Periodic", yearly);
    for job in [render, report] {
        both.put("jobs", json!({"Job": *job}));
    }
    both.assert_refused("A dispatch without its meta", "PUT", "job/render/dispatch", json!({}));
    both.assert_refused("Forcing a job that is not periodic", "PUT", "job/render/periodic/force", json!({}));
    both.put("job/render/dispatch", json!({"Meta": {"size": "4"}, "Payload": "dGVhcG90"}));
    both.put("job/report/periodic/force", json!({}));
    for parent in ["render", "report"] {
        both.wait(&format!("job/{parent}/summary"), "/Children/Dead", 1);
        both.get(&[&format!("job/{parent}"), &format!("job/{parent}/summary"), &format!("jobs?prefix={parent}")]);
    }
}

/// Nomad's server adds fields to a job. orch must run a job that was read back from Nomad.
fn a_job_from_nomad(both: &mut Both) {
    let [nomad, orch] = both.apis();
    let mut job = nomad.get("job/web");
    (job["ID"], job["Name"]) = ("moved".into(), "moved".into());
    orch.run(&job);
    orch.wait_for_allocs("moved", "running", 2);
    orch.purge("moved");
}

fn a_stop(both: &mut Both) {
    both.request("DELETE", "job/web", Value::Null);
    both.wait("job/web/summary", "/Summary/app/Running", 0);
    both.wait("job/web", "/Status", "dead");
    both.get(&["job/web", "job/web/summary"]);
}

fn a_drain(both: &mut Both) {
    both.put("node/$node/eligibility", json!({"NodeID": "$node", "Eligibility": "ineligible"}));
    both.get(&["nodes"]);
    both.put(
        "node/$node/drain",
        json!({"DrainSpec": {"Deadline": 60_000_000_000_u64}, "Meta": {"message": "new disk"}}),
    );
    both.wait("node/$node", "/LastDrain/Status", "complete");
    both.get(&["nodes"]);
    both.put("node/$node/drain", json!({"MarkEligible": true}));
    both.get(&["nodes"]);
}
