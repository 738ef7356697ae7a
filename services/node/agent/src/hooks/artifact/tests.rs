//! Tests of unpacking, from a download to the task's directory.

use std::io::{Cursor, Seek, Write};
use std::os::unix::fs::MetadataExt;

use orch_model::job::ArtifactMode;
use orch_node_core::TaskDirs;
use orch_node_core::testing::{self, Bench};
use tar::EntryType;
use tempfile::TempDir;

use super::*;

/// The word `packed`, as `xz` compresses it.
const XZ: &str = "fd377a585a0000016922de36020021010c0000008f98419c0100057061636b65\
    6400000010b4f62100011a06c5eac8799042990d010000000001595a";

/// Unpacks `content` as a download called `name`, and returns the alloc's directory. The destination is `web/out`, and
/// the size limit is 1 MB.
fn unpacked(name: &str, mode: ArtifactMode, content: &[u8]) -> io::Result<TempDir> {
    let root = tempfile::tempdir().unwrap();
    let layout = TaskLayout {
        attempt_spec: Bench::first_start(testing::service(vec![testing::task("web")]), &[]),
        root: root.path().into(),
        staging_dir: root.path().into(),
        owner: None,
        always_chown_artifacts: false,
        has_own_root: false,
        visible_dirs: TaskDirs::as_mounted(),
        inherited: Default::default(),
    };
    let fetch = Fetch {
        spec: Artifact { mode, ..Artifact::default() },
        source: ArtifactSource::parse(&format!("http://example.com/{name}"), &Labels::new()).unwrap(),
        destination: "web/out".into(),
        layout: Arc::new(layout),
        max_bytes: 1 << 20,
        cancellation: CancellationToken::new(),
    };
    let (Method::Http(download), mut spool) = (&fetch.source.method, fetch.create_spool()?) else { unreachable!() };
    spool.write_all(content)?;
    spool.rewind()?;
    Sink::fill(&fetch, |sink| unpack::unpack(spool, download, sink)).map(|()| root)
}

/// Builds a tar archive. Each entry has a name, a type, and its content or its target. Files have the mode 4755.
fn tar(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for &(name, kind, text) in entries {
        let (mut header, content) = (tar::Header::new_gnu(), if kind.is_file() { text } else { "" });
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(if kind.is_file() { "" } else { text }).unwrap();
        header.set_entry_type(kind);
        header.set_mode(0o4755);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

fn read_all(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

fn gzip(content: &[u8]) -> Vec<u8> {
    read_all(flate2::read::GzEncoder::new(content, flate2::Compression::fast()))
}

#[test]
fn every_format_is_unpacked() {
    let archive = tar(&[("./top/a", EntryType::Regular, "packed")]);
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("top/a", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"packed").unwrap();
    let bzip2 = read_all(bzip2::read::BzEncoder::new(&*archive, bzip2::Compression::fast()));
    for (name, mode, content, path) in [
        ("a.txt", ArtifactMode::Any, b"packed".to_vec(), "web/out/a.txt"),
        ("a.xz", ArtifactMode::Any, hex::decode(XZ).unwrap(), "web/out/a"),
        ("a.gz", ArtifactMode::File, gzip(b"packed"), "web/out"),
        ("a.tgz", ArtifactMode::File, gzip(&archive), "web/out"),
        ("a.tar.bz2", ArtifactMode::Dir, bzip2, "web/out/top/a"),
        ("a?archive=tar.zst", ArtifactMode::Any, zstd::encode_all(&*archive, 1).unwrap(), "web/out/top/a"),
        ("a.zip//top", ArtifactMode::Any, zip.finish().unwrap().into_inner(), "web/out/a"),
    ] {
        let root = unpacked(name, mode, &content).unwrap();
        assert_eq!(fs::read_to_string(root.path().join(path)).unwrap(), "packed", "{name}");
    }
}

#[test]
fn links_that_stay_inside_are_kept_and_set_id_bits_are_not() {
    let entries = [("a", EntryType::Regular, "x"), ("b", EntryType::Link, "a"), ("in/c", EntryType::Symlink, "../b")];
    let root = unpacked("a.tar", ArtifactMode::Any, &tar(&entries)).unwrap();
    let path = root.path().join("web/out/in/c");
    assert_eq!((fs::read_to_string(&path).unwrap().as_str(), path.metadata().unwrap().mode() & 0o7777), ("x", 0o755));
}

#[test]
fn an_archive_stays_in_its_destination_and_its_limit() {
    let file = |name| (name, EntryType::Regular, "x");
    for (content, reason) in [
        (tar(&[file("../a")]), "leads out of the destination"),
        // The link becomes an empty file.
        (tar(&[("a", EntryType::Symlink, "../.."), file("a/b")]), "no link is followed"),
        (tar(&[("a", EntryType::Symlink, "."), file("a/b")]), "no link is followed"),
        (tar(&[("a", EntryType::Link, "../../staging")]), "leads out of the destination"),
        (tar(&[("a", EntryType::Regular, &"x".repeat(2 << 20))]), "--artifact-max-mb"),
        (tar(&[]), "has no files"),
    ] {
        let error = unpacked("a.tgz", ArtifactMode::Any, &gzip(&content)).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_zip_archive_with_an_oversized_entry_list_is_refused() {
    let (mut zip, name) = (zip::ZipWriter::new(Cursor::new(Vec::new())), "x".repeat(60_000));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for number in 0..=unpack::MAX_LIST_BYTES / 60_000 {
        zip.start_file(format!("{number}{name}"), stored).unwrap();
    }
    let error = unpacked("a.zip", ArtifactMode::Any, &zip.finish().unwrap().into_inner()).unwrap_err().to_string();
    assert!(error.contains("too large"), "{error:.200}");
}
