//! The agent's own health, for its health endpoint and its metrics.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct AgentHealth {
    /// Whether the agent has reached the log. This stays true through later outages.
    pub connected: bool,
    /// Whether the last report reached the log.
    pub reporting: bool,
    /// Whether a scheduler replied to the last heartbeat.
    pub has_heartbeat_reply: bool,
    /// Whether the node has received a sync since it last registered.
    pub synced: bool,
    pub disk_full: bool,
    pub live_allocs: usize,
}
