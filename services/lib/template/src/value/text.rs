//! Go's strings.

use std::borrow::Cow;
use std::ops::Deref;
use std::rc::Rc;

use crate::go::text::runes;

/// A Go string: any bytes, which are usually but not always UTF-8.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text(Rc<[u8]>);

impl Text {
    /// Each byte that is not UTF-8 becomes U+FFFD, as in Go.
    pub fn lossy(&self) -> Cow<'_, str> {
        str::from_utf8(self).map_or_else(|_| runes(self).map(|(ch, _)| ch).collect(), Cow::Borrowed)
    }
}

impl Deref for Text {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl<T: AsRef<[u8]> + ?Sized> From<&T> for Text {
    fn from(bytes: &T) -> Self {
        Self(bytes.as_ref().into())
    }
}

impl From<Vec<u8>> for Text {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}
