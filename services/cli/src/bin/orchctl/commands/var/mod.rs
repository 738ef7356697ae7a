//! `orchctl var`.

mod put;

use anyhow::{Context, Result, anyhow};
use orch_model::Index;
use orch_nomad::variable::Variable;
use ureq::http::StatusCode;

use crate::client::{ApiError, ClusterFlags, Reply, Route, route};
use crate::output::{self, Format, Sections, row, unix_time};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a variable, or with --force or --check-index replace all of its items
    Put(put::Put),
    /// Show a variable and its items
    Get {
        /// The variable's full path
        path: String,
        /// Print only this item's value, byte for byte
        #[arg(long, value_name = "NAME", conflicts_with = "json")]
        item: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List variables, without their items
    List {
        /// List only the variables whose path has this prefix
        prefix: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a variable
    Purge {
        /// The variable's full path
        path: String,
        /// Delete the variable only if it was last set at this index
        #[arg(long, value_name = "INDEX")]
        check_index: Option<u64>,
    },
}

impl Command {
    pub fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let client = cluster.client()?;
        match self {
            Self::Put(put) => put.run(&client),
            Self::Get { path, item: Some(name), .. } => {
                let items = client.get::<Variable>(variable_route(&path))?.items.unwrap_or_default();
                let value = items.get(name.as_str()).with_context(|| format!("{path} has no item {name:?}"))?;
                output::bytes(value.expose().as_bytes())
            }
            Self::Get { path, item: None, format } => {
                print_variable(&client.get_reply(variable_route(&path))?, &format)
            }
            Self::List { prefix, format } => {
                print_list(&client.get_reply(route!["vars"].with_optional("prefix", prefix))?, &format)
            }
            Self::Purge { path, check_index } => {
                client.delete(variable_route(&path).with_optional("cas", check_index)).map_err(explain_conflict)?;
                output::line(&format!("Variable {path} is deleted."))
            }
        }
    }
}

fn variable_route(path: &str) -> Route {
    route!["var", path.trim_matches('/')]
}

/// Replaces the error of a failed check-and-set, whose body is the variable with its secret items.
fn explain_conflict(error: anyhow::Error) -> anyhow::Error {
    let conflict = error.downcast_ref::<ApiError>().filter(|error| error.status == StatusCode::CONFLICT.as_u16());
    let Some(conflict) = conflict else { return error };
    match serde_json::from_slice::<Variable>(conflict.message.as_bytes()).map(|variable| variable.modify_index) {
        Ok(Index::ZERO) => anyhow!("there is no such variable; create it with --check-index 0"),
        Ok(index) => {
            anyhow!("the variable exists, and was last set at index {index}; review it, and give --check-index {index}")
        }
        Err(_) => {
            anyhow!("the variable is not at that index; `orchctl var get` shows the one to give to --check-index")
        }
    }
}

fn print_variable(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let variable: Variable = reply.parse()?;
    let mut sections = Sections::default();
    sections.fields(
        "",
        &[
            ("Path", &variable.path),
            ("Namespace", &variable.namespace),
            ("Created", &unix_time(variable.create_time)),
            ("Modified", &unix_time(variable.modify_time)),
            ("Index", &variable.modify_index),
        ],
    );
    let items = variable.items.unwrap_or_default();
    sections.table("Items", ["Name", "Value"], items.iter().map(|(name, value)| row![name, value.expose()]));
    sections.print()
}

fn print_list(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let variables: Vec<Variable> = reply.parse()?;
    let rows = variables.iter().map(|variable| {
        row![variable.path, variable.namespace, unix_time(variable.modify_time), variable.modify_index]
    });
    let mut sections = Sections::default();
    sections.table("", ["Path", "Namespace", "Modified", "Index"], rows);
    sections.print_or("No variables.")
}
