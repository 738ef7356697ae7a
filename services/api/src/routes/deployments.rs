//! Reading deployments, and promoting, pausing and failing them.

use std::collections::BTreeMap;

use axum::response::Response;
use orch_api_core::{Command, DeploymentAction, Operation, OperationRejection, Rejection, Reply};
use orch_model::DeploymentId;
use orch_nomad::OrEmpty;
use orch_nomad::deployment::{AllocHealthRequest, DeploymentUpdateReply, PauseRequest, PromoteRequest};
use orch_state::cluster::DeploymentRow;

use super::jobs::listed_incarnations;
use crate::error::{Error, Result};
use crate::http::{ByCreation, Id, Json, Paging, Read, Write, check_body_matches};
use crate::limits;
use crate::nomad::deployment::DeploymentView;
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let namespaces = read.params.namespaces();
    read.list_in_batches(
        (Watch::Deployments, read.params.id_range("prefix", DeploymentId::with_prefix)?),
        |filter, row| filter.accepts(row),
        |deployment| namespaces.includes_job(&deployment.state.job).then(|| list_position(deployment)),
        DeploymentView::new,
    )
    .await
}

pub async fn read(read: Read, Id(id): Id<DeploymentId>) -> Result<Response> {
    read.one(Watch::Deployment(id), |cluster| {
        let deployment = cluster.deployment(id).ok_or(Rejection::from(OperationRejection::UnknownDeployment(id)))?;
        Ok(DeploymentView::new(cluster, deployment))
    })
    .await
}

pub async fn latest(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    read.one(Watch::Job(key.clone()), |cluster| {
        let deployment = cluster.job(&key).and_then(|job| cluster.deployments_of(job.incarnation()).next_back());
        Ok(deployment.map(|deployment| DeploymentView::new(cluster, deployment)))
    })
    .await
}

pub async fn of_job(read: Read, Id(id): Id<String>) -> Result<Response> {
    let paging = Paging::new(&read.params)?;
    let key = read.params.job_key(&id)?;
    let include_purged = read.params.flag("all")?;
    read.list(Watch::Job(key.clone()), |cluster| {
        let deployments = listed_incarnations(cluster, &key, include_purged)
            .flat_map(|incarnation| cluster.deployments_of(incarnation))
            .map(|deployment| (list_position(deployment), deployment));
        paging.select_page(deployments, |deployment| DeploymentView::new(cluster, deployment))
    })
    .await
}

fn list_position(deployment: &DeploymentRow) -> ByCreation<DeploymentId> {
    ByCreation(deployment.started.index, deployment.id())
}

pub async fn promote(write: Write, Id(id): Id<DeploymentId>, Json(body): Json<PromoteRequest>) -> Result<Response> {
    check_body_matches("deployment's ID", id, body.deployment_id)?;
    let groups = body.groups.filter(|groups| !groups.is_empty());
    if (body.all == Some(true)) == groups.is_some() {
        return Err(Error::Invalid { name: "the body", expected: r#"either {"All": true} or {"Groups": [...]}"# });
    }
    update(&write, id, DeploymentAction::Promote(groups)).await
}

pub async fn pause(write: Write, Id(id): Id<DeploymentId>, Json(body): Json<PauseRequest>) -> Result<Response> {
    check_body_matches("deployment's ID", id, body.deployment_id)?;
    update(&write, id, DeploymentAction::Pause(body.pause)).await
}

pub async fn fail(write: Write, Id(id): Id<DeploymentId>) -> Result<Response> {
    update(&write, id, DeploymentAction::Fail).await
}

pub async fn set_alloc_health(
    write: Write,
    Id(id): Id<DeploymentId>,
    Json(body): Json<AllocHealthRequest>,
) -> Result<Response> {
    check_body_matches("deployment's ID", id, body.deployment_id)?;
    let healthy = body.healthy.unwrap_or_default();
    let unhealthy = body.unhealthy.unwrap_or_default();
    let is_healthy: BTreeMap<_, _> = healthy.union(&unhealthy).map(|alloc| (*alloc, healthy.contains(alloc))).collect();
    if !healthy.is_disjoint(&unhealthy) || !(1..=limits::HEALTH_UPDATES).contains(&is_healthy.len()) {
        let name = "HealthyAllocationIDs and UnhealthyAllocationIDs";
        return Err(Error::Invalid { name, expected: "from 1 to 500 allocs in all, with none in both" });
    }
    update(&write, id, DeploymentAction::SetHealth(is_healthy)).await
}

async fn update(write: &Write, deployment: DeploymentId, action: DeploymentAction) -> Result<Response> {
    let to_body = |Reply { index, eval, .. }| DeploymentUpdateReply {
        eval_id: OrEmpty(eval),
        eval_create_index: index,
        deployment_modify_index: index,
        reverted_job_version: (),
        index,
    };
    write.submit(Command::Operate(Operation::DeploymentAction { deployment, action }), to_body).await
}
