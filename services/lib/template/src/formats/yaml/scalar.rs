//! Writes a string in the plainest YAML style that reads back the same, and folds its lines.

use data_encoding::BASE64;
use jiff::tz::TimeZone;

use super::resolve;
use crate::context::Context;
use crate::error::Result;
use crate::go::time_parser;
use crate::value::Value;

/// A line is broken at the first space past this column.
const WIDTH: usize = 80;
const BASE64_WIDTH: usize = 70;
const BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
const TIME_LAYOUTS: [&str; 4] = ["2006-1-2T15:4:5Z07:00", "2006-1-2t15:4:5Z07:00", "2006-1-2 15:4:5", "2006-1-2"];

/// The output, with the current column.
pub struct Lines<'a> {
    context: &'a mut Context,
    pub out: String,
    column: usize,
}

pub fn is_one_line(text: &str) -> bool {
    !text.contains(BREAKS)
}

fn is_printable(ch: char) -> bool {
    matches!(ch, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && !"\u{feff}\u{2028}\u{2029}".contains(ch)
}

/// Whether some YAML reader would take the unquoted text for something other than a string.
fn is_ambiguous(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let is_base_60 = || {
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
        let is_base_60_digit = |part: &str| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']);
        whole.split_once(':').is_some_and(|(first, rest)| is_digits(first) && rest.split(':').all(is_base_60_digit))
            && is_digits(fraction)
    };
    let is_time = || TIME_LAYOUTS.iter().any(|layout| time_parser::parse(layout, text, &TimeZone::UTC).is_some());
    !matches!(resolve(text), Value::Text(_))
        || unsigned.starts_with(|first: char| first.is_ascii_digit()) && (is_base_60() || is_time())
}

/// Whether the unquoted text would be taken for YAML's own syntax.
fn looks_like_syntax(text: &str) -> bool {
    text.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        || ["---", "...", "- ", "? "].iter().any(|start| text.starts_with(start))
        || ["-", "?"].contains(&text)
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #")
}

impl<'a> Lines<'a> {
    pub fn new(context: &'a mut Context) -> Self {
        Self { context, out: String::new(), column: 0 }
    }

    /// Appends `text`, which must hold no line break.
    pub fn push(&mut self, text: &str) -> Result<()> {
        self.context.charge_work(1, text.len())?;
        self.out += text;
        self.column += text.chars().count();
        Ok(())
    }

    fn break_line(&mut self) {
        self.out.push('\n');
        self.column = 0;
    }

    pub fn start_line(&mut self, indent: usize) -> Result<()> {
        if self.column > 0 {
            self.break_line();
        }
        self.push(&" ".repeat(indent))
    }

    /// Writes a string. Its continuation lines are indented by `indent`. If that is `None`, the string stays on one
    /// line.
    pub fn text(&mut self, bytes: &[u8], indent: Option<usize>) -> Result<()> {
        let Ok(text) = str::from_utf8(bytes) else {
            let mut digits = BASE64.encode(bytes).into_bytes();
            if digits.len() >= BASE64_WIDTH {
                digits = digits.chunks(BASE64_WIDTH).flat_map(|line| [line, b"\n"]).flatten().copied().collect();
            }
            self.push("!!binary ")?;
            return self.text(&digits, indent);
        };
        let is_printable = text.chars().all(is_printable);
        match indent {
            Some(indent) if is_printable && text.contains('\n') && !text.contains(" \n") && !text.ends_with(' ') => {
                self.literal(text, indent)
            }
            _ if !is_printable || text.contains('\n') || is_ambiguous(text) => self.folded(text, "\"", indent),
            _ => self.folded(text, if looks_like_syntax(text) { "'" } else { "" }, indent),
        }
    }

    fn literal(&mut self, text: &str, indent: usize) -> Result<()> {
        let margin = if text.starts_with([' ', '\n']) { "2" } else { "" };
        let chomping = match text.strip_suffix('\n') {
            None => "-",
            Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
            Some(_) => "",
        };
        self.push(&format!("|{margin}{chomping}"))?;
        for line in text.split('\n') {
            self.break_line();
            if !line.is_empty() {
                self.start_line(indent)?;
                self.push(line)?;
            }
        }
        Ok(())
    }

    /// Writes text between two `quote`s, which is empty for the plain style. Unless `indent` is `None`, long lines are
    /// broken at spaces.
    fn folded(&mut self, text: &str, quote: &str, indent: Option<usize>) -> Result<()> {
        self.push(quote)?;
        for (index, ch) in text.char_indices() {
            let before = &text[..index];
            let after = &text[index + ch.len_utf8()..];
            let is_inner_space = ch == ' ' && !before.is_empty() && !after.is_empty() && !before.ends_with(' ');
            match (indent, quote) {
                (Some(indent), _)
                    if is_inner_space && self.column > WIDTH && (quote == "\"" || !after.starts_with(' ')) =>
                {
                    self.start_line(indent)?;
                    self.push(if after.starts_with(' ') { "\\" } else { "" })?;
                }
                (_, "'") if ch == '\'' => self.push("''")?,
                (_, "\"") if !is_printable(ch) || "\n\"\\".contains(ch) => self.push(&escape(ch))?,
                _ => self.push(&text[index..index + ch.len_utf8()])?,
            }
        }
        self.push(quote)
    }
}

fn escape(ch: char) -> String {
    let mut named = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}".chars().zip("0abtnvfre\"\\NLP".chars());
    match (named.find(|(escaped, _)| *escaped == ch), u32::from(ch)) {
        (Some((_, name)), _) => format!("\\{name}"),
        (_, code @ ..=0xff) => format!("\\x{code:02X}"),
        (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (_, code) => format!("\\U{code:08X}"),
    }
}
