//! A user's command inside a task, in one form for every driver.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, future};
use orch_keeper::{Ends, Outcome, Session};
use orch_rpc::exec::{ExecInput, ExecOutput, MAX_EXEC_CHUNK_BYTES};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio_util::bytes::Bytes;
use tokio_util::io::ReaderStream;

/// What ends the input of a terminal.
pub const END_OF_TEXT: &[u8] = b"\x04";
/// What a terminal is called where the task names none.
pub const TERMINAL_TYPE: &str = "xterm";
/// How long output is waited for once the command has exited, in case something that it left holds its streams open.
const LINGER: Duration = Duration::from_millis(500);

pub struct ExecStreams {
    pub input: Box<dyn ExecStdin>,
    /// It ends with the exit. Dropping it ends the command.
    pub output: BoxStream<'static, ExecOutput>,
}

#[async_trait]
pub trait ExecStdin: Send {
    /// Waits until the command has room for it. An error means that the command no longer reads.
    async fn send(&mut self, input: ExecInput) -> io::Result<()>;
}

pub fn chunks(source: impl AsyncRead + Send + 'static) -> BoxStream<'static, Bytes> {
    // A terminal that has been closed gives an error.
    ReaderStream::with_capacity(source, MAX_EXEC_CHUNK_BYTES).filter_map(|chunk| future::ready(chunk.ok())).boxed()
}

impl ExecStreams {
    pub fn of_process(Session { ends, line }: Session) -> io::Result<Self> {
        let reading = |end| unblocked(end).and_then(pipe::Receiver::from_owned_fd_unchecked).map(chunks);
        let (input, is_terminal, output) = match ends {
            Ends::Terminal(end) => (end.try_clone()?, true, reading(end)?.map(ExecOutput::Stdout).boxed()),
            Ends::Pipes { input, output, errors } => {
                let (output, errors) = (reading(output)?, reading(errors)?);
                (input, false, stream::select(output.map(ExecOutput::Stdout), errors.map(ExecOutput::Stderr)).boxed())
            }
        };
        let input = Stdin { end: Some(pipe::Sender::from_owned_fd_unchecked(unblocked(input)?)?), is_terminal };
        line.set_nonblocking(true)?;
        let exit = exit(UnixStream::from_std(line)?).boxed().shared();
        let output = stream::unfold((output, exit.clone()), async |(mut output, exit)| {
            let silence = exit.clone().then(|_| tokio::time::sleep(LINGER));
            let piece = tokio::select! {
                biased;
                piece = output.next() => piece?,
                () = silence => return None,
            };
            Some((piece, (output, exit)))
        });
        Ok(Self { input: Box::new(input), output: output.chain(stream::once(exit)).boxed() })
    }
}

fn unblocked(end: OwnedFd) -> io::Result<OwnedFd> {
    rustix::io::ioctl_fionbio(&end, true)?;
    Ok(end)
}

async fn exit(mut line: UnixStream) -> ExecOutput {
    let mut said = Vec::new();
    let _ = line.read_to_end(&mut said).await;
    match Session::outcome(&said) {
        Some(Outcome::Code(code)) => ExecOutput::Exited(code),
        Some(Outcome::Signal(signal)) => ExecOutput::Exited(128 + signal),
        Some(Outcome::NotStarted(failure)) => ExecOutput::Failed(failure.message),
        Some(Outcome::Unknown) | None => ExecOutput::Failed("the command was ended with its task".into()),
    }
}

struct Stdin {
    /// `None` once it is closed.
    end: Option<pipe::Sender>,
    is_terminal: bool,
}

#[async_trait]
impl ExecStdin for Stdin {
    async fn send(&mut self, input: ExecInput) -> io::Result<()> {
        let Some(end) = &mut self.end else { return Ok(()) };
        match input {
            ExecInput::Data(data) => end.write_all(&data).await?,
            ExecInput::End if self.is_terminal => end.write_all(END_OF_TEXT).await?,
            ExecInput::End => self.end = None,
            ExecInput::Resize { rows, columns } if self.is_terminal => {
                tcsetwinsize(&*end, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?;
            }
            ExecInput::Resize { .. } => {}
        }
        Ok(())
    }
}
