//! `orchctl search`.

use anyhow::Result;
use serde_json::{Value, json};

use crate::client::{Client, Route};
use crate::output::{self, Page};

#[derive(clap::Args)]
pub struct Search {
    /// The start of an ID, or with --fuzzy a part of a name
    text: String,
    /// Look for it anywhere in names, also those of groups, tasks, services, images and commands
    #[arg(long)]
    fuzzy: bool,
    /// Such as jobs, allocs, evals, deployment, nodes or vars
    #[arg(long, default_value = "all")]
    kind: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Search {
    pub fn run(self, client: &Client) -> Result<()> {
        let (route, field) =
            if self.fuzzy { (Route::new(["search", "fuzzy"]), "Text") } else { (Route::new(["search"]), "Prefix") };
        let found = client.ask(route, &json!({field: self.text, "Context": self.kind}))?;
        if self.json {
            return output::json(&found);
        }
        let mut rows = Vec::new();
        for (kind, matches) in found["Matches"].as_object().into_iter().flatten() {
            rows.extend(matches.as_array().into_iter().flatten().map(|it| {
                let scope: Vec<_> = it["Scope"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
                [kind.clone(), it.as_str().or(it["ID"].as_str()).unwrap_or_default().into(), scope.join(" > ")]
            }));
            if found["Truncations"][kind] == true {
                output::notice(&format!("There are more {kind} than are shown."));
            }
        }
        let mut page = Page::default();
        page.table("", ["Kind", "Match", if self.fuzzy { "In" } else { "" }], rows);
        page.print_or("Nothing matches.")
    }
}
