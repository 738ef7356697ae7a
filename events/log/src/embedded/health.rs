//! The faults of the embedded log, for health checks.

use std::path::Path;

use super::format::Hole;
use super::store::has_free_space;
use crate::fault::{Fault, FaultKind};
use crate::{LogError, Outage};

#[derive(Debug, Clone, Default)]
pub struct Health {
    pub holes: Vec<Hole>,
    /// Why the last write failed, if none has succeeded since.
    pub outage: Option<Outage>,
    /// The last error from reading the store since it was opened.
    pub unreadable: Option<LogError>,
}

impl Health {
    pub fn faults(&self, dir: &Path) -> Vec<Fault> {
        let holes = self.holes.iter().map(|&Hole { first, last }| LogError::Hole { first, last });
        let holes = holes.map(|hole| Fault::new(FaultKind::LogHole, hole.to_string()));
        let outage = match &self.outage {
            // The disk has space again, so the next write will reopen the store. That is no fault.
            Some(Outage::DiskFull) if has_free_space(dir) => None,
            Some(outage @ Outage::DiskFull) => Some(Fault::new(FaultKind::StoreFull, outage.to_string())),
            Some(outage) => Some(Fault::new(FaultKind::WritesRefused, outage.to_string())),
            None => None,
        };
        let unreadable = self.unreadable.as_ref().map(|error| Fault::new(FaultKind::LogHole, error.to_string()));
        holes.chain(outage).chain(unreadable).collect()
    }
}
