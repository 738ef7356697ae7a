//! Cuts and joins MessagePack without decoding it, so that what is not touched keeps its bytes.
//!
//! Each function gives `None` when its input does not have the shape that it expects.

use serde::Deserialize;
use serde::de::IgnoredAny;

/// Takes one value off the front.
fn take<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let start = *rest;
    IgnoredAny::deserialize(&mut rmp_serde::Deserializer::new(&mut *rest)).ok()?;
    start.get(..start.len() - rest.len())
}

pub fn items(mut array: &[u8]) -> Option<Vec<&[u8]>> {
    (0..rmp::decode::read_array_len(&mut array).ok()?).map(|_| take(&mut array)).collect()
}

pub fn array(items: &[Vec<u8>]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    rmp::encode::write_array_len(&mut bytes, items.len().try_into().ok()?).ok()?;
    items.iter().for_each(|item| bytes.extend(item));
    Some(bytes)
}

/// The value of a map's last key. It is not read, so its size costs nothing.
pub fn last_value(mut map: &[u8]) -> Option<&[u8]> {
    let pairs = rmp::decode::read_map_len(&mut map).ok()?;
    (1..2 * u64::from(pairs)).try_for_each(|_| take(&mut map).map(drop))?;
    Some(map)
}

/// A copy of `map` in which `change` has replaced the value of `key`.
pub fn edit(map: &[u8], key: &str, change: impl FnOnce(&[u8]) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let mut rest = map;
    for _ in 0..rmp::decode::read_map_len(&mut rest).ok()? {
        let is_wanted = rmp_serde::from_slice::<&str>(take(&mut rest)?).is_ok_and(|found| found == key);
        let before = &map[..map.len() - rest.len()];
        let value = take(&mut rest)?;
        if is_wanted {
            return Some([before, &change(value)?, rest].concat());
        }
    }
    None
}
