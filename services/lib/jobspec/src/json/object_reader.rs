//! Reads JSON objects as Go does, ignoring the case of keys. An [`ObjectReader`] tracks which keys were read, so that
//! the rest can be refused.
//!
//! A getter that finds a bad value reports it and returns `None`. Reading then continues with the default, so that one
//! pass finds every problem.
//!
//! The generic methods here are instantiated for every field of a job. To keep the build fast, they leave the work to
//! methods that are not generic.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use orch_model::job::Labels;
use serde_json::{Map, Value};

use super::{ValidationIssue, limits};

/// The most characters of a user's text that a message quotes.
const QUOTED_CHARS: usize = 80;

/// The state that all the readers of one job share.
#[derive(Default)]
pub struct ReadState {
    errors: RefCell<Vec<ValidationIssue>>,
    warnings: RefCell<Vec<ValidationIssue>>,
    /// Whether the JSON is a job that a server returned, as `nomad job inspect` prints it. It can then hold default
    /// blocks that the server added and the user never wrote.
    pub is_exported_job: Cell<bool>,
    /// The regular expressions that were compiled so far.
    pub patterns: RefCell<BTreeSet<String>>,
    /// An upper bound on the total compiled size of `patterns`, in bytes.
    pub pattern_bytes: Cell<usize>,
}

impl ReadState {
    /// Returns the warnings, or the errors if there are any.
    pub fn into_warnings(self) -> Result<Vec<ValidationIssue>, Vec<ValidationIssue>> {
        let errors = self.errors.into_inner();
        if errors.is_empty() { Ok(self.warnings.into_inner()) } else { Err(errors) }
    }
}

/// Reads one object of a job. An absent object reads as an empty one.
pub struct ObjectReader<'a> {
    fields: Option<&'a Map<String, Value>>,
    /// The object's JSON pointer within the job.
    pointer: String,
    /// The prefix for messages, such as `group "web", task "app"`.
    message_prefix: String,
    /// The keys that a getter has been called for.
    read_keys: Vec<&'static str>,
    pub state: &'a ReadState,
}

impl<'a> ObjectReader<'a> {
    /// Reads a job's top-level object with `read`.
    pub fn root<T>(job: &'a Value, state: &'a ReadState, read: impl FnOnce(&mut Self) -> T) -> T {
        let outside =
            Self { fields: None, pointer: String::new(), message_prefix: String::new(), read_keys: Vec::new(), state };
        outside.enter(job, String::new(), read)
    }

    /// Reads `value` as an object at `pointer`, and then refuses the keys that `read` left unread.
    fn enter<T>(&self, value: &'a Value, pointer: String, read: impl FnOnce(&mut Self) -> T) -> T {
        let mut inner = self.open(value, pointer);
        let result = read(&mut inner);
        inner.refuse_unread();
        result
    }

    fn open(&self, value: &'a Value, pointer: String) -> Self {
        let fields = value.as_object();
        let inner = Self {
            fields,
            pointer,
            message_prefix: self.message_prefix.clone(),
            read_keys: Vec::new(),
            state: self.state,
        };
        if fields.is_none() && !value.is_null() {
            inner.error("", format!("expected an object, and found {}", describe_value(value)));
        }
        inner
    }

    /// Adds `kind "name"` to the prefix of the messages about this object and the objects inside it.
    pub fn prefix_messages(&mut self, kind: &str, name: &str) {
        let comma = if self.message_prefix.is_empty() { "" } else { ", " };
        self.message_prefix = format!("{}{comma}{kind} {}", self.message_prefix, quote(name));
    }

