//! The scheduler's configuration. Of Nomad's settings, only preemption and the algorithm can be changed.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_api_core::{Command, Operation};
use orch_model::Index;
use orch_model::eval::{Algorithm, SchedulerSettings};
use orch_model::job::JobKind;
use orch_nomad::QueryMeta;
use orch_nomad::operator::{PreemptionConfig, SchedulerConfig, SchedulerConfigReply, SchedulerUpdateReply};
use serde_json::{Map, Value};

use crate::error::{Error, Result};
use crate::http::any_case::normalize_key_case;
use crate::http::{Json, Read, Write};
use crate::wakeups::Watch;

const PREEMPTION_KEYS: [(&str, JobKind); 4] = [
    ("ServiceSchedulerEnabled", JobKind::Service),
    ("BatchSchedulerEnabled", JobKind::Batch),
    ("SystemSchedulerEnabled", JobKind::System),
    ("SysBatchSchedulerEnabled", JobKind::Sysbatch),
];

/// The settings that cannot be changed: each one's key, its fixed value, and the text that names it in the error.
const FIXED_SETTINGS: [(&str, bool, &str); 3] = [
    ("MemoryOversubscriptionEnabled", true, "MemoryOversubscriptionEnabled = false"),
    ("RejectJobRegistration", false, "RejectJobRegistration"),
    ("PauseEvalBroker", false, "PauseEvalBroker"),
];

pub async fn read(read: Read) -> Result<Response> {
    read.one(Watch::Settings, |cluster| {
        let settings = cluster.scheduler_settings();
        let modify_index = cluster.scheduler_settings_index();
        let preempts = |kind| settings.preempting.contains(&kind);
        let scheduler_config = SchedulerConfig {
            create_index: Index::ZERO,
            memory_oversubscription_enabled: true,
            modify_index,
            pause_eval_broker: false,
            preemption_config: PreemptionConfig {
                batch: preempts(JobKind::Batch),
                service: preempts(JobKind::Service),
                sysbatch: preempts(JobKind::Sysbatch),
                system: preempts(JobKind::System),
            },
            reject_job_registration: false,
            scheduler_algorithm: settings.algorithm,
        };
        Ok(SchedulerConfigReply { meta: QueryMeta::of_read(modify_index), scheduler_config })
    })
    .await
}

/// As in Nomad the body replaces the settings, so a type of job that it leaves out does not preempt.
pub async fn set(write: Write, Json(body): Json<Map<String, Value>>) -> Result<Response> {
    let check_index = write.params.number("cas")?.map(Index);
    let command = Command::Operate(Operation::ConfigureScheduler { settings: parse_settings(body)?, check_index });
    write.submit(command, |reply| SchedulerUpdateReply { index: reply.index, updated: true }).await
}

/// The body is read by hand because, unlike other bodies, it must not have unknown keys: a misspelt key would silently
/// turn preemption off.
fn parse_settings(mut body: Map<String, Value>) -> Result<SchedulerSettings> {
    normalize_key_case(&mut body, ["SchedulerAlgorithm", "PreemptionConfig", "CreateIndex", "ModifyIndex"]);
    normalize_key_case(&mut body, FIXED_SETTINGS.map(|(key, ..)| key));
    body.retain(|key, value| !value.is_null() && value != "" && !matches!(key.as_str(), "CreateIndex" | "ModifyIndex"));
    for (key, value, feature) in FIXED_SETTINGS {
        if body.remove(key).is_some_and(|given| given != value) {
            return Err(Error::Unsupported(feature));
        }
    }
    let algorithm = body.remove("SchedulerAlgorithm").map_or(Ok(Algorithm::Binpack), serde_json::from_value);
    let algorithm =
        algorithm.map_err(|_| Error::Invalid { name: "SchedulerAlgorithm", expected: "binpack or spread" })?;

    let malformed = || Error::Invalid {
        name: "the body",
        expected: r#"such as {"PreemptionConfig": {"SystemSchedulerEnabled": true}}, with no unknown key"#,
    };
    let mut preemption = body.remove("PreemptionConfig").unwrap_or_else(|| Map::new().into());
    normalize_key_case(preemption.as_object_mut().ok_or_else(malformed)?, PREEMPTION_KEYS.map(|(key, _)| key));
    let mut preemption: BTreeMap<String, bool> = serde_json::from_value(preemption).map_err(|_| malformed())?;
    let enabled = PREEMPTION_KEYS.into_iter().filter(|&(key, _)| preemption.remove(key) == Some(true));
    let preempting = enabled.map(|(_, kind)| kind).collect();
    if !body.is_empty() || !preemption.is_empty() {
        return Err(malformed());
    }
    Ok(SchedulerSettings { preempting, algorithm })
}
