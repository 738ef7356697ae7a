//! Interpolates a setting, which here means a string in a task's `config`. Reading the job file leaves references such
//! as `${attr.cpu.arch}` in it, so the node evaluates the string a second time, as an HCL template.

use super::eval::Scope;
use super::limits::Budget;
use super::source::{Source, SourceError};
use super::syntax::{self, is_directive};
use super::value::Value;
use super::{Diagnostics, on_large_stack};

/// Returns the value of a task's variable or a node's property, by a name such as `attr.cpu.arch`.
pub type Lookup<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

/// Why a setting could not be interpolated. No variant quotes a variable's value, which can be a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("${{{0}}} is neither a variable of the task nor a property of its node; write $${{ for a literal ${{")]
    Unknown(String),
    #[error("{0}; write $${{ for a literal ${{, and %%{{ for a literal %{{")]
    Syntax(String),
    #[error("an expression in {0:?} cannot be evaluated; check its names, its functions and the types of its values")]
    Expression(String),
}

/// A piece of a setting whose only expressions are plain names.
#[derive(Debug, PartialEq, Eq)]
enum Part<'a> {
    Text(&'a str),
    Name(&'a str),
}

/// Interpolates `text`. The values that are inserted are not interpolated again.
pub fn fill(text: &str, lookup: Lookup) -> Result<String, SettingError> {
    let Some(parts) = split_if_only_names(text) else {
        let evaluate = |expr: syntax::Expr| {
            let budget = Budget::light();
            let mut scope = Scope::new(text, None, &budget);
            scope.node_lookup = Some(lookup);
            scope.evaluate_as(&expr, Value::to_text).ok()
        };
        return parse_and_then(text, evaluate)?.ok_or_else(|| SettingError::Expression(text.into()));
    };
    let value = |part| match part {
        Part::Text(text) => Ok(text.to_owned()),
        Part::Name(name) => lookup(name).ok_or_else(|| SettingError::Unknown(name.into())),
    };
    parts.into_iter().map(value).collect()
}

/// Checks the syntax, and returns the names that will certainly be looked up. For a setting with complex expressions,
/// that list is empty.
pub fn names(text: &str) -> Result<Vec<&str>, SettingError> {
    let Some(parts) = split_if_only_names(text) else { return parse_and_then(text, |_| Vec::new()) };
    Ok(parts.into_iter().filter_map(|part| if let Part::Name(name) = part { Some(name) } else { None }).collect())
}

fn parse_and_then<T: Send>(text: &str, then: impl FnOnce(syntax::Expr) -> T + Send) -> Result<T, SettingError> {
    let to_diagnostics = |error: SourceError| Diagnostics::from(Source::verbatim("", text).error(error));
    let result = on_large_stack("", || syntax::parse_template(text).map(then).map_err(to_diagnostics));
    result.map_err(|diagnostics| {
        SettingError::Syntax(diagnostics.0.into_iter().map(|diagnostic| diagnostic.message).collect())
    })
}

/// Splits a setting whose only expressions are plain names, or returns `None` for any other setting. This is the fast
/// path: it covers nearly every setting, and needs no parser.
fn split_if_only_names(mut text: &str) -> Option<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    while let Some(start) = text.find(['$', '%']) {
        parts.push(Part::Text(&text[..start]));
        text = &text[start..];
        let (part, length) = if text.starts_with("$${") || text.starts_with("%%{") {
            (Part::Text(&text[1..3]), 3)
        } else if let Some(rest) = text.strip_prefix("${") {
            let inner = rest.split_once('}')?.0;
            (Part::Name(Some(inner.trim()).filter(|name| is_name(name))?), inner.len() + 3)
        } else if is_directive(text) {
            return None;
        } else {
            (Part::Text(&text[..1]), 1)
        };
        parts.push(part);
        text = &text[length..];
    }
    parts.push(Part::Text(text));
    Some(parts)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
        && !matches!(text, "true" | "false" | "null")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str) -> Result<String, SettingError> {
        let known = [("N", "3"), ("attr.cpu.arch", "amd64"), ("meta.3d", "yes"), ("SECRET", "hunter2 ${N}")];
        fill(text, &|name| known.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn names_expressions_and_escapes_are_filled_in_once() {
        for (text, expected) in [
            ("$N ${N} ${ meta.3d } $${N} $${X:-${N}} %%{a} %{a} 5%", "$N 3 yes ${N} ${X:-3} %{a} %{a} 5%"),
            (r#"\n "${N * 2}" ${attr["cpu"].arch} ${upper(attr.cpu.arch)} %{a}"#, r#"\n "6" amd64 AMD64 %{a}"#),
            ("%{ if N > 2 ~} many\n%{~ endif } ${int(N / 2)} ${PORT:-80}", "many 1 ${PORT:-80}"),
            ("${SECRET} ${(SECRET)}", "hunter2 ${N} hunter2 ${N}"),
        ] {
            assert_eq!(filled(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn an_error_repeats_no_value() {
        assert_eq!(filled("${M}"), Err(SettingError::Unknown("M".into())));
        assert!(matches!(filled("${N"), Err(SettingError::Syntax(_))));
        for text in ["${SECRET + 1}", "${M + 1}", r#"${bcrypt("a")}"#] {
            assert_eq!(filled(text), Err(SettingError::Expression(text.into())));
        }
    }
}
