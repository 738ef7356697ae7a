//! Finds the node of an alloc, also after the alloc has been collected, so that its logs and files can still be read.

use axum::response::Response;
use orch_api_core::Rejection;
use orch_model::{AllocId, Entry, Event, Index, JobKey, NodeId};
use orch_nomad::history::Whereabouts;
use orch_state::Cluster;
use orch_state::search::{ByText, Selection};

use super::why::{find_subject, visit};
use crate::error::Result;
use crate::http::{Id, Read};
use crate::scan::Visitor;
use crate::wakeups::Watch;
use crate::why::{SubjectError, WhySubject};

pub async fn find(read: Read, Id(id): Id<String>) -> Result<Response> {
    let kind = if read.params.flag("job")? { "job" } else { "alloc" };
    let found = match find_subject(&read, &id, Some(kind)).await? {
        WhySubject::Alloc(alloc, ..) => search(&read, Wanted::Alloc(alloc)).await?,
        // The records of a job's launches lack the reports on running allocs, which name the tasks.
        WhySubject::Job(job) => match search(&read, Wanted::NewestOf(job)).await? {
            Some((_, newest)) => search(&read, Wanted::Alloc(newest.id)).await?,
            None => None,
        },
        _ => None,
    };
    read.respond(&found.ok_or(SubjectError::Nothing(id))?.1)
}

/// Returns the alloc's job, and the node that has its logs and files, if the caller may see the alloc.
pub async fn job_and_node(read: &Read, alloc: AllocId) -> Result<(JobKey, NodeId)> {
    let find = |cluster: &Cluster| cluster.alloc(alloc).map(|row| (row.placement.job.clone(), row.node()));
    if let (_, Some(found)) = read.query(&Watch::Alloc(alloc), find).await? {
        return Ok(found);
    }
    let (job, found) = search(read, Wanted::Alloc(alloc)).await?.ok_or(Rejection::UnknownAlloc(alloc))?;
    read.params.caller().require_job_access(&job)?;
    Ok((job, found.node_id))
}

async fn search(read: &Read, wanted: Wanted) -> Result<Option<(JobKey, Whereabouts)>> {
    let (_, through) = read.query(&Watch::Nothing, |cluster| cluster.changes().index).await?;
    let selection = match &wanted {
        Wanted::Alloc(alloc) => Selection::allocs(&(*alloc..=*alloc)),
        Wanted::NewestOf(job) => Selection::text(ByText::Job, job.id()).or(Selection::text(ByText::Launches, job.id())),
    };
    Ok(visit(read, selection, (Index::ZERO, through), Finder { wanted, found: None }).await?.visitor.found)
}

enum Wanted {
    Alloc(AllocId),
    /// The newest alloc of the job, or of any job that it has launched.
    NewestOf(JobKey),
}

struct Finder {
    wanted: Wanted,
    found: Option<(JobKey, Whereabouts)>,
}

impl Visitor for Finder {
    fn visit(&mut self, entry: &Entry) {
        for event in entry.events() {
            match (event, &mut self.found) {
                (Event::AllocPlaced(placement), found) => {
                    let is_wanted = match &self.wanted {
                        Wanted::Alloc(alloc) => placement.alloc == *alloc,
                        Wanted::NewestOf(job) => {
                            placement.job == *job
                                || placement.job.launched_by().is_some_and(|id| placement.job.sibling(id) == *job)
                        }
                    };
                    if is_wanted {
                        let namespace = placement.job.namespace().into();
                        let place =
                            Whereabouts { id: placement.alloc, namespace, node_id: placement.node, tasks: Vec::new() };
                        *found = Some((placement.job.clone(), place));
                    }
                }
                (
                    Event::AllocTransitioned { alloc, tasks, .. } | Event::AllocEnded { alloc, tasks, .. },
                    Some((_, found)),
                ) if found.id == *alloc => found.tasks = tasks.iter().map(|task| task.name.clone()).collect(),
                _ => {}
            }
        }
    }
}
