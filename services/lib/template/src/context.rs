//! What one rendering keeps: what it has read, and how much work it has left.
//!
//! The check at submit has a context too. It has no surroundings, so all that depends on them is [`Error::Unknowable`].

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use orch_model::job::pattern::{Pattern, PatternError};
use regex::Regex;
use ring::hmac;

use crate::allowance::Limits;
use crate::error::{Error, Result};
use crate::value::{ANY_MAP, Key, Map, Value};
use crate::{Allowance, Effort, Fact, MAX_NEEDS, Need, Surroundings};

/// How many compiled regular expressions are kept.
const KEPT_PATTERNS: usize = 16;
/// The most bytes in one. Past the first, as with `\pL{1,64}`, it counts for as much work as the second.
const SMALL_PATTERN_BYTES: usize = 1 << 20;
const MAX_PATTERN_BYTES: usize = 16 << 20;
/// What compiling one counts for. Its time is measured.
const PATTERN_WORK: usize = 8 << 10;
/// What one step, or one value beside its text, counts for.
pub const STEP: usize = 64;
/// What a map takes, however little is in it.
pub const MAP: usize = 10 * STEP;
/// How deep lists and maps can nest.
pub const MAX_DEPTH: usize = 64;

pub struct Context {
    around: Option<Surroundings>,
    pub needs: BTreeSet<Need>,
    pub missing: BTreeSet<Need>,
    scratch: Rc<Map>,
    /// The maps that have been added to, by their address. Only these can be part of a cycle.
    changed: BTreeMap<usize, Rc<Map>>,
    patterns: BTreeMap<String, Rc<Pattern>>,
    /// How often random bytes have been drawn.
    draws: u64,
    allowance: Allowance,
    limits: Limits,
    work_left: usize,
    /// Whether it has run into one of the limits.
    pub is_exhausted: bool,
}

impl Context {
    pub fn for_rendering(around: Surroundings, allowance: Allowance) -> Self {
        let work = allowance.effort.limits().work;
        Self::new(Some(around), allowance, work)
    }

    /// A check has work in proportion to its template, so that a job's size bounds what its templates cost at submit.
    pub fn for_checking(source_bytes: usize) -> Self {
        Self::new(None, Allowance::untimed(Effort::Light), STEP * (STEP + source_bytes))
    }

    fn new(around: Option<Surroundings>, allowance: Allowance, work_left: usize) -> Self {
        Self {
            around,
            needs: BTreeSet::new(),
            missing: BTreeSet::new(),
            scratch: Rc::new(Map::new::<Key>(ANY_MAP, Value::Nil, [])),
            changed: BTreeMap::new(),
            patterns: BTreeMap::new(),
            draws: 0,
            limits: allowance.effort.limits(),
            allowance,
            work_left,
            is_exhausted: false,
        }
    }

    pub fn around(&self) -> Result<&Surroundings> {
        self.around.as_ref().ok_or(Error::Unknowable)
    }

    pub fn is_checking(&self) -> bool {
        self.around.is_none()
    }

    pub fn env(&self, name: &str) -> Result<Option<&str>> {
        Ok(self.around()?.env.get(name).map(String::as_str))
    }

    pub fn scratch(&self) -> Result<Rc<Map>> {
        self.around().map(|_| Rc::clone(&self.scratch))
    }

    fn exhaust(&mut self, message: impl ToString) -> Error {
        self.is_exhausted = true;
        Error::Limit(message.to_string())
    }

    /// Pays for `count` things of `size` units each, before they are made.
    pub fn spend(&mut self, count: usize, size: usize) -> Result<()> {
        let left = self.work_left.checked_sub(count.saturating_mul(size));
        self.work_left = left.ok_or_else(|| self.exhaust("the template takes more work or memory than is allowed"))?;
        Ok(())
    }

    /// Fails once the time is up, or the rendering is no longer wanted.
    pub fn check_time(&mut self) -> Result<()> {
        if (self.allowance.is_cancelled)() {
            return Err(Error::Limit("the rendering was called off".into()));
        }
        let time = self.limits.time;
        if (self.allowance.thread_time)() > time {
            return Err(self.exhaust(format!("the template takes more than {time:?} of CPU time; give it less to do")));
        }
        Ok(())
    }

    /// Pays for a look at all of `value`, and tells what that cost. A part that is shared counts each time.
    ///
    /// Whatever walks through a value weighs it first, since that also bounds its depth.
    pub fn weigh(&mut self, value: &Value) -> Result<usize> {
        let before = self.work_left;
        self.weigh_at(value, 0)?;
        Ok(before - self.work_left)
    }

