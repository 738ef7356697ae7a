//! Changes each field of the job model in turn, and checks that no change is silently ignored.

mod effects;
mod probes;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use orch_jobspec::json::{from_model, to_model};
use orch_model::alloc::{Placement, Resources};
use orch_model::id::{RecordId, RegistrationId};
use orch_model::job::{JobSpec, JobVersion};
use orch_model::live::{DryRun, GroupChanges};
use orch_model::node::NodeInfo;
use orch_model::record::Role;
use orch_model::{
    AllocId, Entry, Epoch, EvalId, Event, FormatLevel, Incarnation, Index, JobKey, NodeId, Record, Subject, Timestamp,
    Version,
};
use orch_state::Projection;
use orch_tests::cluster::Cluster;
use serde_json::{Value, json};

use self::effects::{EFFECTS, Effect};

const SECOND: u64 = 1_000_000_000;
/// The files and structs of the model that hold no field of a stored job.
const NOT_PART_OF_A_JOB: [&str; 8] = [
    "credential.rs",
    "declaration.rs",
    "artifact_source.rs",
    "tag.rs",
    "version_range.rs",
    "JobVersion",
    "ScalingNote",
    "$name",
];

#[test]
fn a_change_to_any_field_reaches_the_task_or_is_refused() {
    let declared = EFFECTS.iter().flat_map(|&(owner, at, effects)| {
        effects.iter().flat_map(move |&(effect, fields)| fields.split(' ').map(move |field| (owner, at, field, effect)))
    });
    let named: BTreeSet<_> = declared.clone().map(|(owner, _, field, _)| format!("{owner}.{field}")).collect();
    let undeclared: Vec<_> = fields_of_the_model().symmetric_difference(&named).cloned().collect();
    assert!(undeclared.is_empty(), "say in effects.rs what a change to each of these does: {undeclared:?}");

    let stored = full_job();
    let before = definition(&stored, 0).unwrap();
    let mut probes = Vec::new();
    let running = running(&before);
    for (owner, at, field, effect) in declared {
        let name = format!("{owner}.{field}");
        let after = changed(&stored, at, field).unwrap_or_else(|| panic!("the test cannot change {name}"));
        let GroupChanges { updated, outdated, stopped, .. } = forecast(&running, &after);
        match effect {
            Effect::ReplacesAllocs => {
                assert_eq!((outdated + stopped, updated), (1, 0), "{name} must replace the alloc")
            }
            Effect::ReadByScheduler => assert_eq!(outdated + stopped + updated, 1, "{name} must move the alloc on"),
            Effect::ReadByApi => {
                let shown = |job: &JobVersion| from_model(&JobVersion { version: before.version, ..job.clone() });
                assert_ne!(shown(&after), shown(&before), "{name} must be shown");
            }
            Effect::InPlace(probe) if !probes.iter().any(|&known| std::ptr::fn_addr_eq(known, probe)) => {
                probes.push(probe)
            }
            Effect::InPlace(_) | Effect::Nested | Effect::SetByOrch => {}
        }
    }
    let mut cluster = Cluster::with_nodes(1);
    for probe in probes {
        probe(&mut cluster);
    }
}

/// Returns every field of the job model as `STRUCT.FIELD`, by reading the model's source.
fn fields_of_the_model() -> BTreeSet<String> {
    let mut fields = BTreeSet::new();
    let model = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../events/model/src");
    let files = ["job", "job/driver"].into_iter().flat_map(|directory| fs::read_dir(model.join(directory)).unwrap());
    let files = files.map(Result::unwrap).filter(|file| file.path().is_file());
    for file in files.filter(|file| NOT_PART_OF_A_JOB.iter().all(|other| file.file_name() != *other)) {
        let source = fs::read_to_string(file.path()).unwrap();
        let mut owner = None;
        for line in source.lines().map(|line| line.trim().trim_start_matches("pub ")) {
            if let Some(name) = line.strip_prefix("struct ").and_then(|rest| rest.strip_suffix(" {")) {
                owner = Some(name).filter(|name| !NOT_PART_OF_A_JOB.contains(name));
            } else if line == "}" {
                owner = None;
            } else if let Some((owner, (field, _))) =
                owner.zip(line.split_once(": ")).filter(|_| !line.starts_with(['/', '#']))
            {
                fields.insert(format!("{owner}.{}", field.trim_start_matches("r#")));
            }
        }
    }
    fields
}

