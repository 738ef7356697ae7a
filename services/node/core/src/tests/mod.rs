//! The core's rules, on a bench that plays its log, its clock and its process table.

mod clock;
mod disks;
mod furnishing;
mod health;
mod networks;
mod orders;
mod provenance;
mod recovery;
mod tasks;
mod verdicts;

use orch_model::alloc::Outcome;
use orch_model::job::{Hook, JobVersion, RestartMode, RestartPolicy, RetryLimit, Task};
use orch_model::task::TaskState;
use orch_model::{Event, Version};

use super::Input;
use crate::testing::*;
