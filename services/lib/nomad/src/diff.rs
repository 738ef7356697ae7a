//! The differences between two versions of a job.

use std::collections::BTreeMap;

use orch_model::Name;
use serde::{Deserialize, Serialize};

use crate::NullIfEmpty;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum DiffKind {
    None,
    Added,
    Deleted,
    Edited,
}

/// The job's own fields that changed, and all of its groups.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct JobDiff {
    #[serde(rename = "Type")]
    pub kind: DiffKind,
    /// The same as `ID`. Nomad has no such field.
    pub name: String,
    pub fields: NullIfEmpty<Vec<FieldDiff>>,
    pub objects: NullIfEmpty<Vec<ObjectDiff>>,
    #[serde(rename = "ID")]
    pub id: String,
    pub task_groups: NullIfEmpty<Vec<GroupDiff>>,
}

/// The group's own fields that changed, and all of its tasks.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct GroupDiff {
    #[serde(rename = "Type")]
    pub kind: DiffKind,
    pub name: String,
    pub fields: NullIfEmpty<Vec<FieldDiff>>,
    pub objects: NullIfEmpty<Vec<ObjectDiff>>,
    pub tasks: NullIfEmpty<Vec<TaskDiff>>,
    /// In a plan, how many allocs get each kind of update, such as `create` or `in-place update`.
    pub updates: NullIfEmpty<BTreeMap<Name, u32>>,
}

/// The task's fields that changed.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct TaskDiff {
    #[serde(rename = "Type")]
    pub kind: DiffKind,
    pub name: String,
    pub fields: NullIfEmpty<Vec<FieldDiff>>,
    pub objects: NullIfEmpty<Vec<ObjectDiff>>,
    /// In a plan, the effect of the change, such as `forces create`.
    pub annotations: NullIfEmpty<Vec<Name>>,
}

/// Any other block that changed, with all of its fields.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct ObjectDiff {
    #[serde(rename = "Type")]
    pub kind: DiffKind,
    pub name: String,
    pub fields: NullIfEmpty<Vec<FieldDiff>>,
    pub objects: NullIfEmpty<Vec<ObjectDiff>>,
}

#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "PascalCase")]
pub struct FieldDiff {
    #[serde(rename = "Type")]
    pub kind: DiffKind,
    pub name: String,
    pub old: String,
    pub new: String,
    /// In a plan, the effect of the change, such as `forces create`.
    pub annotations: NullIfEmpty<Vec<Name>>,
}
