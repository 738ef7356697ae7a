//! `orchctl events`.

use std::io::{BufRead, BufReader, Read};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::replay::Replay;
use crate::client::{self, Route, TIMEOUT, Target};
use crate::{output, resolve, when};

const MAX_LINE_BYTES: u64 = 16 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the log, one event a line (index, type, time, actor, data), and follow it
    Tail(Tail),
    /// Play a span of history, and show what each record changed
    Replay(Replay),
}

#[derive(clap::Args)]
pub struct Tail {
    /// The first index to show; 0 is the first that is kept
    #[arg(long, default_value_t = 0, value_name = "INDEX")]
    from: u64,
    /// The last index to show. It implies --no-follow
    #[arg(long, value_name = "INDEX")]
    to: Option<u64>,
    /// Start with the last N events
    #[arg(long, value_name = "N")]
    last: Option<u64>,
    /// Stop after N events, at the end of their record. It implies --no-follow
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Only this job's events, with those of its evals, plans and allocs. Give its whole ID
    #[arg(long)]
    job: Option<String>,
    /// Only this alloc's events. Give its ID, or the start of it
    #[arg(long)]
    alloc: Option<String>,
    /// Only this node's events. Give its name, its ID, or the start of its ID
    #[arg(long)]
    node: Option<String>,
    /// Only events of this type, such as AllocPlaced
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Only events by this actor, such as user:alice
    #[arg(long)]
    actor: Option<String>,
    /// Only events from this time on, such as "10m ago"
    #[arg(long, value_name = "TIME", value_parser = when::time)]
    since: Option<String>,
    /// Only events up to this time. It implies --no-follow
    #[arg(long, value_name = "TIME", value_parser = when::time)]
    until: Option<String>,
    /// Stop at the log's present end
    #[arg(long)]
    no_follow: bool,
    /// Print each event as one JSON object
    #[arg(long)]
    json: bool,
    /// Print a plain sentence in place of each event's data
    #[arg(long, conflicts_with = "json")]
    summary: bool,
}

impl Command {
    pub fn run(self, target: &Target) -> Result<()> {
        match self {
            Self::Tail(tail) => tail.run(target),
            Self::Replay(replay) => replay.run(target),
        }
    }
}

/// A line of the stream: an event, a gap at its start, a failure, or else a heartbeat.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    index: Option<u64>,
    #[serde(rename = "type")]
    kind: String,
    time: String,
    actor: String,
    summary: String,
    data: Option<Box<RawValue>>,
    gap: Option<String>,
    error: Option<String>,
    /// Whether the error can pass.
    retry: bool,
}

/// How one connection ended.
enum End {
    Closed,
    Broken(anyhow::Error),
}

impl Tail {
    fn run(mut self, target: &Target) -> Result<()> {
        if target.at.is_some() {
            bail!("--at does not apply to events; choose a span with --from, --since and --until");
        }
        let client = target.client()?;
        if let Some(node) = &mut self.node {
            match resolve::node(&client, node) {
                Ok(found) => *node = found.id,
                // The log knows the nodes that were collected too.
                Err(_) if resolve::could_start_an_id(node) => {}
                Err(error) => return Err(error),
            }
        }
        let mut position = Position::at(self.from);
        let mut stream = client.stream(self.route(&mut position), Some(TIMEOUT))?;
        loop {
            let reason = match self.print(BufReader::new(stream), &mut position, output::line)? {
                End::Closed if !self.follows() => return Ok(()),
                End::Broken(error) if !self.follows() => {
                    return Err(error.context(format!("the events broke off; go on with --from {}", position.index)));
                }
                End::Closed => anyhow!("the server closed it"),
                End::Broken(error) => error,
            };
            output::notice(&format!("lost the connection ({reason:#}); will resume at index {}", position.index));
            let mut delay = FIRST_RETRY;
            stream = loop {
                thread::sleep(delay);
                match client.stream(self.route(&mut position), Some(TIMEOUT)) {
                    Err(error) if client::is_transient(&error) => delay = SLOWEST_RETRY.min(delay * 2),
                    result => break result?,
                }
            };
        }
    }

    fn follows(&self) -> bool {
        !self.no_follow && self.until.is_none() && self.to.is_none() && self.limit.is_none()
    }

    fn route(&self, position: &mut Position) -> Route {
        let filters = [
            ("job", &self.job),
            ("alloc", &self.alloc),
            ("node", &self.node),
            ("type", &self.kind),
            ("actor", &self.actor),
            ("since", &self.since),
            ("until", &self.until),
        ];
        let route = Route::new(["orch", "events"]).with("from", position.resume()).with("follow", self.follows());
        // Once something has been printed, a new connection must go on from there, however much has come since.
        let last = self.last.filter(|_| position.printed == 0);
        let route = route.with_some("to", self.to).with_some("limit", self.limit).with_some("last", last);
        filters.into_iter().fold(route, |route, (key, value)| route.with_some(key, value.as_ref()))
    }

