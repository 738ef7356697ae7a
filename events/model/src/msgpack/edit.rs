//! Edits MessagePack without decoding it, so that the untouched parts keep their exact bytes.
//!
//! Each function returns `None` if its input does not have the expected shape.

use super::decode::{decode, take_value};

fn take<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    take_value(rest).ok()
}

/// Splits an encoded array into its encoded items.
pub fn items(mut array: &[u8]) -> Option<Vec<&[u8]>> {
    (0..rmp::decode::read_array_len(&mut array).ok()?).map(|_| take(&mut array)).collect()
}

/// Joins encoded items into an encoded array.
pub fn array(items: &[Vec<u8>]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    rmp::encode::write_array_len(&mut bytes, items.len().try_into().ok()?).ok()?;
    for item in items {
        bytes.extend(item);
    }
    Some(bytes)
}

/// The encoded value of a map's first key.
pub fn first_value(mut map: &[u8]) -> Option<&[u8]> {
    rmp::decode::read_map_len(&mut map).ok()?;
    take(&mut map)?;
    take(&mut map)
}

/// The encoded value of a map's last key. The value is not scanned, so this is fast however large it is.
pub fn last_value(mut map: &[u8]) -> Option<&[u8]> {
    let pairs = rmp::decode::read_map_len(&mut map).ok()?;
    // Skip every key and value but the last value.
    for _ in 1..2 * u64::from(pairs) {
        take(&mut map)?;
    }
    Some(map)
}

/// A copy of `map` in which `change` has replaced the value of `key`.
pub fn field(map: &[u8], key: &str, change: impl FnOnce(&[u8]) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let mut rest = map;
    for _ in 0..rmp::decode::read_map_len(&mut rest).ok()? {
        let is_wanted = decode::<&str>(take(&mut rest)?).is_ok_and(|found| found == key);
        let before = &map[..map.len() - rest.len()];
        let value = take(&mut rest)?;
        if is_wanted {
            return Some([before, &change(value)?, rest].concat());
        }
    }
    None
}
