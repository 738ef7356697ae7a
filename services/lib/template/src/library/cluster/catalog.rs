//! Services and nodes.

use std::collections::{BTreeMap, BTreeSet};

use orch_model::query::{Answer, Host, Instance, Query};
use orch_model::{Name, NodeId};
use ring::digest::{SHA256, digest};

use super::locator::{Locator, require_own};
use super::{Absence, Library, ask, records};
use crate::context::{Context, STEP};
use crate::error::Result;
use crate::library::signature::Argument;
use crate::value::Value;

const STATUSES: [&str; 5] = ["any", "passing", "warning", "critical", "maintenance"];
/// Besides letters and digits, in a service's name with its tag.
const NAME_SIGNS: &str = "-_.=:";

type Tags = BTreeMap<Name, BTreeSet<String>>;

pub fn register(library: &mut Library) {
    library.add("service", service).gives(|| records::health_services(&[records::example()]));
    library.add("services", services).gives(|| records::consul_snippets(&example_tags()));
    library.add("nomadService", nomad_service).gives(|| records::nomad_services(&[records::example()]));
    library.add("nomadServices", nomad_services).gives(|| records::nomad_snippets(&example_tags()));
    library.add("node", node).gives(|| records::catalog_node(&records::example().node, &[records::example()]));
    library.add("nodes", nodes).gives(|| records::nodes(&[records::example().node]));
    // The argument asks to leave out those that cannot be reached, and here all can.
    library
        .add("datacenters", |context: &mut Context, _: Option<Value>| {
            hosts(context).map(|hosts| Value::texts(hosts.iter().map(|host| &host.datacenter).collect::<BTreeSet<_>>()))
        })
        .gives(|| Value::texts([""]));
}

fn example_tags() -> Tags {
    [(Name::default(), [String::new()].into())].into()
}

/// Pays for a look at each instance in the answer, and for the records of those that it gives.
fn listed(context: &mut Context, query: Query, is_wanted: impl Fn(&Instance) -> bool) -> Result<Vec<Instance>> {
    let found = ask(context, query, Absence::Counts, |answer| match answer {
        Answer::Service(all) => Some((all.len(), all.iter().filter(|it| is_wanted(it)).cloned().collect())),
        _ => None,
    });
    let (seen, found) = found?.unwrap_or_default();
    context.spend(seen, STEP).map(|()| found)
}

/// Those that `[TAG.]NAME` means, in the locator's datacenter and namespace if it has them.
fn instances(context: &mut Context, locator: &Locator, query: fn(Name) -> Query) -> Result<Vec<Instance>> {
    let (tag, name) = locator.name.rsplit_once('.').map_or((None, locator.name), |(tag, name)| (Some(tag), name));
    if name.is_empty() {
        return Ok(Vec::new());
    }
    listed(context, query(name.into()), |it| {
        tag.is_none_or(|tag| it.tags.iter().any(|own| own == tag))
            && locator.place.is_none_or(|name| it.node.datacenter == name)
            && locator.namespace.is_none_or(|name| it.job.namespace() == name)
    })
}

fn service(context: &mut Context, wanted: Option<String>, statuses: Option<String>) -> Result<Value> {
    let locator = Locator::parse(wanted.as_deref().unwrap_or_default(), "?@~|")?;
    locator.check_name(context, NAME_SIGNS)?;
    let statuses = locator.filter.or(statuses.as_deref()).unwrap_or("passing");
    let statuses: BTreeSet<_> = statuses.split(',').map(str::trim).filter(|status| !status.is_empty()).collect();
    if !statuses.iter().all(|status| STATUSES.contains(status)) {
        return Err("a status must be any, passing, warning or critical".into());
    }
    let mut found = instances(context, &locator, |name| Query::ConsulService { name })?;
    found.retain(|it| statuses.contains("any") || statuses.contains(it.status.to_string().as_str()));
    let is_near = nearness(context, locator.near)?;
    found.sort_by_cached_key(|it| (!is_near(&it.node), it.node.name.clone(), it.id.clone()));
    Ok(records::health_services(&found))
}

/// orch measures no round trips, so the one node that `~NEAR` names comes first, and the others keep their order.
fn nearness<'a>(context: &Context, near: Option<&'a str>) -> Result<impl Fn(&Host) -> bool + use<'a>> {
    let own = own_node(context)?;
    Ok(move |host: &Host| if near == Some("_agent") { Some(host.id) == own } else { near == Some(&host.name) })
}

fn own_node(context: &Context) -> Result<Option<NodeId>> {
    Ok(context.env("node.unique.id")?.and_then(|id| id.parse().ok()))
}

