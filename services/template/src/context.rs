//! What one rendering keeps: what it has read, where it is, and how much work it has left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gotmpl::Value;
use orch_events::job::pattern::Pattern;
use regex::Regex;

use crate::allowance::Limits;
use crate::{Allowance, Fact, MAX_NEEDS, Need, Surroundings};

/// How many compiled regular expressions are kept, and the most bytes in one.
const KEPT_PATTERNS: usize = 16;
const MAX_PATTERN_BYTES: usize = 1 << 20;
/// What compiling one counts for. Its time is measured.
const PATTERN_WORK: usize = 8 << 10;
/// What one step, or one value beside its text, counts for.
pub const STEP: usize = 64;
/// What a map takes, however little is in it.
pub const MAP: usize = 10 * STEP;
/// How deep lists and maps can nest.
pub const MAX_DEPTH: usize = 64;

pub type Map = BTreeMap<Arc<str>, Value>;

/// What a map stands for, where Go has a type of its own.
#[derive(Clone)]
pub enum Shape {
    /// A struct, whose fields are all that it has. Some are printed as a text.
    Record { shown_as: Option<Arc<str>> },
    /// A variable's items.
    Items { metadata: Value },
}

pub struct Context {
    pub around: Surroundings,
    pub needs: BTreeSet<Need>,
    pub missing: BTreeSet<Need>,
    pub line: usize,
    pub scratch: Map,
    /// The maps of `scratch.MapSet`, which would be copied for each entry if they were values.
    pub scratch_maps: BTreeMap<Arc<str>, Map>,
    /// By the map's address. The map is kept, so that no other gets that address.
    shapes: BTreeMap<usize, (Arc<Map>, Shape)>,
    patterns: BTreeMap<String, Arc<Pattern>>,
    allowance: Allowance,
    limits: Limits,
    work_left: usize,
    /// Whether it has run into one of the limits.
    pub is_exhausted: bool,
}

impl Context {
    pub fn new(around: Surroundings, allowance: Allowance) -> Self {
        let limits = allowance.effort.limits();
        Self {
            around,
            needs: BTreeSet::new(),
            missing: BTreeSet::new(),
            line: 1,
            scratch: Map::new(),
            scratch_maps: BTreeMap::new(),
            shapes: BTreeMap::new(),
            patterns: BTreeMap::new(),
            work_left: limits.work,
            allowance,
            limits,
            is_exhausted: false,
        }
    }

    /// Pays for `count` things of `size` units each, before they are made.
    pub fn spend(&mut self, count: usize, size: usize) -> Result<(), String> {
        let left = self.work_left.checked_sub(count.saturating_mul(size));
        self.work_left = left.unwrap_or(0);
        self.is_exhausted |= left.is_none();
        left.map(drop).ok_or_else(|| "the template takes more work or memory than is allowed".into())
    }

    /// Fails once the time is up, or the rendering is no longer wanted.
    pub fn check_time(&mut self) -> Result<(), String> {
        if (self.allowance.is_cancelled)() {
            return Err("the rendering was called off".into());
        }
        let time = self.limits.time;
        if (self.allowance.thread_time)() > time {
            self.is_exhausted = true;
            return Err(format!("the template takes more than {time:?} of CPU time; give it less to do"));
        }
        Ok(())
    }

    pub fn pattern(&mut self, source: &str) -> Result<Arc<Pattern>, String> {
        if let Some(known) = self.patterns.get(source) {
            return Ok(Arc::clone(known));
        }
        self.spend(1, PATTERN_WORK.max(source.len().saturating_mul(16 * STEP)))?;
        let pattern = Pattern::new(source, MAX_PATTERN_BYTES);
        let pattern = Arc::new(pattern.map_err(|_| "the regular expression is invalid, or too large")?);
        if self.patterns.len() == KEPT_PATTERNS {
            self.patterns.pop_last();
        }
        self.patterns.insert(source.into(), Arc::clone(&pattern));
        Ok(pattern)
    }

    pub fn for_search<'a>(&mut self, pattern: &'a Pattern, text: &str) -> Result<&'a Regex, String> {
        let regex = pattern.for_search(text, self.limits.search_steps);
        self.is_exhausted |= regex.is_err();
        regex.map_err(|error| error.to_string())
    }

    /// Pays for a look at all of `value`, and tells what that cost. A part that is shared counts each time.
    pub fn weigh(&mut self, value: &Value) -> Result<usize, String> {
        let before = self.work_left;
        self.weigh_at(value, 0)?;
        Ok(before - self.work_left)
    }

    fn weigh_at(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.spend(1, STEP + value.as_str().map_or(0, str::len))?;
        match value {
            Value::List(items) => items.iter().try_for_each(|item| self.weigh_at(item, depth + 1)),
            Value::Map(map) => map.iter().try_for_each(|(key, item)| {
                self.spend(1, key.len())?;
                self.weigh_at(item, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    /// `None` while it is not known. The rendering goes on without it, to find what else it needs.
    pub fn read(&mut self, need: &Need) -> Result<Option<Arc<Fact>>, String> {
        if self.needs.len() == MAX_NEEDS && !self.needs.contains(need) {
            return Err(format!("a template may read at most {MAX_NEEDS} different things"));
        }
        self.needs.insert(need.clone());
        let fact = self.around.facts.get(need).cloned();
        match fact.as_deref() {
            Some(Fact::Refused(reason)) => return Err(format!("cannot read {need}: {reason}")),
            Some(_) => {}
            None => drop(self.missing.insert(need.clone())),
        }
        Ok(fact)
    }

    pub fn shaped(&mut self, map: Map, shape: Shape) -> Value {
        let map = Arc::new(map);
        self.shapes.insert(Arc::as_ptr(&map).addr(), (Arc::clone(&map), shape));
        Value::Map(map)
    }

    pub fn record<const N: usize>(&mut self, shown_as: Option<&str>, fields: [(&str, Value); N]) -> Value {
        let map = fields.into_iter().map(|(name, value)| (name.into(), value)).collect();
        self.shaped(map, Shape::Record { shown_as: shown_as.map(Arc::from) })
    }

    pub fn shape(&self, map: &Arc<Map>) -> Option<&Shape> {
        self.shapes.get(&Arc::as_ptr(map).addr()).map(|(_, shape)| shape)
    }
}

pub fn too_deep() -> String {
    format!("a value is nested more than {MAX_DEPTH} deep")
}
