//! The functions that read a template's inputs: environment variables, files, the catalog, variables and keys.

mod catalog;
mod keys;
mod locator;
mod records;
mod variables;

use orch_model::query::{Answer, Query};

use super::Library;
use crate::context::Context;
use crate::error::Result;
use crate::{InputValue, TemplateInput};

pub fn register(library: &mut Library) {
    library.add("env", |context: &mut Context, name: String| env(context, &name).map(Option::unwrap_or_default));
    library.add("envOrDefault", |context: &mut Context, name: String, default: String| {
        env(context, &name).map(|found| found.unwrap_or(default))
    });
    library.add("mustEnv", |context: &mut Context, name: String| -> Result<String> {
        env(context, &name)?
            .filter(|value| !value.is_empty())
            .ok_or_else(|| format!("{name:?} is not set, or is empty").into())
    });
    library.add("file", file);
    catalog::register(library);
    keys::register(library);
    records::register(library);
    variables::register(library);
}

/// What a function does if the data that it reads does not exist.
#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    /// It returns an empty result.
    Proceed,
    /// The template is not rendered until the data exists.
    Wait,
}

fn env(context: &Context, name: &str) -> Result<Option<String>> {
    Ok(context.env(name)?.map(str::to_owned))
}

/// Reads a query's result. `pick` extracts the wanted data from it, and returns `None` if that does not exist.
fn read_query<T>(
    context: &mut Context,
    query: Query,
    if_missing: IfMissing,
    pick: impl FnOnce(&Answer) -> Option<T>,
) -> Result<Option<T>> {
    let input = TemplateInput::Cluster(query);
    let value = context.read(&input)?;
    let found = if let Some(InputValue::Answer(answer)) = value.as_deref() { pick(answer) } else { None };
    if found.is_none() && if_missing == IfMissing::Wait {
        context.missing.insert(input);
    }
    Ok(found)
}

fn file(context: &mut Context, path: String) -> Result<Vec<u8>> {
    if path.is_empty() {
        return Ok(Vec::new());
    }
    let input = TemplateInput::File(path.trim().to_owned());
    if let Some(InputValue::File(Some(content))) = context.read(&input)?.as_deref() {
        return Ok(content.clone());
    }
    context.missing.insert(input);
    Ok(Vec::new())
}
