//! `orchctl alloc logs`. A task's output is passed on byte for byte.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use crate::client::{Client, Route, TIMEOUT};
use crate::shapes::Alloc;
use crate::{output, resolve};

const DEFAULT_LINES: usize = 10;
/// How far back from the end of a log lines are looked for.
const MAX_TAIL_BYTES: usize = 64 << 20;
const FIRST_TAIL_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Logs {
    /// The alloc's ID, or the start of it
    alloc: String,
    /// The task, if the alloc has several
    #[arg(value_name = "TASK")]
    task_by_position: Option<String>,
    /// The task, as a flag
    #[arg(long, conflicts_with = "task_by_position")]
    task: Option<String>,
    /// Take ALLOC as a job, and read its newest alloc, a running one if there is one
    #[arg(long)]
    job: bool,
    /// Read standard error
    #[arg(long)]
    stderr: bool,
    /// Read standard output, which is the default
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
        let (client, alloc) = find_alloc(client, &self.alloc, self.job)?;
        let task = choose_task(&alloc, self.task.or(self.task_by_position))?;
        let log = Route::new(["client", "fs", "logs", &alloc.id])
            .with("task", task)
            .with("type", if self.stderr { "stderr" } else { "stdout" })
            .with("plain", true);
        let route = match (self.bytes, self.lines.or(self.tail.then_some(DEFAULT_LINES))) {
            (Some(bytes), _) => from_end(&log, bytes),
            (None, None) => log.with("origin", "start").with("offset", 0),
            (None, Some(lines)) => {
                let tail = last_lines(&client, &log, lines)?;
                if !self.follow {
                    return output::bytes(&tail);
                }
                from_end(&log, tail.len())
            }
        };
        // A plain log has no heartbeats, and a task may be silent for any time.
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

/// With `of_job`, the newest alloc of that job, a running one if there is one.
pub fn find_alloc(client: &Client, prefix: &str, of_job: bool) -> Result<(Client, Alloc)> {
    if !of_job {
        ensure!(resolve::could_start_an_id(prefix), "{prefix:?} is no alloc's ID; add --job if it names a job");
        return resolve::alloc(client, prefix);
    }
    let (client, job) = resolve::job(client, prefix)?;
    let allocs: Vec<Alloc> = client.get(Route::new(["job", &job.id, "allocations"]))?;
    let newest = allocs.into_iter().max_by_key(|alloc| (alloc.client_status == "running", alloc.create_index));
    Ok((client, newest.with_context(|| format!("job {:?} has no allocs; `orchctl job status` says why", job.id))?))
}

pub fn choose_task(alloc: &Alloc, named: Option<String>) -> Result<String> {
    let tasks: Vec<_> = alloc.task_states.keys().map(String::as_str).collect();
    match (named, &tasks[..]) {
        (_, []) => bail!("no task of the alloc has started; `orchctl alloc status` says what it waits for"),
        (None, [only]) => Ok((*only).to_owned()),
        (Some(named), _) if tasks.contains(&named.as_str()) => Ok(named),
        (Some(named), _) => bail!("the alloc has no task {named:?}; name one of its tasks: {}", tasks.join(", ")),
        (None, _) => bail!("name one of the alloc's tasks: {}", tasks.join(", ")),
    }
}

fn from_end(log: &Route, bytes: usize) -> Route {
    log.clone().with("origin", "end").with("offset", bytes)
}

/// The API counts bytes, so this reads further and further back until it has enough lines.
fn last_lines(client: &Client, log: &Route, lines: usize) -> Result<Vec<u8>> {
    let mut reach = FIRST_TAIL_BYTES;
    loop {
        let mut tail = Vec::new();
        let stream = client.stream(from_end(log, reach), Some(TIMEOUT))?;
        stream.take(2 * MAX_TAIL_BYTES as u64).read_to_end(&mut tail).context("the log broke off before its end")?;
        match start_of_last_lines(&tail, lines) {
            Some(start) => return Ok(tail.split_off(start)),
            None if tail.len() < reach || reach >= MAX_TAIL_BYTES => return Ok(tail),
            None => reach *= 4,
        }
    }
}

/// `None` when `text` does not reach back to the end of the line before them.
fn start_of_last_lines(text: &[u8], lines: usize) -> Option<usize> {
    let Some(skipped) = lines.checked_sub(1) else { return Some(text.len()) };
    let body = text.strip_suffix(b"\n").unwrap_or(text);
    body.iter().enumerate().rev().filter(|&(_, &byte)| byte == b'\n').nth(skipped).map(|(at, _)| at + 1)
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
