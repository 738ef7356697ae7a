//! Prints one value with one of Go's `fmt` verbs. This recurses without a depth limit, so a list or a map must first
//! pass through [`Context::charge_for_value`](crate::context::Context::charge_for_value), which refuses cycles and deep
//! nesting.

use super::number::format_float;
use super::text::{is_printable, quote, runes};
use crate::value::{IntType, Text, Value};

/// A verb with its flags, width and precision, such as `%-8.2f`.
#[derive(Clone, Copy, Default)]
pub struct Spec {
    pub verb: char,
    pub plus: bool,
    pub minus: bool,
    /// The `#` flag.
    pub sharp: bool,
    pub space: bool,
    pub zero: bool,
    pub width: usize,
    pub precision: Option<usize>,
}

/// Prints as `%v` does.
pub fn default_format(value: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    Spec { verb: 'v', ..Spec::default() }.print(value, &mut out);
    out
}

/// The text that `{{ value }}` writes. Unlike `%v`, it has no `&` before a pointer to a struct.
pub fn action_output(value: &Value) -> Text {
    match value {
        Value::Nil => "<no value>".into(),
        Value::Record(record) if record.display.is_none() => {
            default_format(value).strip_prefix(b"&").map_or_else(|| value.to_text(), Text::from)
        }
        _ => value.to_text(),
    }
}

/// Prints as Go's `print` does, which puts a space between two values if neither is a string.
pub fn print(values: &[Value]) -> Vec<u8> {
    let mut out = Vec::new();
    for (index, value) in values.iter().enumerate() {
        let is_text = |value: &Value| matches!(value, Value::Text(_));
        if index > 0 && !is_text(value) && !is_text(&values[index - 1]) {
            out.push(b' ');
        }
        out.extend(default_format(value));
    }
    out
}

impl Spec {
    pub fn print(self, value: &Value, out: &mut Vec<u8>) {
        match (self.verb, value) {
            ('T', _) | ('v', Value::Nil) => self.pad(self.truncate(value.type_name().as_bytes()), out),
            (_, Value::Nil) | ('p' | 'w', _) => self.bad_verb(value, out),
            _ => self.value(value, true, out),
        }
    }

    fn is_go_syntax(self) -> bool {
        self.verb == 'v' && self.sharp
    }

    fn value(self, value: &Value, is_outermost: bool, out: &mut Vec<u8>) {
        let display = value.display().filter(|_| "vsqxX".contains(self.verb) && !self.is_go_syntax());
        match (display.map(Value::Text).as_ref().unwrap_or(value), self.verb) {
            (Value::Nil, _) => out.extend(if self.is_go_syntax() { "interface {}(nil)" } else { "<nil>" }.bytes()),
            (Value::Bool(flag), 'v' | 't') => self.pad(flag.to_string().as_bytes(), out),
            (Value::Int(_, IntType::Byte) | Value::Uint(_), 'v') if self.sharp => {
                Self { verb: 'x', ..self }.value(value, false, out)
            }
            (Value::Int(..) | Value::Uint(_), 'v' | 'd' | 'b' | 'o' | 'O' | 'x' | 'X' | 'c' | 'q' | 'U') => {
                self.integer(value.as_integer().unwrap_or_default(), out);
            }
            (Value::Float(number), 'v' | 'b' | 'e' | 'E' | 'f' | 'F' | 'g' | 'G' | 'x' | 'X') => {
                self.float(*number, out)
            }
            (Value::Text(text), 'v' | 's' | 'q' | 'x' | 'X') => self.text(self.truncate(text), out),
            (Value::Time(time), 'v') => out.extend(time.in_go_syntax().bytes()),
            (Value::List(list), _) if list.is_nil && self.is_go_syntax() => {
                out.extend(format!("{}(nil)", list.type_name).bytes());
            }
            (Value::List(list), _) => self.members(value, "[", list.items.iter().map(|item| (None, item)), out),
            (Value::Map(map), _) => {
                let label = |key: Value| {
                    let mut label = Vec::new();
                    self.value(&key, false, &mut label);
                    Some(label)
                };
                self.members(value, "map[", map.entries().iter().map(|(key, item)| (label(key.value()), item)), out);
            }
            (Value::Record(record), _) => {
                if is_outermost && record.type_name.starts_with('*') {
                    out.push(b'&');
                }
                let label = |name: &str| (self.verb == 'v' && (self.plus || self.sharp)).then(|| name.into());
                self.members(value, "{", record.fields.iter().map(|(name, field)| (label(name), field)), out);
            }
            _ => self.bad_verb(value, out),
        }
    }

    fn members<'a>(
        self,
        container: &Value,
        open: &str,
        all: impl Iterator<Item = (Option<Vec<u8>>, &'a Value)>,
        out: &mut Vec<u8>,
    ) {
        if self.is_go_syntax() {
            out.extend(container.type_name().trim_start_matches('*').bytes().chain(*b"{"));
        } else {
            out.extend(open.bytes());
        }
        for (index, (label, member)) in all.enumerate() {
            if index > 0 {
                out.extend(if self.is_go_syntax() { ", " } else { " " }.bytes());
            }
            if let Some(label) = label {
                out.extend(label);
                out.push(b':');
            }
            self.value(member, false, out);
        }
        out.push(if self.is_go_syntax() || open == "{" { b'}' } else { b']' });
    }

