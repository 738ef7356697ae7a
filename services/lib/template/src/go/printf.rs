//! Parses the format of a `printf`. As in Go, a mistake in the format is printed in the output, and is not an error.

use bstr::ByteSlice;

use super::fmt::{Spec, default_format};
use super::text::runes;
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::value::Value;

/// The highest width and precision.
const MAX_WIDTH: usize = 1_000_000;

struct FormatParser<'a> {
    rest: &'a [u8],
    args: &'a [Value],
    /// The index of the next argument.
    next: usize,
    /// Whether the format has had an explicit argument index so far, as in `%[2]d`.
    is_reordered: bool,
    /// Whether the current verb has an `[N]` that is wrong.
    has_bad_index: bool,
    out: Vec<u8>,
}

/// Formats `args` as Go's `fmt.Sprintf` does. The callback `print` writes one argument for one verb.
pub fn printf(
    context: &mut Context,
    format: &[u8],
    args: &[Value],
    print: fn(Spec, &Value, &mut Vec<u8>),
) -> Result<Vec<u8>> {
    let mut parser =
        FormatParser { rest: format, args, next: 0, is_reordered: false, has_bad_index: false, out: Vec::new() };
    while let Some((text, rest)) = parser.rest.split_once_str("%") {
        context.charge_work(1, STEP_COST)?;
        parser.out.extend_from_slice(text);
        parser.rest = rest;
        match (parser.spec(), args.get(parser.next)) {
            (None, _) => parser.out.extend(b"%!(NOVERB)"),
            (Some(Spec { verb: '%', .. }), _) => parser.out.push(b'%'),
            (Some(Spec { verb, .. }), _) if parser.has_bad_index => {
                parser.out.extend(format!("%!{verb}(BADINDEX)").bytes())
            }
            (Some(Spec { verb, .. }), None) => parser.out.extend(format!("%!{verb}(MISSING)").bytes()),
            (Some(spec), Some(arg)) => {
                // Each member of a list or a map is padded separately, so the padding is charged once per member. Their
                // number is estimated from the value's cost.
                let cost = context.charge_for_value(arg)?;
                let members = if arg.as_text().is_some() { 1 } else { 2 * cost / STEP_COST - 1 };
                context.charge_work(members, spec.width + spec.precision.unwrap_or(0))?;
                context.charge_work(if "vs".contains(spec.verb) && !spec.sharp { 0 } else { 4 }, cost)?;
                print(spec, arg, &mut parser.out);
                parser.next += 1;
            }
        }
    }
    parser.out.extend_from_slice(parser.rest);
    if !parser.is_reordered && parser.next < args.len() {
        let typed = |arg: &Value| match arg {
            Value::Nil => default_format(arg),
            _ => [arg.type_name().as_bytes(), b"=", &default_format(arg)].concat(),
        };
        parser.out.extend([b"%!(EXTRA ", &bstr::join(", ", args[parser.next..].iter().map(typed))[..], b")"].concat());
    }
    Ok(parser.out)
}

impl FormatParser<'_> {
    fn eat(&mut self, byte: u8) -> bool {
        let Some(rest) = self.rest.strip_prefix(&[byte]) else { return false };
        self.rest = rest;
        true
    }

    /// Parses what follows a `%`. Returns `None` if the format ends before the verb.
    fn spec(&mut self) -> Option<Spec> {
        let flags;
        (flags, self.rest) = self.rest.split_at(self.rest.find_not_byteset("+-# 0").unwrap_or(self.rest.len()));
        let [plus, minus, sharp, space, zero] = b"+-# 0".map(|flag| flags.contains(&flag));
        let mut spec = Spec { plus, minus, sharp, space, zero, ..Spec::default() };
        self.has_bad_index = false;
        let width = self.count("%!(BADWIDTH)").unwrap_or(0);
        spec.width = width.unsigned_abs() as usize;
        spec.minus = minus || width < 0;
        if self.rest.len() > 1 && self.eat(b'.') {
            spec.precision = self.count("%!(BADPREC)").and_then(|precision| precision.try_into().ok());
        }
        self.index();
        let (verb, bytes) = runes(self.rest).next()?;
        self.rest = &self.rest[bytes.len()..];
        Some(Spec { verb, ..spec })
    }

    /// Parses a width or a precision: digits, or a `*` that takes an argument. If it is not valid, prints `error_text`
    /// and returns `None`.
    fn count(&mut self, error_text: &str) -> Option<i64> {
        let is_indexed = self.index();
        let count = if self.eat(b'*') {
            let taken = self.args.get(self.next).inspect(|_| self.next += 1);
            taken.and_then(Value::as_integer)
        } else {
            let digits;
            (digits, self.rest) = self.rest.split_at(self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
            self.has_bad_index |= is_indexed && !digits.is_empty();
            if digits.is_empty() { Some(0) } else { digits.to_str().ok()?.parse().ok() }
        };
        let count = count.filter(|count| count.unsigned_abs() <= MAX_WIDTH as u128);
        if count.is_none() {
            self.out.extend(error_text.bytes());
        }
        count.map(|count| count as i64)
    }

    /// Parses an `[N]`, and returns whether there was one.
    fn index(&mut self) -> bool {
        if !self.eat(b'[') {
            return false;
        }
        self.is_reordered = true;
        let (digits, rest) = self.rest.split_once_str("]").unwrap_or((b"", self.rest));
        self.rest = rest;
        match digits.to_str().ok().and_then(|digits| digits.parse::<usize>().ok()) {
            Some(position) if (1..=self.args.len()).contains(&position) => self.next = position - 1,
            _ => self.has_bad_index = true,
        }
        true
    }
}
