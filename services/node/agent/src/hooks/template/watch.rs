//! Watches one thing that templates read: a value in the cluster, a file of the task, or the host's addresses.

use std::time::Duration;

use orch_model::Entropy;
use orch_model::query::Query;
use orch_model::secret::Secret;
use orch_node_core::jittered;
use orch_rpc::lookup::{Lookup, LookupError, ReadCluster};
use orch_template::{InputValue, TemplateInput};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::DropGuard;

use super::read;
use crate::hooks::task_files::TaskFiles;
use crate::host::{masking, network};

/// The pause between two blocking queries for one value.
const QUERY_PAUSE: Duration = Duration::from_millis(200);
/// How often a file is read.
const FILE_PAUSE: Duration = Duration::from_secs(2);
/// How often the host's addresses are listed. That starts programs, and they seldom change.
const ADDRESS_PAUSE: Duration = Duration::from_secs(60);
/// The pause after a request that got no reply.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// The pause after a request that was refused.
const REFUSAL_PAUSE: Duration = Duration::from_secs(30);

/// A template's input, with its latest value or the reason why that could not be read.
pub(super) type Observation = (TemplateInput, Result<InputValue, String>);

/// Starts a watch, which ends when the guard is dropped.
pub(super) fn spawn(files: TaskFiles, input: TemplateInput, observations: mpsc::Sender<Observation>) -> DropGuard {
    let cancellation = files.cancellation.child_token();
    let watch = Watch { files, input, observations };
    tokio::spawn(cancellation.clone().run_until_cancelled_owned(async move {
        match &watch.input {
            TemplateInput::Cluster(query) => watch.follow_cluster(query).await,
            TemplateInput::File(path) => watch.follow_file(path).await,
            TemplateInput::Addresses => watch.follow_addresses().await,
        }
    }));
    cancellation.drop_guard()
}

struct Watch {
    files: TaskFiles,
    input: TemplateInput,
    observations: mpsc::Sender<Observation>,
}

impl Watch {
    async fn follow_cluster(&self, query: &Query) {
        let (node, attempt) =
            (self.files.layout.attempt_spec.placement().node, &self.files.layout.attempt_spec.attempt);
        let mut after = None;
        let mut entropy = Entropy::from_os();
        loop {
            let reading = match self.files.workers.bus.get() {
                Some(bus) => {
                    let question = ReadCluster { task: attempt.task.clone(), query: query.clone(), after };
                    Lookup { alloc: attempt.alloc, question }.send(bus, node).await
                }
                None => Err(LookupError::Unavailable("the node has not reached the cluster yet".into())),
            };
            let (result, pause) = match reading {
                // A reply from an api service that lags must not take a file back to an older value.
                Ok(reading) if Some(reading.index) < after => (None, RETRY_PAUSE),
                Ok(reading) => {
                    after = Some(reading.index);
                    self.remember_secrets(query, reading.answer.iter().flat_map(masking::secrets_in).collect()).await;
                    (reading.answer.map(|answer| Ok(InputValue::Answer(answer.into()))), QUERY_PAUSE)
                }
                Err(error @ (LookupError::NotEntitled | LookupError::TooLarge { .. })) => {
                    after = None;
                    (Some(Ok(InputValue::Refused(error.to_string()))), REFUSAL_PAUSE)
                }
                Err(error) => (Some(Err(error.to_string())), RETRY_PAUSE),
            };
            if let Some(result) = result {
                let _ = self.observations.send((self.input.clone(), result)).await;
            }
            sleep(jittered(pause, &mut entropy)).await;
        }
    }

    /// Saves the values so that they are masked in reports. A failure is only logged, because a full disk is no reason
    /// to keep a new value from a running task.
    async fn remember_secrets(&self, query: &Query, values: Vec<Secret>) {
        if values.is_empty() {
            return;
        }
        let query = query.clone();
        let remembering = self.files.on_disk(move |layout| masking::remember(&layout.staging_dir, &query, &values));
        if let Err(error) = remembering.await {
            let alloc = self.files.layout.attempt_spec.attempt.alloc;
            tracing::warn!(%alloc,  "a secret may show in the task's reports: {error}");
        }
    }

    async fn follow_file(&self, path: &str) {
        loop {
            let path = path.to_owned();
            let content = self.files.on_disk(move |layout| read(layout, &path)).await;
            let value = content.map_or_else(|failure| InputValue::Refused(failure.to_string()), InputValue::File);
            let _ = self.observations.send((self.input.clone(), Ok(value))).await;
            sleep(FILE_PAUSE).await;
        }
    }

    async fn follow_addresses(&self) {
        loop {
            let listed = self.files.on_disk(|_| network::host_addresses()).await;
            let pause = if listed.is_ok() { ADDRESS_PAUSE } else { RETRY_PAUSE };
            let result = listed.map(InputValue::Addresses).map_err(|error| error.to_string());
            let _ = self.observations.send((self.input.clone(), result)).await;
            sleep(pause).await;
        }
    }
}
