//! Chooses the proxy for a download, by the same rules as Go's `net/http`.

use std::net::IpAddr;

use ipnet::IpNet;
use url::{Host, Url};

/// `variable` reads the agent's environment. Returns the proxy as it is written there.
pub fn for_url(url: &Url, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let either = |name: &str| {
        let value = |name: &str| variable(name).filter(|value| !value.is_empty());
        value(&name.to_ascii_uppercase()).or_else(|| value(name))
    };
    let (host, port) = (url.host()?, url.port_or_known_default()?);
    let exempt = either("no_proxy").unwrap_or_default().to_ascii_lowercase();
    let is_local = host == Host::Domain("localhost") || address(&host).is_some_and(|address| address.is_loopback());
    let is_direct = is_local || exempt.split(',').any(|entry| exempts(entry.trim(), &host, port));
    either(&format!("{}_proxy", url.scheme())).filter(|_| !is_direct)
}

/// Whether an entry of `NO_PROXY` matches. An entry is `*`, a subnet, or an address or a domain with an optional port.
/// With a leading dot, it matches only subdomains.
fn exempts(entry: &str, host: &Host<&str>, port: u16) -> bool {
    if let Ok(subnet) = entry.parse::<IpNet>().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
        return address(host).is_some_and(|address| subnet.contains(&address));
    }
    let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry);
    match (host, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        _ if entry == "*" => true,
        (Host::Domain(domain), Some(parent)) => domain.ends_with(&format!(".{parent}")),
        (Host::Domain(domain), None) => !name.is_empty() && (*domain == name || domain.ends_with(&format!(".{name}"))),
        _ => name.trim_matches(['[', ']']).parse().ok() == address(host),
    }
}

fn address(host: &Host<&str>) -> Option<IpAddr> {
    match *host {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_proxy_and_no_proxy_takes_subnets_domains_and_ports() {
        let exempt = "10.1.0.0/16, Corp.test,.sub.test,*.star.test,one.test:8080,fd00::1,[fd00::2]:81,";
        let variables = [("HTTP_PROXY", ""), ("http_proxy", "plain"), ("HTTPS_PROXY", "secure"), ("NO_PROXY", exempt)];
        let variable =
            |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).to_owned());
        let proxy = |url: &str| for_url(&url.parse().unwrap(), variable);
        assert_eq!(proxy("https://far.test").as_deref(), Some("secure"));
        for host in ["far.test", "10.2.0.1", "acorp.test", "sub.test", "star.test", "one.test", "[fd00::2]", "end."] {
            assert_eq!(proxy(&format!("http://{host}")).as_deref(), Some("plain"), "{host}");
        }
        let direct = "localhost 127.0.0.9 [::1] 10.1.2.3 corp.test a.b.corp.test a.sub.test a.star.test one.test:8080";
        for host in direct.split(' ').chain(["[fd00::1]", "[fd00::2]:81"]) {
            assert_eq!(proxy(&format!("http://{host}")), None, "{host}");
        }
    }
}
