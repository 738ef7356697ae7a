//! The keyring: listing, rotating, removing and exporting its keys.

use std::collections::BTreeMap;

use axum::http::{HeaderValue, header};
use axum::response::Response;
use orch_model::Index;
use orch_model::secret::KeyId;
use orch_state::Cluster;
use orch_state::cluster::KeyState;
use serde::Serialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::http::{Id, Read, Write};
use crate::keyring::{Report, rotation};
use crate::limits;
use crate::wakeups::Watch;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct KeyView {
    #[serde(rename = "KeyID")]
    id: KeyId,
    state: KeyState,
    modify_index: Index,
    modify_time: i64,
    /// Whether the api service that answers holds it.
    held: bool,
    /// How many live secrets it seals.
    secrets: usize,
    /// The first of those, if the key is not held.
    unreadable: Vec<String>,
}

/// The active key comes first, and then the others from the newest.
fn views(cluster: &Cluster, held: &[KeyId]) -> Vec<KeyView> {
    let mut views = BTreeMap::new();
    for key in cluster.keyring().kept() {
        let (modify_index, modify_time) = (key.since.index, key.since.time.as_nanos());
        let (id, state, held) = (key.id, key.state, held.contains(&key.id));
        views.insert(id, KeyView { id, state, modify_index, modify_time, held, secrets: 0, unreadable: Vec::new() });
    }
    for secret in cluster.secrets() {
        let Some(view) = views.get_mut(&secret.sealed.key()) else { continue };
        view.secrets += 1;
        if !view.held && view.unreadable.len() < limits::UNREADABLE_SECRETS {
            view.unreadable.push(secret.owner.to_string());
        }
    }
    let mut views: Vec<_> = views.into_values().collect();
    views.sort_by_key(|view| (view.state != KeyState::Active, std::cmp::Reverse(view.modify_index)));
    views
}

pub async fn list(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    read.one(Watch::Nothing, |cluster| Ok(views(cluster, &read.api.held_keys()))).await
}

pub async fn rotate(write: Write) -> Result<Response> {
    let rotation::Rotation { key, reports } = rotation::rotate(&write, write.params.switch("force")?).await?;
    let problem = |report: &Report| match &report.unsaved {
        _ if !report.holds.contains(&key) => Some("it has not learned the key; its health says what to do".to_owned()),
        unsaved => unsaved.as_ref().map(|problem| format!("it cannot store the key: {problem}")),
    };
    write.answer(&json!({"KeyID": key, "Warnings": warnings(&reports, problem)}))
}

pub async fn remove(write: Write, Id(id): Id<String>) -> Result<Response> {
    let invalid = |_| Error::Invalid { name: "the key's ID", expected: "16 hexadecimal digits, as the list shows it" };
    let key = KeyId::try_from(id).map_err(invalid)?;
    let problem = |report: &Report| match (&report.unsaved, &report.outdated_file) {
        (Some(problem), _) => Some(format!("it cannot erase the key: {problem}")),
        (None, Some(file)) => Some(format!(
            "its --key-file {} still holds a removed key, which orch no longer uses; destroy that file, once a new \
             backup's .key file has taken its place",
            file.display()
        )),
        (None, None) => None,
    };
    write.answer(&json!({"KeyID": key, "Warnings": warnings(&rotation::remove(&write, key).await?, problem)}))
}

fn warnings(reports: &[Report], problem: impl Fn(&Report) -> Option<String>) -> Value {
    reports.iter().filter_map(|it| Some(format!("api service {}: {}", it.service, problem(it)?))).collect()
}

/// Gives the text of a key file, and the ids of the needed keys that are not in it.
pub async fn export(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    // The backup of a rewound log needs its keys too, and a halted view is as late a one as can be had.
    let is_halted = read.api.replica.halt().is_some();
    if !is_halted {
        // This only reads, but a token that was deleted must never get keys, whatever `stale` says.
        read.api.catch_up().await.map_err(Error::NotCurrent)?;
    }
    let (keys, missing) = read.api.exported_keys().await;
    let keys = json!({"KeyFile": keys, "Missing": missing});
    let mut response = if is_halted { read.answer(&keys) } else { read.one(Watch::Nothing, |_| Ok(&keys)).await }?;
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
