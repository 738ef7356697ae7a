//! Errors and warnings about a job file, each with a line and column. They can be printed as plain lines, or rendered
//! with an excerpt of the source.

use std::fmt;
use std::ops::Range;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteError, MietteSpanContents, SourceSpan};

/// How many characters of a long line are shown on each side of the position.
const EXCERPT_RADIUS: usize = 120;

/// An error keeps the job from being submitted, and a warning does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

/// One error or warning. `Display` gives `file:line:column: message`, and then the help on a line of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    pub help: Option<String>,
    pub location: Box<Location>,
}

/// A position in a file. Lines and columns count from 1, and columns count characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
    /// The part of the line that is shown.
    excerpt: String,
    /// The bytes of `excerpt` that are underlined.
    underline: Range<usize>,
}

impl Location {
    pub(super) fn new(file: &str, text: &str, span: Range<usize>) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let line_start = before.rsplit('\n').next().unwrap_or_default();
        let column = line_start.chars().count() + 1;
        let mut excerpt: String =
            line_start.chars().skip(column.saturating_sub(EXCERPT_RADIUS)).map(printable).collect();
        let mut underline = excerpt.len()..excerpt.len();
        for (offset, character) in after.char_indices().take(EXCERPT_RADIUS).take_while(|(_, c)| *c != '\n') {
            excerpt.push(printable(character));
            if offset < span.len().max(1) {
                underline.end = excerpt.len();
            }
        }
        if underline.is_empty() {
            excerpt.push(' ');
            underline.end += 1;
        }
        Self { file: file.to_owned(), line: before.matches('\n').count() + 1, column, excerpt, underline }
    }
}

/// Replaces a control character, so that a file cannot send escape sequences to the terminal.
fn printable(character: char) -> char {
    if character.is_control() && character != '\t' { char::REPLACEMENT_CHARACTER } else { character }
}

impl Diagnostic {
    /// Renders the diagnostic with its source line, for a terminal.
    pub fn render(&self, colour: bool) -> String {
        let theme = if colour { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
        let handler = GraphicalReportHandler::new_themed(theme).with_context_lines(0).with_wrap_lines(false);
        let mut out = String::new();
        match handler.render_report(&mut out, &Report(self)) {
            Ok(()) => out,
            Err(fmt::Error) => format!("{self}\n"),
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Location { file, line, column, .. } = &*self.location;
        let kind = if self.severity == Severity::Warning { "warning: " } else { "" };
        write!(f, "{file}:{line}:{column}: {kind}{}", self.message)?;
        match &self.help {
            Some(help) => write!(f, "\n  help: {help}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Diagnostic {}

/// Diagnostics, in the order in which they were found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// Renders every diagnostic with its source line, for a terminal.
    pub fn render(&self, colour: bool) -> String {
        self.0.iter().map(|diagnostic| diagnostic.render(colour)).collect::<Vec<_>>().join("\n")
    }
}

impl std::ops::Deref for Diagnostics {
    type Target = [Diagnostic];

    fn deref(&self) -> &[Diagnostic] {
        &self.0
    }
}

impl From<Diagnostic> for Diagnostics {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(vec![diagnostic])
    }
}

impl FromIterator<Diagnostic> for Diagnostics {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(diagnostics: I) -> Self {
        Self(diagnostics.into_iter().collect())
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Diagnostics {}

/// Adapts a diagnostic for `miette`, which wants the message alone and the position as a label.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.message)]
struct Report<'a>(&'a Diagnostic);

impl miette::Diagnostic for Report<'_> {
    fn severity(&self) -> Option<miette::Severity> {
        Some(match self.0.severity {
            Severity::Error => miette::Severity::Error,
            Severity::Warning => miette::Severity::Warning,
        })
    }

    fn help(&self) -> Option<Box<dyn fmt::Display + '_>> {
        self.0.help.as_ref().map(|help| Box::new(help) as _)
    }

    fn source_code(&self) -> Option<&dyn miette::SourceCode> {
        Some(&*self.0.location)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        Some(Box::new(std::iter::once(LabeledSpan::underline(self.0.location.underline.clone()))))
    }
}

impl miette::SourceCode for Location {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn miette::SpanContents<'a> + 'a>, MietteError> {
        let line = self.line.saturating_sub(1);
        let column = self.column.saturating_sub(1);
        let whole = (0..self.excerpt.len()).into();
        Ok(Box::new(MietteSpanContents::new_named(self.file.clone(), self.excerpt.as_bytes(), whole, line, column, 1)))
    }
}
