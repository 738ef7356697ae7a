//! Functions on lists and maps, and the scratch pad.

use std::collections::BTreeMap;
use std::sync::Arc;

use gotmpl::Value;

use super::{ANY, Call, Function, Outcome, function, list, map, text};
use crate::context::{MAP, MAX_DEPTH, Map, STEP, too_deep};

pub const FUNCTIONS: &[Function] = &[
    function("contains", 2..=2, |call| Ok(Value::Bool(holds(&call.args[1], &call.args[0])))),
    function("in", 2..=2, |call| Ok(Value::Bool(holds(&call.args[0], &call.args[1])))),
    function("containsAll", 2..=2, |call| count_held(call, |held, wanted| held == wanted)),
    function("containsNotAll", 2..=2, |call| count_held(call, |held, wanted| held < wanted)),
    function("containsAny", 2..=2, |call| count_held(call, |held, _| held > 0)),
    function("containsNone", 2..=2, |call| count_held(call, |held, _| held == 0)),
    function("loop", 1..=2, range),
    function("byKey", 1..=1, by_key),
    function("byTag", 1..=1, by_tag),
    function("byMeta", 2..=2, by_meta),
    function("explode", 1..=1, |call| {
        let pairs = call.list(0)?.iter();
        explode(call, pairs.map(|pair| (field_text(pair, "Key"), pair.field("Value").unwrap_or(&Value::Nil))))
    }),
    function("explodeMap", 1..=1, |call| explode(call, call.map(0)?.iter().map(|(key, value)| (&**key, value)))),
    function("mergeMap", 2..=2, |call| Ok(merge(call.map(1)?, call.map(0)?))),
    function("mergeMapWithOverride", 2..=2, |call| Ok(merge(call.map(0)?, call.map(1)?))),
    function("scratch.Key", 1..=1, |call| Ok(Value::Bool(scratch(call)?.is_some()))),
    function("scratch.Get", 1..=1, |call| Ok(scratch(call)?.unwrap_or(Value::Nil))),
    function("scratch.Set", 2..=2, |call| put(call, true)),
    function("scratch.SetX", 2..=2, |call| put(call, false)),
    function("scratch.MapSet", 3..=3, |call| put(call, true)),
    function("scratch.MapSetX", 3..=3, |call| put(call, false)),
    function("scratch.MapValues", 1..=1, |call| {
        Ok(list(call.context.scratch_maps.get(call.text(0)?).into_iter().flat_map(Map::values).cloned()))
    }),
    function("sprig_list", 0..=ANY, |call| Ok(list(call.args.iter().cloned()))),
    function("sprig_append", 2..=2, |call| Ok(list(call.list(0)?.iter().chain(&call.args[1..]).cloned()))),
    function("sprig_first", 1..=1, |call| Ok(call.list(0)?.first().cloned().unwrap_or(Value::Nil))),
    function("sprig_last", 1..=1, |call| Ok(call.list(0)?.last().cloned().unwrap_or(Value::Nil))),
    function("sprig_has", 2..=2, |call| Ok(Value::Bool(call.list(1)?.contains(&call.args[0])))),
    function("sprig_dict", 0..=ANY, |call| {
        Ok(map(call.args.chunks(2).map(|pair| (pair[0].to_string(), pair.get(1).cloned().unwrap_or_else(|| text(""))))))
    }),
    function("sprig_hasKey", 2..=2, |call| Ok(Value::Bool(call.map(0)?.contains_key(call.text(1)?)))),
    function("sprig_keys", 1..=1, |call| Ok(list(call.map(0)?.keys().map(text)))),
    function("sprig_empty", 1..=1, |call| Ok(Value::Bool(!call.args[0].is_truthy()))),
    function("sprig_default", 1..=2, |call| {
        Ok(call.args.get(1).filter(|given| given.is_truthy()).unwrap_or(&call.args[0]).clone())
    }),
    function("sprig_coalesce", 0..=ANY, |call| {
        Ok(call.args.iter().find(|arg| arg.is_truthy()).cloned().unwrap_or(Value::Nil))
    }),
    function("sprig_ternary", 3..=3, |call| Ok(call.args[usize::from(!call.args[2].is_truthy())].clone())),
];

fn holds(whole: &Value, part: &Value) -> bool {
    let is_same = |item: &Value| item == part || item.as_float().is_some_and(|it| Some(it) == part.as_float());
    match (whole, part) {
        (Value::List(items), _) => items.iter().any(is_same),
        (Value::String(whole), Value::String(part)) => whole.contains(&**part),
        _ => false,
    }
}

