//! The values of templates. Each knows the name of its type in Go, because methods, `%T` and `sprig_typeOf` depend on
//! it.

pub mod compare;
mod containers;
mod text;

use std::rc::Rc;

pub use self::containers::{Key, List, Map, Record};
pub use self::text::Text;
use crate::go::time::Time;
use crate::go::{duration, fmt, layout};

pub const ANY_LIST: &str = "[]interface {}";
pub const ANY_MAP: &str = "map[string]interface {}";
/// The type of one item of a Nomad variable. It is a struct, so `if` treats it as true even if its value is empty. It
/// is still accepted wherever a string is expected.
pub const VARIABLE_ITEM: &str = "dependency.NomadVarItem";

#[derive(Clone, Default)]
pub enum Value {
    #[default]
    Nil,
    Bool(bool),
    Int(i64, IntType),
    Uint(u64),
    Float(f64),
    Text(Text),
    List(Rc<List>),
    Map(Rc<Map>),
    Record(Rc<Record>),
    Time(Rc<Time>),
}

/// Which of Go's types an integer has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IntType {
    Int,
    Int64,
    Byte,
    Duration,
    Month,
    Weekday,
    /// The creation or modification time of a Nomad variable, in nanoseconds since 1970.
    NanoTime,
}

impl Value {
    pub fn int(number: i64) -> Self {
        Self::Int(number, IntType::Int)
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::list_of(ANY_LIST, items)
    }

    pub fn texts<T: Into<Text>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::list_of("[]string", items.into_iter().map(|item| Self::Text(item.into())))
    }

    pub fn list_of(type_name: &'static str, items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(Rc::new(List { type_name, items: items.into_iter().collect(), is_nil: false }))
    }

    /// Turns an empty list into Go's nil slice.
    pub fn nil_if_empty(self) -> Self {
        match self {
            Self::List(list) if list.items.is_empty() => {
                Self::List(Rc::new(List { type_name: list.type_name, items: Vec::new(), is_nil: true }))
            }
            other => other,
        }
    }

    pub fn map<K: Into<Key>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Map::new(ANY_MAP, Self::Nil, entries).into()
    }

    pub fn text_map<K: Into<Key>, V: Into<Text>>(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        Map::new("map[string]string", "".into(), entries.into_iter().map(|(key, text)| (key, Self::Text(text.into()))))
            .into()
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Nil => "<nil>",
            Self::Bool(_) => "bool",
            Self::Int(_, IntType::Int) => "int",
            Self::Int(_, IntType::Int64) => "int64",
            Self::Int(_, IntType::Byte) => "uint8",
            Self::Int(_, IntType::Duration) => "time.Duration",
            Self::Int(_, IntType::Month) => "time.Month",
            Self::Int(_, IntType::Weekday) => "time.Weekday",
            Self::Int(_, IntType::NanoTime) => "dependency.nanoTime",
            Self::Uint(_) => "uint64",
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
            Self::List(list) => list.type_name,
            Self::Map(map) => map.type_name,
            Self::Record(record) => record.type_name,
            Self::Time(_) => "time.Time",
        }
    }

    /// Whether `if` treats the value as true.
    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(flag) => *flag,
            Self::Int(number, _) => *number != 0,
            Self::Uint(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::List(list) => !list.items.is_empty(),
            Self::Map(map) => !map.entries().is_empty(),
            Self::Record(_) | Self::Time(_) => true,
        }
    }

    pub fn as_text(&self) -> Option<&Text> {
        match self {
            Self::Text(text) => Some(text),
            Self::Record(record) if record.type_name == VARIABLE_ITEM => record.display.as_ref(),
            _ => None,
        }
    }

    pub fn as_integer(&self) -> Option<i128> {
        match self {
            Self::Int(number, _) => Some((*number).into()),
            Self::Uint(number) => Some((*number).into()),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        if let Self::Float(number) = self { Some(*number) } else { self.as_integer().map(|number| number as f64) }
    }

    /// The value as a map. A struct without a `String` method is converted to a map of its fields.
    pub fn as_map(&self) -> Option<Rc<Map>> {
        match self {
            Self::Map(map) => Some(Rc::clone(map)),
            Self::Record(record) if record.display.is_none() => {
                Some(Rc::new(Map::new(ANY_MAP, Self::Nil, record.fields.iter().cloned())))
            }
            _ => None,
        }
    }

    /// A field of a struct.
    pub fn field(&self, name: &str) -> Option<&Self> {
        let Self::Record(record) = self else { return None };
        record.fields.iter().find(|(field_name, _)| *field_name == name).map(|(_, value)| value)
    }

    /// The result of the value's `String` method, if its type has one.
    pub fn display(&self) -> Option<Text> {
        match self {
            Self::Int(nanos, IntType::Duration) => Some(duration::format(*nanos).into()),
            Self::Int(month, IntType::Month) => layout::MONTHS.get(*month as usize - 1).map(|&name| name.into()),
            Self::Int(day, IntType::Weekday) => layout::WEEKDAYS.get(*day as usize).map(|&name| name.into()),
            Self::Int(nanos, IntType::NanoTime) => Some(Time::from_nanos(*nanos).to_default_text()),
            Self::Record(record) => record.display.clone(),
            Self::Time(time) => Some(time.to_default_text()),
            _ => None,
        }
    }

    /// The value as `%v` prints it. This recurses, so a list or a map must first pass through
    /// `Context::charge_for_value`, which refuses cycles and deep nesting.
    pub fn to_text(&self) -> Text {
        self.as_text().cloned().unwrap_or_else(|| fmt::default_format(self).into())
    }
}

macro_rules! value_from {
    ($($kind:ty => $make:expr),* $(,)?) => {$(
        impl From<$kind> for Value {
            fn from(value: $kind) -> Self {
                $make(value)
            }
        }
    )*};
}

value_from! {
    bool => Value::Bool,
    usize => |value| Value::int(value as i64),
    i64 => |value| Value::Int(value, IntType::Int64),
    u64 => Value::Uint,
    f64 => Value::Float,
    Text => Value::Text,
    &str => |value| Value::Text(Text::from(value)),
    String => |value| Value::Text(Text::from(value)),
    Vec<u8> => |value| Value::Text(Text::from(value)),
    Vec<Value> => Value::list,
    Rc<Map> => Value::Map,
    Map => |value| Value::Map(Rc::new(value)),
    Record => |value| Value::Record(Rc::new(value)),
    Time => |value| Value::Time(Rc::new(value)),
}
