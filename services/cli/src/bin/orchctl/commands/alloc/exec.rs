//! Runs a command inside a task, connected to orchctl's standard streams through Nomad's exec protocol.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use serde_json::{Value, json};
use tungstenite::Message;

use super::{choose_task, resolve_alloc_or_job};
use crate::client::{Client, Route, Socket, route};
use crate::output;

/// How often an idle session checks whether the terminal was resized.
const RESIZE_POLL_INTERVAL: Duration = Duration::from_millis(200);
const INPUT_CHUNK_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct StreamFlags {
    /// Give the command a terminal. This is the default when both input and output are terminals
    #[arg(short, long)]
    tty: bool,
    /// Give the command no terminal
    #[arg(short = 'T', long, conflicts_with = "tty")]
    no_tty: bool,
    /// Give the command no input
    #[arg(short, long)]
    no_input: bool,
    /// Pass standard input to the command. This is the default
    #[arg(short, conflicts_with = "no_input")]
    input: bool,
}

#[derive(clap::Args)]
pub struct Exec {
    /// The task, if the alloc has several
    #[arg(long)]
    task: Option<String>,
    /// Treat ALLOC as a job's ID, and use that job's newest running alloc
    #[arg(long)]
    job: bool,
    #[command(flatten)]
    streams: StreamFlags,
    /// The alloc's ID, or a prefix of it
    alloc: String,
    /// The program and its arguments, which are not passed through a shell
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let (client, alloc) = resolve_alloc_or_job(client, &self.alloc, self.job)?;
        let route = route!["client", "allocation", alloc.id, "exec"].with("command", json!(self.command));
        self.streams.run_session(&client, route.with("task", choose_task(&alloc, self.task)?))
    }
}

impl StreamFlags {
    /// Opens the websocket at `route`, relays the streams until the command exits, and returns its exit code.
    pub fn run_session(&self, client: &Client, route: Route) -> Result<ExitCode> {
        let is_interactive = !self.no_input && io::stdin().is_terminal();
        let tty = self.tty || (!self.no_tty && is_interactive && io::stdout().is_terminal());
        let socket = client.open_websocket(route.with("tty", tty))?;
        let mut session = Session { socket, is_input_open: true, terminal_size: None };
        let _raw_mode = (tty && is_interactive).then(RawMode::enter).transpose()?;
        if self.no_input {
            session.close_input()?;
        }
        loop {
            if tty {
                session.send_size_if_changed()?;
            }
            let Some(frame) = session.receive()? else {
                session.forward_input(RESIZE_POLL_INTERVAL)?;
                continue;
            };
            if let Some(exit_code) = print_frame(&frame)? {
                return Ok(exit_code);
            }
            session.forward_input(Duration::ZERO)?;
        }
    }
}

/// Prints a frame's output, and returns the command's exit code if the frame has it.
fn print_frame(frame: &Value) -> Result<Option<ExitCode>> {
    let data = |stream: &str| BASE64.decode(frame[stream]["data"].as_str().unwrap_or_default());
    output::bytes(&data("stdout")?)?;
    let _ = io::stderr().write_all(&data("stderr")?);
    let code = frame["result"]["exit_code"].as_i64().unwrap_or(0);
    Ok((frame["exited"] == true).then(|| u8::try_from(code).unwrap_or(u8::MAX).into()))
}

struct Session {
    socket: Socket,
    is_input_open: bool,
    /// The rows and columns that were last sent.
    terminal_size: Option<(u16, u16)>,
}

/// Turns `WouldBlock` into `None`. A message whose write would have blocked stays queued in the socket.
fn unless_blocked<T>(result: tungstenite::Result<T>) -> Result<Option<T>> {
    match result {
        Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some).context("the connection broke off, which ends the command"),
    }
}

impl Session {
    fn send(&mut self, frame: &Value) -> Result<()> {
        unless_blocked(self.socket.write(Message::text(frame.to_string()))).map(drop)
    }

    /// Returns `None` if nothing has arrived, and null for a message that is no frame, such as a ping.
    fn receive(&mut self) -> Result<Option<Value>> {
        match unless_blocked(self.socket.read())? {
            Some(Message::Text(text)) => Ok(Some(serde_json::from_str(&text)?)),
            Some(Message::Close(Some(close))) => bail!("{}", close.reason),
            Some(Message::Close(None)) => bail!("the server hung up"),
            Some(_) => Ok(Some(Value::Null)),
            None => Ok(None),
        }
    }

    fn send_size_if_changed(&mut self) -> Result<()> {
        let size = tcgetwinsize(stdout()).ok().map(|size| (size.ws_row, size.ws_col));
        let previous = std::mem::replace(&mut self.terminal_size, size);
        match size {
            Some((rows, columns)) if size != previous => {
                self.send(&json!({"tty_size": {"height": rows, "width": columns}}))
            }
            _ => Ok(()),
        }
    }

    fn close_input(&mut self) -> Result<()> {
        self.is_input_open = false;
        self.send(&json!({"stdin": {"close": true}}))
    }

    /// Waits up to `timeout` for the socket or standard input, and sends any input that is ready. For backpressure, it
    /// reads more input only once the previous chunk has been flushed.
    fn forward_input(&mut self, timeout: Duration) -> Result<()> {
        let is_flushed = unless_blocked(self.socket.flush())?.is_some();
        let socket_events = if is_flushed { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        let mut polled = vec![PollFd::new(self.socket.get_ref().tcp(), socket_events)];
        if is_flushed && self.is_input_open {
            polled.push(PollFd::from_borrowed_fd(stdin(), PollFlags::IN));
        }
        let _ = poll(&mut polled, Some(&Timespec::try_from(timeout)?));
        if polled.get(1).is_none_or(|input| input.revents().is_empty()) {
            return Ok(());
        }
        let mut buffer = vec![0; INPUT_CHUNK_BYTES];
        match rustix::io::retry_on_intr(|| rustix::io::read(stdin(), &mut buffer)).context("cannot read the input")? {
            0 => self.close_input(),
            length => self.send(&json!({"stdin": {"data": BASE64.encode(&buffer[..length])}})),
        }
    }
}

/// Keeps the terminal in raw mode until it is dropped, so that every key, including Ctrl-C, reaches the command.
struct RawMode {
    original: Termios,
}

impl RawMode {
    fn enter() -> Result<Self> {
        let original = tcgetattr(stdin())?;
        let mut raw = original.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self { original })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.original);
    }
}
