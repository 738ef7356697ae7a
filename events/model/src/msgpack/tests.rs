//! The decoder must read all that the encoder writes, and must never disagree with `rmp_serde`'s decoder.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Nothing;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Wrapper(u16);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Inner {
    name: String,
    shape: Shape,
}

/// A variant for each part of serde's data model, but for 128-bit integers.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Unit,
    Newtype(Wrapper),
    Unsigned(u8, u32, u64),
    Signed(i8, i32, i64),
    Rare(f64, (), Nothing, char),
    Struct {
        flag: bool,
        absent: Option<u8>,
        present: Option<Duration>,
    },
    Bytes(Bytes, [u8; 3], Vec<u8>),
    Map(BTreeMap<(u8, String), Shape>),
    List(Vec<Shape>),
    Flattened {
        #[serde(flatten)]
        inner: Box<Inner>,
        more: u8,
    },
}

fn every_shape() -> Shape {
    Shape::List(vec![
        Shape::Unit,
        Shape::Newtype(Wrapper(300)),
        Shape::Unsigned(0, 70_000, u64::MAX),
        Shape::Signed(-1, 70_000, i64::MIN),
        Shape::Rare(0.5, (), Nothing, 'é'),
        Shape::Struct { flag: true, absent: None, present: Some(Duration::from_millis(1_500)) },
        Shape::Bytes(Bytes::from_static(b"\xff\x00"), [1, 2, 200], vec![255]),
        Shape::Map(BTreeMap::from([((1, "long ".repeat(8)), Shape::Unit)])),
        Shape::Flattened { inner: Box::new(Inner { name: "a".into(), shape: Shape::Unit }), more: 1 },
        Shape::List((0..20).map(|_| Shape::Unit).collect()),
    ])
}

#[test]
fn every_shape_of_value_is_encoded_as_rmp_serde_does_and_reads_back() {
    let bytes = encode(&every_shape()).unwrap();
    assert_eq!(bytes, rmp_serde::to_vec_named(&every_shape()).unwrap());
    assert_eq!(measure(&every_shape()), bytes.len());
    assert_eq!(decode::<Shape>(&bytes).unwrap(), every_shape());
}

#[test]
fn input_that_is_cut_short_is_refused() {
    let bytes = encode(&every_shape()).unwrap();
    for len in 0..bytes.len() {
        assert!(decode::<Shape>(&bytes[..len]).is_err(), "{len}");
    }
}

#[test]
fn damaged_input_is_refused_or_read_as_rmp_serde_reads_it() {
    let intact = encode(&every_shape()).unwrap();
    for position in 0..intact.len() {
        for byte in 0..=u8::MAX {
            let mut bytes = intact.clone();
            bytes[position] = byte;
            if let Ok(value) = decode::<Shape>(&bytes) {
                assert_eq!(value, rmp_serde::from_slice(&bytes).unwrap(), "{byte} at {position}");
            }
        }
    }
}

#[test]
fn a_field_that_only_a_newer_orch_knows_is_skipped() {
    #[derive(Serialize)]
    struct Newer {
        name: &'static str,
        added: Shape,
        shape: Shape,
    }
    let bytes = encode(&Newer { name: "a", added: every_shape(), shape: Shape::Unit }).unwrap();
    assert_eq!(decode::<Inner>(&bytes).unwrap(), Inner { name: "a".into(), shape: Shape::Unit });
}

#[test]
fn endless_nesting_is_refused() {
    let one_level = encode(&Shape::List(vec![Shape::Unit])).unwrap();
    let opening = one_level.strip_suffix(&encode(&Shape::Unit).unwrap()[..]).unwrap();
    let error = decode::<Shape>(&opening.repeat(100_000)).unwrap_err();
    assert_eq!(error.to_string(), "depth limit exceeded");
}
