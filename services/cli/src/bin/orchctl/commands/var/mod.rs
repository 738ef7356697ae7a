//! `orchctl var`.

mod put;

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use crate::client::{Refusal, Route, Target};
use crate::output::{self, Format, Page, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a variable, or with --force or --check-index replace all its items
    Put(put::Put),
    /// Show a variable and its items
    Get {
        /// Its whole path
        path: String,
        /// Print only this item's value, exactly as it is
        #[arg(long, value_name = "NAME", conflicts_with = "json")]
        item: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List variables, without their items
    List {
        /// The start of their paths
        prefix: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a variable
    Purge {
        /// Its whole path
        path: String,
        /// Only if it was last set at this index
        #[arg(long, value_name = "INDEX")]
        check_index: Option<u64>,
    },
}

impl Command {
    pub fn run(self, target: &Target) -> Result<()> {
        let client = target.client()?;
        match self {
            Self::Put(put) => put.run(target),
            Self::Get { path, item: Some(name), .. } => {
                let variable = client.get_json(route(&path))?;
                let value =
                    variable["Items"][&name].as_str().with_context(|| format!("{path} has no item {name:?}"))?;
                output::bytes(value.as_bytes())
            }
            Self::Get { path, item: None, format } => show(&client.get_json(route(&path))?, &format),
            Self::List { prefix, format } => {
                list(&client.get_json(Route::new(["vars"]).with_some("prefix", prefix))?, &format)
            }
            Self::Purge { path, check_index } => {
                client.delete::<Value>(route(&path).with_some("cas", check_index)).map_err(explain_conflict)?;
                output::line(&format!("Variable {path} is deleted."))
            }
        }
    }
}

fn route(path: &str) -> Route {
    Route::new(["var", path.trim_matches('/')])
}

/// The body of a conflict is the variable, whose items have no place in an error.
fn explain_conflict(error: anyhow::Error) -> anyhow::Error {
    let Some(conflict) = error.downcast_ref::<Refusal>().filter(|refusal| refusal.status == 409) else { return error };
    match serde_json::from_str::<Value>(&conflict.message).ok().and_then(|it| it["ModifyIndex"].as_u64()) {
        Some(0) => anyhow!("there is no such variable; create it with --check-index 0"),
        Some(index) => {
            anyhow!("the variable exists, and was last set at index {index}; review it, and give --check-index {index}")
        }
        None => anyhow!("the variable is not at that index; `orchctl var get` shows the one to give to --check-index"),
    }
}

fn time(value: &Value) -> String {
    output::time_of(value.as_i64().unwrap_or(0))
}

fn show(variable: &Value, format: &Format) -> Result<()> {
    if format.json {
        return output::json(variable);
    }
    let mut page = Page::default();
    let fields = [
        ("Path", text(&variable["Path"])),
        ("Namespace", text(&variable["Namespace"])),
        ("Created", time(&variable["CreateTime"])),
        ("Modified", time(&variable["ModifyTime"])),
        ("Index", variable["ModifyIndex"].to_string()),
    ];
    page.fields("", fields);
    let items = variable["Items"].as_object().into_iter().flatten();
    page.table("Items", ["Name", "Value"], items.map(|(name, value)| [name.clone(), text(value)]));
    page.print()
}

fn list(variables: &Value, format: &Format) -> Result<()> {
    if format.json {
        return output::json(variables);
    }
    let row = |it: &Value| {
        [text(&it["Path"]), text(&it["Namespace"]), time(&it["ModifyTime"]), it["ModifyIndex"].to_string()]
    };
    let mut page = Page::default();
    page.table("", ["Path", "Namespace", "Modified", "Index"], variables.as_array().into_iter().flatten().map(row));
    page.print_or("No variables.")
}
