//! An exec session inside a running container.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use orch_keeper::engine::{Engine, EngineError, Frames};
use orch_node_core::AttemptSpec;
use orch_rpc::exec::{ExecCommand, ExecInput, ExecOutput};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio_util::bytes::Bytes;

use super::exec::{ContainerExec, find_container};
use crate::drivers::DriverError;
use crate::drivers::session::{END_OF_INPUT, ExecStdin, ExecStreams, chunks};
use crate::host::pool::Pool;

/// How often the engine is asked for the exit of a command whose output has ended.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub async fn open(
    engine: Engine,
    pool: Pool,
    task: AttemptSpec,
    command: ExecCommand,
) -> Result<ExecStreams, DriverError> {
    let is_terminal = command.terminal;
    let own_pool = pool.clone();
    let starting = pool.run(move || -> Result<_, EngineError> {
        let Some(container) = find_container(&engine, &task)? else { return Ok(None) };
        let words: Vec<_> = [&command.program].into_iter().chain(&command.args).collect();
        let exec_config =
            json!({"Cmd": words, "Tty": is_terminal, "AttachStdin": true, "AttachStdout": true, "AttachStderr": true});
        let (command_handle, socket) = ContainerExec::start(&engine, container, &exec_config)?;
        Ok(Some((Arc::new(RunningCommand { command_handle, pool: own_pool }), socket)))
    });
    let (running, socket) = starting.await?.ok_or_else(|| DriverError::new("the task's container is gone"))?;
    socket.set_nonblocking(true)?;
    let (reader, writer) = UnixStream::from_std(socket)?.into_split();

    let mut frames = Frames::default();
    let split = move |chunk: Bytes| {
        let mut pieces = Vec::new();
        if is_terminal {
            pieces.push(ExecOutput::Stdout(chunk));
        } else {
            frames.split(&chunk, |is_stderr, bytes| {
                let piece = if is_stderr { ExecOutput::Stderr } else { ExecOutput::Stdout };
                pieces.push(piece(Bytes::copy_from_slice(bytes)));
            });
        }
        stream::iter(pieces)
    };
    let input = Box::new(ContainerStdin { socket: writer, is_terminal, running: Arc::clone(&running) });
    Ok(ExecStreams { input, output: chunks(reader).flat_map(split).chain(stream::once(running.exit())).boxed() })
}

/// The session's command. Dropping it kills the command.
struct RunningCommand {
    command_handle: ContainerExec,
    pool: Pool,
}

impl RunningCommand {
    fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&ContainerExec) -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        let command_handle = self.command_handle.clone();
        self.pool.run(move || work(&command_handle))
    }

    async fn exit(self: Arc<Self>) -> ExecOutput {
        loop {
            match self.call(ContainerExec::exit_code).await {
                Ok(Some(code)) => return ExecOutput::Exited(code),
                Ok(None) => tokio::time::sleep(EXIT_POLL_INTERVAL).await,
                Err(error) => return ExecOutput::Failed(format!("the command's exit is not known: {error}")),
            }
        }
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        drop(self.call(ContainerExec::kill));
    }
}

struct ContainerStdin {
    socket: OwnedWriteHalf,
    is_terminal: bool,
    running: Arc<RunningCommand>,
}

#[async_trait]
impl ExecStdin for ContainerStdin {
    async fn send(&mut self, input: ExecInput) -> io::Result<()> {
        match input {
            ExecInput::Data(data) => self.socket.write_all(&data).await,
            ExecInput::End if self.is_terminal => self.socket.write_all(END_OF_INPUT).await,
            ExecInput::End => self.socket.shutdown().await,
            ExecInput::Resize { rows, columns } if self.is_terminal => self
                .running
                .call(move |command_handle| command_handle.resize(rows, columns))
                .await
                .map_err(io::Error::other),
            ExecInput::Resize { .. } => Ok(()),
        }
    }
}
