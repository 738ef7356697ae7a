//! The cluster's status, for Prometheus and for an operator. Both routes work while the log is unavailable.

use std::collections::BTreeMap;

use axum::http::header;
use axum::response::{IntoResponse, Response};
use orch_log::fault::{Fault, Severity};
use orch_model::Name;
use orch_nomad::status::{self as api, ArchiveStatus, ClusterStatus, Counts, LogStatus, WaitingGroup};
use orch_replica::upkeep::Request;
use orch_state::Cluster;

use super::overview::cluster_counts;
use super::projections;
use crate::access::Caller;
use crate::error::Result;
use crate::http::Read;
use crate::metrics::{CONTENT_TYPE, ControlMetrics, Exposition};

/// How many waiting groups, and how many skewed clocks, a status lists.
const MAX_ROWS: usize = 20;

pub async fn metrics(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    read.params.parse("format", "prometheus", |format| (format == "prometheus").then_some(()))?;
    let mut page = Exposition::new("api");
    ControlMetrics::measure(&read.api.replica, read.api.faults().await).await.expose(&mut page);
    let waiting = if read.api.trail.is_stalled() { read.api.trail.backlog_len() } else { 0 };
    page.gauge(
        "audit_waiting",
        "Entries of the audit trail that wait on disk, as the log does not take them.",
        waiting,
    );
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page.finish()).into_response())
}

pub async fn status(read: Read) -> Result<Response> {
    let read = read.reject_past_reads()?;
    // Waiting for the other processes' reports also gives this replica time to catch up.
    let processes = projections::gather_reports(&read.api, &Request::Report).await.unwrap_or_default();
    let measured = ControlMetrics::measure(&read.api.replica, read.api.faults().await).await;
    let status = {
        let cluster = &read.api.replica.read().cluster;
        ClusterStatus {
            index: measured.index,
            log: measured.log.map(|log| LogStatus {
                last_index: log.last_index,
                records: log.records,
                bytes: log.bytes,
            }),
            archive: (measured.archive)
                .map(|archive| ArchiveStatus { compacted_through: archive.compacted_through, bytes: archive.bytes }),
            faults: measured.faults.into_iter().map(fault).collect(),
            counts: cluster_counts(measured.counts),
            processes,
            node_versions: node_versions(cluster),
            clock_skews: clock_skews(cluster),
            waiting: waiting_groups(cluster, read.params.caller()),
        }
    };
    read.respond(&status)
}

fn fault(Fault { kind, severity, message }: Fault) -> api::Fault {
    let severity = match severity {
        Severity::Risk => api::Severity::Risk,
        Severity::Damage => api::Severity::Damage,
        Severity::Failure => api::Severity::Failure,
    };
    api::Fault { kind: Name::new_static(kind.into()), severity, message }
}

fn clock_skews(cluster: &Cluster) -> BTreeMap<Name, i64> {
    let nodes_up = cluster.nodes(..).filter(|node| !node.is_down()).map(|node| node.info());
    nodes_up.filter_map(|info| Some((info.name.clone(), info.clock_skew_seconds()?))).take(MAX_ROWS).collect()
}

fn node_versions(cluster: &Cluster) -> Counts {
    let mut versions = Counts::new();
    for node in cluster.nodes(..).filter(|node| !node.is_down()) {
        *versions.entry(node.info().version().into()).or_default() += 1;
    }
    versions
}

fn waiting_groups(cluster: &Cluster, caller: &Caller) -> Vec<WaitingGroup> {
    let visible_jobs = cluster.families().filter(|(_, family)| caller.sees(&family.job));
    let groups = visible_jobs.flat_map(|(incarnation, family)| {
        cluster.backlog(incarnation).iter().map(|waiting| WaitingGroup {
            count: waiting.count,
            job_id: family.job.id().into(),
            namespace: family.job.namespace().into(),
            task_group: waiting.group.clone(),
            what: waiting.reason.to_string(),
        })
    });
    groups.take(MAX_ROWS).collect()
}
