//! Type expressions such as `list(string)`, and converting a value to one.

use std::collections::BTreeMap;

use hcl_edit::expr::{Expression, ObjectKey};

use super::source::{SourceError, quoted};
use super::syntax::Expr;
use super::value::Value;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Any,
    String,
    Number,
    Bool,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(BTreeMap<String, Type>),
}

impl Type {
    /// Reads `node`, a part of `expr`, as a type.
    pub fn parse(expr: &Expr, node: &Expression) -> Result<Self, SourceError> {
        let invalid = || {
            SourceError::new(expr.locate(node), "this is not a type").help(
                "the types are string, number, bool, any, list(T), set(T), map(T), tuple([T, ...]) \
                 and object({ NAME = T })",
            )
        };
        let named = |name: &str| match name {
            "any" => Ok(Self::Any),
            "string" => Ok(Self::String),
            "number" => Ok(Self::Number),
            "bool" => Ok(Self::Bool),
            _ => Err(invalid()),
        };
        let call = match node {
            Expression::Variable(name) => return named(name.as_str()),
            Expression::FuncCall(call) if call.args.len() == 1 => call,
            _ => return Err(invalid()),
        };
        let inner = |node| Self::parse(expr, node);
        match (call.name.name.as_str(), call.args.get(0).ok_or_else(invalid)?) {
            ("list", item) => Ok(Self::List(Box::new(inner(item)?))),
            ("set", item) => Ok(Self::Set(Box::new(inner(item)?))),
            ("map", item) => Ok(Self::Map(Box::new(inner(item)?))),
            ("tuple", Expression::Array(items)) => items.iter().map(inner).collect::<Result<_, _>>().map(Self::Tuple),
            ("object", Expression::Object(fields)) => {
                let fields = fields.iter().map(|(key, field)| match key {
                    ObjectKey::Expression(Expression::String(name)) => Ok((name.value().clone(), inner(field.expr())?)),
                    _ => Err(invalid()),
                });
                fields.collect::<Result<_, _>>().map(Self::Object)
            }
            _ => Err(invalid()),
        }
    }

    /// The type that a variable without a declared type gets from its default value.
    pub fn of_default(value: &Value) -> Option<Self> {
        match value {
            Value::Null => None,
            Value::Bool(_) => Some(Self::Bool),
            Value::Number(_) => Some(Self::Number),
            Value::String(_) => Some(Self::String),
            Value::List(_) | Value::Set(_) | Value::Map(_) => Some(Self::Any),
        }
    }

    pub fn is_primitive(&self) -> bool {
        matches!(self, Self::String | Self::Number | Self::Bool)
    }

    pub fn convert(&self, value: &Value) -> Result<Value, String> {
        let field = |name: &String, wanted: &Self, value| match wanted.convert(value) {
            Ok(value) => Ok((name.clone(), value)),
            Err(error) => Err(format!("in {}: {error}", quoted(name))),
        };
        let items = |wanted: &Self| value.as_list()?.iter().map(|item| wanted.convert(item)).collect::<Result<_, _>>();
        match self {
            _ if *value == Value::Null => Ok(Value::Null),
            Self::Any => Ok(value.clone()),
            Self::String => value.to_text().map(Value::String),
            Self::Number => value.to_number().map(Value::Number),
            Self::Bool => value.to_bool().map(Value::Bool),
            Self::List(item) => items(item).map(|items| Value::List(Value::unify_types(items))),
            Self::Set(item) => items(item).map(Value::set),
            Self::Map(item) => {
                let fields = value.as_map()?.iter().map(|(name, value)| field(name, item, value));
                let (names, values): (Vec<_>, Vec<_>) = fields.collect::<Result<_, _>>()?;
                Ok(Value::map(names.into_iter().zip(Value::unify_types(values)).collect()))
            }
            Self::Tuple(types) if types.len() == value.as_list()?.len() => {
                types.iter().zip(value.as_list()?).map(|(wanted, item)| wanted.convert(item)).collect()
            }
            Self::Tuple(types) => Err(format!("expected {} items, found {}", types.len(), value.as_list()?.len())),
            Self::Object(types) => {
                let given = value.as_map()?;
                let fields = types.iter().map(|(name, wanted)| {
                    field(name, wanted, given.get(name).ok_or_else(|| format!("{} is missing", quoted(name)))?)
                });
                fields.collect::<Result<_, _>>().map(Value::map)
            }
        }
    }
}
