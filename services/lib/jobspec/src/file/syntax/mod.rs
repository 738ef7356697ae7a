//! Parses HCL, in its current spelling and its older one.
//!
//! hcl-edit builds the tree of every expression, but it knows only HCL2, refuses repeated keys and gets indented
//! heredocs wrong. So a scanner reads the blocks and attribute names itself, and hands each expression over in a plain
//! form: on one line, with heredocs as quoted strings and older spellings replaced. Each piece of that form remembers
//! where it came from, which keeps positions true to the user's file.

mod body;
mod expression;
mod scanner;
mod template;

use hcl_edit::expr::Expression;

use self::scanner::Scanner;
pub(super) use self::template::is_directive;
use super::source::{Fault, Span};

/// An attribute or a block.
#[derive(Debug)]
pub(super) struct Item {
    pub name: String,
    /// Where the name is.
    pub span: Span,
    pub content: Content,
}

#[derive(Debug)]
pub(super) enum Content {
    Attribute(Box<Expr>),
    Block { labels: Vec<String>, body: Vec<Item> },
}

impl Item {
    pub fn attribute(&self) -> Result<&Expr, Fault> {
        match &self.content {
            Content::Attribute(expr) => Ok(expr),
            Content::Block { .. } => {
                Err(Fault::new(self.span, format!("`{0}` is not a block; write `{0} = ...`", self.name.escape_debug())))
            }
        }
    }

    /// The labels and body of a block that must have `N` labels.
    pub fn block<const N: usize>(&self) -> Result<(&[String; N], &[Item]), Fault> {
        if let Content::Block { labels, body } = &self.content
            && let Ok(labels) = labels.as_slice().try_into()
        {
            return Ok((labels, body));
        }
        Err(Fault::new(self.span, format!("write this block as `{} {}{{ ... }}`", self.name, "\"NAME\" ".repeat(N))))
    }
}

/// An expression, with the way back from its tree to the file.
#[derive(Debug)]
pub(super) struct Expr {
    pub tree: Expression,
    pub span: Span,
    /// For each piece of the text that hcl-edit parsed: its offset there, and its place in the file.
    origins: Vec<(usize, Span)>,
}

impl Expr {
    /// The place in the file of a node of `tree`.
    pub fn locate(&self, node: &impl hcl_edit::Span) -> Span {
        let Some(range) = node.span() else { return self.span };
        let last = range.end.saturating_sub(1).max(range.start);
        Span::new(origin(&self.origins, range.start).start, origin(&self.origins, last).end)
    }
}

fn origin(origins: &[(usize, Span)], offset: usize) -> Span {
    let before = origins.partition_point(|(start, _)| *start <= offset);
    origins[..before].last().map(|(_, span)| *span).unwrap_or_default()
}

/// Parses a whole file. Also returns its warnings.
pub(super) fn parse_body(text: &str) -> Result<(Vec<Item>, Vec<Fault>), Fault> {
    parse_body_with(text, Strings::Templates)
}

/// What the strings of a file are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strings {
    Templates,
    /// `${` and `%{` mean nothing in them. Nomad reads a variable's file so, and a password can hold either.
    Literal,
}

pub(super) fn parse_body_with(text: &str, strings: Strings) -> Result<(Vec<Item>, Vec<Fault>), Fault> {
    let is_literal = strings == Strings::Literal;
    Scanner::count_tokens(text, is_literal)?;
    let mut scanner = Scanner::new(text);
    scanner.is_literal = is_literal;
    let body = scanner.body()?;
    scanner.expect_end()?;
    Ok((body, scanner.warnings))
}

/// Parses text that is one expression.
pub(super) fn parse_expression(text: &str) -> Result<Expr, Fault> {
    let mut scanner = Scanner::new(text);
    scanner.skip_lines()?;
    let expr = scanner.expression()?;
    scanner.expect_end()?;
    Ok(expr)
}

/// Parses text that is the inside of a string, in which neither quotes nor backslashes mean anything.
pub(super) fn parse_template(text: &str) -> Result<Expr, Fault> {
    let mut scanner = Scanner::new(text);
    scanner.bare_template()?;
    scanner.parse_pieces(0)
}
