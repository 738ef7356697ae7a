//! The scheduler's settings. Of Nomad's, preemption and the algorithm can be changed.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_api_core::{Command, Operation};
use orch_model::Index;
use orch_model::eval::{Algorithm, SchedulerSettings};
use orch_model::job::JobKind;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::http::any_case::respell;
use crate::http::{Json, Read, Write};
use crate::wakeups::Watch;

const PREEMPTION: [(&str, JobKind); 4] = [
    ("ServiceSchedulerEnabled", JobKind::Service),
    ("BatchSchedulerEnabled", JobKind::Batch),
    ("SystemSchedulerEnabled", JobKind::System),
    ("SysBatchSchedulerEnabled", JobKind::Sysbatch),
];

/// The settings that cannot be changed, each with its value and what any other would ask for.
fn fixed() -> [(&'static str, Value, &'static str); 3] {
    [
        ("MemoryOversubscriptionEnabled", true.into(), "MemoryOversubscriptionEnabled = false"),
        ("RejectJobRegistration", false.into(), "RejectJobRegistration"),
        ("PauseEvalBroker", false.into(), "PauseEvalBroker"),
    ]
}

pub async fn read(read: Read) -> Result<Response> {
    read.one(Watch::Settings, |cluster| {
        let (SchedulerSettings { preempting, algorithm }, index) =
            (cluster.scheduler_settings(), cluster.scheduler_configured());
        let preemption = BTreeMap::from(PREEMPTION.map(|(name, kind)| (name, preempting.contains(&kind))));
        let mut config = json!({"SchedulerAlgorithm": algorithm, "PreemptionConfig": preemption, "CreateIndex": 0, "ModifyIndex": index});
        fixed().into_iter().for_each(|(name, value, _)| config[name] = value);
        Ok(json!({"SchedulerConfig": config, "Index": index, "KnownLeader": true, "LastContact": 0, "NextToken": ""}))
    })
    .await
}

/// As in Nomad the body replaces the settings, so a kind of job that it leaves out does not preempt.
pub async fn set(write: Write, Json(mut body): Json<Map<String, Value>>) -> Result<Response> {
    let check_index = write.params.number("cas")?.map(Index);
    respell(&mut body, ["SchedulerAlgorithm", "PreemptionConfig", "CreateIndex", "ModifyIndex"]);
    respell(&mut body, fixed().map(|(name, ..)| name));
    if let Some(Value::Object(preemption)) = body.get_mut("PreemptionConfig") {
        respell(preemption, PREEMPTION.map(|(name, _)| name));
    }
    body.retain(|name, value| {
        !value.is_null() && value != "" && !matches!(name.as_str(), "CreateIndex" | "ModifyIndex")
    });
    for (name, value, asked) in fixed() {
        if body.remove(name).is_some_and(|given| given != value) {
            return Err(Error::Unsupported(asked));
        }
    }
    let algorithm = body.remove("SchedulerAlgorithm").map_or(Ok(Algorithm::Binpack), serde_json::from_value);
    let algorithm =
        algorithm.map_err(|_| Error::Invalid { name: "SchedulerAlgorithm", expected: "binpack or spread" })?;
    let given = body.remove("PreemptionConfig").unwrap_or_else(|| json!({}));
    let given = serde_json::from_value::<BTreeMap<String, bool>>(given).ok();
    let is_known = |name: &String| PREEMPTION.iter().any(|(known, _)| known == name);
    let Some(given) = given.filter(|given| body.is_empty() && given.keys().all(is_known)) else {
        let expected = r#"such as {"PreemptionConfig": {"SystemSchedulerEnabled": true}}, with no unknown key"#;
        return Err(Error::Invalid { name: "the body", expected });
    };
    let enabled = PREEMPTION.into_iter().filter(|&(name, _)| given.get(name) == Some(&true));
    let settings = SchedulerSettings { preempting: enabled.map(|(_, kind)| kind).collect(), algorithm };
    let configure = Operation::ConfigureScheduler { settings, check_index };
    write.submit(Command::Operate(configure), |reply| json!({"Updated": true, "Index": reply.index})).await
}
