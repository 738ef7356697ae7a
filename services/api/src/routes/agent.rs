//! What clients ask about the cluster as a whole.

use axum::response::Response;
use orch_events::JobKey;
use serde_json::json;

use crate::error::Result;
use crate::http::{Named, Paging, Read};
use crate::wakeups::Watch;

/// The nearest thing that orch has to a leader is its active scheduler.
pub async fn leader(read: Read) -> Result<Response> {
    read.one(Watch::Nothing, |cluster| Ok(cluster.election().map(|it| it.name.clone()).unwrap_or_default())).await
}

pub async fn regions(read: Read) -> Result<Response> {
    read.one(Watch::Nothing, |_| Ok([&read.api.config.region])).await
}

/// The read barrier is the check: it passes only when the log answers and the view has caught up.
pub async fn health(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    read.one(Watch::Nothing, |_| Ok(json!({"server": {"ok": true, "message": "ok"}}))).await
}

pub async fn namespaces(read: Read) -> Result<Response> {
    let (paging, name) = (Paging::new(&read.params)?, JobKey::DEFAULT_NAMESPACE);
    let asked_for = name.starts_with(read.params.text("prefix").unwrap_or_default());
    let listed = (asked_for && read.params.caller().sees_namespace(name)).then(|| {
        json!({
            "Name": name, "Description": "The default namespace", "Quota": "", "Meta": null,
            "CreateIndex": 1, "ModifyIndex": 1,
        })
    });
    read.list(Watch::Nothing, |_| paging.cut(listed.into_iter().map(|row| (Named(name.into()), row)), |row| row)).await
}
