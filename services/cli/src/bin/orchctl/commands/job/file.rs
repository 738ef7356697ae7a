//! Reads and checks the job file that a command names, and reports each problem with its line.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use orch_jobspec::file::{self, Diagnostics, Document, MAX_FILE_BYTES, Options, Severity};
use orch_jobspec::json::{self, ValidationIssue};
use orch_model::JobKey;
use orch_model::job::Labels;
use orch_nomad::job::JobSource;
use serde_json::{Map, Value};

use crate::input::{self, display_name};
use crate::output::{self, counted};

#[derive(clap::Args)]
pub struct JobFile {
    /// A job file in HCL or JSON, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    #[command(flatten)]
    flags: ParseFlags,
}

#[derive(clap::Args)]
pub struct Validate {
    /// Job files in HCL or JSON, or - for standard input
    #[arg(required = true, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    flags: ParseFlags,
}

#[derive(Clone, clap::Args)]
struct ParseFlags {
    #[command(flatten)]
    variables: VariableFlags,
    /// Accepted for compatibility with Nomad. JSON is recognised without it
    #[arg(long)]
    json: bool,
}

#[derive(Clone, clap::Args)]
pub struct VariableFlags {
    /// Set one of the file's variables. The environment variable NOMAD_VAR_name does the same
    #[arg(long, value_name = "NAME=VALUE", value_parser = input::parse_pair)]
    var: Vec<(String, String)>,
    /// Set variables from a file
    #[arg(long, value_name = "FILE")]
    var_file: Vec<PathBuf>,
}

/// A job that orch can run.
pub struct CheckedJob {
    /// The job in Nomad's JSON format.
    pub job: Map<String, Value>,
    pub source: JobSource,
    pub key: JobKey,
    pub had_warnings: bool,
}

impl Validate {
    /// Checks every file, even after one has failed.
    pub fn run(self, namespace: Option<String>) -> Result<()> {
        let check = |file: &PathBuf| JobFile { file: file.clone(), flags: self.flags.clone() }.check(namespace.clone());
        if let [only] = &self.files[..] {
            return output::line(&format!("Job {:?} is valid.", check(only)?.key.id()));
        }
        let mut invalid = 0;
        for file in &self.files {
            let name = display_name(file);
            match check(file) {
                Ok(checked) => output::line(&format!("Job {:?} in {name} is valid.", checked.key.id()))?,
                Err(error) => {
                    output::notice(&format!("error: {name} cannot be run: {error:#}"));
                    invalid += 1;
                }
            }
        }
        ensure!(invalid == 0, "{invalid} of {} files cannot be run", self.files.len());
        Ok(())
    }
}

impl JobFile {
    pub fn new(file: &Path, variables: &VariableFlags) -> Self {
        Self { file: file.to_owned(), flags: ParseFlags { variables: variables.clone(), json: false } }
    }

    /// Parses the file. It accepts every block that Nomad knows, whether or not orch can run it.
    pub fn parse(&self) -> Result<(Document, JobSource)> {
        let read_var_file = |path: &PathBuf| Ok((display_name(path), input::read_text(path, MAX_FILE_BYTES)?));
        let if_utf8 = |(key, value): (OsString, OsString)| key.into_string().ok().zip(value.into_string().ok());
        let options = Options {
            vars: self.flags.variables.var.clone(),
            var_files: self.flags.variables.var_file.iter().map(read_var_file).collect::<Result<_>>()?,
            env_vars: std::env::vars_os().filter_map(if_utf8).collect(),
            base_dir: Some(".".into()),
        };
        let bytes = input::read_bytes(&self.file, MAX_FILE_BYTES)?;
        let document =
            file::read(&display_name(&self.file), &bytes, &options).map_err(|errors| self.report_errors(&errors))?;
        print_diagnostics(&document.warnings);
        let source = job_source(&document, &options);
        Ok((document, source))
    }

    /// Parses the file, and checks the job as the server will. `namespace` applies if the job names none.
    pub fn check(&self, namespace: Option<String>) -> Result<CheckedJob> {
        let (mut document, source) = self.parse()?;
        if let (Some(namespace), Value::Object(job)) = (namespace, &mut document.job) {
            set_default_namespace(job, namespace);
        }
        let with_locations = |problems: Vec<ValidationIssue>, severity| {
            let locate =
                |problem: ValidationIssue| document.diagnose(&problem.pointer, severity, problem.message, problem.help);
            let mut diagnostics: Diagnostics = problems.into_iter().map(locate).collect();
            diagnostics.0.sort_by_key(|diagnostic| (diagnostic.location.line, diagnostic.location.column));
            diagnostics
        };
        let translated = json::to_model(&document.job)
            .map_err(|errors| self.report_errors(&with_locations(errors, Severity::Error)))?;
        let warnings = with_locations(translated.warnings, Severity::Warning);
        print_diagnostics(&warnings);
        let job = std::mem::take(document.job.as_object_mut().unwrap_or(&mut Map::new()));
        Ok(CheckedJob { job, source, key: translated.key, had_warnings: !warnings.is_empty() })
    }

    /// Prints the diagnostics, and returns the error that sums them up.
    fn report_errors(&self, diagnostics: &Diagnostics) -> anyhow::Error {
        print_diagnostics(diagnostics);
        let errors = diagnostics.iter().filter(|diagnostic| diagnostic.severity == Severity::Error).count();
        // The errors may be in a variable file and not in the job file.
        let file = diagnostics.first().map_or_else(|| display_name(&self.file), |first| first.location.file.clone());
        anyhow::anyhow!("{file} has {}", counted(errors as u64, "problem"))
    }
}

fn set_default_namespace(job: &mut Map<String, Value>, namespace: String) {
    let is_namespace_key = |key: &String| key.eq_ignore_ascii_case("Namespace");
    job.retain(|key, value| !(is_namespace_key(key) && (value.is_null() || value == "")));
    if namespace != "*" && !job.keys().any(is_namespace_key) {
        job.insert("Namespace".to_owned(), namespace.into());
    }
}

/// Builds the job's source, which the server stores with the job: the file's text and the values of its variables. A
/// `NOMAD_VAR_` variable is included only if the file mentions its name, since others may be secret.
fn job_source(document: &Document, options: &Options) -> JobSource {
    let text = document.text();
    let mut variable_flags = Labels::new();
    for (key, value) in &options.env_vars {
        if let Some(name) = key.strip_prefix("NOMAD_VAR_").filter(|name| text.contains(name)) {
            variable_flags.insert(name.into(), value.clone());
        }
    }
    variable_flags.extend(options.vars.iter().map(|(name, value)| (name.into(), value.clone())));
    let var_files: Vec<_> = options.var_files.iter().map(|(_, text)| text.as_str()).collect();
    JobSource {
        source: Some(text.to_owned()),
        format: Some(if document.is_json() { "json" } else { "hcl2" }.to_owned()),
        variable_flags: Some(variable_flags),
        variables: Some(var_files.join("\n")),
    }
}

/// A terminal gets each diagnostic with its source line. Anything else gets `file:line:column: message`.
fn print_diagnostics(diagnostics: &Diagnostics) {
    if io::stderr().is_terminal() && !diagnostics.is_empty() {
        let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let _ = writeln!(io::stderr(), "{}", diagnostics.render(colour));
    } else {
        output::notice(&diagnostics.to_string());
    }
}
