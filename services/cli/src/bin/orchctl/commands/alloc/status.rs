//! `orchctl alloc status`.

use anyhow::Result;
use orch_model::Name;
use orch_nomad::OrEmpty;
use orch_nomad::alloc::{Allocation, CheckResults, ClientStatus};
use orch_nomad::task::TaskState;

use crate::client::{Client, route};
use crate::output::{Format, Sections, counted, row, unix_time};
use crate::{resolve, views};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub fn show(client: &Client, prefix: &str, format: &Format) -> Result<()> {
    let (client, listed) = resolve::alloc(client, prefix)?;
    let reply = client.get_reply(route!["allocation", listed.id])?;
    if format.json {
        return reply.print_json();
    }
    let alloc: Allocation = reply.parse()?;
    let mut sections = Sections::default();
    sections.fields(
        "",
        &[
            ("ID", &alloc.id),
            ("Name", &alloc.name),
            ("Job", &format!("{}, version {}", alloc.job_id, alloc.job_version)),
            ("Namespace", &alloc.namespace),
            ("Group", &alloc.task_group),
            ("Node", &views::with_detail(format.id(alloc.node_id), &alloc.node_name)),
            ("Eval", &format.id(alloc.eval_id)),
            ("Desired", &views::with_detail(alloc.desired_status, &alloc.desired_description)),
            ("Status", &views::with_detail(alloc.client_status, &alloc.client_description)),
            ("Replaces", &format.optional_id(alloc.previous_allocation.unwrap_or(OrEmpty(None)))),
            ("Replaced by", &format.optional_id(alloc.next_allocation)),
            ("Created", &unix_time(alloc.create_time)),
            ("Modified", &unix_time(alloc.modify_time)),
        ],
    );
    sections.lines("Waiting", alloc.waiting.iter().map(views::wait_line));
    if let Some(resources) = &alloc.allocated_resources {
        let rows = resources.shared.ports.iter().map(|port| {
            row![port.label, port.host_ip.0.map(|address| address.to_string()).unwrap_or_default(), port.value]
        });
        sections.table("Ports", ["Label", "Address", "Port"], rows);
    }
    add_checks(&mut sections, &client.get(route!["client", "allocation", alloc.id, "checks"])?);
    for (name, task) in alloc.task_states.iter() {
        add_task(&mut sections, &alloc, name, task);
    }
    sections.print()
}

fn add_checks(sections: &mut Sections, checks: &CheckResults) {
    let mut rows = Vec::new();
    for check in checks.values() {
        let since = unix_time(check.timestamp.saturating_mul(NANOS_PER_SECOND));
        rows.push(row![check.service, check.check, check.status, since, check.output]);
    }
    rows.sort();
    sections.table("Checks", ["Service", "Check", "Status", "Since", "Output"], rows);
}

fn add_task(sections: &mut Sections, alloc: &Allocation, name: &Name, task: &TaskState) {
    let state = match alloc.client_status {
        _ if task.failed => "has failed".to_owned(),
        ClientStatus::Lost | ClientStatus::Unknown => format!("was {} when its node was last heard", task.state),
        _ => format!("is {}", task.state),
    };
    let resources = match alloc.allocated_resources.as_ref().and_then(|resources| resources.tasks.get(name)) {
        Some(resources) => format!("{} MHz, {} MB, ", resources.cpu.cpu_shares, resources.memory.memory_mb),
        None => String::new(),
    };
    let title = format!("Task {name:?} {state} ({resources}{})", counted(task.restarts.into(), "restart"));
    if task.events.is_empty() {
        sections.lines("", [title]);
    } else {
        let rows = task.events.iter().map(|event| row![unix_time(event.time), event.kind, event.display_message]);
        sections.table(&title, ["Time", "Type", "Description"], rows);
    }
}
