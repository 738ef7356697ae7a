//! `orchctl operator`.

use anyhow::Result;
use serde_json::Value;

use crate::client::{Client, Route};
use crate::output::{self, Format, Page};

/// Each kind of job, and its key in the scheduler's settings.
const KINDS: [(&str, &str); 4] = [
    ("service", "ServiceSchedulerEnabled"),
    ("batch", "BatchSchedulerEnabled"),
    ("system", "SystemSchedulerEnabled"),
    ("sysbatch", "SysBatchSchedulerEnabled"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show or change which kinds of job may stop allocs of a lower priority to make room
    Preemption {
        /// Let this kind of job preempt. It can be repeated
        #[arg(long, value_name = "KIND", value_parser = KINDS.map(|(kind, _)| kind))]
        enable: Vec<String>,
        /// Keep this kind of job from preempting. It can be repeated
        #[arg(long, value_name = "KIND", value_parser = KINDS.map(|(kind, _)| kind))]
        disable: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show or change whether a copy goes to the fullest node that has room, or to the emptiest
    Algorithm {
        /// binpack for the fullest, and spread for the emptiest. Allocs that run are not moved
        #[arg(value_parser = ["binpack", "spread"])]
        algorithm: Option<String>,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Preemption { enable, disable, format } => preemption(client, &enable, &disable, &format),
            Self::Algorithm { algorithm, format } => {
                const KEY: &str = "SchedulerAlgorithm";
                let config = change(client, |config| algorithm.into_iter().for_each(|it| config[KEY] = it.into()))?;
                if format.json { output::json(&config[KEY]) } else { output::line(&output::text(&config[KEY])) }
            }
        }
    }
}

/// Gives the settings as they are afterwards.
fn change(client: &Client, edit: impl FnOnce(&mut Value)) -> Result<Value> {
    let route = Route::new(["operator", "scheduler", "configuration"]);
    let read = client.get_json(route.clone())?["SchedulerConfig"].take();
    let mut config = read.clone();
    edit(&mut config);
    if config != read {
        client.put::<Value>(route.with("cas", &read["ModifyIndex"]), &config)?;
    }
    Ok(config)
}

fn preemption(client: &Client, enable: &[String], disable: &[String], format: &Format) -> Result<()> {
    if let Some(kind) = enable.iter().find(|kind| disable.contains(kind)) {
        anyhow::bail!("{kind} is both enabled and disabled; choose one");
    }
    let config = change(client, |config| {
        for (kind, key) in KINDS {
            let [on, off] = [enable, disable].map(|kinds| kinds.iter().any(|given| given == kind));
            if on || off {
                config["PreemptionConfig"][key] = on.into();
            }
        }
    })?;
    let preemption = &config["PreemptionConfig"];
    if format.json {
        return output::json(preemption);
    }
    let row = |(kind, key): (&str, &str)| [kind, if preemption[key] == true { "yes" } else { "no" }].map(String::from);
    let mut page = Page::default();
    page.table("", ["Kind of job", "Preempts"], KINDS.map(row));
    page.print()
}
