//! One JSON formatter for both compact and pretty output, so that each reply's serialiser is compiled once.

use std::io::{Result, Write};

use serde_json::ser::{CompactFormatter, Formatter, PrettyFormatter};

pub(super) enum Layout {
    Compact,
    Pretty(PrettyFormatter<'static>),
}

impl Layout {
    pub fn new(pretty: bool) -> Self {
        if pretty { Self::Pretty(PrettyFormatter::new()) } else { Self::Compact }
    }
}

/// Forwards the methods in which the two formatters differ.
macro_rules! forward {
    ($($method:ident($($first:ident)?),)*) => {$(
        fn $method<W: ?Sized + Write>(&mut self, writer: &mut W $(, $first: bool)?) -> Result<()> {
            match self {
                Self::Compact => CompactFormatter.$method(writer $(, $first)?),
                Self::Pretty(pretty) => pretty.$method(writer $(, $first)?),
            }
        }
    )*};
}

impl Formatter for Layout {
    forward! {
        begin_array(), begin_array_value(first), end_array_value(), end_array(),
        begin_object(), begin_object_key(first), begin_object_value(), end_object_value(), end_object(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_layouts_are_those_of_serde_json() {
        let value = serde_json::json!({"a": [1, [], {}, {"b": null}], "c": {"d": "e"}});
        for (pretty, expected) in [(false, format!("{value}")), (true, format!("{value:#}"))] {
            let mut text = Vec::new();
            crate::http::encode(&mut text, &value, pretty).unwrap();
            assert_eq!(String::from_utf8(text).unwrap(), expected);
        }
    }
}
