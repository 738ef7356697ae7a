//! `orchctl alloc logs`. A task's output is printed byte for byte.

use std::io::Read;

use anyhow::{Context, Result};

use super::{choose_among, locate};
use crate::client::{Client, Route, TIMEOUT, route};
use crate::output;

const DEFAULT_TAIL_LINES: usize = 10;
/// How much of the end of a log is searched for its last lines: at first, and at most.
const FIRST_TAIL_BYTES: usize = 64 << 10;
const MAX_TAIL_BYTES: usize = 64 << 20;

#[derive(clap::Args)]
pub struct Logs {
    /// The alloc's ID, or a prefix of it
    alloc: String,
    /// The task, if the alloc has several
    #[arg(value_name = "TASK")]
    task_by_position: Option<String>,
    /// The same as the TASK argument
    #[arg(long, conflicts_with = "task_by_position")]
    task: Option<String>,
    /// Treat ALLOC as a job's ID, and use that job's newest alloc, preferring a running one
    #[arg(long)]
    job: bool,
    /// Read standard error
    #[arg(long)]
    stderr: bool,
    /// Read standard output. This is the default
    #[arg(long, conflicts_with = "stderr")]
    stdout: bool,
    /// Keep printing until the task ends
    #[arg(short, long)]
    follow: bool,
    /// Start 10 lines from the end
    #[arg(long)]
    tail: bool,
    /// Start this many lines from the end
    #[arg(short = 'n', long)]
    lines: Option<usize>,
    /// Start this many bytes from the end
    #[arg(short = 'c', long, conflicts_with = "lines")]
    bytes: Option<usize>,
}

impl Logs {
    pub fn run(self, client: &Client) -> Result<()> {
        let (client, alloc) = locate(client, &self.alloc, self.job)?;
        let task = choose_among(&alloc.tasks, self.task.or(self.task_by_position))?;
        let log = route!["client", "fs", "logs", alloc.id]
            .with("task", task)
            .with("type", if self.stderr { "stderr" } else { "stdout" })
            .with("plain", true);
        let route = match (self.bytes, self.lines.or(self.tail.then_some(DEFAULT_TAIL_LINES))) {
            (Some(bytes), _) => from_end(&log, bytes),
            (None, None) => log.with("origin", "start").with("offset", 0),
            (None, Some(lines)) => {
                let tail = fetch_last_lines(&client, &log, lines)?;
                if !self.follow {
                    return output::bytes(&tail);
                }
                from_end(&log, tail.len())
            }
        };
        // With `plain`, the server sends the raw bytes and no heartbeats. A task may be silent for any length of time,
        // so `--follow` has no timeout.
        let mut stream = client.stream(route.with("follow", self.follow), (!self.follow).then_some(TIMEOUT))?;
        let mut buffer = vec![0; 64 << 10];
        loop {
            match stream.read(&mut buffer).context("the log broke off before its end")? {
                0 => return Ok(()),
                length => output::bytes(&buffer[..length])?,
            }
        }
    }
}

fn from_end(log: &Route, bytes: usize) -> Route {
    log.clone().with("origin", "end").with("offset", bytes)
}

/// The API takes offsets in bytes, so this reads ever further back until it has enough lines.
fn fetch_last_lines(client: &Client, log: &Route, lines: usize) -> Result<Vec<u8>> {
    let mut window_bytes = FIRST_TAIL_BYTES;
    loop {
        let mut tail = Vec::new();
        let stream = client.stream(from_end(log, window_bytes), Some(TIMEOUT))?;
        stream.take(2 * MAX_TAIL_BYTES as u64).read_to_end(&mut tail).context("the log broke off before its end")?;
        match start_of_last_lines(&tail, lines) {
            Some(start) => return Ok(tail.split_off(start)),
            None if tail.len() < window_bytes || window_bytes >= MAX_TAIL_BYTES => return Ok(tail),
            None => window_bytes *= 4,
        }
    }
}

/// Returns `None` if `text` does not include the newline before its last `lines` lines.
fn start_of_last_lines(text: &[u8], lines: usize) -> Option<usize> {
    if lines == 0 {
        return Some(text.len());
    }
    let text = text.strip_suffix(b"\n").unwrap_or(text);
    let (newline, _) = text.iter().enumerate().rev().filter(|&(_, &byte)| byte == b'\n').nth(lines - 1)?;
    Some(newline + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_counted_from_the_end_with_or_without_a_last_newline() {
        assert_eq!(start_of_last_lines(b"a\nb\nc\n", 2), Some(2));
        assert_eq!(start_of_last_lines(b"a\nb\nc", 1), Some(4));
        assert_eq!(start_of_last_lines(b"a\nb\n", 0), Some(4));
        assert_eq!(start_of_last_lines(b"a\nb\n", 2), None);
    }
}
