//! Runs the real `dig` against one server on loopback.

use std::process::Command;

/// Returns what `dig` prints for a query, such as `web.service.consul SRV +short`.
#[track_caller]
pub fn dig(port: u16, query: &str) -> String {
    let mut command = Command::new("dig");
    command.args(["-r", "@127.0.0.1", "-p", &port.to_string(), "+nosearch", "+tries=2", "+timeout=30"]);
    let output = command.args(query.split(' ')).output().expect("this test needs dig, which is in bind9-dnsutils");
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "dig {query}: {printed}");
    printed
}
