//! Reading and stopping allocs.

use std::sync::Arc;

use axum::response::Response;
use orch_api_core::{Command, Rejection};
use orch_model::{AllocId, EvalId, NodeId};
use orch_state::cluster::Alloc;

use super::jobs::lives;
use crate::error::Result;
use crate::http::{Born, Id, Paging, Params, Read, Write};
use crate::nomad::alloc::{AllocStopped, AllocView, Detail};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let (detail, namespaces) = (stub(&read.params)?, read.params.namespaces());
    read.list_swept(
        (Watch::Allocs, read.params.ids("prefix", AllocId::with_prefix)?),
        AllocView::passes,
        |alloc| namespaces.hold(&alloc.placement.job).then(|| birth(alloc)),
        |cluster, alloc| AllocView::new(cluster, alloc, detail),
    )
    .await
}

pub async fn of_job(read: Read, Id(id): Id<String>) -> Result<Response> {
    let (paging, detail) = (Paging::new(&read.params)?, stub(&read.params)?);
    let (key, all) = (read.params.job(&id)?, read.params.flag("all")?);
    read.list_stubs(Watch::Job(key.clone()), AllocView::passes, |cluster| {
        let allocs = lives(cluster, &key, all).flat_map(|life| cluster.allocs_of(life));
        paging.cut(allocs.map(by_birth), |alloc| AllocView::new(cluster, alloc, detail))
    })
    .await
}

/// What its plan placed or updated. One plan can answer several evals, and each of them shows all of it.
pub async fn of_eval(read: Read, Id(id): Id<EvalId>) -> Result<Response> {
    let (paging, detail) = (Paging::new(&read.params)?, stub(&read.params)?);
    read.list_stubs(Watch::EvalAllocs(id), AllocView::passes, |cluster| {
        let plan = cluster.eval(id).and_then(|eval| eval.answer.as_ref()).map(|answer| &answer.plan);
        let allocs = plan.into_iter().flat_map(|plan| {
            let named = |eval| plan.evals.first() == Some(&eval);
            cluster.allocs_of(plan.incarnation).filter(move |alloc| {
                named(alloc.placement.eval) || alloc.update.as_ref().is_some_and(|update| named(update.eval))
            })
        });
        paging.cut(allocs.map(by_birth), |alloc| AllocView::new(cluster, alloc, detail))
    })
    .await
}

pub async fn of_node(read: Read, Id(id): Id<NodeId>) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    read.list_stubs(Watch::NodeAllocs(id), AllocView::passes, |cluster| {
        let allocs = cluster.allocs_on(id).filter(|alloc| read.params.caller().sees(&alloc.placement.job));
        paging.cut(allocs.map(by_birth), |alloc| AllocView::new(cluster, alloc, Detail::Whole))
    })
    .await
}

pub async fn read(read: Read, Id(id): Id<AllocId>) -> Result<Response> {
    read.one(Watch::Alloc(id), |cluster| {
        Ok(AllocView::new(cluster, cluster.alloc(id).ok_or(Rejection::UnknownAlloc(id))?, Detail::Whole))
    })
    .await
}

pub async fn stop(write: Write, Id(alloc): Id<AllocId>) -> Result<Response> {
    let skip_shutdown_delay = write.params.flag("no_shutdown_delay")?;
    write.submit(Command::StopAlloc { alloc, skip_shutdown_delay }, AllocStopped::from).await
}

pub(super) fn stub(params: &Params) -> Result<Detail> {
    Ok(Detail::Stub { resources: params.flag("resources")?, tasks: params.boolean("task_states")?.unwrap_or(true) })
}

pub(super) fn by_birth(alloc: &Arc<Alloc>) -> (Born<AllocId>, &Arc<Alloc>) {
    (birth(alloc), alloc)
}

fn birth(alloc: &Alloc) -> Born<AllocId> {
    Born(alloc.placed.index, alloc.id())
}
