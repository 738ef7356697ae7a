//! Requests to the api services on a task's behalf, such as to decrypt the credentials in its job.

use std::sync::OnceLock;
use std::time::Duration;

use orch_node_core::AttemptSpec;
use orch_rpc::Bus;
use orch_rpc::lookup::{Lookup, LookupError, LookupRequest};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Retries until an api service replies or refuses, so the caller has to bound the wait. `bus` is empty until the node
/// has reached the cluster.
pub async fn send_with_retries<Q: LookupRequest + Clone>(
    bus: &OnceLock<Bus>,
    attempt_spec: &AttemptSpec,
    question: Q,
) -> Result<Q::Answer, LookupError> {
    let lookup = Lookup { alloc: attempt_spec.attempt.alloc, question };
    loop {
        if let Some(bus) = bus.get() {
            match lookup.send(bus, attempt_spec.placement().node).await {
                Err(LookupError::Unavailable(reason)) => {
                    tracing::warn!(alloc = %lookup.alloc, "a task waits for a credential: {reason}");
                }
                reply => return reply,
            }
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
