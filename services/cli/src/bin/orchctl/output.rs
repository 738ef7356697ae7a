//! Everything that orchctl prints goes through here, so that users' text cannot steer the terminal.

use std::io::{self, Write};

use anyhow::Result;
use chrono::{DateTime, Local, SecondsFormat, Utc};
use serde_json::Value;
use tabwriter::TabWriter;

/// Whoever was reading has seen enough, as `head` does. It ends the program quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ClosedPipe;

/// The flags of a command that reads.
#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Show whole ids, and more detail
    #[arg(long)]
    pub verbose: bool,
}

impl Format {
    pub fn id(&self, id: &str) -> String {
        if self.verbose { id } else { short(id) }.to_owned()
    }
}

pub fn short(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}

/// Escapes control characters, and those that reorder text, as JSON would. One line of JSON keeps its meaning.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe += &format!("\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

/// Writes to standard output, unchanged and at once.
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

pub fn json(value: &Value) -> Result<()> {
    bytes(printable_lines(&format!("{value:#}")).as_bytes())
}

/// Writes lines to standard error. If that is closed, nobody is left to tell.
pub fn notice(text: &str) {
    let _ = io::stderr().write_all(printable_lines(text).as_bytes());
}

/// A report made of sections, with a blank line between them. A section with nothing in it is left out.
#[derive(Default)]
pub struct Page(String);

impl Page {
    /// Names and their values, without those that are empty.
    pub fn fields<'a>(&mut self, title: &str, fields: impl IntoIterator<Item = (&'a str, String)>) {
        let set = fields.into_iter().filter(|(_, value)| !value.is_empty());
        self.section(title, set.map(|(name, value)| vec![name.to_owned(), format!("= {value}")]).collect());
    }

    pub fn table<const N: usize>(&mut self, title: &str, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).map(Vec::from).collect();
        if rows.len() > 1 {
            self.section(title, rows);
        }
    }

    pub fn lines(&mut self, title: &str, lines: impl IntoIterator<Item = String>) {
        self.section(title, lines.into_iter().map(|line| vec![line]).collect());
    }

    fn section(&mut self, title: &str, rows: Vec<Vec<String>>) {
        if rows.is_empty() {
            return;
        }
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        if !title.is_empty() {
            self.0 += &(printable(title) + "\n");
        }
        let cells = |row: &Vec<String>| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>().join("\t") + "\n";
        let mut aligned = Vec::new();
        let mut columns = TabWriter::new(&mut aligned);
        let written = columns.write_all(rows.iter().map(cells).collect::<String>().as_bytes());
        written.and_then(|()| columns.flush()).expect("writing to memory cannot fail");
        self.0.extend(String::from_utf8_lossy(&aligned).lines().flat_map(|line| [line.trim_end(), "\n"]));
    }

    pub fn print(&self) -> Result<()> {
        bytes(self.0.as_bytes())
    }

    /// Prints the page, or `otherwise` when there is nothing on it.
    pub fn print_or(&self, otherwise: &str) -> Result<()> {
        if self.0.is_empty() { line(otherwise) } else { self.print() }
    }
}

/// A time in the user's zone, in a form that `--at` takes.
pub fn time(time: DateTime<Utc>) -> String {
    time.with_timezone(&Local).to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// A time that the API gives as nanoseconds since 1970, where 0 is none.
pub fn time_of(nanos: i64) -> String {
    if nanos == 0 { String::new() } else { time(DateTime::from_timestamp_nanos(nanos)) }
}

/// A field that holds a text, or a list of them.
pub fn text(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        value => value.as_str().unwrap_or_default().to_owned(),
    }
}

/// Such as `1 alloc` or `2 allocs`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_line_up_whatever_their_cells_hold() {
        let mut page = Page::default();
        page.fields("", [("ID", "a".to_owned()), ("Unset", String::new())]);
        page.table("Empty", ["A"], []);
        page.table("Rows", ["Name", "N"], [["a\t\u{1b}".to_owned(), "1".to_owned()], ["é".to_owned(), String::new()]]);
        assert_eq!(page.0, "ID  = a\n\nRows\nName           N\na\\u0009\\u001b  1\né\n");
    }

    #[test]
    fn escaping_keeps_the_meaning_of_json() {
        let value = serde_json::json!({"a": "\u{9b}\u{7f}\n\u{202e}"});
        let printed = printable_lines(&format!("{value:#}"));
        assert!(printed.is_ascii());
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), value);
    }
}
