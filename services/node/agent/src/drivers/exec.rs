//! The `exec` driver: a process in a sandbox. A node offers it wherever a sandbox can be built.

use orch_model::job::{Exec, Labels};

use super::driver::{Driver, DriverContext};
use super::process::{self, ProcessSpec};
use crate::Error;

pub fn open(context: &DriverContext) -> Result<Box<dyn Driver>, Error> {
    // The driver is offered only if the node can build a sandbox. It adds no attributes.
    let fingerprint = context.keepers.can_sandbox().then(Labels::new);
    Ok(process::driver(context, fingerprint, |config: &Exec| ProcessSpec {
        command: config.command.clone(),
        args: config.args.clone(),
        work_dir: config.work_dir.clone(),
        sandbox: config.sandbox(),
        ..ProcessSpec::default()
    }))
}
