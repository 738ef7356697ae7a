//! A file's text, spans within it, and errors at those spans.

use orch_files::text::{self, NotTextError};

use super::diagnostic::{Diagnostic, Location, Severity};
use super::json;
use super::limits::MAX_FILE_BYTES;

/// A range of bytes in a [`Source`]'s text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    pub fn at(offset: usize) -> Self {
        Self::new(offset, offset)
    }

    /// The empty span at this span's start.
    pub fn start_point(self) -> Self {
        Self::at(self.start)
    }
}

/// An error or a warning at a span. [`Source::diagnose`] turns it into a [`Diagnostic`] with a file, line and column.
#[derive(Clone, Debug)]
pub(super) struct SourceError {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

impl SourceError {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Adds help that suggests the known name nearest to `name`. If none is near and there are few, it lists them all.
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        const LONGEST_NAME: usize = 64;
        const MAX_COMPARED: usize = 256;
        const MAX_LISTED: usize = 12;
        if name.len() > LONGEST_NAME {
            return self;
        }
        let known: Vec<&str> =
            known.into_iter().take(MAX_COMPARED).filter(|candidate| candidate.len() <= LONGEST_NAME).collect();
        let name = name.to_lowercase();
        let distances = known.iter().map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), known));
        match distances.min() {
            Some((distance, nearest)) if distance <= name.len().div_ceil(3) => {
                self.help(format!("did you mean `{nearest}`?"))
            }
            Some(_) if known.len() <= MAX_LISTED => self.help(format!("the choices are `{}`", known.join("`, `"))),
            _ => self,
        }
    }
}

/// Attaches a span to a plain error message.
pub(super) trait At<T> {
    fn at(self, span: Span) -> Result<T, SourceError>;
}

impl<T> At<T> for Result<T, String> {
    fn at(self, span: Span) -> Result<T, SourceError> {
        self.map_err(|message| SourceError::new(span, message))
    }
}

/// A file's text, and the name by which messages refer to it.
#[derive(Clone, Debug)]
pub(super) struct Source {
    pub name: String,
    pub text: String,
}

impl Source {
    /// Takes the text as it is, without the checks and changes of [`Self::decode`].
    pub fn verbatim(name: &str, text: &str) -> Self {
        Self { name: name.to_owned(), text: text.to_owned() }
    }

    /// Decodes a file, drops its byte-order mark and normalises its line endings to `\n`. No line or column moves.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let refuse = |before: &str, message: String, help: &str| {
            Self::verbatim(name, before).error(SourceError::new(Span::at(before.len()), message).help(help))
        };
        if bytes.len() > MAX_FILE_BYTES {
            let message = format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
            return Err(refuse("", message, "fetch large content with an `artifact` block"));
        }
        let text = text::decode(bytes).map_err(|NotTextError { line, column }| {
            // The bytes cannot be shown, so blank text of the same shape puts the error at the right line and column.
            let before = "\n".repeat(line - 1) + &" ".repeat(column - 1);
            refuse(&before, "this is not UTF-8 text".into(), "save the file as UTF-8, with no NUL character")
        })?;
        Ok(Self { name: name.to_owned(), text: json::blank_leading_comments(text) })
    }

    pub fn error(&self, error: SourceError) -> Diagnostic {
        self.diagnose(Severity::Error, error)
    }

    pub fn diagnose(&self, severity: Severity, SourceError { span, message, help }: SourceError) -> Diagnostic {
        let location = Box::new(Location::new(&self.name, &self.text, span.start..span.end));
        Diagnostic { severity, message, help, location }
    }
}

/// Prepares a user's text for a message: in quotes, with control characters escaped, and truncated if it is long.
pub(super) fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(80)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}
