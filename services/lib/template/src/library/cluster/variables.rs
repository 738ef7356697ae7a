//! The functions that read Nomad's variables.
//!
//! An item has a `.Parent` that leads back to its variable. To avoid a reference cycle, each item privately keeps its
//! *origin*: the variable's metadata and the strings of all its items. `.Parent` rebuilds the variable from that.

use std::rc::Rc;

use orch_model::query::{Answer, Query};
use orch_model::record::Stamp;
use orch_model::variable::{Metadata, VariableKey};
use orch_model::{Index, Timestamp};

use super::locator::{Locator, require_same_as_task};
use super::{IfMissing, Library, read_query};
use crate::context::Context;
use crate::error::Result;
use crate::value::{IntType, Map, Record, Text, VARIABLE_ITEM, Value};

const ITEMS: &str = "*dependency.NomadVarItems";
const METADATA: &str = "*dependency.NomadVarMeta";
const METADATA_LIST: &str = "[]*dependency.NomadVarMeta";
const VARIABLE: &str = "*dependency.NomadVariable";

pub fn register(library: &mut Library) {
    library
        .add("nomadVar", |context: &mut Context, path: String| {
            variable(context, &path, IfMissing::Wait).map(Option::unwrap_or_default)
        })
        .with_example_result(|| items(&example()));
    library.add("nomadVarExists", |context: &mut Context, path: String| {
        variable(context, &path, IfMissing::Proceed).map(|found| found.is_some())
    });
    for (name, if_missing) in [("nomadVarList", IfMissing::Proceed), ("nomadVarListSafe", IfMissing::Wait)] {
        let list =
            move |context: &mut Context, prefix: Option<String>| list(context, &prefix.unwrap_or_default(), if_missing);
        library.add(name, list).with_example_result(|| Value::list_of(METADATA_LIST, [metadata_of(&example())]));
    }

    library.add_method(ITEMS, "Keys", |all: Rc<Map>| Value::texts(texts(&all).map(|(key, _)| key)));
    library.add_method(ITEMS, "Values", |all: Rc<Map>| Value::texts(texts(&all).map(|(_, text)| text)));
    library.add_method(ITEMS, "ItemsMap", |all: Rc<Map>| Value::map(texts(&all).map(|(key, text)| (key, text.into()))));
    library
        .add_method(ITEMS, "Tuples", |all: Rc<Map>| tuples(texts(&all)))
        .with_example_result(|| tuples([Default::default()].into_iter()));
    for owner in [VARIABLE_ITEM, ITEMS, VARIABLE] {
        library
            .add_method(owner, "Metadata", |part: Value| metadata_of(&origin(&part)))
            .with_example_result(|| metadata_of(&example()));
    }
    for owner in [VARIABLE_ITEM, ITEMS] {
        library
            .add_method(owner, "Parent", |part: Value| parent(&origin(&part)))
            .with_example_result(|| parent(&example()));
    }
    for owner in [VARIABLE_ITEM, METADATA] {
        library.add_method(owner, "String", |part: Value| part.to_text());
    }
}

/// Returns the path in `PATH[@NAMESPACE[.REGION]]`, after checking that the namespace and the region are the task's
/// own.
fn path<'a>(context: &Context, text: &'a str) -> Result<&'a str> {
    let mut locator = Locator::parse(text.trim(), "@")?;
    locator.name = locator.name.trim();
    locator.check_name(context, "-_~/")?;
    let (namespace, region) = locator.location.and_then(|location| location.split_once('.')).unzip();
    require_same_as_task(
        context,
        namespace.or(locator.location).filter(|namespace| !namespace.is_empty()),
        "NOMAD_NAMESPACE",
        "namespace",
    )?;
    require_same_as_task(context, region, "NOMAD_REGION", "region")?;
    Ok(locator.name.trim_start_matches('/'))
}

