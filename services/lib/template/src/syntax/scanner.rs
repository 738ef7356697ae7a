//! Splits a template into text and actions, and an action into tokens.

use bstr::ByteSlice;

use super::literal;
use crate::go::text::runes;
use crate::value::Value;
use crate::{Source, TemplateError};

#[derive(Clone)]
pub enum Token<'a> {
    /// A keyword, or the name of a function.
    Word(&'a str),
    /// A variable's name, with its `$`.
    Variable(&'a str),
    /// A field's name, without its dot.
    Field(&'a str),
    Dot,
    Literal(Value),
    /// One of `|`, `(`, `)`, `,`, `=` and `:=`.
    Punctuation(&'static str),
    /// The right delimiter.
    End,
}

/// A position in a template. It is cheap to clone, which is how the parser looks ahead.
#[derive(Clone)]
pub struct Scanner<'a> {
    rest: &'a [u8],
    left: &'a str,
    right: &'a str,
    pub line: usize,
}

fn is_space(byte: &u8) -> bool {
    b" \t\r\n".contains(byte)
}

impl<'a> Scanner<'a> {
    pub fn new(Source { text, left, right }: Source<'a>) -> Self {
        let or = |given: &'a str, usual| if given.is_empty() { usual } else { given };
        Self { rest: text, left: or(left, "{{"), right: or(right, "}}"), line: 1 }
    }

    pub fn error(&self, message: impl Into<String>) -> TemplateError {
        TemplateError { line: self.line, message: message.into() }
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.line += taken.iter().filter(|&&byte| byte == b'\n').count();
        taken
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.starts_with_str(prefix) && !self.take(prefix.len()).is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// Reads up to the next action, or to the end.
    pub fn text(&mut self) -> &'a [u8] {
        let text = self.take(self.rest.find(self.left).unwrap_or(self.rest.len()));
        // `{{- ` trims the white space before it.
        match self.rest.get(self.left.len()..) {
            Some([b'-', space, ..]) if is_space(space) => {
                &text[..text.iter().rposition(|byte| !is_space(byte)).map_or(0, |last| last + 1)]
            }
            _ => text,
        }
    }

    /// Reads the left delimiter, and returns whether an action follows. If a comment follows instead, it reads all of
    /// that and returns `false`.
    pub fn open(&mut self) -> Result<bool, TemplateError> {
        self.take(self.left.len());
        if matches!(self.rest, [b'-', space, ..] if is_space(space)) {
            self.take(2);
        }
        if !self.eat("/*") {
            return Ok(true);
        }
        let length = self.rest.find("*/").ok_or_else(|| self.error("a comment is never closed"))?;
        self.take(length + 2);
        if self.close() { Ok(false) } else { Err(self.error(format!("{} must directly follow a comment", self.right))) }
    }

    /// Reads the right delimiter, and returns whether it was there.
    fn close(&mut self) -> bool {
        if matches!(self.rest, [space, b'-', rest @ ..] if is_space(space) && rest.starts_with_str(self.right)) {
            self.take(2 + self.right.len());
            self.take(self.rest.iter().take_while(|byte| is_space(byte)).count());
            return true;
        }
        self.eat(self.right)
    }

    /// Whether what comes next may follow an operand.
    pub fn is_at_boundary(&self) -> bool {
        self.rest.first().is_none_or(|byte| is_space(byte) || b"|)".contains(byte))
            || self.rest.starts_with_str(self.right)
    }

    /// Reads a `.Name` that follows with no space before it.
    pub fn field(&mut self) -> Option<&'a str> {
        let name = word(self.rest.strip_prefix(b".")?);
        let is_name = name.starts_with(|first: char| !first.is_ascii_digit());
        is_name.then(|| self.take(1 + name.len())).map(|_| name)
    }

    pub fn token(&mut self) -> Result<Token<'a>, TemplateError> {
        loop {
            if self.close() {
                return Ok(Token::End);
            }
            match self.rest.first() {
                Some(byte) if is_space(byte) => self.take(1),
                Some(_) => break,
                None => return Err(self.error(format!("an action is never closed with {}", self.right))),
            };
        }
        if let Some(sign) = ["|", "(", ")", ",", "=", ":="].into_iter().find(|sign| self.eat(sign)) {
            return Ok(Token::Punctuation(sign));
        }
        if let Some(name) = self.field() {
            return Ok(Token::Field(name));
        }
        let (token, length) = match self.rest {
            [b'"' | b'`' | b'\'', ..] => {
                literal::quoted(self.rest).map(|(value, length)| (Token::Literal(value), length))
            }
            [b'0'..=b'9' | b'+' | b'-', ..] | [b'.', b'0'..=b'9', ..] => {
                literal::number(self.rest).map(|(value, length)| (Token::Literal(value), length))
            }
            [b'.', ..] => Ok((Token::Dot, 1)),
            [b'$', name @ ..] => {
                let length = 1 + word(name).len();
                Ok((Token::Variable(self.rest[..length].to_str().unwrap_or_default()), length))
            }
            rest => match word(rest) {
                "" => Err("an action holds a character that means nothing there"),
                name @ ("true" | "false") => Ok((Token::Literal(Value::Bool(name == "true")), name.len())),
                "nil" => Ok((Token::Literal(Value::Nil), 3)),
                name => Ok((Token::Word(name), name.len())),
            },
        }
        .map_err(|message| self.error(message))?;
        self.take(length);
        Ok(token)
    }
}

fn word(text: &[u8]) -> &str {
    let letters = runes(text).take_while(|(ch, _)| ch.is_alphanumeric() || *ch == '_');
    text[..letters.map(|(_, bytes)| bytes.len()).sum()].to_str().unwrap_or_default()
}
