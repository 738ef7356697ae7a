//! A user's command inside a running container.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use orch_keeper::engine::{Engine, EngineError, Frames};
use orch_node_core::Start;
use orch_rpc::exec::{ExecCommand, ExecInput, ExecOutput};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio_util::bytes::Bytes;

use super::exec::{Execution, find_container};
use crate::drivers::DriverError;
use crate::drivers::console::{END_OF_TEXT, ExecStdin, ExecStreams, chunks};
use crate::host::pool::Pool;

/// How often the engine is asked for the exit of a command whose output has ended.
const EXIT_POLL: Duration = Duration::from_millis(100);

pub async fn open(engine: Engine, pool: Pool, task: Start, command: ExecCommand) -> Result<ExecStreams, DriverError> {
    let (is_terminal, own_pool) = (command.terminal, pool.clone());
    let starting = pool.run(move || -> Result<_, EngineError> {
        let Some(container) = find_container(&engine, &task)? else { return Ok(None) };
        let words: Vec<_> = [&command.program].into_iter().chain(&command.args).collect();
        let wanted =
            json!({"Cmd": words, "Tty": is_terminal, "AttachStdin": true, "AttachStdout": true, "AttachStderr": true});
        let (execution, socket) = Execution::start(&engine, container, &wanted)?;
        Ok(Some((Arc::new(Running { execution, pool: own_pool }), socket)))
    });
    let (running, socket) = starting.await?.ok_or_else(|| DriverError::retryable("the task's container is gone"))?;
    socket.set_nonblocking(true)?;
    let (from, to) = UnixStream::from_std(socket)?.into_split();

    let mut frames = Frames::default();
    let split = move |chunk: Bytes| {
        let mut pieces = Vec::new();
        match is_terminal {
            true => pieces.push(ExecOutput::Stdout(chunk)),
            false => frames.split(&chunk, |is_error, bytes| {
                let piece = if is_error { ExecOutput::Stderr } else { ExecOutput::Stdout };
                pieces.push(piece(Bytes::copy_from_slice(bytes)));
            }),
        }
        stream::iter(pieces)
    };
    let input = Box::new(Stdin { socket: to, is_terminal, running: Arc::clone(&running) });
    Ok(ExecStreams { input, output: chunks(from).flat_map(split).chain(stream::once(running.exit())).boxed() })
}

/// Dropping it ends the command.
struct Running {
    execution: Execution,
    pool: Pool,
}

impl Running {
    fn ask<T: Send + 'static>(&self, work: impl FnOnce(&Execution) -> T + Send + 'static) -> impl Future<Output = T> {
        let execution = self.execution.clone();
        self.pool.run(move || work(&execution))
    }

    async fn exit(self: Arc<Self>) -> ExecOutput {
        loop {
            match self.ask(Execution::exit_code).await {
                Ok(Some(code)) => return ExecOutput::Exited(code),
                Ok(None) => tokio::time::sleep(EXIT_POLL).await,
                Err(error) => return ExecOutput::Failed(format!("the command's exit is not known: {error}")),
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.ask(Execution::end));
    }
}

struct Stdin {
    socket: OwnedWriteHalf,
    is_terminal: bool,
    running: Arc<Running>,
}

#[async_trait]
impl ExecStdin for Stdin {
    async fn send(&mut self, input: ExecInput) -> io::Result<()> {
        match input {
            ExecInput::Data(data) => self.socket.write_all(&data).await,
            ExecInput::End if self.is_terminal => self.socket.write_all(END_OF_TEXT).await,
            ExecInput::End => self.socket.shutdown().await,
            ExecInput::Resize { rows, columns } if self.is_terminal => {
                self.running.ask(move |execution| execution.resize(rows, columns)).await.map_err(io::Error::other)
            }
            ExecInput::Resize { .. } => Ok(()),
        }
    }
}
