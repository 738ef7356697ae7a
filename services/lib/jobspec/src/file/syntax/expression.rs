//! Finds where an expression ends, normalises it to plain HCL 2, and has hcl-edit parse the result.
//!
//! The normalised text is built up in `self.pieces`. Each piece records the span of the file that it replaces, so that
//! errors point into the file.

use std::collections::BTreeSet;

use hcl_edit::expr::Expression;

use super::scanner::{Scanner, is_key_char, is_name_char, unclosed};
use super::template::escape;
use super::{Expr, origin};
use crate::file::limits::MAX_OBJECT_ITEMS;
use crate::file::source::{SourceError, Span};

impl Scanner<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr, SourceError> {
        self.skip_space()?;
        let start = self.offset;
        self.value()?;
        self.parse_pieces(start)
    }

    /// Parses the pieces that have been written for the text from `start` on.
    pub(super) fn parse_pieces(&mut self, start: usize) -> Result<Expr, SourceError> {
        if self.only_counts_tokens {
            return Ok(Expr { tree: Expression::null(), span: self.span_since(start), origins: Vec::new() });
        }
        let mut text = String::new();
        let mut origins = Vec::new();
        for piece in self.pieces.drain(..).filter(|piece| !piece.text.is_empty()) {
            origins.push((text.len(), piece.origin));
            text.push_str(&piece.text);
        }
        let span = Span::new(start, origin(&origins, text.len()).end);
        match hcl_edit::parser::parse_expr(&text) {
            Ok(tree) => Ok(Expr { tree, span, origins }),
            Err(error) => {
                let message = match error.message() {
                    verbose if verbose.starts_with("invalid expression; expected `\"`") => "expected a value",
                    message => message,
                };
                Err(SourceError::new(origin(&origins, error.location().offset()), format!("syntax error: {message}")))
            }
        }
    }

    /// Scans the value of an attribute, or the key or value of an object's item. It ends with its line, or earlier
    /// where the next item starts.
    fn value(&mut self) -> Result<(), SourceError> {
        let first = self.pieces.len();
        let mut can_end = false;
        let mut open_conditionals = 0_usize;
        loop {
            let gap = self.offset;
            self.skip_space()?;
            let had_space = self.offset > gap;
            match self.peek() {
                None | Some('\n' | ',' | ')' | ']' | '}') => break,
                Some('=') if !self.rest().starts_with("==") => break,
                Some(':') if open_conditionals == 0 => break,
                Some(':') => open_conditionals -= 1,
                Some('?') => open_conditionals += 1,
                Some(c) if can_end && (c == '"' || c == '{' || is_name_char(c) && c != '-') => break,
                Some(_) => {}
            }
            if had_space && self.pieces.len() > first {
                self.emit_extra(" ");
            }
            can_end = self.token()?;
        }
        if can_end { Ok(()) } else { Err(self.expected("a value")) }
    }

    /// Scans one token, or a whole string or bracket. Returns whether an expression can end with it.
    pub(super) fn token(&mut self) -> Result<bool, SourceError> {
        self.count_token()?;
        let start = self.offset;
        if let Some(operator) = ["==", "!=", "<=", ">=", "=>", ".*"].into_iter().find(|operator| self.eat(operator)) {
            self.emit(operator, start);
            return Ok(operator == ".*");
        }
        match self.peek() {
            Some('"') => self.nested(Self::quoted_template)?,
            Some('<') if self.rest().starts_with("<<") => self.nested(Self::heredoc)?,
            Some('(') => self.nested(|scanner| scanner.bracket("(", ')'))?,
            Some('[') => self.nested(|scanner| scanner.bracket("[", ']'))?,
            Some('{') if self.opens_for()? => self.nested(|scanner| scanner.bracket("{", '}'))?,
            Some('{') => self.nested(Self::object)?,
            Some(c) if is_name_char(c) && c != '-' => {
                let word =
                    if c.is_ascii_digit() { self.word(char::is_alphanumeric)? } else { self.word(is_name_char)? };
                if c.is_ascii_digit() && word.contains(|c: char| !c.is_ascii_digit() && c != 'e' && c != 'E') {
                    let error = SourceError::new(self.span_since(start), format!("`{word}` is not a number"));
                    return Err(error.help("text, such as a duration, goes in double quotes"));
                }
                self.emit(word, start);
            }
            Some(c) if "+-*/%<>=!&|?:.,".contains(c) => {
                self.copy_char();
                return Ok(false);
            }
            _ => return Err(self.expected("a value")),
        }
        Ok(true)
    }

    fn bracket(&mut self, opener: &str, closer: char) -> Result<(), SourceError> {
        let start = self.offset;
        self.copy_char();
        loop {
            self.space_between_tokens()?;
            match self.peek() {
                Some(c) if c == closer => break,
                None | Some(')' | ']' | '}') => return Err(unclosed(opener, start)),
                Some(_) => self.token()?,
            };
        }
        self.copy_char();
        Ok(())
    }

    /// Replaces line ends and comments with one space, as they mean no more than that inside brackets.
    pub(super) fn space_between_tokens(&mut self) -> Result<(), SourceError> {
        let start = self.offset;
        self.skip_lines()?;
        if self.offset > start {
            self.emit_extra(" ");
        }
        Ok(())
    }

    /// Whether the `{` at the current position opens a `for` expression. It consumes nothing.
    fn opens_for(&mut self) -> Result<bool, SourceError> {
        let start = self.offset;
        self.eat("{");
        self.skip_lines()?;
        let keyword = self.word(is_key_char)? == "for";
        self.skip_lines()?;
        let opens = keyword && self.peek().is_some_and(is_name_char);
        self.offset = start;
        Ok(opens)
    }

    fn object(&mut self) -> Result<(), SourceError> {
        let start = self.offset;
        self.copy_char();
        self.skip_lines()?;
        let mut keys = BTreeSet::new();
        for index in 0..=MAX_OBJECT_ITEMS {
            match self.peek() {
                None => return Err(unclosed("{", start)),
                Some('}') => {
                    self.copy_char();
                    return Ok(());
                }
                Some(_) => self.object_item(index, &mut keys)?,
            }
            self.emit_extra(",");
            self.skip_separator()?;
        }
        Err(SourceError::new(Span::at(start), format!("this object has more than {MAX_OBJECT_ITEMS} items")))
    }

    fn object_item(&mut self, index: usize, keys: &mut BTreeSet<String>) -> Result<(), SourceError> {
        let start = self.offset;
        let first = self.pieces.len();
        // An empty piece, which gets the opening `[` below if the key is repeated.
        self.emit_extra("");
        self.object_key()?;
        let repeated = !self.only_counts_tokens
            && !keys.insert(self.pieces[first..].iter().map(|piece| piece.text.as_str()).collect());
        if repeated {
            // The last value of a repeated key must win, but hcl-edit refuses repeated keys. So the key is rewritten as
            // `[KEY, INDEX][0]`, which has the same value and a unique spelling.
            self.pieces[first].text.push('[');
            self.emit_extra(&format!(",{index}][0]"));
        }
        self.skip_lines()?;
        if self.peek() == Some('{') {
            // HCL 1 allows a block here, which stands for a list of one object.
            if repeated {
                let error = SourceError::new(Span::at(start), "a block cannot be repeated inside an object");
                return Err(error.help("write a list: `NAME = [{ ... }, { ... }]`"));
            }
            self.emit_extra("=[");
            self.nested(Self::object)?;
            self.emit_extra("]");
            return Ok(());
        }
        if !self.eat("=") && !self.eat(":") {
            return Err(self.expected("`=` after the key"));
        }
        self.emit_extra("=");
        self.value()
    }

    fn object_key(&mut self) -> Result<(), SourceError> {
        self.count_token()?;
        let start = self.offset;
        let word = self.word(is_key_char)?;
        let span = self.span_since(start);
        self.skip_space()?;
        let is_reference = word.starts_with("var.") || word.starts_with("local.");
        if word.is_empty() || is_reference || !matches!(self.peek(), Some('=' | ':' | '{' | '\n')) {
            self.offset = start;
            return self.value();
        }
        self.offset = span.end;
        self.emit(format!("\"{}\"", escape(word)), start);
        Ok(())
    }
}
