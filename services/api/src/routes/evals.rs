//! Reading evals.

use axum::response::Response;
use orch_model::{EvalId, JobKey};
use orch_state::cluster::Eval;

use super::jobs::listed_incarnations;
use crate::error::{Error, Result};
use crate::http::{ByCreation, Id, Paging, Params, Read};
use crate::nomad::eval::{EvalView, status};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let namespaces = read.params.namespaces();
    let job_id = read.params.text("job");
    let is_requested_job = |job: &JobKey| namespaces.includes_job(job) && job_id.is_none_or(|id| id == job.id());
    let is_listed = |eval: &Eval| is_requested_job(&eval.evaluation.job) && has_requested_status(&read.params, eval);
    read.list_in_batches(
        (Watch::Evals, read.params.id_range("prefix", EvalId::with_prefix)?),
        EvalView::matches,
        |eval| is_listed(eval).then(|| list_position(eval)),
        EvalView::new,
    )
    .await
}

pub async fn of_job(read: Read, Id(id): Id<String>) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let key = read.params.job_key(&id)?;
    let include_purged = read.params.flag("all")?;
    read.list_stubs(Watch::Job(key.clone()), EvalView::matches, |cluster| {
        let evals = listed_incarnations(cluster, &key, include_purged)
            .flat_map(|incarnation| cluster.evals_of(incarnation))
            .filter(|eval| has_requested_status(&read.params, eval));
        paging.select_page(evals.map(|eval| (list_position(eval), eval)), |eval| EvalView::new(cluster, eval))
    })
    .await
}

pub async fn read(read: Read, Id(id): Id<EvalId>) -> Result<Response> {
    let with_related = read.params.flag("related")?;
    read.one(Watch::Eval(id), |cluster| {
        let view = EvalView::new(cluster, cluster.eval(id).ok_or(Error::UnknownEval(id))?);
        Ok(if with_related { view.with_related(cluster) } else { view })
    })
    .await
}

fn has_requested_status(params: &Params, eval: &Eval) -> bool {
    params.text("status").is_none_or(|requested| requested == status(eval))
}

fn list_position(eval: &Eval) -> ByCreation<EvalId> {
    ByCreation(eval.created.index, eval.id())
}