    fn weigh_at(&mut self, value: &Value, depth: usize) -> Result<()> {
        check_depth(depth)?;
        self.spend(1, STEP)?;
        match value {
            Value::Text(text) => self.spend(1, text.len()),
            Value::Time(time) => self.spend(1, time.zone.name.len()),
            Value::List(list) => list.items.iter().try_for_each(|item| self.weigh_at(item, depth + 1)),
            Value::Map(map) => map.entries().iter().try_for_each(|(key, item)| {
                self.spend(1, if let Key::Text(text) = key { text.len() } else { 0 })?;
                self.weigh_at(item, depth + 1)
            }),
            Value::Record(record) => {
                self.spend(1, record.shown.as_ref().map_or(0, |shown| shown.len()))?;
                record.fields.iter().try_for_each(|(_, field)| self.weigh_at(field, depth + 1))
            }
            _ => Ok(()),
        }
    }

    pub fn insert(&mut self, map: &Rc<Map>, key: impl Into<Key>, value: Value) -> Result<()> {
        self.spend(1, if map.entries().is_empty() { MAP } else { 2 * STEP })?;
        self.changed.entry(Rc::as_ptr(map).addr()).or_insert_with(|| Rc::clone(map));
        let replaced = map.entries.borrow_mut().insert(key.into(), value);
        drop(replaced);
        Ok(())
    }

    /// A check finds only whether the expression is valid, since nothing could bound the time of compiling many.
    pub fn pattern(&mut self, source: &str) -> Result<Rc<Pattern>> {
        let error = |error| match error {
            PatternError::Invalid(reason) => Error::Value(format!("the regular expression is invalid: {reason}")),
            large => Error::Limit(large.to_string()),
        };
        if self.is_checking() {
            // Ignoring the case of a class, or naming one of Unicode's, is the costly part.
            self.spend(source.matches(['[', 'p', 'P']).count(), 2 * STEP)?;
            self.spend(source.len(), STEP / 2)?;
            return Err(Pattern::check(source).map_or_else(error, |()| Error::Unknowable));
        }
        if let Some(known) = self.patterns.get(source) {
            return Ok(Rc::clone(known));
        }
        self.spend(1, PATTERN_WORK.max(source.len().saturating_mul(16 * STEP)))?;
        let mut compiled = Pattern::stored(source, SMALL_PATTERN_BYTES);
        if matches!(compiled, Err(PatternError::TooLarge)) {
            self.spend(1, MAX_PATTERN_BYTES)?;
            compiled = Pattern::stored(source, MAX_PATTERN_BYTES);
        }
        let pattern = Rc::new(compiled.map_err(error)?);
        if self.patterns.len() == KEPT_PATTERNS {
            self.patterns.pop_last();
        }
        self.patterns.insert(source.into(), Rc::clone(&pattern));
        Ok(pattern)
    }

    pub fn for_search<'a>(&mut self, pattern: &'a Pattern, text: &str) -> Result<&'a Regex> {
        pattern.for_search(text, self.limits.search_steps).map_err(|error| self.exhaust(error))
    }

    /// `None` while it is not known. The rendering goes on without it, to find what else it needs.
    pub fn read(&mut self, need: &Need) -> Result<Option<Arc<Fact>>> {
        if self.is_checking() {
            self.needs.insert(need.clone());
        }
        let fact = self.around()?.facts.get(need).cloned();
        if self.needs.len() == MAX_NEEDS && !self.needs.contains(need) {
            return Err(Error::Limit(format!("a template may read at most {MAX_NEEDS} different things")));
        }
        self.needs.insert(need.clone());
        match fact.as_deref() {
            Some(Fact::Refused(reason)) => return Err(format!("cannot read {need}: {reason}").into()),
            Some(_) => {}
            None => drop(self.missing.insert(need.clone())),
        }
        Ok(fact)
    }

    /// Bytes that nobody can guess, and that are the same in each rendering for as long as `subject` is.
    ///
    /// So a salt or an IV never makes a file change, and is never used for two different secrets.
    pub fn random(&mut self, subject: &[u8]) -> Result<[u8; 32]> {
        let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &self.around()?.seed));
        self.draws += 1;
        mac.update(&self.draws.to_be_bytes());
        mac.update(subject);
        let tag = mac.sign();
        Ok(std::array::from_fn(|at| tag.as_ref()[at]))
    }

    pub fn random_below(&mut self, bound: u64) -> Result<u64> {
        let drawn = self.random(&[])?[..16].iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
        Ok((drawn % u128::from(bound.max(1))) as u64)
    }
}

/// Emptying the changed maps frees each cycle, and keeps a long chain of maps from being dropped by recursion.
impl Drop for Context {
    fn drop(&mut self) {
        self.changed.values().for_each(|map| drop(map.entries.take()));
    }
}

pub fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH { Err(Error::Limit(format!("a value is nested more than {MAX_DEPTH} deep"))) } else { Ok(()) }
}
