//! What is wrong with the embedded log, as its health shows it.

use std::path::Path;

use super::format::Hole;
use super::store::has_room;
use crate::fault::{Fault, FaultKind};
use crate::{LogError, Outage};

#[derive(Debug, Clone, Default)]
pub struct Condition {
    pub holes: Vec<Hole>,
    /// Why the last write failed, if none has succeeded since.
    pub outage: Option<Outage>,
    /// Why the store could not be read, since it was last opened.
    pub unreadable: Option<LogError>,
}

impl Condition {
    pub fn faults(&self, dir: &Path) -> Vec<Fault> {
        let holes = self.holes.iter().map(|&Hole { first, last }| LogError::Hole { first, last });
        let holes = holes.map(|hole| Fault::new(FaultKind::LogHole, hole.to_string()));
        let outage = match &self.outage {
            // The next write opens the store again.
            Some(Outage::DiskFull) if has_room(dir) => None,
            Some(outage @ Outage::DiskFull) => Some(Fault::new(FaultKind::StoreFull, outage.to_string())),
            Some(outage) => Some(Fault::new(FaultKind::WritesRefused, outage.to_string())),
            None => None,
        };
        let unreadable = self.unreadable.as_ref().map(|error| Fault::new(FaultKind::LogHole, error.to_string()));
        holes.chain(outage).chain(unreadable).collect()
    }
}
