//! `orchctl alloc fs`. A file is passed on byte for byte.

use std::io::BufReader;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::logs::find_alloc;
use crate::client::{Client, Route, TIMEOUT};
use crate::output::{self, Page};

#[derive(clap::Args)]
pub struct Files {
    /// The alloc's ID, or the start of it
    alloc: String,
    /// From the alloc's directory
    #[arg(default_value = "/")]
    path: String,
    /// Take ALLOC as a job, and read its newest alloc, a running one if there is one
    #[arg(long)]
    job: bool,
    /// Describe it, and print nothing of it
    #[arg(long)]
    stat: bool,
    /// Keep printing as the file grows
    #[arg(short, long, conflicts_with = "stat")]
    follow: bool,
    /// Start this many bytes from the end
    #[arg(short = 'c', long, conflicts_with = "stat")]
    bytes: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Entry {
    name: String,
    is_dir: bool,
    size: u64,
    file_mode: String,
    mod_time: DateTime<Utc>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Frame {
    data: String,
    file_event: String,
}

impl Files {
    pub fn run(self, client: &Client) -> Result<()> {
        let (client, alloc) = find_alloc(client, &self.alloc, self.job)?;
        let route = |action| Route::new(["client", "fs", action, &alloc.id]).with("path", &self.path);
        match client.get::<Entry>(route("stat"))? {
            entry if self.stat => list(vec![entry]),
            Entry { is_dir: true, .. } => list(client.get(route("ls"))?),
            _ => {
                let origin = if self.bytes.is_some() { "end" } else { "start" };
                let route = route("stream").with("origin", origin).with_some("offset", self.bytes);
                print(&client, route.with("follow", self.follow))
            }
        }
    }
}

fn list(entries: Vec<Entry>) -> Result<()> {
    let row = |Entry { name, is_dir, size, file_mode, mod_time }| {
        [file_mode, size.to_string(), output::time(mod_time), if is_dir { name + "/" } else { name }]
    };
    let mut page = Page::default();
    page.table("", ["Mode", "Bytes", "Modified", "Name"], entries.into_iter().map(row));
    page.print()
}

fn print(client: &Client, route: Route) -> Result<()> {
    for frame in serde_json::Deserializer::from_reader(BufReader::new(client.stream(route, Some(TIMEOUT))?)).into_iter()
    {
        let Frame { data, file_event } = frame.context("the file broke off before its end")?;
        output::bytes(&BASE64.decode(data)?)?;
        if file_event == "file deleted" {
            bail!("the file was deleted or replaced");
        }
        output::notice(&file_event);
    }
    Ok(())
}
