//! Resolves the names under `consul` against the catalog.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use orch_model::service::CheckStatus;
use orch_model::{Entropy, JobKey};
use orch_state::Cluster;
use orch_state::cluster::ServiceKey;
use simple_dns::RCODE;
use simple_dns::rdata::{CNAME, RData, SRV};

use crate::access::{Caller, Need};
use crate::catalog::{self, ServiceInstance};

pub const DOMAIN: &str = "consul";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum QueryType {
    A,
    Aaaa,
    Srv,
    Any,
    Other,
}

impl From<u16> for QueryType {
    fn from(code: u16) -> Self {
        match code {
            1 => Self::A,
            28 => Self::Aaaa,
            33 => Self::Srv,
            255 => Self::Any,
            _ => Self::Other,
        }
    }
}

/// A queried name under `consul`, parsed into what it asks for.
#[derive(Debug, PartialEq, Eq)]
pub enum Name<'a> {
    Service {
        name: &'a str,
        tag: Option<String>,
        namespace: Option<&'a str>,
        datacenter: Option<&'a str>,
    },
    Node {
        name: String,
        datacenter: Option<&'a str>,
    },
    /// The target of an SRV record, which encodes an IP address in hexadecimal.
    Address(IpAddr),
    /// An empty non-terminal, such as `service.consul`. Answering NXDOMAIN for it would hide the names below it from a
    /// resolver that queries one label at a time.
    EmptyNonTerminal,
    Unknown,
}

/// A host that a name resolves to.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// An IP address or a host's name.
    host: orch_model::Name,
    /// The port and the SRV weight.
    port: Option<(u16, u16)>,
}

/// A record with its owner name, for names other than the queried one.
pub type NamedRecord = (simple_dns::Name<'static>, RData<'static>);

pub struct Records {
    pub code: RCODE,
    /// The records of the queried name.
    pub answers: Vec<RData<'static>>,
    /// The records that a CNAME among the answers leads to.
    pub followed: Vec<NamedRecord>,
    /// The additional section: the addresses of the SRV records' targets.
    pub additional: Vec<NamedRecord>,
}

impl Records {
    pub fn none(code: RCODE) -> Self {
        Self { code, answers: Vec::new(), followed: Vec::new(), additional: Vec::new() }
    }
}

impl<'a> Name<'a> {
    /// Parses lower-case labels. Returns `None` for a name outside the domain.
    pub fn parse(labels: &'a [String]) -> Option<Self> {
        let labels: Vec<&str> = labels.iter().map(String::as_str).collect();
        let (&DOMAIN, labels) = labels.split_last()? else { return None };
        let is_kind = |label: &str| matches!(label, "service" | "node" | "addr");
        let (labels, namespace, datacenter) = match *labels {
            [.., kind] if is_kind(kind) => (labels, None, None),
            [ref rest @ .., "service", namespace, "ns"] => (&labels[..=rest.len()], Some(namespace), None),
            [ref rest @ .., "service", namespace, "ns", datacenter]
            | [ref rest @ .., "service", namespace, "ns", datacenter, "dc"] => {
                (&labels[..=rest.len()], Some(namespace), Some(datacenter))
            }
            [ref rest @ .., kind, datacenter] | [ref rest @ .., kind, datacenter, "dc"] if is_kind(kind) => {
                (&labels[..=rest.len()], None, Some(datacenter))
            }
            [] | [_] | [_, "ns" | "dc"] | ["ns", _] | [_, "ns", _] | ["ns", _, "dc"] | [_, "ns", _, "dc"] => {
                return Some(Self::EmptyNonTerminal);
            }
            _ => return Some(Self::Unknown),
        };
        let (&kind, subject) = labels.split_last()?;
        Some(match (kind, subject) {
            (_, []) | ("service", ["_tcp" | "_udp"]) => Self::EmptyNonTerminal,
            ("service", &[name, tag]) if name.starts_with('_') && tag.starts_with('_') => {
                let tag = Some(&tag[1..]).filter(|tag| !matches!(*tag, "tcp" | "udp"));
                Self::Service { name: &name[1..], tag: tag.map(str::to_owned), namespace, datacenter }
            }
            ("service", &[ref tag @ .., name]) => {
                Self::Service { name, tag: (!tag.is_empty()).then(|| tag.join(".")), namespace, datacenter }
            }
            ("node", name) => Self::Node { name: name.join("."), datacenter },
            (_, [digits]) => from_hex(digits).map_or(Self::Unknown, Self::Address),
            _ => Self::Unknown,
        })
    }

