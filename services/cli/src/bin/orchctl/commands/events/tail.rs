//! `orchctl events tail`. After a broken connection it reconnects, and prints each event exactly once.

use std::io::{BufRead, BufReader, Read};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use chrono::SecondsFormat;
use orch_nomad::event::{ErrorLine, EventLine, GapLine, Heartbeat};
use serde_json::value::RawValue;

use crate::client::{self, ClusterFlags, Route, TIMEOUT, route};
use crate::{output, resolve, time_arg};

const MAX_LINE_BYTES: u64 = 16 << 20;
const INITIAL_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Tail {
    /// The first index to show. With 0, start at the oldest event that is kept
    #[arg(long, default_value_t = 0, value_name = "INDEX")]
    from: u64,
    /// The last index to show. Implies --no-follow
    #[arg(long, value_name = "INDEX")]
    to: Option<u64>,
    /// Start with the last N events
    #[arg(long, value_name = "N")]
    last: Option<u64>,
    /// Stop after N events, and any more that share the last one's index. Implies --no-follow
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Only the events of this job and of its evals, plans and allocs. Give the job's full ID
    #[arg(long)]
    job: Option<String>,
    /// Only this alloc's events. Give its ID, or a prefix of it
    #[arg(long)]
    alloc: Option<String>,
    /// Only this node's events. Give its name, its ID, or a prefix of its ID
    #[arg(long)]
    node: Option<String>,
    /// Only events of this type, such as AllocPlaced
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Only events by this actor, such as user:alice
    #[arg(long)]
    actor: Option<String>,
    /// Only events from this time on, such as "10m ago"
    #[arg(long, value_name = "TIME", value_parser = time_arg::parse_time)]
    since: Option<String>,
    /// Only events up to this time. Implies --no-follow
    #[arg(long, value_name = "TIME", value_parser = time_arg::parse_time)]
    until: Option<String>,
    /// Stop at the current end of the log
    #[arg(long)]
    no_follow: bool,
    /// Print each event as one JSON object
    #[arg(long)]
    json: bool,
    /// Print a sentence instead of each event's data
    #[arg(long, conflicts_with = "json")]
    summary: bool,
}

enum StreamLine<'a> {
    Event(EventLine<&'a RawValue>),
    Gap(GapLine),
    Error(ErrorLine),
    Heartbeat,
}

impl<'a> StreamLine<'a> {
    /// Tries each kind of line in turn, because serde's untagged enums cannot hold a `RawValue`.
    fn parse(text: &'a str) -> Result<Self> {
        let not_an_event = match serde_json::from_str(text) {
            Ok(event) => return Ok(Self::Event(event)),
            Err(error) => error,
        };
        (serde_json::from_str(text).map(|Heartbeat {}| Self::Heartbeat))
            .or_else(|_| serde_json::from_str(text).map(Self::Gap))
            .or_else(|_| serde_json::from_str(text).map(Self::Error))
            .map_err(|_| not_an_event)
            .context("the server sent a line that is not an event")
    }
}

/// How one connection ended.
enum ConnectionEnd {
    Closed,
    Broken(anyhow::Error),
}

impl Tail {
    pub fn run(mut self, cluster: &ClusterFlags) -> Result<()> {
        if cluster.at.is_some() {
            bail!("--at does not apply to events; choose a span with --from, --since and --until");
        }
        let client = cluster.client()?;
        if let Some(node) = &mut self.node {
            match resolve::node(&client, node) {
                Ok(resolved) => *node = resolved.id.to_string(),
                // A node that has been collected is not listed, but the log still has its events.
                Err(_) if resolve::is_uuid_prefix(node) => {}
                Err(error) => return Err(error),
            }
        }
        let mut position = Position::at(self.from);
        let mut stream = client.stream(self.route_from(&mut position), Some(TIMEOUT))?;
        loop {
            let reason = match self.print_events(BufReader::new(stream), &mut position, output::line)? {
                ConnectionEnd::Closed if !self.follows() => return Ok(()),
                ConnectionEnd::Broken(error) if !self.follows() => {
                    return Err(error.context(format!("the events broke off; go on with --from {}", position.index)));
                }
                ConnectionEnd::Closed => anyhow!("the server closed it"),
                ConnectionEnd::Broken(error) => error,
            };
            output::notice(&format!("lost the connection ({reason:#}); will resume at index {}", position.index));
            let mut backoff = INITIAL_BACKOFF;
            stream = loop {
                thread::sleep(backoff);
                match client.stream(self.route_from(&mut position), Some(TIMEOUT)) {
                    Err(error) if client::is_transient(&error) => backoff = MAX_BACKOFF.min(backoff * 2),
                    result => break result?,
                }
            };
        }
    }

    fn follows(&self) -> bool {
        !self.no_follow && self.until.is_none() && self.to.is_none() && self.limit.is_none()
    }

    fn route_from(&self, position: &mut Position) -> Route {
        // `--last` applies only until an event is printed, or a heartbeat shows that there was none. After that, a new
        // connection must bring every event since, however many there are.
        let last = self.last.filter(|_| position.printed == 0 && !position.has_caught_up);
        route!["orch", "events"]
            .with("from", position.start_connection())
            .with("follow", self.follows())
            .with_optional("to", self.to)
            .with_optional("limit", self.limit)
            .with_optional("last", last)
            .with_optional("job", self.job.as_ref())
            .with_optional("alloc", self.alloc.as_ref())
            .with_optional("node", self.node.as_ref())
            .with_optional("type", self.kind.as_ref())
            .with_optional("actor", self.actor.as_ref())
            .with_optional("since", self.since.as_ref())
            .with_optional("until", self.until.as_ref())
    }

