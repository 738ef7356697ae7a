//! Estimates how much memory JSON takes once it is parsed, which is called its weight. JSON of many tiny objects takes
//! a hundred times the size of its text.

/// The most memory that one JSON document may take once it is parsed. The largest job that can be stored takes about
/// half of this.
pub const MAX_BYTES: usize = 32 << 20;

/// The overhead in bytes of an object, of one of its members, and of any value.
const OBJECT_BYTES: usize = 576;
const MEMBER_BYTES: usize = 48;
const VALUE_BYTES: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the JSON has too many objects and values, which would take over {} MiB; send less", MAX_BYTES >> 20)]
pub struct JsonTooLargeError;

/// Estimates the parsed size in bytes, in one pass that allocates nothing. The text need not be valid JSON.
pub fn of_json(text: &[u8]) -> Result<usize, JsonTooLargeError> {
    let mut weight = text.len();
    let mut is_quoted = false;
    let mut is_escaped = false;
    for &byte in text {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => is_escaped = byte == b'\\',
            b'{' => weight += OBJECT_BYTES,
            b':' => weight += MEMBER_BYTES,
            b'[' => weight += 2 * VALUE_BYTES,
            b',' => weight += VALUE_BYTES,
            _ => {}
        }
        if weight > MAX_BYTES {
            return Err(JsonTooLargeError);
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
        assert_eq!(of_json(format!(r#"["\\",{}]"#, r#"{"a":1},"#.repeat(200_000)).as_bytes()), Err(JsonTooLargeError));
    }
}
