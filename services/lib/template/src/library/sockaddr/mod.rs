//! The `sockaddr` function, which selects among the addresses of the task's host. Its argument is a pipeline: a source
//! of addresses, any number of stages, and finally what to print.

mod network;
mod stages;

use self::network::Network;
use self::stages::{Attribute, Entry, MAX_PATTERN_BYTES, Stage, attribute, stage};
use super::Library;
use crate::context::{Context, STEP_COST};
use crate::error::Result;
use crate::{Address, InputValue, TemplateInput, syntax};

/// The maximum length of `sockaddr`'s argument.
const MAX_BYTES: usize = 512;
/// The default route's addresses come first, then those of IPv4, then those of larger networks.
const SORT_BEST_FIRST: &[&str] = &["sort", "default,type,size"];
const FORWARDABLE: &[&str] = &["include", "flag", "forwardable"];
const UP: &[&str] = &["include", "flag", "up"];

struct Pipeline {
    stages: Vec<Stage>,
    attribute: Attribute,
    /// Without a separator, only the first address is printed.
    separator: Option<String>,
}

pub fn register(library: &mut Library) {
    library.add("sockaddr", sockaddr);
}

fn sockaddr(context: &mut Context, source: String) -> Result<String> {
    // Any stage may compile a regular expression, so a rendering is charged `MAX_PATTERN_BYTES` for each stage. The
    // check at submit has a smaller budget, and is charged less. That is safe because the template's length bounds the
    // number of regular expressions.
    context.charge_work(
        1 + source.matches('|').count(),
        if context.is_checking() { 16 * STEP_COST } else { MAX_PATTERN_BYTES },
    )?;
    let pipeline = Pipeline::parse(&source)?;
    match context.read(&TemplateInput::Addresses)?.as_deref() {
        Some(InputValue::Addresses(all)) => {
            context.charge_work(all.len() * pipeline.stages.len(), STEP_COST + all.len()).map(|()| pipeline.apply(all))
        }
        _ => Ok(String::new()),
    }
}

impl Pipeline {
    fn parse(source: &str) -> Result<Self> {
        let commands = Some(source).filter(|source| source.len() <= MAX_BYTES).and_then(syntax::split_pipeline);
        let commands = commands.ok_or("it takes one short pipeline of functions, texts and numbers")?;
        let commands: Vec<Vec<&str>> =
            commands.iter().map(|words| words.iter().map(String::as_str).collect()).collect();
        let commands: Vec<&[&str]> = commands.iter().map(Vec::as_slice).collect();
        let (first, all): (&[&str], &[&str]) = (&["attr", "address"], &["join", "address", " "]);
        match commands[..] {
            [["GetPrivateIP"]] => Self::of("GetPrivateInterfaces", &[], first),
            [["GetPrivateIPs"]] => Self::of("GetPrivateInterfaces", &[], all),
            [["GetPublicIP"]] => Self::of("GetPublicInterfaces", &[], first),
            [["GetPublicIPs"]] => Self::of("GetPublicInterfaces", &[], all),
            [&["GetInterfaceIP", name]] => {
                Self::of("GetAllInterfaces", &[&["include", "name", name], FORWARDABLE, SORT_BEST_FIRST], first)
            }
            [&["GetInterfaceIPs", name]] => {
                Self::of("GetAllInterfaces", &[&["include", "name", name], SORT_BEST_FIRST], all)
            }
            [[source], ref stages @ .., last_command] => Self::of(source, stages, last_command),
            _ => Err("it takes GetPrivateIP, GetPublicIP, GetInterfaceIP, or a pipeline up to attr or join".into()),
        }
    }

    fn of(source: &str, further_stages: &[&[&str]], last_command: &[&str]) -> Result<Self> {
        let parse = |commands: &[&[&str]]| commands.iter().map(|command| stage(command)).collect::<Result<Vec<_>>>();
        let mut stages = match source {
            "GetAllInterfaces" => Vec::new(),
            "GetDefaultInterfaces" => {
                vec![Box::new(|all: &mut Vec<Entry>| all.retain(|entry| entry.original.is_default)) as Stage]
            }
            "GetPrivateInterfaces" => parse(&[FORWARDABLE, UP, SORT_BEST_FIRST, &["include", "rfc", "6890"]])?,
            "GetPublicInterfaces" => parse(&[FORWARDABLE, UP, SORT_BEST_FIRST, &["exclude", "rfc", "6890"]])?,
            _ => {
                return Err("it must start with GetAllInterfaces, GetDefaultInterfaces, GetPrivateInterfaces or \
                     GetPublicInterfaces"
                    .into());
            }
        };
        stages.extend(parse(further_stages)?);
        match *last_command {
            ["attr", name] => Ok(Self { stages, attribute: attribute(name)?, separator: None }),
            ["join", name, separator] => {
                Ok(Self { stages, attribute: attribute(name)?, separator: Some(separator.into()) })
            }
            _ => Err("it must end with attr or join".into()),
        }
    }

    fn apply(&self, all: &[Address]) -> String {
        let mut entries = all
            .iter()
            .map(|address| Entry { network: Network { ip: address.ip, prefix: address.prefix }, original: address })
            .collect();
        for stage in &self.stages {
            stage(&mut entries);
        }
        let mut texts = entries.iter().map(self.attribute);
        match &self.separator {
            Some(separator) => texts.collect::<Vec<_>>().join(separator),
            None => texts.next().unwrap_or_default(),
        }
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
            let Network { ip, prefix } = Network::parse(address).unwrap();
            let flags = vec!["up", if name == "lo" { "loopback" } else { "broadcast" }];
            Address { interface: name.into(), ip, prefix, flags, is_default: name == "eth0" }
        });
        for (source, expected) in [
            ("GetPrivateIP", "192.168.1.7"),
            ("GetPrivateIPs", "192.168.1.7 172.17.0.1"),
            ("GetPublicIP", "198.20.0.9"),
            ("GetInterfaceIP `eth.`", "192.168.1.7"),
            ("GetInterfaceIPs `eth.`", "192.168.1.7 fe80::1"),
            ("GetPrivateInterfaces | include `network` `172.16.0.0/12` | attr `name`", "docker0"),
            ("GetPrivateInterfaces | include `network` `10.0.0.0/8` | attr `name`", ""),
            ("GetDefaultInterfaces | include `type` `IPv6` | attr `address`", "fe80::1"),
            ("GetAllInterfaces | exclude `flag` `loopback` | limit 2 | join `name` `,`", "docker0,eth0"),
            (
                "GetAllInterfaces | include `rfc` `1918` | sort `-size` | join `string` ` `",
                "192.168.1.7/24 172.17.0.1/16",
            ),
            ("GetAllInterfaces | sort `-type,name` | unique `name` | offset -3 | join `name` ` `", "eth0 lo wan"),
            (
                "GetAllInterfaces | include `flag` `link-local unicast` | attr `last_usable`",
                "fe80::ffff:ffff:ffff:ffff",
            ),
        ] {
            assert_eq!(Pipeline::parse(source).unwrap().apply(&all), expected, "{source}");
        }
    }
}
