//! Finds orphans, collects what has ended and compacts the log.
