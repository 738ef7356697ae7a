//! How many servers hold a stream, and whether they keep up.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::LogError;
use crate::fault::{Fault, FaultKind};
use crate::jetstream::api::Api;
use crate::jetstream::scrub::StreamKind;
use crate::jetstream::settings::{CLUSTER_REPLICAS, StreamInfo};

/// How long a follower must be behind before that is a fault. Under load, a follower is often one write behind.
const LAG_TIMEOUT: Duration = Duration::from_secs(5);

/// The fault for a stream with too few replicas, if it has too few. `cluster_size` is `None` if the servers cannot be
/// queried.
pub fn too_few_fault(stream_kind: StreamKind, info: &StreamInfo, cluster_size: Option<usize>) -> Option<Fault> {
    let has = info.config.num_replicas;
    let wanted = cluster_size.unwrap_or(CLUSTER_REPLICAS).min(CLUSTER_REPLICAS);
    (info.cluster.name.is_some() && has < wanted).then(|| {
        let message = format!(
            "{} is on only {has} of the NATS cluster's servers; restart one control service with --replicas {wanted} \
             to add copies",
            stream_kind.name()
        );
        Fault::new(FaultKind::FewReplicas, message)
    })
}

/// Raises a stream's number of replicas to `replicas`, if it has fewer.
pub async fn raise(api: &Api, stream: &str, replicas: usize) -> Result<(), LogError> {
    let raise = |config: &mut Value| {
        let Some(current) = config.get_mut("num_replicas") else { return false };
        let is_too_few = current.as_u64() < Some(replicas as u64);
        if is_too_few {
            *current = json!(replicas);
        }
        is_too_few
    };
    if api.edit_stream(stream, raise).await? {
        tracing::info!("the stream {stream} now has {replicas} replicas");
    }
    Ok(())
}

/// The servers that are behind on either stream, each with the time at which it fell behind.
#[derive(Debug, Default)]
pub struct LaggingServers(HashMap<String, Instant>);

impl LaggingServers {
    pub fn note<'a>(&mut self, streams: impl Iterator<Item = &'a StreamInfo>, now: Instant) {
        let behind = streams.flat_map(|info| &info.cluster.replicas).filter(|peer| !peer.current || peer.offline);
        self.0 = behind.map(|peer| (peer.name.clone(), self.0.get(&peer.name).copied().unwrap_or(now))).collect();
    }

    /// The servers that have been behind for longer than [`LAG_TIMEOUT`].
    pub fn lagging_too_long(&self, now: Instant) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |&(_, &since)| now >= since + LAG_TIMEOUT).map(|(server, _)| server)
    }
}

pub fn behind_fault(server: &str) -> Fault {
    let message =
        format!("NATS server {server} is down or behind, so new writes have one copy fewer; start it, or read its log");
    Fault::new(FaultKind::ReplicaBehind, message)
}
