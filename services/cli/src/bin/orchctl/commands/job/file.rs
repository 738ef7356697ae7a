//! Reads and checks the job file that a command names, and shows each finding at its line.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use orch_jobspec::file::{self, Diagnostics, Document, MAX_FILE_BYTES, Options, Severity};
use orch_jobspec::json::{self, Finding};
use orch_model::JobKey;
use serde_json::Value;

use crate::input::{self, name};
use crate::output::{self, counted};

#[derive(clap::Args)]
pub struct JobFile {
    /// A job in HCL or JSON, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(clap::Args)]
pub struct Validate {
    /// Jobs in HCL or JSON, or - for standard input
    #[arg(required = true, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    inputs: Inputs,
}

#[derive(Clone, clap::Args)]
struct Inputs {
    /// Set one of the file's variables. NOMAD_VAR_name does so too
    #[arg(long, value_name = "NAME=VALUE", value_parser = input::pair)]
    var: Vec<(String, String)>,
    /// Set variables from a file
    #[arg(long, value_name = "FILE")]
    var_file: Vec<PathBuf>,
    /// Accepted as in Nomad. JSON is recognised without it
    #[arg(long)]
    json: bool,
}

/// A job that orch can run.
pub struct Checked {
    pub job: Value,
    /// The file and its variables, as the API takes them.
    pub source: Value,
    pub key: JobKey,
    pub had_warnings: bool,
}

impl Validate {
    /// It goes through every file, whatever is wrong with an earlier one.
    pub fn run(self, namespace: Option<String>) -> Result<()> {
        let check =
            |file: &PathBuf| JobFile { file: file.clone(), inputs: self.inputs.clone() }.check(namespace.clone());
        if let [only] = &self.files[..] {
            return output::line(&format!("Job {:?} is valid.", check(only)?.key.id()));
        }
        let mut invalid = 0;
        for file in &self.files {
            match check(file) {
                Ok(checked) => output::line(&format!("Job {:?} in {} is valid.", checked.key.id(), name(file)))?,
                Err(error) => {
                    output::notice(&format!("error: {} cannot be run: {error:#}", name(file)));
                    invalid += 1;
                }
            }
        }
        ensure!(invalid == 0, "{invalid} of {} files cannot be run", self.files.len());
        Ok(())
    }
}

impl JobFile {
    /// Reads every block that Nomad knows, whether or not orch can run it. It gives the job's source too.
    pub fn read(&self) -> Result<(Document, Value)> {
        let var_file = |path: &PathBuf| Ok((name(path), input::text(path, MAX_FILE_BYTES)?));
        let text_pair = |(key, value): (std::ffi::OsString, std::ffi::OsString)| {
            key.into_string().ok().zip(value.into_string().ok())
        };
        let options = Options {
            vars: self.inputs.var.clone(),
            var_files: self.inputs.var_file.iter().map(var_file).collect::<Result<_>>()?,
            env_vars: std::env::vars_os().filter_map(text_pair).collect(),
            base_dir: Some(".".into()),
        };
        let bytes = input::bytes(&self.file, MAX_FILE_BYTES)?;
        let document = file::read(&name(&self.file), &bytes, &options).map_err(|found| self.rejected(&found))?;
        show(&document.warnings);
        let source = source(&document, &options);
        Ok((document, source))
    }

    /// Reads the job and checks it as the server will. `namespace` is for a job that names none.
    pub fn check(&self, namespace: Option<String>) -> Result<Checked> {
        let (mut document, source) = self.read()?;
        if let (Some(namespace), Value::Object(fields)) = (namespace, &mut document.job) {
            let is_namespace = |key: &String| key.eq_ignore_ascii_case("Namespace");
            fields.retain(|key, value| !is_namespace(key) || !(value.is_null() || value == ""));
            if namespace != "*" && !fields.keys().any(is_namespace) {
                fields.insert("Namespace".to_owned(), namespace.into());
            }
        }
        let placed = |findings: Vec<Finding>, severity| {
            let place = |found: Finding| document.diagnose(&found.pointer, severity, found.message, found.help);
            let mut placed: Diagnostics = findings.into_iter().map(place).collect();
            placed.0.sort_by_key(|found| (found.location.line, found.location.column));
            placed
        };
        let translated =
            json::to_model(&document.job).map_err(|found| self.rejected(&placed(found, Severity::Error)))?;
        let warnings = placed(translated.warnings, Severity::Warning);
        show(&warnings);
        Ok(Checked { job: document.job, source, key: translated.key, had_warnings: !warnings.is_empty() })
    }

    fn rejected(&self, found: &Diagnostics) -> anyhow::Error {
        show(found);
        let errors = found.iter().filter(|found| found.severity == Severity::Error).count();
        // They may be in a var file.
        let file = found.first().map_or_else(|| name(&self.file), |first| first.location.file.clone());
        anyhow::anyhow!("{file} has {}", counted(errors as u64, "problem"))
    }
}

/// Of the environment it takes only those variables that the file names.
fn source(document: &Document, options: &Options) -> Value {
    let text = document.text();
    let inherited = options.env_vars.iter().filter_map(|(key, value)| Some((key.strip_prefix("NOMAD_VAR_")?, value)));
    let given = options.vars.iter().map(|(name, value)| (name.as_str(), value));
    let flags: BTreeMap<_, _> = inherited.filter(|(name, _)| text.contains(name)).chain(given).collect();
    let files: Vec<_> = options.var_files.iter().map(|(_, text)| text.as_str()).collect();
    let format = if document.is_json() { "json" } else { "hcl2" };
    serde_json::json!({"Source": text, "Format": format, "VariableFlags": flags, "Variables": files.join("\n")})
}

/// A person gets each finding with its source line. A program gets `file:line:column: message`.
fn show(found: &Diagnostics) {
    if io::stderr().is_terminal() && !found.is_empty() {
        let colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let _ = writeln!(io::stderr(), "{}", found.render(colour));
    } else {
        output::notice(&found.to_string());
    }
}
