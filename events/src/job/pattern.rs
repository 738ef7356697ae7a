//! Regular expressions that users write, in job files, templates and filters.
//!
//! Nothing can interrupt the compiling of one, or a search. So what each may cost is worked out beforehand.

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};

/// The most steps that one search may take at worst, which is a few seconds. Most take a tiny part of their worst.
pub const MAX_SEARCH_STEPS: usize = 1 << 28;
/// As many steps as take some milliseconds.
pub const LIGHT_SEARCH_STEPS: usize = 1 << 20;

const MAX_BYTES: usize = 64 << 10;
/// Each Unicode class has hundreds of ranges, and ignoring the case of a class means going through all its letters.
const MAX_COSTLY_CLASSES: usize = 256;
/// A search keeps the place of every group for every state.
const MAX_GROUPS: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    /// The text quotes the pattern.
    #[error("{0}")]
    Invalid(String),
    #[error("the regular expression is too large; shorten it, or lower its counts of repetitions")]
    TooLarge,
    #[error("the regular expression is too large for so long a text; shorten one of them")]
    TooSlow,
}

#[derive(Debug, Clone)]
pub struct Pattern {
    regex: Regex,
    /// The most steps that a search takes for one byte of text.
    steps_per_byte: usize,
}

impl Pattern {
    pub fn new(text: &str, max_compiled_bytes: usize) -> Result<Self, PatternError> {
        if text.len() > MAX_BYTES || costly_classes(text) > MAX_COSTLY_CLASSES {
            return Err(PatternError::TooLarge);
        }
        let tree = regex_syntax::parse(text).map_err(|error| PatternError::Invalid(error.to_string()))?;
        let groups = tree.properties().explicit_captures_len();
        if groups > MAX_GROUPS {
            return Err(PatternError::TooLarge);
        }
        // With the syntax checked, only the size is left to fail.
        let built = RegexBuilder::new(text).size_limit(max_compiled_bytes).dfa_size_limit(max_compiled_bytes).build();
        let regex = built.map_err(|_| PatternError::TooLarge)?;
        Ok(Self { regex, steps_per_byte: positions(&tree).saturating_mul(1 + groups / 16) })
    }

    /// For one that is written as Go reads it.
    pub fn as_in_go(text: &str, max_compiled_bytes: usize) -> Result<Self, PatternError> {
        Self::new(&ascii_classes(text), max_compiled_bytes)
    }

    /// Gives the expression, if one search of `text` with it takes at most `max_steps`.
    pub fn for_search(&self, text: &str, max_steps: usize) -> Result<&Regex, PatternError> {
        let fits = self.steps_per_byte.saturating_mul(text.len()) <= max_steps;
        fits.then_some(&self.regex).ok_or(PatternError::TooSlow)
    }
}

/// It errs on the high side.
fn costly_classes(text: &str) -> usize {
    let has_case_flag = |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'i');
    let ignores_case = text.split("(?").skip(1).any(has_case_flag);
    let unicode: usize = [r"\w", r"\W", r"\p", r"\P"].iter().map(|class| text.matches(class).count()).sum();
    unicode + if ignores_case { text.matches('[').count() } else { 0 }
}

/// At how many places in the expression a search can stand at once. The parser has bounded the depth.
fn positions(tree: &Hir) -> usize {
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => positions(&group.sub).saturating_add(1),
        HirKind::Repetition(repeated) => {
            positions(&repeated.sub).saturating_mul(repeated.max.unwrap_or(repeated.min).max(1) as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(positions).fold(0, usize::saturating_add)
        }
    }
}

/// For a constraint, which is written as Go reads it and searches only short texts.
///
/// `most_bytes` bounds the compiled form, and with it the time that compiling takes.
pub fn compile_pattern(pattern: &str, most_bytes: usize) -> Result<Regex, regex::Error> {
    let pattern = ascii_classes(pattern);
    if costly_classes(&pattern) > MAX_COSTLY_CLASSES {
        return Err(regex::Error::CompiledTooBig(most_bytes));
    }
    RegexBuilder::new(&pattern).size_limit(most_bytes).build()
}

/// In Go's patterns `\d`, `\s` and `\w` cover ASCII only.
fn ascii_classes(pattern: &str) -> String {
    let mut result = String::new();
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            Some('d') => result.push_str("[0-9]"),
            Some('D') => result.push_str("[^0-9]"),
            Some('s') => result.push_str(r"[\t\n\f\r ]"),
            Some('S') => result.push_str(r"[^\t\n\f\r ]"),
            Some('w') => result.push_str("[0-9A-Za-z_]"),
            Some('W') => result.push_str("[^0-9A-Za-z_]"),
            Some(plain @ ('<' | '>')) => result.push(plain),
            escaped => result.extend([c].into_iter().chain(escaped)),
        }
    }
    result
}
