//! Scans quoted strings and heredocs, and rewrites both as quoted strings for the hcl-edit crate to parse. Escapes, `~`
//! and the indent of `<<-` are resolved here.
//!
//! The scanner collects the rewritten text in `pieces`. A run of literal text gets an empty piece at first, which is
//! filled in once the whole string is known and can be trimmed.

use std::sync::LazyLock;

use regex::Regex;

use super::scanner::{Scanner, is_name_char, unclosed};
use crate::file::source::{SourceError, Span};

/// Matches a `${...}` that is not an HCL 2 expression, and that HCL 1 passed on as text: shell expansions such as
/// `${PORT:-80}` and `${#list[@]}`, and node properties such as `${meta.3d}`.
static NOT_AN_EXPRESSION: LazyLock<Regex> = LazyLock::new(|| {
    let shell = r"[#@*]|\w+(:|#|%%|%[.*/]|\^|,|//|\[@\]|=[\w/}])|[A-Z][A-Z0-9_]*(/[\w.*:-]*/|\[\*\]\})";
    let property = r"(meta|attr|node|env|device)(\.[\w-]+)*\.[0-9]+[A-Za-z_-][\w.-]*\}";
    Regex::new(&format!(r"(?-u)^\$\{{({shell}|{property})")).expect("the pattern is a constant")
});

const KEYWORDS: [&str; 5] = ["if", "else", "endif", "for", "endfor"];

/// Whether the text begins with a `%{` and a keyword.
pub(in crate::file) fn is_directive(text: &str) -> bool {
    let rest = text.strip_prefix("%{").map(|rest| rest.trim_start_matches('~').trim_start());
    rest.and_then(|rest| rest.split(|c| !is_name_char(c)).next()).is_some_and(|word| KEYWORDS.contains(&word))
}

/// A run of text, or one `${...}` or `%{...}`, within a string. In a heredoc, each line starts a new part.
enum Part {
    /// `piece` is the index of the scanner's piece that is reserved for the text.
    Text {
        text: String,
        piece: usize,
    },
    Code {
        trim_before: bool,
        trim_after: bool,
        is_directive: bool,
    },
}

