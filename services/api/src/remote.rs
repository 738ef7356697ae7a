//! Asking a node. Nodes open no port, so all that users want of one goes through here.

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

/// It covers the time for which a request may have the node wait.
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// A stream outlasts a restart of its node's agent: it asks for this long, with this pause, before it gives up.
const OUTAGE: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl Api {
    pub(crate) async fn ask_node<Q: NodeRequest>(&self, node: NodeId, request: Q) -> Result<Q::Output> {
        let reply = self.bus.ask(Topic::Node(node), request, ANSWER_TIME).await;
        Ok(reply.map_err(|cause| Error::NodeUnreachable { node, cause })??)
    }

    /// For a request that does no harm when it is repeated.
    pub(crate) async fn ask_node_with_retries<Q: NodeRequest + Clone>(
        &self,
        node: NodeId,
        request: Q,
    ) -> Result<Q::Output> {
        let began = Instant::now();
        loop {
            match self.ask_node(node, request.clone()).await {
                Err(Error::NodeUnreachable { .. } | Error::NodeRefused(NodeError::Busy))
                    if began.elapsed() < OUTAGE => {}
                answer => return answer,
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

impl Read {
    /// The node of an alloc that the caller may see.
    pub async fn node_of(&self, alloc: AllocId) -> Result<NodeId> {
        let (_, node) = self.look(&Watch::Alloc(alloc), |cluster| cluster.alloc(alloc).map(|row| row.node())).await?;
        Ok(node.ok_or(Rejection::UnknownAlloc(alloc))?)
    }
}
