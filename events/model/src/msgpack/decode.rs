//! Connects serde to the `rmp` crate's readers.
//!
//! `rmp_serde`'s decoder is ready for any kind of value at any place, so it compiles about twenty paths for each type
//! and each set of field names. This one reads only the kind of value that the type asks for, and compiles one. It
//! leaves the rare kinds to `rmp_serde`.

use std::fmt::Display;

use rmp::Marker;
use rmp::decode::{read_array_len, read_bin_len, read_bool, read_int, read_map_len, read_str_from_slice};
use rmp_serde::decode::Error as Cause;
use serde::de::{self, DeserializeSeed, IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer};

/// How deep values may nest, so that damaged input cannot overflow the stack.
const MAX_DEPTH: u8 = 128;

/// Why bytes do not decode. It is boxed, which keeps every `Result` in a decoder small.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Cause>);

impl Error {
    #[cold]
    fn new(cause: impl Into<Cause>) -> Self {
        Self(Box::new(cause.into()))
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self::new(cause)
    }
}

impl de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(Cause::custom(message))
    }
}

type Result<T> = std::result::Result<T, Error>;

/// Decodes the value at the start of `bytes`. Structs must have been encoded with named fields.
pub fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T> {
    T::deserialize(&mut Decoder { rest: bytes, depth: 0 })
}

/// Removes one encoded value from the front of `rest`, and returns it.
pub(super) fn take_value<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let start = *rest;
    IgnoredAny::deserialize(&mut rmp_serde::Deserializer::new(&mut *rest))?;
    Ok(&start[..start.len() - rest.len()])
}

struct Decoder<'de> {
    rest: &'de [u8],
    depth: u8,
}

impl<'de> Decoder<'de> {
    fn peek(&self) -> Option<Marker> {
        self.rest.first().copied().map(Marker::from_u8)
    }

    /// Takes the next value if it is nil, and returns whether it was.
    fn take_nil(&mut self) -> bool {
        self.peek() == Some(Marker::Null) && self.rest.split_off_first().is_some()
    }

    fn bool(&mut self) -> Result<bool> {
        read_bool(&mut self.rest).map_err(Error::new)
    }

    fn unsigned(&mut self) -> Result<u64> {
        read_int(&mut self.rest).map_err(Error::new)
    }

    fn signed(&mut self) -> Result<i64> {
        read_int(&mut self.rest).map_err(Error::new)
    }

    fn text(&mut self) -> Result<&'de str> {
        // The error of `read_str_from_slice` would quote the input, which may hold a secret.
        let (text, rest) = read_str_from_slice(self.rest).map_err(|_| mismatch("a string"))?;
        self.rest = rest;
        Ok(text)
    }

    fn bytes(&mut self) -> Result<&'de [u8]> {
        let len = read_bin_len(&mut self.rest).map_err(Error::new)?;
        self.rest.split_off(..len as usize).ok_or_else(|| mismatch("more bytes"))
    }

    fn open_array(&mut self) -> Result<Items<'_, 'de>> {
        let len = read_array_len(&mut self.rest).map_err(Error::new)?;
        self.open(len)
    }

    fn open_map(&mut self) -> Result<Items<'_, 'de>> {
        let len = read_map_len(&mut self.rest).map_err(Error::new)?;
        self.open(len)
    }

    fn open(&mut self, len: u32) -> Result<Items<'_, 'de>> {
        if self.depth == MAX_DEPTH {
            return Err(Cause::DepthLimitExceeded.into());
        }
        self.depth += 1;
        Ok(Items { decoder: self, left: len })
    }

    /// Hands the next value to `rmp_serde`.
    fn delegate(&mut self) -> Result<rmp_serde::Deserializer<rmp_serde::decode::ReadRefReader<'de, [u8]>>> {
        take_value(&mut self.rest).map(rmp_serde::Deserializer::from_read_ref)
    }
}

#[cold]
fn mismatch(expected: &str) -> Error {
    de::Error::custom(format_args!("expected {expected}"))
}

/// Defines methods of `Deserializer` that each read one plain value, and give it to the visitor.
macro_rules! read_and_visit {
    ($($read:ident => $visit:ident for $($method:ident)*;)*) => {$($(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.$read()?)
        }
    )*)*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Error;

    read_and_visit! {
        bool => visit_bool for deserialize_bool;
        unsigned => visit_u64 for deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64;
        signed => visit_i64 for deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64;
        text => visit_borrowed_str for deserialize_char deserialize_str deserialize_string deserialize_identifier;
        bytes => visit_borrowed_bytes for deserialize_bytes deserialize_byte_buf;
    }

    serde::forward_to_deserialize_any! { f32 f64 unit ignored_any }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        Ok(self.delegate()?.deserialize_any(visitor)?)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        Ok(self.delegate()?.deserialize_unit_struct(name, visitor)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.take_nil() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _name: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut items = self.open_array()?;
        let value = visitor.visit_seq(&mut items)?;
        items.close().map(|()| value)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _len: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _name: &str, _len: usize, visitor: V) -> Result<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let mut items = self.open_map()?;
        let value = visitor.visit_map(&mut items)?;
        items.close().map(|()| value)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _name: &str, _fields: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    /// A variant with no data is its name. Any other is a map from its name to its data.
    fn deserialize_enum<V: Visitor<'de>>(self, _name: &str, _variants: &[&str], visitor: V) -> Result<V::Value> {
        let has_data = matches!(self.peek(), Some(Marker::FixMap(_) | Marker::Map16 | Marker::Map32));
        let mut data = if has_data { self.open_map()? } else { self.open(0)? };
        let value = visitor.visit_enum(&mut data)?;
        data.close().map(|()| value)
    }
}

/// The items of an array, the pairs of a map, or the data of a variant, which counts as one item.
struct Items<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    left: u32,
}

impl<'de> Items<'_, 'de> {
    /// Counts one item as read. Returns `None` if there is none left.
    fn next(&mut self) -> Option<&mut Decoder<'de>> {
        self.left = self.left.checked_sub(1)?;
        Some(self.decoder)
    }

    fn variant_data(&mut self) -> Result<&mut Decoder<'de>> {
        self.next().ok_or_else(|| mismatch("a variant with data"))
    }

    fn close(self) -> Result<()> {
        self.decoder.depth -= 1;
        if self.left == 0 { Ok(()) } else { Err(mismatch("fewer items")) }
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(decoder) = self.next() else { return Ok(None) };
        seed.deserialize(decoder).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left as usize)
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(decoder) = self.next() else { return Ok(None) };
        seed.deserialize(decoder).map(Some)
    }

    /// Because this is not inlined, a struct's decoder stays small, and a field's is shared with dependent crates.
    #[inline(never)]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        seed.deserialize(&mut *self.decoder)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left as usize)
    }
}

impl<'de> de::EnumAccess<'de> for &mut Items<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((seed.deserialize(&mut *self.decoder)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Items<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        if self.next().is_none_or(Decoder::take_nil) { Ok(()) } else { Err(mismatch("a variant with no data")) }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.variant_data()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _len: usize, visitor: V) -> Result<V::Value> {
        self.variant_data()?.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _fields: &[&str], visitor: V) -> Result<V::Value> {
        self.variant_data()?.deserialize_map(visitor)
    }
}