impl Scanner<'_> {
    /// Reads a quoted name or label, in which nothing is interpolated.
    pub(super) fn plain_string(&mut self) -> Result<String, SourceError> {
        let start = self.offset;
        self.eat("\"");
        let mut text = String::new();
        while !self.eat("\"") {
            if self.rest().starts_with("${var.") || self.rest().starts_with("${local.") {
                let error = SourceError::new(
                    Span::at(self.offset),
                    "variables cannot be used in a label or an attribute's name",
                );
                return Err(
                    error.help("set `id` or `name` in the block, use a `dynamic` block, or write `env = { ... }`")
                );
            }
            self.quoted_char(start, &mut text)?;
        }
        Ok(text)
    }

    pub(super) fn quoted_template(&mut self) -> Result<(), SourceError> {
        let start = self.offset;
        self.copy_char();
        let mut parts = Vec::new();
        while self.peek() != Some('"') {
            let from = self.offset;
            let mut text = String::new();
            while self.peek() != Some('"') && !self.is_at_interpolation() {
                self.quoted_char(start, &mut text)?;
            }
            parts.push(self.part(from, text)?);
        }
        trim(&mut parts);
        self.fill_text_pieces(parts);
        self.copy_char();
        Ok(())
    }

    pub(super) fn heredoc(&mut self) -> Result<(), SourceError> {
        let start = self.offset;
        self.eat("<<");
        let indented = self.eat("-");
        let marker = self.word(is_name_char)?;
        let opener = self.span_since(start);
        self.emit("\"", start);
        self.take_while(|c| c == ' ' || c == '\t');
        if marker.is_empty() || !self.eat("\n") {
            return Err(self.expected("a marker and a new line after `<<`, as in `<<EOF`"));
        }
        let mut parts = Vec::new();
        while !(self.text[..self.offset].ends_with('\n') && self.rest().lines().next().map(str::trim) == Some(marker)) {
            if self.peek().is_none() {
                let error = SourceError::new(opener, "this heredoc is never closed");
                return Err(error.help(format!("end it with `{marker}` on a line of its own")));
            }
            let from = self.offset;
            let mut text = String::new();
            while self.peek().is_some() && !text.ends_with('\n') && !self.is_at_interpolation() {
                self.text_char(&mut text);
            }
            parts.push(self.part(from, text)?);
        }
        trim(&mut parts);
        if indented {
            dedent(&mut parts);
        }
        self.fill_text_pieces(parts);
        let last_line = self.offset;
        self.take_while(|c| c != '\n');
        self.emit("\"", last_line);
        Ok(())
    }

    /// Scans all of the text as the inside of a string. A `%{` that opens no directive is text, as in curl's
    /// `%{http_code}`.
    pub(super) fn bare_template(&mut self) -> Result<(), SourceError> {
        self.emit_extra("\"");
        let mut parts = Vec::new();
        while self.peek().is_some() {
            let from = self.offset;
            let mut text = String::new();
            while self
                .peek()
                .is_some_and(|c| if c == '%' { !is_directive(self.rest()) } else { !self.is_at_interpolation() })
            {
                self.text_char(&mut text);
            }
            parts.push(self.part(from, text)?);
        }
        trim(&mut parts);
        self.fill_text_pieces(parts);
        self.emit_extra("\"");
        Ok(())
    }

    /// Whether an interpolation or a directive starts at the current position.
    fn is_at_interpolation(&self) -> bool {
        const LOOKAHEAD: usize = 256;
        let rest = self.rest();
        let is_plain_text = || NOT_AN_EXPRESSION.is_match(&rest[..rest.floor_char_boundary(LOOKAHEAD)]);
        !self.has_literal_strings && (rest.starts_with("%{") || rest.starts_with("${") && !is_plain_text())
    }

    fn text_char(&mut self, text: &mut String) {
        if !self.has_literal_strings && self.eat("$${") {
            text.push_str("${");
        } else if !self.has_literal_strings && self.eat("%%{") {
            text.push_str("%{");
        } else if let Some(c) = self.peek() {
            text.push(c);
            self.offset += c.len_utf8();
        }
    }

    fn quoted_char(&mut self, quote: usize, text: &mut String) -> Result<(), SourceError> {
        let start = self.offset;
        if matches!(self.peek(), None | Some('\n')) {
            let error = SourceError::new(Span::at(quote), "this string is not closed on its line");
            return Err(error.help("add the closing quote, or use a heredoc (`<<EOF`) for several lines"));
        }
        if !self.eat("\\") {
            self.text_char(text);
            return Ok(());
        }
        let code_point = |digits: usize| {
            let hex = self.rest().get(1..=digits).filter(|hex| hex.bytes().all(|b| b.is_ascii_hexdigit()))?;
            Some((char::from_u32(u32::from_str_radix(hex, 16).ok()?)?, 1 + digits))
        };
        let escaped = match self.peek() {
            Some('n') => Some(('\n', 1)),
            Some('r') => Some(('\r', 1)),
            Some('t') => Some(('\t', 1)),
            Some(c @ ('"' | '\\')) => Some((c, 1)),
            Some('u') => code_point(4),
            Some('U') => code_point(8),
            _ => None,
        };
        let (c, length) = escaped.ok_or_else(|| {
            SourceError::new(Span::new(start, self.offset + 1), "unknown escape sequence")
                .help(r"write `\\` for a backslash")
        })?;
        text.push(c);
        self.offset += length;
        Ok(())
    }

    /// Reserves a piece for the text that was just scanned. If that text is empty, scans the `${...}` or `%{...}` that
    /// follows instead.
    fn part(&mut self, start: usize, text: String) -> Result<Part, SourceError> {
        self.count_token()?;
        if !text.is_empty() {
            self.emit("", start);
            return Ok(Part::Text { text, piece: self.pieces.len() - 1 });
        }
        let opener = if self.peek() == Some('%') { "%{" } else { "${" };
        self.eat(opener);
        self.emit(opener, start);
        let trim_before = self.eat("~");
        let trim_after = self.code(opener, start).map_err(|error| match error.help {
            Some(_) => error,
            None => error.help(format!("for the plain text `{opener}`, write `{}{opener}`", &opener[..1])),
        })?;
        self.copy_char();
        Ok(Part::Code { trim_before, trim_after, is_directive: opener == "%{" })
    }

    /// Scans up to the closing brace, and returns whether a `~` comes before it.
    fn code(&mut self, opener: &str, start: usize) -> Result<bool, SourceError> {
        self.space_between_tokens()?;
        if opener == "%{" && !KEYWORDS.iter().any(|word| self.rest().starts_with(word)) {
            return Err(self.expected("`if`, `else`, `endif`, `for` or `endfor` after `%{`"));
        }
        loop {
            match self.peek() {
                None => return Err(unclosed(opener, start)),
                Some('}') => return Ok(false),
                Some('~') if self.rest().starts_with("~}") => return Ok(self.eat("~")),
                Some(_) => self.token()?,
            };
            self.space_between_tokens()?;
        }
    }

    fn fill_text_pieces(&mut self, parts: Vec<Part>) {
        // Inside an `if` or a `for` directive, hcl-edit does not decode escapes in literal text. It does decode them in
        // a nested string, so if there is any directive, each text is written as `${"text"}`.
        let wrap = parts.iter().any(|part| matches!(part, Part::Code { is_directive: true, .. }));
        for part in parts {
            if let Part::Text { text, piece } = part {
                self.pieces[piece].text = if wrap { format!("${{\"{}\"}}", escape(&text)) } else { escape(&text) };
            }
        }
    }
}

/// Applies `~`, which removes the white space of the part next to it.
fn trim(parts: &mut [Part]) {
    for second in 1..parts.len() {
        match &mut parts[second - 1..=second] {
            [Part::Text { text, .. }, Part::Code { trim_before: true, .. }] => text.truncate(text.trim_end().len()),
            [Part::Code { trim_after: true, .. }, Part::Text { text, .. }] => *text = text.trim_start().to_owned(),
            _ => {}
        }
    }
}

/// Removes the indent that all lines share. Blank lines neither count nor change.
fn dedent(parts: &mut [Part]) {
    let mut lines = Vec::new();
    let mut starts_line = true;
    for part in parts {
        match part {
            Part::Code { .. } if starts_line => return,
            Part::Code { .. } => {}
            Part::Text { text, .. } => {
                let ends_line = text.ends_with('\n');
                if starts_line && !(ends_line && text.trim().is_empty()) {
                    lines.push(text);
                }
                starts_line = ends_line;
            }
        }
    }
    let indent = lines.iter().map(|line| line.chars().take_while(|c| c.is_whitespace()).count()).min().unwrap_or(0);
    for line in lines {
        *line = line.chars().skip(indent).collect();
    }
}

/// Escapes text so that it is taken literally between quotes.
pub(super) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '"' | '\\' | '$' | '%' | '\n' => escaped.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => escaped.push(c),
        }
    }
    escaped
}