/// Returns a job in its stored form that contains every struct of the model.
fn full_job() -> Value {
    let check = json!({
        "Type": "http", "Protocol": "https", "Path": "/", "Interval": SECOND, "Timeout": SECOND,
        "SuccessBeforePassing": 2, "CheckRestart": {"Limit": 1},
    });
    let template = json!({
        "EmbeddedTmpl": "x", "DestPath": "local/x", "ChangeMode": "script", "ChangeScript": {"Command": "x"},
        "Wait": {"Min": SECOND, "Max": 2 * SECOND},
    });
    let task = |name: &str, driver: &str| json!({"Name": name, "Driver": driver, "Config": {"command": "x"}});
    let java = json!({"Name": "jvm", "Driver": "java", "Config": {"class": "x", "cap_drop": ["chown"]}});
    let job = json!({
        "ID": "all", "UI": {"Description": "x"},
        "Constraints": [{"LTarget": "${node.class}", "Operand": "!=", "RTarget": "x"}],
        "Affinities": [{"LTarget": "${node.class}", "RTarget": "x"}], "Spreads": [{"Attribute": "${node.class}"}],
        "TaskGroups": [{
            "Name": "group", "Scaling": {"Max": 4}, "Disconnect": {"LostAfter": SECOND},
            "Networks": [{"DNS": {"Servers": ["192.0.2.1"]}, "DynamicPorts": [{"Label": "http"}]}],
            "ReschedulePolicy": {"Unlimited": false, "Attempts": 1, "Interval": 3_600 * SECOND},
            "Volumes": {"data": {"Type": "host", "Source": "data"}},
            "Services": [{"Name": "web", "PortLabel": "http", "Weights": {"Passing": 2}, "Checks": [check]}],
            "Tasks": [{
                "Name": "main", "Driver": "docker", "Config": {"image": "x"}, "Templates": [template],
                "VolumeMounts": [{"Volume": "data", "Destination": "/data"}],
                "Actions": [{"Name": "x", "Command": "x"}],
                "Artifacts": [{"GetterSource": "http://127.0.0.1/x"}],
            }, task("raw", "raw_exec"), task("isolated", "exec"), java],
        }],
    });
    let mut stored = json!(to_model(&job).unwrap().spec);
    stored["origin"] = json!({"parent": "x", "dispatch": {"payload": "AP8="}});
    stored["dependencies"] = json!([{"job": "x", "condition": "healthy"}]);
    stored["periodic"] =
        json!({"crons": ["@daily"], "time_zone": "UTC", "singular": true, "prohibit_overlap": true, "enabled": true});
    stored["parameterized"] = json!({"payload": "required", "meta_required": [], "meta_optional": []});
    let tasks = &mut stored["groups"][0]["tasks"];
    tasks[1]["lifecycle"] = json!({"hook": "prestart", "sidecar": true});
    let mount = json!({"bind_options": {}, "tmpfs_options": {}, "volume_options": {"driver_config": {}}});
    tasks[0]["driver"]["docker"] =
        json!({"auth": {}, "healthchecks": {}, "logging": {}, "devices": [{}], "mount": [mount]});
    stored
}

/// Parses the stored form of a job's spec into that version of the job.
fn definition(stored: &Value, version: u64) -> Result<JobVersion, serde_json::Error> {
    let job = JobKey::in_default_namespace("all");
    let incarnation = Incarnation::from_u128(1);
    Ok(JobVersion {
        job,
        incarnation,
        version: Version(version),
        spec: serde_json::from_value::<JobSpec>(stored.clone())?,
    })
}

