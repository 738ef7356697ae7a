//! Sprig's functions on lists. None changes its argument.

use super::{Library, Rest};
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::value::Value;
use crate::value::compare::identical;

type List = Vec<Value>;

pub fn register(library: &mut Library) {
    library.add_aliases("sprig_list sprig_tuple", |Rest(items): Rest<Value>| items);
    library.add_aliases("sprig_append sprig_mustAppend sprig_push sprig_mustPush", |list: List, last: Value| {
        [list, vec![last]].concat()
    });
    library.add_aliases("sprig_prepend sprig_mustPrepend", |list: List, first: Value| [vec![first], list].concat());
    library.add("sprig_concat", |Rest(lists): Rest<List>| Value::list(lists.concat()).nil_if_empty());
    library.add_aliases("sprig_first sprig_mustFirst", |list: List| list.first().cloned().unwrap_or_default());
    library.add_aliases("sprig_last sprig_mustLast", |list: List| list.last().cloned().unwrap_or_default());
    library.add_aliases("sprig_rest sprig_mustRest", |list: List| remaining_items(list.split_first()));
    library.add_aliases("sprig_initial sprig_mustInitial", |list: List| remaining_items(list.split_last()));
    library.add_aliases("sprig_reverse sprig_mustReverse", |list: List| list.into_iter().rev().collect::<List>());
    library.add_aliases("sprig_compact sprig_mustCompact", |list: List| {
        list.into_iter().filter(Value::is_true).collect::<List>()
    });
    library.add_aliases("sprig_has sprig_mustHas", |item: Value, list: List| {
        list.iter().any(|other| identical(other, &item))
    });
    library.add_aliases("sprig_without sprig_mustWithout", without);
    library.add_aliases("sprig_uniq sprig_mustUniq", unique);
    library.add_aliases("sprig_slice sprig_mustSlice", slice);
    library.add_aliases("sprig_chunk sprig_mustChunk", |size: usize, list: List| -> Result<Value> {
        let chunks = list.chunks(Some(size).filter(|size| *size > 0).ok_or("the size must be at least 1")?);
        Ok(Value::list_of("[][]interface {}", chunks.map(|chunk| Value::list(chunk.to_vec()))))
    });

    library
        .add("sprig_until", |context: &mut Context, end: i64| steps(context, 0, end.into(), end.signum()).map(numbers));
    library.add("sprig_untilStep", |context: &mut Context, start: i64, end: i64, step: i64| {
        steps(context, start, end.into(), step).map(numbers)
    });
    library.add("sprig_seq", sequence);
}

fn remaining_items(split: Option<(&Value, &[Value])>) -> Value {
    split.map_or_else(|| Value::list([]).nil_if_empty(), |(_, others)| Value::list(others.to_vec()))
}

/// Whether `item` equals one of `others`. It charges for the comparisons.
fn is_among(context: &mut Context, item: &Value, others: &[Value]) -> Result<bool> {
    let cost = context.charge_for_value(item)?;
    context.charge_work(others.len(), cost / 4)?;
    context.check_time()?;
    Ok(others.iter().any(|other| identical(item, other)))
}

fn without(context: &mut Context, list: List, Rest(unwanted): Rest<Value>) -> Result<List> {
    let mut kept = Vec::new();
    for item in list {
        if !is_among(context, &item, &unwanted)? {
            kept.push(item);
        }
    }
    Ok(kept)
}

fn unique(context: &mut Context, list: List) -> Result<List> {
    let mut kept = Vec::new();
    for item in list {
        if !is_among(context, &item, &kept)? {
            kept.push(item);
        }
    }
    Ok(kept)
}

fn slice(list: Value, Rest(bounds): Rest<usize>) -> Result<Value> {
    let Value::List(list) = list else { return Err("argument 1 must be a list".into()) };
    if list.items.is_empty() {
        return Ok(Value::Nil);
    }
    let range = bounds.first().copied().unwrap_or(0)..bounds.get(1).copied().unwrap_or(list.items.len());
    Ok(Value::list_of(list.type_name, list.items.get(range).ok_or("the bounds are out of range")?.to_vec()))
}

/// The numbers from `start` up or down to just before `end`. There are none if `step` leads away from `end`.
fn steps(context: &mut Context, start: i64, end: i128, step: i64) -> Result<Vec<i64>> {
    let distance = end - i128::from(start);
    let is_towards_end = step != 0 && distance.signum() == step.signum().into();
    let count = if is_towards_end { distance.unsigned_abs().div_ceil(step.unsigned_abs().into()) } else { 0 };
    context.charge_work(count.try_into().unwrap_or(usize::MAX), STEP_COST)?;
    Ok((0..count as i64).map(|index| start.wrapping_add(index.wrapping_mul(step))).collect())
}

fn numbers(all: Vec<i64>) -> Value {
    Value::list_of("[]int", all.into_iter().map(Value::int))
}

/// Like the program `seq`, with spaces between the numbers.
fn sequence(context: &mut Context, Rest(args): Rest<i64>) -> Result<String> {
    let (start, step, last) = match args[..] {
        [last] => (1, None, last),
        [start, last] => (start, None, last),
        [start, step, last] => (start, Some(step), last),
        _ => return Ok(String::new()),
    };
    let direction = if last < start { -1 } else { 1 };
    let all = steps(context, start, i128::from(last) + i128::from(direction), step.unwrap_or(direction))?;
    Ok(all.iter().map(i64::to_string).collect::<Vec<_>>().join(" "))
}
