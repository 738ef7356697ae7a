//! The flags that filter a list and page through it.

use anyhow::Result;

use crate::client::{Client, Reply, Route};
use crate::output;

#[derive(clap::Args)]
pub struct ListFlags {
    /// List only the rows that match, such as 'Status == "running"'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// List at most this many rows, and print the token of the next page
    #[arg(long, value_name = "COUNT")]
    per_page: Option<u64>,
    /// Start at the page with this token
    #[arg(long, value_name = "TOKEN")]
    page_token: Option<String>,
}

impl ListFlags {
    /// The ID of the group that clap makes of these flags, which is the struct's name.
    pub const GROUP: &str = "ListFlags";

    /// Like [`Self::fetch`], for a list that the API sorts oldest first. When paging, it reverses that order, so that
    /// the first page holds the newest rows.
    pub fn fetch_newest(&self, client: &Client, list: Route) -> Result<Reply> {
        let is_paged = self.per_page.is_some() || self.page_token.is_some();
        self.fetch(client, list.with("reverse", is_paged))
    }

    pub fn fetch(&self, client: &Client, list: Route) -> Result<Reply> {
        let list = list.with_optional("filter", self.filter.as_ref()).with_optional("per_page", self.per_page);
        let reply = client.get_reply(list.with_optional("next_token", self.page_token.as_ref()))?;
        if let Some(token) = reply.next_page_token() {
            output::notice(&format!("There are more: add --page-token {token}"));
        }
        Ok(reply)
    }
}
