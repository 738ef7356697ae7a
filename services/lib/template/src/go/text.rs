//! Go's handling of characters, case and quoting.

use std::fmt::Write;
use std::sync::LazyLock;

use bstr::ByteSlice;
use regex_syntax::hir::{Class, ClassUnicodeRange, HirKind};

/// Each character with its bytes. As in Go, each byte that is not UTF-8 becomes one U+FFFD.
pub fn runes(mut text: &[u8]) -> impl Iterator<Item = (char, &[u8])> {
    std::iter::from_fn(move || {
        let (ch, length) = bstr::decode_utf8(text);
        let bytes;
        (bytes, text) = text.split_at_checked(if ch.is_some() { length } else { 1 })?;
        Some((ch.unwrap_or(char::REPLACEMENT_CHARACTER), bytes))
    })
}

/// Converts to upper case. Go maps each character to exactly one, so `ß` is unchanged.
pub fn upper(ch: char) -> char {
    let mut mapped = ch.to_uppercase();
    if mapped.len() == 1 { mapped.next().unwrap_or(ch) } else { ch }
}

pub fn lower(ch: char) -> char {
    ch.to_lowercase().next().unwrap_or(ch)
}

pub fn trim_space(text: &[u8]) -> &[u8] {
    text.trim_with(char::is_whitespace)
}

/// Splits into at most `max` pieces, of which the last holds the rest. An empty separator splits into characters.
pub fn split<'a>(text: &'a [u8], separator: &[u8], max: usize) -> Vec<&'a [u8]> {
    if !separator.is_empty() {
        return text.splitn_str(max, separator).collect();
    }
    let mut pieces: Vec<_> = runes(text).map(|(_, bytes)| bytes).take(max).collect();
    let taken: usize = pieces.iter().map(|piece| piece.len()).sum();
    if let Some(last) = pieces.last_mut() {
        *last = &text[taken - last.len()..];
    }
    pieces
}

/// The characters of a Unicode class, such as `\pP`.
pub struct Category(Vec<ClassUnicodeRange>);

impl Category {
    pub fn new(class: &str) -> Self {
        match regex_syntax::parse(class).map(|tree| tree.into_kind()) {
            Ok(HirKind::Class(Class::Unicode(class))) => Self(class.ranges().to_vec()),
            _ => Self(Vec::new()),
        }
    }

    pub fn has(&self, ch: char) -> bool {
        self.0.get(self.0.partition_point(|range| range.end() < ch)).is_some_and(|range| range.start() <= ch)
    }
}

pub fn is_printable(ch: char) -> bool {
    static PRINTABLE: LazyLock<Category> = LazyLock::new(|| Category::new(r"[\pL\pM\pN\pP\pS]"));
    if ch.is_ascii() { !ch.is_ascii_control() } else { PRINTABLE.has(ch) }
}

/// Quotes text as a literal in Go's source.
pub fn quote(text: &[u8], quote: char, is_ascii_only: bool) -> String {
    let mut quoted = String::from(quote);
    for (ch, bytes) in runes(text) {
        let _ = match ("\x07\x08\x0c\n\r\t\x0b".find(ch), u32::from(ch)) {
            (Some(index), _) => write!(quoted, "\\{}", &"abfnrtv"[index..=index]),
            _ if ch == quote || ch == '\\' => write!(quoted, "\\{ch}"),
            _ if bytes.len() == 1 && !(b' '..=b'~').contains(&bytes[0]) => write!(quoted, "\\x{:02x}", bytes[0]),
            _ if is_printable(ch) && (ch.is_ascii() || !is_ascii_only) => write!(quoted, "{ch}"),
            (_, code @ ..=0xffff) => write!(quoted, "\\u{code:04x}"),
            (_, code) => write!(quoted, "\\U{code:08x}"),
        };
    }
    quoted.push(quote);
    quoted
}
