//! One line of a script: `VERB [WORD...] [KEY=VALUE...]`.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};

#[derive(Debug, Clone, Default)]
pub struct Line {
    pub verb: String,
    words: Vec<String>,
    pub options: BTreeMap<String, String>,
}

impl Line {
    pub fn parse(text: &str) -> Self {
        let mut parts = text.split_whitespace();
        let mut line = Self { verb: parts.next().unwrap_or_default().to_owned(), ..Self::default() };
        for part in parts {
            match part.split_once('=') {
                Some((key, value)) => drop(line.options.insert(key.to_owned(), value.to_owned())),
                None => line.words.push(part.to_owned()),
            }
        }
        line
    }

    /// The first word after the verb, which names the job or host that the line is about.
    pub fn target(&self) -> Result<&str> {
        self.words.first().map(String::as_str).with_context(|| format!("{} needs a word after it", self.verb))
    }

    /// Whether the target is `name`, or a prefix of `name` followed by `*`.
    pub fn is_about(&self, name: &str) -> bool {
        self.words
            .first()
            .is_some_and(|word| word.strip_suffix('*').map_or(word == name, |prefix| name.starts_with(prefix)))
    }

    /// Whether `flag` is among the words after the target.
    pub fn has(&self, flag: &str) -> bool {
        self.words.iter().skip(1).any(|word| word == flag)
    }

    /// The value of the option `key`, unparsed.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    /// The parsed value of the option `key`, or `None` if it is left out.
    pub fn find<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.text(key).map(|text| text.parse().ok().with_context(|| format!("{key} cannot be {text}"))).transpose()
    }

    /// The parsed value of the option `key`, or `default`.
    pub fn get<T: FromStr>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.find(key)?.unwrap_or(default))
    }

    /// The option `key` as a duration, or `default`.
    pub fn time(&self, key: &str, default: &str) -> Result<Duration> {
        Ok(humantime::parse_duration(self.text(key).unwrap_or(default))?)
    }

    /// A duration, or `None` if the option is left out or zero.
    pub fn nonzero_time(&self, key: &str) -> Result<Option<Duration>> {
        Ok(Some(self.time(key, "0s")?).filter(|time| !time.is_zero()))
    }
}
