//! The functions that read services and nodes.
//!
//! Their argument has the form `NAME?OPTIONS@LOCATION~NEAR|FILTER`, and is parsed into a [`Locator`]. A string such as
//! `"?@~|"` lists the parts that a function accepts.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::query::{Answer, Host, Instance, Query};
use orch_model::{Name, NodeId};
use ring::digest::{SHA256, digest};

use super::locator::{Locator, require_same_as_task};
use super::{IfMissing, Library, read_query, records};
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::library::signature::Argument;
use crate::value::Value;

const STATUSES: [&str; 5] = ["any", "passing", "warning", "critical", "maintenance"];
/// The characters, besides letters and digits, that are allowed in `TAG.NAME`.
const NAME_PUNCTUATION: &str = "-_.=:";

type TagsByService = BTreeMap<Name, BTreeSet<String>>;

pub fn register(library: &mut Library) {
    library.add("service", service).with_example_result(|| records::health_services(&[records::example()]));
    library.add("services", services).with_example_result(|| records::consul_snippets(&example_tags()));
    library.add("nomadService", nomad_service).with_example_result(|| records::nomad_services(&[records::example()]));
    library.add("nomadServices", nomad_services).with_example_result(|| records::nomad_snippets(&example_tags()));
    library
        .add("node", node)
        .with_example_result(|| records::catalog_node(&records::example().node, &[records::example()]));
    library.add("nodes", nodes).with_example_result(|| records::nodes(&[records::example().node]));
    // In consul-template, the optional argument of `datacenters` leaves out those that are unreachable. Here all are
    // reachable, so it is ignored.
    library
        .add("datacenters", |context: &mut Context, _: Option<Value>| {
            hosts(context).map(|hosts| Value::texts(hosts.iter().map(|host| &host.datacenter).collect::<BTreeSet<_>>()))
        })
        .with_example_result(|| Value::texts([""]));
}

fn example_tags() -> TagsByService {
    [(Name::default(), [String::new()].into())].into()
}

/// Returns the instances in a query's result that `is_wanted` accepts. Every instance that is examined counts against
/// the work limit.
fn read_instances(context: &mut Context, query: Query, is_wanted: impl Fn(&Instance) -> bool) -> Result<Vec<Instance>> {
    let found = read_query(context, query, IfMissing::Proceed, |answer| match answer {
        Answer::Service(all) => Some((all.len(), all.iter().filter(|instance| is_wanted(instance)).cloned().collect())),
        _ => None,
    });
    let (examined, found) = found?.unwrap_or_default();
    context.charge_work(examined, STEP_COST).map(|()| found)
}

/// The instances of `[TAG.]NAME`, limited to the locator's datacenter and namespace if it has them.
fn instances(context: &mut Context, locator: &Locator, query: fn(Name) -> Query) -> Result<Vec<Instance>> {
    let (tag, name) = locator.name.rsplit_once('.').map_or((None, locator.name), |(tag, name)| (Some(tag), name));
    if name.is_empty() {
        return Ok(Vec::new());
    }
    read_instances(context, query(name.into()), |instance| {
        tag.is_none_or(|tag| instance.tags.iter().any(|candidate| candidate == tag))
            && locator.location.is_none_or(|name| instance.node.datacenter == name)
            && locator.namespace.is_none_or(|name| instance.job.namespace() == name)
    })
}

fn service(context: &mut Context, wanted: Option<String>, statuses: Option<String>) -> Result<Value> {
    let locator = Locator::parse(wanted.as_deref().unwrap_or_default(), "?@~|")?;
    locator.check_name(context, NAME_PUNCTUATION)?;
    let statuses = locator.filter.or(statuses.as_deref()).unwrap_or("passing");
    let statuses: BTreeSet<_> = statuses.split(',').map(str::trim).filter(|status| !status.is_empty()).collect();
    if !statuses.iter().all(|status| STATUSES.contains(status)) {
        return Err("a status must be any, passing, warning or critical".into());
    }
    let mut found = instances(context, &locator, |name| Query::ConsulService { name })?;
    found.retain(|instance| statuses.contains("any") || statuses.contains(instance.status.to_string().as_str()));
    let is_near = near_node_test(context, locator.near)?;
    found.sort_by_cached_key(|instance| (!is_near(&instance.node), instance.node.name.clone(), instance.id.clone()));
    Ok(records::health_services(&found))
}

/// Returns a test for the node that `~NEAR` names. orch measures no round-trip times, so that node is sorted first and
/// the others keep their order.
fn near_node_test<'a>(context: &Context, near: Option<&'a str>) -> Result<impl Fn(&Host) -> bool + use<'a>> {
    let own = own_node(context)?;
    Ok(move |host: &Host| if near == Some("_agent") { Some(host.id) == own } else { near == Some(&host.name) })
}

fn own_node(context: &Context) -> Result<Option<NodeId>> {
    Ok(context.env("node.unique.id")?.and_then(|id| id.parse().ok()))
}