    /// Returns the hosts that the name resolves to, or `None` if it does not exist or `caller` may not see it.
    pub fn find(&self, cluster: &Cluster, caller: &Caller) -> Option<BTreeSet<Target>> {
        let is_in = |only: &Option<&str>, own: &str| only.is_none_or(|only| only.eq_ignore_ascii_case(own));
        let node_target = |address: IpAddr| Target { host: address.to_string().into(), port: None };
        let targets: BTreeSet<_> = match self {
            Self::Service { name, tag, namespace, datacenter } => catalog::of_service(cluster, &ServiceKey::new(name))
                .filter(|instance| match namespace {
                    Some(named) => is_namespace(cluster, named, instance.job().namespace()),
                    None => instance.is_seen_from(JobKey::DEFAULT_NAMESPACE),
                })
                .filter(|instance| instance.status() != CheckStatus::Critical && caller.sees(instance.job()))
                .filter(|instance| {
                    is_in(datacenter, &instance.node.datacenter) && tag.as_ref().is_none_or(|tag| instance.has_tag(tag))
                })
                .map(|instance| Target::of(&instance))
                .collect(),
            Self::Node { name, datacenter } if caller.require(Need::READ_NODE, None).is_ok() => catalog::nodes(cluster)
                .filter(|node| {
                    node.info().name.eq_ignore_ascii_case(name) && is_in(datacenter, &node.info().datacenter)
                })
                .map(|node| node_target(node.info().address))
                .collect(),
            Self::Address(address) => [node_target(*address)].into(),
            Self::EmptyNonTerminal => return Some(BTreeSet::new()),
            Self::Node { .. } | Self::Unknown => return None,
        };
        Some(targets).filter(|targets| !targets.is_empty())
    }
}

/// DNS names are case-insensitive. If namespaces differ only in case, a query means the one in lower case.
fn is_namespace(cluster: &Cluster, named: &str, namespace: &str) -> bool {
    named == namespace || (named.eq_ignore_ascii_case(namespace) && !cluster.scopes().has_namespace(named))
}

impl Target {
    fn of(instance: &ServiceInstance) -> Self {
        let report = instance.report();
        let weights = instance.weights();
        let weight = if instance.status() == CheckStatus::Passing { weights.passing } else { weights.warning };
        Self { host: report.address.clone(), port: Some((report.port.unwrap_or(0), weight)) }
    }

    fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Returns the DNS name that an SRV or CNAME record for this target points to. An IP address becomes
    /// `HEX.addr.consul`. Returns `None` if the service's `address` in the job is not a valid DNS name.
    fn name(&self) -> Option<simple_dns::Name<'static>> {
        let text = self
            .address()
            .map_or_else(|| self.host.to_string(), |address| format!("{}.addr.{DOMAIN}", to_hex(address)));
        let is_host_name = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        simple_dns::Name::new(&text).ok().filter(|_| is_host_name).map(simple_dns::Name::into_owned)
    }
}

