//! `sockaddr`, which picks among the addresses of the task's host. Its argument is a pipeline of its own: a source, any
//! filters, and last what to print.

use std::net::IpAddr;

use gotmpl::parse::{CommandNode, Expr, Node, Number, Parser};
use regex::{Regex, RegexBuilder};

use super::{Call, Function, Outcome, function, text};
use crate::{Address, Fact, Need};

pub const NAME: &str = "sockaddr";
pub const FUNCTIONS: &[Function] = &[function(NAME, 1..=1, sockaddr)];

const MAX_BYTES: usize = 512;
const MAX_PATTERN_BYTES: usize = 64 << 10;

type Test = Box<dyn Fn(&Address) -> bool>;

enum Filter {
    Keep(Test),
    Limit(usize),
}

pub struct Pipeline {
    /// Whether the default route's addresses come first, then those of IPv4, then those of larger networks.
    is_ranked: bool,
    filters: Vec<Filter>,
    field: fn(&Address) -> String,
    /// Without one, only the first is printed.
    separator: Option<String>,
}

fn sockaddr(call: &mut Call) -> Outcome {
    let source = call.text(0)?;
    call.context.spend(1 + source.matches('|').count(), MAX_PATTERN_BYTES)?;
    let pipeline = Pipeline::parse(source)?;
    match call.context.read(&Need::Addresses)?.as_deref() {
        Some(Fact::Addresses(all)) => Ok(text(pipeline.apply(all))),
        _ => Ok(text("")),
    }
}

impl Pipeline {
    pub fn parse(source: &str) -> Result<Self, String> {
        let commands = commands(source).ok_or("it takes one short pipeline of functions, texts and numbers")?;
        let commands: Vec<Vec<&str>> = commands.iter().map(|it| it.iter().map(String::as_str).collect()).collect();
        let commands: Vec<&[&str]> = commands.iter().map(Vec::as_slice).collect();
        match commands[..] {
            [["GetPrivateIP"]] => Self::of(&["GetPrivateInterfaces"], &[], &["attr", "address"]),
            [["GetPrivateIPs"]] => Self::of(&["GetPrivateInterfaces"], &[], &["join", "address", " "]),
            [["GetPublicIP"]] => Self::of(&["GetPublicInterfaces"], &[], &["attr", "address"]),
            [["GetPublicIPs"]] => Self::of(&["GetPublicInterfaces"], &[], &["join", "address", " "]),
            [&["GetInterfaceIP", name]] => {
                let filters: [&[&str]; 2] = [&["include", "name", name], &["include", "flag", "forwardable"]];
                let pipeline = Self::of(&["GetAllInterfaces"], &filters, &["attr", "address"])?;
                Ok(Self { is_ranked: true, ..pipeline })
            }
            [source, ref filters @ .., ending] => Self::of(source, filters, ending),
            _ => Err("it takes GetPrivateIP, GetPublicIP, GetInterfaceIP, or a pipeline up to attr or join".into()),
        }
    }

    fn of(source: &[&str], filters: &[&[&str]], ending: &[&str]) -> Result<Self, String> {
        let (offers, is_ranked): (fn(&Address) -> bool, _) = match source {
            ["GetAllInterfaces"] => (|_| true, false),
            ["GetDefaultInterfaces"] => (|it| it.is_default, false),
            ["GetPrivateInterfaces"] => (|it| it.is_up && is_private(it.ip), true),
            ["GetPublicInterfaces"] => (|it| it.is_up && is_forwardable(it.ip) && !is_private(it.ip), true),
            _ => return Err("it must start with the All, Default, Private or Public of Get...Interfaces".into()),
        };
        let (field, separator) = match *ending {
            ["attr", field] => (field, None),
            ["join", field, separator] => (field, Some(separator.to_owned())),
            _ => return Err("it must end with attr or join".into()),
        };
        let field: fn(&Address) -> String = match field {
            "address" => |it| it.ip.to_string(),
            "name" => |it| it.interface.clone(),
            _ => return Err("attr and join take \"address\" or \"name\"".into()),
        };
        let filters = [Ok(Filter::Keep(Box::new(offers)))].into_iter().chain(filters.iter().map(|it| filter(it)));
        Ok(Self { is_ranked, filters: filters.collect::<Result<_, _>>()?, field, separator })
    }

    fn apply(&self, all: &[Address]) -> String {
        let mut left: Vec<_> = all.iter().collect();
        if self.is_ranked {
            left.sort_by_key(|it| (!it.is_default, it.ip.is_ipv6(), it.prefix));
        }
        for filter in &self.filters {
            match filter {
                Filter::Keep(test) => left.retain(|it| test(it)),
                Filter::Limit(most) => left.truncate(*most),
            }
        }
        let mut fields = left.into_iter().map(self.field);
        match &self.separator {
            Some(separator) => fields.collect::<Vec<_>>().join(separator),
            None => fields.next().unwrap_or_default(),
        }
    }
}

