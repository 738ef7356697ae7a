//! Sets up an alloc's network namespace and DNS settings before any task starts, and removes them before the alloc
//! ends.

use std::time::Duration;

use orch_model::job::{Dns, NetworkMode};
use orch_model::task::{TaskEventKind, TaskWait};

use super::hook::{Definition, Failure, Hook, Policy};
use super::{HookContext, HookError, HookKind, HookOutput, NodeResources};

pub(super) const HOOK: Definition = Definition {
    kind: HookKind::Network,
    policy: Policy {
        // About how long `max_tries` calls take if each of them times out.
        timeout: Some(Duration::from_secs(300)),
        max_tries: Some(5),
        retry_pause: Duration::from_secs(2),
        needs_teardown: true,
        ..Policy::UNLIMITED
    },
    create,
};

#[derive(Debug)]
struct NetworkHook;

fn create(cx: &mut HookContext, _: &mut NodeResources) -> Option<Box<dyn Hook>> {
    let network = &cx.group()?.network;
    let uses_host_network = network.mode == NetworkMode::Host && network.dns == Dns::default();
    if uses_host_network { None } else { Some(Box::new(NetworkHook)) }
}

impl Hook for NetworkHook {
    fn wait_reason(&self) -> TaskWait {
        TaskWait::Network
    }

    fn output(&mut self, output: HookOutput, cx: &mut HookContext) {
        if let HookOutput::Address(address) = output {
            cx.set_address(address);
        }
    }

    fn explain(&self, error: HookError) -> HookError {
        error.map_reason(|reason| format!("its network could not be set up: {reason}"))
    }

    fn prepare_failed(&mut self, failure: &Failure, cx: &mut HookContext) {
        report_once(failure, failure.error.to_string(), cx);
    }

    fn teardown_failed(&mut self, failure: &Failure, cx: &mut HookContext) {
        report_once(failure, format!("its network could not be removed yet: {}", failure.error), cx);
    }
}

/// Reports only the first failure in a row, so that a lasting one does not fill the log.
fn report_once(failure: &Failure, message: String, cx: &mut HookContext) {
    if failure.count == 1 {
        cx.emit_to_all_tasks(&TaskEventKind::Driver { message: message.into() });
    }
}
