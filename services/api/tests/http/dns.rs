//! DNS, tested with the real `dig`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};

use orch_api::Discovery;
use orch_api::dns::{Dns, Settings};
use orch_harness::{dig, free_port, until};
use orch_model::secret::Secret;
use orch_model::service::CheckStatus::*;
use orch_model::service::ServiceReport;
use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Packet, ResourceRecord};

use crate::acl::{bootstrap, serve_with_acls};
use crate::fixture::*;
use crate::services::{populate, report, report_services};

/// Returns a loopback address with a free port, on which nothing listens yet.
fn loopback() -> SocketAddr {
    ([127, 0, 0, 1], free_port()).into()
}

/// Starts another api service, and returns its DNS port.
fn serve(fixture: &Fixture, settings: Settings) -> u16 {
    let address = loopback();
    let dns = Some(fixture.runtime.block_on(Dns::bind(address, settings)).unwrap());
    fixture.serve_discovery(fixture.log.clone(), Default::default(), Discovery { consul: None, dns });
    address.port()
}

fn dig_short(port: u16, query: &str) -> Vec<String> {
    let mut lines: Vec<_> = dig(port, &format!("{query} +short")).lines().map(String::from).collect();
    lines.sort();
    lines
}

#[track_caller]
fn assert_prints(port: u16, query: &str, expected: &[&str]) {
    let printed = dig(port, query);
    assert!(expected.iter().all(|text| printed.contains(text)) && !printed.contains("malformed"), "{printed}");
}

#[test]
fn a_service_resolves_to_its_instances_that_are_not_critical() {
    let (fixture, api) = start();
    populate(&fixture, &api, &[Passing, Warning, Critical, Pending, Passing]);
    let named =
        |name: &str, address: &str| ServiceReport { name: name.into(), address: address.into(), ..report(5, Passing) };
    report_services(
        &fixture,
        5,
        [named("web", "fd00::5"), named("alias", "db.example.test"), named("odd", "not a name")],
    );
    let port = serve(&fixture, Settings::default());

    for query in ["web.service.consul", "WEB.Service.dc1.consul +tcp", "http.web.service.consul +noedns"] {
        assert_eq!(dig_short(port, query), ["127.0.0.1", "127.0.0.2"], "{query}");
    }
    assert_eq!(dig_short(port, "web.service.consul AAAA"), ["fd00::5"]);
    assert_eq!(dig_short(port, "_web._copy-2.service.consul SRV"), ["1 1 20000 7f000002.addr.consul."]);
    assert_prints(port, "web.service.consul SRV", &["ANSWER: 3", "7f000001.addr.consul.\t0\tIN\tA\t127.0.0.1"]);
    assert_eq!(dig_short(port, "7f000002.addr.consul"), ["127.0.0.2"]);
    assert_eq!(dig_short(port, "alias.service.consul"), ["db.example.test."]);
    assert_eq!(dig_short(port, "n1.node.consul"), ["127.0.0.1"]);
    for query in ["web.service.consul TXT", "web.service.consul TYPE65280", "service.consul", "odd.service.consul"] {
        assert_prints(port, query, &["NOERROR", "ANSWER: 0", "SOA"]);
    }
    for query in ["copy-3.web.service.consul", "web.service.dc2.consul", "other.service.consul"] {
        assert_prints(port, query, &["NXDOMAIN"]);
    }
    assert_prints(port, "example.test", &["REFUSED"]);

    report_services(&fixture, 1, []);
    until("the instance to go", || (dig_short(port, "web.service.consul") == ["127.0.0.2"]).then_some(()));
}

#[test]
fn an_answer_that_outgrows_a_datagram_comes_whole_over_tcp() {
    let (fixture, api) = start();
    populate(&fixture, &api, &[Passing]);
    report_services(&fixture, 1, Vec::from_iter((1..=60).map(|number| report(number, Passing))));
    let port = serve(&fixture, Settings::default());
    assert_prints(port, "web.service.consul SRV +ignore", &[" tc ", "(UDP)"]);
    assert_prints(port, "web.service.consul SRV", &["ANSWER: 60", "(TCP)"]);
}

