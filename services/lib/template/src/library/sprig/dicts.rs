//! Sprig's functions on maps. `set`, `unset` and the merges change their first argument.

use std::rc::Rc;

use super::{Library, Rest};
use crate::context::{Context, MAP_COST, STEP_COST};
use crate::error::Result;
use crate::library::collections::merge;
use crate::library::signature::Argument;
use crate::value::{Key, Map, Text, Value};

type Dict = Rc<Map>;

pub fn register(library: &mut Library) {
    library.add("sprig_dict", |context: &mut Context, Rest(all): Rest<Value>| {
        let entries = all.chunks(2).map(|pair| (pair[0].to_text(), pair.get(1).cloned().unwrap_or_else(|| "".into())));
        context.charge_work(1, MAP_COST).map(|()| Value::map(entries))
    });
    library.add("sprig_get", |dict: Dict, key: Text| dict.get(key).unwrap_or_else(|| "".into())).without_value_charge();
    library.add("sprig_hasKey", |dict: Dict, key: Text| dict.get(key).is_some()).without_value_charge();
    library
        .add("sprig_set", |context: &mut Context, dict: Dict, key: Text, value: Value| {
            context.insert(&dict, key, value).map(|()| Value::Map(dict))
        })
        .without_value_charge();
    library
        .add("sprig_unset", |dict: Dict, key: Text| {
            let removed = dict.entries.borrow_mut().remove(&key.into());
            drop(removed);
            Value::Map(dict)
        })
        .without_value_charge();
    library.add("sprig_dig", dig).without_value_charge();

    library.add("sprig_keys", |Rest(dicts): Rest<Dict>| {
        Value::texts(dicts.iter().flat_map(|dict| dict.pairs()).map(|(key, _)| key.to_text()))
    });
    library.add("sprig_values", |dict: Dict| dict.entries().values().cloned().collect::<Vec<_>>());
    library.add("sprig_pluck", |key: Text, Rest(dicts): Rest<Dict>| {
        dicts.iter().filter_map(|dict| dict.get(key.clone())).collect::<Vec<_>>()
    });
    library.add("sprig_pick", |context: &mut Context, dict: Dict, Rest(keys): Rest<Text>| {
        context
            .charge_work(1, MAP_COST)
            .map(|()| Value::map(keys.into_iter().filter_map(|key| Some((key.clone(), dict.get(key)?)))))
    });
    library.add("sprig_omit", |context: &mut Context, dict: Dict, Rest(keys): Rest<Text>| {
        let mut kept = dict.entries().clone();
        for key in keys {
            kept.remove(&Key::Text(key));
        }
        context.charge_work(1, MAP_COST).map(|()| Value::map(kept))
    });
    for (names, overwrites) in
        [("sprig_merge sprig_mustMerge", false), ("sprig_mergeOverwrite sprig_mustMergeOverwrite", true)]
    {
        library.add_aliases(names, move |context: &mut Context, into: Dict, Rest(others): Rest<Dict>| {
            others.iter().try_for_each(|from| merge(context, &into, from, overwrites, 0)).map(|()| Value::Map(into))
        });
    }
    library.add_aliases("sprig_deepCopy sprig_mustDeepCopy", |context: &mut Context, value: Value| {
        deep_copy(context, &value)
    });
}

/// Looks up a path of keys. The arguments are the keys, then a default, and last the map.
fn dig(context: &mut Context, Rest(args): Rest<Value>) -> Result<Value> {
    let [keys @ .., default, dict] = &args[..] else { return Err(DIG_USAGE.into()) };
    let mut found = Some(dict.clone()).filter(|_| !keys.is_empty()).ok_or(DIG_USAGE)?;
    for key in keys {
        context.charge_work(1, STEP_COST)?;
        match Dict::read(&found, context)?.get(Text::read(key, context)?) {
            Some(inner) => found = inner,
            None => return Ok(default.clone()),
        }
    }
    Ok(found)
}

const DIG_USAGE: &str = "it takes at least one key, a default and a map";

fn deep_copy(context: &mut Context, value: &Value) -> Result<Value> {
    Ok(match value {
        Value::List(list) if !list.is_nil => {
            let items = list.items.iter().map(|item| deep_copy(context, item));
            Value::list_of(list.type_name, items.collect::<Result<Vec<_>>>()?)
        }
        Value::Map(map) => {
            context.charge_work(1, MAP_COST)?;
            let entries = map.pairs().into_iter().map(|(key, item)| Ok((key, deep_copy(context, &item)?)));
            Map::new(map.type_name, map.zero.clone(), entries.collect::<Result<Vec<_>>>()?).into()
        }
        _ => value.clone(),
    })
}
