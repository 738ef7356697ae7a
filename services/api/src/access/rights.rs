//! What routes need, and what policies add up to. The rules of precedence are Nomad's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use orch_model::Name;
use orch_model::acl::{Capability, Level, PoolCapability, Rules, VariableCapability, VolumeCapability};

/// What a route asks of its caller. Of several capabilities, any one will do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Public,
    /// Any token at all. The handler shows it only what is its own.
    Token,
    /// In the namespace that the query names. For `*` any will do, and `Namespaces::hold` filters the list.
    Namespace(&'static [Capability]),
    /// In the namespace of the job, alloc or other object itself, which a read's `Watch` or a write's `Command` names.
    Object(&'static [Capability]),
    /// On some path. The handler checks its own with [`Caller::require_variable`](super::Caller::require_variable).
    Variables(VariableCapability),
    /// On some node pool. The handler checks its own with [`Caller::require_pool`](super::Caller::require_pool).
    Pool(PoolCapability),
    Node(Level),
    Agent(Level),
    Operator(Level),
    Management,
    /// One of these. The handler filters what it shows.
    Any(&'static [Need]),
}

impl Need {
    /// Any of these lets a caller see that a namespace exists.
    pub const IN_NAMESPACE: &[Capability] = &[Capability::ListJobs, Capability::ReadJob, Capability::SubmitJob];
    pub const READ_JOB: Self = Self::Namespace(&[Capability::ReadJob]);
    pub const READ_OBJECT: Self = Self::Object(&[Capability::ReadJob]);
    pub const READ_NODE: Self = Self::Node(Level::Read);
    pub const WRITE_NODE: Self = Self::Node(Level::Write);
    pub const SEARCH: Self = Self::Any(&[Self::READ_JOB, Self::READ_NODE, Self::Variables(VariableCapability::List)]);
    /// For what shows events, each of which must pass [`Caller::sees_event`](super::Caller::sees_event).
    pub const READ_EVENTS: Self = Self::Any(&[Self::READ_OBJECT, Self::READ_NODE, Self::Operator(Level::Read)]);

    /// What it takes to see a job's things through such a route.
    pub(super) fn capabilities(self) -> &'static [Capability] {
        match self {
            Self::Namespace(any) | Self::Object(any) => any,
            _ => &[Capability::ReadJob],
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Public => f.write_str("nothing"),
            Self::Token => f.write_str("a token"),
            Self::Namespace(any) | Self::Object(any) => write!(f, "the capability {}", either(any)),
            Self::Variables(capability) => write!(f, "the capability {capability} on the variable's path"),
            Self::Pool(capability) => write!(f, "the capability {capability} on the node pool"),
            Self::Node(level) => write!(f, "node:{level}"),
            Self::Agent(level) => write!(f, "agent:{level}"),
            Self::Operator(level) => write!(f, "operator:{level}"),
            Self::Management => f.write_str("a management token"),
            Self::Any(needs) => f.write_str(&either(needs)),
        }
    }
}

fn either(choices: &[impl ToString]) -> String {
    choices.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rights {
    /// Those of a management token, and everyone's where tokens are not in use.
    All,
    Only(Box<Rules>),
}

impl Rights {
    /// Rules under the same pattern add up, and a `deny` among them wins.
    pub fn of<'a>(policies: impl IntoIterator<Item = &'a Rules>) -> Self {
        let mut sum = Rules::default();
        for Rules { namespaces, node_pools, host_volumes, node, agent, operator } in policies {
            for (pattern, rule) in namespaces {
                let into = sum.namespaces.entry(pattern.clone()).or_default();
                into.capabilities.extend(&rule.capabilities);
                add(&mut into.variables, &rule.variables);
            }
            add(&mut sum.node_pools, node_pools);
            add(&mut sum.host_volumes, host_volumes);
            (sum.node, sum.agent, sum.operator) =
                (sum.node.max(*node), sum.agent.max(*agent), sum.operator.max(*operator));
        }
        Self::Only(Box::new(sum))
    }

    /// `namespace` is the one that the query names, or `None` for `*`. [`Need::Token`] is not for rights to meet.
    pub fn meet(&self, need: Need, namespace: Option<&str>) -> bool {
        let Self::Only(rules) = self else { return true };
        let reaches = |held: Option<Level>, wanted| held.is_some_and(|held| held != Level::Deny && held >= wanted);
        match (need, namespace) {
            (Need::Public, _) => true,
            (Need::Token | Need::Management, _) => false,
            (Need::Namespace(any), Some(namespace)) => self.in_namespace(any, namespace),
            (Need::Namespace(any) | Need::Object(any), _) => {
                rules.namespaces.values().any(|rule| allows(&rule.capabilities, Capability::Deny, any))
            }
            (Need::Variables(wanted), _) => (rules.namespaces.values().flat_map(|rule| rule.variables.values()))
                .any(|held| allows(held, VariableCapability::Deny, &[wanted])),
            (Need::Pool(wanted), _) => {
                rules.node_pools.values().any(|held| allows(held, PoolCapability::Deny, &[wanted]))
            }
            (Need::Node(wanted), _) => reaches(rules.node, wanted),
            (Need::Agent(wanted), _) => reaches(rules.agent, wanted),
            (Need::Operator(wanted), _) => reaches(rules.operator, wanted),
            (Need::Any(needs), _) => needs.iter().any(|&need| self.meet(need, namespace)),
        }
    }

    pub fn in_namespace(&self, any: &[Capability], namespace: &str) -> bool {
        let Self::Only(rules) = self else { return true };
        closest(&rules.namespaces, namespace).is_some_and(|rule| allows(&rule.capabilities, Capability::Deny, any))
    }

    /// A namespace that is denied hides its variables too.
    pub fn on_variable(&self, wanted: VariableCapability, namespace: &str, path: &str) -> bool {
        let Self::Only(rules) = self else { return true };
        let rule = closest(&rules.namespaces, namespace).filter(|rule| !rule.capabilities.contains(&Capability::Deny));
        rule.and_then(|rule| closest(&rule.variables, path))
            .is_some_and(|held| allows(held, VariableCapability::Deny, &[wanted]))
    }

    pub fn on_node_pool(&self, wanted: PoolCapability, pool: &str) -> bool {
        let Self::Only(rules) = self else { return true };
        closest(&rules.node_pools, pool).is_some_and(|held| allows(held, PoolCapability::Deny, &[wanted]))
    }

    /// Who may write to a volume may also mount it to read.
    pub fn may_mount(&self, volume: &str, read_only: bool) -> bool {
        use VolumeCapability::*;
        let Self::Only(rules) = self else { return true };
        let any: &[_] = if read_only { &[MountReadonly, MountReadwrite] } else { &[MountReadwrite] };
        closest(&rules.host_volumes, volume).is_some_and(|held| allows(held, Deny, any))
    }
}

fn add<C: Ord + Copy>(sum: &mut BTreeMap<Name, BTreeSet<C>>, more: &BTreeMap<Name, BTreeSet<C>>) {
    more.iter().for_each(|(pattern, capabilities)| sum.entry(pattern.clone()).or_default().extend(capabilities));
}

fn allows<C: Ord>(held: &BTreeSet<C>, deny: C, any: &[C]) -> bool {
    !held.contains(&deny) && any.iter().any(|wanted| held.contains(wanted))
}

/// The one rule that counts: the name's own, or else the first of those that leave least of it to their stars.
fn closest<'a, R>(rules: &'a BTreeMap<Name, R>, name: &str) -> Option<&'a R> {
    rules.get(name).or_else(|| {
        let matching = rules.iter().filter(|(pattern, _)| matches(pattern, name));
        let starred = |pattern: &str| name.len() + pattern.matches('*').count() - pattern.len();
        matching.min_by_key(|(pattern, _)| starred(pattern)).map(|(_, rule)| rule)
    })
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = parts.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
}