/// Starts an upstream server that answers one query over UDP, and then one over TCP.
fn upstream() -> SocketAddr {
    let address = loopback();
    let udp = UdpSocket::bind(address).unwrap();
    let tcp = TcpListener::bind(address).unwrap();
    let build_reply = |query: &[u8]| {
        let mut reply = Packet::parse(query).unwrap().into_reply();
        let data = RData::A(A { address: 0x7f00_0063 });
        reply.answers.push(ResourceRecord::new(reply.questions[0].qname.clone(), CLASS::IN, 0, data));
        reply.build_bytes_vec().unwrap()
    };
    std::thread::spawn(move || {
        let mut query = [0; 512];
        let (length, peer) = udp.recv_from(&mut query).unwrap();
        udp.send_to(&build_reply(&query[..length]), peer).unwrap();

        let mut connection = tcp.accept().unwrap().0;
        let mut length = [0; 2];
        connection.read_exact(&mut length).unwrap();
        let query = &mut query[..u16::from_be_bytes(length).into()];
        connection.read_exact(query).unwrap();
        let reply = build_reply(query);
        connection.write_all(&[&u16::try_from(reply.len()).unwrap().to_be_bytes(), &reply[..]].concat()).unwrap();
    });
    address
}

#[test]
fn only_other_names_go_to_the_first_upstream_that_answers() {
    let (fixture, _) = start();
    let port = serve(&fixture, Settings { upstreams: vec![loopback(), upstream()], token: None });
    assert_prints(port, "other.service.consul", &["NXDOMAIN"]);
    for query in ["example.test", "example.test +tcp"] {
        assert_eq!(dig_short(port, query), ["127.0.0.99"]);
    }
    assert_prints(port, "example.test", &["SERVFAIL"]);
}

#[test]
fn an_alias_comes_with_the_addresses_that_it_leads_to() {
    let (fixture, api) = start();
    populate(&fixture, &api, &[Passing]);
    let named =
        |name: &str, address: &str| ServiceReport { name: name.into(), address: address.into(), ..report(1, Passing) };
    let aliases = [("far", "db.example.test"), ("near", "n1.node.consul"), ("round", "round.service.consul")];
    report_services(&fixture, 1, aliases.map(|(name, address)| named(name, address)));
    let port = serve(&fixture, Settings { upstreams: vec![upstream()], token: None });
    for query in ["far.service.consul", "far.service.consul +tcp"] {
        assert_eq!(dig_short(port, query), ["127.0.0.99", "db.example.test."]);
    }
    assert_prints(port, "far.service.consul", &["SERVFAIL"]);
    assert_eq!(dig_short(port, "near.service.consul"), ["127.0.0.1", "n1.node.consul."]);
    assert_prints(port, "round.service.consul", &["NOERROR"]);
}

#[test]
fn a_reply_leaves_from_the_address_that_was_asked() {
    let (fixture, _) = start();
    let port = free_port();
    let dns = Some(fixture.runtime.block_on(Dns::bind(([0, 0, 0, 0], port).into(), Settings::default())).unwrap());
    fixture.serve_discovery(fixture.log.clone(), Default::default(), Discovery { consul: None, dns });
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    let second = SocketAddr::from(([127, 0, 0, 2], port));
    client.set_read_timeout(Some(orch_harness::TIMEOUT)).unwrap();
    client.send_to(b"\x12\x34\x01\x00\x00\x01\0\0\0\0\0\0\x06consul\0\x00\x01\x00\x01", second).unwrap();
    assert_eq!(client.recv_from(&mut [0; 512]).unwrap().1, second);
}

#[test]
fn with_acls_dns_has_the_rights_of_its_own_token() {
    let (fixture, open) = start();
    populate(&fixture, &open, &[Passing]);
    let api = serve_with_acls(&fixture);
    let root = bootstrap(&api);
    let with = |name, rules| {
        let token = Some(Secret::new(root.issue_token(name, rules).secret()));
        serve(&fixture, Settings { upstreams: Vec::new(), token })
    };
    let reader = with("reader", r#"namespace "default" { policy = "read" }"#);
    assert_eq!(dig_short(reader, "web.service.consul"), ["127.0.0.1"]);
    assert_prints(reader, "n1.node.consul", &["NXDOMAIN"]);
    assert_prints(with("outsider", r#"namespace "other" { policy = "read" }"#), "web.service.consul", &["NXDOMAIN"]);

    let anonymous = serve(&fixture, Settings::default());
    assert_prints(anonymous, "web.service.consul", &["REFUSED"]);
    root.set_policy("anonymous", r#"namespace "*" { policy = "read" }"#);
    until("the policy to apply", || (dig_short(anonymous, "web.service.consul") == ["127.0.0.1"]).then_some(()));
}
