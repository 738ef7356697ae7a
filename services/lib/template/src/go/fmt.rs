//! Prints one value by one of Go's verbs. A list or a map has to be weighed first.

use super::number::format_float;
use super::text::{is_printable, quote, runes};
use crate::value::{Text, Value, Whole};

/// What stands between a `%` and the end of its verb.
#[derive(Clone, Copy, Default)]
pub struct Spec {
    pub verb: char,
    pub plus: bool,
    pub minus: bool,
    pub sharp: bool,
    pub space: bool,
    pub zero: bool,
    pub width: usize,
    pub precision: Option<usize>,
}

/// As `%v`.
pub fn plain(value: &Value) -> Vec<u8> {
    let mut out = Vec::new();
    Spec { verb: 'v', ..Spec::default() }.print(value, &mut out);
    out
}

/// As an action prints it.
pub fn printable(value: &Value) -> Text {
    match value {
        Value::Nil => "<no value>".into(),
        Value::Record(record) if record.shown.is_none() => {
            plain(value).strip_prefix(b"&").map_or_else(|| value.to_text(), Text::from)
        }
        _ => value.to_text(),
    }
}

/// As `print`, which puts a space between two values if neither is text.
pub fn print(values: &[Value]) -> Vec<u8> {
    let mut out = Vec::new();
    for (at, value) in values.iter().enumerate() {
        let is_text = |value: &Value| matches!(value, Value::Text(_));
        out.extend((at > 0 && !is_text(value) && !is_text(&values[at - 1])).then_some(b' '));
        out.extend(plain(value));
    }
    out
}

impl Spec {
    pub fn print(self, value: &Value, out: &mut Vec<u8>) {
        match (self.verb, value) {
            ('T', _) | ('v', Value::Nil) => self.pad(self.truncate(value.type_name().as_bytes()), out),
            (_, Value::Nil) | ('p' | 'w', _) => self.misfit(value, out),
            _ => self.value(value, true, out),
        }
    }

    fn is_go_syntax(self) -> bool {
        self.verb == 'v' && self.sharp
    }

    fn value(self, value: &Value, is_outermost: bool, out: &mut Vec<u8>) {
        let shown = value.shown().filter(|_| "vsqxX".contains(self.verb) && !self.is_go_syntax());
        match (shown.map(Value::Text).as_ref().unwrap_or(value), self.verb) {
            (Value::Nil, _) => out.extend(if self.is_go_syntax() { "interface {}(nil)" } else { "<nil>" }.bytes()),
            (Value::Bool(flag), 'v' | 't') => self.pad(flag.to_string().as_bytes(), out),
            (Value::Int(_, Whole::Byte) | Value::Uint(_), 'v') if self.sharp => {
                Self { verb: 'x', ..self }.value(value, false, out)
            }
            (Value::Int(..) | Value::Uint(_), 'v' | 'd' | 'b' | 'o' | 'O' | 'x' | 'X' | 'c' | 'q' | 'U') => {
                self.whole(value.as_whole().unwrap_or_default(), out);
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
                out.extend((is_outermost && record.type_name.starts_with('*')).then_some(b'&'));
                let label = |name: &str| (self.verb == 'v' && (self.plus || self.sharp)).then(|| name.into());
                self.members(value, "{", record.fields.iter().map(|(name, field)| (label(name), field)), out);
            }
            _ => self.misfit(value, out),
        }
    }

    fn members<'a>(
        self,
        whole: &Value,
        open: &str,
        all: impl Iterator<Item = (Option<Vec<u8>>, &'a Value)>,
        out: &mut Vec<u8>,
    ) {
        if self.is_go_syntax() {
            out.extend(whole.type_name().trim_start_matches('*').bytes().chain(*b"{"));
        } else {
            out.extend(open.bytes());
        }
        for (at, (label, member)) in all.enumerate() {
            if at > 0 {
                out.extend(if self.is_go_syntax() { ", " } else { " " }.bytes());
            }
            out.extend(label.into_iter().flat_map(|label| label.into_iter().chain(*b":")));
            self.value(member, false, out);
        }
        out.push(if self.is_go_syntax() || open == "{" { b'}' } else { b']' });
    }

    /// What Go prints where a verb does not fit its value.
    fn misfit(self, value: &Value, out: &mut Vec<u8>) {
        out.extend(format!("%!{}({}", self.verb, value.type_name()).bytes());
        if !matches!(value, Value::Nil) {
            out.push(b'=');
            Self { verb: 'v', sharp: false, ..self }.value(value, true, out);
        }
        out.push(b')');
    }

    fn truncate(self, text: &[u8]) -> &[u8] {
        self.precision.map_or(text, |most| &text[..runes(text).take(most).map(|(_, bytes)| bytes.len()).sum()])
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

    /// Zeros go between the sign and the digits.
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

    fn whole(self, number: i128, out: &mut Vec<u8>) {
        let letter = u32::try_from(number).ok().and_then(char::from_u32).unwrap_or(char::REPLACEMENT_CHARACTER);
        let size = number.unsigned_abs();
        let (prefix, digits) = match self.verb {
            'c' => return self.pad(letter.to_string().as_bytes(), out),
            'q' => return self.pad(quote(letter.to_string().as_bytes(), '\'', self.plus).as_bytes(), out),
            'U' => {
                let digits = format!("{:04X}", number as u64);
                let zeros = "0".repeat(self.precision.unwrap_or(0).saturating_sub(digits.len()));
                let shown = if self.sharp && is_printable(letter) { format!(" '{letter}'") } else { String::new() };
                return Self { zero: false, ..self }.pad(format!("U+{zeros}{digits}{shown}").as_bytes(), out);
            }
            _ if size == 0 && self.precision == Some(0) => return Self { zero: false, ..self }.pad(b"", out),
            'b' => ("0b", format!("{size:b}")),
            'o' => (if size == 0 { "" } else { "0" }, format!("{size:o}")),
            'O' => ("0o", format!("{size:o}")),
            'x' => ("0x", format!("{size:x}")),
            'X' => ("0X", format!("{size:X}")),
            _ => ("", size.to_string()),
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
            let has = mantissa.replace('.', "").trim_start_matches('0').len().max(1);
            let wanted = if style == 'g' { self.precision.unwrap_or(6) } else { 0 };
            let point = if mantissa.contains('.') { "" } else { "." };
            digits = [mantissa, point, &"0".repeat(wanted.saturating_sub(has)), exponent].concat();
        }
        if self.verb.is_ascii_uppercase() {
            digits.make_ascii_uppercase();
        }
        self.pad_number(number.is_sign_negative(), "", &digits, out);
    }

    fn text(self, text: &[u8], out: &mut Vec<u8>) {
        let fits_backquotes =
            |it: &str| !it.contains(|it: char| "`\u{feff}".contains(it) || it.is_ascii_control() && it != '\t');
        let written = match (self.verb, str::from_utf8(text)) {
            ('q', Ok(raw)) if self.sharp && fits_backquotes(raw) => format!("`{raw}`"),
            ('q', _) => quote(text, '"', self.plus),
            ('v', _) if self.sharp => quote(text, '"', false),
            ('x' | 'X', _) => {
                let mut digits = String::new();
                for (at, byte) in text.iter().enumerate() {
                    digits += if self.space && at > 0 { " " } else { "" };
                    digits += if self.sharp && (self.space || at == 0) { "0x" } else { "" };
                    digits += &format!("{byte:02x}");
                }
                if self.verb == 'X' { digits.to_ascii_uppercase() } else { digits }
            }
            _ => return self.pad(text, out),
        };
        self.pad(written.as_bytes(), out);
    }
}
