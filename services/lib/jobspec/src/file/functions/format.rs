//! `format` and `formatlist`, with their `printf`-like verbs.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_segmentation::UnicodeSegmentation;

use super::encoding::json_text;
use super::{Args, CallResult, Function, UNLIMITED, function};
use crate::file::limits::{Budget, VALUE_WORK};
use crate::file::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("format", 1..=UNLIMITED, |args| {
        format(&args.text(0)?, &args.convert_rest(1, Ok)?, args.budget).map(Value::String)
    }),
    function("formatlist", 1..=UNLIMITED, formatlist),
];

/// Matches one verb. Its groups are the flags, the width, the precision, the argument's number and the letter.
static VERB: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"%([-+ #0]*)([0-9]{0,4})(?:\.([0-9]{0,3}))?(?:\[([0-9]{1,4})\])?((?s:.)?)")
        .expect("the pattern is a constant")
});

fn formatlist(args: &Args) -> CallResult {
    let spec = args.text(0)?;
    let values = &args.values[1..];
    let mut lengths = values.iter().filter_map(|value| value.as_list().ok()).map(<[Value]>::len);
    let rows = lengths.next().unwrap_or(1);
    if lengths.any(|length| length != rows) {
        return Err("the lists differ in length".into());
    }
    args.charge_budget(rows, spec.len() + values.len() * VALUE_WORK)?;
    let row = |index: usize| -> Vec<&Value> {
        let pick = |value| match value {
            &Value::List(ref items) | &Value::Set(ref items) => &items[index],
            single => single,
        };
        values.iter().map(pick).collect()
    };
    (0..rows).map(|index| format(&spec, &row(index), args.budget)).collect()
}

fn format(spec: &str, values: &[&Value], budget: &Budget) -> Result<String, String> {
    let mut result = String::new();
    let mut copied_up_to = 0;
    let mut next = 0;
    let mut highest_used = 0;
    for captures in VERB.captures_iter(spec) {
        let whole = captures.get_match();
        budget.spend(4 * VALUE_WORK)?;
        result.push_str(&spec[copied_up_to..whole.start()]);
        copied_up_to = whole.end();
        if whole.as_str() == "%%" {
            result.push('%');
            continue;
        }
        next = number(&captures, 4).unwrap_or(next + 1);
        highest_used = highest_used.max(next);
        let value = next.checked_sub(1).and_then(|index| values.get(index));
        let value = value.ok_or_else(|| format!("there is no value for `{}`", whole.as_str()))?;
        budget.spend_on_value(value)?;
        let verb =
            Verb { flags: &captures[1], width: number(&captures, 2).unwrap_or(0), precision: number(&captures, 3) };
        let text = verb.apply(&captures[5], value).map_err(|error| format!("for `{}`: {error}", whole.as_str()))?;
        budget.spend(text.len())?;
        result.push_str(&text);
    }
    if highest_used < values.len() {
        return Err(format!("the format uses {highest_used} of the {} values", values.len()));
    }
    Ok(result + &spec[copied_up_to..])
}

/// The number in a capture group, or `None` if the group did not take part in the match. An empty group is 0.
fn number(captures: &Captures, group: usize) -> Option<usize> {
    Some(captures.get(group)?.as_str().parse().unwrap_or(0))
}

struct Verb<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
}

impl Verb<'_> {
    fn apply(&self, letter: &str, value: &Value) -> Result<String, String> {
        let truncated = || match self.precision {
            Some(length) => value.to_text().map(|text| text.graphemes(true).take(length).collect()),
            None => value.to_text(),
        };
        let text = match (letter, value) {
            ("v", Value::String(text)) if !self.flags.contains('#') => text.clone(),
            ("v", Value::Number(_)) if !self.flags.contains('#') => return self.float("g", value.to_float()?),
            ("v", _) => json_text(value)?,
            ("t", _) => value.to_bool()?.to_string(),
            ("s", _) => truncated()?,
            ("q", _) => json_text(&truncated()?.into())?,
            ("b" | "d" | "o" | "x" | "X", _) => return Ok(self.integer(letter, value.to_integer()?)),
            ("e" | "E" | "f" | "g" | "G", _) => return self.float(letter, value.to_float()?),
            _ => return Err("there is no such verb; write `%%` for a percent sign".into()),
        };
        Ok(self.pad("", &text))
    }

    fn integer(&self, letter: &str, number: i64) -> String {
        let magnitude = number.unsigned_abs();
        let min_digits = self.precision.unwrap_or(0);
        let (radix, digits) = match letter {
            "b" => ("0b", format!("{magnitude:0min_digits$b}")),
            "o" => ("0", format!("{magnitude:0min_digits$o}")),
            "x" => ("0x", format!("{magnitude:0min_digits$x}")),
            "X" => ("0X", format!("{magnitude:0min_digits$X}")),
            _ => ("", format!("{magnitude:0min_digits$}")),
        };
        self.pad(&[self.sign(number < 0), if self.flags.contains('#') { radix } else { "" }].concat(), &digits)
    }

    fn float(&self, letter: &str, number: f64) -> Result<String, String> {
        if number.is_infinite() {
            return Ok(self.pad("", &Value::number(number)?.to_text()?));
        }
        let magnitude = number.abs();
        let places = self.precision.unwrap_or(6);
        let digits = match letter {
            "f" => format!("{magnitude:.places$}"),
            "e" | "E" => with_exponent(&format!("{magnitude:.places$e}")),
            _ => {
                let significant = self.precision.map(|digits| digits.max(1));
                let rounded = significant
                    .and_then(|digits| format!("{magnitude:.*e}", digits - 1).parse().ok())
                    .unwrap_or(magnitude);
                let is_plain =
                    rounded == 0.0 || (1e-4..10_f64.powi(significant.unwrap_or(6) as i32)).contains(&rounded);
                if is_plain { rounded.to_string() } else { with_exponent(&format!("{rounded:e}")) }
            }
        };
        Ok(self
            .pad(self.sign(number < 0.0), &if letter == "E" || letter == "G" { digits.to_uppercase() } else { digits }))
    }

    fn sign(&self, negative: bool) -> &'static str {
        if negative { "-" } else { ["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or("") }
    }

    fn pad(&self, prefix: &str, text: &str) -> String {
        let missing = self.width.saturating_sub(prefix.len() + text.graphemes(true).take(self.width).count());
        if self.flags.contains('-') {
            [prefix, text, &" ".repeat(missing)].concat()
        } else if self.flags.contains('0') {
            [prefix, &"0".repeat(missing), text].concat()
        } else {
            [&" ".repeat(missing), prefix, text].concat()
        }
    }
}

/// Turns Rust's `1.5e3` into `1.5e+03`.
fn with_exponent(text: &str) -> String {
    let (digits, exponent) = text.split_once('e').unwrap_or((text, "0"));
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
}
