//! Writes metrics in Prometheus's text format.

use std::fmt::{Display, Write};

use super::Counts;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A page of gauges in Prometheus's text format. It accepts only string literals, so nothing needs escaping.
#[derive(Debug)]
pub struct Exposition(String);

impl Exposition {
    pub fn new(service: &'static str) -> Self {
        let mut page = Self(String::new());
        page.describe("info", "The service that answered, and its version.");
        page.line(format_args!("orch_info{{service=\"{service}\",version=\"{}\"}} 1", env!("CARGO_PKG_VERSION")));
        page
    }

    pub fn gauge(&mut self, name: &'static str, help: &'static str, number: impl Display) {
        self.describe(name, help);
        self.line(format_args!("orch_{name} {number}"));
    }

    pub fn flag(&mut self, name: &'static str, help: &'static str, is_set: bool) {
        self.gauge(name, help, u8::from(is_set));
    }

    pub fn finish(self) -> String {
        self.0
    }

    pub(super) fn by_status(&mut self, name: &'static str, help: &'static str, counts: &Counts) {
        self.by_label(name, "status", help, counts);
    }

    pub(super) fn by_label(&mut self, name: &'static str, label: &'static str, help: &'static str, counts: &Counts) {
        self.describe(name, help);
        for (value, count) in counts {
            self.line(format_args!("orch_{name}{{{label}=\"{value}\"}} {count}"));
        }
    }

    fn describe(&mut self, name: &str, help: &str) {
        self.line(format_args!("# HELP orch_{name} {help}\n# TYPE orch_{name} gauge"));
    }

    fn line(&mut self, line: impl Display) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.0, "{line}");
    }
}
