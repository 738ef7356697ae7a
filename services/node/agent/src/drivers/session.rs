//! The streams of an exec session, which is a user's command inside a task. All drivers use these same types.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, future};
use orch_keeper::{Outcome, Session, SessionStreams};
use orch_rpc::exec::{ExecInput, ExecOutput, MAX_EXEC_CHUNK_BYTES};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio_util::bytes::Bytes;
use tokio_util::io::ReaderStream;

/// Ctrl-D, which ends the input of a terminal.
pub const END_OF_INPUT: &[u8] = b"\x04";
/// The value of `TERM` if the task does not set it.
pub const TERMINAL_TYPE: &str = "xterm";
/// How long to wait for more output once the command has exited. A process that it left behind can hold its streams
/// open.
const LINGER: Duration = Duration::from_millis(500);

pub struct ExecStreams {
    pub input: Box<dyn ExecStdin>,
    /// The last item is the command's exit. Dropping the stream kills the command.
    pub output: BoxStream<'static, ExecOutput>,
}

#[async_trait]
pub trait ExecStdin: Send {
    /// Waits until the command can take the input. An error means that the command has stopped reading.
    async fn send(&mut self, input: ExecInput) -> io::Result<()>;
}

pub fn chunks(source: impl AsyncRead + Send + 'static) -> BoxStream<'static, Bytes> {
    // Reading a terminal that has been closed gives an error, which is its normal end.
    ReaderStream::with_capacity(source, MAX_EXEC_CHUNK_BYTES).filter_map(|chunk| future::ready(chunk.ok())).boxed()
}

impl ExecStreams {
    /// Wraps a session that a keeper has started.
    pub fn of_process(Session { streams, socket }: Session) -> io::Result<Self> {
        let read_chunks =
            |descriptor| set_nonblocking(descriptor).and_then(pipe::Receiver::from_owned_fd_unchecked).map(chunks);
        let (input, is_terminal, output) = match streams {
            SessionStreams::Terminal(descriptor) => {
                (descriptor.try_clone()?, true, read_chunks(descriptor)?.map(ExecOutput::Stdout).boxed())
            }
            SessionStreams::Pipes { stdin, stdout, stderr } => {
                let stdout = read_chunks(stdout)?.map(ExecOutput::Stdout);
                let stderr = read_chunks(stderr)?.map(ExecOutput::Stderr);
                (stdin, false, stream::select(stdout, stderr).boxed())
            }
        };
        let input = ProcessStdin {
            descriptor: Some(pipe::Sender::from_owned_fd_unchecked(set_nonblocking(input)?)?),
            is_terminal,
        };
        socket.set_nonblocking(true)?;
        let exit = exit(UnixStream::from_std(socket)?).boxed().shared();
        let output = stream::unfold((output, exit.clone()), async |(mut output, exit)| {
            let timeout = exit.clone().then(|_| tokio::time::sleep(LINGER));
            let piece = tokio::select! {
                biased;
                piece = output.next() => piece?,
                () = timeout => return None,
            };
            Some((piece, (output, exit)))
        });
        Ok(Self { input: Box::new(input), output: output.chain(stream::once(exit)).boxed() })
    }
}

fn set_nonblocking(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&descriptor, true)?;
    Ok(descriptor)
}

/// Waits for the keeper to report how the command ended.
async fn exit(mut socket: UnixStream) -> ExecOutput {
    let mut reply = Vec::new();
    let _ = socket.read_to_end(&mut reply).await;
    match Session::outcome(&reply) {
        Some(Outcome::Code(code)) => ExecOutput::Exited(code),
        Some(Outcome::Signal(signal)) => ExecOutput::Exited(128 + signal),
        Some(Outcome::NotStarted(failure)) => ExecOutput::Failed(failure.message),
        Some(Outcome::Unknown) | None => ExecOutput::Failed("the command was ended with its task".into()),
    }
}

struct ProcessStdin {
    /// `None` once it is closed.
    descriptor: Option<pipe::Sender>,
    is_terminal: bool,
}

#[async_trait]
impl ExecStdin for ProcessStdin {
    async fn send(&mut self, input: ExecInput) -> io::Result<()> {
        let Some(descriptor) = &mut self.descriptor else { return Ok(()) };
        match input {
            ExecInput::Data(data) => descriptor.write_all(&data).await?,
            ExecInput::End if self.is_terminal => descriptor.write_all(END_OF_INPUT).await?,
            ExecInput::End => self.descriptor = None,
            ExecInput::Resize { rows, columns } if self.is_terminal => {
                tcsetwinsize(&*descriptor, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?;
            }
            ExecInput::Resize { .. } => {}
        }
        Ok(())
    }
}
