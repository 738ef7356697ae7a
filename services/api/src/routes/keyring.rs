//! Listing, rotating, removing and exporting the keys of the keyring.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::http::{HeaderValue, header};
use axum::response::Response;
use orch_model::audit::Act;
use orch_model::secret::KeyId;
use orch_nomad::keyring::{self as api, KeyChangeReply, KeyExport, KeyInfo};
use orch_state::Cluster;
use orch_state::cluster::KeyState;

use crate::error::{Error, Result};
use crate::http::{Id, Read, Write};
use crate::keyring::{KeyReport, rotation};
use crate::limits;
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    read.one(Watch::Nothing, |cluster| Ok(describe_keys(cluster, &read.api.held_keys()))).await
}

/// Lists the active key first, and then the others from newest to oldest.
fn describe_keys(cluster: &Cluster, held: &[KeyId]) -> Vec<KeyInfo> {
    let mut keys = BTreeMap::new();
    for key in cluster.keyring().kept() {
        let info = KeyInfo {
            id: key.id,
            state: match key.state {
                KeyState::Active => api::KeyState::Active,
                KeyState::Retired => api::KeyState::Retired,
                KeyState::Lost => api::KeyState::Lost,
                KeyState::Removed => api::KeyState::Removed,
            },
            modify_index: key.since.index,
            modify_time: key.since.time.as_nanos(),
            held: held.contains(&key.id),
            secrets: 0,
            unreadable: Vec::new(),
        };
        keys.insert(key.id, info);
    }
    for secret in cluster.secrets() {
        let Some(key) = keys.get_mut(&secret.sealed.key()) else { continue };
        key.secrets += 1;
        if !key.held && key.unreadable.len() < limits::UNREADABLE_SECRETS {
            key.unreadable.push(secret.owner.to_string());
        }
    }
    let mut keys: Vec<_> = keys.into_values().collect();
    keys.sort_by_key(|key| (key.state != api::KeyState::Active, Reverse(key.modify_index)));
    keys
}

pub async fn rotate(write: Write) -> Result<Response> {
    let rotation::Rotation { key, reports } =
        rotation::rotate(&write, write.params.flag_with_optional_value("force")?).await?;
    let problem_of = |report: &KeyReport| {
        if !report.holds.contains(&key) {
            return Some("it has not learned the key; its health says what to do".to_owned());
        }
        report.unsaved.as_ref().map(|problem| format!("it cannot store the key: {problem}"))
    };
    write.respond(&KeyChangeReply { key, warnings: warnings(&reports, problem_of) })
}

pub async fn remove(write: Write, Id(id): Id<String>) -> Result<Response> {
    let invalid = |_| Error::Invalid { name: "the key's ID", expected: "16 hexadecimal digits, as the list shows it" };
    let key = KeyId::try_from(id).map_err(invalid)?;
    let problem_of = |report: &KeyReport| match (&report.unsaved, &report.outdated_file) {
        (Some(problem), _) => Some(format!("it cannot erase the key: {problem}")),
        (None, Some(file)) => Some(format!(
            "its --key-file {} still holds a removed key, which orch no longer uses; destroy that file, once a new \
             backup's .key file has taken its place",
            file.display()
        )),
        (None, None) => None,
    };
    let reports = rotation::remove(&write, key).await?;
    write.respond(&KeyChangeReply { key, warnings: warnings(&reports, problem_of) })
}

fn warnings(reports: &[KeyReport], problem_of: impl Fn(&KeyReport) -> Option<String>) -> Vec<String> {
    let to_warning = |report: &KeyReport| Some(format!("api service {}: {}", report.service, problem_of(report)?));
    reports.iter().filter_map(to_warning).collect()
}

pub async fn export(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    // A replica that has halted on a rewound log cannot catch up, and the backup of that log still needs its keys.
    let is_halted = read.api.replica.halt().is_some();
    if !is_halted {
        // This catches up even if the request has the `stale` parameter, because a revoked token must never get the
        // keys.
        read.api.catch_up().await.map_err(Error::NotCurrent)?;
    }
    read.record(Act::KeysExported).await?;
    let (key_file, missing) = read.api.exported_keys().await;
    let export = KeyExport { key_file, missing };
    let mut response =
        if is_halted { read.respond(&export)? } else { read.one(Watch::Nothing, |_| Ok(export)).await? };
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
