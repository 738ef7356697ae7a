//! Functions on lists, sets and maps.

use std::collections::BTreeSet;

use super::{Args, CallResult, Function, UNLIMITED, function};
use crate::file::number::Number;
use crate::file::value::{Map, Value};

/// The longest list that `range` makes, as in Nomad.
const MAX_RANGE: usize = 1024;

pub(super) const FUNCTIONS: &[Function] = &[
    function("chunklist", 2..=2, chunklist),
    function("coalesce", 1..=UNLIMITED, coalesce),
    function("coalescelist", 1..=UNLIMITED, coalescelist),
    function("compact", 1..=1, compact),
    function("concat", 1..=UNLIMITED, |args| Ok(Value::List(args.convert_rest(0, Value::as_list)?.concat()))),
    function("contains", 2..=2, |args| Ok(args.list(0)?.contains(&args.values[1]).into())),
    function("distinct", 1..=1, distinct),
    function("element", 2..=2, element),
    function("flatten", 1..=1, |args| Ok(flatten(args.list(0)?).into_iter().cloned().collect())),
    function("index", 2..=2, index),
    function("keys", 1..=1, |args| Ok(args.map(0)?.keys().cloned().collect())),
    function("length", 1..=1, length),
    function("lookup", 3..=3, |args| Ok(args.map(0)?.get(&args.text(1)?).unwrap_or(&args.values[2]).clone())),
    function("merge", 0..=UNLIMITED, merge),
    function("range", 1..=3, range),
    function("reverse", 1..=1, reverse),
    function("setintersection", 1..=UNLIMITED, setintersection),
    function("setproduct", 2..=UNLIMITED, setproduct),
    function("setunion", 1..=UNLIMITED, |args| Ok(Value::set(args.convert_rest(0, Value::as_list)?.concat()))),
    function("slice", 3..=3, slice),
    function("sort", 1..=1, sort),
    function("values", 1..=1, |args| Ok(args.map(0)?.values().cloned().collect())),
    function("zipmap", 2..=2, zipmap),
];

fn chunklist(args: &Args) -> CallResult {
    let size = Some(args.unsigned(1)?).filter(|size| *size > 0).unwrap_or(usize::MAX);
    Ok(args.list(0)?.chunks(size).map(|chunk| Value::List(chunk.to_vec())).collect())
}

fn coalesce(args: &Args) -> CallResult {
    let first = args.values.iter().find(|value| **value != Value::Null).ok_or("every argument is null")?;
    let any_text = args.values.iter().any(|value| matches!(value, Value::String(_)));
    if any_text { first.to_text().map(Value::String) } else { Ok(first.clone()) }
}

fn coalescelist(args: &Args) -> CallResult {
    let lists = args.convert_rest(0, |value| if *value == Value::Null { Ok(&[][..]) } else { value.as_list() })?;
    Ok(Value::List(lists.into_iter().find(|list| !list.is_empty()).ok_or("every list is empty")?.to_vec()))
}

fn compact(args: &Args) -> CallResult {
    let kept = args.list(0)?.iter().filter(|item| **item != Value::Null && **item != "".into());
    kept.map(Value::to_text).collect()
}

fn distinct(args: &Args) -> CallResult {
    let mut seen = BTreeSet::new();
    Ok(Value::unify_types(args.list(0)?.to_vec()).into_iter().filter(|item| seen.insert(item.clone())).collect())
}

fn element(args: &Args) -> CallResult {
    let list = args.list(0)?;
    let index = args.integer(1)?.checked_rem_euclid(list.len() as i64).ok_or("the list is empty")?;
    Ok(list[index as usize].clone())
}

fn flatten(items: &[Value]) -> Vec<&Value> {
    items.iter().flat_map(|item| item.as_list().map_or_else(|_| vec![item], flatten)).collect()
}

/// Returns the item at a position or a key, as Nomad does. Given a list and a value that is not a number, which Nomad
/// refuses, it returns that value's position, as Nomad's manual describes.
fn index(args: &Args) -> CallResult {
    match args.values {
        [Value::Map(items), _] => items.get(&args.text(1)?).cloned().ok_or_else(|| "the map has no such key".into()),
        [_, Value::Number(_)] => {
            args.list(0)?.get(args.unsigned(1)?).cloned().ok_or_else(|| "the list is too short".into())
        }
        _ => {
            Ok(args.list(0)?.iter().position(|item| *item == args.values[1]).ok_or("the list has no such item")?.into())
        }
    }
}

