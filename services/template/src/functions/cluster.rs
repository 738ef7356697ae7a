//! What a template reads from outside: the task's variables, the catalog, variables, keys and files.

use std::collections::BTreeSet;

use gotmpl::Value;
use orch_events::Name;
use orch_events::job::Labels;
use orch_events::query::{Answer, Host, Instance, Query};
use orch_events::variable::Metadata;
use sha2::{Digest, Sha256};

use super::{Call, Function, Outcome, function, list, map, text};
use crate::context::{Context, Shape};
use crate::{Fact, Need};

pub const FUNCTIONS: &[Function] = &[
    function("env", 1..=1, |call| Ok(text(env(call.context, call.text(0)?).unwrap_or_default()))),
    function("envOrDefault", 2..=2, |call| Ok(text(env(call.context, call.text(0)?).unwrap_or(call.text(1)?)))),
    function("mustEnv", 1..=1, |call| {
        let name = call.text(0)?;
        env(call.context, name).filter(|it| !it.is_empty()).map(text).ok_or_else(|| format!("{name:?} is not set"))
    }),
    function("file", 1..=1, file),
    function("service", 1..=2, service),
    function("services", 0..=0, |call| services(call, Query::ConsulServices)),
    function("nomadService", 1..=3, nomad_service),
    function("nomadServices", 0..=0, |call| services(call, Query::Services)),
    function("node", 0..=1, node),
    function("nodes", 0..=0, |call| Ok(list(hosts(call)?.iter().map(|host| host_record(call.context, host))))),
    function("datacenters", 0..=1, |call| {
        let names: BTreeSet<_> = hosts(call)?.into_iter().map(|host| host.datacenter).collect();
        Ok(list(names.iter().map(text)))
    }),
    function("nomadVar", 1..=1, |call| Ok(variable(call, Absence::Waits)?.unwrap_or(Value::Nil))),
    function("nomadVarExists", 1..=1, |call| Ok(Value::Bool(variable(call, Absence::Counts)?.is_some()))),
    function("nomadVarList", 0..=1, |call| variables(call, Absence::Counts)),
    function("nomadVarListSafe", 0..=1, |call| variables(call, Absence::Waits)),
    function("key", 1..=1, |call| Ok(text(key(call, Absence::Waits)?.unwrap_or_default()))),
    function("keyExists", 1..=1, |call| Ok(Value::Bool(key(call, Absence::Counts)?.is_some()))),
    function("keyOrDefault", 2..=2, |call| {
        Ok(key(call, Absence::Counts)?.filter(|value| !value.is_empty()).map_or_else(|| call.args[1].clone(), text))
    }),
    function("ls", 1..=1, |call| tree(call, Absence::Counts, |key| !key.contains('/'))),
    function("safeLs", 1..=1, |call| tree(call, Absence::Waits, |key| !key.contains('/'))),
    function("tree", 1..=1, |call| tree(call, Absence::Counts, |_| true)),
    function("safeTree", 1..=1, |call| tree(call, Absence::Waits, |_| true)),
];

/// What it means when there is nothing where a function looks.
#[derive(Clone, Copy, PartialEq)]
enum Absence {
    Counts,
    Waits,
}

fn env<'a>(context: &'a Context, name: &str) -> Option<&'a str> {
    context.around.env.get(name).map(String::as_str)
}

/// `pick` takes what is wanted out of the answer, and gives `None` where that is absent.
fn ask<T>(
    call: &mut Call,
    query: Query,
    absence: Absence,
    pick: impl FnOnce(&Answer) -> Option<T>,
) -> Result<Option<T>, String> {
    let need = Need::Cluster(query);
    let fact = call.context.read(&need)?;
    let found = if let Some(Fact::Answer(answer)) = fact.as_deref() { pick(answer) } else { None };
    if found.is_none() && absence == Absence::Waits {
        call.context.missing.insert(need);
    }
    Ok(found)
}

fn file(call: &mut Call) -> Outcome {
    let need = Need::File(call.text(0)?.to_owned());
    if let Some(Fact::File(Some(content))) = call.context.read(&need)?.as_deref() {
        return Ok(text(content));
    }
    call.context.missing.insert(need);
    Ok(text(""))
}

