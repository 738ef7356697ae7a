//! Removes known secrets from messages that other programs have written.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Shorter values are not masked, since they occur in too many unrelated words.
const MIN_BYTES: usize = 4;
/// A value below this length is masked only where it stands as a whole word.
const WORD_BYTES: usize = 8;

/// Secret values, each with the text that is shown in its place.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mask(Vec<(String, String)>);

impl Mask {
    /// Adds a secret. Each of its lines is masked too, and so are its quoted and percent-encoded forms.
    pub fn hide(&mut self, value: &str, shown_as: &str) {
        let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
        let percent_encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let mut forms = vec![
            value.to_owned(),
            unquoted(format!("{value:?}")),
            unquoted(serde_json::Value::from(value).to_string()),
            value.bytes().map(percent_encode).collect(),
        ];
        forms.extend(value.lines().map(|line| line.trim().to_owned()));
        forms.sort();
        forms.dedup();
        let forms = forms.into_iter().filter(|form| form.len() >= MIN_BYTES);
        self.0.extend(forms.map(|form| (form, shown_as.to_owned())));
    }

    pub fn apply(&self, text: &str) -> String {
        let (mut masked, mut at) = (String::with_capacity(text.len()), 0);
        while let Some(character) = text[at..].chars().next() {
            let found = self.0.iter().filter_map(|(value, shown)| Some((match_length(text, at, value)?, shown)));
            // The longest match wins, and among equally long ones the secret that was added first.
            if let Some((length, shown)) = found.rev().max_by_key(|&(length, _)| length) {
                masked.push_str(shown);
                at += length;
            } else {
                masked.push(character);
                at += character.len_utf8();
            }
        }
        masked
    }
}

/// The length of the match of `value` at byte `at` of `text`. A prefix of `value` matches where the text was truncated.
fn match_length(text: &str, at: usize, value: &str) -> Option<usize> {
    let (before, rest) = text.split_at(at);
    let common = rest.floor_char_boundary(rest.bytes().zip(value.bytes()).take_while(|(a, b)| a == b).count());
    let after = &rest[common..];
    let is_match = common == value.len() || common >= MIN_BYTES && (after.is_empty() || after.starts_with('…'));
    let is_word = !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
    (is_match && (is_word || common >= WORD_BYTES)).then_some(common)
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Mask(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_however_it_is_quoted_or_truncated() {
        let mut mask = Mask::default();
        for (value, shown) in
            [("hun\"ter 2/é", "${P}"), ("line one\nline two", "${L}"), ("port", "${W}"), ("1", "${N}")]
        {
            mask.hide(value, shown);
        }
        for (text, masked) in [
            ("xhun\"ter 2/é!", "x${P}!"),
            (r#"exec: "a hun\"ter 2/é""#, r#"exec: "a ${P}""#),
            ("/v2/hun%22ter%202%2F%C3%A9/", "/v2/${P}/"),
            ("run hun\"te…: no such file", "run ${P}…: no such file"),
            ("line one\r\nline two", "${L}\r\n${L}"),
            ("a port is imported: exit 1", "a ${W} is imported: exit 1"),
        ] {
            assert_eq!(mask.apply(text), masked);
        }
    }
}
