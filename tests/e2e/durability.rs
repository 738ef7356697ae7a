//! What orch asks of NATS before it acknowledges a write.
