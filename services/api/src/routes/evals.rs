//! Reading evals.

use axum::response::Response;
use orch_model::{EvalId, JobKey};
use orch_state::cluster::Eval;

use super::jobs::lives;
use crate::error::{Error, Result};
use crate::http::{Born, Id, Paging, Params, Read};
use crate::nomad::eval::{EvalView, status};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let (namespaces, job) = (read.params.namespaces(), read.params.text("job"));
    let is_near = |key: &JobKey| namespaces.hold(key) && job.is_none_or(|job| job == key.id());
    read.list_swept(
        (Watch::Evals, read.params.ids("prefix", EvalId::with_prefix)?),
        EvalView::passes,
        |eval| place(&read.params, eval).filter(|_| is_near(&eval.evaluation.job)),
        EvalView::new,
    )
    .await
}

pub async fn of_job(read: Read, Id(id): Id<String>) -> Result<Response> {
    let (paging, key, all) = (Paging::new(&read.params)?, read.params.job(&id)?, read.params.flag("all")?);
    read.list_stubs(Watch::Job(key.clone()), EvalView::passes, |cluster| {
        let evals = lives(cluster, &key, all).flat_map(|life| cluster.evals_of(life));
        let placed = evals.filter_map(|eval| Some((place(&read.params, eval)?, eval)));
        paging.cut(placed, |eval| EvalView::new(cluster, eval))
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

/// `None` for one that has another status than was asked for.
fn place(params: &Params, eval: &Eval) -> Option<Born<EvalId>> {
    params.text("status").is_none_or(|wanted| wanted == status(eval)).then(|| Born(eval.created.index, eval.id()))
}
