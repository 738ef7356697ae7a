//! `orchctl whatif`: forecasts what the scheduler would do, from the present or a past moment. It writes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::response::Response;
use orch_jobspec::json::Translated;
use orch_model::acl::Capability;
use orch_model::forecast::{ForecastError, Scenario, SubmittedJob};
use orch_model::{Index, JobKey, Timestamp};
use orch_nomad::job::JobRequest;
use orch_nomad::whatif::{WhatIfReply, WhatIfRequest};
use serde_json::{Map, Value};

use super::submit::translate;
use crate::access::Need;
use crate::access::jobs::{authorize_volumes, seal};
use crate::error::{Error, Result};
use crate::http::{Json, Read, respond_with_progress};
use crate::planner::run_on_copy;

/// A job may be run in a forecast by whoever may plan it.
pub(super) const MAY_PLAN: &[Capability] = &[Capability::SubmitJob, Capability::PlanJob];

pub async fn forecast(read: Read, Json(mut body): Json<WhatIfRequest>) -> Result<Response> {
    let documents = body.jobs.take().unwrap_or_default();
    if documents.len() > Scenario::MAX_JOBS {
        return Err(ForecastError::TooManyJobs.into());
    }
    let mut jobs = Vec::new();
    for document in documents {
        jobs.push(read_job(&read, document).await?);
    }
    let submitted: BTreeSet<JobKey> = jobs.iter().map(|job| job.key.clone()).collect();
    let scenario = body.into_scenario(jobs, read.api.config.region.clone());
    let caller = read.params.caller().clone();
    if scenario.changes_nodes() {
        caller.require(Need::READ_NODE, None)?;
    }
    let past = read.past().await?;
    if past.as_ref().is_some_and(|moment| moment.index() == Index::ZERO) {
        return Err(Error::BeforeTheCluster);
    }

    let (api, client) = (Arc::clone(&read.api), read.params.client());
    let work = async move |meter| {
        let run = run_on_copy(&api, client, past, meter, move |planner, cluster, observer| {
            (planner.forecast)(cluster, &scenario, observer)
        });
        let (index, forecast) = run.await?;
        // The caller's policies may have changed during the work.
        caller.reauthorize(api.replica.read().cluster.access(), Timestamp::now())?;
        Ok(WhatIfReply::new(index, forecast, &|job| caller.sees(job) || submitted.contains(job)))
    };
    Ok(read.with_headers(read.index(), respond_with_progress(&read.api, &read.params, work).await?))
}

/// Reads and checks a job as `job plan` does.
async fn read_job(read: &Read, document: Map<String, Value>) -> Result<SubmittedJob> {
    let request = JobRequest { job: Some(document), ..JobRequest::default() };
    let Translated { key, mut spec, stop, .. } = translate(&read.api, &read.params, None, request).await?;
    let caller = read.params.caller();
    caller.require(Need::Namespace(MAY_PLAN), Some(key.namespace()))?;
    authorize_volumes(caller, &spec)?;
    // A credential that is not sealed would make an unchanged job look changed. A cluster without a key has no such
    // job, and sealing would write its first key to the log.
    let has_key = read.api.replica.read().cluster.keyring().active().is_some();
    if has_key {
        seal(&read.api, &key, &mut spec).await?;
    }
    Ok(SubmittedJob { key, spec, stop })
}
