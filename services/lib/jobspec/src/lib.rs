//! Reads Nomad's job files, and translates between Nomad's JSON and orch's job model.
//!
//! [`mod@file`] turns a job file into the JSON of Nomad's API, and [`json`] checks that JSON and turns it into the
//! model.

pub mod file;
pub mod json;
pub mod weight;
