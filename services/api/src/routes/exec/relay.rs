//! Carries a command's streams between a client's websocket and its node, one piece at a time in each direction.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use orch_model::NodeId;
use orch_model::id::ExecId;
use orch_model::live::NodeError;
use orch_model::secret::unguessable;
use orch_rpc::exec::{Close, ExecCommand, ExecOutput, ExecRequest, InSession, ReadOutput, RenewLease, WriteInput};
use tokio::time::{sleep, timeout};

use super::frames;
use crate::Api;
use crate::access::{Caller, Denial};
use crate::error::{Error, Result};
use crate::http::{Params, StreamSlot};

/// How often the lease is renewed, for when a slow client holds up everything else.
const HOLD_PAUSE: Duration = Duration::from_secs(5);
/// How long a client has to take the last message, and to close its side.
const FAREWELL_TIME: Duration = Duration::from_secs(30);
/// What a websocket allows for the reason of its closing.
const REASON_BYTES: usize = 123;

/// Dropping it ends the command. If that word is lost, the lease runs out.
pub struct Relay {
    api: Arc<Api>,
    node: NodeId,
    exec: ExecId,
    _slot: StreamSlot,
}

impl Relay {
    pub fn new(api: &Arc<Api>, params: &Params, node: NodeId) -> Result<Self> {
        let exec = ExecId::from_u128(u128::from_be_bytes(unguessable()));
        Ok(Self { api: Arc::clone(api), node, exec, _slot: StreamSlot::take(api, params)? })
    }

    fn request<Q>(&self, step: Q) -> InSession<Q> {
        InSession { exec: self.exec, step }
    }

    /// It is asked for once, so that the command never runs twice.
    pub async fn open(&self, command: ExecCommand) -> Result<()> {
        self.api.ask_node(self.node, self.request(command)).await
    }

    async fn ask<Q: ExecRequest + Clone>(&self, step: Q) -> Result<Q::Output> {
        self.api.ask_node_with_retries(self.node, self.request(step)).await
    }

    /// `entitled` checks what the caller needs on top of the route's need.
    pub async fn run(self, socket: WebSocket, caller: Caller, entitled: impl Fn() -> Result<(), Denial>) {
        let (mut sink, mut source) = socket.split();
        let result = tokio::select! {
            result = self.pass_output(&mut sink) => result,
            result = self.pass_input(&mut source) => result,
            Err(error) = self.hold(entitled) => Err(error),
            denial = caller.lapsed(&self.api.replica) => Err(denial.into()),
            () = self.api.shutdown.cancelled() => Err(Error::ShuttingDown),
        };
        drop(self);
        let code = if result.is_ok() { close_code::NORMAL } else { close_code::ERROR };
        let reason = result.err().map(|error| error.to_string()).unwrap_or_default();
        let reason = reason[..reason.floor_char_boundary(REASON_BYTES)].into();
        // Closing with input unread would reset the connection, and lose the end of the output.
        let farewell = async {
            let _ = sink.send(Message::Close(Some(CloseFrame { code, reason }))).await;
            while let Some(Ok(_)) = source.next().await {}
        };
        let _ = timeout(FAREWELL_TIME, farewell).await;
    }

    /// Ends with the command, or when the client has gone.
    async fn pass_output(&self, sink: &mut SplitSink<WebSocket, Message>) -> Result<()> {
        let (mut number, text) = (0, |frame: serde_json::Value| Message::text(frame.to_string()));
        loop {
            let piece = self.ask(ReadOutput { number }).await?;
            number += u64::from(piece.is_some());
            let message = match piece {
                // Only a write shows that a client is gone, while its input waits unread.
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

    /// Ends when the client has gone.
    async fn pass_input(&self, source: &mut SplitStream<WebSocket>) -> Result<()> {
        let mut number = 0;
        while let Some(message) = source.next().await {
            let message = match message {
                Ok(message @ (Message::Text(_) | Message::Binary(_))) => message.into_data(),
                Ok(Message::Ping(_) | Message::Pong(_)) => continue,
                Ok(Message::Close(_)) => break,
                Err(_) => return Err(Error::Invalid { name: "a message", expected: "whole, and at most 1 MiB" }),
            };
            for input in frames::input(&message)? {
                while !self.ask(WriteInput { number, input: input.clone() }).await? {}
                number += 1;
            }
        }
        Ok(())
    }

    async fn hold(&self, entitled: impl Fn() -> Result<(), Denial>) -> Result<Infallible> {
        loop {
            sleep(HOLD_PAUSE).await;
            entitled()?;
            self.ask(RenewLease).await?;
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let (api, node, close) = (Arc::clone(&self.api), self.node, self.request(Close));
        tokio::spawn(async move { drop(api.ask_node(node, close).await) });
    }
}
