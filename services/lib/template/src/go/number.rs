//! Reads and writes numbers as Go's `strconv` does.

/// Rust's formatter panics on a precision above 65,535, so it is capped. An `f64` has far fewer digits than this.
const MAX_PRECISION: usize = 60_000;

fn split_sign(text: &str) -> (bool, &str) {
    text.strip_prefix('-').map_or_else(|| (false, text.strip_prefix('+').unwrap_or(text)), |rest| (true, rest))
}

/// Removes each `_`. Returns `None` unless each is between two digits or after a prefix such as `0x`.
fn without_underscores(text: &str, radix: u32) -> Option<String> {
    let bytes = text.as_bytes();
    let is_digit = |index: usize| bytes.get(index).is_some_and(|&byte| char::from(byte).is_digit(radix));
    let is_placed =
        |index: usize| index > 0 && (is_digit(index - 1) || (index == 2 && radix != 10)) && is_digit(index + 1);
    text.match_indices('_').all(|(index, _)| is_placed(index)).then(|| text.replace('_', ""))
}

/// Parses an integer as in Go's source: with a sign, `_`, and `0x`, `0o`, `0b` or `0` for another base.
pub fn parse_prefixed(text: &str) -> Option<i128> {
    let (is_negative, digits) = split_sign(text);
    let (prefix, radix) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (2, 16),
        [b'0', b'o' | b'O', ..] => (2, 8),
        [b'0', b'b' | b'B', ..] => (2, 2),
        [b'0', _, ..] => (1, 8),
        _ => (0, 10),
    };
    let digits = without_underscores(digits, radix).filter(|digits| !digits.contains('+'))?;
    let magnitude = i128::from(u64::from_str_radix(&digits[prefix..], radix).ok()?);
    Some(if is_negative { -magnitude } else { magnitude })
}

pub fn parse_float(text: &str) -> Option<f64> {
    let (is_negative, unsigned) = split_sign(text);
    if !unsigned.starts_with("0x") && !unsigned.starts_with("0X") {
        let number: f64 = without_underscores(text, 10)?.parse().ok()?;
        return Some(number).filter(|number| number.is_finite() || unsigned.starts_with(char::is_alphabetic));
    }
    let plain = without_underscores(unsigned, 16)?;
    let (mantissa, exponent) = plain[2..].split_once(['p', 'P'])?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u128::from_str_radix(&format!("{whole}{fraction}"), 16).ok()?;
    let magnitude = digits as f64 * 2f64.powi(exponent.parse::<i32>().ok()?.saturating_sub(4 * fraction.len() as i32));
    magnitude.is_finite().then_some(if is_negative { -magnitude } else { magnitude })
}

/// Go's `strconv.FormatFloat`. `style` is one of `b`, `e`, `f`, `g` and `x`. With no precision, it uses the fewest
/// digits that parse back to the same number.
pub fn format_float(number: f64, style: char, precision: Option<usize>) -> String {
    let precision = precision.map(|precision| precision.min(MAX_PRECISION));
    match (style, precision) {
        _ if number.is_nan() => "NaN".into(),
        _ if number.is_infinite() => if number > 0.0 { "+Inf" } else { "-Inf" }.into(),
        _ if number.is_sign_negative() => format!("-{}", format_float(-number, style, precision)),
        ('f', Some(precision)) => format!("{number:.precision$}"),
        ('f', None) => number.to_string(),
        ('e', _) => {
            let (mantissa, exponent) = scientific(number, precision);
            format!("{mantissa}e{exponent:+03}")
        }
        ('b' | 'x', _) => binary(number, style, precision),
        _ => {
            let digits = precision.map(|precision| precision.max(1));
            let (mantissa, exponent) = scientific(number, digits.map(|digits| digits - 1));
            let trimmed = |text: &str| {
                if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
            };
            if exponent < -4 || exponent >= digits.unwrap_or(6) as i32 {
                return format!("{}e{exponent:+03}", trimmed(&mantissa));
            }
            trimmed(&format_float(number, 'f', digits.map(|digits| (digits as i32 - 1 - exponent) as usize)))
        }
    }
}

fn scientific(number: f64, precision: Option<usize>) -> (String, i32) {
    let written = precision.map_or_else(|| format!("{number:e}"), |precision| format!("{number:.precision$e}"));
    let (mantissa, exponent) = written.split_once('e').unwrap_or((&written, "0"));
    (mantissa.into(), exponent.parse().unwrap_or_default())
}

/// Formats a number that is not negative with a binary exponent, for the styles `b` and `x`.
fn binary(number: f64, style: char, precision: Option<usize>) -> String {
    const FRACTION_BITS: u32 = 52;
    let biased = (number.to_bits() >> FRACTION_BITS) as i32;
    let fraction = number.to_bits() & ((1 << FRACTION_BITS) - 1);
    let mut mantissa = fraction | u64::from(biased > 0) << FRACTION_BITS;
    let mut exponent = biased.max(1) - 1023;
    if style == 'b' {
        return format!("{mantissa}p{:+}", exponent - FRACTION_BITS as i32);
    }
    let shift = if mantissa == 0 { 0 } else { mantissa.leading_zeros() - 11 };
    (mantissa, exponent) = (mantissa << shift, if mantissa == 0 { 0 } else { exponent - shift as i32 });
    if let Some(precision @ ..13) = precision {
        let unit = 1u64 << (FRACTION_BITS as usize - 4 * precision);
        mantissa = (mantissa as f64 / unit as f64).round_ties_even() as u64 * unit;
        let carry = (mantissa >> (FRACTION_BITS + 1)) as u32;
        mantissa >>= carry;
        exponent += carry as i32;
    }
    let digits = format!("{mantissa:014x}");
    let fraction = format!("{:0<1$}", digits[1..].trim_end_matches('0'), precision.unwrap_or(0));
    format!("0x{}{}{fraction}p{exponent:+03}", &digits[..1], if fraction.is_empty() { "" } else { "." })
}
