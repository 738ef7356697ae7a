//! Parses HCL, in both its current syntax (HCL 2) and its older one (HCL 1).
//!
//! hcl-edit builds the tree of every expression, but it knows only HCL 2, refuses repeated keys and gets indented
//! heredocs wrong. So a scanner reads the blocks and attribute names itself, and passes each expression to hcl-edit in
//! a normalised form: on one line, with heredocs as quoted strings and HCL 1 syntax replaced. Each piece of that form
//! records its span, so that errors point into the user's file.

mod body;
mod expression;
mod scanner;
mod template;

use hcl_edit::expr::Expression;

use self::scanner::Scanner;
pub(super) use self::template::is_directive;
use super::source::{SourceError, Span};

/// An attribute or a block.
#[derive(Debug)]
pub(super) struct Item {
    pub name: String,
    /// The span of the name.
    pub span: Span,
    pub content: Content,
}

#[derive(Debug)]
pub(super) enum Content {
    Attribute(Box<Expr>),
    Block { labels: Vec<String>, body: Vec<Item> },
}

impl Item {
    pub fn attribute(&self) -> Result<&Expr, SourceError> {
        match &self.content {
            Content::Attribute(expr) => Ok(expr),
            Content::Block { .. } => Err(SourceError::new(
                self.span,
                format!("`{0}` is not a block; write `{0} = ...`", self.name.escape_debug()),
            )),
        }
    }

    /// The labels and body of a block that must have `N` labels.
    pub fn block<const N: usize>(&self) -> Result<(&[String; N], &[Item]), SourceError> {
        if let Content::Block { labels, body } = &self.content
            && let Ok(labels) = labels.as_slice().try_into()
        {
            return Ok((labels, body));
        }
        Err(SourceError::new(
            self.span,
            format!("write this block as `{} {}{{ ... }}`", self.name, "\"NAME\" ".repeat(N)),
        ))
    }
}

/// A parsed expression, with a map from its tree back to the file.
#[derive(Debug)]
pub(super) struct Expr {
    pub tree: Expression,
    pub span: Span,
    /// For each piece of the normalised text: its offset in that text, and its span in the file.
    origins: Vec<(usize, Span)>,
}

impl Expr {
    /// The span in the file of a node of `tree`.
    pub fn locate(&self, node: &impl hcl_edit::Span) -> Span {
        let Some(range) = node.span() else { return self.span };
        let last = range.end.saturating_sub(1).max(range.start);
        Span::new(origin(&self.origins, range.start).start, origin(&self.origins, last).end)
    }
}

/// The span in the file of the piece that holds `offset` of the normalised text.
fn origin(origins: &[(usize, Span)], offset: usize) -> Span {
    let before = origins.partition_point(|(start, _)| *start <= offset);
    origins[..before].last().map(|(_, span)| *span).unwrap_or_default()
}

/// Parses a whole file. Also returns its warnings.
pub(super) fn parse_body(text: &str) -> Result<(Vec<Item>, Vec<SourceError>), SourceError> {
    parse_body_with(text, Strings::Templates)
}

/// How a file's strings are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strings {
    /// `${` starts an interpolation, and `%{` a directive.
    Templates,
    /// `${` and `%{` are plain text. Nomad reads the spec file of `nomad var put` that way, where a value such as a
    /// password can contain either.
    Literal,
}

pub(super) fn parse_body_with(text: &str, strings: Strings) -> Result<(Vec<Item>, Vec<SourceError>), SourceError> {
    let has_literal_strings = strings == Strings::Literal;
    Scanner::count_tokens(text, has_literal_strings)?;
    let mut scanner = Scanner::new(text);
    scanner.has_literal_strings = has_literal_strings;
    let body = scanner.body()?;
    scanner.expect_end()?;
    Ok((body, scanner.warnings))
}

/// Parses text that is one expression.
pub(super) fn parse_expression(text: &str) -> Result<Expr, SourceError> {
    let mut scanner = Scanner::new(text);
    scanner.skip_lines()?;
    let expr = scanner.expression()?;
    scanner.expect_end()?;
    Ok(expr)
}

/// Parses text as the inside of a string, in which quotes and backslashes have no special meaning.
pub(super) fn parse_template(text: &str) -> Result<Expr, SourceError> {
    let mut scanner = Scanner::new(text);
    scanner.bare_template()?;
    scanner.parse_pieces(0)
}