/// With a count and a key before the name, it picks that many by rendezvous hashing: a key keeps most of its picks when
/// instances come and go.
fn nomad_service(context: &mut Context, first: Value, key: Option<String>, name: Option<String>) -> Result<Value> {
    let (choice, wanted) = match (key, name) {
        (None, _) => (None, String::read(&first, context)?),
        (Some(key), Some(name)) => (Some((usize::read(&first, context)?, key)), name),
        (Some(_), None) => return Err("give a name, or a count, a key and a name".into()),
    };
    let mut locator = Locator::parse(&wanted, "@")?;
    locator.check_name(context, NAME_SIGNS)?;
    locator.place = datacenter_in_place_of_region(context, locator.place)?;
    let mut found = instances(context, &locator, |name| Query::Service { name })?;
    if let Some((count, key)) = choice {
        context.spend(found.len(), STEP + key.len())?;
        found.sort_by_cached_key(|it| digest(&SHA256, format!("{key}{}", it.id).as_bytes()).as_ref().to_vec());
        found.truncate(count);
    }
    Ok(records::nomad_services(&found))
}

/// What follows `@` is the region, which leaves nothing out. Templates that release 0.1 stored name a datacenter there.
fn datacenter_in_place_of_region<'a>(context: &mut Context, place: Option<&'a str>) -> Result<Option<&'a str>> {
    match place {
        Some(name) if Some(name) != context.env("NOMAD_REGION")? => {
            let is_known = hosts(context)?.iter().any(|host| host.datacenter == name);
            if is_known { Ok(place) } else { Err("after @ can only come the cluster's own region".into()) }
        }
        _ => Ok(None),
    }
}

fn tags_by_name(context: &mut Context, query: Query) -> Result<Tags> {
    let pick = |answer: &Answer| if let Answer::Services(all) = answer { Some(all.clone()) } else { None };
    Ok(ask(context, query, Absence::Counts, pick)?.unwrap_or_default())
}

/// For a function that lists all there is.
fn nameless<'a>(text: &'a Option<String>, marks: &str) -> Result<Locator<'a>> {
    let locator = Locator::parse(text.as_deref().unwrap_or_default(), marks)?;
    if locator.name.is_empty() {
        Ok(locator)
    } else {
        Err("it takes no name; put @ before a datacenter or a region".into())
    }
}

fn services(context: &mut Context, scope: Option<String>) -> Result<Value> {
    let scope = nameless(&scope, "?@")?;
    let mut all = tags_by_name(context, Query::ConsulServices)?;
    // Only the instances say where a service is.
    if scope.place.or(scope.namespace).is_some() {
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
    require_own(context, nameless(&scope, "@")?.place, "NOMAD_REGION", "region")?;
    Ok(records::nomad_snippets(&tags_by_name(context, Query::Services)?))
}

fn hosts(context: &mut Context) -> Result<Vec<Host>> {
    let pick = |answer: &Answer| if let Answer::Nodes(all) = answer { Some(all.clone()) } else { None };
    let hosts = ask(context, Query::Nodes, Absence::Counts, pick)?.unwrap_or_default();
    context.spend(hosts.len(), STEP).map(|()| hosts)
}

fn nodes(context: &mut Context, scope: Option<String>) -> Result<Value> {
    let scope = nameless(&scope, "?@~")?;
    let (mut found, is_near) = (hosts(context)?, nearness(context, scope.near)?);
    found.retain(|host| scope.place.is_none_or(|name| host.datacenter == name));
    found.sort_by_key(|host| !is_near(host));
    Ok(records::nodes(&found))
}

/// Without a name, it is the task's own. That is waited for, since the task proves that it exists.
fn node(context: &mut Context, wanted: Option<String>) -> Result<Value> {
    let Locator { name, place, .. } = Locator::parse(wanted.as_deref().unwrap_or_default(), "?@")?;
    let (own, absence) = (own_node(context)?, if name.is_empty() { Absence::Waits } else { Absence::Counts });
    let is_meant = |host: &&Host| match name {
        "" => Some(host.id) == own,
        _ => host.name == name && place.is_none_or(|place| host.datacenter == place),
    };
    let found = ask(context, Query::Nodes, absence, |answer| match answer {
        Answer::Nodes(all) => all.iter().find(is_meant).cloned(),
        _ => None,
    });
    let Some(host) = found? else { return Ok(Value::Nil) };
    Ok(records::catalog_node(&host, &listed(context, Query::ConsulServicesOn { node: host.id }, |_| true)?))
}
