//! Sprig's functions that work on words and their case.

use std::sync::LazyLock;

use super::Library;
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::go::text::{Category, lower, upper};

pub fn register(library: &mut Library) {
    library.add("sprig_title", |text: String| {
        let is_separator = |ch: char| ch.is_whitespace() || (ch.is_ascii() && !ch.is_ascii_alphanumeric() && ch != '_');
        map_initials(&text, is_separator, upper)
    });
    library.add("sprig_untitle", |text: String| map_initials(&text, char::is_whitespace, lower));
    library.add("sprig_nospace", |text: String| text.split_whitespace().collect::<String>());
    library.add("sprig_initials", |text: String| {
        text.split_whitespace().filter_map(|word| word.chars().next()).collect::<String>()
    });
    library.add("sprig_swapcase", |text: String| {
        text.chars().map(|ch| if ch.is_uppercase() { lower(ch) } else { upper(ch) }).collect::<String>()
    });
    library.add("sprig_camelcase", |text: String| camel_case(&text));
    for (name, connector) in [("sprig_snakecase", '_'), ("sprig_kebabcase", '-')] {
        library.add(name, move |context: &mut Context, text: String| {
            context.charge_work(text.len(), STEP_COST / 2).map(|()| join_words(&text, connector))
        });
    }
    library.add("sprig_shuffle", shuffle);
}

/// Changes each letter that begins the text or follows a separator.
fn map_initials(text: &str, is_separator: fn(char) -> bool, change: fn(char) -> char) -> String {
    let before = [' '].into_iter().chain(text.chars());
    text.chars().zip(before).map(|(ch, before)| if is_separator(before) { change(ch) } else { ch }).collect()
}

fn is_connector(ch: char) -> bool {
    ch == '-' || ch == '_' || ch.is_whitespace()
}

/// Capitalises each word, and removes one `-`, `_` or space before it. Capitals that directly follow a word's first
/// capital become lower case, so `HTTP_server` becomes `HttpServer`.
fn camel_case(text: &str) -> String {
    let mut camel = String::new();
    let mut is_first = true;
    for word in text.split_inclusive(is_connector) {
        let mut chars = word.chars().peekable();
        let Some(first) = chars.next_if(|&first| !is_connector(first)) else {
            camel += word;
            continue;
        };
        if !std::mem::take(&mut is_first) {
            camel.pop();
        }
        camel.push(upper(first));
        camel.extend(
            std::iter::from_fn(|| chars.next_if(|next| first.is_uppercase() && next.is_uppercase())).map(lower),
        );
        camel.extend(chars);
    }
    camel
}

#[derive(Clone, Copy, PartialEq)]
enum CharClass {
    Upper,
    Lower,
    Digit,
    Connector,
    Punctuation,
    Other,
}

fn char_class(ch: char) -> CharClass {
    static PUNCTUATION: LazyLock<Category> = LazyLock::new(|| Category::new(r"\pP"));
    static IDEOGRAPHS: LazyLock<Category> = LazyLock::new(|| Category::new(r"\p{Han}"));
    match ch {
        _ if is_connector(ch) => CharClass::Connector,
        _ if ch.is_uppercase() => CharClass::Upper,
        _ if ch.is_alphabetic() && !IDEOGRAPHS.has(ch) => CharClass::Lower,
        _ if ch.is_numeric() => CharClass::Digit,
        _ if PUNCTUATION.has(ch) => CharClass::Punctuation,
        _ => CharClass::Other,
    }
}

/// Writes the text in lower case, with `connector` between words. Digits begin a word if lower-case letters follow
/// them, as in `http_2xx`.
fn join_words(text: &str, connector: char) -> String {
    let chars: Vec<_> = text.chars().map(|ch| (ch, char_class(ch))).collect();
    let runs: Vec<_> = chars.chunk_by(|one, next| one.1 == next.1).collect();
    let mut joined = String::new();
    let mut is_after_digits = false;
    for (index, run) in runs.iter().enumerate() {
        let kind = run[0].1;
        let is_before_lower = runs.get(index + 1).is_some_and(|next| next[0].1 == CharClass::Lower);
        let begins_word = match (index.checked_sub(1).map(|before| runs[before][0].1), kind) {
            (None | Some(CharClass::Connector | CharClass::Punctuation), _)
            | (_, CharClass::Connector | CharClass::Punctuation) => false,
            (Some(CharClass::Upper | CharClass::Digit), CharClass::Lower) => false,
            (_, CharClass::Digit) => is_before_lower && !is_after_digits,
            _ => true,
        };
        is_after_digits = kind == CharClass::Digit || (is_after_digits && kind == CharClass::Lower);
        for (position, &(ch, _)) in run.iter().enumerate() {
            let ends_acronym = kind == CharClass::Upper && is_before_lower && position + 1 == run.len();
            let needs_connector = if position == 0 { begins_word } else { ends_acronym };
            if needs_connector {
                joined.push(connector);
            }
            joined.push(if kind == CharClass::Connector { connector } else { lower(ch) });
        }
    }
    joined
}

fn shuffle(context: &mut Context, text: String) -> Result<String> {
    context.charge_work(text.len(), 4 * STEP_COST)?;
    let mut chars: Vec<_> = text.chars().collect();
    for last in (1..chars.len()).rev() {
        chars.swap(last, context.random_below(last as u64 + 1)? as usize);
    }
    Ok(chars.into_iter().collect())
}
