//! What a process finds in `/etc/resolv.conf`, where the host's own would not do.

use std::net::IpAddr;

use orch_model::job::{Dns, NetworkMode};

const PATH: &str = "/etc/resolv.conf";
/// Where systemd-resolved lists the servers behind its own, which is on loopback.
const BEHIND_STUB: &str = "/run/systemd/resolve/resolv.conf";

/// `None` when the host's file is right as it is. `dns` has been filled in.
pub fn for_task(dns: &Dns, mode: NetworkMode) -> Option<String> {
    if mode != NetworkMode::Bridge && *dns == Dns::default() {
        return None;
    }
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let own = read(PATH);
    let is_out_of_reach = mode == NetworkMode::Bridge && own.lines().any(is_on_loopback);
    if !is_out_of_reach {
        return (*dns != Dns::default()).then(|| overlay(dns, &own));
    }
    let behind = Some(read(BEHIND_STUB)).filter(|behind| !behind.is_empty()).unwrap_or(own);
    Some(overlay(dns, &behind.lines().filter(|line| !is_on_loopback(line)).collect::<Vec<_>>().join("\n")))
}

fn is_on_loopback(line: &str) -> bool {
    let server = line.strip_prefix("nameserver").and_then(|rest| rest.trim().parse::<IpAddr>().ok());
    server.is_some_and(|server| server.is_loopback())
}

/// Each list that `dns` gives takes the place of the host's.
fn overlay(dns: &Dns, host: &str) -> String {
    let joined = |words: &[String]| Vec::from_iter((!words.is_empty()).then(|| words.join(" ")));
    let settings =
        [("nameserver", dns.servers.clone()), ("search", joined(&dns.searches)), ("options", joined(&dns.options))];
    let mut text = String::new();
    for (key, values) in settings {
        let hosts = host.lines().filter(|line| values.is_empty() && line.split_whitespace().next() == Some(key));
        text.extend(hosts.map(|line| format!("{line}\n")).chain(values.iter().map(|it| format!("{key} {it}\n"))));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_job_leaves_out_is_the_hosts() {
        let dns = Dns { servers: vec!["10.0.0.1".into(), "10.0.0.2".into()], ..Dns::default() };
        let host = "# made by hand\nnameserver 127.0.0.53\nsearch a b\n";
        assert_eq!(overlay(&dns, host), "nameserver 10.0.0.1\nnameserver 10.0.0.2\nsearch a b\n");
        assert_eq!(host.lines().filter(|line| is_on_loopback(line)).count(), 1);
    }
}