fn variable(context: &mut Context, text: &str, if_missing: IfMissing) -> Result<Option<Value>> {
    let path = path(context, text)?.trim_end_matches('/');
    if path.is_empty() {
        return Ok(None);
    }
    read_query(context, Query::Variable { path: path.into() }, if_missing, |answer| match answer {
        Answer::Variable(Some(opened)) => {
            let texts = Value::text_map(opened.items.iter().map(|(name, value)| (name, value.expose())));
            Some(items(&new_origin(&opened.metadata, texts)))
        }
        _ => None,
    })
}

fn list(context: &mut Context, text: &str, if_missing: IfMissing) -> Result<Value> {
    let prefix = path(context, text)?.into();
    let found = read_query(context, Query::Variables { prefix }, if_missing, |answer| match answer {
        Answer::Variables(all) if !all.is_empty() => Some(all.iter().map(metadata).collect::<Vec<_>>()),
        _ => None,
    });
    Ok(Value::list_of(METADATA_LIST, found?.unwrap_or_default()))
}

fn metadata(Metadata { key, created, modified }: &Metadata) -> Value {
    let fields = [
        ("Namespace", key.namespace.as_str().into()),
        ("Path", key.path.as_str().into()),
        ("CreateIndex", Value::Uint(created.index.0)),
        ("ModifyIndex", Value::Uint(modified.index.0)),
        ("CreateTime", Value::Int(created.time.as_nanos(), IntType::NanoTime)),
        ("ModifyTime", Value::Int(modified.time.as_nanos(), IntType::NanoTime)),
    ];
    Record { display: Some(key.path.as_str().into()), ..Record::new(METADATA, fields) }.into()
}

/// Builds the origin that the parts of a variable keep privately.
fn new_origin(variable_metadata: &Metadata, texts: Value) -> Value {
    Record::new("", [("metadata", metadata(variable_metadata)), ("texts", texts)]).into()
}

/// An example origin, which gives the submit-time check the types of the fields.
fn example() -> Value {
    let stamp = Stamp { index: Index::ZERO, time: Timestamp::default() };
    new_origin(&Metadata { key: VariableKey::new("", ""), created: stamp, modified: stamp }, Value::Nil)
}

/// The origin that an item, a map of items or a variable keeps. A map has no private field, so it keeps the origin in
/// its zero value, which is an empty item.
fn origin(part: &Value) -> Value {
    match part {
        Value::Record(record) => record.private.clone(),
        Value::Map(items) => origin(&items.zero),
        _ => Value::Nil,
    }
}

fn metadata_of(origin: &Value) -> Value {
    origin.field("metadata").cloned().unwrap_or_default()
}

fn items(origin: &Value) -> Value {
    let item = |key: Text, text: Text| {
        let record = Record::new(VARIABLE_ITEM, [("Key", key.into()), ("Value", text.clone().into())]);
        Value::from(Record { display: Some(text), is_text_in_json: true, private: origin.clone(), ..record })
    };
    let all = origin.field("texts").and_then(Value::as_map);
    let entries = all.iter().flat_map(|all| texts(all)).map(|(key, text)| (key.clone(), item(key, text)));
    Map::new(ITEMS, item(Text::default(), Text::default()), entries).into()
}

fn parent(origin: &Value) -> Value {
    let Value::Record(metadata) = metadata_of(origin) else { return Value::Nil };
    let fields = [&metadata.fields[..], &[("Items", items(origin))]].concat();
    Record { private: origin.clone(), ..Record::new(VARIABLE, fields) }.into()
}

fn texts(all: &Map) -> impl Iterator<Item = (Text, Text)> + use<> {
    all.pairs().into_iter().map(|(key, item)| (key.to_text(), item.to_text()))
}

fn tuples(texts: impl Iterator<Item = (Text, Text)>) -> Value {
    const TUPLES: &str = "[]struct { K string; V string }";
    Value::list_of(
        TUPLES,
        texts.map(|(key, text)| Record::new(&TUPLES[2..], [("K", key.into()), ("V", text.into())]).into()),
    )
}
