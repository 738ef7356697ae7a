//! Replies to requests that take long. With `progress=true`, lines of progress come before the result.

use std::time::Duration;

use axum::response::Response;
use orch_model::Name;
use orch_nomad::progress::ProgressLine;
use orch_runtime::{Meter, Reading};
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use super::{Params, StreamPermit, json};
use crate::Api;
use crate::error::{Error, Result};

const INTERVAL: Duration = Duration::from_millis(100);

/// Responds with the result of `work`, which reports to the meter that it is given. The work is dropped if the client
/// leaves.
pub async fn respond_with_progress<T: Serialize + Send, F: Future<Output = Result<T>> + Send + 'static>(
    api: &Api,
    params: &Params,
    work: impl FnOnce(Meter) -> F,
) -> Result<Response> {
    let meter = Meter::default();
    let mut work = Box::pin(work(meter.clone()));
    if !params.flag_with_optional_value("progress")? {
        let pretty = params.flag_with_optional_value("pretty")?;
        return json(&api.shutdown.run_until_cancelled(work).await.ok_or(Error::ShuttingDown)??, pretty);
    }
    let error_line = |error: &Error| {
        json!(ProgressLine::<()>::Error { status: error.status().as_u16(), message: error.to_string() })
    };
    Ok(StreamPermit::take(api, params)?.feed(api, "application/x-ndjson", error_line, async move |sender| {
        let result = loop {
            if let Ok(result) = timeout(INTERVAL, &mut work).await {
                break result?;
            }
            let Reading { stage, done, total } = meter.read();
            // The work may hold what other requests wait for, so it never waits for a slow client.
            sender.try_send(line(&ProgressLine::<()>::Progress { stage: Name::new_static(stage), done, total })?);
        };
        let last = line(&ProgressLine::Result(result))?;
        sender.send(last).await;
        Ok(())
    }))
}

fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut text = serde_json::to_vec(value).map_err(Error::bug)?;
    text.push(b'\n');
    Ok(text)
}
