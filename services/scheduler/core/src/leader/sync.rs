//! The full sync, which lists every live alloc of one node in pages that each fit in a record.

use std::sync::Arc;

use orch_model::Event;
use orch_model::alloc::Assignment;
use orch_model::draft::PendingRecord;
use orch_model::job::JobVersion;
use orch_model::record::encoded_len;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Node};

use crate::round::Round;

#[derive(Default)]
struct Page<'a> {
    allocs: Vec<Assignment>,
    /// The job versions that those allocs run.
    jobs: Vec<&'a Arc<JobVersion>>,
    bytes: usize,
}

impl<'a> Page<'a> {
    /// Returns `job` unless the page already carries it. Allocs are added in the order of their job versions, so only
    /// the last one has to be compared.
    fn missing_job(&self, job: Option<&'a Arc<JobVersion>>) -> Option<&'a Arc<JobVersion>> {
        job.filter(|&job| self.jobs.last().is_none_or(|&last| !Arc::ptr_eq(last, job)))
    }
}

/// Adds the node's sync to the round: one `AllocsListed` for each page, and then `NodeSynced`.
pub(super) fn send(cluster: &Cluster, node: Node, round: &mut Round) {
    let mut pages = 0;
    for Page { allocs, jobs, .. } in paginate(cluster, node) {
        round.add_order(node.id, Event::AllocsListed { node: node.id, page: pages, allocs }, &jobs);
        pages += 1;
    }
    let synced = Event::NodeSynced { node: node.id, registration: node.registration.id, pages, as_of: round.as_of() };
    round.add_order(node.id, synced, &[]);
    round.add_cause(node.registration.at.index);
}

fn paginate<'a>(cluster: &'a Cluster, node: Node) -> Vec<Page<'a>> {
    let mut allocs: Vec<&Arc<Alloc>> = cluster.live_allocs_on(node.id).collect();
    allocs.sort_by_key(|alloc| (alloc.placement.incarnation, alloc.version()));

    let mut pages = Vec::new();
    let mut page = Page::default();
    for alloc in allocs {
        let assignment = assignment(alloc);
        let assignment_bytes = encoded_len(&assignment);
        let job = cluster.definition_of(alloc);
        let bytes_in = |page: &Page<'a>| assignment_bytes + page.missing_job(job).map_or(0, encoded_len);
        if page.bytes + bytes_in(&page) > PendingRecord::CAPACITY && !page.allocs.is_empty() {
            pages.push(std::mem::take(&mut page));
        }
        page.bytes += bytes_in(&page);
        page.jobs.extend(page.missing_job(job));
        page.allocs.push(assignment);
    }
    if !page.allocs.is_empty() {
        pages.push(page);
    }
    pages
}

fn assignment(alloc: &Alloc) -> Assignment {
    Assignment {
        placement: alloc.placement.clone(),
        version: alloc.version(),
        stop: alloc.stop.as_ref().map(|stop| stop.order),
        started: alloc.has_started(),
        disk_settled: alloc.disk_settled,
        judged: alloc.health.map(|health| health.version),
        services: alloc.offers.clone().unwrap_or_default(),
    }
}
