//! Tests of the core's rules, on a [`Bench`].

mod clock;
mod disks;
mod health;
mod hooks;
mod networks;
mod orders;
mod provenance;
mod recovery;
mod tasks;
mod templates;
mod verdicts;

use orch_model::alloc::Outcome;
use orch_model::job::{JobVersion, LifecycleHook, RestartMode, RestartPolicy, RetryLimit, Task};
use orch_model::task::TaskState;
use orch_model::{Event, Version};

use super::Input;
use crate::testing::*;
