//! Tables of every block and attribute of a Nomad 1.11 job: its name in a file, its name in JSON, and its type.

mod connect;
mod group;
mod job;
mod service;
mod task;

use serde_json::{Map, Value as Json};

pub(super) use self::job::JOB;

pub(super) type Object = Map<String, Json>;

/// The table of one kind of block.
pub(super) struct Schema {
    /// The rows are applied in this order. So where two rows write the same JSON field, the later one wins.
    pub fields: &'static [Field],
    /// Runs after the fields are set, for rules that the table cannot express.
    pub finish: fn(&mut Object) -> Result<(), String>,
}

const fn schema(fields: &'static [Field]) -> Schema {
    Schema { fields, finish: |_| Ok(()) }
}

/// One row of a table: an attribute or a nested block.
pub(super) struct Field {
    /// The name in an HCL file. It is empty if a file cannot set the field by name.
    pub hcl: &'static str,
    pub json: &'static str,
    pub kind: FieldKind,
    /// Whether an unset field is `null` in JSON, instead of its type's zero value.
    nullable: bool,
    /// The value, as JSON text, that the field gets if an HCL file leaves it out.
    default: Option<&'static str>,
    pub required: bool,
}

pub(super) enum FieldKind {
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
    /// A block with no schema, such as a driver's `config`.
    Untyped,
    /// An attribute that stands for an operator and its operand, such as `version = ">= 2"`.
    OperatorShorthand,
    Block(&'static Schema),
    Blocks(&'static Schema),
    /// Blocks that become an object, keyed by their labels.
    Keyed(&'static Schema),
    /// Repeated blocks whose JSON field depends on what is in them, as a `port` goes to `ReservedPorts` or to
    /// `DynamicPorts`. The function returns the field for one block.
    BlocksByContent(&'static Schema, fn(&Object) -> &'static str),
    /// Tasks directly under the job. Each gets its own group, with the task's name.
    TasksUnderJob,
    /// A block that the tasks below inherit. In JSON only the tasks have it.
    Inherited(&'static Schema),
    /// Like `Inherited`, for a block that can be repeated. The tasks get these in addition to their own.
    InheritedBlocks(&'static Schema),
}

impl FieldKind {
    pub fn schema(&self) -> Option<&'static Schema> {
        match self {
            Self::Block(schema) | Self::Blocks(schema) | Self::Keyed(schema) | Self::BlocksByContent(schema, _) => {
                Some(schema)
            }
            Self::Inherited(schema) | Self::InheritedBlocks(schema) => Some(schema),
            Self::TasksUnderJob => Some(&task::TASK),
            _ => None,
        }
    }

    /// Whether this kind of row exists only in HCL. What it sets has a row of its own for JSON, in this table or in a
    /// nested one.
    pub fn is_shorthand(&self) -> bool {
        matches!(
            self,
            Self::OperatorShorthand
                | Self::BlocksByContent(..)
                | Self::TasksUnderJob
                | Self::Inherited(_)
                | Self::InheritedBlocks(_)
        )
    }
}

impl Schema {
    /// The fields that are set from the block's label. There are none if the block takes no label.
    pub fn label_fields(&self) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(|field| matches!(field.kind, FieldKind::Label))
    }

    /// The JSON of an empty block.
    pub fn defaults(&self) -> Object {
        let mut object = Object::new();
        for field in self.fields.iter().filter(|field| !field.kind.is_shorthand()) {
            let default = field.default.and_then(|json| serde_json::from_str(json).ok());
            object.insert(field.json.to_owned(), default.unwrap_or_else(|| field.unset_value()));
        }
        object
    }
}

pub(super) fn group_defaults() -> Object {
    group::GROUP.defaults()
}

/// A field that is `null` until it is set.
const fn null_if_unset(hcl: &'static str, json: &'static str, kind: FieldKind) -> Field {
    Field { hcl, json, kind, nullable: true, default: None, required: false }
}

/// A field that is empty, zero or false until it is set.
const fn zero_if_unset(hcl: &'static str, json: &'static str, kind: FieldKind) -> Field {
    Field { hcl, json, kind, nullable: false, default: None, required: false }
}

/// A field that holds the block's label, such as `web` in `group "web"`.
const fn from_label(json: &'static str) -> Field {
    zero_if_unset("", json, FieldKind::Label)
}

/// A field that an HCL file cannot set. It is `null` unless a JSON job, the server or a `finish` function sets it.
const fn json_only(json: &'static str) -> Field {
    null_if_unset("", json, FieldKind::Untyped)
}

impl Field {
    const fn with_default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    /// The field's JSON while it is not set.
    pub fn unset_value(&self) -> Json {
        match self.kind {
            _ if self.nullable => Json::Null,
            FieldKind::Label | FieldKind::Text => "".into(),
            FieldKind::Integer | FieldKind::Duration => 0.into(),
            FieldKind::Bool => false.into(),
            _ => Json::Null,
        }
    }
}
