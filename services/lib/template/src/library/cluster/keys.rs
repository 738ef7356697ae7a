//! The functions that read Consul's keys.

use orch_model::query::{Answer, Query};

use super::locator::{Locator, require_same_as_task};
use super::{IfMissing, Library, read_query};
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::value::{Record, Text, Value};

const PAIRS: &str = "[]*dependency.KeyPair";

pub fn register(library: &mut Library) {
    library.add("key", |context: &mut Context, path: String| {
        key(context, &path, IfMissing::Wait).map(Option::unwrap_or_default)
    });
    library.add("keyExists", |context: &mut Context, path: String| {
        key(context, &path, IfMissing::Proceed).map(|found| found.is_some())
    });
    library.add("keyOrDefault", |context: &mut Context, path: String, default: Value| {
        key(context, &path, IfMissing::Proceed)
            .map(|found| found.filter(|value| !value.is_empty()).map_or(default, Value::Text))
    });
    for (name, if_missing, is_recursive) in [
        ("ls", IfMissing::Proceed, false),
        ("safeLs", IfMissing::Wait, false),
        ("tree", IfMissing::Proceed, true),
        ("safeTree", IfMissing::Wait, true),
    ] {
        let list = move |context: &mut Context, prefix: String| tree(context, &prefix, if_missing, is_recursive);
        library.add(name, list).with_example_result(|| Value::list_of(PAIRS, [pair("", "", "")]));
    }
}

/// Returns the path in `PATH[?ns=NAMESPACE][@DATACENTER]`. Fails if the namespace or the datacenter is not the task's
/// own.
fn path<'a>(context: &Context, text: &'a str) -> Result<&'a str> {
    let Locator { name, namespace, location, .. } = Locator::parse(text, "?@")?;
    require_same_as_task(context, location, "NOMAD_DC", "datacenter")?;
    require_same_as_task(context, namespace, "NOMAD_NAMESPACE", "namespace")?;
    Ok(name.trim().trim_start_matches('/'))
}

fn key(context: &mut Context, text: &str, if_missing: IfMissing) -> Result<Option<Text>> {
    let key = path(context, text)?;
    if key.is_empty() {
        return Ok(None);
    }
    read_query(context, Query::Key { key: key.into() }, if_missing, |answer| match answer {
        Answer::Key(Some(value)) => Some(value.expose().into()),
        _ => None,
    })
}

fn tree(context: &mut Context, text: &str, if_missing: IfMissing, is_recursive: bool) -> Result<Value> {
    let prefix = path(context, text)?;
    let is_wanted = |key: &&str| !key.is_empty() && !key.ends_with('/') && (is_recursive || !key.contains('/'));
    let found = read_query(context, Query::Tree { prefix: prefix.into() }, if_missing, |answer| match answer {
        Answer::Tree(all) if !all.is_empty() => {
            let pairs = all.iter().filter_map(|(path, value)| {
                let key = Some(path.strip_prefix(prefix)?.trim_start_matches('/')).filter(is_wanted)?;
                Some(pair(path, key, value.expose()))
            });
            Some((all.len(), pairs.collect::<Vec<_>>()))
        }
        _ => None,
    });
    let (examined, pairs) = found?.unwrap_or_default();
    context.charge_work(examined, STEP_COST).map(|()| Value::list_of(PAIRS, pairs))
}

fn pair(path: &str, key: &str, value: &str) -> Value {
    let texts = [("Path", path), ("Key", key), ("Value", value)].map(|(name, text)| (name, Value::from(text)));
    let numbers = ["CreateIndex", "ModifyIndex", "LockIndex", "Flags"].map(|name| (name, Value::Uint(0)));
    Record::new("*dependency.KeyPair", [&texts[..], &numbers, &[("Session", "".into())]].concat()).into()
}
