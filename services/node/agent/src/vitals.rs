//! What the agent tells of itself, for health checks and metrics.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Vitals {
    /// It has found its log. That stays so through later outages.
    pub connected: bool,
    /// Its last report reached the log.
    pub reporting: bool,
    /// A scheduler answered its last heartbeat.
    pub heard: bool,
    /// A sync has answered its latest registration.
    pub synced: bool,
    pub disk_full: bool,
    pub live_allocs: usize,
}
