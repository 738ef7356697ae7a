//! Writes records straight into NATS, as a later release would write them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use orch_model::id::RecordId;
use orch_model::record::Role;
use orch_model::{Entropy, Event, NodeId, Record, Timestamp};
use orch_tests::cluster::{self, Cluster};

/// Encodes a record that holds this event, for the cluster's current epoch.
pub fn record(cluster: &Cluster, event: Event) -> Vec<u8> {
    let epoch = serde_json::from_value(cluster.api().get("orch/log")["Epoch"].take()).expect("the log has an epoch");
    let id = RecordId::random(&mut Entropy::from_os());
    let actor = Role::User.named("newer");
    Record { id, epoch, time: Timestamp::now(), actor, sender: None, cause: None, events: vec![event] }
        .encode()
        .to_vec()
}

/// Publishes the record on the intent subject, and waits until NATS has stored it.
pub fn append(cluster: &mut Cluster, record: &[u8]) {
    let mut socket = TcpStream::connect(cluster.nats().url_of(0).trim_start_matches("nats://")).expect("NATS is up");
    let head = format!("CONNECT {{}}\r\nSUB _INBOX.newer 1\r\nPUB orch.intent _INBOX.newer {}\r\n", record.len());
    socket.write_all(&[head.as_bytes(), record, b"\r\n"].concat()).expect("NATS is up");
    socket.set_read_timeout(Some(orch_harness::TIMEOUT)).expect("the socket is open");
    let ack = BufReader::new(socket).lines().map_while(Result::ok).find(|line| line.contains(r#""seq""#));
    assert!(ack.as_ref().is_some_and(|ack| !ack.contains("error")), "{ack:?}");
}

#[test]
fn the_archive_keeps_a_field_that_gc_does_not_know() {
    let mut cluster = Cluster::on_nats(1);
    let archive = cluster.dir().join("archive");
    cluster = cluster.with(cluster::Role::Server, "server", &[&format!("--archive-dir={}", archive.display())]).ready();
    let event = Event::NodeEligibilitySet { node: NodeId::from_u128(1), eligible: false, reason: "why".into() };
    // The event's MessagePack map is last in the record. This raises the map's length from three to four, and appends a
    // key that this release does not know.
    let mut payload = record(&cluster, event);
    let map = payload.windows(6).rposition(|bytes| bytes == b"\x83\xa4node").unwrap();
    payload[map] += 1;
    payload.extend(b"\xa5novel\xa8treasure");
    append(&mut cluster, &payload);
    cluster.api().collect_garbage();

    let files = fs::read_dir(archive).unwrap().map(|entry| entry.unwrap().path());
    let segments = files.filter(|file| file.to_str().unwrap().contains("/segment-"));
    let plain: Vec<u8> = segments.flat_map(|file| zstd::decode_all(&fs::read(file).unwrap()[8..]).unwrap()).collect();
    assert!(plain.windows(payload.len() - 5).any(|bytes| bytes == &payload[5..]));
}
