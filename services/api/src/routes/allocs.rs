//! Reading and stopping allocs.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Rejection};
use orch_model::{AllocId, DeploymentId, EvalId, NodeId};
use orch_nomad::OrEmpty;
use orch_nomad::alloc::AllocStopReply;
use orch_state::Cluster;
use orch_state::cluster::Alloc;

use super::jobs::listed_incarnations;
use crate::error::Result;
use crate::http::{ByCreation, Id, Paging, Params, Read, Write};
use crate::nomad::alloc::{AllocDetail, AllocView, StubOptions, check_results};
use crate::wakeups::Watch;

type Allocs<'a> = Box<dyn Iterator<Item = &'a Arc<Alloc>> + 'a>;
/// Selects the allocs that a route lists. It is a trait object so that the paging code is compiled only once.
type SelectAllocs<'s> = &'s (dyn for<'a> Fn(&'a Cluster) -> Allocs<'a> + Sync);

pub async fn list(read: Read) -> Result<Response> {
    let detail = requested_stub(&read.params)?;
    let namespaces = read.params.namespaces();
    read.list_in_batches(
        (Watch::Allocs, read.params.id_range("prefix", AllocId::with_prefix)?),
        AllocView::matches,
        |alloc| namespaces.includes_job(&alloc.placement.job).then(|| list_position(alloc)),
        |cluster, alloc| AllocView::new(cluster, alloc, detail),
    )
    .await
}

async fn list_selected(read: &Read, watch: Watch, detail: AllocDetail, select: SelectAllocs<'_>) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    read.list_stubs(watch, AllocView::matches, |cluster| {
        let allocs = select(cluster).map(|alloc| (list_position(alloc), alloc));
        paging.select_page(allocs, |alloc| AllocView::new(cluster, alloc, detail))
    })
    .await
}

pub async fn of_job(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    let include_purged = read.params.flag("all")?;
    list_selected(&read, Watch::Job(key.clone()), requested_stub(&read.params)?, &|cluster| {
        let incarnations: Vec<_> = listed_incarnations(cluster, &key, include_purged).collect();
        Box::new(incarnations.into_iter().flat_map(|incarnation| cluster.allocs_of(incarnation)))
    })
    .await
}

/// Lists the allocs that the eval's plan placed or updated. One plan can complete several evals, which then all have
/// the same list.
pub async fn of_eval(read: Read, Id(id): Id<EvalId>) -> Result<Response> {
    list_selected(&read, Watch::EvalAllocs(id), requested_stub(&read.params)?, &|cluster| {
        let Some(answer) = cluster.eval(id).and_then(|eval| eval.answer.as_ref()) else {
            return Box::new(std::iter::empty());
        };
        // Each alloc records only the first of the evals that its plan completed.
        let plan_eval = answer.plan.evals.first().copied();
        Box::new(cluster.allocs_of(answer.plan.incarnation).filter(move |alloc| {
            Some(alloc.placement.eval) == plan_eval
                || alloc.update.as_ref().is_some_and(|update| Some(update.eval) == plan_eval)
        }))
    })
    .await
}

pub async fn of_deployment(read: Read, Id(id): Id<DeploymentId>) -> Result<Response> {
    list_selected(&read, Watch::DeploymentAllocs(id), requested_stub(&read.params)?, &|cluster| {
        let Some(deployment) = cluster.deployment(id) else { return Box::new(std::iter::empty()) };
        Box::new(
            cluster.allocs_of(deployment.state.incarnation).filter(|alloc| alloc.version() == deployment.state.version),
        )
    })
    .await
}

pub async fn of_node(read: Read, Id(id): Id<NodeId>) -> Result<Response> {
    list_selected(&read, Watch::NodeAllocs(id), AllocDetail::Whole, &|cluster| {
        let caller = read.params.caller().clone();
        Box::new(cluster.allocs_on(id).filter(move |alloc| caller.sees(&alloc.placement.job)))
    })
    .await
}

pub async fn read(read: Read, Id(id): Id<AllocId>) -> Result<Response> {
    read.one(Watch::Alloc(id), |cluster| {
        Ok(AllocView::new(cluster, cluster.alloc(id).ok_or(Rejection::UnknownAlloc(id))?, AllocDetail::Whole))
    })
    .await
}

/// Returns the results of the alloc's health checks. They come from the log, so this needs no node and also works for
/// the past.
pub async fn checks(read: Read, Id(id): Id<AllocId>) -> Result<Response> {
    read.one(Watch::Alloc(id), |cluster| Ok(check_results(cluster.alloc(id).ok_or(Rejection::UnknownAlloc(id))?))).await
}

pub async fn stop(write: Write, Id(alloc): Id<AllocId>) -> Result<Response> {
    let command = Command::StopAlloc { alloc, skip_shutdown_delay: write.params.flag("no_shutdown_delay")? };
    write.submit(command, |reply| AllocStopReply { eval_id: OrEmpty(reply.eval), index: reply.index }).await
}

fn requested_stub(params: &Params) -> Result<AllocDetail> {
    let resources = params.flag("resources")?;
    Ok(AllocDetail::Stub(StubOptions { resources, task_states: params.boolean("task_states")?.unwrap_or(true) }))
}

fn list_position(alloc: &Alloc) -> ByCreation<AllocId> {
    ByCreation(alloc.placed.index, alloc.id())
}
