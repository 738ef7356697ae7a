//! Clients that find, filter and read back jobs.

use std::fs;
use std::process::Command;

use orch_tests::cluster::{Cluster, FOREVER, Job, Output};

use super::run;

#[test]
fn python_nomad_registers_watches_and_stops_a_job() {
    let cluster = Cluster::with_nodes(1);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/e2e/live/python_client.py");
    // With an empty environment, the client uses no proxy and no other cluster.
    let printed =
        Output::of(Command::new(orch_harness::python_nomad()).env_clear().args([script, cluster.api().url()]));
    assert_eq!(printed.ok(), "all is well\n");
    assert_eq!(cluster.tasks("snake"), []);
}

#[test]
fn both_command_lines_filter_search_and_give_a_jobs_file_back() {
    let cluster = Cluster::with_nodes(1);
    let api = cluster.api();
    let file = cluster.dir().join("job.hcl");
    let nomad = |args: &[&str]| api.nomad(args).ok();
    let alloc = run(&api, &Job::service("other", FOREVER));
    let source = "# kept as it is\nvariable \"team\" { default = \"none\" }\n\
        job \"web\" {\n  meta {\n    team = var.team\n  }\n  \
                  group \"g\" {\n    count = 0\n    task \"t\" {\n      driver = \"raw_exec\"\n      \
                  config {\n        command = \"true\"\n      }\n    }\n  }\n}\n";
    fs::write(&file, source).unwrap();
    nomad(&["job", "run", "-detach", "-var=team=red", file.to_str().unwrap()]);
    let kept = api.orchctl(&["job", "inspect", "--hcl", "web"]);
    assert_eq!((&*kept.stdout, &*kept.stderr), (source, "--var team=\"red\"\n"));
    api.orchctl(&["job", "run", "--detach", "--var=team=blue", file.to_str().unwrap()]).ok();
    nomad(&["job", "stop", "-detach", "web"]);
    assert_eq!(nomad(&["job", "inspect", "-hcl", "web"]).trim(), source.trim());
    nomad(&["job", "start", "-detach", "web"]);
    assert_eq!(api.get("job/web/submission?version=3")["VariableFlags"]["team"], "blue");

    let listed = api.orchctl(&["job", "status", "--filter", "Meta.team == blue"]).ok();
    assert!(listed.contains("web") && !listed.contains("other"), "{listed}");
    let listed = nomad(&["eval", "list", "-filter", "JobID == other"]);
    assert!(listed.contains("other") && !listed.contains("web"), "{listed}");
    assert!(api.orchctl(&["job", "status", "--per-page=1"]).stderr.contains("--page-token default.web"));
    assert!(api.orchctl(&["eval", "list", "--per-page=1"]).ok().contains("web"));
    assert!(api.orchctl(&["alloc", "list", "--filter", "JobID == other"]).ok().contains(&alloc[..8]));
    assert!(api.orchctl(&["events", "tail", "--no-follow", "--node=n1"]).ok().contains(&alloc));
    assert!(nomad(&["status", &alloc[..8]]).contains("other.group[0]"));
    assert!(api.orchctl(&["search", &alloc[..5]]).ok().contains(&alloc));
    assert!(api.orchctl(&["search", "--fuzzy", "RU"]).ok().contains("default > web > g > t"));
}
