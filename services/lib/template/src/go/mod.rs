//! The parts of Go's standard library that affect a template's output.

pub mod duration;
pub mod fmt;
pub mod layout;
pub mod number;
pub mod printf;
pub mod text;
pub mod time;
pub mod time_parser;
