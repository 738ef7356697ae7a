//! Reads a job file into the JSON of Nomad's API.

mod diagnostic;

use std::path::PathBuf;

pub use diagnostic::{Diagnostic, Diagnostics, Location, Severity};

/// What a job file may draw on besides its own text. The default gives it nothing.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The name and value of each `-var`.
    pub vars: Vec<(String, String)>,
    /// The name and text of each `-var-file`.
    pub var_files: Vec<(String, String)>,
    /// The environment, with whole names. Only those that start with `NOMAD_VAR_` are looked at.
    pub env_vars: Vec<(String, String)>,
    /// The folder that relative paths start from. `None` turns file access off, as untrusted text requires.
    pub base_dir: Option<PathBuf>,
}

/// A job that was read, and where its parts came from.
#[derive(Clone, Debug)]
pub struct Document {
    /// The job, without the `{"Job": ...}` wrapper.
    pub job: serde_json::Value,
    pub warnings: Diagnostics,
    name: String,
    text: String,
}

impl Document {
    /// Places a finding about the part of `job` that the JSON `pointer` names.
    pub fn diagnose(
        &self,
        _pointer: &str,
        severity: Severity,
        message: impl Into<String>,
        help: Option<String>,
    ) -> Diagnostic {
        Diagnostic {
            severity,
            message: message.into(),
            help,
            location: Box::new(Location::new(&self.name, &self.text, 0..0)),
        }
    }
}

/// Reads the job in `text`. Messages call the file `name`. Only JSON is understood so far.
pub fn read(name: &str, text: &[u8], _options: &Options) -> Result<Document, Diagnostics> {
    let text = String::from_utf8_lossy(text).into_owned();
    let mut job: serde_json::Value = serde_json::from_str(&text).map_err(|error| Diagnostic {
        severity: Severity::Error,
        message: error.to_string(),
        help: None,
        location: Box::new(Location::new(name, &text, 0..0)),
    })?;
    if let Some(inner) = job.get_mut("Job") {
        job = inner.take();
    }
    Ok(Document { job, warnings: Diagnostics::default(), name: name.to_owned(), text })
}