/// Those that `[TAG.]NAME[@DATACENTER]` means.
fn instances(call: &mut Call, wanted: &str, query: fn(Name) -> Query) -> Result<Vec<Instance>, String> {
    if wanted.contains(['~', '?']) {
        return Err("orch does not support ~ and ? in a service's name".into());
    }
    let (wanted, datacenter) = wanted.split_once('@').map_or((wanted, None), |(rest, name)| (rest, Some(name)));
    let (tag, name) = wanted.rsplit_once('.').map_or((None, wanted), |(tag, name)| (Some(tag), name));
    if name.is_empty() {
        return Ok(Vec::new());
    }
    let fits = |it: &&Instance| {
        tag.is_none_or(|tag| it.tags.iter().any(|own| own == tag))
            && datacenter.is_none_or(|name| it.node.datacenter == name)
    };
    let found = ask(call, query(name.into()), Absence::Counts, |answer| match answer {
        Answer::Service(all) => Some(all.iter().filter(fits).cloned().collect()),
        _ => None,
    });
    Ok(found?.unwrap_or_default())
}

fn service(call: &mut Call) -> Outcome {
    let (wanted, statuses) = call.text(0)?.split_once('|').unwrap_or((call.text(0)?, call.text_or(1, "passing")?));
    let statuses: BTreeSet<_> = statuses.split(',').map(str::trim).collect();
    if !statuses.iter().all(|status| ["any", "passing", "warning", "critical", "maintenance"].contains(status)) {
        return Err("a status must be any, passing, warning or critical".into());
    }
    let mut found = instances(call, wanted, |name| Query::ConsulService { name })?;
    found.retain(|it| statuses.contains("any") || statuses.contains(it.status.to_string().as_str()));
    found.sort_by(|one, other| (&one.node.name, &one.id).cmp(&(&other.node.name, &other.id)));
    Ok(list(found.iter().map(|it| {
        let (passing, warning) = it.weights.map_or((1, 1), |weights| (weights.passing, weights.warning));
        let weights = [("Passing", Value::Int(passing.into())), ("Warning", Value::Int(warning.into()))];
        let fields = [
            ("ID", text(&it.id)),
            ("Name", text(&it.name)),
            ("Address", text(&it.address)),
            ("Port", Value::Int(it.port.unwrap_or(0).into())),
            ("Tags", tags(&it.tags)),
            ("Status", text(it.status.to_string())),
            ("Weights", map(weights)),
            ("ServiceMeta", labels(&it.meta)),
            ("ServiceTaggedAddresses", labels(&it.tagged_addresses)),
            ("Node", text(&it.node.name)),
            ("NodeID", text(it.node.id.to_string())),
            ("NodeAddress", text(it.node.address.to_string())),
            ("NodeMeta", labels(&Labels::new())),
            ("NodeTaggedAddresses", addresses(&it.node)),
        ];
        call.context.record(None, fields)
    })))
}

/// With a count and a key before the name, it picks that many by rendezvous hashing: a key keeps most of its picks when
/// instances come and go.
fn nomad_service(call: &mut Call) -> Outcome {
    let wanted = call.text(call.args.len() - 1)?;
    let mut found = instances(call, wanted, |name| Query::Service { name })?;
    match call.args.len() {
        1 => {}
        3 => {
            let keyed = Sha256::new().chain_update(call.text(1)?);
            found.sort_by_cached_key(|it| keyed.clone().chain_update(&it.id).finalize());
            found.truncate(call.count(0)?);
        }
        _ => return Err("give a name, or a count, a key and a name".into()),
    }
    Ok(list(found.iter().map(|it| {
        let fields = [
            ("ID", text(&it.id)),
            ("Name", text(&it.name)),
            ("Address", text(&it.address)),
            ("Port", Value::Int(it.port.unwrap_or(0).into())),
            ("Tags", tags(&it.tags)),
            ("Node", text(it.node.id.to_string())),
            ("Datacenter", text(&it.node.datacenter)),
            ("JobID", text(it.job.id())),
            ("AllocID", text(it.alloc.to_string())),
        ];
        call.context.record(None, fields)
    })))
}

fn services(call: &mut Call, query: Query) -> Outcome {
    let found = ask(call, query, Absence::Counts, |answer| match answer {
        Answer::Services(all) => Some(all.clone()),
        _ => None,
    });
    let each = found?.into_iter().flatten();
    Ok(list(each.map(|(name, own)| call.context.record(None, [("Name", text(name)), ("Tags", tags(&own))]))))
}

fn hosts(call: &mut Call) -> Result<Vec<Host>, String> {
    let pick = |answer: &Answer| if let Answer::Nodes(all) = answer { Some(all.clone()) } else { None };
    Ok(ask(call, Query::Nodes, Absence::Counts, pick)?.unwrap_or_default())
}

