//! What one rendering keeps: what it has read, where it is, and how much work it has left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gotmpl::Value;

use crate::{Fact, MAX_NEEDS, Need, Surroundings};

/// One unit of work is one byte that is made or looked at, so this bounds memory as well as time.
const WORK: usize = 128 << 20;
/// What one step, or one value beside its text, counts for.
pub const STEP: usize = 64;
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
    work_left: usize,
}

impl Context {
    pub fn new(around: Surroundings) -> Self {
        Self {
            around,
            needs: BTreeSet::new(),
            missing: BTreeSet::new(),
            line: 1,
            scratch: Map::new(),
            scratch_maps: BTreeMap::new(),
            shapes: BTreeMap::new(),
            work_left: WORK,
        }
    }

    /// Pays for `count` things of `size` units each, before they are made.
    pub fn spend(&mut self, count: usize, size: usize) -> Result<(), String> {
        let left = self.work_left.checked_sub(count.saturating_mul(size));
        self.work_left = left.unwrap_or(0);
        left.map(drop).ok_or_else(|| "the template takes more work or memory than is allowed".into())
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
