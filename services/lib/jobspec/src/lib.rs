//! Reads Nomad's job files, and translates between its JSON and orch's job model.

pub mod file;
pub mod json;
pub mod weight;
