//! Parses the output of a template with `env = true`: lines of `KEY=value`.

use std::collections::BTreeMap;
use std::str::Chars;

use crate::TemplateError;
use crate::go::text::trim_space;

/// A value can mix bare text, 'literal text' and "text with JSON's escapes". Outside quotes, `#` begins a comment.
pub fn parse(text: &[u8]) -> Result<BTreeMap<String, String>, TemplateError> {
    let mut variables = BTreeMap::new();
    for (line, content) in (1..).zip(text.split(|&byte| byte == b'\n').map(trim_space)) {
        if !content.is_empty() && !content.starts_with(b"#") {
            let (name, value) =
                assignment(content).map_err(|message| TemplateError { line, message: message.into() })?;
            variables.insert(name, value);
        }
    }
    Ok(variables)
}

fn assignment(line: &[u8]) -> Result<(String, String), &'static str> {
    let line = str::from_utf8(line).map_err(|_| "a variable must be UTF-8 text")?;
    let (name, rest) = line.split_once('=').ok_or("expected KEY=value")?;
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    let is_allowed = |ch: char| ch.is_ascii_alphanumeric() || "_./-".contains(ch);
    if !name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_') || !name.chars().all(is_allowed) {
        return Err("a name must begin with a letter or _, and hold only letters, digits and _./-");
    }
    let mut chars = rest.trim_start().chars();
    let mut value = String::new();
    let mut end = 0;
    while let Some(ch) = chars.next() {
        match ch {
            '#' => break,
            '\'' => {
                let (literal, rest) = chars.as_str().split_once('\'').ok_or("a ' is never closed")?;
                value.push_str(literal);
                chars = rest.chars();
            }
            '"' => value.push_str(&quoted(&mut chars)?),
            _ => value.push(ch),
        }
        if !ch.is_whitespace() {
            end = value.len();
        }
    }
    value.truncate(end);
    if value.contains('\0') { Err("a value may hold no NUL character") } else { Ok((name.to_owned(), value)) }
}

/// Reads up to the closing quote.
fn quoted(chars: &mut Chars) -> Result<String, &'static str> {
    let mut json = String::from('"');
    loop {
        match chars.next().ok_or("a \" is never closed")? {
            '"' => return serde_json::from_str(&(json + "\"")).map_err(|_| "an escape is not one of JSON's"),
            '\\' => json.extend(['\\'].into_iter().chain(chars.next())),
            '\t' => json.push_str("\\t"),
            ch => json.push(ch),
        }
    }
}
