//! Regular expressions that users write in job files, templates and filters. They have Go's syntax and meaning.
//!
//! Neither compiling nor searching can be interrupted, so the worst-case cost of each is checked beforehand.

mod syntax;

use regex::{Captures, Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};

use self::syntax::{Translation, translate};

/// The limit on the worst-case steps of one search, which is a few seconds of work. Most searches take a tiny fraction
/// of their worst case.
pub const MAX_SEARCH_STEPS: usize = 1 << 28;
/// A lower limit, which is a few milliseconds of work.
pub const LIGHT_SEARCH_STEPS: usize = 1 << 20;

const MAX_BYTES: usize = 64 << 10;
/// Limits the character classes that are slow to compile. A Unicode class has hundreds of ranges, and a
/// case-insensitive class has to be case-folded letter by letter.
const MAX_COSTLY_CLASSES: usize = 256;
/// Limits capture groups, because a search stores the position of every group for every state.
const MAX_GROUPS: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    /// The reason does not quote the pattern.
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the regular expression is too large; shorten it, or lower its counts of repetitions")]
    TooLarge,
    #[error("the regular expression is too large for so long a text; shorten one of them")]
    TooSlow,
}

/// A compiled regular expression, with its worst-case cost.
#[derive(Debug, Clone)]
pub struct Pattern {
    regex: Regex,
    /// Each capture group's name, which is empty for an unnamed group.
    names: Vec<String>,
    /// The most steps that a search takes for one byte of text.
    steps_per_byte: usize,
}

impl Pattern {
    pub fn new(text: &str, max_compiled_bytes: usize) -> Result<Self, PatternError> {
        Self::compile(from_go(text)?, max_compiled_bytes)
    }

    /// Compiles a pattern from a stored job. Release 0.1 accepted any pattern that the `regex` crate does, so this
    /// falls back to that syntax.
    pub fn stored(text: &str, max_compiled_bytes: usize) -> Result<Self, PatternError> {
        Self::compile(from_stored(text)?, max_compiled_bytes)
    }

    /// Checks a pattern without compiling it, which is much cheaper. It finds the syntax errors that [`Self::new`]
    /// does, but not that the compiled form would be too large.
    pub fn check(text: &str) -> Result<(), PatternError> {
        parse(&from_go(text)?.text).map(drop)
    }

    fn compile(Translation { text, names }: Translation, max_bytes: usize) -> Result<Self, PatternError> {
        let tree = parse(&text)?;
        let groups = tree.properties().explicit_captures_len();
        if groups > MAX_GROUPS {
            return Err(PatternError::TooLarge);
        }
        // The syntax has been checked, so only the size limit can fail here.
        let built = RegexBuilder::new(&text).size_limit(max_bytes).dfa_size_limit(max_bytes).build();
        let regex = built.map_err(|_| PatternError::TooLarge)?;
        Ok(Self { regex, names, steps_per_byte: count_states(&tree).saturating_mul(1 + groups / 16) })
    }

    /// Splits a replacement at its references (`$1`, `${1}`, `$name` and `${name}`), and emits each piece in order.
    pub fn expand<'a>(&self, mut replacement: &'a [u8], captures: &Captures, mut emit: impl FnMut(Piece<'a>)) {
        while let Some(at) = replacement.iter().position(|&byte| byte == b'$') {
            emit(Piece::Literal(&replacement[..at]));
            replacement = &replacement[at + 1..];
            let Some((name, length)) = parse_reference(replacement) else {
                emit(Piece::Literal(b"$"));
                replacement = replacement.strip_prefix(b"$").unwrap_or(replacement);
                continue;
            };
            replacement = &replacement[length..];
            let group = match name.parse() {
                Ok(number) if name == "0" || !name.starts_with('0') => captures.get(number),
                _ => (0..)
                    .zip(&self.names)
                    .filter(|(_, group_name)| *group_name == name)
                    .find_map(|(number, _)| captures.get(number)),
            };
            if let Some(group) = group.or_else(|| captures.name(name)) {
                emit(Piece::Matched(group.range()));
            }
        }
        emit(Piece::Literal(replacement));
    }

    /// Returns the regex, if one search of `text` with it takes at most `max_steps` in the worst case.
    pub fn for_search(&self, text: &str, max_steps: usize) -> Result<&Regex, PatternError> {
        if self.steps_per_byte.saturating_mul(text.len()) > max_steps {
            return Err(PatternError::TooSlow);
        }
        Ok(&self.regex)
    }
}

/// A part of what a match is replaced with.
pub enum Piece<'a> {
    Literal(&'a [u8]),
    /// These bytes of the text that was searched.
    Matched(std::ops::Range<usize>),
}

