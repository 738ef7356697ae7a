//! Translates Go's syntax for regular expressions into that of the `regex` crate.
//!
//! The two look alike but differ in many details. In Go, `\w` and `\b` are ASCII-only, a `{` that does not begin a
//! count is a literal, and a class has no nesting and no set operators. So every literal that is not alphanumeric is
//! escaped, and every class is spelled out.

use std::fmt::Write;

/// Go's limit on a repetition's count, and on the product of nested counts.
const MAX_REPEATS: u32 = 1000;
const POSIX_CLASSES: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";

/// An error never quotes the pattern, which can be a secret.
type Result<T> = std::result::Result<T, &'static str>;

pub struct Translation {
    pub text: String,
    /// Each capture group's name, which is empty for an unnamed group. The names are left out of `text`, because Go
    /// allows names that the crate does not.
    pub names: Vec<String>,
}

/// The kind of the previous token, which decides whether a repetition operator may follow.
#[derive(Clone, Copy)]
enum Previous {
    Nothing,
    /// Holds the product of the repetition counts inside the operand.
    Operand(u32),
    Repetition,
}

enum Escape {
    Char(char),
    Class(String),
}

struct Translator<'a> {
    rest: &'a str,
    out: Translation,
    previous: Previous,
    /// Go limits the product of nested repetition counts, so `(a{50}){50}` counts as 2,500. This stack holds the
    /// highest such product so far, for the whole pattern and for each open group.
    repeats: Vec<u32>,
}

pub fn translate(pattern: &str) -> Result<Translation> {
    let out = Translation { text: String::new(), names: vec![String::new()] };
    let mut translator = Translator { rest: pattern, out, previous: Previous::Nothing, repeats: vec![1] };
    while let Some(character) = translator.next() {
        translator.translate_next(character)?;
    }
    if translator.repeats.len() == 1 { Ok(translator.out) } else { Err("a ( is never closed") }
}