/// With a count and a key before the name, this picks that many instances by rendezvous hashing, so a key keeps most of
/// its picks when instances come and go.
fn nomad_service(context: &mut Context, first: Value, key: Option<String>, name: Option<String>) -> Result<Value> {
    let (choice, wanted) = match (key, name) {
        (None, _) => (None, String::read(&first, context)?),
        (Some(key), Some(name)) => (Some((usize::read(&first, context)?, key)), name),
        (Some(_), None) => return Err("give a name, or a count, a key and a name".into()),
    };
    let mut locator = Locator::parse(&wanted, "@")?;
    locator.check_name(context, NAME_PUNCTUATION)?;
    locator.location = legacy_datacenter(context, locator.location)?;
    let mut found = instances(context, &locator, |name| Query::Service { name })?;
    if let Some((count, key)) = choice {
        context.charge_work(found.len(), STEP_COST + key.len())?;
        found.sort_by_cached_key(|instance| {
            digest(&SHA256, format!("{key}{}", instance.id).as_bytes()).as_ref().to_vec()
        });
        found.truncate(count);
    }
    Ok(records::nomad_services(&found))
}

/// The datacenter that `nomadService` filters by, if any. In Nomad, `@` is followed by the region, which filters
/// nothing. orch 0.1 took it for a datacenter, and jobs that were stored then must still render, so a known datacenter
/// is accepted too.
fn legacy_datacenter<'a>(context: &mut Context, location: Option<&'a str>) -> Result<Option<&'a str>> {
    match location {
        Some(name) if Some(name) != context.env("NOMAD_REGION")? => {
            let is_known = hosts(context)?.iter().any(|host| host.datacenter == name);
            if is_known { Ok(location) } else { Err("after @ can only come the cluster's own region".into()) }
        }
        _ => Ok(None),
    }
}

fn tags_by_name(context: &mut Context, query: Query) -> Result<TagsByService> {
    let pick = |answer: &Answer| if let Answer::Services(all) = answer { Some(all.clone()) } else { None };
    Ok(read_query(context, query, IfMissing::Proceed, pick)?.unwrap_or_default())
}

/// Parses the argument of a function that lists everything, which takes a scope but no name.
fn parse_scope<'a>(text: &'a Option<String>, markers: &str) -> Result<Locator<'a>> {
    let locator = Locator::parse(text.as_deref().unwrap_or_default(), markers)?;
    if locator.name.is_empty() {
        Ok(locator)
    } else {
        Err("it takes no name; put @ before a datacenter or a region".into())
    }
}

fn services(context: &mut Context, scope: Option<String>) -> Result<Value> {
    let scope = parse_scope(&scope, "?@")?;
    let mut all = tags_by_name(context, Query::ConsulServices)?;
    // The list of services has no datacenters or namespaces, so filtering by those means reading the instances of each
    // service.
    if scope.location.or(scope.namespace).is_some() {
        for name in std::mem::take(&mut all).into_keys() {
            for instance in instances(context, &Locator { name: &name, ..scope }, |name| Query::ConsulService { name })?
            {
                all.entry(name.clone()).or_default().extend(instance.tags);
            }
        }
    }
    Ok(records::consul_snippets(&all))
}

fn nomad_services(context: &mut Context, scope: Option<String>) -> Result<Value> {
    require_same_as_task(context, parse_scope(&scope, "@")?.location, "NOMAD_REGION", "region")?;
    Ok(records::nomad_snippets(&tags_by_name(context, Query::Services)?))
}

fn hosts(context: &mut Context) -> Result<Vec<Host>> {
    let pick = |answer: &Answer| if let Answer::Nodes(all) = answer { Some(all.clone()) } else { None };
    let hosts = read_query(context, Query::Nodes, IfMissing::Proceed, pick)?.unwrap_or_default();
    context.charge_work(hosts.len(), STEP_COST).map(|()| hosts)
}

fn nodes(context: &mut Context, scope: Option<String>) -> Result<Value> {
    let scope = parse_scope(&scope, "?@~")?;
    let mut found = hosts(context)?;
    let is_near = near_node_test(context, scope.near)?;
    found.retain(|host| scope.location.is_none_or(|name| host.datacenter == name));
    found.sort_by_key(|host| !is_near(host));
    Ok(records::nodes(&found))
}

/// Looks up a node by name, or the task's own node if no name is given. The task's own node must exist, so in that case
/// the template waits until the node is listed.
fn node(context: &mut Context, wanted: Option<String>) -> Result<Value> {
    let Locator { name, location, .. } = Locator::parse(wanted.as_deref().unwrap_or_default(), "?@")?;
    let own = own_node(context)?;
    let if_missing = if name.is_empty() { IfMissing::Wait } else { IfMissing::Proceed };
    let is_wanted_node = |host: &&Host| match name {
        "" => Some(host.id) == own,
        _ => host.name == name && location.is_none_or(|location| host.datacenter == location),
    };
    let found = read_query(context, Query::Nodes, if_missing, |answer| match answer {
        Answer::Nodes(all) => all.iter().find(is_wanted_node).cloned(),
        _ => None,
    });
    let Some(host) = found? else { return Ok(Value::Nil) };
    Ok(records::catalog_node(&host, &read_instances(context, Query::ConsulServicesOn { node: host.id }, |_| true)?))
}
