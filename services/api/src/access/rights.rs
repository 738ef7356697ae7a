//! The rights that routes need, and the rights that a set of policies grants. Precedence follows Nomad's rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use orch_model::Name;
use orch_model::acl::{Capability, Level, PoolCapability, Rules, VariableCapability, VolumeCapability};

/// The right that a route requires of its caller. Where several capabilities are listed, any one is enough.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// No token is required.
    Public,
    /// Any valid token. The handler shows only what belongs to that token.
    Token,
    /// A capability in the namespace that the query names. For `*` any namespace is enough, and the handler filters the
    /// list with `Namespaces`.
    Namespace(&'static [Capability]),
    /// A capability in the namespace of the job, alloc or other object that the request is about. That object is not
    /// known until the handler runs, so it is checked then, from a read's `Watch` or a write's `Command`.
    Object(&'static [Capability]),
    /// The capability on at least one path. The handler checks the actual path with
    /// [`Caller::require_variable`](super::Caller::require_variable).
    Variables(VariableCapability),
    /// The capability on at least one node pool. The handler checks the actual pool with
    /// [`Caller::require_pool`](super::Caller::require_pool).
    Pool(PoolCapability),
    Node(Level),
    Agent(Level),
    Operator(Level),
    /// The right to read the audit trail, in every namespace.
    Audit,
    Management,
    /// Any one of these. The handler filters what it shows.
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
    /// For routes that show events. Each event must also pass [`Caller::sees_event`](super::Caller::sees_event).
    pub const READ_EVENTS: Self =
        Self::Any(&[Self::READ_OBJECT, Self::READ_NODE, Self::Operator(Level::Read), Self::Audit]);
    pub const CHECK_HISTORY: Self = Self::Any(&[Self::Operator(Level::Write), Self::Audit]);

    /// For routes that explain the past of any kind of object. The handler filters what it shows.
    pub const READ_HISTORY: Self = Self::Any(&[Self::READ_EVENTS, Self::Variables(VariableCapability::List)]);

    /// Returns the capabilities, any one of which lets the caller see a job's objects through a route with this need.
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
            Self::Namespace(any) | Self::Object(any) => write!(f, "the capability {}", join_with_or(any)),
            Self::Variables(capability) => write!(f, "the capability {capability} on the variable's path"),
            Self::Pool(capability) => write!(f, "the capability {capability} on the node pool"),
            Self::Node(level) => write!(f, "node:{level}"),
            Self::Agent(level) => write!(f, "agent:{level}"),
            Self::Operator(level) => write!(f, "operator:{level}"),
            Self::Audit => f.write_str("audit:read"),
            Self::Management => f.write_str("a management token"),
            Self::Any(needs) => f.write_str(&join_with_or(needs)),
        }
    }
}

