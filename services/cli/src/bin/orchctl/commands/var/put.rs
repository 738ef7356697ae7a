//! `orchctl var put`. An argument may be a secret, so no error here repeats one.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use orch_model::JobKey;
use orch_model::job::Labels;
use orch_model::secret::Secret;
use orch_nomad::variable::{Variable, VariableRequest};

use super::{explain_conflict, variable_route};
use crate::client::Client;
use crate::input::{self, MAX_TEXT_BYTES};
use crate::output;
use crate::spec_file::SpecFile;

#[derive(clap::Args)]
pub struct Put {
    /// The path, such as nomad/jobs/JOB, which that job can read. Or @FILE or - for a specification that has the path
    path: String,
    /// NAME=VALUE, NAME=@FILE, or NAME=- for standard input. A bare @FILE or - holds a specification, or only items
    #[arg(value_name = "ITEM")]
    items: Vec<String>,
    /// Replace the variable if it exists
    #[arg(long, conflicts_with = "check_index")]
    force: bool,
    /// Replace the variable only if it was last set at this index [default: the specification's]
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    /// Accepted for compatibility with Nomad. Either format is recognised without it
    #[arg(long = "in", value_name = "FORMAT", value_parser = ["hcl", "json"])]
    format: Option<String>,
}

/// A variable as the arguments and their files describe it. All fields except `items` can come only from a
/// specification file, which describes a whole variable in HCL or JSON.
#[derive(Default)]
struct VariableInput {
    namespace: Option<String>,
    path: Option<String>,
    modify_index: Option<u64>,
    items: Labels,
}

impl Put {
    pub fn run(mut self, client: &Client) -> Result<()> {
        let path_argument = if as_file(&self.path).is_some() {
            self.items.insert(0, self.path);
            None
        } else {
            Some(self.path)
        };
        let input = VariableInput::from_arguments(&self.items)?;
        let path =
            path_argument.as_ref().or(input.path.as_ref()).context("the file has no path; give one before it")?;
        ensure!(!input.items.is_empty(), "a variable needs an item; add NAME=VALUE");
        let namespace = client.namespace().or(input.namespace.as_deref()).unwrap_or(JobKey::DEFAULT_NAMESPACE);

        // A file's `modify_index` is that of the variable that the file was saved from. When the file is put under
        // another path or namespace, the check is for index 0 instead, which means that no variable may exist there.
        let is_copy = input.path.as_ref().is_some_and(|original| original != path)
            || input.namespace.as_ref().is_some_and(|original| original != namespace);
        let default_index = if is_copy { 0 } else { input.modify_index.unwrap_or(0) };
        let check_index = if self.force { None } else { Some(self.check_index.unwrap_or(default_index)) };

        let items = input.items.into_iter().map(|(name, value)| (name, Secret::new(value))).collect();
        let request = VariableRequest { items: Some(items), ..VariableRequest::default() };
        let route = variable_route(path).with_optional("cas", check_index);
        let stored: Variable =
            client.in_namespace(namespace).put(route, &request).map_err(explain_conflict)?.parse()?;
        output::line(&format!("Variable {path} is set, at index {}.", stored.modify_index))
    }
}

impl VariableInput {
    /// An item that is given as `NAME=VALUE` overrides one from a file.
    fn from_arguments(arguments: &[String]) -> Result<Self> {
        let mut variable = Self::default();
        let mut named_items = Labels::new();
        for (number, argument) in (1..).zip(arguments) {
            if let Some(file) = as_file(argument) {
                variable.add_file(SpecFile::read(file)?)?;
            } else if let Some((name, value)) = argument.split_once('=') {
                named_items.insert(name.into(), read_value(value)?);
            } else {
                bail!("item {number} has no `=`; write it as NAME=VALUE");
            }
        }
        variable.items.extend(named_items);
        Ok(variable)
    }

    fn add_file(&mut self, mut spec: SpecFile) -> Result<()> {
        if !spec.has_block("items") {
            self.items.extend(spec.into_labels()?);
            return Ok(());
        }
        self.items.extend(spec.take_labels("items")?);
        self.namespace = spec.take_text("namespace")?;
        self.path = spec.take_text("path")?;
        self.modify_index = spec.take_number("modify_index")?;
        spec.ignore(&["create_index", "create_time", "modify_time"]);
        spec.refuse_remaining()
    }
}

/// A leading backslash makes `@FILE` or `-` a literal value.
fn read_value(value: &str) -> Result<String> {
    if let Some(file) = as_file(value) {
        return input::read_verbatim(file, MAX_TEXT_BYTES);
    }
    Ok(value.strip_prefix('\\').filter(|rest| as_file(rest).is_some()).unwrap_or(value).to_owned())
}

/// Returns the path for `@FILE`, and `-` for standard input.
fn as_file(argument: &str) -> Option<&Path> {
    argument.strip_prefix('@').or((argument == "-").then_some(argument)).map(Path::new)
}
