//! What JSON takes in memory once it is parsed. For many tiny objects that is a hundred times their text.

/// The most that one text may take. The largest job that the log holds takes about half of it.
pub const MAX_BYTES: usize = 32 << 20;

/// What an object, one of its members, and any value take beside their text.
const OBJECT: usize = 576;
const MEMBER: usize = 48;
const VALUE: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the JSON has too many objects and values, which would take over {} MiB; send less", MAX_BYTES >> 20)]
pub struct TooHeavy;

/// An estimate in bytes, from one pass that allocates nothing. The text need not be valid.
pub fn of_json(text: &[u8]) -> Result<usize, TooHeavy> {
    let (mut weight, mut is_quoted, mut is_escaped) = (text.len(), false, false);
    for &byte in text {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => is_escaped = byte == b'\\',
            b'{' => weight += OBJECT,
            b':' => weight += MEMBER,
            b'[' => weight += 2 * VALUE,
            b',' => weight += VALUE,
            _ => {}
        }
        if weight > MAX_BYTES {
            return Err(TooHeavy);
        }
    }
    Ok(weight)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_inside_a_string_counts_only_as_text() {
        let quoted = format!(r#""{}""#, r#"{\"a\":[1,2]}\\"#.repeat(200_000));
        assert_eq!(of_json(quoted.as_bytes()), Ok(quoted.len()));
        assert_eq!(of_json(format!(r#"["\\",{}]"#, r#"{"a":1},"#.repeat(200_000)).as_bytes()), Err(TooHeavy));
    }
}