    fn entry(&self, key: &str) -> Option<(&'a String, &'a Value)> {
        let fields = self.fields?;
        fields.get_key_value(key).or_else(|| fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)))
    }

    fn pointer_to(&self, key: &str) -> String {
        match self.entry(key).filter(|_| !key.is_empty()) {
            Some((name, _)) => child_pointer(&self.pointer, name),
            None => self.pointer.clone(),
        }
    }

    fn record(&self, into: &RefCell<Vec<ValidationIssue>>, key: &str, message: &dyn Display, help: Option<String>) {
        let mut issues = into.borrow_mut();
        if issues.len() < limits::ISSUES {
            let colon = if self.message_prefix.is_empty() { "" } else { ": " };
            let message = format!("{}{colon}{message}", self.message_prefix);
            issues.push(ValidationIssue { pointer: self.pointer_to(key), message, help });
        } else if issues.len() == limits::ISSUES {
            let message = format!("only the first {} problems are shown", limits::ISSUES);
            issues.push(ValidationIssue { pointer: String::new(), message, help: None });
        }
    }

    /// Reports an error at `key`. If `key` is empty or absent, the error is about this object as a whole.
    pub fn error(&self, key: &str, message: impl Display) {
        self.record(&self.state.errors, key, &message, None);
    }

    pub fn error_with_help(&self, key: &str, message: impl Display, help: impl Into<String>) {
        self.record(&self.state.errors, key, &message, Some(help.into()));
    }

    /// A reader at `path`, a JSON pointer relative to this object. It has no fields, and is only for reporting errors
    /// and warnings.
    pub fn reporter_at(&self, path: &str) -> Self {
        let pointer = format!("{}{path}", self.pointer);
        let message_prefix = self.message_prefix.clone();
        Self { fields: None, pointer, message_prefix, read_keys: Vec::new(), state: self.state }
    }

    pub fn warn(&self, key: &str, message: impl Display) {
        self.record(&self.state.warnings, key, &message, None);
    }

    /// The value of `key` unless it is null. The key is not marked as read.
    pub fn peek(&self, key: &str) -> Option<&'a Value> {
        self.entry(key).map(|(_, value)| value).filter(|value| !value.is_null())
    }

    /// The value of `key` unless it is null. The key is marked as read, so the caller must act on the value.
    pub fn take(&mut self, key: &'static str) -> Option<&'a Value> {
        self.read_keys.push(key);
        self.peek(key)
    }

    /// Marks `key` as read, and returns whether it holds anything but a zero value.
    pub fn take_is_set(&mut self, key: &'static str) -> bool {
        self.take(key).is_some_and(|value| !is_zero(value))
    }

    /// Reads `key` and converts it with `cast`. If that fails, the error says that the value must be `wanted`.
    pub fn typed<T>(
        &mut self,
        key: &'static str,
        wanted: &str,
        cast: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Option<T> {
        let value = self.take(key)?;
        let result = cast(value);
        if result.is_none() {
            self.report_wrong_type(key, wanted, value);
        }
        result
    }

    fn report_wrong_type(&self, key: &str, wanted: &str, value: &Value) {
        self.error(key, format!("{} must be {wanted}, and is {}", hcl_name(key), describe_value(value)));
    }

    pub fn flag(&mut self, key: &'static str) -> Option<bool> {
        self.typed(key, "true or false", Value::as_bool)
    }

    /// Empty text counts as not set.
    pub fn text(&mut self, key: &'static str) -> Option<&'a str> {
        let cast = |value: &'a Value| value.as_str().filter(|text| !text.contains('\0'));
        self.typed(key, "text without a NUL character", cast).filter(|text| !text.is_empty())
    }

    /// Reports an error if `key` is absent or empty. `owner` names the enclosing block in the message.
    pub fn require(&self, key: &str, owner: &str) {
        if self.peek(key).is_none_or(|value| value == "") {
            self.error(key, format!("{owner} has no {}", hcl_name(key)));
        }
    }

    /// Like [`Self::text`], but reports an error and returns empty text if the key is not set.
    pub fn required_text(&mut self, key: &'static str, owner: &str) -> &'a str {
        self.require(key, owner);
        self.text(key).unwrap_or_default()
    }

    /// Reads one of the words in `choices`, and returns its meaning.
    pub fn choice<T: Copy>(&mut self, key: &'static str, choices: &[(&str, T)]) -> Option<T> {
        let position = self.choose(key, choices.len(), &|position| choices[position].0)?;
        Some(choices[position].1)
    }

    /// Reads one of `count` words, which `word_at` gives, and returns its position.
    fn choose<'w>(&mut self, key: &'static str, count: usize, word_at: &dyn Fn(usize) -> &'w str) -> Option<usize> {
        let word = self.text(key)?;
        let position = (0..count).find(|&position| word_at(position) == word);
        if position.is_none() {
            let words: Vec<_> = (0..count).map(word_at).collect();
            self.error_with_help(key, format!("unknown {} {}", hcl_name(key), quote(word)), suggest(word, &words));
        }
        position
    }

    pub fn number<T>(&mut self, key: &'static str, range: RangeInclusive<T>) -> Option<T>
    where
        T: TryFrom<i64> + Into<i128>,
    {
        let (min, max) = range.into_inner();
        self.integer(key, min.into(), max.into())?.try_into().ok()
    }

    fn integer(&mut self, key: &'static str, min: i128, max: i128) -> Option<i64> {
        let value = self.take(key)?;
        let number = value.as_i64().filter(|&number| (min..=max).contains(&i128::from(number)));
        if number.is_none() {
            self.report_wrong_type(key, &format!("a whole number from {min} to {max}"), value);
        }
        number
    }

    pub fn duration(&mut self, key: &'static str, longest: Duration) -> Option<Duration> {
        let wanted = "a duration that is not negative (in JSON, a whole number of nanoseconds)";
        let duration = Duration::from_nanos(self.typed(key, wanted, Value::as_u64)?);
        if duration > longest {
            self.error(key, format!("{} may be at most {}h", hcl_name(key), longest.as_secs() / 3600));
            return None;
        }
        Some(duration)
    }

    /// Reads a list of strings. A number or a boolean in it is converted to a string, as in HCL.
    pub fn texts(&mut self, key: &'static str) -> Vec<String> {
        let cast = |value: &Value| value.as_array()?.iter().map(text_or_empty).collect();
        self.typed(key, "a list of texts without NUL characters", cast).unwrap_or_default()
    }

    /// Reads a map whose keys and values must be valid in a task's environment.
    pub fn string_map(&mut self, key: &'static str) -> Labels {
        let mut labels = Labels::new();
        for (name, value) in self.typed(key, "a map", Value::as_object).into_iter().flatten() {
            let what = || format!("{} key {}", hcl_name(key), quote(name));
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

    /// Reads the object at `key`, which may be absent, and refuses the keys that `read` leaves unread.
    pub fn block<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Self) -> T) -> T {
        let value = self.take(key).unwrap_or(&Value::Null);
        self.enter(value, self.pointer_to(key), read)
    }

    /// Like [`Self::block`], but returns `None` if the object is absent.
    pub fn optional_block<T>(&mut self, key: &'static str, read: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let value = self.take(key)?;
        Some(self.enter(value, self.pointer_to(key), read))
    }

    /// Reads each object in the list at `key`. More than `max` are an error.
    pub fn blocks<T>(&mut self, key: &'static str, max: usize, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut results = Vec::new();
        self.for_each_block(key, max, &mut |block| results.push(read(block)));
        results
    }

    fn for_each_block(&mut self, key: &'static str, max: usize, read: &mut dyn FnMut(&mut Self)) {
        let Some(items) = self.typed(key, "a list", Value::as_array) else { return };
        if items.len() > max {
            self.error(key, format!("there are {} {} blocks, and the limit is {max}", items.len(), hcl_name(key)));
        }
        let pointer = self.pointer_to(key);
        for (index, item) in items.iter().take(max).enumerate() {
            self.enter(item, format!("{pointer}/{index}"), &mut *read);
        }
    }

    /// Reads each object in the map at `key`, with its name. More than `max` are an error.
    pub fn named_blocks<T>(
        &mut self,
        key: &'static str,
        max: usize,
        mut read: impl FnMut(&str, &mut Self) -> T,
    ) -> Vec<T> {
        let Some(items) = self.typed(key, "a map", Value::as_object) else { return Vec::new() };
        if items.len() > max {
            self.error(key, format!("there are {} {}, and the limit is {max}", items.len(), hcl_name(key)));
        }
        let pointer = self.pointer_to(key);
        let read_item =
            |(name, item): (&String, _)| self.enter(item, child_pointer(&pointer, name), |block| read(name, block));
        items.iter().take(max).map(read_item).collect()
    }

    fn refuse_unread(&self) {
        for (name, value) in self.fields.into_iter().flatten() {
            match self.read_keys.iter().find(|key| key.eq_ignore_ascii_case(name)) {
                Some(key) if value.is_null() || self.entry(key).is_some_and(|(read, _)| read == name) => {}
                Some(key) => self.error(name, format!("{key} is given twice, also as {}", quote(name))),
                // Clients send zero values for fields that orch does not know, so an unknown key with a zero value is
                // accepted. But it could also be a typo of a key that the user meant to set to 0 or false, so it gets a
                // warning if it resembles a known key.
                None if is_zero(value) => {
                    if let Some(intended) =
                        nearest(name, &self.read_keys).filter(|&intended| self.entry(intended).is_none())
                    {
                        self.warn(
                            name,
                            format!("the unknown key {} is ignored; {}", quote(name), did_you_mean(intended)),
                        );
                    }
                }
                None => {
                    let help = nearest(name, &self.read_keys).map_or_else(|| "remove it".to_owned(), did_you_mean);
                    self.error_with_help(name, format!("unknown key {}", quote(name)), help);
                }
            }
        }
    }
}

fn child_pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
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

/// In a list or a map, Go reads a null as an empty string.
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

fn describe_value(value: &Value) -> String {
    match value {
        Value::String(text) => quote(text),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        _ => value.to_string(),
    }
}

/// Prepares a user's text for a message: in quotes, truncated, and with control characters escaped.
pub fn quote(text: &str) -> String {
    let shown: String = text.chars().take(QUOTED_CHARS).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// The name that an HCL job file uses for the JSON field `key`. Messages use this name.
pub fn hcl_name(key: &str) -> String {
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
    if !irregular.is_empty() {
        return irregular.to_owned();
    }
    let mut snake_case = String::new();
    for character in key.chars() {
        if character.is_ascii_uppercase() && !snake_case.is_empty() {
            snake_case.push('_');
        }
        snake_case.push(character.to_ascii_lowercase());
    }
    snake_case
}

/// The name that `word` is most likely a typo of, if any is close enough.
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
