//! What changed between two versions of a job, in Nomad's shape.
//!
//! It compares the two as JSON, so a field that is added to the model shows here with no more work.

use std::collections::{BTreeMap, BTreeSet};

use orch_events::job::JobVersion;
use orch_jobspec::json::from_model;
use serde::Serialize;
use serde_json::{Map, Value};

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
    pub annotations: Vec<&'static str>,
}

/// A job, a group, a task, or any block in one.
#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Diff {
    #[serde(rename = "Type")]
    pub change: Change,
    #[serde(rename = "ID", skip_serializing_if = "String::is_empty")]
    id: String,
    pub name: String,
    pub fields: Vec<Field>,
    objects: Vec<Self>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub task_groups: Vec<Self>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<Self>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub updates: BTreeMap<&'static str, u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<&'static str>,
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
        let id = new.0.job.id();
        Self { id: id.to_owned(), ..Self::of_owner(id, old.map(json).as_ref(), Some(&json(new))) }
    }

    /// A job, a group or a task. It shows only the fields that changed, but all of its groups or tasks.
    fn of_owner(name: &str, old: Option<&Value>, new: Option<&Value>) -> Self {
        let mut diff = Self::of_block(name, old, new);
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
        let (id, name, objects, task_groups, tasks) = (String::new(), name.to_owned(), vec![], vec![], vec![]);
        let fields = zip(&old_parts.fields, &new_parts.fields).map(field).collect();
        let (change, updates, annotations) = (change(old, new), BTreeMap::new(), Vec::new());
        let mut diff = Self { change, id, name, fields, objects, task_groups, tasks, updates, annotations };

        for (&key, old, new) in zip(&old_parts.blocks, &new_parts.blocks) {
            for (old, new) in pair(old.map_or(&[], Vec::as_slice), new.map_or(&[], Vec::as_slice)) {
                let owner = || Self::of_owner(old.or(new).and_then(label).unwrap_or_default(), old, new);
                match key {
                    "TaskGroups" => diff.task_groups.push(owner()),
                    "Tasks" => diff.tasks.push(owner()),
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
