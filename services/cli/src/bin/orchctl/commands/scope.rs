//! `orchctl namespace` and `orchctl node pool`.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use ureq::http::StatusCode;

use crate::client::{Client, Route, has_status};
use crate::input;
use crate::output::{self, Format, Page};
use crate::shapes::{self, Scope};
use crate::spec::Spec;

#[derive(Clone, Copy)]
pub enum Kind {
    Namespace,
    Pool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List them
    List(Format),
    /// Show one
    #[command(visible_aliases = ["info", "inspect"])]
    Status {
        /// Its whole name
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Create one, or change what is given
    Apply(Apply),
    /// Delete one that is not in use
    Delete {
        /// Its whole name
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Apply {
    /// Its name, or a file in HCL or JSON that says all of it: a path with a dot or a slash, or - for standard input
    #[arg(value_name = "NAME|FILE")]
    name: String,
    /// What it is for
    #[arg(long)]
    description: Option<String>,
    /// A label to set, or with no value to remove. It can be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::pair)]
    meta: Vec<(String, String)>,
}

#[derive(clap::Subcommand)]
pub enum PoolCommand {
    #[command(flatten)]
    Scope(Command),
    /// List the nodes in one
    Nodes {
        /// Its whole name
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the jobs that name one
    Jobs {
        /// Its whole name
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Namespace => "Namespace",
            Self::Pool => "Node pool",
        }
    }

    fn all(self) -> Route {
        match self {
            Self::Namespace => Route::new(["namespaces"]),
            Self::Pool => Route::new(["node", "pools"]),
        }
    }

    fn one(self, name: &str) -> Route {
        match self {
            Self::Namespace => Route::new(["namespace", name]),
            Self::Pool => Route::new(["node", "pool", name]),
        }
    }
}

impl Command {
    pub fn run(self, client: &Client, kind: Kind) -> Result<()> {
        match self {
            Self::List(format) => list(client.get_json(kind.all())?, &format),
            Self::Status { name, format } => show(client.get_json(kind.one(&name))?, &format),
            Self::Apply(apply) => apply.run(client, kind),
            Self::Delete { name } => {
                client.delete::<Value>(kind.one(&name))?;
                output::line(&format!("{} {name:?} is deleted.", kind.noun()))
            }
        }
    }
}

impl PoolCommand {
    pub fn run(self, client: &Client) -> Result<()> {
        let members = |name: &str, kind| client.get_json(Route::new(["node", "pool", name, kind]));
        match self {
            Self::Scope(command) => command.run(client, Kind::Pool),
            Self::Nodes { name, format } => super::node::list(members(&name, "nodes")?, &format),
            Self::Jobs { name, format } => super::job::list(members(&name, "jobs")?, &format),
        }
    }
}

impl Apply {
    fn run(self, client: &Client, kind: Kind) -> Result<()> {
        let file = Path::new(&self.name);
        let current = if file == "-" || (self.name.contains(['.', '/']) && file.is_file()) {
            read_spec(file, kind)?
        } else {
            match client.get(kind.one(&self.name)) {
                Err(error) if has_status(&error, StatusCode::NOT_FOUND) => {
                    Scope { name: self.name, ..Scope::default() }
                }
                found => found?,
            }
        };
        let mut meta = current.meta;
        for (key, value) in self.meta {
            if value.is_empty() {
                meta.remove(&key)
            } else {
                meta.insert(key, value)
            };
        }
        let description = self.description.unwrap_or(current.description);
        client.put::<Value>(kind.one(&current.name), &json!({"Description": description, "Meta": meta}))?;
        output::line(&format!("{} {:?} is set.", kind.noun(), current.name))
    }
}

fn read_spec(file: &Path, kind: Kind) -> Result<Scope> {
    let mut spec = Spec::read(file)?;
    let label = match kind {
        Kind::Namespace => None,
        Kind::Pool => spec.enter("node_pool")?,
    };
    let name = label.or(spec.text("name")?).with_context(|| format!("{} gives no name", input::name(file)))?;
    let scope = Scope { name, description: spec.text("description")?.unwrap_or_default(), meta: spec.labels("meta")? };
    // Nomad shows a lifetime for the identities of every pool's nodes, and orch's nodes have no such identity.
    spec.skip(&["create_index", "modify_index", "hash", "node_identity_ttl"]);
    spec.finish().map(|()| scope)
}

fn list(scopes: Value, format: &Format) -> Result<()> {
    if format.json {
        return output::json(&scopes);
    }
    let rows = shapes::read::<Vec<Scope>>(scopes)?.into_iter().map(|scope| [scope.name, scope.description]);
    let mut page = Page::default();
    page.table("", ["Name", "Description"], rows);
    page.print_or("There are none that this token may see.")
}

fn show(scope: Value, format: &Format) -> Result<()> {
    if format.json {
        return output::json(&scope);
    }
    let Scope { name, description, meta } = shapes::read(scope)?;
    let mut page = Page::default();
    page.fields("", [("Name", name), ("Description", description)]);
    page.fields("Meta", meta.iter().map(|(key, value)| (key.as_str(), value.clone())));
    page.print()
}
