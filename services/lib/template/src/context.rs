//! The state of one rendering: the inputs that it has read, and how much work it has left.
//!
//! The check that runs when a job is submitted has a context too, but one without a [`RenderEnvironment`]. Whatever
//! needs the environment then fails with [`Error::UnknownAtSubmit`].

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use orch_model::job::pattern::{Pattern, PatternError};
use regex::Regex;
use ring::hmac;

use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::value::{ANY_MAP, Key, Map, Value};
use crate::{Effort, InputValue, MAX_INPUTS, RenderEnvironment, RenderLimits, TemplateInput};

/// How many compiled regular expressions are cached.
const MAX_CACHED_PATTERNS: usize = 16;
/// A regular expression is first compiled with the small limit on its size. If it does not fit, as `\pL{1,64}` does
/// not, `MAX_PATTERN_BYTES` of work are charged, and it is compiled again with that as the limit.
const SMALL_PATTERN_BYTES: usize = 1 << 20;
const MAX_PATTERN_BYTES: usize = 16 << 20;
/// The least work that is charged for compiling a regular expression.
const PATTERN_WORK: usize = 8 << 10;
/// The work of one step of evaluation, or of one value apart from its text. A unit of work is about one byte that is
/// produced or examined.
pub const STEP_COST: usize = 64;
/// The work of one map, however little is in it.
pub const MAP_COST: usize = 10 * STEP_COST;
/// How deep lists and maps can nest.
pub const MAX_DEPTH: usize = 64;

pub struct Context {
    /// `None` during the submit-time check.
    environment: Option<RenderEnvironment>,
    /// Every input that has been read or asked for.
    pub inputs: BTreeSet<TemplateInput>,
    /// The inputs that the rendering has to wait for.
    pub missing: BTreeSet<TemplateInput>,
    /// The map behind consul-template's `scratch` function.
    scratch: Rc<Map>,
    /// The maps that have been inserted into, by address. Only these can be part of a reference cycle.
    mutated_maps: BTreeMap<usize, Rc<Map>>,
    patterns: BTreeMap<String, Rc<Pattern>>,
    /// How many times random bytes have been drawn.
    draws: u64,
    render_limits: RenderLimits,
    /// The numeric limits for `render_limits.effort`.
    limits: Limits,
    work_left: usize,
    /// Whether the rendering has exceeded one of its limits.
    pub is_exhausted: bool,
}

impl Context {
    pub fn for_rendering(environment: RenderEnvironment, render_limits: RenderLimits) -> Self {
        let work = render_limits.effort.limits().work;
        Self::new(Some(environment), render_limits, work)
    }

    /// The work that a check may do is proportional to the template's size, so a job's size limits what its templates
    /// cost at submit time.
    pub fn for_checking(source_bytes: usize) -> Self {
        Self::new(None, RenderLimits::untimed(Effort::Light), STEP_COST * (STEP_COST + source_bytes))
    }

    fn new(environment: Option<RenderEnvironment>, render_limits: RenderLimits, work_left: usize) -> Self {
        Self {
            environment,
            inputs: BTreeSet::new(),
            missing: BTreeSet::new(),
            scratch: Rc::new(Map::new::<Key>(ANY_MAP, Value::Nil, [])),
            mutated_maps: BTreeMap::new(),
            patterns: BTreeMap::new(),
            draws: 0,
            limits: render_limits.effort.limits(),
            render_limits,
            work_left,
            is_exhausted: false,
        }
    }

    pub fn environment(&self) -> Result<&RenderEnvironment> {
        self.environment.as_ref().ok_or(Error::UnknownAtSubmit)
    }

    pub fn is_checking(&self) -> bool {
        self.environment.is_none()
    }

    pub fn env(&self, name: &str) -> Result<Option<&str>> {
        Ok(self.environment()?.env.get(name).map(String::as_str))
    }

    pub fn scratch(&self) -> Result<Rc<Map>> {
        self.environment().map(|_| Rc::clone(&self.scratch))
    }

    fn exhaust(&mut self, message: impl ToString) -> Error {
        self.is_exhausted = true;
        Error::Limit(message.to_string())
    }

    /// Charges for `count` things of `size` units each. Call it before producing them.
    pub fn charge_work(&mut self, count: usize, size: usize) -> Result<()> {
        let left = self.work_left.checked_sub(count.saturating_mul(size));
        self.work_left = left.ok_or_else(|| self.exhaust("the template takes more work or memory than is allowed"))?;
        Ok(())
    }

    /// Fails once the time limit is exceeded, or the rendering is cancelled.
    pub fn check_time(&mut self) -> Result<()> {
        if (self.render_limits.is_cancelled)() {
            return Err(Error::Limit("the rendering was cancelled".into()));
        }
        let time = self.limits.time;
        if (self.render_limits.thread_time)() > time {
            return Err(self.exhaust(format!("the template takes more than {time:?} of CPU time; give it less to do")));
        }
        Ok(())
    }

    /// Charges for traversing all of `value`, and returns the cost. A shared part is charged each time that it occurs.
    ///
    /// Call this before any recursion over a value, because it also limits the depth and so detects cycles.
    pub fn charge_for_value(&mut self, value: &Value) -> Result<usize> {
        let before = self.work_left;
        self.charge_at_depth(value, 0)?;
        Ok(before - self.work_left)
    }

