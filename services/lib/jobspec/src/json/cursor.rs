//! Reads JSON objects as Go does, and remembers which keys were read, so that the rest can be refused.
//!
//! A getter that meets a bad value reports it and answers `None`. Reading then goes on with the default, so that one
//! pass finds every problem.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use orch_model::job::Labels;
use serde_json::{Map, Value};

use super::{Finding, limits};

/// Characters of users' text that a message repeats.
const QUOTED_CHARS: usize = 80;

/// What the cursors of one job share.
#[derive(Default)]
pub struct Report {
    errors: RefCell<Vec<Finding>>,
    warnings: RefCell<Vec<Finding>>,
    /// Whether the job was read back from a server, which may have filled in blocks that its user never wrote.
    pub from_a_server: Cell<bool>,
    /// The regular expressions that were compiled so far.
    pub patterns: RefCell<BTreeSet<String>>,
    pub pattern_bytes: Cell<usize>,
}

impl Report {
    /// The warnings, or the errors if there are any.
    pub fn into_warnings(self) -> Result<Vec<Finding>, Vec<Finding>> {
        let errors = self.errors.into_inner();
        if errors.is_empty() { Ok(self.warnings.into_inner()) } else { Err(errors) }
    }
}

/// One object of a job. An absent object reads as an empty one.
pub struct Cursor<'a> {
    fields: Option<&'a Map<String, Value>>,
    pointer: String,
    /// Such as `group "web", task "app"`.
    place: String,
    asked: Vec<&'static str>,
    pub report: &'a Report,
}

impl<'a> Cursor<'a> {
    pub fn root<T>(job: &'a Value, report: &'a Report, read: impl FnOnce(&mut Self) -> T) -> T {
        let outside = Self { fields: None, pointer: String::new(), place: String::new(), asked: Vec::new(), report };
        outside.enter(job, String::new(), read)
    }

    fn enter<T>(&self, value: &'a Value, pointer: String, read: impl FnOnce(&mut Self) -> T) -> T {
        let (fields, place) = (value.as_object(), self.place.clone());
        let mut inner = Self { fields, pointer, place, asked: Vec::new(), report: self.report };
        if fields.is_none() && !value.is_null() {
            inner.error("", format!("expected an object, and found {}", describe(value)));
        }
        let result = read(&mut inner);
        inner.refuse_unread();
        result
    }

    /// Adds this object to the place that messages name from here on.
    pub fn name_place(&mut self, kind: &str, name: &str) {
        let comma = if self.place.is_empty() { "" } else { ", " };
        self.place = format!("{}{comma}{kind} {}", self.place, quote(name));
    }

