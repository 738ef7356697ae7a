//! consul-template's functions on lists and maps, and its scratch pad.

use std::collections::BTreeMap;
use std::rc::Rc;

use bstr::ByteSlice;

use super::Library;
use crate::context::{Context, MAP_COST, STEP_COST, check_depth};
use crate::error::Result;
use crate::value::{ANY_LIST, ANY_MAP, Key, Map, Record, Text, Value};

const SCRATCH: &str = "*template.Scratch";

/// The test of a function such as `containsAll`. Its arguments are how many of the wanted values the list holds, and
/// how many values are wanted.
type Quantifier = fn(usize, usize) -> bool;

pub fn register(library: &mut Library) {
    library.add("contains", |part: Value, collection: Value| contains(&collection, &part));
    library.add("in", |collection: Value, part: Value| contains(&collection, &part));
    let quantifiers: [(_, Quantifier); 4] = [
        ("containsAll", |held, wanted| held == wanted),
        ("containsNotAll", |held, wanted| held < wanted),
        ("containsAny", |held, _| held > 0),
        ("containsNone", |held, _| held == 0),
    ];
    for (name, is_enough) in quantifiers {
        library.add(name, move |context: &mut Context, parts: Vec<Value>, collection: Value| -> Result<bool> {
            let cost = context.charge_for_value(&collection)?;
            context.charge_work(parts.len(), cost)?;
            Ok(is_enough(parts.iter().filter(|part| contains(&collection, part)).count(), parts.len()))
        });
    }
    library.add("loop", loop_range).with_example_result(|| Value::list_of("<-chan int64", [0i64.into()]));
    library.add("byKey", by_key);
    library.add("byTag", by_tag);
    library.add("byPort", |services: Vec<Value>| {
        let port = |service: &Value| Some((Key::of(service.field("Port")?), service.clone()));
        grouped("map[int][]interface {}", ANY_LIST, services.iter().filter_map(port))
    });
    library.add("byMeta", by_meta);
    library.add("explode", |context: &mut Context, pairs: Vec<Value>| {
        explode(context, pairs.iter().map(|pair| (text_field(pair, "Key"), text_field(pair, "Value").into())))
    });
    library.add("explodeMap", |context: &mut Context, map: Rc<Map>| {
        explode(context, map.pairs().into_iter().map(|(key, value)| (key.to_text(), value)))
    });
    for (name, overwrites) in [("mergeMap", false), ("mergeMapWithOverride", true)] {
        library.add(name, move |context: &mut Context, into: Rc<Map>, from: Rc<Map>| {
            merge(context, &into, &from, overwrites, 0).map(|()| Value::Map(into))
        });
    }
    register_scratch(library);
}

fn register_scratch(library: &mut Library) {
    library.add("scratch", || Value::from(Record::new(SCRATCH, [])));
    let get = |context: &mut Context, key: Text| context.scratch().map(|pad| pad.get(key));
    library
        .add_method(SCRATCH, "Key", move |context: &mut Context, _: Value, key: Text| {
            get(context, key).map(|found| found.is_some())
        })
        .without_value_charge();
    library
        .add_method(SCRATCH, "Get", move |context: &mut Context, _: Value, key: Text| {
            get(context, key).map(Option::unwrap_or_default)
        })
        .without_value_charge();
    library.add_method(SCRATCH, "MapValues", move |context: &mut Context, _: Value, key: Text| -> Result<Value> {
        let Some(Value::Map(map)) = get(context, key)? else { return Ok(Value::list([]).nil_if_empty()) };
        Ok(Value::list(map.entries().values().cloned()))
    });
    for (plain_method, map_method, overwrites) in [("Set", "MapSet", true), ("SetX", "MapSetX", false)] {
        let put = move |context: &mut Context, map: &Rc<Map>, key: Text, value: Value| {
            if overwrites || map.get(key.clone()).is_none() { context.insert(map, key, value) } else { Ok(()) }
                .map(|()| "")
        };
        library
            .add_method(SCRATCH, plain_method, move |context: &mut Context, _: Value, key: Text, value: Value| {
                let pad = context.scratch()?;
                put(context, &pad, key, value)
            })
            .without_value_charge();
        library
            .add_method(
                SCRATCH,
                map_method,
                move |context: &mut Context, _: Value, name: Text, key: Text, value: Value| {
                    let pad = context.scratch()?;
                    let map = inner_map(context, &pad, name)?;
                    put(context, &map, key, value)
                },
            )
            .without_value_charge();
    }
}

/// The map under `key`, which is created if there is none.
fn inner_map(context: &mut Context, outer: &Rc<Map>, key: Text) -> Result<Rc<Map>> {
    match outer.get(key.clone()) {
        Some(Value::Map(inner)) => Ok(inner),
        Some(_) => Err("a key has both a value and keys under it".into()),
        None => {
            let inner = Rc::new(Map::new::<Key>(ANY_MAP, Value::Nil, []));
            context.insert(outer, key, Rc::clone(&inner).into()).map(|()| inner)
        }
    }
}

