//! `orchctl alloc exec` and `orchctl job action`: a command inside a task, joined to this one's standard streams.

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

use super::logs::{choose_task, find_alloc};
use crate::client::{Client, Route};
use crate::output::{self, Page};
use crate::resolve;
use crate::shapes::Alloc;
use crate::socket::Socket;

/// How often the terminal's size is looked at.
const IDLE_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Streams {
    /// Give it a terminal, which is the default when both input and output are one
    #[arg(short, long)]
    tty: bool,
    /// Give it no terminal
    #[arg(short = 'T', long, conflicts_with = "tty")]
    no_tty: bool,
    /// Give it no input
    #[arg(short, long)]
    no_input: bool,
    /// Give it this command's input, which is the default
    #[arg(short, conflicts_with = "no_input")]
    input: bool,
}

#[derive(clap::Args)]
pub struct Exec {
    /// The task, if the alloc has several
    #[arg(long)]
    task: Option<String>,
    /// Take ALLOC as a job, and use its newest running alloc
    #[arg(long)]
    job: bool,
    #[command(flatten)]
    streams: Streams,
    /// The alloc's ID, or the start of it
    alloc: String,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let (client, alloc) = find_alloc(client, &self.alloc, self.job)?;
        let route = Route::new(["client", "allocation", &alloc.id, "exec"]).with("command", json!(self.command));
        self.streams.join(&client, route.with("task", choose_task(&alloc, self.task)?))
    }
}

#[derive(clap::Args)]
pub struct Action {
    /// Its ID, or the start of it
    job: String,
    /// The action to run. Without it, they are listed
    action: Option<String>,
    /// The task, if several have such an action
    #[arg(long)]
    task: Option<String>,
    /// The alloc's ID, or the start of it. By default, the newest running one that has the action
    #[arg(long)]
    alloc: Option<String>,
    #[command(flatten)]
    streams: Streams,
}

impl Action {
    pub fn run(self, client: &Client) -> Result<ExitCode> {
        let (client, job) = resolve::job(client, &self.job)?;
        let actions: Vec<Value> = client.get(Route::new(["job", &job.id, "actions"]))?;
        let fields = ["Name", "TaskGroupName", "TaskName", "Command"];
        let rows = actions.iter().map(|it| fields.map(|field| output::text(&it[field])));
        let Some(wanted) = self.action else {
            let mut page = Page::default();
            page.table("", ["Action", "Group", "Task", "Command"], rows);
            return page.print_or("The job has no actions.").map(super::succeeded);
        };
        let mut allocs: Vec<Alloc> = client.get(Route::new(["job", &job.id, "allocations"]))?;
        allocs.retain(|it| it.client_status == "running" && it.id.starts_with(self.alloc.as_deref().unwrap_or("")));
        let meant = rows.filter(|[name, _, task, _]| *name == wanted && self.task.as_ref().is_none_or(|it| it == task));
        let places: Vec<_> = meant
            .filter_map(|[_, group, task, _]| Some((allocs.iter().rfind(|it| it.task_group == group)?, task)))
            .collect();
        let (alloc, task) = match &places[..] {
            [only] => only,
            [] => bail!("no running alloc has the action {wanted:?}; `orchctl job action JOB` lists them"),
            _ => bail!("several tasks have the action {wanted:?}; choose one with --task or --alloc"),
        };
        let route = Route::new(["job", &job.id, "action"]).with("action", wanted).with("allocID", &alloc.id);
        self.streams.join(&client, route.with("task", task))
    }
}

impl Streams {
    fn join(&self, client: &Client, route: Route) -> Result<ExitCode> {
        let is_attended = !self.no_input && io::stdin().is_terminal();
        let tty = self.tty || (!self.no_tty && is_attended && io::stdout().is_terminal());
        let mut session = Session { socket: client.connect(route.with("tty", tty))?, reads: true, size: None };
        let _raw = (tty && is_attended).then(RawMode::enter).transpose()?;
        if self.no_input {
            session.end_input()?;
        }
        loop {
            if tty {
                session.tell_size()?;
            }
            let frame = session.receive()?;
            if let Some(code) = frame.as_ref().map(show).transpose()?.flatten() {
                return Ok(code);
            }
            session.send_input(if frame.is_some() { Duration::ZERO } else { IDLE_PAUSE })?;
        }
    }
}

/// Passes a frame's output on, and returns the exit code if it holds that.
fn show(frame: &Value) -> Result<Option<ExitCode>> {
    let data = |stream: &str| BASE64.decode(frame[stream]["data"].as_str().unwrap_or_default());
    output::bytes(&data("stdout")?)?;
    let _ = io::stderr().write_all(&data("stderr")?);
    let code = frame["result"]["exit_code"].as_i64().unwrap_or(0);
    Ok((frame["exited"] == true).then(|| u8::try_from(code).unwrap_or(u8::MAX).into()))
}

struct Session {
    socket: Socket,
    /// Whether standard input has yet to end.
    reads: bool,
    size: Option<(u16, u16)>,
}

/// `None` for what would have blocked. A message that was to be written is queued all the same.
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

    fn receive(&mut self) -> Result<Option<Value>> {
        match unless_blocked(self.socket.read())? {
            Some(Message::Text(text)) => Ok(Some(serde_json::from_str(&text)?)),
            Some(Message::Close(frame)) => bail!("{}", frame.as_ref().map_or("the server hung up", |it| &it.reason)),
            other => Ok(other.map(|_| Value::Null)),
        }
    }

    fn tell_size(&mut self) -> Result<()> {
        let size = tcgetwinsize(stdout()).ok().map(|size| (size.ws_row, size.ws_col));
        match (std::mem::replace(&mut self.size, size) != size, size) {
            (true, Some((rows, columns))) => self.send(&json!({"tty_size": {"height": rows, "width": columns}})),
            _ => Ok(()),
        }
    }

    fn end_input(&mut self) -> Result<()> {
        self.reads = false;
        self.send(&json!({"stdin": {"close": true}}))
    }

    /// Waits until there is something to do. More input is read only once the last has been sent.
    fn send_input(&mut self, patience: Duration) -> Result<()> {
        let is_flushed = unless_blocked(self.socket.flush())?.is_some();
        let wanted = if is_flushed { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        let mut sources = vec![PollFd::new(self.socket.get_ref().tcp(), wanted)];
        sources.extend((is_flushed && self.reads).then(|| PollFd::from_borrowed_fd(stdin(), PollFlags::IN)));
        let _ = poll(&mut sources, Some(&Timespec::try_from(patience)?));
        if sources.get(1).is_none_or(|input| input.revents().is_empty()) {
            return Ok(());
        }
        let mut buffer = vec![0; 64 << 10];
        match rustix::io::retry_on_intr(|| rustix::io::read(stdin(), &mut buffer)).context("cannot read the input")? {
            0 => self.end_input(),
            length => self.send(&json!({"stdin": {"data": BASE64.encode(&buffer[..length])}})),
        }
    }
}

/// While it lasts, every key goes to the command, Ctrl-C too. It holds the settings to go back to.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Result<Self> {
        let before = tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
