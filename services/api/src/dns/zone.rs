//! What the names under `consul` stand for.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use orch_model::service::CheckStatus;
use orch_model::{Entropy, JobKey};
use orch_state::Cluster;
use orch_state::cluster::ServiceKey;
use simple_dns::RCODE;
use simple_dns::rdata::{CNAME, RData, SRV};

use crate::access::{Caller, Need};
use crate::catalog::{self, Listed};

pub const DOMAIN: &str = "consul";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    A,
    Aaaa,
    Srv,
    Any,
    Other,
}

impl From<u16> for Kind {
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
    /// The target of an SRV record, which spells its address out.
    Address(IpAddr),
    /// One that only has others below it. Denying it would deny those to a resolver that asks a label at a time.
    Branch,
    Unknown,
}

/// Where a name leads.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// An IP address or a host's name.
    host: orch_model::Name,
    /// With its weight.
    port: Option<(u16, u16)>,
}

/// A record of another name than the one that was asked for.
pub type Named = (simple_dns::Name<'static>, RData<'static>);

pub struct Records {
    pub code: RCODE,
    /// For the name that was asked for.
    pub answers: Vec<RData<'static>>,
    /// Where an alias among them leads.
    pub followed: Vec<Named>,
    pub extra: Vec<Named>,
}

impl Records {
    pub fn none(code: RCODE) -> Self {
        Self { code, answers: Vec::new(), followed: Vec::new(), extra: Vec::new() }
    }
}

impl<'a> Name<'a> {
    /// Takes labels in lower case. `None` for a name outside the domain.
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
                return Some(Self::Branch);
            }
            _ => return Some(Self::Unknown),
        };
        let (&kind, subject) = labels.split_last()?;
        Some(match (kind, subject) {
            (_, []) | ("service", ["_tcp" | "_udp"]) => Self::Branch,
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

    /// `None` when there is no such name, as far as `caller` may know.
    pub fn find(&self, cluster: &Cluster, caller: &Caller) -> Option<BTreeSet<Target>> {
        let is_in = |only: &Option<&str>, own: &str| only.is_none_or(|only| only.eq_ignore_ascii_case(own));
        let at = |address: IpAddr| Target { host: address.to_string().into(), port: None };
        let targets: BTreeSet<_> = match self {
            Self::Service { name, tag, namespace, datacenter } => catalog::of_service(cluster, &ServiceKey::new(name))
                .filter(|it| match namespace {
                    Some(named) => is_namespace(cluster, named, it.job().namespace()),
                    None => it.is_seen_from(JobKey::DEFAULT_NAMESPACE),
                })
                .filter(|it| it.status() != CheckStatus::Critical && caller.sees(it.job()))
                .filter(|it| is_in(datacenter, &it.node.datacenter) && tag.as_ref().is_none_or(|tag| it.has_tag(tag)))
                .map(|it| Target::of(&it))
                .collect(),
            Self::Node { name, datacenter } if caller.require(Need::READ_NODE, None).is_ok() => catalog::nodes(cluster)
                .filter(|node| {
                    node.info().name.eq_ignore_ascii_case(name) && is_in(datacenter, &node.info().datacenter)
                })
                .map(|node| at(node.info().address))
                .collect(),
            Self::Address(address) => [at(*address)].into(),
            Self::Branch => return Some(BTreeSet::new()),
            Self::Node { .. } | Self::Unknown => return None,
        };
        Some(targets).filter(|targets| !targets.is_empty())
    }
}

/// A name in DNS has no case. Of namespaces that differ only in theirs, it means the one in lower case.
fn is_namespace(cluster: &Cluster, named: &str, namespace: &str) -> bool {
    named == namespace || (named.eq_ignore_ascii_case(namespace) && !cluster.scopes().has_namespace(named))
}

impl Target {
    fn of(instance: &Listed) -> Self {
        let (report, weights) = (instance.report(), instance.weights());
        let weight = if instance.status() == CheckStatus::Passing { weights.passing } else { weights.warning };
        Self { host: report.address.clone(), port: Some((report.port.unwrap_or(0), weight)) }
    }

    fn address(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// `None` for a job's `address` that is no name in DNS.
    fn name(&self) -> Option<simple_dns::Name<'static>> {
        let text = self.address().map_or_else(|| self.host.to_string(), |it| format!("{}.addr.{DOMAIN}", to_hex(it)));
        let is_host_name = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        simple_dns::Name::new(&text).ok().filter(|_| is_host_name).map(simple_dns::Name::into_owned)
    }
}

/// The answers are shuffled, so that clients that take the first spread out.
pub fn records(found: Option<BTreeSet<Target>>, kind: Kind, entropy: &mut Entropy) -> Records {
    let Some(targets) = found else { return Records::none(RCODE::NameError) };
    let mut records = Records::none(RCODE::NoError);
    let addresses: BTreeSet<_> = targets.iter().filter_map(Target::address).collect();
    match kind {
        Kind::Srv => {
            let service = |it: &Target| {
                let (port, weight) = it.port?;
                Some(RData::SRV(SRV { priority: 1, weight, port, target: it.name()? }))
            };
            records.answers = targets.iter().filter_map(service).collect();
            let mut named = BTreeSet::new();
            let hosts = targets.iter().filter(|it| it.port.is_some() && named.insert(&it.host));
            records.extra = hosts.filter_map(|it| Some((it.name()?, address_record(it.address()?)))).collect();
        }
        // An alias has to be a name's only record.
        _ if addresses.is_empty() => {
            records.answers.extend(targets.iter().find_map(Target::name).map(|name| RData::CNAME(CNAME(name))));
        }
        _ => {
            let is_wanted = |it: &IpAddr| kind == Kind::Any || kind == if it.is_ipv4() { Kind::A } else { Kind::Aaaa };
            records.answers = addresses.into_iter().filter(is_wanted).map(address_record).collect();
        }
    }
    records.answers.sort_by_cached_key(|_| entropy.below(u64::MAX));
    records
}

/// The name that these answers only point to.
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
            ("staging.ns.consul", Some(Name::Branch)),
            ("service.staging.ns.consul", Some(Name::Branch)),
            ("service.consul", Some(Name::Branch)),
            ("web.query.consul", Some(Name::Unknown)),
            ("web.service.consul.example", None),
        ] {
            assert_eq!(Name::parse(&Vec::from_iter(text.split('.').map(String::from))), name, "{text}");
        }
    }
}
