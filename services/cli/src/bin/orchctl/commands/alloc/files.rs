//! `orchctl alloc fs`. A file is printed byte for byte.

use std::io::BufReader;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use orch_nomad::file::{FileInfo, StreamFrame};

use super::locate;
use crate::client::{Client, Route, TIMEOUT, route};
use crate::output::{self, Sections, row};

#[derive(clap::Args)]
pub struct Files {
    /// The alloc's ID, or a prefix of it
    alloc: String,
    /// A path relative to the alloc's directory
    #[arg(default_value = "/")]
    path: String,
    /// Treat ALLOC as a job's ID, and use that job's newest alloc, preferring a running one
    #[arg(long)]
    job: bool,
    /// Show the path's mode, size and time instead of its content
    #[arg(long)]
    stat: bool,
    /// Keep printing as the file grows
    #[arg(short, long, conflicts_with = "stat")]
    follow: bool,
    /// Start this many bytes from the end
    #[arg(short = 'c', long, conflicts_with = "stat")]
    bytes: Option<u64>,
}

impl Files {
    pub fn run(self, client: &Client) -> Result<()> {
        let (client, alloc) = locate(client, &self.alloc, self.job)?;
        let fs_route = |action: &str| route!["client", "fs", action, alloc.id].with("path", &self.path);
        let info: FileInfo = client.get(fs_route("stat"))?;
        if self.stat {
            print_listing(&[info])
        } else if info.is_dir {
            print_listing(&client.get::<Vec<_>>(fs_route("ls"))?)
        } else {
            let origin = if self.bytes.is_some() { "end" } else { "start" };
            let route = fs_route("stream").with("origin", origin).with_optional("offset", self.bytes);
            print_file(&client, route.with("follow", self.follow))
        }
    }
}

fn print_listing(entries: &[FileInfo]) -> Result<()> {
    let rows = entries.iter().map(|entry| {
        let suffix = if entry.is_dir { "/" } else { "" };
        row![entry.file_mode, entry.size, output::time(entry.mod_time), format_args!("{}{suffix}", entry.name)]
    });
    let mut sections = Sections::default();
    sections.table("", ["Mode", "Bytes", "Modified", "Name"], rows);
    sections.print()
}

fn print_file(client: &Client, route: Route) -> Result<()> {
    let stream = BufReader::new(client.stream(route, Some(TIMEOUT))?);
    for frame in serde_json::Deserializer::from_reader(stream).into_iter() {
        let frame: StreamFrame = frame.context("the file broke off before its end")?;
        output::bytes(&BASE64.decode(frame.data.unwrap_or_default())?)?;
        match frame.file_event.as_deref() {
            Some(StreamFrame::DELETED) => bail!("the file was deleted or replaced"),
            Some(event) => output::notice(event),
            None => {}
        }
    }
    Ok(())
}
