//! Tests of gc's core against the real projections. The tests script the log, the clocks and the other services.

mod collecting;
mod fold;
mod orphans;

use std::sync::Arc;
use std::time::Duration;

use orch_model::alloc::*;
use orch_model::job::*;
use orch_model::node::Workload;
use orch_model::orphan::OrphanKind;
use orch_model::*;

use crate::testing::*;
use crate::{Config, Gc};
