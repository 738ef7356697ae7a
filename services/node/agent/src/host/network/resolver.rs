//! The content of a task's `/etc/resolv.conf`, for when the host's would not work for it.

use std::net::IpAddr;

use orch_model::job::{Dns, NetworkMode};

const PATH: &str = "/etc/resolv.conf";
/// The file in which systemd-resolved lists its upstream servers. Its own stub is on loopback, which a bridged task
/// cannot reach.
const UPSTREAM_PATH: &str = "/run/systemd/resolve/resolv.conf";

/// `None` if the host's file is right as it is. `dns` must be interpolated already.
pub fn for_task(dns: &Dns, mode: NetworkMode) -> Option<String> {
    if mode != NetworkMode::Bridge && *dns == Dns::default() {
        return None;
    }
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let host_file = read(PATH);
    let has_unreachable_server = mode == NetworkMode::Bridge && host_file.lines().any(is_on_loopback);
    if !has_unreachable_server {
        return (*dns != Dns::default()).then(|| overlay(dns, &host_file));
    }
    let upstream = Some(read(UPSTREAM_PATH)).filter(|upstream| !upstream.is_empty()).unwrap_or(host_file);
    Some(overlay(dns, &upstream.lines().filter(|line| !is_on_loopback(line)).collect::<Vec<_>>().join("\n")))
}

fn is_on_loopback(line: &str) -> bool {
    let server = line.strip_prefix("nameserver").and_then(|rest| rest.trim().parse::<IpAddr>().ok());
    server.is_some_and(|server| server.is_loopback())
}

/// Each list that `dns` gives replaces the same setting in the host's file.
fn overlay(dns: &Dns, host: &str) -> String {
    let joined = |words: &[String]| Vec::from_iter((!words.is_empty()).then(|| words.join(" ")));
    let settings =
        [("nameserver", dns.servers.clone()), ("search", joined(&dns.searches)), ("options", joined(&dns.options))];
    let mut text = String::new();
    for (key, values) in settings {
        let host_lines = host.lines().filter(|line| values.is_empty() && line.split_whitespace().next() == Some(key));
        text.extend(
            host_lines.map(|line| format!("{line}\n")).chain(values.iter().map(|value| format!("{key} {value}\n"))),
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_that_a_job_omits_come_from_the_hosts_file() {
        let dns = Dns { servers: vec!["10.0.0.1".into(), "10.0.0.2".into()], ..Dns::default() };
        let host = "# made by hand\nnameserver 127.0.0.53\nsearch a b\n";
        assert_eq!(overlay(&dns, host), "nameserver 10.0.0.1\nnameserver 10.0.0.2\nsearch a b\n");
        assert_eq!(host.lines().filter(|line| is_on_loopback(line)).count(), 1);
    }
}
