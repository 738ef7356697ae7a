//! Reads a job file into the JSON of Nomad's API.
//!
//! An HCL file passes through four stages: `syntax` parses it, `variables` gives its inputs their values, `expand`
//! evaluates every expression and unrolls `dynamic` blocks, and `decode` shapes the result by the tables in `schema`.
//! Whether the job is valid is checked later, by [`crate::json`]. `limits` bounds every stage.

mod decode;
mod diagnostic;
pub(crate) mod duration;
mod eval;
mod expand;
mod functions;
mod json;
mod limits;
mod number;
mod schema;
mod schemaless;
pub mod setting;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod types;
mod value;
mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use diagnostic::{Diagnostic, Diagnostics, Location, Severity};
pub use limits::MAX_FILE_BYTES;
pub use schemaless::{SchemalessFile, read_without_schema};
use source::{Source, SourceError, Span};
pub use syntax::Strings;

/// The inputs that a job file may use besides its own text. The default provides none.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The name and value of each `-var`. These override variable files and the environment.
    pub vars: Vec<(String, String)>,
    /// The name and text of each `-var-file`. A later file overrides an earlier one, and all override the environment.
    pub var_files: Vec<(String, String)>,
    /// The environment variables. Only those whose names start with `NOMAD_VAR_` are used.
    pub env_vars: Vec<(String, String)>,
    /// The directory that relative paths start from. Paths are not confined to it, so untrusted text needs `None`,
    /// which turns file access off.
    pub base_dir: Option<PathBuf>,
}

/// A job that was read, with the position of each of its parts in the file.
#[derive(Clone, Debug)]
pub struct Document {
    /// The job, without the `{"Job": ...}` wrapper.
    pub job: serde_json::Value,
    pub warnings: Diagnostics,
    source: Source,
    positions: Positions,
}

#[derive(Clone, Debug)]
enum Positions {
    /// The span of the block or attribute that each JSON pointer came from.
    Hcl(BTreeMap<String, Span>),
    /// The span of the job's object. The spans of its parts are looked up in the text when they are needed.
    Json(Span),
}

impl Document {
    /// The file's text as it was parsed: UTF-8, with `\n` line endings, and with any comments above a JSON job blanked.
    pub fn text(&self) -> &str {
        &self.source.text
    }

    pub fn is_json(&self) -> bool {
        matches!(self.positions, Positions::Json(_))
    }

    /// Makes a diagnostic about the part of `job` at the JSON `pointer`. If the file does not spell that part out, the
    /// diagnostic points at the nearest enclosing part.
    pub fn diagnose(
        &self,
        pointer: &str,
        severity: Severity,
        message: impl Into<String>,
        help: Option<String>,
    ) -> Diagnostic {
        let span = match &self.positions {
            Positions::Hcl(spans) => std::iter::successors(Some(pointer), |inner| Some(inner.rsplit_once('/')?.0))
                .find_map(|pointer| spans.get(pointer).copied())
                .unwrap_or_default(),
            Positions::Json(job) => json::locate(&self.source.text, *job, pointer),
        };
        self.source.diagnose(severity, SourceError { span, message: message.into(), help })
    }
}

/// Reads the job in `text`, which is HCL or JSON. Messages call the file `name`.
///
/// This blocks, for seconds on the worst input that the limits allow.
pub fn read(name: &str, text: &[u8], options: &Options) -> Result<Document, Diagnostics> {
    on_large_stack(name, || read_with_budget(name, text, options, &limits::Budget::default()))
}

/// Like [`read`], but with limits so low that it finishes in milliseconds. Returns `None` if the job exceeds them or
/// has an error.
pub fn read_if_light(name: &str, text: &[u8], options: &Options) -> Option<Document> {
    let bytes = text.len() + options.var_files.iter().map(|(_, text)| text.len()).sum::<usize>();
    if bytes > limits::LIGHT_FILE_BYTES {
        return None;
    }
    on_large_stack(name, || read_with_budget(name, text, options, &limits::Budget::light())).ok()
}

/// Runs `read` on a new thread with a large stack. Parsing and evaluation recurse, and the caller's stack may be too
/// small for the depth that the limits allow.
fn on_large_stack<T: Send>(name: &str, read: impl FnOnce() -> Result<T, Diagnostics> + Send) -> Result<T, Diagnostics> {
    std::thread::scope(|threads| {
        let reader = std::thread::Builder::new().name("job-file".into()).stack_size(limits::STACK_BYTES);
        match reader.spawn_scoped(threads, read) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => {
                let error =
                    SourceError::new(Span::default(), format!("cannot start a thread to read the file: {error}"));
                Err(Source::verbatim(name, "").error(error).into())
            }
        }
    })
}

fn read_with_budget(
    name: &str,
    text: &[u8],
    options: &Options,
    budget: &limits::Budget,
) -> Result<Document, Diagnostics> {
    let source = Source::decode(name, text)?;
    if json::is_json(&source.text) {
        let (job, span) = json::read_job(&source.text, budget).map_err(|error| source.error(error))?;
        let mut warnings = Diagnostics::default();
        if !options.vars.is_empty() || !options.var_files.is_empty() {
            let error = SourceError::new(
                span.start_point(),
                "a JSON job has no variables, so -var and -var-file have no effect",
            );
            warnings.0.push(source.diagnose(Severity::Warning, error));
        }
        return Ok(Document { job, warnings, source, positions: Positions::Json(span) });
    }

    let (body, mut warnings) = syntax::parse_body(&source.text).map_err(|error| source.error(error))?;
    let mut scope = eval::Scope::new(&source.text, options.base_dir.as_deref(), budget);
    variables::bind(&source, &body, options, &mut scope)?;
    let job = expand::job(&body, &mut scope).map_err(|error| source.error(error))?;
    let (job, spans) = decode::job(job, budget, &mut warnings)
        .map_err(|errors| errors.into_iter().map(|error| source.error(error)).collect::<Diagnostics>())?;
    let warnings = warnings.into_iter().map(|error| source.diagnose(Severity::Warning, error)).collect();
    Ok(Document { job, warnings, source, positions: Positions::Hcl(spans) })
}
