//! Reads the files that people edit, so that it does not matter how an editor saved them.

use std::path::Path;
use std::{fs, io};

/// The error for a file that is not text. The error never quotes the file, which may be a secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not UTF-8 text; save the file as UTF-8")]
pub struct NotTextError {
    pub line: usize,
    /// The position of the first invalid character in the line, from 1.
    pub column: usize,
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark. The mark is dropped, and every line ending becomes `\n`.
///
/// A carriage return on its own ends a line only in a file that has no line feed.
pub fn decode(bytes: &[u8]) -> Result<String, NotTextError> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace(if text.contains('\n') { "\r\n" } else { "\r" }, "\n");
    // No text file holds a NUL, and UTF-16 without its mark is full of them.
    match text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        None => Ok(text),
        Some(offset) => {
            let mut lines = text[..offset].split('\n');
            let column = lines.next_back().unwrap_or_default().chars().count() + 1;
            Err(NotTextError { line: lines.count() + 1, column })
        }
    }
}

/// Reads a file and [decodes](decode) it. This does blocking I/O.
pub fn read(path: &Path) -> io::Result<String> {
    decode(&fs::read(path)?).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "größe = 1\nb = 2\n";

    fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(unit).collect()
    }

    #[test]
    fn marks_and_line_ends_make_no_difference() {
        for line_end in ["\n", "\r\n", "\r"] {
            let plain = TEXT.replace('\n', line_end);
            let marked = format!("\u{feff}{plain}");
            for saved in
                [utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes), marked.into(), plain.into()]
            {
                assert_eq!(decode(&saved).as_deref(), Ok(TEXT), "{saved:?}");
            }
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_position() {
        assert_eq!(decode(b"a = 1\r\ngr\xf6\xdfe = 2"), Err(NotTextError { line: 2, column: 3 }));
        assert_eq!(decode(&utf16("a = 1", u16::to_le_bytes)), Err(NotTextError { line: 1, column: 2 }));
    }
}
