//! Reads the format of a `printf`. As in Go, a mistake in it is printed, and is no fault.

use bstr::ByteSlice;

use super::fmt::{Spec, plain};
use super::text::runes;
use crate::context::{Context, STEP};
use crate::error::Result;
use crate::value::Value;

/// The highest width and precision.
const MAX_WIDTH: usize = 1_000_000;

struct Format<'a> {
    rest: &'a [u8],
    args: &'a [Value],
    next: usize,
    /// Whether any `[N]` has been read, and whether the verb at hand has one that is wrong.
    is_reordered: bool,
    has_bad_index: bool,
    out: Vec<u8>,
}

/// `print` writes one value by its verb.
pub fn printf(
    context: &mut Context,
    format: &[u8],
    args: &[Value],
    print: fn(Spec, &Value, &mut Vec<u8>),
) -> Result<Vec<u8>> {
    let mut it = Format { rest: format, args, next: 0, is_reordered: false, has_bad_index: false, out: Vec::new() };
    while let Some((text, rest)) = it.rest.split_once_str("%") {
        context.spend(1, STEP)?;
        it.out.extend_from_slice(text);
        it.rest = rest;
        match (it.spec(), args.get(it.next)) {
            (None, _) => it.out.extend(b"%!(NOVERB)"),
            (Some(Spec { verb: '%', .. }), _) => it.out.push(b'%'),
            (Some(Spec { verb, .. }), _) if it.has_bad_index => it.out.extend(format!("%!{verb}(BADINDEX)").bytes()),
            (Some(Spec { verb, .. }), None) => it.out.extend(format!("%!{verb}(MISSING)").bytes()),
            (Some(spec), Some(arg)) => {
                // Each member of a list or a map is padded by itself.
                let weight = context.weigh(arg)?;
                let members = if arg.as_text().is_some() { 1 } else { 2 * weight / STEP - 1 };
                context.spend(members, spec.width + spec.precision.unwrap_or(0))?;
                context.spend(if "vs".contains(spec.verb) && !spec.sharp { 0 } else { 4 }, weight)?;
                print(spec, arg, &mut it.out);
                it.next += 1;
            }
        }
    }
    it.out.extend_from_slice(it.rest);
    if !it.is_reordered && it.next < args.len() {
        let typed = |arg: &Value| match arg {
            Value::Nil => plain(arg),
            _ => [arg.type_name().as_bytes(), b"=", &plain(arg)].concat(),
        };
        it.out.extend([b"%!(EXTRA ", &bstr::join(", ", args[it.next..].iter().map(typed))[..], b")"].concat());
    }
    Ok(it.out)
}

impl Format<'_> {
    fn eat(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }

    /// `None` if the format ends first.
    fn spec(&mut self) -> Option<Spec> {
        let flags;
        (flags, self.rest) = self.rest.split_at(self.rest.find_not_byteset("+-# 0").unwrap_or(self.rest.len()));
        let [plus, minus, sharp, space, zero] = b"+-# 0".map(|flag| flags.contains(&flag));
        let mut spec = Spec { plus, minus, sharp, space, zero, ..Spec::default() };
        self.has_bad_index = false;
        let width = self.count("%!(BADWIDTH)").unwrap_or(0);
        (spec.width, spec.minus) = (width.unsigned_abs() as usize, minus || width < 0);
        if self.rest.len() > 1 && self.eat(b'.') {
            spec.precision = self.count("%!(BADPREC)").and_then(|precision| precision.try_into().ok());
        }
        self.index();
        let (verb, bytes) = runes(self.rest).next()?;
        self.rest = &self.rest[bytes.len()..];
        Some(Spec { verb, ..spec })
    }

    /// A width or a precision: digits, or a `*` that takes an argument. `None` if that is no fit.
    fn count(&mut self, complaint: &str) -> Option<i64> {
        let is_indexed = self.index();
        let count = if self.eat(b'*') {
            let taken = self.args.get(self.next).inspect(|_| self.next += 1);
            taken.and_then(Value::as_whole)
        } else {
            let digits;
            (digits, self.rest) = self.rest.split_at(self.rest.iter().take_while(|it| it.is_ascii_digit()).count());
            self.has_bad_index |= is_indexed && !digits.is_empty();
            if digits.is_empty() { Some(0) } else { digits.to_str().ok()?.parse().ok() }
        };
        let count = count.filter(|count| count.unsigned_abs() <= MAX_WIDTH as u128);
        if count.is_none() {
            self.out.extend(complaint.bytes());
        }
        count.map(|count| count as i64)
    }

    /// Reads an `[N]`, and tells whether there was one.
    fn index(&mut self) -> bool {
        if !self.eat(b'[') {
            return false;
        }
        self.is_reordered = true;
        let (digits, rest) = self.rest.split_once_str("]").unwrap_or((b"", self.rest));
        self.rest = rest;
        match digits.to_str().ok().and_then(|digits| digits.parse::<usize>().ok()) {
            Some(place) if (1..=self.args.len()).contains(&place) => self.next = place - 1,
            _ => self.has_bad_index = true,
        }
        true
    }
}
