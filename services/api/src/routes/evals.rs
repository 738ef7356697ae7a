//! Reading evals.

use std::sync::Arc;

use axum::response::Response;
use orch_events::EvalId;
use orch_projections::cluster::Eval;

use super::jobs::lives;
use crate::error::{Error, Result};
use crate::http::{Born, Id, Paging, Read};
use crate::nomad::eval::{EvalView, status};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let params = &read.params;
    let (paging, ids) = (Paging::new(params)?, params.ids("prefix", EvalId::with_prefix)?);
    let (namespaces, job, wanted) = (params.namespaces(), params.text("job"), params.text("status"));
    read.list(Watch::Evals, |cluster| {
        let evals = cluster.evals(ids).filter(|eval| {
            namespaces.hold(&eval.evaluation.job)
                && job.is_none_or(|job| job == eval.evaluation.job.id())
                && wanted.is_none_or(|wanted| wanted == status(eval))
        });
        paging.cut(evals.map(by_birth), |eval| EvalView::new(cluster, eval))
    })
    .await
}

pub async fn of_job(read: Read, Id(id): Id<String>) -> Result<Response> {
    let (paging, key, all) = (Paging::new(&read.params)?, read.params.job(&id)?, read.params.flag("all")?);
    read.list(Watch::Job(key.clone()), |cluster| {
        let evals = lives(cluster, &key, all).flat_map(|life| cluster.evals_of(life));
        paging.cut(evals.map(by_birth), |eval| EvalView::new(cluster, eval))
    })
    .await
}

pub async fn read(read: Read, Id(id): Id<EvalId>) -> Result<Response> {
    let related = read.params.flag("related")?;
    read.one(Watch::Eval(id), |cluster| {
        let view = EvalView::new(cluster, cluster.eval(id).ok_or(Error::UnknownEval(id))?);
        Ok(if related { view.with_related(cluster) } else { view })
    })
    .await
}

fn by_birth(eval: &Arc<Eval>) -> (Born<EvalId>, &Arc<Eval>) {
    (Born(eval.created.index, eval.id()), eval)
}
