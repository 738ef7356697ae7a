//! Asks the api services to open what a job holds sealed.

use std::sync::OnceLock;
use std::time::Duration;

use orch_node_core::Start;
use orch_rpc::Bus;
use orch_rpc::lookup::{Lookup, LookupError, Question};

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Goes on until one answers or refuses, so the caller has to bound the wait. `bus` is empty until the node has one.
pub async fn ask<Q: Question + Clone>(
    bus: &OnceLock<Bus>,
    start: &Start,
    question: Q,
) -> Result<Q::Answer, LookupError> {
    let lookup = Lookup { alloc: start.attempt.alloc, question };
    loop {
        if let Some(bus) = bus.get() {
            match lookup.ask(bus, start.placement().node).await {
                Err(LookupError::Unavailable(why)) => {
                    tracing::warn!(alloc = %lookup.alloc, "a task waits for a credential: {why}");
                }
                answer => return answer,
            }
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}
