//! The full sync: every live alloc of one node, in pages that each fit a record.

use std::sync::Arc;

use orch_model::Event;
use orch_model::alloc::Assignment;
use orch_model::job::JobVersion;
use orch_model::record::encoded_len;
use orch_state::Cluster;
use orch_state::cluster::{Alloc, Node};

use crate::round::{RECORD_ROOM, Round};

#[derive(Default)]
struct Page<'a> {
    allocs: Vec<Assignment>,
    jobs: Vec<&'a Arc<JobVersion>>,
    bytes: usize,
}

pub(super) fn send(cluster: &Cluster, node: Node, round: &mut Round) {
    let mut allocs: Vec<&Arc<Alloc>> = cluster.live_allocs_on(node.id).collect();
    allocs.sort_by_key(|alloc| (alloc.placement.incarnation, alloc.version()));

    let (mut pages, mut page) = (Vec::new(), Page::default());
    for alloc in allocs {
        let (assignment, job) = (assignment(alloc), cluster.definition_of(alloc));
        let unsent = |page: &Page| job.filter(|&job| page.jobs.last().is_none_or(|&last| !Arc::ptr_eq(last, job)));
        let bytes = |page: &Page| encoded_len(&assignment) + unsent(page).map_or(0, encoded_len);
        if page.bytes + bytes(&page) > RECORD_ROOM && !page.allocs.is_empty() {
            pages.push(std::mem::take(&mut page));
        }
        page.bytes += bytes(&page);
        page.jobs.extend(unsent(&page));
        page.allocs.push(assignment);
    }
    pages.extend(Some(page).filter(|page| !page.allocs.is_empty()));

    let mut sent = 0;
    for Page { allocs, jobs, .. } in pages {
        round.order(node.id, Event::AllocsListed { node: node.id, page: sent, allocs }, &jobs);
        sent += 1;
    }
    let registration = node.registration.id;
    round.order(node.id, Event::NodeSynced { node: node.id, registration, pages: sent, as_of: round.as_of() }, &[]);
    round.caused_by(node.registration.at.index);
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
