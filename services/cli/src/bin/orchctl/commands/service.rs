//! `orchctl service`.

use anyhow::{Result, ensure};
use orch_nomad::service::{NamespaceServices, ServiceRegistration};

use crate::client::{Client, route};
use crate::output::{Format, Sections, row};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the services, with their tags
    List(Format),
    /// Show a service's instances
    Info {
        /// The service's full name
        name: String,
        /// Show only the instances that match, such as 'Tags contains "v2"'
        #[arg(long, value_name = "EXPRESSION")]
        filter: Option<String>,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List(format) => list_services(client, &format),
            Self::Info { name, filter, format } => list_instances(client, &name, filter, &format),
        }
    }
}

fn list_services(client: &Client, format: &Format) -> Result<()> {
    let reply = client.get_reply(route!["services"])?;
    if format.json {
        return reply.print_json();
    }
    let mut rows = Vec::new();
    for NamespaceServices { namespace, services } in reply.parse::<Vec<_>>()? {
        for service in services {
            rows.push(row![service.service_name, namespace, Vec::from_iter(service.tags).join(", ")]);
        }
    }
    let mut sections = Sections::default();
    sections.table("", ["Name", "Namespace", "Tags"], rows);
    sections.print_or("No services.")
}

fn list_instances(client: &Client, name: &str, filter: Option<String>, format: &Format) -> Result<()> {
    let reply = client.get_reply(route!["service", name].with_optional("filter", filter))?;
    if format.json {
        return reply.print_json();
    }
    let instances: Vec<ServiceRegistration> = reply.parse()?;
    ensure!(!instances.is_empty(), "no instance of {name:?} is listed; see `orchctl service list`");
    let rows = instances.iter().map(|instance| {
        let address = match (&instance.address, instance.port) {
            (host, 0) => host.to_string(),
            (host, port) if host.contains(':') => format!("[{host}]:{port}"),
            (host, port) => format!("{host}:{port}"),
        };
        let tags = instance.tags.join(", ");
        row![address, instance.job_id, format.id(instance.alloc_id), format.id(instance.node_id), tags]
    });
    let mut sections = Sections::default();
    sections.table("", ["Address", "Job", "Alloc", "Node", "Tags"], rows);
    sections.print()
}
