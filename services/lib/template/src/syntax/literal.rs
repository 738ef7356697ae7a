//! Parses Go's literals. Each function takes text that starts with one, and returns its value and its length in bytes.

use bstr::ByteSlice;

use crate::go::number;
use crate::go::text::runes;
use crate::value::Value;

type Parsed = Result<(Value, usize), &'static str>;

pub fn number(text: &[u8]) -> Parsed {
    let is_hex = text.iter().take(3).any(|byte| b"xX".contains(byte));
    let exponents: &[u8] = if is_hex { b"pP" } else { b"eE" };
    let continues = |pair: &&[u8]| match pair[1] {
        b'+' | b'-' => exponents.contains(&pair[0]),
        byte => byte.is_ascii_alphanumeric() || b"._".contains(&byte),
    };
    let length = 1 + text.windows(2).take_while(continues).count();
    let written = text[..length].to_str().unwrap_or_default();
    if written.ends_with('i') {
        return Err("orch has no complex numbers");
    }
    let value = if written.bytes().any(|byte| byte == b'.' || exponents.contains(&byte)) {
        number::parse_float(written).map(Value::Float)
    } else {
        let whole = number::parse_prefixed(written);
        whole.and_then(|integer| {
            integer.try_into().map(Value::int).or_else(|_| integer.try_into().map(Value::Uint)).ok()
        })
    };
    Ok((value.ok_or("a number is malformed, or too large")?, length))
}

pub fn quoted(text: &[u8]) -> Parsed {
    const UNCLOSED: &str = "a quote is never closed";
    let quote = text[0];
    let mut rest = &text[1..];
    if quote == b'`' {
        let raw = &rest[..rest.find_byte(b'`').ok_or(UNCLOSED)?];
        return Ok((raw.replace("\r", "").into(), raw.len() + 2));
    }
    let mut bytes = Vec::new();
    loop {
        rest = match rest {
            [] | [b'\n', ..] => return Err(UNCLOSED),
            [byte, ..] if *byte == quote => break,
            [b'\\', rest @ ..] => escape(rest, quote, &mut bytes).ok_or("a \\ begins no escape that Go has")?,
            // Between these quotes, a byte that is not UTF-8 becomes U+FFFD.
            _ => {
                let (ch, encoded) = runes(rest).next().ok_or(UNCLOSED)?;
                bytes.extend(ch.encode_utf8(&mut [0; 4]).bytes());
                &rest[encoded.len()..]
            }
        };
    }
    let value = match (quote, &bytes[..], bstr::decode_utf8(&bytes)) {
        (b'"', ..) => bytes.into(),
        (_, [byte], _) => Value::int((*byte).into()),
        (_, _, (Some(ch), length)) if length == bytes.len() => Value::int(u32::from(ch).into()),
        _ => return Err("single quotes hold one character; put text in double quotes"),
    };
    Ok((value, text.len() - rest.len() + 1))
}

/// Decodes the escape at the start of `text`, which follows a backslash, into `bytes`. Returns the text after it.
fn escape<'a>(text: &'a [u8], quote: u8, bytes: &mut Vec<u8>) -> Option<&'a [u8]> {
    let (&kind, after) = text.split_first()?;
    let ((digits, rest), radix) = match kind {
        b'0'..=b'7' => (text.split_at_checked(3)?, 8),
        b'x' => (after.split_at_checked(2)?, 16),
        b'u' => (after.split_at_checked(4)?, 16),
        b'U' => (after.split_at_checked(8)?, 16),
        _ => {
            let named = b"abfnrtv\\".find_byte(kind).map(|index| b"\x07\x08\x0c\n\r\t\x0b\\"[index]);
            bytes.push(named.or((kind == quote).then_some(quote))?);
            return Some(after);
        }
    };
    let code = digits.iter().try_fold(0, |code, &digit| Some(code * radix + char::from(digit).to_digit(radix)?))?;
    match kind {
        b'u' | b'U' => bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes()),
        _ => bytes.push(code.try_into().ok()?),
    }
    Some(rest)
}
