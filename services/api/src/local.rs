//! Direct calls from the process that runs this service. They need no token, because that process can already write to
//! the log.

use std::sync::Arc;

use orch_api_core::{Command, Preserve, Request};
use orch_jobspec::json::{Translated, to_model};
use orch_log::fault::Fault;
use orch_model::Actor;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::{Api, access};

#[derive(Clone)]
pub struct Local(pub(crate) Arc<Api>);

impl Local {
    /// Returns a fault for each key that this service needs and does not have.
    pub async fn key_faults(self) -> Vec<Fault> {
        self.0.key_faults().await
    }

    /// Registers a job in the API's JSON, under the same rules as `PUT /v1/jobs`.
    pub async fn register(
        &self,
        actor: Actor,
        mut job: Value,
    ) -> Result<(), impl std::error::Error + Send + Sync + 'static> {
        let Self(api) = self;
        if job["Region"].as_str().is_none_or(|region| matches!(region, "" | "global")) && job.is_object() {
            job["Region"] = api.config.region.as_str().into();
        }
        let Translated { key, spec, stop, .. } = to_model(&job).map_err(Error::InvalidJob)?;
        let register = || async {
            let job = key.clone();
            let mut spec = Box::new(spec.clone());
            access::jobs::seal(api, &job, &mut spec).await?;
            let command =
                Command::Register { job, spec, stop, check_index: None, source: None, preserve: Preserve::default() };
            api.commands.submit(Request { actor: actor.clone(), sender: None, command }, None).await.map(drop)
        };
        crate::keyring::retry_on_rotation(register).await
    }
}
