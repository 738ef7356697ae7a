//! Consul's keys.

use orch_model::query::{Answer, Query};

use super::locator::{Locator, require_own};
use super::{Absence, Library, ask};
use crate::context::{Context, STEP};
use crate::error::Result;
use crate::value::{Record, Text, Value};

const PAIRS: &str = "[]*dependency.KeyPair";

pub fn register(library: &mut Library) {
    library.add("key", |context: &mut Context, path: String| {
        key(context, &path, Absence::Waits).map(Option::unwrap_or_default)
    });
    library.add("keyExists", |context: &mut Context, path: String| {
        key(context, &path, Absence::Counts).map(|it| it.is_some())
    });
    library.add("keyOrDefault", |context: &mut Context, path: String, default: Value| {
        key(context, &path, Absence::Counts).map(|found| found.filter(|it| !it.is_empty()).map_or(default, Value::Text))
    });
    for (name, absence, is_deep) in [
        ("ls", Absence::Counts, false),
        ("safeLs", Absence::Waits, false),
        ("tree", Absence::Counts, true),
        ("safeTree", Absence::Waits, true),
    ] {
        let list = move |context: &mut Context, prefix: String| tree(context, &prefix, absence, is_deep);
        library.add(name, list).gives(|| Value::list_of(PAIRS, [pair("", "", "")]));
    }
}

fn path<'a>(context: &Context, text: &'a str) -> Result<&'a str> {
    let Locator { name, namespace, place, .. } = Locator::parse(text, "?@")?;
    require_own(context, place, "NOMAD_DC", "datacenter")?;
    require_own(context, namespace, "NOMAD_NAMESPACE", "namespace")?;
    Ok(name.trim().trim_start_matches('/'))
}

fn key(context: &mut Context, text: &str, absence: Absence) -> Result<Option<Text>> {
    let key = path(context, text)?;
    if key.is_empty() {
        return Ok(None);
    }
    ask(context, Query::Key { key: key.into() }, absence, |answer| match answer {
        Answer::Key(Some(value)) => Some(value.expose().into()),
        _ => None,
    })
}

fn tree(context: &mut Context, text: &str, absence: Absence, is_deep: bool) -> Result<Value> {
    let prefix = path(context, text)?;
    let is_wanted = |key: &&str| !key.is_empty() && !key.ends_with('/') && (is_deep || !key.contains('/'));
    let found = ask(context, Query::Tree { prefix: prefix.into() }, absence, |answer| match answer {
        Answer::Tree(all) if !all.is_empty() => {
            let pairs = all.iter().filter_map(|(path, value)| {
                let key = Some(path.strip_prefix(prefix)?.trim_start_matches('/')).filter(is_wanted)?;
                Some(pair(path, key, value.expose()))
            });
            Some((all.len(), pairs.collect::<Vec<_>>()))
        }
        _ => None,
    });
    let (seen, pairs) = found?.unwrap_or_default();
    context.spend(seen, STEP).map(|()| Value::list_of(PAIRS, pairs))
}

fn pair(path: &str, key: &str, value: &str) -> Value {
    let texts = [("Path", path), ("Key", key), ("Value", value)].map(|(name, text)| (name, Value::from(text)));
    let numbers = ["CreateIndex", "ModifyIndex", "LockIndex", "Flags"].map(|name| (name, Value::Uint(0)));
    Record::new("*dependency.KeyPair", [&texts[..], &numbers, &[("Session", "".into())]].concat()).into()
}
