//! Computes the differences between two versions of a job.
//!
//! It compares the two as JSON, so a field that is added to the job model needs no change here.

use std::collections::{BTreeMap, BTreeSet};

use orch_jobspec::json::from_model;
use orch_model::job::JobVersion;
use orch_nomad::NullIfEmpty;
use orch_nomad::diff::{DiffKind, FieldDiff, GroupDiff, JobDiff, ObjectDiff, TaskDiff};
use serde_json::Value;

/// Objects whose keys the user chooses. Their entries show as fields of the enclosing block, such as `Meta[key]`.
const USER_MAPS: [&str; 2] = ["Meta", "Env"];

/// One of the two versions that are compared.
#[derive(Clone, Copy)]
pub struct DiffSide<'a> {
    pub definition: &'a JobVersion,
    pub is_stopped: bool,
}

impl DiffSide<'_> {
    fn to_json(self) -> Value {
        let mut job = from_model(self.definition);
        job["Stop"] = self.is_stopped.into();
        // These two identify the version, and are not changes to the job.
        job["Version"] = Value::Null;
        job["ID"] = Value::Null;
        job
    }
}

/// `old` is `None` for a job that does not exist yet.
pub fn diff_jobs(old: Option<DiffSide<'_>>, new: DiffSide<'_>) -> JobDiff {
    let old_json = old.map(DiffSide::to_json);
    let new_json = new.to_json();
    let job = BlockPair { old: old_json.as_ref(), new: Some(&new_json) }.compare().without_unchanged_fields();
    let id = new.definition.job.id();
    JobDiff {
        kind: job.kind,
        name: id.to_owned(),
        fields: job.fields,
        objects: job.objects,
        id: id.to_owned(),
        task_groups: job.children.into_iter().map(diff_groups).collect(),
    }
}

fn diff_groups(pair: BlockPair<'_>) -> GroupDiff {
    let BlockChanges { kind, fields, objects, children } = pair.compare().without_unchanged_fields();
    let tasks = children.into_iter().map(diff_tasks).collect();
    GroupDiff { kind, name: pair.name(), fields, objects, tasks, updates: NullIfEmpty::default() }
}

fn diff_tasks(pair: BlockPair<'_>) -> TaskDiff {
    let BlockChanges { kind, fields, objects, .. } = pair.compare().without_unchanged_fields();
    TaskDiff { kind, name: pair.name(), fields, objects, annotations: NullIfEmpty::default() }
}

/// The two versions of a block. A side is `None` if that version does not have the block.
#[derive(Clone, Copy)]
struct BlockPair<'a> {
    old: Option<&'a Value>,
    new: Option<&'a Value>,
}

struct BlockChanges<'a> {
    kind: DiffKind,
    fields: NullIfEmpty<Vec<FieldDiff>>,
    /// The nested blocks that differ, other than the `children`.
    objects: NullIfEmpty<Vec<ObjectDiff>>,
    /// All of a job's groups, or all of a group's tasks.
    children: Vec<BlockPair<'a>>,
}

impl<'a> BlockPair<'a> {
    fn name(self) -> String {
        self.old.or(self.new).and_then(label).unwrap_or_default().to_owned()
    }

    fn compare(self) -> BlockChanges<'a> {
        let old = BlockContent::of(self.old);
        let new = BlockContent::of(self.new);
        let fields = outer_join(&old.fields, &new.fields).map(|(name, old, new)| FieldDiff {
            kind: diff_kind(old, new),
            name: name.clone(),
            old: old.cloned().unwrap_or_default(),
            new: new.cloned().unwrap_or_default(),
            annotations: NullIfEmpty::default(),
        });
        let mut changes = BlockChanges {
            kind: diff_kind(self.old, self.new),
            fields: fields.collect(),
            objects: NullIfEmpty::default(),
            children: Vec::new(),
        };
        for (&key, old, new) in outer_join(&old.blocks, &new.blocks) {
            for pair in pair_blocks(old.map_or(&[], Vec::as_slice), new.map_or(&[], Vec::as_slice)) {
                if matches!(key, "TaskGroups" | "Tasks") {
                    changes.children.push(pair);
                } else if pair.old != pair.new {
                    let BlockChanges { kind, fields, objects, .. } = pair.compare();
                    changes.objects.push(ObjectDiff { kind, name: singular(key), fields, objects });
                }
            }
        }
        changes
    }
}

