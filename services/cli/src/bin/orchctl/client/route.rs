//! The path and the query of a request.

use std::fmt::Display;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Builds a [`Route`] from the segments of its path, as in `route!["job", id, "summary"]`.
macro_rules! route {
    ($($segment:expr),+) => {
        $crate::client::Route::from_segments(&[$(&$segment),+])
    };
}
pub(crate) use route;

/// A path under `/v1`, and its query. Every part is escaped, so text from a user cannot change its meaning.
#[derive(Clone)]
pub struct Route {
    path: String,
    query: Vec<(&'static str, String)>,
}

impl Route {
    pub fn from_segments(segments: &[&dyn Display]) -> Self {
        let segments: Vec<_> = segments.iter().map(|segment| percent_encode(&segment.to_string())).collect();
        Self { path: segments.join("/"), query: Vec::new() }
    }

    pub fn with(mut self, parameter: &'static str, value: impl ToString) -> Self {
        self.query.push((parameter, value.to_string()));
        self
    }

    pub fn with_optional(self, parameter: &'static str, value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => self.with(parameter, value),
            None => self,
        }
    }

    pub(super) fn has_empty_segment(&self) -> bool {
        self.path.split('/').any(str::is_empty)
    }

    pub fn url(&self, base_url: &str) -> String {
        let pairs: Vec<_> = self.query.iter().map(|(key, value)| format!("{key}={}", percent_encode(value))).collect();
        format!("{base_url}/v1/{}{}{}", self.path, if pairs.is_empty() { "" } else { "?" }, pairs.join("&"))
    }
}

pub(super) fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    #[test]
    fn users_text_stays_one_part_of_a_url() {
        let route = route!["job", "a/b?é*", "summary"].with("prefix", "x&y=+").with_optional("at", None::<u64>);
        assert_eq!(route.url("http://h"), "http://h/v1/job/a%2Fb%3F%C3%A9%2A/summary?prefix=x%26y%3D%2B");
    }
}
