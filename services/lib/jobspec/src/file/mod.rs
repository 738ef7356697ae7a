//! Reads a job file into the JSON of Nomad's API.
//!
//! An HCL file passes through four stages: `syntax` parses it, `variables` gives its inputs their values, `expand`
//! evaluates every expression and unrolls `dynamic` blocks, and `decode` shapes the result by the tables in `schema`.
//! Nothing here judges whether the job makes sense or can be run. `limits` bounds every stage.

mod decode;
mod diagnostic;
pub(crate) mod duration;
mod eval;
mod expand;
mod functions;
mod json;
mod limits;
mod number;
mod plain;
mod schema;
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
pub use plain::{Plain, read_plain};
use source::{Fault, Source, Span};
pub use syntax::Strings;

/// What a job file may draw on besides its own text. The default gives it nothing.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The name and value of each `-var`. These win over the other two sources.
    pub vars: Vec<(String, String)>,
    /// The name and text of each `-var-file`. Later files win, and all win over the environment.
    pub var_files: Vec<(String, String)>,
    /// The environment, with whole names. Only those that start with `NOMAD_VAR_` are looked at.
    pub env_vars: Vec<(String, String)>,
    /// The directory that relative paths start from. It does not confine them. `None` turns file access off, as
    /// untrusted text requires.
    pub base_dir: Option<PathBuf>,
}

/// A job that was read, and where its parts came from.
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
    /// The block or attribute behind each JSON pointer.
    Hcl(BTreeMap<String, Span>),
    /// Looked up in the text when needed, starting from the job's object.
    Json(Span),
}

impl Document {
    /// The file as it was decoded.
    pub fn text(&self) -> &str {
        &self.source.text
    }

    pub fn is_json(&self) -> bool {
        matches!(self.positions, Positions::Json(_))
    }

    /// Places a finding about the part of `job` that the JSON `pointer` names. A part that the file does not spell
    /// out is placed at the nearest one around it.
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
        self.source.diagnose(severity, Fault { span, message: message.into(), help })
    }
}

/// Reads the job in `text`, which is HCL or JSON. Messages call the file `name`.
///
/// This blocks, for seconds on the worst input that the limits allow.
pub fn read(name: &str, text: &[u8], options: &Options) -> Result<Document, Diagnostics> {
    on_own_stack(name, || read_here(name, text, options, &limits::Budget::default()))
}

/// As [`read`], but it takes only a moment. `None` for a job that takes more than that, or has a fault.
pub fn read_if_light(name: &str, text: &[u8], options: &Options) -> Option<Document> {
    let bytes = text.len() + options.var_files.iter().map(|(_, text)| text.len()).sum::<usize>();
    let read = || on_own_stack(name, || read_here(name, text, options, &limits::Budget::light())).ok();
    (bytes <= limits::LIGHT_FILE_BYTES).then(read)?
}

/// Parsing and evaluation recurse. With a stack of their own, the depth limits hold whatever thread calls.
fn on_own_stack<T: Send>(name: &str, read: impl FnOnce() -> Result<T, Diagnostics> + Send) -> Result<T, Diagnostics> {
    std::thread::scope(|threads| {
        let reader = std::thread::Builder::new().name("job-file".into()).stack_size(limits::STACK_BYTES);
        match reader.spawn_scoped(threads, read) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(error) => {
                let fault = Fault::new(Span::default(), format!("cannot start a thread to read the file: {error}"));
                Err(Source::verbatim(name, "").error(fault).into())
            }
        }
    })
}

fn read_here(name: &str, text: &[u8], options: &Options, budget: &limits::Budget) -> Result<Document, Diagnostics> {
    let source = Source::decode(name, text)?;
    if json::is_json(&source.text) {
        let (job, span) = json::read_job(&source.text, budget).map_err(|fault| source.error(fault))?;
        let mut warnings = Diagnostics::default();
        if !options.vars.is_empty() || !options.var_files.is_empty() {
            let fault = Fault::new(span.head(), "a JSON job has no variables, so -var and -var-file have no effect");
            warnings.0.push(source.diagnose(Severity::Warning, fault));
        }
        return Ok(Document { job, warnings, source, positions: Positions::Json(span) });
    }

    let (body, mut warnings) = syntax::parse_body(&source.text).map_err(|fault| source.error(fault))?;
    let mut scope = eval::Scope::new(&source.text, options.base_dir.as_deref(), budget);
    variables::bind(&source, &body, options, &mut scope)?;
    let job = expand::job(&body, &mut scope).map_err(|fault| source.error(fault))?;
    let (job, spans) = decode::job(job, budget, &mut warnings)
        .map_err(|faults| faults.into_iter().map(|fault| source.error(fault)).collect::<Diagnostics>())?;
    let warnings = warnings.into_iter().map(|fault| source.diagnose(Severity::Warning, fault)).collect();
    Ok(Document { job, warnings, source, positions: Positions::Hcl(spans) })
}
