//! Parses a filter. `not` binds most tightly, then `and`, then `or`.

use super::{Bindings, Expression, FilterError, Result, Selector, Test};

const MAX_BYTES: usize = 8 * 1024;
const MAX_DEPTH: usize = 32;
const MAX_PATTERNS: usize = 16;

/// Returns the expression, and the source text of its regular expressions.
pub fn expression(text: &str) -> Result<(Expression, Vec<String>)> {
    if text.len() > MAX_BYTES {
        return Err(FilterError::TooLarge("8 KiB"));
    }
    let mut parser = Parser { text, rest: text, patterns: Vec::new() };
    let expression = parser.or(0)?;
    if parser.rest.trim().is_empty() {
        Ok((expression, parser.patterns))
    } else {
        parser.expected("`and`, `or` or the end")
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    patterns: Vec<String>,
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '/' | '-')
}

impl<'a> Parser<'a> {
    fn expected<T>(&self, expected: &'static str) -> Result<T> {
        let read = &self.text[..self.text.len() - self.rest.trim_start().len()];
        Err(FilterError::Syntax { at: read.chars().count() + 1, expected })
    }

    /// Consumes `token` if it comes next. A keyword must be a whole word.
    fn take(&mut self, token: &str) -> bool {
        let after = self.rest.trim_start().strip_prefix(token);
        let after = after.filter(|after| !(token.ends_with(is_in_word) && after.starts_with(is_in_word)));
        after.inspect(|after| self.rest = after).is_some()
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Result<()> {
        if self.take(token) { Ok(()) } else { self.expected(expected) }
    }

    fn take_while(&mut self, is_part: impl Fn(char) -> bool, expected: &'static str) -> Result<&'a str> {
        let rest = self.rest.trim_start();
        let (taken, after) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
        if taken.is_empty() {
            return self.expected(expected);
        }
        self.rest = after;
        Ok(taken)
    }

    fn name(&mut self) -> Result<String> {
        self.take_while(is_in_word, "a name").map(Into::into)
    }

    fn or(&mut self, depth: usize) -> Result<Expression> {
        self.separated_by("or", |parser| parser.separated_by("and", |parser| parser.term(depth)).map(Expression::And))
            .map(Expression::Or)
    }

    fn separated_by(
        &mut self,
        separator: &str,
        part: impl Fn(&mut Self) -> Result<Expression>,
    ) -> Result<Vec<Expression>> {
        let mut parts = vec![part(self)?];
        while self.take(separator) {
            parts.push(part(self)?);
        }
        Ok(parts)
    }

    fn term(&mut self, depth: usize) -> Result<Expression> {
        if depth > MAX_DEPTH {
            Err(FilterError::TooLarge("32 levels"))
        } else if self.take("not") {
            Ok(negated(true, self.term(depth + 1)?))
        } else if self.take("(") {
            let inner = self.or(depth + 1)?;
            self.expect(")", "`)`").map(|()| inner)
        } else if self.take("any") {
            self.quantifier(false, depth)
        } else if self.take("all") {
            self.quantifier(true, depth)
        } else {
            self.test()
        }
    }

    fn quantifier(&mut self, all: bool, depth: usize) -> Result<Expression> {
        let of = self.selector()?;
        self.expect("as", "`as`")?;
        let first = self.name()?;
        let bindings = if self.take(",") { Bindings::KeyAndValue(first, self.name()?) } else { Bindings::One(first) };
        self.expect("{", "`{`")?;
        let body = Box::new(self.or(depth + 1)?);
        self.expect("}", "`}`").map(|()| Expression::Quantifier { of, all, bindings, body })
    }

    fn test(&mut self) -> Result<Expression> {
        // `VALUE in SELECTOR` starts with a value, and every other test starts with a selector. So that form is tried
        // first, and the parser backtracks if no `in` follows.
        let start = self.rest;
        if let Ok(value) = self.value() {
            let not = self.take("not");
            if self.take("in") {
                return Ok(negated(not, Expression::Test(self.selector()?, Test::Contains(value))));
            }
        }
        self.rest = start;
        let selector = self.selector()?;
        let (not, test) = self.operator()?;
        Ok(negated(not, Expression::Test(selector, test)))
    }

    /// Returns whether the operator is negated, and its test.
    fn operator(&mut self) -> Result<(bool, Test)> {
        if let Some(sign) = ["==", "!="].into_iter().find(|sign| self.take(sign)) {
            return Ok((sign == "!=", Test::Equals(self.value()?)));
        }
        let is = self.take("is");
        let not = self.take("not");
        let test = match is {
            true if self.take("empty") => Test::IsEmpty,
            true if self.take("nil") => Test::IsNil,
            true => return self.expected("`empty` or `nil`"),
            false if self.take("contains") => Test::Contains(self.value()?),
            false if self.take("matches") => self.pattern()?,
            false => return self.expected("`==`, `!=`, `is`, `in`, `contains` or `matches`"),
        };
        Ok((not, test))
    }

    fn pattern(&mut self) -> Result<Test> {
        if self.patterns.len() == MAX_PATTERNS {
            return Err(FilterError::TooLarge("16 regular expressions"));
        }
        let text = self.value()?;
        self.patterns.push(text);
        Ok(Test::Matches(self.patterns.len() - 1))
    }

    fn selector(&mut self) -> Result<Selector> {
        const EXPECTED: &str = "a selector, such as Status, Meta[\"key\"] or \"/Meta/key\"";
        let start = self.rest;
        if let Some(pointer) = self.quoted()? {
            let mut parts = pointer.split('/').map(|part| part.replace("~1", "/").replace("~0", "~"));
            if let (Some(""), Some(root)) = (parts.next().as_deref(), parts.next()) {
                return Ok(Selector { root, path: parts.collect() });
            }
            self.rest = start;
            return self.expected(EXPECTED);
        }
        let mut selector = Selector { root: self.take_while(is_in_word, EXPECTED)?.into(), path: Vec::new() };
        loop {
            if self.take(".") {
                selector.path.push(self.name()?);
            } else if self.take("[") {
                selector.path.push(self.value()?);
                self.expect("]", "`]`")?;
            } else {
                return Ok(selector);
            }
        }
    }

    fn value(&mut self) -> Result<String> {
        match self.quoted()? {
            Some(text) => Ok(text),
            None => self.take_while(|c| is_in_word(c) || c == '.', "a value").map(Into::into),
        }
    }

    /// Parses a quoted string, if one comes next. Backticks have no escapes, and double quotes have JSON's.
    fn quoted(&mut self) -> Result<Option<String>> {
        let rest = self.rest.trim_start();
        if let Some(raw) = rest.strip_prefix('`') {
            let Some((text, after)) = raw.split_once('`') else { return self.expected("a text that ends with `") };
            self.rest = after;
            return Ok(Some(text.into()));
        }
        if !rest.starts_with('"') {
            return Ok(None);
        }
        let mut texts = serde_json::Deserializer::from_str(rest).into_iter();
        let Some(Ok(text)) = texts.next() else {
            return self.expected("a text that ends with \", and in which each backslash starts an escape");
        };
        self.rest = &rest[texts.byte_offset()..];
        Ok(Some(text))
    }
}

fn negated(not: bool, expression: Expression) -> Expression {
    if not { Expression::Not(Box::new(expression)) } else { expression }
}
