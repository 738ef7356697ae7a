//! Translates Go's syntax for regular expressions into that of the `regex` crate.
//!
//! The two look alike and differ in many details. In Go, `\w` and `\b` know only ASCII, a `{` that begins no count is a
//! letter, and a class has no nesting and no operators. So every letter is escaped, and every class is spelled out.

use std::fmt::Write;

/// The highest count of a repetition, and of nested ones multiplied.
const MAX_REPEATS: u32 = 1000;
const POSIX_CLASSES: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";

/// A reason never quotes the pattern, which can be a secret.
type Result<T> = std::result::Result<T, &'static str>;

pub struct Translation {
    pub text: String,
    /// Each group's name, or an empty one. They are kept apart, as Go allows names that the crate does not.
    pub names: Vec<String>,
}

/// What was read last, which decides whether a repetition may follow.
#[derive(Clone, Copy)]
enum Last {
    Nothing,
    /// With how often its innermost part is repeated.
    Operand(u32),
    Repetition,
}

enum Escape {
    Letter(char),
    Class(String),
}

struct Translator<'a> {
    rest: &'a str,
    out: Translation,
    last: Last,
    /// For the whole and for each open group, how often its most repeated part is repeated.
    repeats: Vec<u32>,
}

pub fn translate(pattern: &str) -> Result<Translation> {
    let out = Translation { text: String::new(), names: vec![String::new()] };
    let mut translator = Translator { rest: pattern, out, last: Last::Nothing, repeats: vec![1] };
    while let Some(letter) = translator.next() {
        translator.step(letter)?;
    }
    if translator.repeats.len() == 1 { Ok(translator.out) } else { Err("a ( is never closed") }
}

