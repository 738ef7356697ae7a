//! Exec sessions: the commands that users run inside tasks. An api service relays each session as a series of requests.
//! Each request renews the session's lease, and the command is killed when the lease runs out.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use orch_model::id::ExecId;
use orch_model::live::NodeError;
use orch_node_core::Core;
use orch_rpc::Caller;
use orch_rpc::exec::{
    Close, EXEC_LEASE, ExecCommand, ExecInput, ExecMessage, ExecOutput, InSession, MAX_EXEC_WAIT, RenewLease,
};
use orch_rpc::node::NodeMessage;
use tokio::sync::{Mutex, Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Pending;
use super::server::respond;
use crate::drivers::{ExecStreams, TaskRuntime};

const MAX_SESSIONS: usize = 32;

#[derive(Clone)]
pub(super) struct ExecSessions {
    open: Arc<parking_lot::Mutex<BTreeMap<ExecId, Arc<Session>>>>,
    permits: Arc<Semaphore>,
}

impl Default for ExecSessions {
    fn default() -> Self {
        Self { open: Arc::default(), permits: Arc::new(Semaphore::new(MAX_SESSIONS)) }
    }
}

struct Session {
    lease_renewed: Notify,
    closed: CancellationToken,
    input: Mutex<Input>,
    output: Mutex<Output>,
}

struct Input {
    /// The number of the next piece of input. A piece with a lower number is a retry, and is not written again.
    next_number: u64,
    queue: mpsc::Sender<ExecInput>,
}

struct Output {
    /// The last piece of output that was sent, and its number. It is kept because the reply may have been lost.
    last_sent: Option<(u64, ExecOutput)>,
    rest: BoxStream<'static, ExecOutput>,
}

impl ExecSessions {
    pub fn handle(
        &self,
        InSession { exec, step }: InSession<ExecMessage>,
        caller: Caller<NodeMessage>,
        core: &Core,
        runtime: &Arc<dyn TaskRuntime>,
        pending: &Pending,
    ) {
        let session = self.open.lock().get(&exec).cloned();
        if let Some(session) = &session {
            session.lease_renewed.notify_one();
        }
        match (step, session) {
            (ExecMessage::Open(step), None) => {
                respond(pending, caller.exec_responder(&step), self.open_session(exec, step, core, Arc::clone(runtime)))
            }
            (ExecMessage::Open(step), Some(_)) => respond(pending, caller.exec_responder(&step), async { Ok(()) }),
            (ExecMessage::Write(step), Some(session)) => {
                respond(pending, caller.exec_responder(&step), session.write(step.number, step.input));
            }
            (ExecMessage::Read(step), Some(session)) => {
                respond(pending, caller.exec_responder(&step), session.read(step.number))
            }
            (ExecMessage::RenewLease, Some(_)) => {
                respond(pending, caller.exec_responder(&RenewLease), async { Ok(()) })
            }
            (ExecMessage::Close, session) => {
                if let Some(session) = session {
                    session.closed.cancel();
                }
                respond(pending, caller.exec_responder(&Close), async { Ok(()) });
            }
            (_, None) => respond(pending, caller.error_responder(), async { Err(session_gone()) }),
        }
    }

    fn open_session(
        &self,
        id: ExecId,
        command: ExecCommand,
        core: &Core,
        runtime: Arc<dyn TaskRuntime>,
    ) -> impl Future<Output = Result<(), NodeError>> + use<> {
        let task = core.running(command.alloc).into_iter().find(|task| task.attempt.task == command.task);
        let sessions = self.clone();
        async move {
            let task = task.ok_or_else(|| NodeError::Inapplicable("the task is not running".into()))?;
            let permit = Arc::clone(&sessions.permits).try_acquire_owned().map_err(|_| NodeError::Busy)?;
            let streams = runtime.open_session(task, command).await;
            sessions.add(id, streams.map_err(|error| NodeError::Inapplicable(error.to_string()))?, permit);
            Ok(())
        }
    }

    /// Registers a session, and forwards its input until it is closed or its lease runs out.
    fn add(self, id: ExecId, ExecStreams { input: mut stdin, output }: ExecStreams, permit: OwnedSemaphorePermit) {
        let (queue, mut queued) = mpsc::channel(1);
        let session = Arc::new(Session {
            lease_renewed: Notify::new(),
            closed: CancellationToken::new(),
            input: Mutex::new(Input { next_number: 0, queue }),
            output: Mutex::new(Output { last_sent: None, rest: output }),
        });
        self.open.lock().insert(id, Arc::clone(&session));
        tokio::spawn(async move {
            let forward_input = async {
                while let Some(input) = queued.recv().await {
                    // A command need not read its input.
                    let _ = stdin.send(input).await;
                }
            };
            tokio::select! {
                () = forward_input => {}
                () = async { while timeout(EXEC_LEASE, session.lease_renewed.notified()).await.is_ok() {} } => {}
                () = session.closed.cancelled() => {}
            }
            session.closed.cancel();
            self.open.lock().remove(&id);
            drop(permit);
        });
    }
}

impl Session {
    /// Returns `None` if the work takes longer than a request may block.
    async fn with_timeout<T>(&self, work: impl Future<Output = Option<T>>) -> Result<Option<T>, NodeError> {
        match timeout(MAX_EXEC_WAIT, self.closed.run_until_cancelled(work)).await {
            Ok(done) => done.flatten().ok_or_else(session_gone).map(Some),
            Err(_) => Ok(None),
        }
    }

    /// Queues a piece of input for the command. Returns false if that timed out, and the api service then sends it
    /// again.
    async fn write(self: Arc<Self>, number: u64, piece: ExecInput) -> Result<bool, NodeError> {
        let writing = async {
            let mut input = self.input.lock().await;
            if number == input.next_number {
                input.queue.send(piece).await.ok()?;
                input.next_number += 1;
            }
            (number < input.next_number).then_some(())
        };
        Ok(self.with_timeout(writing).await?.is_some())
    }

    /// Returns the piece of output with this number, or `None` if the command has not produced it in time.
    async fn read(self: Arc<Self>, number: u64) -> Result<Option<ExecOutput>, NodeError> {
        let reading = async {
            let mut output = self.output.lock().await;
            if number == output.last_sent.as_ref().map_or(0, |(last, _)| last + 1) {
                output.last_sent = Some((number, output.rest.next().await?));
            }
            output.last_sent.clone().filter(|&(last_sent, _)| last_sent == number).map(|(_, piece)| piece)
        };
        self.with_timeout(reading).await
    }
}

fn session_gone() -> NodeError {
    NodeError::Inapplicable("the command was ended: its node's agent has restarted, or was out of reach".into())
}

#[cfg(test)]
mod tests {
    use std::io;

    use async_trait::async_trait;

    use super::*;
    use crate::drivers::ExecStdin;

    struct Echo(mpsc::Sender<ExecOutput>);

    #[async_trait]
    impl ExecStdin for Echo {
        async fn send(&mut self, input: ExecInput) -> io::Result<()> {
            let ExecInput::Data(data) = input else { return Ok(()) };
            self.0.send(ExecOutput::Stdout(data)).await.map_err(io::Error::other)
        }
    }

    #[tokio::test]
    async fn a_retried_read_or_write_neither_loses_nor_duplicates_data() {
        let sessions = ExecSessions::default();
        let id = ExecId::from_u128(1);
        let (echo, mut echoed) = mpsc::channel(8);
        let output = futures_util::stream::poll_fn(move |context| echoed.poll_recv(context)).boxed();
        let permit = Arc::clone(&sessions.permits).try_acquire_owned().unwrap();
        sessions.clone().add(id, ExecStreams { input: Box::new(Echo(echo.clone())), output }, permit);
        let session = || Arc::clone(&sessions.open.lock()[&id]);
        for (number, text) in [(0, "a"), (0, "a"), (1, "b"), (0, "a"), (2, "c")] {
            while !session().write(number, ExecInput::Data(text.into())).await.unwrap() {}
        }
        for (number, text) in [(0, "a"), (0, "a"), (1, "b"), (2, "c"), (2, "c")] {
            assert_eq!(session().read(number).await, Ok(Some(ExecOutput::Stdout(text.into()))));
        }
        assert_eq!(session().read(9).await, Err(session_gone()));
        session().closed.cancel();
        echo.closed().await;
    }
}