impl BlockChanges<'_> {
    /// Drops the fields that did not change, as Nomad does for a job, a group or a task. `Name` is also dropped for a
    /// block that was added or deleted.
    fn without_unchanged_fields(mut self) -> Self {
        self.fields.retain(|field| match field.name.as_str() {
            "Name" => field.kind == DiffKind::Edited,
            _ => field.kind != DiffKind::None,
        });
        self
    }
}

/// A JSON object, split into the values that show as fields and those that show as nested blocks.
#[derive(Default)]
struct BlockContent<'a> {
    fields: BTreeMap<String, String>,
    blocks: BTreeMap<&'a str, Vec<&'a Value>>,
}

impl<'a> BlockContent<'a> {
    fn of(block: Option<&'a Value>) -> Self {
        let mut content = Self::default();
        let Some(Value::Object(members)) = block else { return content };
        for (key, value) in members {
            match value {
                Value::Object(map) if USER_MAPS.contains(&key.as_str()) => {
                    for (name, value) in map {
                        content.fields.insert(format!("{key}[{name}]"), field_text(value));
                    }
                }
                Value::Object(_) => {
                    content.blocks.insert(key, vec![value]);
                }
                Value::Array(items) if items.iter().all(Value::is_object) => {
                    content.blocks.insert(key, items.iter().collect());
                }
                Value::Array(items) => {
                    for (position, item) in items.iter().enumerate() {
                        content.fields.insert(format!("{key}[{position}]"), field_text(item));
                    }
                }
                _ if value.is_null() || value == "" => {}
                _ => {
                    content.fields.insert(key.clone(), field_text(value));
                }
            }
        }
        content
    }
}

fn field_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn diff_kind<T: PartialEq>(old: Option<T>, new: Option<T>) -> DiffKind {
    match (old, new) {
        (old, new) if old == new => DiffKind::None,
        (None, _) => DiffKind::Added,
        (_, None) => DiffKind::Deleted,
        _ => DiffKind::Edited,
    }
}

/// Every key of either map, in order, with its value in each.
fn outer_join<'a, K: Ord, V>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, Option<&'a V>)> {
    let keys: BTreeSet<&K> = old.keys().chain(new.keys()).collect();
    keys.into_iter().map(|key| (key, old.get(key), new.get(key)))
}

fn label(block: &Value) -> Option<&str> {
    ["Name", "Label"].into_iter().find_map(|key| block[key].as_str())
}

/// Pairs the blocks of two lists: first those that are equal, and then those with the same label, or with none.
fn pair_blocks<'a>(old: &[&'a Value], new: &[&'a Value]) -> Vec<BlockPair<'a>> {
    let mut unpaired = old.to_vec();
    let mut take_old = |is_match: &dyn Fn(&Value) -> bool| {
        let position = unpaired.iter().position(|block| is_match(block))?;
        Some(unpaired.remove(position))
    };
    let mut pairs: Vec<_> =
        new.iter().map(|&new| BlockPair { old: take_old(&|old| old == new), new: Some(new) }).collect();
    for pair in pairs.iter_mut().filter(|pair| pair.old.is_none()) {
        pair.old = take_old(&|old| label(old) == pair.new.and_then(label));
    }
    pairs.extend(unpaired.into_iter().map(|old| BlockPair { old: Some(old), new: None }));
    pairs
}

/// Returns the name of one block of a list, such as `Service` for `Services`. The keys of a driver's config are in
/// lower case, and stay unchanged.
fn singular(key: &str) -> String {
    if key == "Resources" || !key.starts_with(char::is_uppercase) {
        return key.to_owned();
    }
    match key.strip_suffix("ies") {
        Some(stem) => format!("{stem}y"),
        None => key.strip_suffix('s').unwrap_or(key).to_owned(),
    }
}
