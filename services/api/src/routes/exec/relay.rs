//! Relays a command's streams between a client's websocket and its node, one chunk at a time in each direction.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use orch_model::NodeId;
use orch_model::id::ExecId;
use orch_model::live::NodeError;
use orch_model::secret::secure_random_bytes;
use orch_rpc::exec::{Close, ExecCommand, ExecOutput, ExecRequest, InSession, ReadOutput, RenewLease, WriteInput};
use tokio::time::{sleep, timeout};

use super::frames;
use crate::Api;
use crate::access::{Caller, Denial};
use crate::error::{Error, Result};
use crate::http::{Params, StreamPermit};

/// How often the session's lease on the node is renewed. Reads and writes renew it too, but a slow client can stall
/// both.
const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_secs(5);
/// How long a client gets to receive the close frame, and to close its own side.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest reason that fits in a websocket's close frame.
const MAX_REASON_BYTES: usize = 123;

/// One exec session. Dropping it asks the node to end the command. If that request is lost, the lease expires.
pub struct Relay {
    api: Arc<Api>,
    node: NodeId,
    exec: ExecId,
    _slot: StreamPermit,
}

impl Relay {
    pub fn new(api: &Arc<Api>, params: &Params, node: NodeId) -> Result<Self> {
        let exec = ExecId::from_u128(u128::from_be_bytes(secure_random_bytes()));
        Ok(Self { api: Arc::clone(api), node, exec, _slot: StreamPermit::take(api, params)? })
    }

    fn in_session<Q>(&self, step: Q) -> InSession<Q> {
        InSession { exec: self.exec, step }
    }

    /// Starts the command on the node. The request is never retried, so that the command cannot run twice.
    pub async fn open(&self, command: ExecCommand) -> Result<()> {
        self.api.request_node(self.node, self.in_session(command)).await
    }

    async fn send_with_retries<Q: ExecRequest + Clone>(&self, step: Q) -> Result<Q::Output> {
        self.api.request_node_with_retries(self.node, self.in_session(step)).await
    }

    /// Relays until the session ends. `check_access` checks what the caller needs on top of the route's own
    /// requirement, and is called again at intervals.
    pub async fn run(self, socket: WebSocket, caller: Caller, check_access: impl Fn() -> Result<(), Denial>) {
        let (mut sink, mut source) = socket.split();
        let result = tokio::select! {
            result = self.relay_output(&mut sink) => result,
            result = self.relay_input(&mut source) => result,
            Err(error) = self.renew_lease(check_access) => Err(error),
            denial = caller.until_denied(&self.api.replica) => Err(denial.into()),
            () = self.api.shutdown.cancelled() => Err(Error::ShuttingDown),
        };
        drop(self);
        let code = if result.is_ok() { close_code::NORMAL } else { close_code::ERROR };
        let reason = result.err().map(|error| error.to_string()).unwrap_or_default();
        let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].into();
        // Closing with input unread would reset the connection, and lose the end of the output.
        let closing = async {
            let _ = sink.send(Message::Close(Some(CloseFrame { code, reason }))).await;
            while let Some(Ok(_)) = source.next().await {}
        };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }

    /// Returns when the command has ended or the client has disconnected.
    async fn relay_output(&self, sink: &mut SplitSink<WebSocket, Message>) -> Result<()> {
        let text = |frame: serde_json::Value| Message::text(frame.to_string());
        // Chunks are numbered in each direction, so that a retried request neither skips nor repeats one.
        let mut number = 0;
        loop {
            let chunk = self.send_with_retries(ReadOutput { number }).await?;
            number += u64::from(chunk.is_some());
            let message = match chunk {
                // There is no output yet, so the client is pinged. If the command is not reading its input, the
                // websocket is not read either, and only a write can reveal that the client has disconnected.
                None => Message::Ping(Default::default()),
                Some(ExecOutput::Stdout(data)) => text(frames::output("stdout", &data)),
                Some(ExecOutput::Stderr(data)) => text(frames::output("stderr", &data)),
                Some(ExecOutput::Failed(reason)) => return Err(NodeError::Inapplicable(reason).into()),
                Some(ExecOutput::Exited(code)) => {
                    for frame in frames::exit(code) {
                        let _ = sink.send(text(frame)).await;
                    }
                    return Ok(());
                }
            };
            if sink.send(message).await.is_err() {
                return Ok(());
            }
        }
    }

    /// Returns when the client has disconnected.
    async fn relay_input(&self, source: &mut SplitStream<WebSocket>) -> Result<()> {
        let mut number = 0;
        while let Some(message) = source.next().await {
            let message = match message {
                Ok(message @ (Message::Text(_) | Message::Binary(_))) => message.into_data(),
                Ok(Message::Ping(_) | Message::Pong(_)) => continue,
                Ok(Message::Close(_)) => break,
                Err(_) => return Err(Error::Invalid { name: "a message", expected: "whole, and at most 1 MiB" }),
            };
            for input in frames::input(&message)? {
                // The node returns false while the command has not taken the input yet.
                while !self.send_with_retries(WriteInput { number, input: input.clone() }).await? {}
                number += 1;
            }
        }
        Ok(())
    }

    async fn renew_lease(&self, check_access: impl Fn() -> Result<(), Denial>) -> Result<Infallible> {
        loop {
            sleep(LEASE_RENEWAL_INTERVAL).await;
            check_access()?;
            self.send_with_retries(RenewLease).await?;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let api = Arc::clone(&self.api);
        let node = self.node;
        let close = self.in_session(Close);
        tokio::spawn(async move { drop(api.request_node(node, close).await) });
    }
}
