//! What changed between two versions of a job, in Nomad's shape.
//!
//! It compares the two as JSON, so a field that is added to the model shows here with no more work.

use std::collections::{BTreeMap, BTreeSet};

use orch_jobspec::json::from_model;
use orch_model::job::JobVersion;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::blanks::null_if_empty;

/// Objects whose keys are the user's. They show as fields of their owner, such as `Meta[key]`.
const MAPS: [&str; 2] = ["Meta", "Env"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Change {
    None,
    Added,
    Deleted,
    Edited,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Field {
    #[serde(rename = "Type")]
    pub change: Change,
    pub name: String,
    old: String,
    new: String,
    #[serde(serialize_with = "null_if_empty")]
    pub annotations: Vec<&'static str>,
}

/// A job, a group, a task, or any block in one.
#[derive(Debug)]
pub struct Diff {
    level: Level,
    pub change: Change,
    pub name: String,
    pub fields: Vec<Field>,
    objects: Vec<Self>,
    pub task_groups: Vec<Self>,
    pub tasks: Vec<Self>,
    pub updates: BTreeMap<&'static str, u32>,
    pub annotations: Vec<&'static str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Level {
    Job,
    Group,
    Task,
    Block,
}

/// Each level has its own keys, and what is empty is null.
impl Serialize for Diff {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn filled<T>(items: &[T]) -> Option<&[T]> {
            (!items.is_empty()).then_some(items)
        }
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("Type", &self.change)?;
        object.serialize_entry("Name", &self.name)?;
        object.serialize_entry("Fields", &filled(&self.fields))?;
        object.serialize_entry("Objects", &filled(&self.objects))?;
        match self.level {
            Level::Job => {
                object.serialize_entry("ID", &self.name)?;
                object.serialize_entry("TaskGroups", &filled(&self.task_groups))?;
            }
            Level::Group => {
                object.serialize_entry("Tasks", &filled(&self.tasks))?;
                object.serialize_entry("Updates", &Some(&self.updates).filter(|updates| !updates.is_empty()))?;
            }
            Level::Task => object.serialize_entry("Annotations", &filled(&self.annotations))?,
            Level::Block => {}
        }
        object.end()
    }
}

/// A version of a job, and whether it is stopped.
pub type Side<'a> = (&'a JobVersion, bool);

impl Diff {
    pub fn of_jobs(old: Option<Side<'_>>, new: Side<'_>) -> Self {
        let json = |(definition, stop): Side<'_>| {
            let mut job = from_model(definition);
            (job["Stop"], job["Version"], job["ID"]) = (stop.into(), Value::Null, Value::Null);
            job
        };
        Self::of_owner(Level::Job, new.0.job.id(), old.map(json).as_ref(), Some(&json(new)))
    }

    /// A job, a group or a task. It shows only the fields that changed, but all of its groups or tasks.
    fn of_owner(level: Level, name: &str, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut diff = Self { level, ..Self::of_block(name, old, new) };
        diff.fields.retain(|field| field.change != Change::None && field.name != "Name" || is_renamed(field));
        diff
    }

    fn of_block(name: &str, old: Option<&Value>, new: Option<&Value>) -> Self {
        let (old_parts, new_parts) = (Parts::of(old), Parts::of(new));
        let field = |(name, old, new): (&String, Option<&String>, Option<&String>)| Field {
            change: change(old, new),
            name: name.clone(),
            old: old.cloned().unwrap_or_default(),
            new: new.cloned().unwrap_or_default(),
            annotations: Vec::new(),
        };
        let (level, name, objects, task_groups, tasks) = (Level::Block, name.to_owned(), vec![], vec![], vec![]);
        let fields = zip(&old_parts.fields, &new_parts.fields).map(field).collect();
        let (change, updates, annotations) = (change(old, new), BTreeMap::new(), Vec::new());
        let mut diff = Self { level, change, name, fields, objects, task_groups, tasks, updates, annotations };

        for (&key, old, new) in zip(&old_parts.blocks, &new_parts.blocks) {
            for (old, new) in pair(old.map_or(&[], Vec::as_slice), new.map_or(&[], Vec::as_slice)) {
                let owner = |level| Self::of_owner(level, old.or(new).and_then(label).unwrap_or_default(), old, new);
                match key {
                    "TaskGroups" => diff.task_groups.push(owner(Level::Group)),
                    "Tasks" => diff.tasks.push(owner(Level::Task)),
                    _ if old == new => {}
                    _ => diff.objects.push(Self::of_block(&singular(key), old, new)),
                }
            }
        }
        diff
    }
}

fn is_renamed(field: &Field) -> bool {
    field.name == "Name" && field.change == Change::Edited
}

/// An object, taken apart into what shows as fields and what shows as objects.
#[derive(Default)]
struct Parts<'a> {
    fields: BTreeMap<String, String>,
    blocks: BTreeMap<&'a str, Vec<&'a Value>>,
}

impl<'a> Parts<'a> {
    fn of(object: Option<&'a Value>) -> Self {
        let mut parts = Self::default();
        for (key, value) in object.and_then(Value::as_object).into_iter().flat_map(Map::iter) {
            match value {
                Value::Object(map) if MAPS.contains(&key.as_str()) => {
                    parts.fields.extend(map.iter().map(|(name, value)| (format!("{key}[{name}]"), text(value))));
                }
                Value::Object(_) => drop(parts.blocks.insert(key, vec![value])),
                Value::Array(items) if items.iter().all(Value::is_object) => {
                    parts.blocks.insert(key, items.iter().collect());
                }
                Value::Array(items) => {
                    parts.fields.extend(items.iter().enumerate().map(|(n, item)| (format!("{key}[{n}]"), text(item))));
                }
                _ if value.is_null() || value == "" => {}
                _ => drop(parts.fields.insert(key.clone(), text(value))),
            }
        }
        parts
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn change<T: PartialEq>(old: Option<T>, new: Option<T>) -> Change {
    match (old, new) {
        (old, new) if old == new => Change::None,
        (None, _) => Change::Added,
        (_, None) => Change::Deleted,
        _ => Change::Edited,
    }
}

fn zip<'a, K: Ord, V>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys: BTreeSet<&K> = old.keys().chain(new.keys()).collect();
    keys.into_iter().map(|key| (key, old.get(key), new.get(key)))
}

fn label(block: &Value) -> Option<&str> {
    ["Name", "Label"].into_iter().find_map(|key| block[key].as_str())
}

/// Matches the blocks of a list by their labels. One without a label matches its equal, or else the next that is left.
fn pair<'a>(old: &[&'a Value], new: &[&'a Value]) -> Vec<(Option<&'a Value>, Option<&'a Value>)> {
    let mut left = old.to_vec();
    let mut take = |matches: &dyn Fn(&Value) -> bool| left.iter().position(|it| matches(it)).map(|n| left.remove(n));
    let mut pairs: Vec<_> = new.iter().map(|&new| (take(&|old| old == new), Some(new))).collect();
    for (old, new) in pairs.iter_mut().filter(|(old, _)| old.is_none()) {
        *old = take(&|old| label(old) == new.and_then(label));
    }
    pairs.extend(left.into_iter().map(|old| (Some(old), None)));
    pairs
}

/// A list is named for what it holds. A driver's keys are in lower case, and stay as the user wrote them.
fn singular(key: &str) -> String {
    match key.strip_suffix("ies") {
        _ if key == "Resources" || !key.starts_with(char::is_uppercase) => key.to_owned(),
        Some(stem) => format!("{stem}y"),
        None => key.strip_suffix('s').unwrap_or(key).to_owned(),
    }
}