    /// Prints the events of one connection. It returns `Err` only for a failure that reconnecting would not fix.
    fn print_events(
        &self,
        mut stream: impl BufRead,
        position: &mut Position,
        mut print: impl FnMut(&str) -> Result<()>,
    ) -> Result<ConnectionEnd> {
        loop {
            let mut text = String::new();
            match stream.by_ref().take(MAX_LINE_BYTES).read_line(&mut text) {
                Ok(0) => return Ok(ConnectionEnd::Closed),
                Ok(_) if text.ends_with('\n') => {}
                Ok(length) if length as u64 == MAX_LINE_BYTES => bail!("an event is over {MAX_LINE_BYTES} bytes long"),
                Ok(_) => return Ok(ConnectionEnd::Broken(anyhow!("it ended within a line"))),
                Err(error) => return Ok(ConnectionEnd::Broken(error.into())),
            }
            match StreamLine::parse(&text)? {
                StreamLine::Error(ErrorLine { error, retry: true }) => {
                    return Ok(ConnectionEnd::Broken(anyhow!(error)));
                }
                StreamLine::Error(ErrorLine { error, retry: false }) => bail!(error),
                StreamLine::Gap(line) => output::notice(&line.gap),
                StreamLine::Heartbeat => position.has_caught_up = true,
                StreamLine::Event(event) if !position.count_and_check_new(event.index.0) => {}
                StreamLine::Event(_) if self.json => print(text.trim_end())?,
                StreamLine::Event(event) => print(&self.format_event(&event))?,
            }
        }
    }

    fn format_event(&self, event: &EventLine<&RawValue>) -> String {
        let time = event.time.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true);
        let content = if self.summary { &event.summary } else { event.data.get() };
        format!("{:<6} {:<20} {time} {} {content}", event.index, event.kind, event.actor)
    }
}

/// How far the output has got. A record's events share its index, and a connection can break between two of them.
struct Position {
    index: u64,
    /// How many events at `index` have been printed.
    printed: usize,
    /// How many events at `index` the current connection has delivered.
    received: usize,
    /// Whether a heartbeat has come since the last event. The server sends one only at the end of the log.
    has_caught_up: bool,
}

impl Position {
    fn at(index: u64) -> Self {
        Self { index, printed: 0, received: 0, has_caught_up: false }
    }

    /// Returns the index for a new connection to start from.
    fn start_connection(&mut self) -> u64 {
        self.received = 0;
        self.index
    }

    /// Counts a received event, and returns whether it has not been printed before.
    fn count_and_check_new(&mut self, index: u64) -> bool {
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

    const HEARTBEAT: &str = "{}\n";

    fn tail(args: &[&str]) -> Tail {
        let command = Tail::augment_args(clap::Command::new("tail").no_binary_name(true));
        Tail::from_arg_matches(&command.get_matches_from(args)).unwrap()
    }

    fn event_line(index: u64, kind: &str) -> String {
        let rest = r#""time":"2030-01-31T12:00:00Z","actor":"node:a","subject":"orch.intent","summary":"""#;
        format!("{{\"index\":{index},\"type\":\"{kind}\",{rest},\"data\":{{\"b\":1,\"a\":2}}}}\n")
    }

    fn printed(tail: &Tail, stream: &str, position: &mut Position) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        tail.print_events(stream.as_bytes(), position, |line| {
            lines.push(format!("{line}\n"));
            Ok(())
        })?;
        Ok(lines)
    }

    #[test]
    fn wherever_connections_break_each_event_is_printed_once() {
        let events = [(1, "a"), (2, "b"), (2, "c"), (2, "d"), (5, "e")];
        let stream_from = |first: u64| -> String {
            let wanted = events.iter().filter(|(index, _)| *index >= first);
            wanted.map(|&(index, kind)| event_line(index, kind) + HEARTBEAT).collect()
        };
        let tail = tail(&["--json"]);
        for cut in 0..stream_from(0).len() {
            let mut position = Position::at(0);
            let mut lines = Vec::new();
            for length in [cut, cut / 2, usize::MAX] {
                let stream = stream_from(position.start_connection());
                lines.extend(printed(&tail, &stream[..length.min(stream.len())], &mut position).unwrap());
            }
            assert_eq!(lines.concat(), stream_from(0).replace(HEARTBEAT, ""), "cut at {cut}");
        }
    }

    #[test]
    fn events_that_arrive_during_a_reconnect_are_not_cut_to_the_last_few() {
        let (tail, mut position) = (tail(&["--last", "1"]), Position::at(0));
        assert!(tail.route_from(&mut position).url("").contains("last=1"));
        printed(&tail, HEARTBEAT, &mut position).unwrap();
        assert!(!tail.route_from(&mut position).url("").contains("last="));
    }

    #[test]
    fn a_line_holds_index_type_time_actor_and_data() {
        let lines = printed(&tail(&[]), &event_line(7, "AllocAcked"), &mut Position::at(0)).unwrap();
        assert_eq!(
            lines[0].split_whitespace().collect::<Vec<_>>(),
            ["7", "AllocAcked", "2030-01-31T12:00:00Z", "node:a", r#"{"b":1,"a":2}"#]
        );
    }

    #[test]
    fn an_error_line_that_allows_no_retry_ends_the_command() {
        let error = printed(&tail(&[]), "{\"error\":\"a gap\",\"retry\":false}\n", &mut Position::at(0)).unwrap_err();
        assert_eq!(error.to_string(), "a gap");
    }
}
