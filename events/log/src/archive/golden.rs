//! Tests against golden files in each stored format. Old files must stay readable, so none is ever rewritten.
//!
//! A new type of event needs a line at the end of the last file in [`EXAMPLE_FILES`]. Running these tests with
//! `ORCH_ADD_GOLDEN=1` then writes the files that are missing.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use orch_model::archive::{Base, Segment};
use orch_model::id::RecordId;
use orch_model::record::Role;
use orch_model::{Delivery, Entropy, Entry, Epoch, Event, Index, Record, Subject, Timestamp};
use strum::VariantNames;

use super::backup::{BackupError, BackupFile, BackupWriter};
use super::*;

/// The files that list an example of each event, one file for each format level.
const EXAMPLE_FILES: [&str; 2] = ["events.jsonl", "events-2.jsonl"];

/// How many of the example events the golden segment, base and backup hold.
const PACKED: usize = 30;

const TIME: Timestamp = Timestamp::from_nanos(1_767_323_045_000_000_006);

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/golden").join(name)
}

/// Reads the golden file `name`. With `ORCH_ADD_GOLDEN`, a missing file is first created from `current`.
fn golden(name: &str, current: &[u8]) -> Vec<u8> {
    if !path(name).exists() && std::env::var_os("ORCH_ADD_GOLDEN").is_some() {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), current).unwrap();
    }
    fs::read(path(name)).unwrap_or_else(|error| panic!("{name}: {error}; ORCH_ADD_GOLDEN=1 writes it"))
}

fn entries() -> Vec<Entry> {
    let entry = |(index, line): (u64, &str)| {
        let (subject, event): (Subject, Event) =
            serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        let id = RecordId::from_u128(index.into());
        let epoch = Epoch::from_u128(8);
        let actor = Role::User.named("root");
        let record =
            Record { id, epoch, time: TIME, actor, sender: None, cause: Some(Index(index - 1)), events: vec![event] };
        Entry::new(Index(index), subject, record)
    };
    let lists = EXAMPLE_FILES.map(|name| fs::read_to_string(path(name)).unwrap());
    (1..).zip(lists.iter().flat_map(|list| list.lines())).map(entry).collect()
}

fn attempt() -> CompactionAttempt {
    CompactionAttempt::new(Epoch::from_u128(8), Index::ZERO, &mut Entropy::from_seed(1))
}

/// Returns what the golden file is expected to hold, and the blob that the current code makes of the same entries.
fn pack(mut packer: Packer) -> (DecodedBlob, Packed) {
    let entries = entries()[..PACKED].to_vec();
    let cursor = entries[PACKED - 1].cursor();
    assert!(packer.push(&Delivery { entries: entries.clone(), cursor }).is_empty());
    (
        DecodedBlob { header: Header { after: Index::ZERO, through: cursor, previous: None }, entries },
        packer.finish().unwrap(),
    )
}

fn segment() -> (DecodedBlob, Packed) {
    pack(Packer::for_segments(attempt(), &Catalog::default(), TIME))
}

fn base() -> (DecodedBlob, Packed) {
    pack(Packer::for_base(attempt(), Index(PACKED as u64), TIME))
}

#[test]
fn every_type_of_event_has_a_record_that_keeps_its_bytes() {
    let entries = entries();
    let kinds: BTreeSet<&str> = entries.iter().flat_map(Entry::events).map(Event::kind).collect();
    assert_eq!(kinds, Event::VARIANTS.iter().copied().collect(), "{EXAMPLE_FILES:?} need a line for each");
    for Entry { index, record, .. } in entries {
        let name = format!("records/{:03}-{}.record", index.0, record.events[0].kind());
        let stored = golden(&name, &record.encode());
        assert_eq!(Record::decode(&stored).unwrap(), record, "{name}");
        assert_eq!(record.encode(), stored, "{name}");
    }
}

#[test]
fn a_segment_and_a_base_stay_readable() {
    for (name, magic, (expected, current)) in [("v1.segment", "ORCHSEG", segment()), ("v1.base", "ORCHBAS", base())] {
        let mut stored = golden(name, &current.bytes);
        assert!(stored.starts_with(magic.as_bytes()) && current.bytes.starts_with(magic.as_bytes()));
        assert_eq!(DecodedBlob::decode(&stored).unwrap(), expected);
        assert_eq!(DecodedBlob::decode(&current.bytes).unwrap(), expected);
        stored[7] = FORMAT + 1;
        assert_eq!(DecodedBlob::decode(&stored), Err(Damage::NewerFormat { found: FORMAT + 1 }));
    }
}

async fn backup() -> Vec<u8> {
    let (_, segment) = segment();
    let (_, base) = base();
    let mut bytes = Vec::new();
    let mut writer = BackupWriter::start(&mut bytes).await.unwrap();
    writer.add(&base.segment.blob.name, &base.bytes).await.unwrap();
    writer.add(&segment.segment.blob.name, &segment.bytes).await.unwrap();
    let bases = vec![Base { cut: base.segment.through, time: TIME, parts: vec![base.segment.blob] }];
    let anchor = Some(Digest::of(b""));
    writer
        .finish(&Catalog { start: None, segments: vec![segment.segment], bases, anchor, ..Catalog::default() })
        .await
        .unwrap();
    golden("v1.backup", &bytes)
}

#[tokio::test]
async fn a_backup_and_its_catalog_stay_readable() {
    backup().await;
    let (file, catalog) = BackupFile::open(&path("v1.backup")).await.unwrap();
    assert_eq!(decode_catalog(&golden("v1.catalog", &encode_catalog(&catalog))).as_ref(), Ok(&catalog));
    let (expected, current) = segment();
    let stored = &catalog.segments[0];
    assert_eq!(*stored, Segment { blob: stored.blob.clone(), ..current.segment });
    assert_eq!((catalog.anchor, catalog.bases[0].cut), (Some(Digest::of(b"")), expected.header.through));
    let archive = Archive::new(file);
    assert_eq!(catalog.blobs().count(), 2);
    for blob in catalog.blobs() {
        assert_eq!(archive.read_decoded(blob).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn no_change_to_a_backup_goes_unnoticed() {
    let intact = fs::read(path("v1.backup")).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let open = async |bytes: &[u8]| {
        fs::write(dir.path().join("backup"), bytes).unwrap();
        BackupFile::open(&dir.path().join("backup")).await.err()
    };
    for at in (0..intact.len()).filter(|at| at % 37 == 0 || *at < 150 || intact.len() - at < 40) {
        let mut altered = intact.clone();
        altered[at] ^= 0x10;
        assert!(open(&altered).await.is_some(), "byte {at}");
        assert!(matches!(open(&intact[..at]).await, Some(BackupError::Damaged(_))), "{at} bytes");
    }
    assert!(open(&[&intact[..], b"\n"].concat()).await.is_some());
    assert!(matches!(open(b"ORCHBAK\x63").await, Some(BackupError::NewerFormat { found: 99 })));
    assert!(matches!(open(b"job \"web\" {}").await, Some(BackupError::Foreign)));
}
