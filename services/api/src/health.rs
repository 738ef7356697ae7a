//! The health check of a control service.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use orch_log::fault::{Fault, Severity};
use serde_json::json;

use crate::Api;

impl Api {
    /// Returns every fault that this service knows of.
    pub(crate) async fn faults(&self) -> Vec<Fault> {
        [self.replica.faults().await, self.key_faults().await].concat()
    }
}

/// The result of a health check.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Health {
    worst: Option<Severity>,
    message: String,
}

impl Health {
    pub fn of(faults: &[Fault]) -> Self {
        let messages: Vec<&str> = faults.iter().map(|fault| fault.message.as_str()).collect();
        let message = if faults.is_empty() { "ok".to_owned() } else { messages.join("; ") };
        Self { worst: faults.iter().map(|fault| fault.severity).max(), message }
    }

    pub fn failing(message: impl Into<String>) -> Self {
        Self { worst: Some(Severity::Failure), message: message.into() }
    }

    pub fn is_failing(&self) -> bool {
        self.worst == Some(Severity::Failure)
    }

    /// Builds the response. `role` is `server` or `client`, as in Nomad. A fault of severity `Damage` sets `ok` to
    /// false but leaves the status at 200. Every service reports the same damage, so with a 503 a load balancer would
    /// drop them all.
    pub fn respond(&self, role: &str) -> Response {
        let status = if self.is_failing() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
        let ok = self.worst < Some(Severity::Damage);
        (status, Json(json!({role: {"ok": ok, "message": self.message}}))).into_response()
    }
}