fn length(args: &Args) -> CallResult {
    match &args.values[0] {
        Value::Map(items) => Ok(items.len().into()),
        Value::String(_) => Err("this counts the items of a list or map; use `strlen` for a string".into()),
        _ => Ok(args.list(0)?.len().into()),
    }
}

fn merge(args: &Args) -> CallResult {
    let maps =
        args.convert_rest(0, |value| if *value == Value::Null { Ok(Map::new()) } else { value.as_map().cloned() })?;
    Ok(Value::map(maps.into_iter().flatten().collect()))
}

fn range(args: &Args) -> CallResult {
    let numbers = args.convert_rest(0, Value::to_float)?;
    let (start, end) = if numbers.len() == 1 { (0.0, numbers[0]) } else { (numbers[0], numbers[1]) };
    let step = numbers.get(2).copied().unwrap_or(if end < start { -1.0 } else { 1.0 });
    if step == 0.0 || (end - start) * step < 0.0 {
        return Err("the step must lead from the start towards the end".into());
    }
    let steps = (0..=MAX_RANGE).map(|index| start + step * index as f64);
    let items = steps
        .take_while(|number| (end - number) * step > 0.0)
        .map(|number| Number::rounded(number).map(Value::Number))
        .collect::<Result<Vec<_>, _>>()?;
    if items.len() > MAX_RANGE {
        return Err(format!("a range can hold at most {MAX_RANGE} numbers"));
    }
    Ok(Value::List(items))
}

/// Nomad reverses strings, although its manual says lists. This does both.
fn reverse(args: &Args) -> CallResult {
    match args.values[0].as_list() {
        Ok(items) => Ok(items.iter().rev().cloned().collect()),
        Err(_) => Ok(args.text(0)?.chars().rev().collect::<String>().into()),
    }
}

fn setintersection(args: &Args) -> CallResult {
    let lists = args.convert_rest(0, Value::as_list)?;
    // Types are unified across all of the lists, so that `1` in one matches `"1"` in another.
    let mut unified = Value::unify_types(lists.concat()).into_iter();
    let sets = lists.iter().map(|list| BTreeSet::from_iter(unified.by_ref().take(list.len())));
    let common = sets.reduce(|common, set| &common & &set).unwrap_or_default();
    Ok(Value::Set(common.into_iter().collect()))
}

fn setproduct(args: &Args) -> CallResult {
    let lists = args.convert_rest(0, Value::as_list)?;
    let count = lists.iter().fold(1_usize, |count, list| count.saturating_mul(list.len()));
    let mut rows = Vec::new();
    for mut number in 0..count {
        let mut row = Vec::new();
        for list in lists.iter().rev() {
            row.push(list[number % list.len()].clone());
            number /= list.len();
        }
        let row = row.into_iter().rev().collect();
        args.budget.spend_on_value(&row)?;
        rows.push(row);
    }
    let any_set = args.values.iter().any(|value| matches!(value, Value::Set(_)));
    Ok(if any_set { Value::set(rows) } else { Value::List(rows) })
}

fn slice(args: &Args) -> CallResult {
    let list = args.list(0)?;
    let start = args.unsigned(1)?;
    let end = args.unsigned(2)?;
    let part =
        list.get(start..end).ok_or_else(|| format!("{start} to {end} is not within a list of {}", list.len()))?;
    Ok(Value::List(part.to_vec()))
}

fn sort(args: &Args) -> CallResult {
    let mut texts = args.get(0, Value::to_texts)?;
    texts.sort();
    Ok(texts.into_iter().collect())
}

fn zipmap(args: &Args) -> CallResult {
    let keys = args.get(0, Value::to_texts)?;
    let values = args.list(1)?;
    if keys.len() != values.len() {
        return Err(format!("there are {} keys but {} values", keys.len(), values.len()));
    }
    Ok(Value::map(keys.into_iter().zip(values.iter().cloned()).collect()))
}
