//! Finds where an expression ends, writes it in plain HCL2 and has hcl-edit parse that.

use std::collections::BTreeSet;

use hcl_edit::expr::Expression;

use super::scanner::{Scanner, is_key, is_name, unclosed};
use super::template::escape;
use super::{Expr, origin};
use crate::file::limits::MAX_OBJECT_ITEMS;
use crate::file::source::{Fault, Span};

impl Scanner<'_> {
    pub(super) fn expression(&mut self) -> Result<Expr, Fault> {
        self.skip_space()?;
        let start = self.at;
        self.value()?;
        self.parse_pieces(start)
    }

    /// Parses what has been written for the text from `start` on.
    pub(super) fn parse_pieces(&mut self, start: usize) -> Result<Expr, Fault> {
        if self.is_trial {
            return Ok(Expr { tree: Expression::null(), span: self.since(start), origins: Vec::new() });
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
                    wordy if wordy.starts_with("invalid expression; expected `\"`") => "expected a value",
                    message => message,
                };
                Err(Fault::new(origin(&origins, error.location().offset()), format!("syntax error: {message}")))
            }
        }
    }

    /// Scans the value of an attribute, or the key or value of an object's item. It ends with its line, or earlier
    /// where the next item starts.
    fn value(&mut self) -> Result<(), Fault> {
        let first = self.pieces.len();
        let mut complete = false;
        let mut open_conditionals = 0_usize;
        loop {
            let gap = self.at;
            self.skip_space()?;
            let spaced = self.at > gap;
            match self.peek() {
                None | Some('\n' | ',' | ')' | ']' | '}') => break,
                Some('=') if !self.rest().starts_with("==") => break,
                Some(':') if open_conditionals == 0 => break,
                Some(':') => open_conditionals -= 1,
                Some('?') => open_conditionals += 1,
                Some(c) if complete && (c == '"' || c == '{' || is_name(c) && c != '-') => break,
                Some(_) => {}
            }
            if spaced && self.pieces.len() > first {
                self.insert(" ");
            }
            complete = self.token()?;
        }
        if complete { Ok(()) } else { Err(self.expected("a value")) }
    }

    /// Scans one token, or a whole string or bracket. Says whether an expression can end with it.
    pub(super) fn token(&mut self) -> Result<bool, Fault> {
        self.count_token()?;
        let start = self.at;
        if let Some(operator) = ["==", "!=", "<=", ">=", "=>", ".*"].into_iter().find(|operator| self.eat(operator)) {
            self.write(operator, start);
            return Ok(operator == ".*");
        }
        match self.peek() {
            Some('"') => self.nested(Self::quoted_template)?,
            Some('<') if self.rest().starts_with("<<") => self.nested(Self::heredoc)?,
            Some('(') => self.nested(|scanner| scanner.bracket("(", ')'))?,
            Some('[') => self.nested(|scanner| scanner.bracket("[", ']'))?,
            Some('{') if self.opens_for()? => self.nested(|scanner| scanner.bracket("{", '}'))?,
            Some('{') => self.nested(Self::object)?,
            Some(c) if is_name(c) && c != '-' => {
                let word = if c.is_ascii_digit() { self.word(char::is_alphanumeric)? } else { self.word(is_name)? };
                if c.is_ascii_digit() && word.contains(|c: char| !c.is_ascii_digit() && c != 'e' && c != 'E') {
                    let fault = Fault::new(self.since(start), format!("`{word}` is not a number"));
                    return Err(fault.help("text, such as a duration, goes in double quotes"));
                }
                self.write(word, start);
            }
            Some(c) if "+-*/%<>=!&|?:.,".contains(c) => {
                self.copy_char();
                return Ok(false);
            }
            _ => return Err(self.expected("a value")),
        }
        Ok(true)
    }

    fn bracket(&mut self, opener: &str, closer: char) -> Result<(), Fault> {
        let start = self.at;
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

    /// Inside brackets, line ends and comments are only space.
    pub(super) fn space_between_tokens(&mut self) -> Result<(), Fault> {
        let start = self.at;
        self.skip_lines()?;
        if self.at > start {
            self.insert(" ");
        }
        Ok(())
    }

    fn opens_for(&mut self) -> Result<bool, Fault> {
        let start = self.at;
        self.eat("{");
        self.skip_lines()?;
        let keyword = self.word(is_key)? == "for";
        self.skip_lines()?;
        let opens = keyword && self.peek().is_some_and(is_name);
        self.at = start;
        Ok(opens)
    }

    fn object(&mut self) -> Result<(), Fault> {
        let start = self.at;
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
            self.insert(",");
            self.skip_separator()?;
        }
        Err(Fault::new(Span::at(start), format!("this object has more than {MAX_OBJECT_ITEMS} items")))
    }

    fn object_item(&mut self, index: usize, keys: &mut BTreeSet<String>) -> Result<(), Fault> {
        let (start, first) = (self.at, self.pieces.len());
        self.insert("");
        self.object_key()?;
        let repeated =
            !self.is_trial && !keys.insert(self.pieces[first..].iter().map(|piece| piece.text.as_str()).collect());
        if repeated {
            // The last value wins, but hcl-edit refuses equal keys. `[KEY, 3][0]` is the key under a unique spelling.
            self.pieces[first].text.push('[');
            self.insert(&format!(",{index}][0]"));
        }
        self.skip_lines()?;
        if self.peek() == Some('{') {
            // The older HCL allows a block here, which stands for a list of one object.
            if repeated {
                let fault = Fault::new(Span::at(start), "a block cannot be repeated inside an object");
                return Err(fault.help("write a list: `NAME = [{ ... }, { ... }]`"));
            }
            self.insert("=[");
            self.nested(Self::object)?;
            self.insert("]");
            return Ok(());
        }
        if !self.eat("=") && !self.eat(":") {
            return Err(self.expected("`=` after the key"));
        }
        self.insert("=");
        self.value()
    }

    fn object_key(&mut self) -> Result<(), Fault> {
        self.count_token()?;
        let start = self.at;
        let word = self.word(is_key)?;
        let span = self.since(start);
        self.skip_space()?;
        let is_reference = word.starts_with("var.") || word.starts_with("local.");
        if word.is_empty() || is_reference || !matches!(self.peek(), Some('=' | ':' | '{' | '\n')) {
            self.at = start;
            return self.value();
        }
        self.at = span.end;
        self.write(format!("\"{}\"", escape(word)), start);
        Ok(())
    }
}