    /// Prints what Go prints when a verb does not fit its value, such as `%!d(string=a)`.
    fn bad_verb(self, value: &Value, out: &mut Vec<u8>) {
        out.extend(format!("%!{}({}", self.verb, value.type_name()).bytes());
        if !matches!(value, Value::Nil) {
            out.push(b'=');
            Self { verb: 'v', sharp: false, ..self }.value(value, true, out);
        }
        out.push(b')');
    }

    fn truncate(self, text: &[u8]) -> &[u8] {
        self.precision.map_or(text, |max| &text[..runes(text).take(max).map(|(_, bytes)| bytes.len()).sum()])
    }

    fn pad(self, text: &[u8], out: &mut Vec<u8>) {
        let missing = self.width - runes(text).take(self.width).count();
        let padding = std::iter::repeat_n(if self.zero && !self.minus { b'0' } else { b' ' }, missing);
        if self.minus {
            out.extend(text.iter().copied().chain(padding));
        } else {
            out.extend(padding);
            out.extend_from_slice(text);
        }
    }

    /// Pads a number. Zeros go between the sign and the digits.
    fn pad_number(self, is_negative: bool, prefix: &str, digits: &str, out: &mut Vec<u8>) {
        let sign = match (is_negative, self.plus && self.verb != 'v', self.space) {
            (true, ..) => "-",
            (_, true, _) => "+",
            (_, _, true) => " ",
            _ => "",
        };
        let zeros = if self.zero && !self.minus { self.width.saturating_sub(sign.len() + digits.len()) } else { 0 };
        Self { zero: false, ..self }.pad([sign, prefix, &"0".repeat(zeros), digits].concat().as_bytes(), out);
    }

    fn integer(self, number: i128, out: &mut Vec<u8>) {
        let ch = u32::try_from(number).ok().and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER);
        let magnitude = number.unsigned_abs();
        let (prefix, digits) = match self.verb {
            'c' => return self.pad(ch.to_string().as_bytes(), out),
            'q' => return self.pad(quote(ch.to_string().as_bytes(), '\'', self.plus).as_bytes(), out),
            'U' => {
                let digits = format!("{:04X}", number as u64);
                let zeros = "0".repeat(self.precision.unwrap_or(0).saturating_sub(digits.len()));
                let display = if self.sharp && is_printable(ch) { format!(" '{ch}'") } else { String::new() };
                return Self { zero: false, ..self }.pad(format!("U+{zeros}{digits}{display}").as_bytes(), out);
            }
            _ if magnitude == 0 && self.precision == Some(0) => return Self { zero: false, ..self }.pad(b"", out),
            'b' => ("0b", format!("{magnitude:b}")),
            'o' => (if magnitude == 0 { "" } else { "0" }, format!("{magnitude:o}")),
            'O' => ("0o", format!("{magnitude:o}")),
            'x' => ("0x", format!("{magnitude:x}")),
            'X' => ("0X", format!("{magnitude:X}")),
            _ => ("", magnitude.to_string()),
        };
        let digits = "0".repeat(self.precision.unwrap_or(0).saturating_sub(digits.len())) + &digits;
        let prefix = if self.sharp || self.verb == 'O' { prefix } else { "" };
        Self { zero: self.zero && self.precision.is_none(), ..self }.pad_number(number < 0, prefix, &digits, out);
    }

    fn float(self, number: f64, out: &mut Vec<u8>) {
        let style = if self.verb == 'v' { 'g' } else { self.verb.to_ascii_lowercase() };
        let mut digits = format_float(number.abs(), style, self.precision.or("ef".contains(style).then_some(6)));
        if !number.is_finite() {
            let plus = self.plus || (number.is_infinite() && !self.space);
            let verb = if number.is_infinite() { 'g' } else { self.verb };
            return Self { zero: false, plus, verb, ..self }.pad_number(
                number < 0.0,
                "",
                digits.trim_start_matches('+'),
                out,
            );
        }
        if self.sharp && !"vbx".contains(self.verb) {
            let (mantissa, exponent) = digits.split_at(digits.find('e').unwrap_or(digits.len()));
            let significant = mantissa.replace('.', "").trim_start_matches('0').len().max(1);
            let wanted = if style == 'g' { self.precision.unwrap_or(6) } else { 0 };
            let point = if mantissa.contains('.') { "" } else { "." };
            digits = [mantissa, point, &"0".repeat(wanted.saturating_sub(significant)), exponent].concat();
        }
        if self.verb.is_ascii_uppercase() {
            digits.make_ascii_uppercase();
        }
        self.pad_number(number.is_sign_negative(), "", &digits, out);
    }

    fn text(self, text: &[u8], out: &mut Vec<u8>) {
        let fits_backquotes =
            |raw: &str| !raw.contains(|ch: char| "`\u{feff}".contains(ch) || (ch.is_ascii_control() && ch != '\t'));
        let written = match (self.verb, str::from_utf8(text)) {
            ('q', Ok(raw)) if self.sharp && fits_backquotes(raw) => format!("`{raw}`"),
            ('q', _) => quote(text, '"', self.plus),
            ('v', _) if self.sharp => quote(text, '"', false),
            ('x' | 'X', _) => {
                let mut digits = String::new();
                for (index, byte) in text.iter().enumerate() {
                    digits += if self.space && index > 0 { " " } else { "" };
                    digits += if self.sharp && (self.space || index == 0) { "0x" } else { "" };
                    digits += &format!("{byte:02x}");
                }
                if self.verb == 'X' { digits.to_ascii_uppercase() } else { digits }
            }
            _ => return self.pad(text, out),
        };
        self.pad(written.as_bytes(), out);
    }
}
