//! Requests to a node. Nodes open no port, so this service relays users' requests to them, over NATS.

use std::time::Duration;

use orch_api_core::Rejection;
use orch_model::live::NodeError;
use orch_model::{AllocId, NodeId};
use orch_rpc::Topic;
use orch_rpc::node::NodeRequest;
use tokio::time::{Instant, sleep};

use crate::Api;
use crate::error::{Error, Result};
use crate::http::Read;
use crate::wakeups::Watch;

/// How long a node has to reply. Some requests ask the node to wait for data, and this is longer than any such wait.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stream retries, and the pause between attempts, so that it survives a restart of the node's agent.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Api {
    pub(crate) async fn request_node<Q: NodeRequest>(&self, node: NodeId, request: Q) -> Result<Q::Output> {
        let reply = self.bus.request(Topic::Node(node), request, REPLY_TIMEOUT).await;
        Ok(reply.map_err(|cause| Error::NodeUnreachable { node, cause })??)
    }

    /// Sends an idempotent request, and retries while the node is unreachable or busy.
    pub(crate) async fn request_node_with_retries<Q: NodeRequest + Clone>(
        &self,
        node: NodeId,
        request: Q,
    ) -> Result<Q::Output> {
        let began = Instant::now();
        loop {
            match self.request_node(node, request.clone()).await {
                Err(Error::NodeUnreachable { .. } | Error::NodeRefused(NodeError::Busy))
                    if began.elapsed() < OUTAGE_TIMEOUT => {}
                result => return result,
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

impl Read {
    /// Returns the node of an alloc, if the caller may see the alloc.
    pub async fn node_of(&self, alloc: AllocId) -> Result<NodeId> {
        let (_, node) = self.query(&Watch::Alloc(alloc), |cluster| cluster.alloc(alloc).map(|row| row.node())).await?;
        Ok(node.ok_or(Rejection::UnknownAlloc(alloc))?)
    }
}
