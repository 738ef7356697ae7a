//! The `raw_exec` driver: a process on the host, with no isolation. A node offers it only with `--enable-raw-exec`.

use orch_model::job::{Labels, RawExec};

use super::driver::{Driver, DriverContext};
use super::process::{self, ProcessSpec};
use crate::Error;

pub fn open(context: &DriverContext) -> Result<Box<dyn Driver>, Error> {
    // `Some` offers the driver, which has no attributes of its own, and `None` does not.
    let fingerprint = context.config.enable_raw_exec.then(Labels::new);
    Ok(process::driver(context, fingerprint, |config: &RawExec| ProcessSpec {
        command: config.command.clone(),
        args: config.args.clone(),
        work_dir: config.work_dir.clone(),
        oom_score_adj: config.oom_score_adj,
        denied_envvars: config.denied_envvars.clone(),
        ..ProcessSpec::default()
    }))
}
