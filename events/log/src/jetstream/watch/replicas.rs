//! How many servers hold a stream, and whether they keep up.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::LogError;
use crate::fault::{Fault, FaultKind};
use crate::jetstream::api::Api;
use crate::jetstream::scrub::Content;
use crate::jetstream::settings::{CLUSTER_REPLICAS, StreamInfo};

/// Under load a follower is often a write behind.
const LAG_TIMEOUT: Duration = Duration::from_secs(5);

/// `cluster_size` is `None` where the servers cannot be asked.
pub fn too_few(content: Content, info: &StreamInfo, cluster_size: Option<usize>) -> Option<Fault> {
    let (has, wanted) = (info.config.num_replicas, cluster_size.unwrap_or(CLUSTER_REPLICAS).min(CLUSTER_REPLICAS));
    (info.cluster.name.is_some() && has < wanted).then(|| {
        let message = format!(
            "{} is on only {has} of the NATS cluster's servers; restart one control service with --replicas {wanted} \
             to add copies",
            content.name()
        );
        Fault::new(FaultKind::FewReplicas, message)
    })
}

pub async fn raise(api: &Api, stream: &str, replicas: usize) -> Result<(), LogError> {
    let raise = |config: &mut Value| {
        let too_few = config.get_mut("num_replicas").filter(|has| has.as_u64() < Some(replicas as u64));
        too_few.map(|has| *has = json!(replicas)).is_some()
    };
    if api.edit_stream(stream, raise).await? {
        tracing::info!("the stream {stream} now has {replicas} replicas");
    }
    Ok(())
}

/// Since when each server has been behind with any of the streams.
#[derive(Debug, Default)]
pub struct Laggards(HashMap<String, Instant>);

impl Laggards {
    pub fn note<'a>(&mut self, streams: impl Iterator<Item = &'a StreamInfo>, now: Instant) {
        let behind = streams.flat_map(|info| &info.cluster.replicas).filter(|peer| !peer.current || peer.offline);
        self.0 = behind.map(|peer| (peer.name.clone(), self.0.get(&peer.name).copied().unwrap_or(now))).collect();
    }

    pub fn lasting(&self, now: Instant) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |&(_, &since)| now >= since + LAG_TIMEOUT).map(|(server, _)| server)
    }
}

pub fn behind(server: &str) -> Fault {
    let message =
        format!("NATS server {server} is down or behind, so new writes have one copy fewer; start it, or read its log");
    Fault::new(FaultKind::ReplicaBehind, message)
}
