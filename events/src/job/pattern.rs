//! Regular expressions in job files, which are written as Go reads them.

use regex::{Regex, RegexBuilder};

/// `most_bytes` bounds the compiled form, and with it the time that compiling takes.
pub fn compile_pattern(pattern: &str, most_bytes: usize) -> Result<Regex, regex::Error> {
    RegexBuilder::new(&ascii_classes(pattern)).size_limit(most_bytes).build()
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