/// Whether a list has the item, or a string has the substring. Only numbers and strings can be equal here, and an
/// integer never equals a float.
fn contains(collection: &Value, part: &Value) -> bool {
    let is_part = |item: &Value| match (item, part) {
        (Value::Float(item), Value::Float(part)) => item == part,
        _ if part.as_integer().is_some() => item.as_integer() == part.as_integer(),
        _ => part.as_text().is_some() && item.as_text() == part.as_text(),
    };
    match collection {
        Value::List(list) => list.items.iter().any(is_part),
        _ => collection.as_text().zip(part.as_text()).is_some_and(|(collection, part)| collection.contains_str(part)),
    }
}

fn loop_range(context: &mut Context, first: i64, second: Option<i64>) -> Result<Value> {
    let range = second.map_or(0..first, |end| first..end);
    context.charge_work(range.size_hint().0, STEP_COST)?;
    Ok(Value::list_of("<-chan int64", range.map(Value::from)))
}

fn text_field(record: &Value, name: &str) -> Text {
    record.field(name).and_then(Value::as_text).cloned().unwrap_or_default()
}

fn groups<T>(members: impl IntoIterator<Item = (Key, T)>) -> impl Iterator<Item = (Key, Vec<T>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (group, member) in members {
        groups.entry(group).or_default().push(member);
    }
    groups.into_iter()
}

fn grouped(map_type: &'static str, list_type: &'static str, members: impl IntoIterator<Item = (Key, Value)>) -> Value {
    let lists = groups(members).map(|(group, members)| (group, Value::list_of(list_type, members)));
    Map::new(map_type, Value::list_of(list_type, []).nil_if_empty(), lists).into()
}

/// Groups key-value pairs by the first directory of their `Key`, and removes that directory from it.
fn by_key(pairs: Vec<Value>) -> Value {
    let members = pairs.iter().filter_map(|pair| {
        let (Value::Record(record), path) = (pair, text_field(pair, "Key")) else { return None };
        let (group, key) = path.split_once_str("/")?;
        let field =
            |(name, value): &(_, Value)| (*name, if *name == "Key" { Text::from(key).into() } else { value.clone() });
        let pair = Record::new(record.type_name, record.fields.iter().map(field).collect::<Vec<_>>());
        Some((Key::from(group), (Key::from(key), pair.into())))
    });
    let group = |pairs: Vec<(Key, Value)>| Value::from(Map::new("map[string]*dependency.KeyPair", Value::Nil, pairs));
    let all = groups(members).map(|(name, pairs)| (name, group(pairs)));
    Map::new("map[string]map[string]*dependency.KeyPair", group(Vec::new()), all).into()
}

fn by_tag(services: Vec<Value>) -> Value {
    let members = services.iter().flat_map(|service| {
        let tags = if let Some(Value::List(tags)) = service.field("Tags") { &tags.items[..] } else { &[] };
        tags.iter().map(move |tag| (Key::of(tag), service.clone()))
    });
    grouped("map[string][]interface {}", ANY_LIST, members)
}

/// Groups services by meta keys such as `rack,slot|int`. A number is padded with zeros, so that the groups sort by it.
fn by_meta(context: &mut Context, keys: String, services: Vec<Value>) -> Result<Value> {
    let mut members = Vec::new();
    for service in services {
        let meta = service.field("ServiceMeta").and_then(Value::as_map);
        let mut parts = Vec::new();
        for key in keys.split(',') {
            let name = key.strip_suffix("|int").unwrap_or(key);
            let value = meta.as_ref().and_then(|meta| meta.get(name)).map(|value| value.to_text()).unwrap_or_default();
            context.charge_work(1, STEP_COST + key.len() + value.len())?;
            parts.push(match value.lossy() {
                value if name != key => format!("{:05}", value.parse::<i64>().unwrap_or(0)),
                value if value.is_empty() => format!("_no_{key}_"),
                value => value.into(),
            });
        }
        members.push((Key::from(parts.join("_")), service));
    }
    Ok(grouped("map[string][]*dependency.HealthService", "[]*dependency.HealthService", members))
}

/// Turns keys such as `a/b/c` into nested maps.
fn explode(context: &mut Context, pairs: impl Iterator<Item = (Text, Value)>) -> Result<Value> {
    let root = Rc::new(Map::new::<Key>(ANY_MAP, Value::Nil, []));
    for (path, value) in pairs {
        let mut directory = Rc::clone(&root);
        let mut rest = &*path;
        check_depth(path.find_iter("/").count())?;
        while let Some((name, after)) = rest.split_once_str("/") {
            directory = inner_map(context, &directory, name.into())?;
            rest = after;
        }
        if !rest.is_empty() {
            context.insert(&directory, rest, value)?;
        }
    }
    Ok(root.into())
}

/// Merges `from` into `into` in place, recursively. Without `overwrites`, only absent or empty values are set.
pub fn merge(context: &mut Context, into: &Rc<Map>, from: &Map, overwrites: bool, depth: usize) -> Result<()> {
    check_depth(depth)?;
    context.charge_work(1, MAP_COST + from.entries().len() * STEP_COST)?;
    for (key, value) in from.pairs() {
        match (into.get(key.clone()).unwrap_or_default(), value) {
            (Value::Map(into), Value::Map(from)) => merge(context, &into, &from, overwrites, depth + 1)?,
            (known, value) if overwrites || !(known.is_true() || matches!(value, Value::Nil)) => {
                context.insert(into, key, value)?;
            }
            _ => {}
        }
    }
    Ok(())
}
