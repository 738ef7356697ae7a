//! Sprig's functions that work on words and their case.

use std::sync::LazyLock;

use super::Library;
use crate::context::{Context, STEP};
use crate::error::Result;
use crate::go::text::{Category, lower, upper};

pub fn register(library: &mut Library) {
    library.add("sprig_title", |text: String| {
        let is_separator = |it: char| it.is_whitespace() || it.is_ascii() && !it.is_ascii_alphanumeric() && it != '_';
        map_initials(&text, is_separator, upper)
    });
    library.add("sprig_untitle", |text: String| map_initials(&text, char::is_whitespace, lower));
    library.add("sprig_nospace", |text: String| text.split_whitespace().collect::<String>());
    library.add("sprig_initials", |text: String| {
        text.split_whitespace().filter_map(|it| it.chars().next()).collect::<String>()
    });
    library.add("sprig_swapcase", |text: String| {
        text.chars().map(|letter| if letter.is_uppercase() { lower(letter) } else { upper(letter) }).collect::<String>()
    });
    library.add("sprig_camelcase", |text: String| camel_case(&text));
    for (name, connector) in [("sprig_snakecase", '_'), ("sprig_kebabcase", '-')] {
        library.add(name, move |context: &mut Context, text: String| {
            context.spend(text.len(), STEP / 2).map(|()| connect(&text, connector))
        });
    }
    library.add("sprig_shuffle", shuffle);
}

/// Changes each letter that begins the text or follows a separator.
fn map_initials(text: &str, is_separator: fn(char) -> bool, change: fn(char) -> char) -> String {
    let before = [' '].into_iter().chain(text.chars());
    text.chars()
        .zip(before)
        .map(|(letter, before)| if is_separator(before) { change(letter) } else { letter })
        .collect()
}

fn is_connector(letter: char) -> bool {
    letter == '-' || letter == '_' || letter.is_whitespace()
}

/// Each word starts with a capital, and one connector before it goes. Capitals that follow a first one become small.
fn camel_case(text: &str) -> String {
    let (mut camel, mut is_first) = (String::new(), true);
    for word in text.split_inclusive(is_connector) {
        let mut letters = word.chars().peekable();
        let Some(first) = letters.next_if(|&first| !is_connector(first)) else {
            camel += word;
            continue;
        };
        if !std::mem::take(&mut is_first) {
            camel.pop();
        }
        camel.push(upper(first));
        camel.extend(
            std::iter::from_fn(|| letters.next_if(|next| first.is_uppercase() && next.is_uppercase())).map(lower),
        );
        camel.extend(letters);
    }
    camel
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Capital,
    Small,
    Digit,
    Connector,
    Punctuation,
    Other,
}

fn kind(letter: char) -> Kind {
    static PUNCTUATION: LazyLock<Category> = LazyLock::new(|| Category::new(r"\pP"));
    static IDEOGRAPHS: LazyLock<Category> = LazyLock::new(|| Category::new(r"\p{Han}"));
    match letter {
        _ if is_connector(letter) => Kind::Connector,
        _ if letter.is_uppercase() => Kind::Capital,
        _ if letter.is_alphabetic() && !IDEOGRAPHS.has(letter) => Kind::Small,
        _ if letter.is_numeric() => Kind::Digit,
        _ if PUNCTUATION.has(letter) => Kind::Punctuation,
        _ => Kind::Other,
    }
}

/// In small letters, with `connector` between words. Digits begin a word if small letters follow them: `http_2xx`.
fn connect(text: &str, connector: char) -> String {
    let letters: Vec<_> = text.chars().map(|letter| (letter, kind(letter))).collect();
    let runs: Vec<_> = letters.chunk_by(|one, next| one.1 == next.1).collect();
    let (mut connected, mut is_after_digits) = (String::new(), false);
    for (at, run) in runs.iter().enumerate() {
        let (kind, is_before_small) = (run[0].1, runs.get(at + 1).is_some_and(|next| next[0].1 == Kind::Small));
        let begins_word = match (at.checked_sub(1).map(|before| runs[before][0].1), kind) {
            (None | Some(Kind::Connector | Kind::Punctuation), _) | (_, Kind::Connector | Kind::Punctuation) => false,
            (Some(Kind::Capital | Kind::Digit), Kind::Small) => false,
            (_, Kind::Digit) => is_before_small && !is_after_digits,
            _ => true,
        };
        is_after_digits = kind == Kind::Digit || (is_after_digits && kind == Kind::Small);
        for (place, &(letter, _)) in run.iter().enumerate() {
            let ends_acronym = kind == Kind::Capital && is_before_small && place + 1 == run.len();
            connected.extend(if place == 0 { begins_word } else { ends_acronym }.then_some(connector));
            connected.push(if kind == Kind::Connector { connector } else { lower(letter) });
        }
    }
    connected
}

fn shuffle(context: &mut Context, text: String) -> Result<String> {
    context.spend(text.len(), 4 * STEP)?;
    let mut letters: Vec<_> = text.chars().collect();
    for last in (1..letters.len()).rev() {
        letters.swap(last, context.random_below(last as u64 + 1)? as usize);
    }
    Ok(letters.into_iter().collect())
}
