//! An alloc's firewall rules. Each has as its comment a *label* that names the node and the alloc, and no other rule is
//! ever touched.
//!
//! The rules go through iptables, whichever back end it has. Docker sets the policy of its FORWARD chain to DROP, and
//! no rule in a separate nftables table could override that.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use orch_node_core::AttemptSpec;

use super::{Subnet, link, tool};

pub const TOOLS: [&str; 2] = [SAVE, RESTORE];
const SAVE: &str = "iptables-save";
const RESTORE: &str = "iptables-restore";
const TABLES: [&str; 2] = ["filter", "nat"];

/// A port of the host that is forwarded to the port `inner` of the alloc.
pub struct Forward {
    pub host: SocketAddrV4,
    inner: u16,
}

pub struct Rule {
    table: &'static str,
    /// As `iptables` takes it, without its comment.
    text: String,
}

pub fn forwards(attempt_spec: &AttemptSpec) -> io::Result<Vec<Forward>> {
    let forward = |grant| match attempt_spec.host_address(grant) {
        IpAddr::V4(ip) => {
            Ok(Forward { host: SocketAddrV4::new(ip, grant.port), inner: attempt_spec.inner_port(grant) })
        }
        IpAddr::V6(ip) => Err(io::Error::other(format!("bridge mode is IPv4 only, and a port is on {ip}"))),
    };
    attempt_spec.placement().ports.iter().map(forward).collect()
}

/// The rules of one alloc. ACCEPT rules are appended, so that the operator's own rules can override them. DNAT rules
/// are inserted first, so that they win over those of a lost alloc that had the same port and has not been cleaned up
/// yet.
pub fn rules(link: &str, address: Ipv4Addr, subnet: Subnet, forwards: &[Forward]) -> Vec<Rule> {
    let established = "--ctstate ESTABLISHED,RELATED,DNAT";
    let mut filter = vec![
        format!("-A FORWARD -i {link} -s {address} -j ACCEPT"),
        format!("-A FORWARD -o {link} -m conntrack {established} -j ACCEPT"),
        // Drop anything else that does not come from an alloc, since the chain's default policy may be ACCEPT.
        format!("-A FORWARD -o {link} ! -i {}+ -j DROP", link::PREFIX),
    ];
    let mut nat = vec![
        format!("-A POSTROUTING -s {address} ! -d {subnet} -j MASQUERADE"),
        // Hairpin NAT: the alloc connects to one of its own ports through the host's address.
        format!("-A POSTROUTING -s {address} -d {address} -j MASQUERADE"),
    ];
    if forwards.iter().any(|forward| forward.host.ip().is_loopback()) {
        nat.push(format!("-A POSTROUTING -s 127.0.0.0/8 -o {link} -j MASQUERADE"));
        // Forwarding a loopback port needs `route_localnet` on the interface. That would also let the alloc reach the
        // host's own loopback services, which this rule prevents.
        filter.push(format!("-I INPUT -i {link} -d 127.0.0.0/8 -m conntrack ! {established} -j DROP"));
    }
    for Forward { host, inner } in forwards {
        let ip = host.ip();
        let port = host.port();
        for chain in if ip.is_loopback() { &["OUTPUT"][..] } else { &["OUTPUT", "PREROUTING"] } {
            nat.extend(["tcp", "udp"].map(|protocol| {
                format!("-I {chain} -d {ip} -p {protocol} --dport {port} -j DNAT --to-destination {address}:{inner}")
            }));
        }
    }
    let tables = TABLES.into_iter().zip([filter, nat]);
    tables.flat_map(|(table, texts)| texts.into_iter().map(move |text| Rule { table, text })).collect()
}

/// Makes `wanted` the only rules with this label. Each table changes in one step.
pub fn replace(label: &str, wanted: &[Rule]) -> io::Result<()> {
    let script = script(&tool::run(SAVE, &[""; 0], "")?, label, wanted);
    if script.is_empty() { Ok(()) } else { tool::run(RESTORE, &["--noflush", "--wait"], &script).map(drop) }
}

/// The input for `iptables-restore` that deletes the rules with `label` in `saved`, which is the output of
/// `iptables-save`, and adds `wanted`.
fn script(saved: &str, label: &str, wanted: &[Rule]) -> String {
    let is_own = |rule: &&str| {
        let words: Vec<_> = rule.split(' ').collect();
        words.windows(2).any(|pair| pair[0] == "--comment" && pair[1].trim_matches('"') == label)
    };
    let mut script = String::new();
    for table in TABLES {
        let section = saved.lines().skip_while(|line| line.strip_prefix('*') != Some(table));
        let present = section.take_while(|line| *line != "COMMIT").filter_map(|line| line.strip_prefix("-A "));
        let mut changes: String = present.filter(is_own).map(|rule| format!("-D {rule}\n")).collect();
        let added = wanted.iter().filter(|rule| rule.table == table);
        changes.extend(added.map(|rule| format!("{} -m comment --comment {label}\n", rule.text)));
        if !changes.is_empty() {
            script += &format!("*{table}\n{changes}COMMIT\n");
        }
    }
    script
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rules_with_exactly_this_label_are_deleted() {
        let saved = "*filter\n:FORWARD DROP [0:0]\n-A FORWARD -m comment --comment orch_n_a2 -j ACCEPT\nCOMMIT\n\
                     *nat\n-A OUTPUT -m comment --comment \"orch_n_a\" -j DNAT\n-A OUTPUT -j orch_n_a\nCOMMIT\n";
        assert_eq!(
            script(saved, "orch_n_a", &[]),
            "*nat\n-D OUTPUT -m comment --comment \"orch_n_a\" -j DNAT\nCOMMIT\n"
        );
        assert_eq!(script(saved, "orch_n_b", &[]), "");
    }
}
