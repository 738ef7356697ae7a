//! Letters, their case, and quoting.

use std::fmt::Write;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex_syntax::hir::{Class, ClassUnicodeRange, HirKind};

/// Each letter with its bytes. A byte that is not UTF-8 is a U+FFFD of its own.
pub fn runes(mut text: &[u8]) -> impl Iterator<Item = (char, &[u8])> {
    std::iter::from_fn(move || {
        let (letter, length) = bstr::decode_utf8(text);
        let bytes;
        (bytes, text) = text.split_at_checked(if letter.is_some() { length } else { 1 })?;
        Some((letter.unwrap_or(char::REPLACEMENT_CHARACTER), bytes))
    })
}

/// Go maps one letter to one, so `ß` stays.
pub fn upper(letter: char) -> char {
    let mut mapped = letter.to_uppercase();
    if mapped.len() == 1 { mapped.next().unwrap_or(letter) } else { letter }
}

pub fn lower(letter: char) -> char {
    letter.to_lowercase().next().unwrap_or(letter)
}

pub fn trim_space(text: &[u8]) -> &[u8] {
    text.trim_with(char::is_whitespace)
}

/// An empty separator splits into letters. There are at most `most` pieces, and the last holds the rest.
pub fn split<'a>(text: &'a [u8], separator: &[u8], most: usize) -> Vec<&'a [u8]> {
    if !separator.is_empty() {
        return text.splitn_str(most, separator).collect();
    }
    let mut pieces: Vec<_> = runes(text).map(|(_, bytes)| bytes).take(most).collect();
    let taken: usize = pieces.iter().map(|piece| piece.len()).sum();
    if let Some(last) = pieces.last_mut() {
        *last = &text[taken - last.len()..];
    }
    pieces
}

/// Whether it is one of the letters of a class, such as `\pP`.
pub struct Category(Vec<ClassUnicodeRange>);

impl Category {
    pub fn new(class: &str) -> Self {
        match regex_syntax::parse(class).map(|tree| tree.into_kind()) {
            Ok(HirKind::Class(Class::Unicode(class))) => Self(class.ranges().to_vec()),
            _ => Self(Vec::new()),
        }
    }

    pub fn has(&self, letter: char) -> bool {
        self.0.get(self.0.partition_point(|range| range.end() < letter)).is_some_and(|range| range.start() <= letter)
    }
}

pub fn is_printable(letter: char) -> bool {
    static PRINTABLE: LazyLock<Category> = LazyLock::new(|| Category::new(r"[\pL\pM\pN\pP\pS]"));
    if letter.is_ascii() { !letter.is_ascii_control() } else { PRINTABLE.has(letter) }
}

/// As a constant in Go's source.
pub fn quote(text: &[u8], quote: char, is_ascii_only: bool) -> String {
    let mut quoted = String::from(quote);
    for (letter, bytes) in runes(text) {
        let _ = match ("\x07\x08\x0c\n\r\t\x0b".find(letter), u32::from(letter)) {
            (Some(at), _) => write!(quoted, "\\{}", &"abfnrtv"[at..=at]),
            _ if letter == quote || letter == '\\' => write!(quoted, "\\{letter}"),
            _ if bytes.len() == 1 && !(b' '..=b'~').contains(&bytes[0]) => write!(quoted, "\\x{:02x}", bytes[0]),
            _ if is_printable(letter) && (letter.is_ascii() || !is_ascii_only) => write!(quoted, "{letter}"),
            (_, code @ ..=0xffff) => write!(quoted, "\\u{code:04x}"),
            (_, code) => write!(quoted, "\\U{code:08x}"),
        };
    }
    quoted.push(quote);
    quoted
}
