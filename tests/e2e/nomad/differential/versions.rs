//! How versions of a job are read back, tagged and compared, and what a new version preserves.

use serde_json::{Value, json};

use super::both::Both;

const BLOCKS: &str = include_str!("../blocks.nomad.hcl");

pub fn tags(both: &mut Both) {
    let path = "job/web/versions/golden/tag";
    both.put(path, json!({"version": 2, "description": "Known to work"}));
    both.assert_refused("A tag that another version has", "PUT", path, json!({"Version": 3}));
    both.assert_refused("Tagging an unknown version", "PUT", "job/web/versions/other/tag", json!({"Version": 9}));
    both.request_part("GET", "job/web/versions", Value::Null, "/Versions/1/VersionTag");
    for query in ["diff_tag=golden", "diff_version=2"] {
        both.request_part("GET", &format!("job/web/versions?diffs=true&{query}"), Value::Null, "/Diffs/0");
    }
    both.request("DELETE", path, Value::Null);
    both.assert_refused("Removing an unknown tag", "DELETE", path, Value::Null);
    both.assert_refused(
        "A diff against an unknown tag",
        "GET",
        "job/web/versions?diffs=true&diff_tag=golden",
        Value::Null,
    );
    both.put("job/web/stable", json!({"jobid": "web", "jobversion": 1, "stable": true}));
}

pub fn every_block(both: &mut Both) {
    let mut job = both.put("jobs/parse", json!({"jobhcl": BLOCKS}));
    both.put("jobs", json!({"Job": job}));
    both.wait("job/blocks/evaluations", "/0/Status", "complete");
    both.get(&["job/blocks/actions", "job/blocks/scale"]);
    both.request_part("GET", "job/blocks", Value::Null, "/TaskGroups");
    for part in ["/UI", "/Affinities", "/Spreads"] {
        both.request_part("GET", "job/blocks", Value::Null, part);
    }

    // A job that orch returns, whether parsed or stored, is unchanged when it is submitted again.
    let orch = both.apis()[1];
    let canonical = orch.put("jobs/parse", &json!({"JobHCL": BLOCKS, "Canonicalize": true}));
    assert_eq!(orch.run(&canonical)["JobModifyIndex"], orch.get("job/blocks")["CreateIndex"]);
    assert_eq!(orch.run(&orch.get("job/blocks"))["JobModifyIndex"], orch.get("job/blocks")["CreateIndex"]);

    job["TaskGroups"][0]["Count"] = 3.into();
    job["TaskGroups"][0]["Tasks"][0]["Name"] = "renamed".into();
    for task in job["TaskGroups"][0]["Tasks"].as_array_mut().unwrap() {
        task["Resources"] = json!({"CPU": 70, "MemoryMB": 80});
    }
    both.put("jobs", json!({"JOB": job, "preserveCounts": true, "preserveResources": true}));
    let group = both.request_part("GET", "job/blocks", Value::Null, "/TaskGroups")[0].take();
    let kept = [&group["Count"], &group["Tasks"][0]["Resources"]["CPU"], &group["Tasks"][1]["Resources"]["CPU"]];
    assert_eq!(kept, [0, 70, 100]);
    both.request("DELETE", "job/blocks?purge=true", Value::Null);
}
