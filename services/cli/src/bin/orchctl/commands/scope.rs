//! `orchctl namespace` and `orchctl node pool`. A *scope* is a namespace or a node pool. The two have the same fields,
//! so they share their commands.

use std::path::Path;

use anyhow::{Context, Result};
use orch_model::Name;
use orch_model::job::Labels;
use orch_nomad::scope::{Scope, ScopeRequest};
use ureq::http::StatusCode;

use crate::client::{Client, Reply, Route, has_status, route};
use crate::input;
use crate::output::{self, Format, Sections, row};
use crate::spec_file::SpecFile;

#[derive(Clone, Copy)]
pub enum ScopeKind {
    Namespace,
    Pool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List all that the token may see
    List(Format),
    /// Show one by its name
    #[command(visible_aliases = ["info", "inspect"])]
    Status {
        /// The full name
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Create one, or change the settings that are given
    Apply(Apply),
    /// Delete one that is not in use
    Delete {
        /// The full name
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Apply {
    /// A name, or an HCL or JSON file with all settings. A file's path needs a dot or a slash, and - is standard input
    #[arg(value_name = "NAME|FILE")]
    name: String,
    /// The description to set
    #[arg(long)]
    description: Option<String>,
    /// A meta key to set, or to remove if its value is empty. Repeat the flag for several
    #[arg(long, value_name = "KEY=VALUE", value_parser = input::parse_pair)]
    meta: Vec<(String, String)>,
}

#[derive(clap::Subcommand)]
pub enum PoolCommand {
    #[command(flatten)]
    Scope(Command),
    /// List the nodes in a pool
    Nodes {
        /// The pool's full name
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the jobs that use a pool
    Jobs {
        /// The pool's full name
        name: String,
        #[command(flatten)]
        format: Format,
    },
}

impl ScopeKind {
    fn noun(self) -> &'static str {
        match self {
            Self::Namespace => "Namespace",
            Self::Pool => "Node pool",
        }
    }

    fn list_route(self) -> Route {
        match self {
            Self::Namespace => route!["namespaces"],
            Self::Pool => route!["node", "pools"],
        }
    }

    fn route(self, name: &str) -> Route {
        match self {
            Self::Namespace => route!["namespace", name],
            Self::Pool => route!["node", "pool", name],
        }
    }
}

impl Command {
    pub fn run(self, client: &Client, kind: ScopeKind) -> Result<()> {
        match self {
            Self::List(format) => print_list(&client.get_reply(kind.list_route())?, &format),
            Self::Status { name, format } => print_scope(&client.get_reply(kind.route(&name))?, &format),
            Self::Apply(apply) => apply.run(client, kind),
            Self::Delete { name } => {
                client.delete(kind.route(&name))?;
                output::line(&format!("{} {name:?} is deleted.", kind.noun()))
            }
        }
    }
}

impl PoolCommand {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Scope(command) => command.run(client, ScopeKind::Pool),
            Self::Nodes { name, format } => {
                super::node::print_list(&client.get_reply(route!["node", "pool", name, "nodes"])?, &format)
            }
            Self::Jobs { name, format } => {
                super::job::print_list(&client.get_reply(route!["node", "pool", name, "jobs"])?, &format)
            }
        }
    }
}

/// The settings that the flags of `apply` are applied on top of.
#[derive(Default)]
struct ScopeSettings {
    name: Name,
    description: String,
    meta: Labels,
}

impl ScopeSettings {
    /// A scope that does not exist yet has empty settings.
    fn fetch(client: &Client, kind: ScopeKind, name: &str) -> Result<Self> {
        match client.get::<Scope>(kind.route(name)) {
            Ok(scope) => Ok(Self { name: scope.name, description: scope.description, meta: scope.meta.0 }),
            Err(error) if has_status(&error, StatusCode::NOT_FOUND) => {
                Ok(Self { name: name.into(), ..Self::default() })
            }
            Err(error) => Err(error),
        }
    }

    fn read(path: &Path, kind: ScopeKind) -> Result<Self> {
        let mut spec = SpecFile::read(path)?;
        let label = match kind {
            ScopeKind::Namespace => None,
            ScopeKind::Pool => spec.enter_block("node_pool")?,
        };
        let name = label.or(spec.take_text("name")?);
        let name = name.with_context(|| format!("{} gives no name", input::display_name(path)))?.into();
        let description = spec.take_text("description")?.unwrap_or_default();
        let meta = spec.take_labels("meta")?;
        // Nomad shows `node_identity_ttl` for every pool, but orch's nodes have no such identity.
        spec.ignore(&["create_index", "modify_index", "hash", "node_identity_ttl"]);
        spec.refuse_remaining()?;
        Ok(Self { name, description, meta })
    }
}

impl Apply {
    fn run(self, client: &Client, kind: ScopeKind) -> Result<()> {
        let path = Path::new(&self.name);
        let is_file = path == "-" || (self.name.contains(['.', '/']) && path.is_file());
        let ScopeSettings { name, description, mut meta } =
            if is_file { ScopeSettings::read(path, kind)? } else { ScopeSettings::fetch(client, kind, &self.name)? };
        for (key, value) in self.meta {
            if value.is_empty() {
                meta.remove(key.as_str());
            } else {
                meta.insert(key.into(), value);
            }
        }
        let description = Some(self.description.unwrap_or(description));
        client.put(kind.route(&name), &ScopeRequest { description, meta: Some(meta), ..ScopeRequest::default() })?;
        output::line(&format!("{} {name:?} is set.", kind.noun()))
    }
}

fn print_list(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let scopes: Vec<Scope> = reply.parse()?;
    let mut sections = Sections::default();
    sections.table("", ["Name", "Description"], scopes.iter().map(|scope| row![scope.name, scope.description]));
    sections.print_or("There are none that this token may see.")
}

fn print_scope(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let scope: Scope = reply.parse()?;
    let mut sections = Sections::default();
    sections.fields("", &[("Name", &scope.name), ("Description", &scope.description)]);
    sections.labels("Meta", &scope.meta);
    sections.print()
}