/// Builds the records for a name's targets. The answers are shuffled, to spread out clients that use the first one.
pub fn records(targets: Option<BTreeSet<Target>>, kind: QueryType, entropy: &mut Entropy) -> Records {
    let Some(targets) = targets else { return Records::none(RCODE::NameError) };
    let mut records = Records::none(RCODE::NoError);
    let addresses: BTreeSet<_> = targets.iter().filter_map(Target::address).collect();
    match kind {
        QueryType::Srv => {
            let service = |target: &Target| {
                let (port, weight) = target.port?;
                Some(RData::SRV(SRV { priority: 1, weight, port, target: target.name()? }))
            };
            records.answers = targets.iter().filter_map(service).collect();
            let mut seen_hosts = BTreeSet::new();
            let hosts = targets.iter().filter(|target| target.port.is_some() && seen_hosts.insert(&target.host));
            records.additional =
                hosts.filter_map(|target| Some((target.name()?, address_record(target.address()?)))).collect();
        }
        // The targets are host names and not IP addresses, so the answer is a CNAME. A name can have only one.
        _ if addresses.is_empty() => {
            records.answers.extend(targets.iter().find_map(Target::name).map(|name| RData::CNAME(CNAME(name))));
        }
        _ => {
            let is_wanted = |address: &IpAddr| {
                kind == QueryType::Any || kind == if address.is_ipv4() { QueryType::A } else { QueryType::Aaaa }
            };
            records.answers = addresses.into_iter().filter(is_wanted).map(address_record).collect();
        }
    }
    records.answers.sort_by_cached_key(|_| entropy.below(u64::MAX));
    records
}

/// Returns the target, if the answers are a single CNAME.
pub fn alias(answers: &[RData<'static>]) -> Option<simple_dns::Name<'static>> {
    if let [RData::CNAME(CNAME(name))] = answers { Some(name.clone()) } else { None }
}

fn address_record(address: IpAddr) -> RData<'static> {
    match address {
        IpAddr::V4(address) => RData::A(address.into()),
        IpAddr::V6(address) => RData::AAAA(address.into()),
    }
}

fn to_hex(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => format!("{:08x}", address.to_bits()),
        IpAddr::V6(address) => format!("{:032x}", address.to_bits()),
    }
}

fn from_hex(digits: &str) -> Option<IpAddr> {
    match digits.len() {
        8 => Some(Ipv4Addr::from_bits(u32::from_str_radix(digits, 16).ok()?).into()),
        32 => Some(Ipv6Addr::from_bits(u128::from_str_radix(digits, 16).ok()?).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_from_the_right() {
        let service = |name, tag: Option<&str>, datacenter| Name::Service {
            name,
            tag: tag.map(Into::into),
            namespace: None,
            datacenter,
        };
        let within =
            |namespace, datacenter| Name::Service { name: "db", tag: None, namespace: Some(namespace), datacenter };
        for (text, name) in [
            ("web.service.consul", Some(service("web", None, None))),
            ("v1.2.web.service.dc2.consul", Some(service("web", Some("v1.2"), Some("dc2")))),
            ("_web._tcp.service.consul", Some(service("web", None, None))),
            ("_web._v2.service.consul", Some(service("web", Some("v2"), None))),
            ("node.service.consul", Some(service("node", None, None))),
            ("n1.example.node.consul", Some(Name::Node { name: "n1.example".into(), datacenter: None })),
            ("7f000002.addr.dc1.consul", Some(Name::Address([127, 0, 0, 2].into()))),
            ("db.service.staging.ns.consul", Some(within("staging", None))),
            ("db.service.node.ns.consul", Some(within("node", None))),
            ("_db._tcp.service.staging.ns.dc2.consul", Some(within("staging", Some("dc2")))),
            ("db.service.staging.ns.dc2.dc.consul", Some(within("staging", Some("dc2")))),
            ("staging.ns.consul", Some(Name::EmptyNonTerminal)),
            ("service.staging.ns.consul", Some(Name::EmptyNonTerminal)),
            ("service.consul", Some(Name::EmptyNonTerminal)),
            ("web.query.consul", Some(Name::Unknown)),
            ("web.service.consul.example", None),
        ] {
            assert_eq!(Name::parse(&Vec::from_iter(text.split('.').map(String::from))), name, "{text}");
        }
    }
}