impl Translator<'_> {
    fn next(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn push(&mut self, text: &str, last: Last) {
        self.out.text.push_str(text);
        self.last = last;
        if let (Last::Operand(count), Some(most)) = (last, self.repeats.last_mut()) {
            *most = count.max(*most);
        }
    }

    fn step(&mut self, letter: char) -> Result<()> {
        let operand = match letter {
            '(' => return self.open_group(),
            ')' => {
                let inner = self.repeats.pop().filter(|_| !self.repeats.is_empty()).ok_or("a ) closes nothing")?;
                self.push(")", Last::Operand(inner));
                return Ok(());
            }
            '|' => {
                self.push("|", Last::Nothing);
                return Ok(());
            }
            '*' | '+' | '?' => return self.repeat(&letter.to_string(), 1),
            '{' => match counts(self.rest) {
                Some((length, least, most)) if least <= most => {
                    let (written, rest) = self.rest.split_at(length);
                    self.rest = rest;
                    return self.repeat(&format!("{{{written}"), most);
                }
                Some(_) => return Err("a repetition's least count is above its most"),
                None => literal(letter),
            },
            '.' | '^' | '$' => letter.to_string(),
            '[' => self.class()?,
            '\\' if self.eat("Q") => {
                let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                self.rest = rest;
                quoted.chars().for_each(|letter| self.push(&literal(letter), Last::Operand(1)));
                return Ok(());
            }
            '\\' if self.eat("A") => r"\A".into(),
            '\\' if self.eat("z") => r"\z".into(),
            '\\' if self.eat("b") => r"(?-u:\b)".into(),
            '\\' if self.eat("B") => r"(?-u:\B)".into(),
            '\\' => match self.escape()? {
                Escape::Letter(letter) => literal(letter),
                Escape::Class(class) => class,
            },
            _ => literal(letter),
        };
        self.push(&operand, Last::Operand(1));
        Ok(())
    }

    fn repeat(&mut self, operator: &str, count: u32) -> Result<()> {
        let total = match self.last {
            Last::Nothing => return Err("a repetition follows nothing"),
            Last::Repetition => return Err("a repetition follows another; put the first in (?:...)"),
            Last::Operand(inner) => inner.saturating_mul(count),
        };
        if total > MAX_REPEATS {
            return Err("something is repeated more than 1000 times");
        }
        self.push(operator, Last::Operand(total));
        let laziness = if self.eat("?") { "?" } else { "" };
        self.push(laziness, Last::Repetition);
        Ok(())
    }

    fn open_group(&mut self) -> Result<()> {
        let mut name = "";
        if self.eat("?P<") || self.eat("?<") {
            let is_word = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
            let named = self.rest.split_once('>').filter(|(name, _)| !name.is_empty() && is_word(name));
            (name, self.rest) = named.ok_or("a group's name is not valid, and Go has no look-behind")?;
        } else if self.eat("?") {
            return self.flags();
        }
        self.out.names.push(name.to_owned());
        self.repeats.push(1);
        self.push("(", Last::Nothing);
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
            self.push(&format!("(?{flags}:"), Last::Nothing);
        } else if !flags.is_empty() {
            self.push(&format!("(?{flags})"), Last::Nothing);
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

    /// One letter of a class, a range of them, or a class such as `\d`.
    fn range(&mut self) -> Result<String> {
        match self.member()? {
            Escape::Class(class) => Ok(class),
            Escape::Letter(low) if !self.rest.starts_with("-]") && self.eat("-") => match self.member()? {
                Escape::Letter(high) if low <= high => Ok(format!("{}-{}", literal(low), literal(high))),
                _ => Err("a range in [...] is not valid"),
            },
            Escape::Letter(letter) => Ok(literal(letter)),
        }
    }

    fn member(&mut self) -> Result<Escape> {
        match self.next().ok_or("a [ is never closed")? {
            '\\' => self.escape(),
            letter => Ok(Escape::Letter(letter)),
        }
    }

    fn escape(&mut self) -> Result<Escape> {
        const UNKNOWN: &str = "Go has no such escape after \\, and no back-references";
        let class = |class: &str| Ok(Escape::Class(class.into()));
        let octal = self.rest.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
        let (digits, rest, radix) = match self.rest {
            rest if octal > 1 || rest.starts_with('0') => (&rest[..octal], &rest[octal..], 8),
            rest if rest.starts_with("x{") => rest[2..].split_once('}').map(|it| (it.0, it.1, 16)).ok_or(UNKNOWN)?,
            rest if rest.starts_with('x') => rest[1..].split_at_checked(2).map(|it| (it.0, it.1, 16)).ok_or(UNKNOWN)?,
            _ => {
                return match self.next().ok_or("it ends in a \\")? {
                    'd' => class("[0-9]"),
                    'D' => class("[^0-9]"),
                    's' => class(r"[\t\n\f\r ]"),
                    'S' => class(r"[^\t\n\f\r ]"),
                    'w' => class("[0-9A-Za-z_]"),
                    'W' => class("[^0-9A-Za-z_]"),
                    sign @ ('p' | 'P') => self.unicode_class(sign == 'P').map(Escape::Class),
                    'a' => Ok(Escape::Letter('\x07')),
                    'f' => Ok(Escape::Letter('\x0c')),
                    'n' => Ok(Escape::Letter('\n')),
                    'r' => Ok(Escape::Letter('\r')),
                    't' => Ok(Escape::Letter('\t')),
                    'v' => Ok(Escape::Letter('\x0b')),
                    letter if letter.is_ascii() && !letter.is_ascii_alphanumeric() => Ok(Escape::Letter(letter)),
                    _ => Err(UNKNOWN),
                };
            }
        };
        self.rest = rest;
        let code = u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
        code.and_then(char::from_u32).map(Escape::Letter).ok_or(UNKNOWN)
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

/// Reads `N}`, `N,}` or `N,M}`, and gives its length and its lowest and highest count.
fn counts(text: &str) -> Option<(usize, u32, u32)> {
    let length = text.bytes().take_while(|it| it.is_ascii_digit() || *it == b',').count();
    let number = |digits: &str| match digits.as_bytes() {
        [] | [b'0', _, ..] => None,
        _ if digits.contains(',') => None,
        _ => Some(digits.parse().unwrap_or(u32::MAX)),
    };
    let (least, most) = text[..length].split_once(',').unwrap_or((&text[..length], ""));
    let most = if most.is_empty() { least } else { most };
    text[length..].starts_with('}').then_some((length + 1, number(least)?, number(most)?))
}

fn literal(letter: char) -> String {
    if letter.is_alphanumeric() { letter.into() } else { format!(r"\x{{{:x}}}", u32::from(letter)) }
}
