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

/// The state that survives a restart of the services within one process.
#[derive(Default)]
pub struct ProcessState {
    temp_dir: Option<TempDir>,
    has_started: bool,
}

pub async fn run(
    flags: flags::Dev,
    process_state: &mut ProcessState,
    mut supervisor: Supervisor,
) -> anyhow::Result<()> {
    let is_first = !std::mem::replace(&mut process_state.has_started, true);
    let jobs = flags.jobs.iter().filter(|_| is_first).map(|path| read_job(path)).collect::<Result<Vec<_>, _>>()?;
    let require_nats_auth = flags.api.access.requires_nats_auth();
    let api = assembly::listen(flags.api).await?;

    let temp_dir = &mut process_state.temp_dir;
    let path = match (flags.data_dir, &temp_dir) {
        (Some(path), _) => path,
        (None, Some(temp_dir)) => temp_dir.path().to_owned(),
        (None, None) => temp_dir.insert(tempfile::Builder::new().prefix("orch-dev-").tempdir()?).path().to_owned(),
    };
    let dir = DataDir::lock(&path)?;
    let link = async |epoch| -> anyhow::Result<(Link, Archive)> {
        match &flags.nats {
            Some(urls) => {
                let nats = flags.nats_access.control_options(urls, "orch dev", None)?;
                Ok(assembly::control_link(nats, assembly::open_mode(epoch), flags.archive, require_nats_auth).await?)
            }
            None => {
                let log: Arc<dyn Log> = Arc::new(EmbeddedLog::open(dir.log())?);
                // If this fails, as on a full disk, the archive creates the directory when it first writes.
                if flags.archive.archive_dir.is_none() {
                    let _ = private_file::make_directory(&dir.archive());
                }
                let archive = Archive::in_directory(flags.archive.archive_dir.unwrap_or_else(|| dir.archive()));
                Ok(((log, Bus::local()), archive))
            }
        }
    };
    let name = flags.name.unwrap_or_else(assembly::host_name);
    let plane = ControlPlane { api: Some(api), scheduler: Some(flags.scheduler), gc: Some(flags.gc) };
    let started = plane.start(&dir, name.clone(), link, &mut supervisor).await?;
    let Some(Started { replica, bus, api: Some(api) }) = started else { return Ok(()) };

    let mut node = crate::service_config::node_config(&dir, Some(name), flags.node);
    node.enable_raw_exec = true;
    node.advertise.get_or_insert(Ipv4Addr::LOCALHOST.into());
    // A temporary data directory is deleted on exit, so no later agent could adopt the tasks.
    node.end_tasks_on_shutdown = temp_dir.is_some();
    node.handover = supervisor.restarting.clone();
    let link: Link = (Arc::clone(replica.log()), bus);
    supervisor.start("node", |shutdown| orch_node::run(node, async |_| Ok(link), shutdown));
    supervisor.start("job files", async move |shutdown| {
        shutdown.run_until_cancelled(submit(jobs, replica, api)).await.unwrap_or(Ok(()))
    });

    let result = supervisor.wait().await;
    if temp_dir.is_none() && !result.as_ref().is_err_and(supervisor::asks_for_a_restart) {
        tracing::info!("any tasks keep running, and the next `orchd dev` on {} adopts them", path.display());
    }
    result
}

fn read_job(path: &Path) -> anyhow::Result<Value> {
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let env_vars = std::env::vars_os().filter_map(|(key, value)| key.into_string().ok().zip(value.into_string().ok()));
    let options = file::Options { env_vars: env_vars.collect(), base_dir: Some(".".into()), ..Default::default() };
    let to_error = |diagnostics: Diagnostics| {
        anyhow!("cannot run {}\n{}", path.display(), diagnostics.render(io::stderr().is_terminal()))
    };
    let document = file::read(&path.to_string_lossy(), &text, &options).map_err(to_error)?;
    if let Err(issues) = json::to_model(&document.job) {
        let locate = |issue: json::ValidationIssue| {
            document.diagnose(&issue.pointer, Severity::Error, issue.message, issue.help)
        };
        return Err(to_error(issues.into_iter().map(locate).collect()));
    }
    Ok(document.job)
}

/// Submits the jobs once the node is ready. They go through the api service, so they are validated like any other job.
async fn submit(jobs: Vec<Value>, replica: Replica, api: Local) -> anyhow::Result<()> {
    let mut applied_index = replica.watch();
    while !replica.read().cluster.nodes(..).any(|node| node.takes_allocs()) {
        applied_index.changed().await?;
    }
    for job in jobs {
        let id = job["ID"].clone();
        api.register(Role::User.named("orchd-dev"), job).await.with_context(|| format!("job {id} was refused"))?;
        tracing::info!("submitted job {id}; watch it with `orchctl events tail`");
    }
    Ok(())
}
