//! The cluster at a glance: for Prometheus, and for an operator. Both answer while the log is away.

use std::collections::BTreeMap;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use orch_model::Name;
use orch_replica::upkeep::{Report, Request};
use serde::Serialize;
use serde_json::{Value, json};

use super::projections;
use crate::error::Result;
use crate::http::Read;
use crate::metrics::{CONTENT_TYPE, Exposition, Vitals};

/// How many waiting groups, or skewed clocks, a status names.
const ROWS: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Status {
    #[serde(flatten)]
    vitals: Vitals,
    processes: Vec<Report>,
    /// How many of the nodes that are not down run each version.
    node_versions: BTreeMap<String, u64>,
    /// The first of the nodes whose clocks differ from the scheduler's, each with how many seconds it is ahead.
    clock_skews: BTreeMap<Name, i64>,
    waiting: Vec<Value>,
}

pub async fn metrics(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    read.params.read("format", "prometheus", |format| (format == "prometheus").then_some(()))?;
    let mut page = Exposition::new("api");
    Vitals::measure(&read.api.replica, read.api.faults().await).await.expose(&mut page);
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page.finish()).into_response())
}

pub async fn status(read: Read) -> Result<Response> {
    let read = read.of_the_present()?;
    // The wait for the others' answers also lets this view catch up.
    let processes = projections::ask(&read.api, &Request::Report).await.unwrap_or_default();
    let vitals = Vitals::measure(&read.api.replica, read.api.faults().await).await;
    let (node_versions, clock_skews) = (node_versions(&read), clock_skews(&read));
    read.answer(&Status { vitals, processes, node_versions, clock_skews, waiting: waiting(&read) })
}

fn clock_skews(read: &Read) -> BTreeMap<Name, i64> {
    let cluster = &read.api.replica.read().cluster;
    let up = cluster.nodes(..).filter(|node| !node.is_down()).map(|node| node.info());
    up.filter_map(|info| Some((info.name.clone(), info.clock_skew_seconds()?))).take(ROWS).collect()
}

fn node_versions(read: &Read) -> BTreeMap<String, u64> {
    let mut versions = BTreeMap::new();
    for node in read.api.replica.read().cluster.nodes(..).filter(|node| !node.is_down()) {
        *versions.entry(node.info().version().to_owned()).or_default() += 1;
    }
    versions
}

fn waiting(read: &Read) -> Vec<Value> {
    let cluster = &read.api.replica.read().cluster;
    let families = cluster.families().filter(|(_, family)| read.params.caller().sees(&family.job));
    let rows = families.flat_map(|(incarnation, family)| {
        cluster.backlog(incarnation).iter().map(|waiting| {
            json!({
                "Namespace": family.job.namespace(), "JobID": family.job.id(), "TaskGroup": waiting.group,
                "Count": waiting.count, "What": waiting.reason.to_string(),
            })
        })
    });
    rows.take(ROWS).collect()
}
