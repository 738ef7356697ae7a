//! `orchctl acl`: tokens and policies.

use std::path::PathBuf;

use anyhow::Result;
use chrono::SecondsFormat;
use orch_model::secret::Secret;
use orch_nomad::acl::{BootstrapRequest, Policy, PolicyRequest, Token, TokenRequest};

use crate::client::{Client, Reply, route};
use crate::input::{self, MAX_TEXT_BYTES};
use crate::output::{self, Format, Sections, row};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create the first management token. This works only once
    Bootstrap {
        /// A file with the UUID to use as the token's secret, or - for standard input
        secret: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Manage the policies that say what tokens may do
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Create, show, change and revoke tokens
    #[command(subcommand)]
    Token(TokenCommand),
}

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Create or replace a policy. The one named anonymous applies to requests with no token
    Apply {
        /// The policy's name, of letters, digits and dashes
        name: String,
        /// A file with the rules in HCL or JSON, or - for standard input
        file: PathBuf,
        /// What the policy is for
        #[arg(long, default_value = "", hide_default_value = true)]
        description: String,
    },
    /// List the policies
    List(Format),
    /// Show a policy's rules
    Info {
        /// The policy's full name
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a policy. Tokens that have it lose the rights that it gave
    Delete {
        /// The policy's full name
        name: String,
    },
}

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Create a token. Its secret is shown only this once
    Create {
        #[command(flatten)]
        flags: TokenFlags,
        /// How long the token is valid, such as 8h [default: until it is deleted]
        #[arg(long, value_name = "DURATION")]
        ttl: Option<String>,
    },
    /// Change a token's name, type or policies
    Update {
        /// The token's full accessor ID
        accessor: String,
        #[command(flatten)]
        flags: TokenFlags,
    },
    /// List the tokens
    List(Format),
    /// Show a token
    Info {
        /// The token's full accessor ID
        accessor: String,
        #[command(flatten)]
        format: Format,
    },
    /// Show the token that orchctl is using
    #[command(name = "self")]
    Own(Format),
    /// Revoke a token
    Delete {
        /// The token's full accessor ID
        accessor: String,
    },
}

#[derive(clap::Args)]
pub struct TokenFlags {
    /// The name under which the log records the token's writes
    #[arg(long)]
    name: Option<String>,
    /// The token's type. A management token may do anything [default: client]
    #[arg(long = "type", value_parser = ["client", "management"], value_name = "TYPE")]
    kind: Option<String>,
    /// A policy of a client token. Repeat the flag for several
    #[arg(long, value_name = "NAME")]
    policy: Vec<String>,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Bootstrap { secret, format } => {
                let secret = secret.map(|file| input::read_text(&file, MAX_TEXT_BYTES)).transpose()?;
                let request = BootstrapRequest { bootstrap_secret: secret.map(|text| Secret::new(text.trim())) };
                show_token(&client.put(route!["acl", "bootstrap"], &request)?, &format)
            }
            Self::Policy(command) => command.run(client),
            Self::Token(command) => command.run(client),
        }
    }
}

impl PolicyCommand {
    fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Apply { name, file, description } => {
                let rules = Some(input::read_text(&file, MAX_TEXT_BYTES)?);
                let request = PolicyRequest { description: Some(description), rules, ..PolicyRequest::default() };
                client.put(route!["acl", "policy", name], &request)?;
                output::line(&format!("Policy {name} is in force."))
            }
            Self::List(format) => list_policies(&client.get_reply(route!["acl", "policies"])?, &format),
            Self::Info { name, format } => show_policy(&client.get_reply(route!["acl", "policy", name])?, &format),
            Self::Delete { name } => {
                client.delete(route!["acl", "policy", name])?;
                output::line(&format!("Policy {name} is deleted."))
            }
        }
    }
}

fn list_policies(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let policies: Vec<Policy> = reply.parse()?;
    let mut sections = Sections::default();
    sections.table("", ["Name", "Description"], policies.iter().map(|policy| row![policy.name, policy.description]));
    sections.print_or("No policies.")
}

fn show_policy(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let policy: Policy = reply.parse()?;
    let mut sections = Sections::default();
    sections.fields("", &[("Name", &policy.name), ("Description", &policy.description)]);
    sections.lines("Rules", policy.rules.unwrap_or_default().lines().map(str::to_owned));
    sections.print()
}

impl TokenCommand {
    fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Create { flags, ttl } => {
                let defaults =
                    TokenRequest { kind: Some("client".into()), expiration_ttl: ttl.into(), ..TokenRequest::default() };
                show_token(&client.put(route!["acl", "token"], &flags.apply_to(defaults))?, &flags.format)
            }
            Self::Update { accessor, flags } => {
                let token: Token = client.get(route!["acl", "token", accessor])?;
                let current = TokenRequest {
                    name: Some(token.name),
                    kind: Some(token.kind.into()),
                    policies: token.policies,
                    global: Some(token.global),
                    expiration_time: token.expiration_time,
                    ..TokenRequest::default()
                };
                show_token(&client.put(route!["acl", "token", accessor], &flags.apply_to(current))?, &flags.format)
            }
            Self::List(format) => list_tokens(&client.get_reply(route!["acl", "tokens"])?, &format),
            Self::Info { accessor, format } => {
                show_token(&client.get_reply(route!["acl", "token", accessor])?, &format)
            }
            Self::Own(format) => show_token(&client.get_reply(route!["acl", "token", "self"])?, &format),
            Self::Delete { accessor } => {
                client.delete(route!["acl", "token", accessor])?;
                output::line(&format!("Token {accessor} is revoked."))
            }
        }
    }
}

impl TokenFlags {
    fn apply_to(&self, mut request: TokenRequest) -> TokenRequest {
        if let Some(name) = &self.name {
            request.name = Some(name.into());
        }
        if let Some(kind) = &self.kind {
            request.kind = Some(kind.clone());
        }
        // A token that becomes a management token has to lose its policies.
        if !self.policy.is_empty() || self.kind.as_deref() == Some("management") {
            request.policies = Some(self.policy.iter().map(Into::into).collect());
        }
        request
    }
}

fn list_tokens(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let tokens: Vec<Token> = reply.parse()?;
    let rows = tokens.iter().map(|token| row![token.accessor, token.name, token.kind, policies(token), expiry(token)]);
    let mut sections = Sections::default();
    sections.table("", ["Accessor ID", "Name", "Type", "Policies", "Expires"], rows);
    sections.print_or("No tokens.")
}

fn show_token(reply: &Reply, format: &Format) -> Result<()> {
    if format.json {
        return reply.print_json();
    }
    let token: Token = reply.parse()?;
    let mut sections = Sections::default();
    sections.fields(
        "",
        &[
            ("Accessor ID", &token.accessor),
            ("Name", &token.name),
            ("Type", &token.kind),
            ("Policies", &policies(&token)),
            ("Expires", &expiry(&token)),
            ("Secret ID", &token.secret.as_ref().map_or("", Secret::expose)),
        ],
    );
    sections.print()
}

fn policies(token: &Token) -> String {
    token.policies.as_deref().unwrap_or_default().join(", ")
}

fn expiry(token: &Token) -> String {
    token.expiration_time.map(|time| time.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true)).unwrap_or_default()
}
