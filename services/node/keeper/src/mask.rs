//! Keeps known secrets out of messages that other programs have worded.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A shorter value is found in too many innocent words.
const MIN_BYTES: usize = 4;
/// A value below this length counts only as a word of its own.
const WORD_BYTES: usize = 8;

/// Secret values, each with the text that is shown in its place.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Mask(Vec<(String, String)>);

impl Mask {
    /// It also hides each line of the value, and the value as it looks in quotes and in a URL.
    pub fn hide(&mut self, value: &str, shown_as: &str) {
        let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
        let in_url = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let mut forms = vec![
            value.to_owned(),
            unquoted(format!("{value:?}")),
            unquoted(serde_json::Value::from(value).to_string()),
            value.bytes().map(in_url).collect(),
        ];
        forms.extend(value.lines().map(|line| line.trim().to_owned()));
        forms.sort();
        forms.dedup();
        let forms = forms.into_iter().filter(|form| form.len() >= MIN_BYTES);
        self.0.extend(forms.map(|form| (form, shown_as.to_owned())));
    }

    pub fn apply(&self, text: &str) -> String {
        let (mut masked, mut at) = (String::with_capacity(text.len()), 0);
        while let Some(letter) = text[at..].chars().next() {
            let found = self.0.iter().filter_map(|(value, shown)| Some((length_at(text, at, value)?, shown)));
            // Of several that are as long, the one that was hidden first counts.
            if let Some((length, shown)) = found.rev().max_by_key(|&(length, _)| length) {
                masked.push_str(shown);
                at += length;
            } else {
                masked.push(letter);
                at += letter.len_utf8();
            }
        }
        masked
    }
}

/// How much of `value` stands at this place. Its start is enough where the text was cut short.
fn length_at(text: &str, at: usize, value: &str) -> Option<usize> {
    let (before, rest) = text.split_at(at);
    let same = rest.floor_char_boundary(rest.bytes().zip(value.bytes()).take_while(|(a, b)| a == b).count());
    let after = &rest[same..];
    let is_there = same == value.len() || same >= MIN_BYTES && (after.is_empty() || after.starts_with('…'));
    let is_word = !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
    (is_there && (is_word || same >= WORD_BYTES)).then_some(same)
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
    fn a_value_is_hidden_however_it_is_quoted_or_cut() {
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
