//! All of orchctl's output. It escapes control characters, so that text from a job cannot control the terminal.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use chrono::{Local, SecondsFormat};
use orch_model::Timestamp;
use orch_nomad::OrEmpty;
use serde_json::Value;
use tabwriter::TabWriter;

/// Standard output was closed by its reader, as with `| head`. This error ends the program without a message.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ClosedPipe;

/// The flags that choose how a command prints what it reads.
#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Show full IDs, and more detail
    #[arg(long)]
    pub verbose: bool,
}

impl Format {
    /// The ID, shortened unless the user asked for full ones.
    pub fn id(&self, id: impl Display) -> String {
        let id = id.to_string();
        if self.verbose { id } else { short_id(&id).to_owned() }
    }

    pub fn optional_id(&self, id: OrEmpty<impl Display>) -> String {
        id.0.map(|id| self.id(id)).unwrap_or_default()
    }
}

pub fn short_id(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}

/// Escapes control characters and bidirectional overrides as JSON would, so a line of JSON keeps its meaning.
pub fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

/// Writes bytes to standard output without escaping them, and flushes.
pub fn bytes(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

pub fn line(text: &str) -> Result<()> {
    bytes((printable(text) + "\n").as_bytes())
}

/// Prints a line and ignores a failure, for commands whose exit code must give their outcome even if nobody is reading.
pub fn progress(text: &str) {
    let _ = line(text);
}

pub fn json(value: &Value) -> Result<()> {
    bytes(printable_lines(&format!("{value:#}")).as_bytes())
}

/// Writes lines to standard error. A failure is ignored, because there is nowhere left to report it.
pub fn notice(text: &str) {
    let _ = io::stderr().write_all(printable_lines(text).as_bytes());
}

/// Makes a table's row from values that implement `Display`.
macro_rules! row {
    ($($cell:expr),+ $(,)?) => {
        [$($cell.to_string()),+]
    };
}
pub(crate) use row;

/// Text that consists of tables and lists, with blank lines between them. An empty section is left out.
#[derive(Default)]
pub struct Sections(String);

impl Sections {
    /// Adds `NAME = VALUE` lines, without those whose value is empty.
    pub fn fields(&mut self, title: &str, fields: &[(&str, &dyn Display)]) {
        let mut rows = Vec::new();
        for (name, value) in fields {
            let value = value.to_string();
            if !value.is_empty() {
                rows.push(vec![(*name).to_owned(), format!("= {value}")]);
            }
        }
        self.add(title, &rows);
    }

    pub fn labels(&mut self, title: &str, labels: &orch_model::job::Labels) {
        let fields: Vec<_> = labels.iter().map(|(key, value)| (key.as_str(), value as &dyn Display)).collect();
        self.fields(title, &fields);
    }

    pub fn table<const N: usize>(&mut self, title: &str, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let mut table = vec![head.iter().map(ToString::to_string).collect()];
        for row in rows {
            table.push(Vec::from(row));
        }
        if table.len() > 1 {
            self.add(title, &table);
        }
    }

    pub fn lines(&mut self, title: &str, lines: impl IntoIterator<Item = String>) {
        let mut rows = Vec::new();
        for line in lines {
            rows.push(vec![line]);
        }
        self.add(title, &rows);
    }

    /// Says how many rows a table left out, if any.
    pub fn note_omitted(&mut self, count: usize) {
        if count > 0 {
            self.lines("", [omitted_rows(count)]);
        }
    }

    fn add(&mut self, title: &str, rows: &[Vec<String>]) {
        if rows.is_empty() {
            return;
        }
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        if !title.is_empty() {
            self.0 += &(printable(title) + "\n");
        }
        let tabbed = |row: &Vec<String>| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join("\t") + "\n";
        let mut aligned = Vec::new();
        let mut writer = TabWriter::new(&mut aligned);
        let written = writer.write_all(rows.iter().map(tabbed).collect::<String>().as_bytes());
        written.and_then(|()| writer.flush()).expect("writing to memory cannot fail");
        self.0.extend(String::from_utf8_lossy(&aligned).lines().flat_map(|line| [line.trim_end(), "\n"]));
    }

    pub fn print(&self) -> Result<()> {
        bytes(self.0.as_bytes())
    }

    /// Prints the sections, or `if_empty` when there are none.
    pub fn print_or(&self, if_empty: &str) -> Result<()> {
        if self.0.is_empty() { line(if_empty) } else { self.print() }
    }
}

pub fn omitted_rows(count: usize) -> String {
    format!("{count} more; --verbose shows all")
}

/// Formats a time in the user's time zone, in a form that `--at` accepts.
pub fn time(time: Timestamp) -> String {
    time.to_utc().with_timezone(&Local).to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// Formats nanoseconds since 1970. The API uses 0 for a time that is not set.
pub fn unix_time(nanos: i64) -> String {
    if nanos == 0 { String::new() } else { time(Timestamp::from_nanos(nanos)) }
}

/// The word that stands for an enum's value in the API.
pub fn api_word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

pub fn yes_no(flag: bool) -> &'static str {
    if flag { "yes" } else { "no" }
}

/// Formats a count with its noun, such as `1 alloc` or `2 allocs`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_line_up_whatever_their_cells_hold() {
        let mut sections = Sections::default();
        sections.fields("", &[("ID", &"a"), ("Unset", &"")]);
        sections.table("Empty", ["A"], []);
        sections.table("Rows", ["Name", "N"], [row!["a\t\u{1b}", 1], row!["é", ""]]);
        assert_eq!(sections.0, "ID  = a\n\nRows\nName           N\na\\u0009\\u001b  1\né\n");
    }

    #[test]
    fn escaping_keeps_the_meaning_of_json() {
        let value = serde_json::json!({"a": "\u{9b}\u{7f}\n\u{202e}"});
        let printed = printable_lines(&format!("{value:#}"));
        assert!(printed.is_ascii());
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), value);
    }
}
