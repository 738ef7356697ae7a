//! The scanner, which moves through a file. It rewrites each expression as one line of plain HCL 2, the *normalised
//! text*, because the hcl-edit crate that parses expressions accepts no HCL 1.

use crate::file::limits::{MAX_DEPTH, MAX_TOKENS, MAX_WORD_BYTES, too_deep, too_many_tokens};
use crate::file::source::{SourceError, Span};

/// A piece of the normalised text, and the span of the file that it stands for.
pub(super) struct Piece {
    pub text: String,
    pub origin: Span,
}

pub(super) struct Scanner<'a> {
    pub text: &'a str,
    /// The current position in `text`, in bytes.
    pub offset: usize,
    /// The normalised text of the expression that is being scanned.
    pub pieces: Vec<Piece>,
    pub warnings: Vec<SourceError>,
    /// Whether this scan only counts tokens. It then keeps no items, and at most one piece.
    pub only_counts_tokens: bool,
    /// Whether `${` and `%{` are plain text.
    pub has_literal_strings: bool,
    depth: usize,
    tokens: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            offset: 0,
            pieces: Vec::new(),
            warnings: Vec::new(),
            only_counts_tokens: false,
            has_literal_strings: false,
            depth: 0,
            tokens: 0,
        }
    }

    /// Refuses a file that has too many tokens, before they take any memory. Other errors are left to the real scan.
    pub fn count_tokens(text: &'a str, has_literal_strings: bool) -> Result<(), SourceError> {
        // One byte counts as at most two tokens, so a file this short cannot exceed the limit.
        if text.len() <= MAX_TOKENS / 2 {
            return Ok(());
        }
        let mut counter = Self { only_counts_tokens: true, has_literal_strings, ..Self::new(text) };
        match counter.body() {
            Err(error) if counter.tokens > MAX_TOKENS => Err(error),
            _ => Ok(()),
        }
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        if found {
            self.offset += prefix.len();
        }
        found
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !wanted(c)).unwrap_or(rest.len())];
        self.offset += taken.len();
        taken
    }

    /// Takes a name or a number.
    pub fn word(&mut self, wanted: impl Fn(char) -> bool) -> Result<&'a str, SourceError> {
        let start = self.offset;
        let word = self.take_while(wanted);
        if word.len() > MAX_WORD_BYTES {
            return Err(SourceError::new(
                self.span_since(start),
                format!("this name is longer than {MAX_WORD_BYTES} bytes"),
            ));
        }
        Ok(word)
    }

    /// The span from `start` to the current position.
    pub fn span_since(&self, start: usize) -> Span {
        Span::new(start, self.offset)
    }

    /// Skips spaces and comments, up to the end of the line.
    pub fn skip_space(&mut self) -> Result<(), SourceError> {
        loop {
            self.take_while(|c| c.is_whitespace() && c != '\n');
            let start = self.offset;
            if self.eat("#") || self.eat("//") {
                self.take_while(|c| c != '\n');
            } else if self.eat("/*") {
                let unclosed = || SourceError::new(self.span_since(start), "this comment is never closed with `*/`");
                self.offset += self.rest().find("*/").ok_or_else(unclosed)? + "*/".len();
            } else {
                return Ok(());
            }
        }
    }

    /// Skips spaces, comments and line ends.
    pub fn skip_lines(&mut self) -> Result<(), SourceError> {
        self.skip_space()?;
        while self.eat("\n") {
            self.skip_space()?;
        }
        Ok(())
    }

    /// Skips what separates two items. HCL 1 allows a comma in blocks as well as in objects.
    pub fn skip_separator(&mut self) -> Result<(), SourceError> {
        self.skip_lines()?;
        self.eat(",");
        self.skip_lines()
    }

    /// Appends `text` to the normalised text, as the replacement of what was scanned since `start`.
    pub fn emit(&mut self, text: impl Into<String>, start: usize) {
        if !self.only_counts_tokens || self.pieces.is_empty() {
            self.pieces.push(Piece { text: text.into(), origin: self.span_since(start) });
        }
    }

    /// Appends `text` to the normalised text, although nothing in the file corresponds to it.
    pub fn emit_extra(&mut self, text: &str) {
        self.emit(text, self.offset);
    }

    /// Consumes one character, and appends it unchanged to the normalised text.
    pub fn copy_char(&mut self) {
        let start = self.offset;
        self.offset += self.peek().map_or(0, char::len_utf8);
        self.emit(&self.text[start..self.offset], start);
    }

    pub fn count_token(&mut self) -> Result<(), SourceError> {
        self.tokens += 1;
        if self.tokens > MAX_TOKENS { Err(SourceError::new(Span::at(self.offset), too_many_tokens())) } else { Ok(()) }
    }

    /// Runs `scan` one level of nesting deeper, or fails at the depth limit.
    pub fn nested<T>(&mut self, scan: impl FnOnce(&mut Self) -> Result<T, SourceError>) -> Result<T, SourceError> {
        if self.depth == MAX_DEPTH {
            return Err(SourceError::new(Span::at(self.offset), too_deep()));
        }
        self.depth += 1;
        let result = scan(self);
        self.depth -= 1;
        result
    }

    pub fn expected(&self, what: &str) -> SourceError {
        let found = match self.peek() {
            None => "the end of the file".to_owned(),
            Some('\n') => "the end of the line".to_owned(),
            Some(c) if c.is_control() => format!("{c:?}"),
            Some(c) => format!("`{c}`"),
        };
        let error = SourceError::new(Span::at(self.offset), format!("expected {what}, found {found}"));
        match self.peek() {
            Some('\'' | '‘' | '’' | '“' | '”') => error.help("strings go in plain double quotes: \"...\""),
            _ => error,
        }
    }

    pub fn expect_end(&mut self) -> Result<(), SourceError> {
        self.skip_lines()?;
        if self.peek().is_some() { Err(self.expected("the end of the file")) } else { Ok(()) }
    }
}

pub(super) fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

/// Whether a character can be in an attribute's name. HCL 1 allows dots there.
pub(super) fn is_key_char(c: char) -> bool {
    is_name_char(c) || c == '.'
}

pub(super) fn unclosed(opener: &str, start: usize) -> SourceError {
    SourceError::new(Span::new(start, start + opener.len()), format!("this `{opener}` is never closed"))
}
