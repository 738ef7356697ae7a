//! `orchctl operator`: the scheduler's settings.

use anyhow::{Result, bail};
use orch_model::eval::Algorithm;
use orch_nomad::operator::{PreemptionConfig, SchedulerConfig, SchedulerConfigReply};
use serde_json::json;

use crate::client::{Client, route};
use crate::output::{self, Format, Sections, row, yes_no};

const JOB_TYPES: [&str; 4] = ["service", "batch", "system", "sysbatch"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show or change which types of job may stop allocs of a lower priority to free capacity
    Preemption {
        /// Allow this type of job to preempt. Repeat the flag for several
        #[arg(long, value_name = "KIND", value_parser = JOB_TYPES)]
        enable: Vec<String>,
        /// Forbid this type of job to preempt. Repeat the flag for several
        #[arg(long, value_name = "KIND", value_parser = JOB_TYPES)]
        disable: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Show or change whether an alloc goes to the fullest node that it fits on, or to the emptiest
    Algorithm {
        /// binpack chooses the fullest node, and spread the emptiest. Running allocs are not moved
        #[arg(value_parser = ["binpack", "spread"])]
        algorithm: Option<String>,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::Preemption { enable, disable, format } => set_preemption(client, &enable, &disable, &format),
            Self::Algorithm { algorithm, format } => {
                let chosen: Option<Algorithm> = serde_json::from_value(algorithm.into())?;
                let config = update_config(client, |config| {
                    config.scheduler_algorithm = chosen.unwrap_or(config.scheduler_algorithm);
                })?;
                let algorithm = output::api_word(config.scheduler_algorithm);
                if format.json { output::json(&algorithm.into()) } else { output::line(&algorithm) }
            }
        }
    }
}

/// Writes the configuration back, with check-and-set, if `edit` changes it. Returns the edited configuration.
fn update_config(client: &Client, edit: impl FnOnce(&mut SchedulerConfig)) -> Result<SchedulerConfig> {
    let route = route!["operator", "scheduler", "configuration"];
    let current = client.get::<SchedulerConfigReply>(route.clone())?.scheduler_config;
    let mut edited = current.clone();
    edit(&mut edited);
    if edited != current {
        client.put(route.with("cas", current.modify_index), &edited)?;
    }
    Ok(edited)
}

fn set_preemption(client: &Client, enable: &[String], disable: &[String], format: &Format) -> Result<()> {
    if let Some(kind) = enable.iter().find(|kind| disable.contains(kind)) {
        bail!("{kind} is both enabled and disabled; choose one");
    }
    let mut config = update_config(client, |config| {
        for (job_type, preempts) in settings_by_type(&mut config.preemption_config) {
            let is_in = |types: &[String]| types.iter().any(|given| given == job_type);
            *preempts = is_in(enable) || (*preempts && !is_in(disable));
        }
    })?;
    if format.json {
        return output::json(&json!(config.preemption_config));
    }
    let rows =
        settings_by_type(&mut config.preemption_config).map(|(job_type, preempts)| row![job_type, yes_no(*preempts)]);
    let mut sections = Sections::default();
    sections.table("", ["Kind of job", "Preempts"], rows);
    sections.print()
}

fn settings_by_type(config: &mut PreemptionConfig) -> [(&'static str, &mut bool); 4] {
    let PreemptionConfig { service, batch, system, sysbatch } = config;
    [("service", service), ("batch", batch), ("system", system), ("sysbatch", sysbatch)]
}