/// Without a name, it is the task's own. That is waited for, since the task proves that it exists.
fn node(call: &mut Call) -> Outcome {
    let (name, own) = (call.text_or(0, "")?, env(call.context, "node.unique.id").and_then(|id| id.parse().ok()));
    let is_meant = |host: &&Host| if name.is_empty() { Some(host.id) == own } else { host.name == name };
    let absence = if name.is_empty() { Absence::Waits } else { Absence::Counts };
    let found = ask(call, Query::Nodes, absence, |answer| match answer {
        Answer::Nodes(all) => all.iter().find(is_meant).cloned(),
        _ => None,
    });
    Ok(found?.map_or(Value::Nil, |host| {
        let record = host_record(call.context, &host);
        call.context.record(None, [("Node", record)])
    }))
}

fn host_record(context: &mut Context, host: &Host) -> Value {
    let fields = [
        ("ID", text(host.id.to_string())),
        ("Node", text(&host.name)),
        ("Address", text(host.address.to_string())),
        ("Datacenter", text(&host.datacenter)),
        ("TaggedAddresses", addresses(host)),
        ("Meta", labels(&Labels::new())),
    ];
    context.record(None, fields)
}

fn addresses(host: &Host) -> Value {
    map(["lan", "wan"].map(|network| (network, text(host.address.to_string()))))
}

fn tags<'a>(tags: impl IntoIterator<Item = &'a String>) -> Value {
    list(tags.into_iter().collect::<BTreeSet<_>>().into_iter().map(text))
}

fn labels(labels: &Labels) -> Value {
    map(labels.iter().map(|(key, value)| (key, text(value))))
}

/// The first argument, as `PATH[@SCOPE]`. Only the task's own scope can be read, which the variable `own` names.
fn path<'a>(call: &Call<'a>, own: &str) -> Result<&'a str, String> {
    let (path, scope) = call.text_or(0, "")?.split_once('@').unwrap_or((call.text_or(0, "")?, ""));
    if !scope.is_empty() && Some(scope) != env(call.context, own) {
        return Err(format!("after @ can only come the task's own {own}"));
    }
    Ok(path.trim().trim_start_matches('/'))
}

fn variable(call: &mut Call, absence: Absence) -> Result<Option<Value>, String> {
    let path = path(call, "NOMAD_NAMESPACE")?.trim_end_matches('/').into();
    let pick = |answer: &Answer| if let Answer::Variable(found) = answer { found.clone() } else { None };
    Ok(ask(call, Query::Variable { path }, absence, pick)?.map(|opened| {
        let items = opened.items.iter().map(|(name, value)| (name.as_str().into(), text(value.expose()))).collect();
        let metadata = metadata_record(call.context, &opened.metadata);
        call.context.shaped(items, Shape::Items { metadata })
    }))
}

fn variables(call: &mut Call, absence: Absence) -> Outcome {
    let prefix = path(call, "NOMAD_NAMESPACE")?.into();
    let found = ask(call, Query::Variables { prefix }, absence, |answer| match answer {
        Answer::Variables(all) if !all.is_empty() => Some(all.clone()),
        _ => None,
    });
    Ok(list(found?.iter().flatten().map(|metadata| metadata_record(call.context, metadata))))
}

fn metadata_record(context: &mut Context, Metadata { key, created, modified }: &Metadata) -> Value {
    let fields = [
        ("Path", text(&key.path)),
        ("Namespace", text(&key.namespace)),
        ("CreateIndex", Value::Uint(created.index.0)),
        ("ModifyIndex", Value::Uint(modified.index.0)),
        ("CreateTime", text(created.time.to_utc().to_string())),
        ("ModifyTime", text(modified.time.to_utc().to_string())),
    ];
    context.record(Some(&key.path), fields)
}

fn key(call: &mut Call, absence: Absence) -> Result<Option<String>, String> {
    let key = path(call, "NOMAD_DC")?;
    if key.is_empty() {
        return Ok(None);
    }
    ask(call, Query::Key { key: key.into() }, absence, |answer| match answer {
        Answer::Key(Some(value)) => Some(value.expose().to_owned()),
        _ => None,
    })
}

fn tree(call: &mut Call, absence: Absence, is_wanted: fn(&str) -> bool) -> Outcome {
    let prefix = path(call, "NOMAD_DC")?;
    let found = ask(call, Query::Tree { prefix: prefix.into() }, absence, |answer| match answer {
        Answer::Tree(all) if !all.is_empty() => Some(all.clone()),
        _ => None,
    });
    Ok(list(found?.iter().flatten().filter_map(|(path, value)| {
        let key = path.strip_prefix(prefix)?.trim_start_matches('/');
        let fields = [("Key", text(key)), ("Path", text(path)), ("Value", text(value.expose()))];
        (!key.is_empty() && !key.ends_with('/') && is_wanted(key)).then(|| call.context.record(None, fields))
    })))
}
