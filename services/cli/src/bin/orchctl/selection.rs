//! The flags that narrow a list down.

use anyhow::Result;
use serde_json::Value;

use crate::client::{Client, Route};
use crate::output;

#[derive(clap::Args)]
pub struct Selection {
    /// List only what this holds for, such as 'Status == "running"'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// List at most this many, and name the next page
    #[arg(long, value_name = "COUNT")]
    per_page: Option<u64>,
    /// Start at this page
    #[arg(long, value_name = "TOKEN")]
    page_token: Option<String>,
}

impl Selection {
    /// The id of clap's group of these flags.
    pub const GROUP: &str = "Selection";

    /// For a list that the API sends oldest first, and whose first page is to hold the newest.
    pub fn get_newest(&self, client: &Client, list: Route) -> Result<Value> {
        let is_paged = self.per_page.is_some() || self.page_token.is_some();
        self.get(client, list.with("reverse", is_paged))
    }

    pub fn get(&self, client: &Client, list: Route) -> Result<Value> {
        let list = list.with_some("filter", self.filter.as_ref()).with_some("per_page", self.per_page);
        let (rows, next) = client.get_page(list.with_some("next_token", self.page_token.as_ref()))?;
        next.iter().for_each(|token| output::notice(&format!("There are more: add --page-token {token}")));
        Ok(rows)
    }
}
