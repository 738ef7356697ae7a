//! What `nomad` and `orchctl` preserve across a job's versions: counts, resources and tags.

use orch_harness::until;
use orch_tests::cluster::{Job, Output};
use serde_json::json;

use super::WEB;
use super::command::{Shell, dev};

#[test]
fn a_job_keeps_its_counts_and_its_resources_when_asked() {
    let cluster = dev();
    let shell = Shell::at(&cluster);
    let api = cluster.api();
    let file = cluster.dir().join("web.hcl");
    let state = || {
        let job = api.get("job/web");
        let group = &job["TaskGroups"][0];
        let task = &job["TaskGroups"][0]["Tasks"][0];
        json!([group["Count"], task["Resources"]["MemoryMB"], task["Env"]["RELEASE"]])
    };
    shell.assert_prints("job run web.hcl", &["successful"]);
    shell.assert_prints("job scale -detach web 3", &[]);
    shell.write("web.hcl", &WEB.replace("memory = 64", "memory = 80"));
    shell.assert_prints("job run -detach -preserve-counts -preserve-resources -var=release=2 web.hcl", &[]);
    assert_eq!(state(), json!([3, 64, "2"]));

    let orchctl = |line: &str| Output::of(api.orchctl_command().args(line.split(' ')).arg(&file));
    let plan = orchctl("job plan -preserve-counts").stdout;
    assert!(plan.contains("MemoryMB") && !plan.contains("Count"), "{plan}");
    orchctl("job run -detach -preserve-counts").ok();
    assert_eq!(state(), json!([3, 80, "1"]));
    shell.write("web.hcl", WEB);
    orchctl("job run -detach -preserve-resources").ok();
    assert_eq!(state(), json!([1, 80, "1"]));
}

#[test]
fn versions_are_tagged_compared_kept_and_reverted_to() {
    let cluster = dev();
    let shell = Shell::at(&cluster);
    let api = cluster.api();
    let orchctl = |line: &str| api.orchctl(&line.split(' ').collect::<Vec<_>>());
    let release =
        |number: u8| api.run(&Job::batch("web", "true").count(0).set("Meta", json!({"n": number.to_string()})));
    release(0);
    shell.assert_exits(1, "job tag unset -name golden web", &["tag \"golden\" not found"]);
    shell.assert_prints("job tag apply -name golden -description works web", &["version 0 tagged"]);
    for number in 1..10 {
        release(number);
    }
    orchctl("job tag apply -name silver -version 1 web").ok();
    api.stop("web");
    api.wait_for("job/web/evaluations", |evals| {
        evals.as_array().unwrap().iter().all(|eval| eval["Status"] == "complete")
    });
    api.collect_garbage();
    assert_eq!(api.get("job/web/versions")["Versions"].as_array().unwrap().len(), 6 + 2);

    shell.assert_prints("job history web", &["Tag Name = golden", "Tag Description = works"]);
    shell.assert_prints("job history -p -diff-tag golden web", &[r#"Meta[n]: "0" => "9""#]);
    shell.assert_prints("job history -p -diff-version 1 web", &[r#"Meta[n]: "1" => "0""#]);
    let history = orchctl("job history -diff-tag silver web").ok();
    assert!(history.contains("golden") && history.contains(r#""1" => "9""#), "{history}");
    shell.assert_prints("job revert -detach web golden", &[]);
    assert_eq!(api.get("job/web")["Meta"]["n"], "0");
    orchctl("job revert -detach web silver").ok();
    assert_eq!(api.get("job/web")["Meta"]["n"], "1");

    shell.assert_prints("job tag unset -name golden web", &["removed"]);
    orchctl("job tag unset -name silver web").ok();
    api.stop("web");
    until("the job to be collected", || {
        api.collect_garbage();
        api.list("jobs").is_empty().then_some(())
    });
}
