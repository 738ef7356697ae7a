//! Reading and steering deployments.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use orch_api_core::{Command, Operation, Refusal, Rejection, Steer};
use orch_model::{AllocId, DeploymentId, Name};
use orch_state::cluster::Rollout;
use serde::Deserialize;

use super::allocs;
use super::jobs::lives;
use crate::error::{Error, Result};
use crate::http::{Born, Id, Json, Paging, Read, Write, agree};
use crate::limits;
use crate::nomad::alloc::AllocView;
use crate::nomad::deployment::{DeploymentView, Steered};
use crate::wakeups::Watch;

pub async fn list(read: Read) -> Result<Response> {
    let namespaces = read.params.namespaces();
    read.list_swept(
        (Watch::Deployments, read.params.ids("prefix", DeploymentId::with_prefix)?),
        |filter, row| filter.accepts(row),
        |rollout| namespaces.hold(&rollout.state.job).then(|| birth(rollout)),
        DeploymentView::new,
    )
    .await
}

pub async fn read(read: Read, Id(id): Id<DeploymentId>) -> Result<Response> {
    read.one(Watch::Deployment(id), |cluster| {
        let rollout = cluster.deployment(id).ok_or(Rejection::from(Refusal::UnknownDeployment(id)))?;
        Ok(DeploymentView::new(cluster, rollout))
    })
    .await
}

pub async fn allocations(read: Read, Id(id): Id<DeploymentId>) -> Result<Response> {
    let (paging, detail) = (Paging::new(&read.params)?, allocs::stub(&read.params)?);
    read.list_stubs(Watch::DeploymentAllocs(id), AllocView::passes, |cluster| {
        let own = (cluster.deployment(id).into_iter().map(|rollout| &rollout.state))
            .flat_map(|it| cluster.allocs_of(it.incarnation).filter(|alloc| alloc.version() == it.version));
        paging.cut(own.map(allocs::by_birth), |alloc| AllocView::new(cluster, alloc, detail))
    })
    .await
}

/// Null for a job that has none.
pub async fn latest(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job(&id)?;
    read.one(Watch::Job(key.clone()), |cluster| {
        let rollout = cluster.job(&key).and_then(|job| cluster.deployments_of(job.incarnation()).next_back());
        Ok(rollout.map(|rollout| DeploymentView::new(cluster, rollout)))
    })
    .await
}

pub async fn of_job(read: Read, Id(id): Id<String>) -> Result<Response> {
    let (paging, key, all) = (Paging::new(&read.params)?, read.params.job(&id)?, read.params.flag("all")?);
    read.list(Watch::Job(key.clone()), |cluster| {
        let rollouts = lives(cluster, &key, all).flat_map(|life| cluster.deployments_of(life));
        paging.cut(rollouts.map(|rollout| (birth(rollout), rollout)), |rollout| DeploymentView::new(cluster, rollout))
    })
    .await
}

fn birth(rollout: &Rollout) -> Born<DeploymentId> {
    Born(rollout.started.index, rollout.id())
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Promote {
    #[serde(rename = "DeploymentID")]
    id: Option<String>,
    all: Option<bool>,
    groups: Option<BTreeSet<Name>>,
}

pub async fn promote(write: Write, Id(id): Id<DeploymentId>, Json(body): Json<Promote>) -> Result<Response> {
    agree("deployment's ID", id, body.id)?;
    let groups = body.groups.filter(|groups| !groups.is_empty());
    if (body.all == Some(true)) == groups.is_some() {
        return Err(Error::Invalid { name: "the body", expected: r#"either {"All": true} or {"Groups": [...]}"# });
    }
    steer(&write, id, Steer::Promote(groups)).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Pause {
    #[serde(rename = "DeploymentID")]
    id: Option<String>,
    pause: bool,
}

pub async fn pause(write: Write, Id(id): Id<DeploymentId>, Json(body): Json<Pause>) -> Result<Response> {
    agree("deployment's ID", id, body.id)?;
    steer(&write, id, Steer::Pause(body.pause)).await
}

pub async fn fail(write: Write, Id(id): Id<DeploymentId>) -> Result<Response> {
    steer(&write, id, Steer::Fail).await
}

#[derive(Deserialize)]
pub struct Verdicts {
    #[serde(rename = "DeploymentID")]
    id: Option<String>,
    #[serde(rename = "HealthyAllocationIDs")]
    healthy: Option<BTreeSet<AllocId>>,
    #[serde(rename = "UnhealthyAllocationIDs")]
    unhealthy: Option<BTreeSet<AllocId>>,
}

pub async fn judge(write: Write, Id(id): Id<DeploymentId>, Json(body): Json<Verdicts>) -> Result<Response> {
    agree("deployment's ID", id, body.id)?;
    let (healthy, unhealthy) = (body.healthy.unwrap_or_default(), body.unhealthy.unwrap_or_default());
    let verdicts: BTreeMap<_, _> = healthy.union(&unhealthy).map(|&alloc| (alloc, healthy.contains(&alloc))).collect();
    if !healthy.is_disjoint(&unhealthy) || !(1..=limits::VERDICTS).contains(&verdicts.len()) {
        let name = "HealthyAllocationIDs and UnhealthyAllocationIDs";
        return Err(Error::Invalid { name, expected: "from 1 to 500 allocs in all, with none in both" });
    }
    steer(&write, id, Steer::Judge(verdicts)).await
}

async fn steer(write: &Write, deployment: DeploymentId, steer: Steer) -> Result<Response> {
    write.submit(Command::Operate(Operation::Steer { deployment, steer }), Steered::from).await
}
