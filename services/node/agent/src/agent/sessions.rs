//! The commands that users are running inside tasks. Each lasts while its api service keeps asking about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use orch_model::id::ExecId;
use orch_model::live::NodeError;
use orch_rpc::Caller;
use orch_rpc::exec::{
    Close, EXEC_LEASE, ExecCommand, ExecInput, ExecMessage, ExecOutput, InSession, MAX_EXEC_WAIT, RenewLease,
};
use orch_rpc::node::NodeMessage;
use tokio::sync::{Mutex, Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Agent;
use crate::drivers::ExecStreams;

const MAX_SESSIONS: usize = 32;

#[derive(Clone)]
pub(super) struct Sessions {
    open: Arc<parking_lot::Mutex<BTreeMap<ExecId, Arc<Session>>>>,
    room: Arc<Semaphore>,
}

impl Default for Sessions {
    fn default() -> Self {
        Self { open: Arc::default(), room: Arc::new(Semaphore::new(MAX_SESSIONS)) }
    }
}

struct Session {
    heard: Notify,
    closed: CancellationToken,
    input: Mutex<Input>,
    output: Mutex<Output>,
}

struct Input {
    taken: u64,
    queue: mpsc::Sender<ExecInput>,
}

struct Output {
    /// The last piece that was given, and its number. Its answer may have been lost.
    given: Option<(u64, ExecOutput)>,
    rest: BoxStream<'static, ExecOutput>,
}

impl Agent {
    pub(super) fn exec(&self, InSession { exec, step }: InSession<ExecMessage>, caller: Caller<NodeMessage>) {
        let session = self.sessions.open.lock().get(&exec).cloned();
        if let Some(session) = &session {
            session.heard.notify_one();
        }
        match (step, session) {
            (ExecMessage::Open(step), None) => self.answer(caller.exec_responder(&step), self.open_session(exec, step)),
            (ExecMessage::Open(step), Some(_)) => self.answer(caller.exec_responder(&step), async { Ok(()) }),
            (ExecMessage::Write(step), Some(session)) => {
                self.answer(caller.exec_responder(&step), session.write(step.number, step.input));
            }
            (ExecMessage::Read(step), Some(session)) => {
                self.answer(caller.exec_responder(&step), session.read(step.number))
            }
            (ExecMessage::RenewLease, Some(_)) => self.answer(caller.exec_responder(&RenewLease), async { Ok(()) }),
            (ExecMessage::Close, session) => {
                if let Some(session) = session {
                    session.closed.cancel();
                }
                self.answer(caller.exec_responder(&Close), async { Ok(()) });
            }
            (_, None) => self.answer(caller.refuser(), async { Err(gone()) }),
        }
    }

    fn open_session(&self, id: ExecId, command: ExecCommand) -> impl Future<Output = Result<(), NodeError>> + use<> {
        let task = self.core.running(command.alloc).into_iter().find(|task| task.attempt.task == command.task);
        let (sessions, runtime) = (self.sessions.clone(), Arc::clone(&self.runtime));
        async move {
            let task = task.ok_or_else(|| NodeError::Inapplicable("the task is not running".into()))?;
            let place = Arc::clone(&sessions.room).try_acquire_owned().map_err(|_| NodeError::Busy)?;
            let console = runtime.open_session(task, command).await;
            sessions.add(id, console.map_err(|error| NodeError::Inapplicable(error.to_string()))?, place);
            Ok(())
        }
    }
}

impl Sessions {
    fn add(self, id: ExecId, ExecStreams { input: mut keyboard, output }: ExecStreams, place: OwnedSemaphorePermit) {
        let (queue, mut queued) = mpsc::channel(1);
        let session = Arc::new(Session {
            heard: Notify::new(),
            closed: CancellationToken::new(),
            input: Mutex::new(Input { taken: 0, queue }),
            output: Mutex::new(Output { given: None, rest: output }),
        });
        self.open.lock().insert(id, Arc::clone(&session));
        tokio::spawn(async move {
            let typing = async {
                while let Some(input) = queued.recv().await {
                    // A command need not read its input.
                    let _ = keyboard.send(input).await;
                }
            };
            tokio::select! {
                () = typing => {}
                () = async { while timeout(EXEC_LEASE, session.heard.notified()).await.is_ok() {} } => {}
                () = session.closed.cancelled() => {}
            }
            session.closed.cancel();
            self.open.lock().remove(&id);
            drop(place);
        });
    }
}

impl Session {
    /// `None` if the work has to wait for too long.
    async fn briefly<T>(&self, work: impl Future<Output = Option<T>>) -> Result<Option<T>, NodeError> {
        match timeout(MAX_EXEC_WAIT, self.closed.run_until_cancelled(work)).await {
            Ok(done) => done.flatten().ok_or_else(gone).map(Some),
            Err(_) => Ok(None),
        }
    }

    async fn write(self: Arc<Self>, number: u64, piece: ExecInput) -> Result<bool, NodeError> {
        let writing = async {
            let mut input = self.input.lock().await;
            if number == input.taken {
                input.queue.send(piece).await.ok()?;
                input.taken += 1;
            }
            (number < input.taken).then_some(())
        };
        Ok(self.briefly(writing).await?.is_some())
    }

    async fn read(self: Arc<Self>, number: u64) -> Result<Option<ExecOutput>, NodeError> {
        let reading = async {
            let mut output = self.output.lock().await;
            if number == output.given.as_ref().map_or(0, |(last, _)| last + 1) {
                output.given = Some((number, output.rest.next().await?));
            }
            output.given.clone().filter(|&(given, _)| given == number).map(|(_, piece)| piece)
        };
        self.briefly(reading).await
    }
}

fn gone() -> NodeError {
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
    async fn a_repeated_step_neither_loses_nor_doubles_anything() {
        let (sessions, id, (echo, mut echoed)) = (Sessions::default(), ExecId::from_u128(1), mpsc::channel(8));
        let output = futures_util::stream::poll_fn(move |context| echoed.poll_recv(context)).boxed();
        let place = Arc::clone(&sessions.room).try_acquire_owned().unwrap();
        sessions.clone().add(id, ExecStreams { input: Box::new(Echo(echo.clone())), output }, place);
        let session = || Arc::clone(&sessions.open.lock()[&id]);
        for (number, text) in [(0, "a"), (0, "a"), (1, "b"), (0, "a"), (2, "c")] {
            while !session().write(number, ExecInput::Data(text.into())).await.unwrap() {}
        }
        for (number, text) in [(0, "a"), (0, "a"), (1, "b"), (2, "c"), (2, "c")] {
            assert_eq!(session().read(number).await, Ok(Some(ExecOutput::Stdout(text.into()))));
        }
        assert_eq!(session().read(9).await, Err(gone()));
        session().closed.cancel();
        echo.closed().await;
    }
}
