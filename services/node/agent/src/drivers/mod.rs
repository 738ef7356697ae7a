//! Runs tasks on this host.
//!
//! The agent talks to a [`TaskRuntime`]. The real one is the [`Supervisor`], which owns the keepers and one [`Driver`]
//! for each driver that `orch_model` defines. Every attempt runs under a keeper, whatever its driver. `raw_exec` and
//! `exec` only build a command line for [`process`], and `docker` also manages containers through its engine.

mod driver;
mod error;
mod keepers;
mod process;
mod runtime;
mod sandbox;
mod session;
mod simulated;
mod supervisor;
mod task_host;

use std::collections::BTreeMap;

use orch_model::job;

use self::driver::{Driver, DriverContext, FromTask};
pub use self::error::DriverError;
pub use self::runtime::{ExecOutcome, TaskRuntime};
#[cfg(test)]
pub use self::session::ExecStdin;
pub use self::session::ExecStreams;
pub use self::simulated::SimulatedRuntime;
pub use self::supervisor::Supervisor;
pub use self::task_host::TaskHost;
use crate::Error;

/// Every driver, by name. It includes those that the node does not offer, since an earlier agent may have left tasks of
/// theirs.
type Registry = BTreeMap<&'static str, Box<dyn Driver>>;

/// Declares a module for each driver in `orch_model`'s list, so this file needs no change for a new one. Each module
/// has a function `open`.
macro_rules! declare_driver_modules {
    ($($module:ident::$driver:ident,)*) => {
        $(mod $module;)*

        fn open_registry(context: &DriverContext) -> Result<Registry, Error> {
            Ok(Registry::from([$((job::$driver::NAME, $module::open(context)?)),*]))
        }

        $(impl FromTask for job::$driver {
            fn from_task(task: &job::Task) -> &Self {
                match &task.driver {
                    job::Driver::$driver(config) => config,
                    _ => unreachable!("the supervisor gives each task to the driver that it names"),
                }
            }
        })*
    };
}
orch_model::for_each_driver!(declare_driver_modules);
