//! Exec sessions: running a command inside a task. The request is written to the log, with the name of its user, before
//! the node gets it.

mod frames;
mod relay;

use axum::extract::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::response::Response;
use orch_api_core::{Command, Rejection};
use orch_model::acl::Capability;
use orch_model::job::Task;
use orch_model::task::Action;
use orch_model::{AllocId, JobKey, NodeId};
use orch_nomad::NullIfEmpty;
use orch_nomad::job::JobAction;
use orch_rpc::exec::ExecCommand;

use self::relay::Relay;
use super::jobs::find;
use crate::access::{Need, arguments};
use crate::error::{Error, Result};
use crate::http::{Id, Params, Read, Write};
use crate::limits;
use crate::wakeups::Watch;

/// The capability that a session needs in addition to `alloc-exec` if the task's driver has no isolation. A command
/// inside such a task runs directly on the node.
const NODE_EXEC: Need = Need::Namespace(&[Capability::AllocNodeExec]);

type Upgrade = Result<WebSocketUpgrade, WebSocketUpgradeRejection>;

pub async fn in_alloc(read: Read, write: Write, Id(alloc): Id<AllocId>, upgrade: Upgrade) -> Result<Response> {
    start(read, write, None, alloc, upgrade).await
}

/// Runs one of a job's actions inside a task.
pub async fn action(read: Read, write: Write, Id(id): Id<String>, upgrade: Upgrade) -> Result<Response> {
    let alloc = read.params.parse("allocID", "an alloc's whole ID", |text| text.parse().ok())?;
    let alloc = alloc.filter(|_| read.params.text("action").is_some());
    let alloc = alloc.ok_or(Error::Invalid { name: "`action` and `allocID`", expected: "given" })?;
    let job = read.params.job_key(&id)?;
    start(read, write, Some(job), alloc, upgrade).await
}

/// Lists a job's actions.
pub async fn actions(read: Read, Id(id): Id<String>) -> Result<Response> {
    let key = read.params.job_key(&id)?;
    read.one(Watch::Job(key.clone()), |cluster| {
        let mut listed = Vec::new();
        for group in &find(cluster, &key)?.spec().groups {
            let actions = group.tasks.iter().flat_map(|task| task.actions.iter().map(move |action| (task, action)));
            listed.extend(actions.map(|(task, action)| JobAction {
                args: NullIfEmpty(action.args.clone()),
                command: action.command.clone(),
                name: action.name.clone(),
                task_group_name: group.name.clone(),
                task_name: task.name.clone(),
            }));
        }
        Ok(listed)
    })
    .await
}

/// Where a session runs, and what.
struct Target {
    node: NodeId,
    namespace: String,
    /// Whether the task has a root file system of its own.
    is_isolated: bool,
    program: String,
    args: Vec<String>,
}

/// Checks and records the request, starts the command on the node, and upgrades the connection. If `job` is given, the
/// alloc must belong to it.
async fn start(read: Read, write: Write, job: Option<JobKey>, alloc: AllocId, upgrade: Upgrade) -> Result<Response> {
    let params = &read.params;
    let caller = params.caller().clone();
    let name = params.text("task").ok_or(Error::Invalid { name: "task", expected: "the name of a task" })?;
    let lookup = read.query(&Watch::Nothing, |cluster| -> Result<_> {
        let row = cluster.alloc(alloc).filter(|row| job.as_ref().is_none_or(|job| *job == row.placement.job));
        let row = row.ok_or(Rejection::UnknownAlloc(alloc))?;
        caller.require_job_access(&row.placement.job)?;
        let task = cluster.group_of(row).and_then(|group| group.task(name)).ok_or(Rejection::UnknownTask)?;
        let (program, args) = command_line(params, task)?;
        Ok(Target {
            node: row.node(),
            namespace: row.placement.job.namespace().to_owned(),
            is_isolated: task.driver.isolation().has_own_root(),
            program,
            args,
        })
    });
    let (_, target) = lookup.await?;
    let Target { node, namespace, is_isolated, program, args } = target?;
    let check_access = move || if is_isolated { Ok(()) } else { caller.require(NODE_EXEC, Some(&namespace)) };
    check_access()?;
    let command = ExecCommand { alloc, task: name.into(), program, args, terminal: params.flag("tty")? };
    let upgrade = upgrade.map_err(|_| Error::Invalid { name: "the request", expected: "the start of a websocket" })?;

    let relay = Relay::new(&read.api, params, node)?;
    let action = Action::Exec { program: command.program.as_str().into() };
    let arguments = arguments::seal(&read.api, alloc, &command.args).await?;
    write.submit(Command::Act { alloc, task: Some(name.into()), action, arguments }, drop).await?;
    relay.open(command).await?;
    let caller = params.caller().clone();
    let upgrade = upgrade.max_message_size(limits::EXEC_MESSAGE_BYTES).max_frame_size(limits::EXEC_MESSAGE_BYTES);
    Ok(upgrade.on_upgrade(move |socket| relay.run(socket, caller, check_access)))
}

/// The program and its arguments, from the job's action if the request names one, and otherwise from the request.
fn command_line(params: &Params, task: &Task) -> Result<(String, Vec<String>)> {
    if let Some(name) = params.text("action") {
        let action = task.actions.iter().find(|action| action.name == name);
        let unknown = Error::Invalid { name: "action", expected: "the name of one of the task's actions" };
        return action.map(|action| (action.command.clone(), action.args.clone())).ok_or(unknown);
    }
    let words = params.text("command").and_then(|text| serde_json::from_str::<Vec<String>>(text).ok());
    match words.as_deref() {
        Some([program, args @ ..]) if (1..=limits::PATH_BYTES).contains(&program.len()) => {
            Ok((program.clone(), args.to_vec()))
        }
        _ => Err(Error::Invalid { name: "command", expected: r#"a program and its arguments, such as ["ls", "-l"]"# }),
    }
}