/// Returns the name that follows a `$`, and its length in bytes including any braces.
fn parse_reference(text: &[u8]) -> Option<(&str, usize)> {
    let inner = text.strip_prefix(b"{").unwrap_or(text);
    let length = inner.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    let name = str::from_utf8(&inner[..length]).ok().filter(|name| !name.is_empty())?;
    if inner.len() == text.len() {
        Some((name, length))
    } else {
        (inner.get(length)? == &b'}').then_some((name, length + 2))
    }
}

fn from_go(text: &str) -> Result<Translation, PatternError> {
    if text.len() > MAX_BYTES { Err(PatternError::TooLarge) } else { translate(text).map_err(PatternError::Invalid) }
}

fn from_stored(text: &str) -> Result<Translation, PatternError> {
    from_go(text).or_else(|error| match error {
        PatternError::Invalid(_) if parse(text).is_ok() => Ok(Translation { text: text.into(), names: Vec::new() }),
        _ => Err(error),
    })
}

fn parse(text: &str) -> Result<Hir, PatternError> {
    if costly_classes(text) > MAX_COSTLY_CLASSES {
        return Err(PatternError::TooLarge);
    }
    regex_syntax::parse(text).map_err(|error| match error {
        regex_syntax::Error::Translate(_) => PatternError::Invalid("there is no such Unicode class"),
        // The translator has checked the syntax, so the only other error is nesting that is too deep.
        _ => PatternError::TooLarge,
    })
}

/// Counts the character classes that are slow to compile. It may overestimate.
fn costly_classes(text: &str) -> usize {
    let has_case_flag = |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'i');
    let ignores_case = text.split("(?").skip(1).any(has_case_flag);
    let unicode: usize = [r"\w", r"\W", r"\p", r"\P"].iter().map(|class| text.matches(class).count()).sum();
    unicode + if ignores_case { text.matches('[').count() } else { 0 }
}

/// How many states a search can be in at once. The recursion is safe, because the parser has limited the depth.
fn count_states(tree: &Hir) -> usize {
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => count_states(&group.sub).saturating_add(1),
        HirKind::Repetition(repeated) => {
            count_states(&repeated.sub).saturating_mul(repeated.max.unwrap_or(repeated.min).max(1) as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(count_states).fold(0, usize::saturating_add)
        }
    }
}

/// Compiles the pattern of a stored constraint. It is used only on short texts, so searches need no limit.
///
/// `max_bytes` limits the compiled form, and with it the time that compiling takes.
pub fn compile_pattern(pattern: &str, max_bytes: usize) -> Result<Regex, PatternError> {
    let text = from_stored(pattern)?.text;
    if costly_classes(&text) > MAX_COSTLY_CLASSES {
        return Err(PatternError::TooLarge);
    }
    RegexBuilder::new(&text).size_limit(max_bytes).build().map_err(|_| PatternError::TooLarge)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_match(pattern: &Pattern, text: &'static str) -> Option<&'static str> {
        pattern.for_search(text, MAX_SEARCH_STEPS).unwrap().find(text).map(|found| found.as_str())
    }

    #[test]
    fn a_pattern_means_what_it_does_in_go() {
        for (pattern, text, expected) in [
            (r"[^\w-.]", "a-b.c d", " "),
            (r"\W+", "café", "é"),
            (r"\d+", "٣4", "4"),
            (r"\bt", "été", "t"),
            (r"\B.", "ab", "b"),
            (r"a{,2}|{x}", "aa{x}", "{x}"),
            (r"[[a&&b]+", "x[&b", "[&b"),
            (r"[]a-]+", "x]-a", "]-a"),
            (r"\Qa.b\E+", "axb a.bb", "a.bb"),
            (r"\101\x42\x{43}\<", "ABC<", "ABC<"),
            (r"(?P<1st>\p{^Greek})[[:^alpha:]]", "α1a2", "a2"),
            (r"(?ii-s:A).", "a b", "a "),
        ] {
            let compiled = Pattern::new(pattern, 1 << 20).unwrap_or_else(|error| panic!("{pattern}: {error}"));
            assert_eq!(first_match(&compiled, text), Some(expected), "{pattern}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused_without_being_quoted() {
        let refused =
            r"( ) [a a** *a a{2,1} a{1001} (a{50}){50} (?=a) (?<!a) (?x)a \1 \Z \u0041 [z-a] [a-\d] \p{Nope} \";
        for pattern in refused.split(' ') {
            let pattern = format!("hunter2|{pattern}");
            let error = Pattern::check(&pattern).unwrap_err();
            assert!(matches!(error, PatternError::Invalid(reason) if !reason.contains("hunter2")), "{pattern}");
        }
    }

    #[test]
    fn a_stored_pattern_in_the_crates_own_syntax_still_matches() {
        assert_eq!(first_match(&Pattern::stored(r"(?x) \u0041 +", 1 << 20).unwrap(), "bAA"), Some("AA"));
    }
}