/// Each command's name and arguments.
fn commands(source: &str) -> Option<Vec<Vec<String>>> {
    let action = format!("{{{{ {} }}}}", Some(source).filter(|it| it.len() <= MAX_BYTES)?);
    let (body, _) = Parser::new(&action, "{{", "}}").and_then(Parser::parse).ok()?;
    let [Node::Action(action)] = &body.nodes[..] else { return None };
    let word = |term: &Expr| match term {
        Expr::Identifier(_, name) => Some(name.to_string()),
        Expr::String(_, text) => Some(text.to_string()),
        Expr::Number(_, Number::Int(number)) => Some(number.to_string()),
        _ => None,
    };
    action.pipe.commands.iter().map(|command: &CommandNode| command.args.iter().map(word).collect()).collect()
}

fn filter(command: &[&str]) -> Result<Filter, String> {
    match *command {
        ["limit", most] => most.parse().map(Filter::Limit).map_err(|_| "limit takes a whole number".into()),
        [verb @ ("include" | "exclude"), selector, wanted] => {
            let (test, keeps) = (test(selector, wanted)?, verb == "include");
            Ok(Filter::Keep(Box::new(move |address| test(address) == keeps)))
        }
        _ => Err("orch has only the filters include, exclude and limit".into()),
    }
}

fn test(selector: &str, wanted: &str) -> Result<Test, String> {
    Ok(match (selector, wanted.to_ascii_lowercase().as_str()) {
        ("name", _) => {
            let pattern = pattern(wanted)?;
            Box::new(move |it| pattern.is_match(&it.interface))
        }
        ("address", _) => {
            let pattern = pattern(wanted)?;
            Box::new(move |it| pattern.is_match(&it.ip.to_string()))
        }
        ("network", _) => {
            let (base, prefix) = network(wanted).ok_or("a network is written like 10.0.0.0/8")?;
            Box::new(move |it| it.prefix >= prefix && lies_in(it.ip, base, prefix))
        }
        ("type", "ipv4") => Box::new(|it| it.ip.is_ipv4()),
        ("type", "ipv6") => Box::new(|it| it.ip.is_ipv6()),
        ("flag" | "flags", "up") => Box::new(|it| it.is_up),
        ("flag" | "flags", "loopback") => Box::new(|it| it.ip.is_loopback()),
        ("flag" | "flags", "forwardable") => Box::new(|it| is_forwardable(it.ip)),
        _ => return Err("orch selects by name, address, network, type, or the flag up, loopback or forwardable".into()),
    })
}

fn pattern(text: &str) -> Result<Regex, String> {
    let built = RegexBuilder::new(text).size_limit(MAX_PATTERN_BYTES).build();
    built.map_err(|_| "a name or an address is selected by a short regular expression".into())
}

fn network(text: &str) -> Option<(IpAddr, u32)> {
    let (base, prefix) = text.split_once('/')?;
    Some((base.parse().ok()?, prefix.parse().ok()?))
}

fn lies_in(ip: IpAddr, base: IpAddr, prefix: u32) -> bool {
    match (ip, base) {
        (IpAddr::V4(ip), IpAddr::V4(base)) => (ip.to_bits() ^ base.to_bits()).leading_zeros() >= prefix,
        (IpAddr::V6(ip), IpAddr::V6(base)) => (ip.to_bits() ^ base.to_bits()).leading_zeros() >= prefix,
        _ => false,
    }
}

fn is_private(ip: IpAddr) -> bool {
    match ip {
        // The second is the range of carriers and of overlay networks.
        IpAddr::V4(four) => four.is_private() || lies_in(ip, [100, 64, 0, 0].into(), 10),
        IpAddr::V6(six) => six.is_unique_local(),
    }
}

fn is_forwardable(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !(ip.is_loopback() || ip.is_link_local() || ip.is_documentation()),
        IpAddr::V6(ip) => !(ip.is_loopback() || ip.is_unicast_link_local()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipeline_picks_among_the_hosts_addresses() {
        let all = [
            ("lo", "127.0.0.1/8"),
            ("docker0", "172.17.0.1/16"),
            ("eth0", "fe80::1/64"),
            ("eth0", "192.168.1.7/24"),
            ("wan", "198.20.0.9/24"),
        ];
        let all = all.map(|(name, address)| {
            let (ip, prefix) = network(address).unwrap();
            Address { interface: name.into(), ip, prefix, is_up: true, is_default: name == "eth0" }
        });
        for (source, expected) in [
            ("GetPrivateIP", "192.168.1.7"),
            ("GetPrivateIPs", "192.168.1.7 172.17.0.1"),
            ("GetPublicIP", "198.20.0.9"),
            (r#"GetInterfaceIP "eth.""#, "192.168.1.7"),
            (r#"GetPrivateInterfaces | include "network" "172.16.0.0/12" | attr "name""#, "docker0"),
            (r#"GetPrivateInterfaces | include "network" "10.0.0.0/8" | attr "name""#, ""),
            (r#"GetDefaultInterfaces | include "type" "IPv6" | attr "address""#, "fe80::1"),
            (r#"GetAllInterfaces | exclude "flag" "loopback" | limit 2 | join "name" ",""#, "docker0,eth0"),
        ] {
            assert_eq!(Pipeline::parse(source).unwrap().apply(&all), expected, "{source}");
        }
    }
}