/// Returns the job's next version, in which only this field differs. It tries candidate values until one is valid and
/// different.
fn changed(stored: &Value, at: &str, field: &str) -> Option<JobVersion> {
    let with = |value: Value| {
        let mut stored = stored.clone();
        stored.pointer_mut(at).unwrap_or_else(|| panic!("the job has nothing at {at}"))[field] = value;
        definition(&stored, 1)
    };
    // For an enum, the error for an unknown variant lists the valid ones.
    let error_message = with(json!("?")).err().map(|error| error.to_string()).unwrap_or_default();
    let variants = error_message.split('`').map(Value::from);
    let common_values = json!([
        true, 2, "x", ["x"], {"x": "x"}, {"x": ["x"]}, {"secs": 1, "nanos": 0}, [["x", 1]], [["x", "x"]], "AAAA",
        {"clear": "x"}, null
    ]);
    let similar_values =
        ["/constraints", "/affinities", "/spreads", "/groups/0/services", "/groups/0/tasks/1/lifecycle"];
    let similar_values = similar_values.into_iter().filter_map(|at| stored.pointer(at).cloned());
    let present = stored.pointer(&format!("{at}/{field}")).map(mutations).unwrap_or_default();
    // The first candidate suits a scaling policy, which is stored as JSON inside a string.
    let candidates = [json!(r#"{"x":1}"#)]
        .into_iter()
        .chain(present)
        .chain(variants)
        .chain(common_values.as_array()?.clone())
        .chain(similar_values);
    let before = definition(stored, 1).ok()?;
    candidates.filter_map(|value| with(value).ok()).find(|after| *after != before)
}

/// Returns the values that differ from this one in one place.
fn mutations(value: &Value) -> Vec<Value> {
    let replacing = |(place, part): (String, &Value)| {
        let with = |part| {
            let mut whole = value.clone();
            whole.pointer_mut(&format!("/{place}")).map(|old| *old = part).map(|()| whole)
        };
        mutations(part).into_iter().filter_map(with).collect::<Vec<_>>()
    };
    match value {
        Value::Null => Vec::new(),
        Value::Bool(flag) => vec![json!(!flag)],
        Value::Number(number) => vec![json!(number.as_i64().unwrap_or(0) + 1)],
        Value::String(text) => vec![json!(format!("{text}x"))],
        Value::Array(items) => {
            let parts = items.iter().enumerate().map(|(at, item)| (at.to_string(), item));
            parts.flat_map(replacing).chain([json!([])]).collect()
        }
        Value::Object(parts) => {
            let is_set =
                [json!({"disable": true}), json!({"propagation": "x"}), json!({"size": 1}), json!({"name": "x"})];
            parts.iter().map(|(key, part)| (key.clone(), part)).flat_map(replacing).chain(is_set).collect()
        }
    }
}

/// Returns a cluster state with one node that suits the job, and one alloc of the job on it.
fn running(job: &JobVersion) -> orch_state::Cluster {
    let node = NodeId::from_u128(1);
    let registration = RegistrationId::from_u128(1);
    let group = &job.spec.groups[0];
    let mut info = NodeInfo {
        name: "n1".into(),
        datacenter: "dc1".into(),
        pool: "default".into(),
        class: "large".into(),
        address: [127, 0, 0, 1].into(),
        capacity: Resources { cpu_mhz: 1 << 20, memory_mb: 1 << 20, disk_mb: 1 << 20 },
        cores: Vec::new(),
        dynamic_ports: 20_000..=20_010,
        drivers: group.tasks.iter().map(|task| task.driver.name().into()).collect(),
        attributes: [(NodeInfo::LEVEL.into(), FormatLevel::NEWEST.to_string())].into_iter().collect(),
        meta: Default::default(),
    };
    info.offer_volume("data", false);
    for privilege in group.tasks.iter().flat_map(|task| task.privileges()) {
        info.allow(&privilege);
    }
    let placement = Placement {
        alloc: AllocId::from_u128(1),
        job: job.job.clone(),
        incarnation: job.incarnation,
        version: job.version,
        group: group.name.clone(),
        ordinal: 0,
        node,
        eval: EvalId::from_u128(1),
        resources: group.resources(),
        ports: Vec::new(),
        cores: Vec::new(),
        canary: false,
        replaces: None,
        disk: None,
    };
    let registered =
        Event::NodeRegistered { node, registration, info: Arc::new(info), inventory: Vec::new(), rewound: false };
    let events = [
        (Subject::Intent, Event::JobRegistered { definition: Arc::new(job.clone()), created: None }),
        (Subject::Report(node), registered),
        (Subject::Assign(node), Event::NodeSynced { node, registration, pages: 0, as_of: Index(2) }),
        (Subject::Assign(node), Event::AllocPlaced(placement)),
    ];
    let mut cluster = orch_state::Cluster::default();
    for (index, (subject, event)) in (1..).zip(events) {
        let id = RecordId::from_u128(index.into());
        let epoch = Epoch::from_u128(1);
        let actor = Role::User.named("test");
        let record =
            Record { id, epoch, time: Timestamp::default(), actor, sender: None, cause: None, events: vec![event] };
        cluster.apply(&Entry::new(Index(index), subject, record));
    }
    assert_eq!(
        forecast(&cluster, &JobVersion { version: Version(1), ..job.clone() }).updated,
        1,
        "the node suits the job"
    );
    cluster
}

/// Returns what the scheduler would do with the alloc if `job` were submitted.
fn forecast(cluster: &orch_state::Cluster, job: &JobVersion) -> GroupChanges {
    let request = DryRun { definition: Arc::new(job.clone()), stop: false, as_of: Index::ZERO };
    let config = orch_scheduler_core::Config::named("test");
    orch_scheduler_core::dry_run(&config, cluster, request, Timestamp::default()).groups["group"]
}