    fn entry(&self, key: &str) -> Option<(&'a String, &'a Value)> {
        let fields = self.fields?;
        fields.get_key_value(key).or_else(|| fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)))
    }

    fn pointer_to(&self, key: &str) -> String {
        match self.entry(key).filter(|_| !key.is_empty()) {
            Some((name, _)) => format!("{}/{}", self.pointer, name.replace('~', "~0").replace('/', "~1")),
            None => self.pointer.clone(),
        }
    }

    fn note(&self, into: &RefCell<Vec<Finding>>, key: &str, message: &dyn Display, help: Option<String>) {
        let mut findings = into.borrow_mut();
        if findings.len() < limits::FINDINGS {
            let colon = if self.place.is_empty() { "" } else { ": " };
            let message = format!("{}{colon}{message}", self.place);
            findings.push(Finding { pointer: self.pointer_to(key), message, help });
        } else if findings.len() == limits::FINDINGS {
            let message = format!("only the first {} findings are shown", limits::FINDINGS);
            findings.push(Finding { pointer: String::new(), message, help: None });
        }
    }

    /// Reports an error at `key`, or at this object if it has no such key.
    pub fn error(&self, key: &str, message: impl Display) {
        self.note(&self.report.errors, key, &message, None);
    }

    pub fn error_with_help(&self, key: &str, message: impl Display, help: impl Into<String>) {
        self.note(&self.report.errors, key, &message, Some(help.into()));
    }

    /// The place at a JSON pointer that goes on from this object, to report findings at.
    pub fn below(&self, path: &str) -> Self {
        let (pointer, place) = (format!("{}{path}", self.pointer), self.place.clone());
        Self { fields: None, pointer, place, asked: Vec::new(), report: self.report }
    }

    pub fn warn(&self, key: &str, message: impl Display) {
        self.note(&self.report.warnings, key, &message, None);
    }

    /// The value of `key` unless it is null, leaving it unread.
    pub fn peek(&self, key: &str) -> Option<&'a Value> {
        self.entry(key).map(|(_, value)| value).filter(|value| !value.is_null())
    }

    /// The value of `key` unless it is null. The caller now answers for it.
    pub fn take(&mut self, key: &'static str) -> Option<&'a Value> {
        self.asked.push(key);
        self.peek(key)
    }

    /// Takes `key`, and says whether it holds more than a zero value.
    pub fn take_is_set(&mut self, key: &'static str) -> bool {
        self.take(key).is_some_and(|value| !is_zero(value))
    }

    /// Takes `key` as what `cast` makes of it. `wanted` says what that is.
    pub fn typed<T>(
        &mut self,
        key: &'static str,
        wanted: &str,
        cast: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Option<T> {
        let value = self.take(key)?;
        let result = cast(value);
        if result.is_none() {
            self.error(key, format!("{} must be {wanted}, and is {}", file_name(key), describe(value)));
        }
        result
    }

    pub fn flag(&mut self, key: &'static str) -> Option<bool> {
        self.typed(key, "true or false", Value::as_bool)
    }

    /// Empty text is unset.
    pub fn text(&mut self, key: &'static str) -> Option<&'a str> {
        let cast = |value: &'a Value| value.as_str().filter(|text| !text.contains('\0'));
        self.typed(key, "text without a NUL character", cast).filter(|text| !text.is_empty())
    }

    /// Reports `key` if it is absent or empty.
    pub fn require(&self, key: &str, owner: &str) {
        if self.peek(key).is_none_or(|value| value == "") {
            self.error(key, format!("{owner} has no {}", file_name(key)));
        }
    }

    /// Text that must be given. Without it, the answer is empty.
    pub fn required_text(&mut self, key: &'static str, owner: &str) -> &'a str {
        self.require(key, owner);
        self.text(key).unwrap_or_default()
    }

    /// One of the words in `choices`.
    pub fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let word = self.text(key)?;
        let chosen = choices.iter().find(|(name, _)| *name == word).map(|&(_, choice)| choice);
        if chosen.is_none() {
            let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
            self.error_with_help(key, format!("unknown {} {}", file_name(key), quote(word)), suggest(word, &names));
        }
        chosen
    }

    pub fn number<T>(&mut self, key: &'static str, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i64> + PartialOrd + Display,
    {
        let wanted = format!("a whole number from {} to {}", range.start(), range.end());
        self.typed(key, &wanted, |value| T::try_from(value.as_i64()?).ok().filter(|number| range.contains(number)))
    }

    pub fn duration(&mut self, key: &'static str, longest: Duration) -> Option<Duration> {
        let wanted = "a duration that is not negative (in JSON, a whole number of nanoseconds)";
        let duration = Duration::from_nanos(self.typed(key, wanted, Value::as_u64)?);
        if duration > longest {
            self.error(key, format!("{} may be at most {}h", file_name(key), longest.as_secs() / 3600));
            return None;
        }
        Some(duration)
    }

    /// A list of texts. A number or a boolean in it counts as its text, as it does in HCL.
    pub fn texts(&mut self, key: &'static str) -> Vec<String> {
        let cast = |value: &Value| value.as_array()?.iter().map(text_or_empty).collect();
        self.typed(key, "a list of texts without NUL characters", cast).unwrap_or_default()
    }

    /// Keys and values that end up in a task's environment.
    pub fn labels(&mut self, key: &'static str) -> Labels {
        let mut labels = Labels::new();
        for (name, value) in self.typed(key, "a map", Value::as_object).into_iter().flatten() {
            let what = || format!("{} key {}", file_name(key), quote(name));
            if name.is_empty() || name.contains(|c: char| c == '=' || c.is_control()) {
                self.error(key, format!("{} may not be empty, or hold \"=\" or a control character", what()));
            } else if let Some(text) = text_or_empty(value) {
                labels.insert(name.into(), text);
            } else {
                self.error(key, format!("{} must hold text without a NUL character", what()));
            }
        }
        labels
    }

    /// Reads the object at `key`, which may be absent, and refuses what `read` leaves of it.
    pub fn block<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Self) -> T) -> T {
        let value = self.take(key).unwrap_or(&Value::Null);
        self.enter(value, self.pointer_to(key), read)
    }

    /// Like [`Self::block`], where absence has a meaning of its own.
    pub fn optional_block<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let value = self.take(key)?;
        Some(self.enter(value, self.pointer_to(key), read))
    }

    /// Reads each of up to `most` objects in the list at `key`.
    pub fn blocks<T>(&mut self, key: &'static str, most: usize, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let items = self.typed(key, "a list", Value::as_array).map_or(&[][..], Vec::as_slice);
        if items.len() > most {
            self.error(key, format!("there are {} {} blocks, and the limit is {most}", items.len(), file_name(key)));
        }
        let pointer = self.pointer_to(key);
        let numbered = items.iter().take(most).enumerate();
        numbered.map(|(number, item)| self.enter(item, format!("{pointer}/{number}"), &mut read)).collect()
    }

    /// Reads each of up to `most` objects in the map at `key`, with its name.
    pub fn named_blocks<T>(
        &mut self,
        key: &'static str,
        most: usize,
        mut read: impl FnMut(&str, &mut Self) -> T,
    ) -> Vec<T> {
        let Some(items) = self.typed(key, "a map", Value::as_object) else { return Vec::new() };
        if items.len() > most {
            self.error(key, format!("there are {} {}, and the limit is {most}", items.len(), file_name(key)));
        }
        let pointer = |name: &str| format!("{}/{}", self.pointer_to(key), name.replace('~', "~0").replace('/', "~1"));
        items.iter().take(most).map(|(name, item)| self.enter(item, pointer(name), |it| read(name, it))).collect()
    }

    fn refuse_unread(&self) {
        for (name, value) in self.fields.into_iter().flatten() {
            match self.asked.iter().find(|key| key.eq_ignore_ascii_case(name)) {
                Some(key) if value.is_null() || self.entry(key).is_some_and(|(read, _)| read == name) => {}
                Some(key) => self.error(name, format!("{key} is given twice, also as {}", quote(name))),
                // Clients send fields that orch has no use for, unset. But 0 or false can also be what a user meant.
                None if is_zero(value) => {
                    if let Some(meant) = nearest(name, &self.asked).filter(|&meant| self.entry(meant).is_none()) {
                        self.warn(name, format!("the unknown key {} is ignored; {}", quote(name), did_you_mean(meant)));
                    }
                }
                None => {
                    let help = nearest(name, &self.asked).map_or_else(|| "remove it".to_owned(), did_you_mean);
                    self.error_with_help(name, format!("unknown key {}", quote(name)), help);
                }
            }
        }
    }
}

