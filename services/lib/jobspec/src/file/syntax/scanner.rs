//! The cursor that the parser moves through a file, and the plain text that it writes for hcl-edit.

use crate::file::limits::{MAX_DEPTH, MAX_TOKENS, MAX_WORD_BYTES, too_deep, too_many_tokens};
use crate::file::source::{Fault, Span};

/// Text for hcl-edit, and the part of the file that it stands for.
pub(super) struct Piece {
    pub text: String,
    pub origin: Span,
}

pub(super) struct Scanner<'a> {
    pub text: &'a str,
    pub at: usize,
    /// The expression being scanned.
    pub pieces: Vec<Piece>,
    pub warnings: Vec<Fault>,
    /// Whether it only counts, and keeps no item and one piece.
    pub is_trial: bool,
    /// Whether `${` and `%{` are text like any other, as in the older HCL.
    pub is_literal: bool,
    depth: usize,
    tokens: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            at: 0,
            pieces: Vec::new(),
            warnings: Vec::new(),
            is_trial: false,
            is_literal: false,
            depth: 0,
            tokens: 0,
        }
    }

    /// Refuses a file that has too many tokens before they take any memory. Other faults are left to the real scan.
    pub fn count_tokens(text: &'a str, is_literal: bool) -> Result<(), Fault> {
        // A byte makes at most two tokens.
        if text.len() <= MAX_TOKENS / 2 {
            return Ok(());
        }
        let mut trial = Self { is_trial: true, is_literal, ..Self::new(text) };
        trial.body().err().filter(|_| trial.tokens > MAX_TOKENS).map_or(Ok(()), Err)
    }

    pub fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        if found {
            self.at += prefix.len();
        }
        found
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = &rest[..rest.find(|c| !wanted(c)).unwrap_or(rest.len())];
        self.at += taken.len();
        taken
    }

    /// Takes a name or a number.
    pub fn word(&mut self, wanted: impl Fn(char) -> bool) -> Result<&'a str, Fault> {
        let start = self.at;
        let word = self.take_while(wanted);
        if word.len() > MAX_WORD_BYTES {
            return Err(Fault::new(self.since(start), format!("this name is longer than {MAX_WORD_BYTES} bytes")));
        }
        Ok(word)
    }

    pub fn since(&self, start: usize) -> Span {
        Span::new(start, self.at)
    }

    /// Skips spaces and comments, up to the end of the line.
    pub fn skip_space(&mut self) -> Result<(), Fault> {
        loop {
            self.take_while(|c| c.is_whitespace() && c != '\n');
            let start = self.at;
            if self.eat("#") || self.eat("//") {
                self.take_while(|c| c != '\n');
            } else if self.eat("/*") {
                let unclosed = || Fault::new(self.since(start), "this comment is never closed with `*/`");
                self.at += self.rest().find("*/").ok_or_else(unclosed)? + "*/".len();
            } else {
                return Ok(());
            }
        }
    }

    /// Skips spaces, comments and line ends.
    pub fn skip_lines(&mut self) -> Result<(), Fault> {
        self.skip_space()?;
        while self.eat("\n") {
            self.skip_space()?;
        }
        Ok(())
    }

    /// Skips what lies between two items: the older HCL allows a comma in blocks, as well as in objects.
    pub fn skip_separator(&mut self) -> Result<(), Fault> {
        self.skip_lines()?;
        self.eat(",");
        self.skip_lines()
    }

    /// Writes `text` in place of what was scanned since `start`.
    pub fn write(&mut self, text: impl Into<String>, start: usize) {
        if !self.is_trial || self.pieces.is_empty() {
            self.pieces.push(Piece { text: text.into(), origin: self.since(start) });
        }
    }

    /// Writes `text`, which the file does not have.
    pub fn insert(&mut self, text: &str) {
        self.write(text, self.at);
    }

    pub fn copy_char(&mut self) {
        let start = self.at;
        self.at += self.peek().map_or(0, char::len_utf8);
        self.write(&self.text[start..self.at], start);
    }

    pub fn count_token(&mut self) -> Result<(), Fault> {
        self.tokens += 1;
        if self.tokens > MAX_TOKENS { Err(Fault::new(Span::at(self.at), too_many_tokens())) } else { Ok(()) }
    }

    pub fn nested<T>(&mut self, scan: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        if self.depth == MAX_DEPTH {
            return Err(Fault::new(Span::at(self.at), too_deep()));
        }
        self.depth += 1;
        let result = scan(self);
        self.depth -= 1;
        result
    }

    pub fn expected(&self, what: &str) -> Fault {
        let found = match self.peek() {
            None => "the end of the file".to_owned(),
            Some('\n') => "the end of the line".to_owned(),
            Some(c) if c.is_control() => format!("{c:?}"),
            Some(c) => format!("`{c}`"),
        };
        let fault = Fault::new(Span::at(self.at), format!("expected {what}, found {found}"));
        match self.peek() {
            Some('\'' | '‘' | '’' | '“' | '”') => fault.help("strings go in plain double quotes: \"...\""),
            _ => fault,
        }
    }

    pub fn expect_end(&mut self) -> Result<(), Fault> {
        self.skip_lines()?;
        if self.peek().is_some() { Err(self.expected("the end of the file")) } else { Ok(()) }
    }
}

pub(super) fn is_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_' || c == '-'
}

/// The older HCL allows dots in the name of an attribute.
pub(super) fn is_key(c: char) -> bool {
    is_name(c) || c == '.'
}

pub(super) fn unclosed(opener: &str, start: usize) -> Fault {
    Fault::new(Span::new(start, start + opener.len()), format!("this `{opener}` is never closed"))
}
