//! Translates between the JSON of Nomad's API and orch's job model.
//!
//! [`to_model`] fills in Nomad's defaults, checks the job, and refuses by name whatever orch would not act on. It reads
//! through an `ObjectReader`, which tracks which keys were read, so no part of a job can be ignored by accident.
//!
//! To support a block that is refused: delete its line in `unsupported.rs`, read it where its parent is read, and write
//! it in `write.rs`.

mod action;
mod artifact;
mod constraint;
mod driver;
mod group;
mod job;
mod launch;
mod limits;
mod network;
mod object;
mod object_reader;
mod policy;
mod preferences;
mod references;
mod rollout;
mod scaling;
mod service;
mod task;
mod template;
mod template_checks;
#[cfg(test)]
mod tests;
mod unsupported;
mod volume;
mod write;

use std::fmt;

use orch_model::JobKey;
use orch_model::job::JobSpec;
pub use scaling::write_scaling;
use serde_json::Value;
pub use task::signal;
pub use write::{from_model, lifecycle as write_lifecycle};

/// A job that orch can run.
#[derive(Debug, Clone, PartialEq)]
pub struct Translated {
    pub key: JobKey,
    pub spec: JobSpec,
    /// Whether the job is to be registered as stopped.
    pub stop: bool,
    pub warnings: Vec<ValidationIssue>,
}

/// An error or a warning about one part of a job.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ValidationIssue {
    /// The JSON pointer of that part. If the job leaves the part out, this points at the nearest enclosing part.
    pub pointer: String,
    /// Starts with the location in users' terms, as in `group "web", task "app": ...`.
    pub message: String,
    pub help: Option<String>,
}

impl fmt::Display for ValidationIssue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.help {
            Some(help) => write!(f, "; {help}"),
            None => Ok(()),
        }
    }
}

/// Where in a job a block is, for the blocks whose rules depend on that.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    JobOrGroup,
    Task,
}

/// Reads a job, given without its `{"Job": ...}` wrapper, or returns all its errors.
///
/// The caller must check that the job's namespace exists and that its region is this cluster's.
pub fn to_model(job: &Value) -> Result<Translated, Vec<ValidationIssue>> {
    let state = object_reader::ReadState::default();
    let (key, mut spec, stop) = object_reader::ObjectReader::root(job, &state, job::read);
    service::expand_names(&mut spec);
    // The lowest format level that can store the settings that the job uses.
    spec.level = spec.level_of_settings();
    let warnings = state.into_warnings()?;
    Ok(Translated { key, spec, stop, warnings })
}