/// Whether this is what Go's clients send for a field that nobody set.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_zero),
    }
}

/// In a list or a map, Go reads a null as an empty text.
fn text_or_empty(value: &Value) -> Option<String> {
    scalar_text(value).or_else(|| value.is_null().then(String::new))
}

pub fn scalar_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => (!text.contains('\0')).then(|| text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn describe(value: &Value) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        _ => value.to_string(),
    }
}

/// Users' text for a message: short, and with its control characters escaped.
pub fn quote(text: &str) -> String {
    let shown: String = text.chars().take(QUOTED_CHARS).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// What a job file calls the JSON field `key`.
pub fn file_name(key: &str) -> String {
    let irregular = match key {
        "ID" => "ID",
        "CPU" => "cpu",
        "URL" => "url",
        "MemoryMB" => "memory",
        "SELinuxLabel" => "selinux_label",
        "SizeMB" => "size",
        "MaxFileSizeMB" => "max_file_size",
        "TaskGroups" => "group",
        "Tasks" | "TaskName" => "task",
        "Services" => "service",
        "Checks" => "check",
        "PortLabel" => "port",
        "TLSServerName" => "tls_server_name",
        "TLSSkipVerify" => "tls_skip_verify",
        "Constraints" => "constraint",
        "Affinities" => "affinity",
        "Spreads" => "spread",
        "SpreadTarget" => "target",
        "MemoryMaxMB" => "memory_max",
        "Networks" => "network",
        "ReservedPorts" | "DynamicPorts" => "port",
        "Value" => "static",
        "LTarget" => "attribute",
        "RTarget" => "value",
        "Operand" => "operator",
        "Templates" => "template",
        "EmbeddedTmpl" => "data",
        "SourcePath" | "GetterSource" => "source",
        "DestPath" | "RelativeDest" => "destination",
        "Artifacts" => "artifact",
        "GetterMode" => "mode",
        "GetterOptions" => "options",
        "GetterHeaders" => "headers",
        _ => "",
    };
    let mut name = irregular.to_owned();
    if name.is_empty() {
        for letter in key.chars() {
            name.extend((letter.is_ascii_uppercase() && !name.is_empty()).then_some('_'));
            name.push(letter.to_ascii_lowercase());
        }
    }
    name
}

fn nearest<'n>(word: &str, names: &[&'n str]) -> Option<&'n str> {
    let word = word.chars().take(QUOTED_CHARS).collect::<String>().to_lowercase();
    let distances = names.iter().map(|&name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    distances.min().filter(|&(distance, name)| distance <= name.len().div_ceil(3)).map(|(_, name)| name)
}

fn did_you_mean(name: &str) -> String {
    format!("did you mean {name:?}?")
}

/// Help for a `word` that should have been one of `names`.
pub fn suggest(word: &str, names: &[&str]) -> String {
    nearest(word, names).map_or_else(|| format!("use one of: {}", names.join(", ")), did_you_mean)
}