    fn charge_at_depth(&mut self, value: &Value, depth: usize) -> Result<()> {
        check_depth(depth)?;
        self.charge_work(1, STEP_COST)?;
        match value {
            Value::Text(text) => self.charge_work(1, text.len()),
            Value::Time(time) => self.charge_work(1, time.zone.name.len()),
            Value::List(list) => list.items.iter().try_for_each(|item| self.charge_at_depth(item, depth + 1)),
            Value::Map(map) => map.entries().iter().try_for_each(|(key, item)| {
                self.charge_work(1, if let Key::Text(text) = key { text.len() } else { 0 })?;
                self.charge_at_depth(item, depth + 1)
            }),
            Value::Record(record) => {
                self.charge_work(1, record.display.as_ref().map_or(0, |display| display.len()))?;
                record.fields.iter().try_for_each(|(_, field)| self.charge_at_depth(field, depth + 1))
            }
            _ => Ok(()),
        }
    }

    /// Inserts into a map, and remembers the map so that any cycle can be broken when the context is dropped.
    pub fn insert(&mut self, map: &Rc<Map>, key: impl Into<Key>, value: Value) -> Result<()> {
        self.charge_work(1, if map.entries().is_empty() { MAP_COST } else { 2 * STEP_COST })?;
        self.mutated_maps.entry(Rc::as_ptr(map).addr()).or_insert_with(|| Rc::clone(map));
        // The old value is dropped only after the borrow has ended.
        let replaced = map.entries.borrow_mut().insert(key.into(), value);
        drop(replaced);
        Ok(())
    }

    /// Compiles a regular expression, or takes it from the cache. The submit-time check only validates the syntax,
    /// because compiling many expressions is slow and that check has no time limit.
    pub fn pattern(&mut self, source: &str) -> Result<Rc<Pattern>> {
        let error = |error| match error {
            PatternError::Invalid(reason) => Error::Value(format!("the regular expression is invalid: {reason}")),
            large => Error::Limit(large.to_string()),
        };
        if self.is_checking() {
            // Case-insensitive classes and Unicode classes are the costly parts.
            self.charge_work(source.matches(['[', 'p', 'P']).count(), 2 * STEP_COST)?;
            self.charge_work(source.len(), STEP_COST / 2)?;
            return Err(Pattern::check(source).map_or_else(error, |()| Error::UnknownAtSubmit));
        }
        if let Some(known) = self.patterns.get(source) {
            return Ok(Rc::clone(known));
        }
        self.charge_work(1, PATTERN_WORK.max(source.len().saturating_mul(16 * STEP_COST)))?;
        let mut compiled = Pattern::stored(source, SMALL_PATTERN_BYTES);
        if matches!(compiled, Err(PatternError::TooLarge)) {
            self.charge_work(1, MAX_PATTERN_BYTES)?;
            compiled = Pattern::stored(source, MAX_PATTERN_BYTES);
        }
        let pattern = Rc::new(compiled.map_err(error)?);
        if self.patterns.len() == MAX_CACHED_PATTERNS {
            self.patterns.pop_last();
        }
        self.patterns.insert(source.into(), Rc::clone(&pattern));
        Ok(pattern)
    }

    /// Returns the regex to search `text` with. Fails if the search could exceed the limit on steps.
    pub fn for_search<'a>(&mut self, pattern: &'a Pattern, text: &str) -> Result<&'a Regex> {
        pattern.for_search(text, self.limits.search_steps).map_err(|error| self.exhaust(error))
    }

    /// Reads an input, and records that the template depends on it. Returns `None` if the input has not been fetched
    /// yet. The rendering continues without it, to discover the other inputs that it needs.
    pub fn read(&mut self, input: &TemplateInput) -> Result<Option<Arc<InputValue>>> {
        if self.is_checking() {
            self.inputs.insert(input.clone());
        }
        let value = self.environment()?.input_values.get(input).cloned();
        if self.inputs.len() == MAX_INPUTS && !self.inputs.contains(input) {
            return Err(Error::Limit(format!("a template may read at most {MAX_INPUTS} different things")));
        }
        self.inputs.insert(input.clone());
        match value.as_deref() {
            Some(InputValue::Refused(reason)) => return Err(format!("cannot read {input}: {reason}").into()),
            Some(_) => {}
            None => drop(self.missing.insert(input.clone())),
        }
        Ok(value)
    }

    /// Unpredictable bytes, derived from the seed, `message` and the number of earlier calls in this rendering.
    ///
    /// Rendering again therefore gives the same salt or IV, and the output does not change. A caller passes the secret
    /// as `message`, so two different secrets never get the same one.
    pub fn random(&mut self, message: &[u8]) -> Result<[u8; 32]> {
        let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &self.environment()?.seed));
        self.draws += 1;
        mac.update(&self.draws.to_be_bytes());
        mac.update(message);
        let tag = mac.sign();
        Ok(std::array::from_fn(|index| tag.as_ref()[index]))
    }

    pub fn random_below(&mut self, bound: u64) -> Result<u64> {
        let drawn = self.random(&[])?[..16].iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
        Ok((drawn % u128::from(bound.max(1))) as u64)
    }
}

/// Empties the maps that were inserted into. That breaks every reference cycle, and keeps a long chain of maps from
/// overflowing the stack when it is dropped.
impl Drop for Context {
    fn drop(&mut self) {
        for map in self.mutated_maps.values() {
            drop(map.entries.take());
        }
    }
}

pub fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH { Err(Error::Limit(format!("a value is nested more than {MAX_DEPTH} deep"))) } else { Ok(()) }
}