fn count_held(call: &mut Call, is_enough: fn(usize, usize) -> bool) -> Outcome {
    let (wanted, weight) = (call.list(0)?, call.context.weigh(&call.args[1])?);
    call.context.spend(wanted.len(), weight)?;
    Ok(Value::Bool(is_enough(wanted.iter().filter(|part| holds(&call.args[1], part)).count(), wanted.len())))
}

fn range(call: &mut Call) -> Outcome {
    let range = if call.args.len() == 1 { 0..call.integer(0)? } else { call.integer(0)?..call.integer(1)? };
    call.context.spend(range.size_hint().0, STEP)?;
    Ok(list(range.map(Value::Int)))
}

fn field_text<'a>(value: &'a Value, name: &str) -> &'a str {
    value.field(name).and_then(Value::as_str).unwrap_or_default()
}

fn grouped(members: impl IntoIterator<Item = (String, Value)>) -> Value {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    members.into_iter().for_each(|(group, member)| groups.entry(group).or_default().push(member));
    map(groups.into_iter().map(|(group, members)| (group, list(members))))
}

fn by_key(call: &mut Call) -> Outcome {
    Ok(grouped(call.list(0)?.iter().filter_map(|pair| {
        let (group, key) = field_text(pair, "Key").split_once('/')?;
        let fields =
            [("Key", text(key)), ("Path", pair.field("Path")?.clone()), ("Value", pair.field("Value")?.clone())];
        Some((group.to_owned(), call.context.record(None, fields)))
    })))
}

fn by_tag(call: &mut Call) -> Outcome {
    Ok(grouped(call.list(0)?.iter().flat_map(|service| {
        let tags = if let Some(Value::List(tags)) = service.field("Tags") { &**tags } else { &[] };
        tags.iter().map(move |tag| (tag.to_string(), service.clone()))
    })))
}

/// Takes keys such as `rack,slot|int`. A number is padded, so that the groups sort by it.
fn by_meta(call: &mut Call) -> Outcome {
    let (keys, services) = (call.text(0)?, call.list(1)?);
    let weight = call.context.weigh(&call.args[1])?;
    call.context.spend(keys.split(',').count(), weight.saturating_add(services.len().saturating_mul(keys.len())))?;
    Ok(grouped(services.iter().map(|service| {
        let meta = service.field("ServiceMeta").unwrap_or(&Value::Nil);
        let parts = keys.split(',').map(|key| match (key.strip_suffix("|int"), field_text(meta, key)) {
            (Some(key), _) => format!("{:05}", field_text(meta, key).parse::<i64>().unwrap_or(0)),
            (None, "") => format!("_no_{key}_"),
            (None, value) => value.to_owned(),
        });
        (parts.collect::<Vec<_>>().join("_"), service.clone())
    })))
}

fn explode<'a>(call: &mut Call, pairs: impl Iterator<Item = (&'a str, &'a Value)>) -> Outcome {
    let mut root = Map::new();
    for (path, value) in pairs {
        let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
        if folders.split('/').count() > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut folder = &mut root;
        for part in folders.split('/').filter(|part| !part.is_empty()) {
            call.context.spend(usize::from(!folder.contains_key(part)), MAP)?;
            match folder.entry(part.into()).or_insert_with(|| Value::Map(Arc::default())) {
                Value::Map(inner) => folder = Arc::make_mut(inner),
                _ => return Err("a key has both a value and keys under it".into()),
            }
        }
        folder.insert(name.into(), value.clone());
    }
    Ok(Value::Map(Arc::new(root)))
}

fn merge(under: &Map, over: &Map) -> Value {
    let mut merged = under.clone();
    for (key, value) in over {
        let value = match (under.get(key), value) {
            (Some(Value::Map(under)), Value::Map(over)) => merge(under, over),
            _ => value.clone(),
        };
        merged.insert(Arc::clone(key), value);
    }
    Value::Map(Arc::new(merged))
}

fn scratch(call: &Call) -> Result<Option<Value>, String> {
    let (name, context) = (call.text(0)?, &*call.context);
    let as_map = || context.scratch_maps.get(name).map(|entries| Value::Map(Arc::new(entries.clone())));
    Ok(context.scratch.get(name).cloned().or_else(as_map))
}

/// Takes a key and a value, after the name of a map if it is for one.
fn put(call: &mut Call, overwrites: bool) -> Outcome {
    let last = call.args.len() - 1;
    let (first, key) = (call.text(0)?, call.text(last - 1)?);
    let context = &mut *call.context;
    let entries = if last == 2 { context.scratch_maps.entry(first.into()).or_default() } else { &mut context.scratch };
    if overwrites || !entries.contains_key(key) {
        entries.insert(key.into(), call.args[last].clone());
    }
    Ok(text(""))
}
