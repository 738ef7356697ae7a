//! Durations as job files spell them, such as `1h30m` or `1.5s`.

use super::source::quoted;

const UNITS: [(&str, i128); 8] = [
    ("ns", 1),
    ("us", 1_000),
    // These two look alike: the micro sign, U+00B5, and the Greek letter mu, U+03BC.
    ("µs", 1_000),
    ("μs", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("m", 60_000_000_000),
    ("h", 3_600_000_000_000),
];

/// Parses a duration into nanoseconds.
pub(crate) fn parse(text: &str) -> Result<i64, String> {
    let (sign, digits) = match text.strip_prefix('-') {
        Some(digits) => (-1, digits),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    };
    parse_unsigned(digits).and_then(|nanos| i64::try_from(sign * nanos).ok()).ok_or_else(|| {
        format!("{} is not a duration; write one like \"30s\" or \"1h30m\", in ns, us, ms, s, m or h", quoted(text))
    })
}

fn parse_unsigned(mut text: &str) -> Option<i128> {
    if text == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0_i128;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        total =
            total.checked_add(digits.checked_mul(*scale)? / 10_i128.checked_pow(fraction.len().try_into().ok()?)?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}
