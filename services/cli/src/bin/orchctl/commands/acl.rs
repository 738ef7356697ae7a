//! `orchctl acl`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use crate::client::{Client, Route};
use crate::input::{self, MAX_TEXT_BYTES};
use crate::output::{self, Format, Page, text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make the first management token. It works once
    Bootstrap {
        /// A file with the UUID to use as its secret, or - for standard input
        secret: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Say what tokens may do
    #[command(subcommand)]
    Policy(Policy),
    /// Make, show and delete tokens
    #[command(subcommand)]
    Token(Token),
}

#[derive(clap::Subcommand)]
pub enum Policy {
    /// Create or replace a policy. The one named anonymous applies to requests with no token
    Apply {
        /// Letters, digits and dashes
        name: String,
        /// Its rules in HCL or JSON, or - for standard input
        file: PathBuf,
        /// What it is for
        #[arg(long, default_value = "", hide_default_value = true)]
        description: String,
    },
    /// List the policies
    List(Format),
    /// Show a policy's rules
    Info {
        /// Its whole name
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a policy. Tokens that name it lose what it allowed
    Delete {
        /// Its whole name
        name: String,
    },
}

#[derive(clap::Subcommand)]
pub enum Token {
    /// Make a token. Its secret is shown only now
    Create {
        #[command(flatten)]
        settings: Settings,
        /// How long it lasts, such as 8h [default: until it is deleted]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
    },
    /// Change a token's name, type or policies
    Update {
        /// Its whole accessor ID
        accessor: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the tokens
    List(Format),
    /// Show a token
    Info {
        /// Its whole accessor ID
        accessor: String,
        #[command(flatten)]
        format: Format,
    },
    /// Show the token that is in use
    #[command(name = "self")]
    Own(Format),
    /// Revoke a token
    Delete {
        /// Its whole accessor ID
        accessor: String,
    },
}

#[derive(clap::Args)]
pub struct Settings {
    /// What the log calls whoever uses it
    #[arg(long)]
    name: Option<String>,
    /// A management token may do anything [default: client]
    #[arg(long = "type", value_parser = ["client", "management"], value_name = "TYPE")]
    kind: Option<String>,
    /// A policy of a client token. Repeat it for several
    #[arg(long, value_name = "NAME")]
    policy: Vec<String>,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Bootstrap { secret, format } => {
                let secret = secret.map(|file| input::text(&file, MAX_TEXT_BYTES)).transpose()?;
                let body = json!({"BootstrapSecret": secret.as_deref().map(str::trim)});
                show_token(&client.put(Route::new(["acl", "bootstrap"]), &body)?, &format)
            }
            Self::Policy(command) => command.run(client),
            Self::Token(command) => command.run(client),
        }
    }
}

impl Policy {
    fn run(self, client: &Client) -> Result<()> {
        let route = |name: &str| Route::new(["acl", "policy", name]);
        match self {
            Self::Apply { name, file, description } => {
                let rules = input::text(&file, MAX_TEXT_BYTES)?;
                client.put::<Value>(route(&name), &json!({"Description": description, "Rules": rules}))?;
                output::line(&format!("Policy {name} is in force."))
            }
            Self::List(format) => {
                let policies = client.get_json(Route::new(["acl", "policies"]))?;
                list(&policies, [("Name", "Name"), ("Description", "Description")], &format, "No policies.")
            }
            Self::Info { name, format } => {
                let policy = client.get_json(route(&name))?;
                if format.json {
                    return output::json(&policy);
                }
                let mut page = Page::default();
                page.fields("", ["Name", "Description"].map(|field| (field, text(&policy[field]))));
                page.lines("Rules", text(&policy["Rules"]).lines().map(str::to_owned));
                page.print()
            }
            Self::Delete { name } => {
                client.delete::<Value>(route(&name))?;
                output::line(&format!("Policy {name} is deleted."))
            }
        }
    }
}

const TOKEN_FIELDS: [(&str, &str); 5] = [
    ("Accessor ID", "AccessorID"),
    ("Name", "Name"),
    ("Type", "Type"),
    ("Policies", "Policies"),
    ("Expires", "ExpirationTime"),
];

impl Token {
    fn run(self, client: &Client) -> Result<()> {
        let route = |accessor: &str| Route::new(["acl", "token", accessor]);
        match self {
            Self::Create { settings, ttl } => {
                let body = settings.onto(json!({"Type": "client", "ExpirationTTL": ttl}));
                show_token(&client.put(Route::new(["acl", "token"]), &body)?, &settings.format)
            }
            Self::Update { accessor, settings } => {
                let body = settings.onto(client.get_json(route(&accessor))?);
                show_token(&client.put(route(&accessor), &body)?, &settings.format)
            }
            Self::List(format) => {
                list(&client.get_json(Route::new(["acl", "tokens"]))?, TOKEN_FIELDS, &format, "No tokens.")
            }
            Self::Info { accessor, format } => show_token(&client.get_json(route(&accessor))?, &format),
            Self::Own(format) => show_token(&client.get_json(route("self"))?, &format),
            Self::Delete { accessor } => {
                client.delete::<Value>(route(&accessor))?;
                output::line(&format!("Token {accessor} is revoked."))
            }
        }
    }
}

impl Settings {
    fn onto(&self, token: Value) -> Value {
        let mut token = if let Value::Object(fields) = token { fields } else { Default::default() };
        token.extend(self.name.iter().map(|name| ("Name".to_owned(), json!(name))));
        token.extend(self.kind.iter().map(|kind| ("Type".to_owned(), json!(kind))));
        if !self.policy.is_empty() || self.kind.as_deref() == Some("management") {
            token.insert("Policies".to_owned(), json!(self.policy));
        }
        token.into()
    }
}

fn show_token(token: &Value, format: &Format) -> Result<()> {
    if format.json {
        return output::json(token);
    }
    let fields = TOKEN_FIELDS.into_iter().chain([("Secret ID", "SecretID")]);
    let mut page = Page::default();
    page.fields("", fields.filter(|(_, key)| !token[key].is_null()).map(|(title, key)| (title, text(&token[key]))));
    page.print()
}

fn list<const N: usize>(rows: &Value, columns: [(&str, &str); N], format: &Format, otherwise: &str) -> Result<()> {
    if format.json {
        return output::json(rows);
    }
    let rows = rows.as_array().into_iter().flatten().map(|row| columns.map(|(_, key)| text(&row[key])));
    let mut page = Page::default();
    page.table("", columns.map(|(title, _)| title), rows);
    page.print_or(otherwise)
}
