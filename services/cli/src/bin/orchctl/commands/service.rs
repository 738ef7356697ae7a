//! `orchctl service`.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::client::{Client, Route};
use crate::output::{self, Format, Page, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the services, with their tags
    List(Format),
    /// Show a service's instances
    Info {
        /// Its whole name
        name: String,
        /// Only those that match, such as 'Tags contains "v2"'
        #[arg(long, value_name = "EXPRESSION")]
        filter: Option<String>,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List(format) => list(&client.get_json(Route::new(["services"]))?, &format),
            Self::Info { name, filter, format } => {
                let instances = client.get_json(Route::new(["service", &name]).with_some("filter", filter))?;
                if format.json {
                    return output::json(&instances);
                }
                ensure!(
                    rows(&instances).next().is_some(),
                    "no instance of {name:?} is listed; see `orchctl service list`"
                );
                info(&instances, &format)
            }
        }
    }
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn list(namespaces: &Value, format: &Format) -> Result<()> {
    if format.json {
        return output::json(namespaces);
    }
    let services = rows(namespaces).flat_map(|namespace| {
        rows(&namespace["Services"]).map(|it| [&it["ServiceName"], &namespace["Namespace"], &it["Tags"]].map(text))
    });
    let mut page = Page::default();
    page.table("", ["Name", "Namespace", "Tags"], services);
    page.print_or("No services.")
}

fn info(instances: &Value, format: &Format) -> Result<()> {
    let row = |it: &Value| {
        let address = match (text(&it["Address"]), it["Port"].as_u64().unwrap_or(0)) {
            (host, 0) => host,
            (host, port) if host.contains(':') => format!("[{host}]:{port}"),
            (host, port) => format!("{host}:{port}"),
        };
        let id = |field: &str| format.id(&text(&it[field]));
        [address, text(&it["JobID"]), id("AllocID"), id("NodeID"), text(&it["Tags"])]
    };
    let mut page = Page::default();
    page.table("", ["Address", "Job", "Alloc", "Node", "Tags"], rows(instances).map(row));
    page.print()
}