    /// Prints what one connection brings. An error is one that connecting again would not mend.
    fn print(
        &self,
        mut stream: impl BufRead,
        position: &mut Position,
        mut print: impl FnMut(&str) -> Result<()>,
    ) -> Result<End> {
        loop {
            let mut text = String::new();
            match stream.by_ref().take(MAX_LINE_BYTES).read_line(&mut text) {
                Ok(0) => return Ok(End::Closed),
                Ok(_) if text.ends_with('\n') => {}
                Ok(length) if length as u64 == MAX_LINE_BYTES => bail!("an event is over {MAX_LINE_BYTES} bytes long"),
                Ok(_) => return Ok(End::Broken(anyhow!("it ended within a line"))),
                Err(error) => return Ok(End::Broken(error.into())),
            }
            let line: Line = serde_json::from_str(&text).context("the server sent a line that is not an event")?;
            match (&line.error, &line.gap) {
                (Some(error), _) if line.retry => return Ok(End::Broken(anyhow!("{error}"))),
                (Some(error), _) => bail!("{error}"),
                (None, Some(gap)) => output::notice(gap),
                (None, None) => {}
            }
            let Some(index) = line.index.filter(|&index| position.is_new(index)) else { continue };
            if self.json {
                print(text.trim_end())?;
            } else {
                let data = if self.summary { &line.summary } else { line.data.as_deref().map_or("{}", RawValue::get) };
                print(&format!("{index:<6} {:<20} {} {} {data}", line.kind, line.time, line.actor))?;
            }
        }
    }
}

/// How far the output has got. A record's events share its index, so a connection can break between two of them.
struct Position {
    index: u64,
    /// Events at `index` that were printed, and that this connection has brought.
    printed: usize,
    received: usize,
}

impl Position {
    fn at(index: u64) -> Self {
        Self { index, printed: 0, received: 0 }
    }

    /// The index for a new connection to start from.
    fn resume(&mut self) -> u64 {
        self.received = 0;
        self.index
    }

    fn is_new(&mut self, index: u64) -> bool {
        if index != self.index {
            *self = Self::at(index);
        }
        self.received += 1;
        let is_new = self.received > self.printed;
        self.printed = self.printed.max(self.received);
        is_new
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn tail(args: &[&str]) -> Tail {
        let command = Tail::augment_args(clap::Command::new("tail").no_binary_name(true));
        Tail::from_arg_matches(&command.get_matches_from(args)).unwrap()
    }

    fn printed(tail: &Tail, stream: &str, position: &mut Position) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        tail.print(stream.as_bytes(), position, |line| {
            lines.push(format!("{line}\n"));
            Ok(())
        })?;
        Ok(lines)
    }

    #[test]
    fn wherever_connections_break_each_event_is_printed_once() {
        let events = [1, 2, 2, 2, 5]
            .iter()
            .zip('a'..)
            .map(|(&at, kind)| (at, format!("{{\"index\":{at},\"type\":\"{kind}\"}}\n")));
        let from = |first: u64| {
            events.clone().filter(|(at, _)| *at >= first).map(|(_, line)| line + "{}\n").collect::<String>()
        };
        let tail = tail(&["--json"]);
        for cut in 0..from(0).len() {
            let (mut position, mut lines) = (Position::at(0), Vec::new());
            for length in [cut, cut / 2, usize::MAX] {
                let stream = from(position.resume());
                lines.extend(printed(&tail, &stream[..length.min(stream.len())], &mut position).unwrap());
            }
            assert_eq!(lines.concat(), from(0).replace("{}\n", ""), "cut at {cut}");
        }
    }

    #[test]
    fn a_line_holds_index_type_time_actor_and_data() {
        let stream =
            "{\"index\":7,\"type\":\"AllocAcked\",\"time\":\"T\",\"actor\":\"node:a\",\"data\":{\"b\":1,\"a\":2}}\n";
        let lines = printed(&tail(&[]), stream, &mut Position::at(0)).unwrap();
        assert_eq!(
            lines[0].split_whitespace().collect::<Vec<_>>(),
            ["7", "AllocAcked", "T", "node:a", r#"{"b":1,"a":2}"#]
        );
    }

    #[test]
    fn a_gap_is_an_error() {
        let error = printed(&tail(&[]), "{\"error\":\"a gap\"}\n", &mut Position::at(0)).unwrap_err();
        assert_eq!(error.to_string(), "a gap");
    }
}
