//! Tables of every block and attribute of a Nomad 1.11 job: its name in a file, its name in JSON, and its type.

mod connect;
mod group;
mod job;
mod service;
mod task;

use serde_json::{Map, Value as Json};

pub(super) use self::job::JOB;

pub(super) type Object = Map<String, Json>;

pub(super) struct Schema {
    /// In the order in which they are applied, which matters where two write to one JSON field.
    pub fields: &'static [Field],
    /// A last step, for what the table cannot say.
    pub finish: fn(&mut Object) -> Result<(), String>,
}

const fn schema(fields: &'static [Field]) -> Schema {
    Schema { fields, finish: |_| Ok(()) }
}

pub(super) struct Field {
    /// Empty if a file cannot set the field by name.
    pub hcl: &'static str,
    pub json: &'static str,
    pub kind: Kind,
    /// Whether the JSON has `null`, rather than the type's zero, while the field is not set.
    nullable: bool,
    /// What an HCL file that leaves the field out means, as JSON text.
    default: Option<&'static str>,
    pub required: bool,
}

pub(super) enum Kind {
    /// The block's label.
    Label,
    Text,
    Integer,
    Bool,
    /// Nanoseconds in JSON.
    Duration,
    Texts,
    Integers,
    /// Strings under any names, such as `env`.
    TextMap,
    /// Lists of strings under any names, such as a check's `header`.
    TextsMap,
    /// Anything at all, such as a driver's `config`.
    Free,
    /// An attribute that stands for an operator and its operand, such as `version = ">= 2"`.
    Operator,
    Block(&'static Schema),
    Blocks(&'static Schema),
    /// Blocks that become an object, keyed by their labels.
    Keyed(&'static Schema),
    /// Blocks that go to one of several JSON fields. The function names it.
    Sorted(&'static Schema, fn(&Object) -> &'static str),
    /// Tasks directly under the job. Each gets a group of its own name.
    LoneTasks,
    /// A block that the tasks below take over, and that has no place of its own in JSON.
    Inherited(&'static Schema),
    /// The same for a block that can be repeated. The tasks get them beside their own.
    InheritedBlocks(&'static Schema),
}

impl Kind {
    pub fn schema(&self) -> Option<&'static Schema> {
        match self {
            Self::Block(schema) | Self::Blocks(schema) | Self::Keyed(schema) | Self::Sorted(schema, _) => Some(schema),
            Self::Inherited(schema) | Self::InheritedBlocks(schema) => Some(schema),
            Self::LoneTasks => Some(&task::TASK),
            _ => None,
        }
    }

    /// Whether this is another way to write fields that have rows of their own, here or further in.
    pub fn is_shorthand(&self) -> bool {
        matches!(
            self,
            Self::Operator | Self::Sorted(..) | Self::LoneTasks | Self::Inherited(_) | Self::InheritedBlocks(_)
        )
    }
}

impl Schema {
    /// The fields that take the block's label. There are none if it has no label.
    pub fn labelled(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| matches!(field.kind, Kind::Label))
    }

    /// The JSON of an empty block.
    pub fn defaults(&self) -> Object {
        let own = self.fields.iter().filter(|field| !field.kind.is_shorthand());
        let default = |field: &Field| serde_json::from_str(field.default?).ok();
        own.map(|field| (field.json.to_owned(), default(field).unwrap_or_else(|| field.empty()))).collect()
    }
}

pub(super) fn group_defaults() -> Object {
    group::GROUP.defaults()
}

/// A field that is `null` until it is set.
const fn optional(hcl: &'static str, json: &'static str, kind: Kind) -> Field {
    Field { hcl, json, kind, nullable: true, default: None, required: false }
}

/// A field that is empty, zero or false until it is set.
const fn plain(hcl: &'static str, json: &'static str, kind: Kind) -> Field {
    Field { hcl, json, kind, nullable: false, default: None, required: false }
}

const fn label(json: &'static str) -> Field {
    plain("", json, Kind::Label)
}

/// A field that only JSON has, and that is `null` until the server sets it.
const fn internal(json: &'static str) -> Field {
    optional("", json, Kind::Free)
}

impl Field {
    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub fn empty(&self) -> Json {
        match self.kind {
            _ if self.nullable => Json::Null,
            Kind::Label | Kind::Text => "".into(),
            Kind::Integer | Kind::Duration => 0.into(),
            Kind::Bool => false.into(),
            _ => Json::Null,
        }
    }
}
