//! Encodes and measures values.

use std::io;

pub use rmp_serde::encode::Error as EncodeError;
use serde::Serialize;

const INFALLIBLE: &str = "the model's types always serialise, and writing to memory cannot fail";

pub fn encode(value: &impl Serialize) -> Result<Vec<u8>, EncodeError> {
    let mut bytes = Vec::with_capacity(128);
    Sink::Bytes(&mut bytes).put(value)?;
    Ok(bytes)
}

/// Appends `value`, whose `Serialize` must not fail.
pub fn append(into: &mut Vec<u8>, value: &impl Serialize) {
    Sink::Bytes(into).put(value).expect(INFALLIBLE);
}

/// How many bytes [`append`] would add. For the model's types, [`encoded_len`](crate::record::encoded_len) is
/// compiled already.
pub fn measure(value: &impl Serialize) -> usize {
    let mut count = 0;
    Sink::Count(&mut count).put(value).expect(INFALLIBLE);
    count
}

/// One type of writer serves for both encoding and measuring, so that each serialiser is compiled once.
enum Sink<'a> {
    Bytes(&'a mut Vec<u8>),
    Count(&'a mut usize),
}

impl Sink<'_> {
    fn put(mut self, value: &impl Serialize) -> Result<(), EncodeError> {
        rmp_serde::encode::write_named(&mut self, value)
    }

    #[inline(never)]
    fn extend(&mut self, bytes: &[u8]) {
        match self {
            Self::Bytes(into) => into.extend_from_slice(bytes),
            Self::Count(count) => **count += bytes.len(),
        }
    }
}

/// The methods are inlined so that the compiler sees that they cannot fail, and drops the handling of their errors.
impl io::Write for Sink<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend(bytes);
        Ok(bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.extend(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
