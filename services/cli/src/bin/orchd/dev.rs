//! `orchd dev`: a whole cluster in one process.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use orch_api::Local;
use orch_files::private_file;
use orch_jobspec::file::{self, Diagnostics, Severity};
use orch_jobspec::json;
use orch_log::Log;
use orch_log::archive::Archive;
use orch_log::embedded::EmbeddedLog;
use orch_model::record::Role;
use orch_replica::Replica;
use orch_rpc::Bus;
use serde_json::Value;
use tempfile::TempDir;

use crate::assembly::{self, ControlPlane, Link, Started};
use crate::data_dir::DataDir;
use crate::flags;
use crate::supervisor::{self, Supervisor};

/// What outlasts a restart of the services within one process.
#[derive(Default)]
pub struct Lasting {
    scratch: Option<TempDir>,
    has_started: bool,
}

pub async fn run(flags: flags::Dev, lasting: &mut Lasting, mut supervisor: Supervisor) -> anyhow::Result<()> {
    let is_first = !std::mem::replace(&mut lasting.has_started, true);
    let jobs = flags.jobs.iter().filter(|_| is_first).map(|path| read_job(path)).collect::<Result<Vec<_>, _>>()?;
    let must_be_closed = flags.api.access.needs_closed_nats();
    let api = assembly::listen(flags.api).await?;

    let scratch = &mut lasting.scratch;
    let path = match (flags.data_dir, &scratch) {
        (Some(path), _) => path,
        (None, Some(scratch)) => scratch.path().to_owned(),
        (None, None) => scratch.insert(tempfile::Builder::new().prefix("orch-dev-").tempdir()?).path().to_owned(),
    };
    let dir = DataDir::claim(&path)?;
    let link = async |epoch| -> anyhow::Result<(Link, Archive)> {
        match &flags.nats {
            Some(urls) => {
                let nats = flags.nats_access.control_options(urls, "orch dev", None)?;
                Ok(assembly::control_link(nats, assembly::opening(epoch), flags.archive, must_be_closed).await?)
            }
            None => {
                let log: Arc<dyn Log> = Arc::new(EmbeddedLog::open(dir.log())?);
                // If this fails, as on a full disk, the archive makes the directory when it first writes.
                let _ = flags.archive.archive_dir.is_none().then(|| private_file::make_directory(&dir.archive()));
                let archive = Archive::in_directory(flags.archive.archive_dir.unwrap_or_else(|| dir.archive()));
                Ok(((log, Bus::local()), archive))
            }
        }
    };
    let name = flags.name.unwrap_or_else(assembly::host_name);
    let plane = ControlPlane { api: Some(api), scheduler: Some(flags.scheduler), gc: Some(flags.gc) };
    let started = plane.start(&dir, name.clone(), link, &mut supervisor).await?;
    let Some(Started { replica, bus, api: Some(api) }) = started else { return Ok(()) };

    let mut node = assembly::node_config(&dir, Some(name), flags.node);
    node.enable_raw_exec = true;
    node.advertise.get_or_insert(Ipv4Addr::LOCALHOST.into());
    // With the directory gone, no agent could ever adopt them.
    node.end_tasks_on_shutdown = scratch.is_some();
    node.handover = supervisor.restarting.clone();
    let link: Link = (Arc::clone(replica.log()), bus);
    supervisor.start("node", |shutdown| orch_node::run(node, async |_| Ok(link), shutdown));
    supervisor.start("job files", async move |shutdown| {
        shutdown.run_until_cancelled(submit(jobs, replica, api)).await.unwrap_or(Ok(()))
    });

    let result = supervisor.wait().await;
    if scratch.is_none() && !result.as_ref().is_err_and(supervisor::asks_for_a_restart) {
        tracing::info!("any tasks keep running, and the next `orchd dev` on {} adopts them", path.display());
    }
    result
}

fn read_job(path: &Path) -> anyhow::Result<Value> {
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let env_vars = std::env::vars_os().filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()));
    let options = file::Options { env_vars: env_vars.collect(), base_dir: Some(".".into()), ..Default::default() };
    let refusal =
        |found: Diagnostics| anyhow!("cannot run {}\n{}", path.display(), found.render(io::stderr().is_terminal()));
    let document = file::read(&path.to_string_lossy(), &text, &options).map_err(refusal)?;
    if let Err(findings) = json::to_model(&document.job) {
        let place = |it: json::Finding| document.diagnose(&it.pointer, Severity::Error, it.message, it.help);
        return Err(refusal(findings.into_iter().map(place).collect()));
    }
    Ok(document.job)
}

/// Goes through the api service, so that these jobs meet the same checks as any other.
async fn submit(jobs: Vec<Value>, replica: Replica, api: Local) -> anyhow::Result<()> {
    let mut folded = replica.watch();
    while !replica.read().cluster.nodes(..).any(|node| node.takes_allocs()) {
        folded.changed().await?;
    }
    for job in jobs {
        let id = job["ID"].clone();
        api.register(Role::User.named("orchd-dev"), job).await.with_context(|| format!("job {id} was refused"))?;
        tracing::info!("submitted job {id}; watch it with `orchctl events tail`");
    }
    Ok(())
}
