//! `orchctl var put`. No error here repeats an argument, which may be a secret.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use orch_model::JobKey;
use serde_json::{Value, json};

use super::{explain_conflict, route};
use crate::client::Target;
use crate::input::{self, MAX_TEXT_BYTES};
use crate::output;
use crate::spec::Spec;

#[derive(clap::Args)]
pub struct Put {
    /// Such as nomad/jobs/JOB, which that job can read. Or @FILE or -, for a specification that has its path
    path: String,
    /// NAME=VALUE, NAME=@FILE, or NAME=- for standard input. A lone @FILE or - is a specification, or only items
    #[arg(value_name = "ITEM")]
    items: Vec<String>,
    /// Replace it whatever it holds
    #[arg(long, conflicts_with = "check_index")]
    force: bool,
    /// Only if it was last set at this index [default: the specification's]
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    /// Accepted as in Nomad. Either format is recognised without it
    #[arg(long = "in", value_name = "FORMAT", value_parser = ["hcl", "json"])]
    format: Option<String>,
}

/// A variable as the arguments and their files give it.
#[derive(Default)]
struct Variable {
    namespace: Option<String>,
    path: Option<String>,
    modify_index: Option<u64>,
    items: BTreeMap<String, String>,
}

impl Put {
    pub fn run(self, target: &Target) -> Result<()> {
        let given_path = source(&self.path).is_none().then_some(&self.path);
        let given = Variable::gather(given_path.is_none().then_some(&self.path).into_iter().chain(&self.items))?;
        let path = given_path.or(given.path.as_ref()).context("the file has no path; give one before it")?;
        ensure!(!given.items.is_empty(), "a variable needs an item; add NAME=VALUE");
        let namespace = target.namespace().or(given.namespace.clone());
        let namespace = namespace.as_deref().unwrap_or(JobKey::DEFAULT_NAMESPACE);

        // The index in a file belongs to the variable that was read into it, and not to a copy.
        let is_copy = given.path.as_ref().is_some_and(|own| own != path)
            || given.namespace.as_ref().is_some_and(|own| own != namespace);
        let expected = given.modify_index.filter(|_| !is_copy).unwrap_or(0);
        let route = route(path).with_some("cas", self.check_index.or((!self.force).then_some(expected)));
        let client = target.client()?.in_namespace(namespace);
        let set = client.put::<Value>(route, &json!({"Items": given.items})).map_err(explain_conflict)?;
        output::line(&format!("Variable {path} is set, at index {}.", set["ModifyIndex"]))
    }
}

impl Variable {
    /// An item that is given by its name wins over that of a file.
    fn gather<'a>(arguments: impl Iterator<Item = &'a String>) -> Result<Self> {
        let (mut variable, mut named) = (Self::default(), BTreeMap::new());
        for (number, argument) in (1..).zip(arguments) {
            if let Some(file) = source(argument) {
                variable.add(Spec::read(file)?)?;
            } else if let Some((name, value)) = argument.split_once('=') {
                let value = match source(value) {
                    Some(file) => input::verbatim(file, MAX_TEXT_BYTES)?,
                    None => value.strip_prefix('\\').filter(|rest| source(rest).is_some()).unwrap_or(value).to_owned(),
                };
                named.insert(name.to_owned(), value);
            } else {
                bail!("item {number} has no `=`; write it as NAME=VALUE");
            }
        }
        variable.items.extend(named);
        Ok(variable)
    }

    fn add(&mut self, mut spec: Spec) -> Result<()> {
        if !spec.has_block("items") {
            self.items.extend(spec.into_labels()?);
            return Ok(());
        }
        self.items.extend(spec.labels("items")?);
        (self.namespace, self.path) = (spec.text("namespace")?, spec.text("path")?);
        self.modify_index = spec.number("modify_index")?;
        spec.skip(&["create_index", "create_time", "modify_time"]);
        spec.finish()
    }
}

fn source(argument: &str) -> Option<&Path> {
    argument.strip_prefix('@').or((argument == "-").then_some(argument)).map(Path::new)
}