impl Translator<'_> {
    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    /// Consumes `prefix`, and returns whether it was there.
    fn eat(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }

    fn push(&mut self, text: &str, previous: Previous) {
        self.out.text.push_str(text);
        self.previous = previous;
        if let (Previous::Operand(count), Some(max)) = (previous, self.repeats.last_mut()) {
            *max = count.max(*max);
        }
    }

    fn translate_next(&mut self, character: char) -> Result<()> {
        let operand = match character {
            '(' => return self.open_group(),
            ')' => {
                let inner = self.repeats.pop().filter(|_| !self.repeats.is_empty()).ok_or("a ) closes nothing")?;
                self.push(")", Previous::Operand(inner));
                return Ok(());
            }
            '|' => {
                self.push("|", Previous::Nothing);
                return Ok(());
            }
            '*' | '+' | '?' => return self.repeat(&character.to_string(), 1),
            '{' => match parse_counts(self.rest) {
                Some((length, min, max)) if min <= max => {
                    let (written, rest) = self.rest.split_at(length);
                    self.rest = rest;
                    return self.repeat(&format!("{{{written}"), max);
                }
                Some(_) => return Err("a repetition's least count is above its most"),
                None => literal(character),
            },
            '.' | '^' | '$' => character.to_string(),
            '[' => self.class()?,
            '\\' if self.eat("Q") => {
                let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                self.rest = rest;
                for quoted_char in quoted.chars() {
                    self.push(&literal(quoted_char), Previous::Operand(1));
                }
                return Ok(());
            }
            '\\' if self.eat("A") => r"\A".into(),
            '\\' if self.eat("z") => r"\z".into(),
            '\\' if self.eat("b") => r"(?-u:\b)".into(),
            '\\' if self.eat("B") => r"(?-u:\B)".into(),
            '\\' => match self.escape()? {
                Escape::Char(character) => literal(character),
                Escape::Class(class) => class,
            },
            _ => literal(character),
        };
        self.push(&operand, Previous::Operand(1));
        Ok(())
    }

    fn repeat(&mut self, operator: &str, count: u32) -> Result<()> {
        let total = match self.previous {
            Previous::Nothing => return Err("a repetition follows nothing"),
            Previous::Repetition => return Err("a repetition follows another; put the first in (?:...)"),
            Previous::Operand(inner) => inner.saturating_mul(count),
        };
        if total > MAX_REPEATS {
            return Err("something is repeated more than 1000 times");
        }
        self.push(operator, Previous::Operand(total));
        let laziness = if self.eat("?") { "?" } else { "" };
        self.push(laziness, Previous::Repetition);
        Ok(())
    }

    fn open_group(&mut self) -> Result<()> {
        let mut name = "";
        if self.eat("?P<") || self.eat("?<") {
            let is_word = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let named = self.rest.split_once('>').filter(|(name, _)| !name.is_empty() && is_word(name));
            (name, self.rest) = named.ok_or("a group's name is not valid, and Go has no look-behind")?;
        } else if self.eat("?") {
            return self.flags();
        }
        self.out.names.push(name.to_owned());
        self.repeats.push(1);
        self.push("(", Previous::Nothing);
        Ok(())
    }

    fn flags(&mut self) -> Result<()> {
        const UNKNOWN: &str = "after (? Go has only the flags i, m, s and U, and no look-ahead";
        let (written, rest) = self.rest.split_at(self.rest.find([':', ')']).ok_or(UNKNOWN)?);
        let (on, off) = written.split_once('-').unwrap_or((written, ""));
        if written.ends_with('-') || !on.chars().chain(off.chars()).all(|flag| "imsU".contains(flag)) {
            return Err(UNKNOWN);
        }
        let set: String = "imsU".chars().filter(|&flag| on.contains(flag) && !off.contains(flag)).collect();
        let cleared: String = "imsU".chars().filter(|&flag| off.contains(flag)).collect();
        let flags = if cleared.is_empty() { set } else { format!("{set}-{cleared}") };
        self.rest = &rest[1..];
        if rest.starts_with(':') {
            self.repeats.push(1);
            self.push(&format!("(?{flags}:"), Previous::Nothing);
        } else if !flags.is_empty() {
            self.push(&format!("(?{flags})"), Previous::Nothing);
        }
        Ok(())
    }

    fn class(&mut self) -> Result<String> {
        let mut class = String::from(if self.eat("^") { "[^" } else { "[" });
        loop {
            let posix = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]"));
            if let Some((name, rest)) = posix {
                if !POSIX_CLASSES.split(' ').any(|known| known == name.strip_prefix('^').unwrap_or(name)) {
                    return Err("there is no such [:class:]");
                }
                let _ = write!(class, "[:{name}:]");
                self.rest = rest;
            } else {
                class += &self.range()?;
            }
            if self.eat("]") {
                return Ok(class + "]");
            }
        }
    }

    /// Translates one item of a class: a character, a range, or a class such as `\d`.
    fn range(&mut self) -> Result<String> {
        match self.class_member()? {
            Escape::Class(class) => Ok(class),
            Escape::Char(low) if !self.rest.starts_with("-]") && self.eat("-") => match self.class_member()? {
                Escape::Char(high) if low <= high => Ok(format!("{}-{}", literal(low), literal(high))),
                _ => Err("a range in [...] is not valid"),
            },
            Escape::Char(character) => Ok(literal(character)),
        }
    }

    fn class_member(&mut self) -> Result<Escape> {
        match self.next().ok_or("a [ is never closed")? {
            '\\' => self.escape(),
            character => Ok(Escape::Char(character)),
        }
    }

    fn escape(&mut self) -> Result<Escape> {
        const UNKNOWN: &str = "Go has no such escape after \\, and no back-references";
        let class = |class: &str| Ok(Escape::Class(class.into()));
        let octal = self.rest.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
        let (digits, rest, radix) = match self.rest {
            rest if octal > 1 || rest.starts_with('0') => (&rest[..octal], &rest[octal..], 8),
            rest if rest.starts_with("x{") => {
                rest[2..].split_once('}').map(|(digits, rest)| (digits, rest, 16)).ok_or(UNKNOWN)?
            }
            rest if rest.starts_with('x') => {
                rest[1..].split_at_checked(2).map(|(digits, rest)| (digits, rest, 16)).ok_or(UNKNOWN)?
            }
            _ => {
                return match self.next().ok_or("it ends in a \\")? {
                    'd' => class("[0-9]"),
                    'D' => class("[^0-9]"),
                    's' => class(r"[\t\n\f\r ]"),
                    'S' => class(r"[^\t\n\f\r ]"),
                    'w' => class("[0-9A-Za-z_]"),
                    'W' => class("[^0-9A-Za-z_]"),
                    sign @ ('p' | 'P') => self.unicode_class(sign == 'P').map(Escape::Class),
                    'a' => Ok(Escape::Char('\x07')),
                    'f' => Ok(Escape::Char('\x0c')),
                    'n' => Ok(Escape::Char('\n')),
                    'r' => Ok(Escape::Char('\r')),
                    't' => Ok(Escape::Char('\t')),
                    'v' => Ok(Escape::Char('\x0b')),
                    character if character.is_ascii() && !character.is_ascii_alphanumeric() => {
                        Ok(Escape::Char(character))
                    }
                    _ => Err(UNKNOWN),
                };
            }
        };
        self.rest = rest;
        let code = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
        code.and_then(char::from_u32).map(Escape::Char).ok_or(UNKNOWN)
    }

    fn unicode_class(&mut self, is_negated: bool) -> Result<String> {
        const UNKNOWN: &str = "there is no such Unicode class";
        let (name, rest) = match self.rest.strip_prefix('{') {
            Some(braced) => braced.split_once('}'),
            None => self.rest.split_at_checked(1),
        }
        .filter(|(name, _)| !name.contains(['=', ':']))
        .ok_or(UNKNOWN)?;
        self.rest = rest;
        let sign = if is_negated == name.starts_with('^') { 'p' } else { 'P' };
        Ok(format!(r"\{sign}{{{}}}", name.strip_prefix('^').unwrap_or(name)))
    }
}

/// Parses `N}`, `N,}` or `N,M}`. Returns its length in bytes, and its lowest and highest count.
fn parse_counts(text: &str) -> Option<(usize, u32, u32)> {
    let length = text.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b',').count();
    let number = |digits: &str| match digits.as_bytes() {
        [] | [b'0', _, ..] => None,
        _ if digits.contains(',') => None,
        _ => Some(digits.parse().unwrap_or(u32::MAX)),
    };
    let (min, max) = text[..length].split_once(',').unwrap_or((&text[..length], ""));
    let max = if max.is_empty() { min } else { max };
    text[length..].starts_with('}').then_some((length + 1, number(min)?, number(max)?))
}

fn literal(character: char) -> String {
    if character.is_alphanumeric() { character.into() } else { format!(r"\x{{{:x}}}", u32::from(character)) }
}
