//! Compares the cluster at two moments. Nothing here does I/O.
//!
//! [`compare`] finds the objects that differ, and [`Authors`] reads from the history who changed each.

mod fields;

use std::collections::{BTreeMap, BTreeSet};

use orch_model::acl::{Level, PoolCapability, VariableCapability};
use orch_model::{Entry, JobKey, Name};
use orch_nomad::diff::{DiffKind, FieldDiff};
use orch_nomad::history::Change;
use orch_state::Cluster;
use orch_state::mentions::{self, Configured};

use self::fields::Fields;
use crate::access::Need;
use crate::http::Namespaces;
use crate::nomad::diff::diff_jobs;
use crate::nomad::job::diff_side;
use crate::scan::Visitor;

/// Returns up to `limit` of the changes that the caller may see, and how many more there are.
pub fn compare(
    before: &Cluster,
    after: &Cluster,
    namespaces: &Namespaces,
    limit: usize,
) -> (BTreeMap<Configured, Change>, usize) {
    let mut objects: Vec<_> = [before, after].into_iter().flat_map(objects).collect();
    objects.sort_unstable();
    objects.dedup();
    let differing = objects.into_iter().filter(|object| may_see(namespaces, object)).filter_map(|object| {
        let [old, new] = [before, after].map(|cluster| fields::of(cluster, &object));
        (old != new).then_some((object, old, new))
    });
    let mut differing: Vec<_> = differing.collect();
    // A busy periodic job must not push the changes that people have made off the list.
    differing.sort_by_key(|(object, ..)| matches!(object, Configured::Job(job) if job.launched_by().is_some()));
    let omitted = differing.len().saturating_sub(limit);
    let changes = differing.into_iter().take(limit).map(|(object, old, new)| {
        let change = describe(&object, [before, after], old, new);
        (object, change)
    });
    (changes.collect(), omitted)
}

fn objects(cluster: &Cluster) -> impl Iterator<Item = Configured> {
    let (access, scopes) = (cluster.access(), cluster.scopes());
    (cluster.jobs(..).map(|job| Configured::Job(job.key().clone())))
        .chain(cluster.nodes(..).map(|node| Configured::Node(node.id)))
        .chain(cluster.variables(None, "").map(|variable| Configured::Variable(variable.metadata.key.clone())))
        .chain(access.policies().map(|row| Configured::Policy(row.value.name.clone())))
        .chain(access.tokens().map(|row| Configured::Token(row.value.accessor)))
        .chain(scopes.namespaces().map(|row| Configured::Namespace(row.value.name.clone())))
        .chain(scopes.pools().map(|row| Configured::Pool(row.value.name.clone())))
        .chain([Configured::Settings])
}

fn may_see(namespaces: &Namespaces, object: &Configured) -> bool {
    let rights = || namespaces.caller.rights();
    let is_asked_for = |namespace: &str| namespaces.only.as_deref().is_none_or(|only| only == namespace);
    match object {
        Configured::Job(job) => namespaces.includes_job(job),
        Configured::Node(_) => rights().satisfy(Need::READ_NODE, None),
        Configured::Variable(key) => {
            is_asked_for(&key.namespace) && rights().on_variable(VariableCapability::List, &key.namespace, &key.path)
        }
        Configured::Policy(_) | Configured::Token(_) => rights().satisfy(Need::Management, None),
        Configured::Namespace(name) => is_asked_for(name) && rights().in_namespace(Need::IN_NAMESPACE, name),
        Configured::Pool(name) => rights().on_node_pool(PoolCapability::Read, name),
        Configured::Settings => rights().satisfy(Need::Operator(Level::Read), None),
    }
}

fn describe(object: &Configured, [before, after]: [&Cluster; 2], old: Option<Fields>, new: Option<Fields>) -> Change {
    let name_field = || new.iter().chain(&old).find_map(|fields| fields.get("Name")).cloned().unwrap_or_default();
    let (kind, namespace, name) = match object {
        Configured::Job(job) => ("job", Some(job.namespace()), job.id().to_owned()),
        Configured::Node(id) => ("node", None, format!("{} ({})", name_field(), id.short())),
        Configured::Variable(key) => ("variable", Some(&*key.namespace), key.path.to_string()),
        Configured::Policy(name) => ("policy", None, name.to_string()),
        Configured::Token(id) => ("token", None, format!("{} ({})", name_field(), id.short())),
        Configured::Namespace(name) => ("namespace", None, name.to_string()),
        Configured::Pool(name) => ("node pool", None, name.to_string()),
        Configured::Settings => ("settings", None, "of the scheduler".to_owned()),
    };
    let job_diff = |key: &JobKey| {
        let (old, new) = before.job(key).zip(after.job(key))?;
        Some(diff_jobs(Some(diff_side(&old.latest)), diff_side(&new.latest))).filter(|diff| diff.kind != DiffKind::None)
    };
    Change {
        kind: Name::new_static(kind),
        namespace: namespace.map(Into::into),
        name,
        change: kind_of_change(old.is_some(), new.is_some()),
        by: Vec::new(),
        fields: differing_fields(old.unwrap_or_default(), new.unwrap_or_default()),
        job: if let Configured::Job(key) = object { job_diff(key) } else { None },
    }
}

fn differing_fields(mut old: Fields, mut new: Fields) -> Vec<FieldDiff> {
    let names: BTreeSet<String> = old.keys().chain(new.keys()).cloned().collect();
    let differing = names.into_iter().filter_map(|name| {
        let (old, new) = (old.remove(&name), new.remove(&name));
        (old != new).then(|| FieldDiff {
            kind: kind_of_change(old.is_some(), new.is_some()),
            name,
            old: old.unwrap_or_default(),
            new: new.unwrap_or_default(),
            annotations: Default::default(),
        })
    });
    differing.collect()
}

fn kind_of_change(existed: bool, exists: bool) -> DiffKind {
    match (existed, exists) {
        (false, _) => DiffKind::Added,
        (true, false) => DiffKind::Deleted,
        (true, true) => DiffKind::Edited,
    }
}

/// Adds to each change the actors of the events that configured its object.
pub struct Authors(BTreeMap<Configured, Change>);

impl Authors {
    const MAX_PER_CHANGE: usize = 20;

    pub fn of(changes: BTreeMap<Configured, Change>) -> Self {
        Self(changes)
    }

    pub fn finish(self) -> Vec<Change> {
        self.0.into_values().collect()
    }
}

impl Visitor for Authors {
    fn visit(&mut self, entry: &Entry) {
        for object in entry.events().filter_map(mentions::configured) {
            let Some(Change { by, .. }) = self.0.get_mut(&object) else { continue };
            let actor = entry.record.actor.to_string();
            if by.len() < Self::MAX_PER_CHANGE && !by.contains(&actor) {
                by.push(actor);
            }
        }
    }

    fn is_done(&self) -> bool {
        self.0.is_empty()
    }
}