fn join_with_or(choices: &[impl ToString]) -> String {
    choices.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rights {
    /// The rights of a management token, and of every caller when ACLs are disabled.
    All,
    Only(Box<Rules>),
}

impl Rights {
    /// Merges policies. Rules with the same pattern are added together, and a `deny` among them wins.
    pub fn of<'a>(policies: impl IntoIterator<Item = &'a Rules>) -> Self {
        let mut merged = Rules::default();
        for Rules { namespaces, node_pools, host_volumes, node, agent, operator, audit } in policies {
            for (pattern, rule) in namespaces {
                let into = merged.namespaces.entry(pattern.clone()).or_default();
                into.capabilities.extend(&rule.capabilities);
                merge_into(&mut into.variables, &rule.variables);
            }
            merge_into(&mut merged.node_pools, node_pools);
            merge_into(&mut merged.host_volumes, host_volumes);
            merged.node = merged.node.max(*node);
            merged.agent = merged.agent.max(*agent);
            merged.operator = merged.operator.max(*operator);
            merged.audit = merged.audit.max(*audit);
        }
        Self::Only(Box::new(merged))
    }

    /// Whether these rights satisfy `need`. `namespace` is the one that the query names, or `None` for `*`.
    /// [`Need::TokenAccessor`] does not depend on policies, so [`Caller`](super::Caller) checks it instead.
    pub fn satisfy(&self, need: Need, namespace: Option<&str>) -> bool {
        let Self::Only(rules) = self else { return true };
        let reaches =
            |granted: Option<Level>, wanted| granted.is_some_and(|granted| granted != Level::Deny && granted >= wanted);
        match (need, namespace) {
            (Need::Public, _) => true,
            (Need::Token | Need::Management, _) => false,
            (Need::Namespace(any), Some(namespace)) => self.in_namespace(any, namespace),
            (Need::Namespace(any) | Need::Object(any), _) => {
                rules.namespaces.values().any(|rule| allows(&rule.capabilities, Capability::Deny, any))
            }
            (Need::Variables(wanted), _) => (rules.namespaces.values().flat_map(|rule| rule.variables.values()))
                .any(|granted| allows(granted, VariableCapability::Deny, &[wanted])),
            (Need::Pool(wanted), _) => {
                rules.node_pools.values().any(|granted| allows(granted, PoolCapability::Deny, &[wanted]))
            }
            (Need::Node(wanted), _) => reaches(rules.node, wanted),
            (Need::Agent(wanted), _) => reaches(rules.agent, wanted),
            (Need::Operator(wanted), _) => reaches(rules.operator, wanted),
            (Need::Audit, _) => reaches(rules.audit, Level::Read),
            (Need::Any(needs), _) => needs.iter().any(|&need| self.satisfy(need, namespace)),
        }
    }

    /// Whether at least one of the capabilities in `any` is granted in the namespace.
    pub fn in_namespace(&self, any: &[Capability], namespace: &str) -> bool {
        let Self::Only(rules) = self else { return true };
        closest_rule(&rules.namespaces, namespace).is_some_and(|rule| allows(&rule.capabilities, Capability::Deny, any))
    }

    /// Whether the capability is granted on a variable. Denying a namespace denies its variables too.
    pub fn on_variable(&self, wanted: VariableCapability, namespace: &str, path: &str) -> bool {
        let Self::Only(rules) = self else { return true };
        let rule =
            closest_rule(&rules.namespaces, namespace).filter(|rule| !rule.capabilities.contains(&Capability::Deny));
        rule.and_then(|rule| closest_rule(&rule.variables, path))
            .is_some_and(|granted| allows(granted, VariableCapability::Deny, &[wanted]))
    }

    pub fn on_node_pool(&self, wanted: PoolCapability, pool: &str) -> bool {
        let Self::Only(rules) = self else { return true };
        closest_rule(&rules.node_pools, pool).is_some_and(|granted| allows(granted, PoolCapability::Deny, &[wanted]))
    }

    /// The right to mount a volume read-write includes mounting it read-only.
    pub fn may_mount(&self, volume: &str, read_only: bool) -> bool {
        use VolumeCapability::*;
        let Self::Only(rules) = self else { return true };
        let any: &[_] = if read_only { &[MountReadonly, MountReadwrite] } else { &[MountReadwrite] };
        closest_rule(&rules.host_volumes, volume).is_some_and(|granted| allows(granted, Deny, any))
    }
}

fn merge_into<C: Ord + Copy>(merged: &mut BTreeMap<Name, BTreeSet<C>>, other: &BTreeMap<Name, BTreeSet<C>>) {
    for (pattern, capabilities) in other {
        merged.entry(pattern.clone()).or_default().extend(capabilities);
    }
}

fn allows<C: Ord>(granted: &BTreeSet<C>, deny: C, any: &[C]) -> bool {
    !granted.contains(&deny) && any.iter().any(|wanted| granted.contains(wanted))
}

/// Returns the one rule that applies to `name`: an exact match, or else the first pattern whose wildcards match the
/// fewest characters.
fn closest_rule<'a, R>(rules: &'a BTreeMap<Name, R>, name: &str) -> Option<&'a R> {
    rules.get(name).or_else(|| {
        let matching = rules.iter().filter(|(pattern, _)| matches(pattern, name));
        let wildcard_length = |pattern: &str| name.len() + pattern.matches('*').count() - pattern.len();
        matching.min_by_key(|(pattern, _)| wildcard_length(pattern)).map(|(_, rule)| rule)
    })
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let Some(rest) = parts.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = parts.next_back() else { return rest.is_empty() };
    parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)).is_some_and(|rest| rest.ends_with(last))
}
