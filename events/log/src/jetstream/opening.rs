//! Finds or creates the stream, on servers that are fit to hold it. It retries for as long as that takes, and logs why
//! it is waiting.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, LocalBoxFuture};
use orch_model::{Entropy, Epoch, Index};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::api::{REQUEST_TIMEOUT, RequestError, code};
use super::connection::{Backoff, Connection, WarningThrottle};
use super::settings::{self, CLUSTER_REPLICAS, Settings};
use super::stream::Stream;
use super::watch::{Server, ServerPoll, Watchdog, unknown_settings_fault};
use super::{JetStreamLog, Reserved, STREAM};
use crate::{Divergence, LogError, Outage};

/// A server that has just started can miss a request for its settings, so the request is retried for this long.
const POLL_TIMEOUT: Duration = Duration::from_secs(2);

/// What to do if the stream does not exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Open {
    /// Create it. This is for a control service whose data directory has no state from an earlier log.
    Create,
    /// Wait for it. This is for a node, and for any service that has state from a log. With an `epoch`, it is an error
    /// to find a log that has neither that epoch nor a later one that follows it.
    Wait { epoch: Option<Epoch> },
}

impl Connection {
    /// Opens the log, and waits until its stream exists. An existing stream's settings are checked. They are never
    /// changed, except to add the replicas that the operator asks for.
    pub fn open_log(&self, how: Open) -> BoxFuture<'_, Result<JetStreamLog, LogError>> {
        Box::pin(self.open_log_with_retries(how))
    }

    async fn open_log_with_retries(&self, how: Open) -> Result<JetStreamLog, LogError> {
        let mut backoff = Backoff::new(WarningThrottle::default());
        loop {
            let error = match self.api.stream_info().await {
                Ok(info) if info.config.is_restoring() => {
                    let reason = "a restore is filling it; if that has stopped, run `orchctl log restore` again";
                    LogError::Unavailable(Outage::Other(reason.to_owned()))
                }
                Ok(info) => match self.open_existing(&info.config, how).await {
                    Err(error) if error.is_transient() => error,
                    result => return result,
                },
                Err(RequestError::Undelivered(Outage::NoLeader)) if self.api.credential_node.is_some() => {
                    let reason = "NATS has let this node in, and nothing answers its requests. If the node is new, \
                        have every NATS server reload its configuration once more. Otherwise check that JetStream is \
                        up";
                    LogError::Unavailable(Outage::Refused(reason.to_owned()))
                }
                Err(failure) => LogError::from(failure),
            };
            let reason = match how {
                _ if error.is_transient() => error.to_string(),
                Open::Wait { epoch: None } => "no control service has created it yet".to_owned(),
                Open::Wait { epoch: Some(epoch) } => format!(
                    "this service has used the log with epoch {epoch}, and NATS does not have it. Bring it back, or \
                     restore a backup with `orchctl log restore`"
                ),
                Open::Create => match self.create().await {
                    // Another service may have been quicker, so the epoch is always read back.
                    Ok(()) => "it has just been created".to_owned(),
                    Err(error) if error.is_transient() => error.to_string(),
                    Err(error) => return Err(error),
                },
            };
            backoff.pause(format!("waiting for the stream {STREAM}: {reason}")).await;
        }
    }

    /// Creates the stream of a restored log, whose first record is to be at `first`. It fails if there is a log that is
    /// not empty.
    pub fn reserve_log(&self, epoch: Epoch, first: Index) -> LocalBoxFuture<'_, Result<Reserved, LogError>> {
        Box::pin(Reserved::new(self, epoch, first))
    }

    /// Checks that the servers may hold a new log, and returns the number of replicas that it is to have.
    pub(super) async fn plan_new_log(&self) -> Result<usize, LogError> {
        self.check_servers_for_new_log().await?;
        let asked = self.server_checks.as_ref().and_then(|server_checks| server_checks.replicas);
        Ok(asked.unwrap_or(if self.api.has_jetstream_cluster().await? { CLUSTER_REPLICAS } else { 1 }))
    }

    /// It is not known yet which servers will hold the log, so all that are up have to pass.
    async fn check_servers_for_new_log(&self) -> Result<(), LogError> {
        let Some(server_checks) = &self.server_checks else { return Ok(()) };
        let began = Instant::now();
        let mut backoff = Backoff::new(WarningThrottle::default());
        let is_complete = |servers: &[Server]| silent_servers(servers).is_some_and(|silent| silent.is_empty());
        loop {
            self.api.connected()?;
            let ServerPoll { servers, problems } = self.poller.poll(is_complete).await;
            if let Some(fault) = servers.iter().find_map(Server::disqualifying_fault) {
                return Err(LogError::Unusable(fault.message));
            }
            if server_checks.assume_fsync || is_complete(&servers) {
                return Ok(());
            }
            let message =
                unknown_settings_fault(&silent_servers(&servers).unwrap_or_default(), &problems, self.poller.login)
                    .message;
            let cluster_size = servers.iter().find_map(Server::cluster_size);
            // With no `--nats-monitor` address, the system account reaches every server. Otherwise each needs one.
            let monitors = self.poller.monitor_count();
            let can_ask_every_server = cluster_size.is_some_and(|size| monitors == 0 || monitors >= size);
            if can_ask_every_server {
                // The silent servers may still reply, so the caller should retry.
                return Err(LogError::Unavailable(Outage::Refused(message)));
            }
            if began.elapsed() >= POLL_TIMEOUT {
                return Err(LogError::Unusable(format!("no log was made: {message}")));
            }
            backoff.pause("waiting for NATS to show its settings").await;
        }
    }

    async fn create(&self) -> Result<(), LogError> {
        let replicas = self.plan_new_log().await?;
        let settings = settings::new_stream(Epoch::random(&mut Entropy::from_os()), replicas);
        match self.api.call(&format!("STREAM.CREATE.{STREAM}"), &settings, REQUEST_TIMEOUT).await {
            Ok(IgnoredAny) => Ok(()),
            Err(RequestError::Refused(refusal)) => match refusal.err_code {
                code::STREAM_EXISTS => Ok(()),
                code::NO_PEERS => Err(LogError::Unavailable(Outage::Refused(format!(
                    "it needs {replicas} NATS servers; start them, or ask for fewer with --replicas ({})",
                    refusal.description
                )))),
                _ if refusal.code == 503 => Err(LogError::Unavailable(refusal.outage())),
                _ => Err(LogError::Unusable(format!(
                    "NATS refused to create the stream {STREAM} with {replicas} replicas: {}",
                    refusal.description
                ))),
            },
            Err(failure) => Err(failure.into()),
        }
    }

    /// Checks an existing stream, and opens it.
    async fn open_existing(&self, settings: &Settings, how: Open) -> Result<JetStreamLog, LogError> {
        let found = settings.epoch()?;
        settings.check()?;
        if self.api.credential_node.is_some() && !settings.allow_direct {
            let problem = format!("a node's credential needs allow_direct on the stream {STREAM}; edit it in NATS");
            return Err(LogError::Unusable(problem));
        }
        if let Open::Wait { epoch: Some(expected) } = how
            && !found.continues(expected)
        {
            return Err(Divergence::Epoch { expected, found }.into());
        }
        let stream = Arc::new(Stream::new(self.api.clone(), found));
        let watchdog = match self.server_checks.clone() {
            Some(server_checks) => {
                let started = Watchdog::start(stream.clone(), self.archive.clone(), self.poller.clone(), server_checks);
                Some(started.await.map_err(|error| stream.outage_if_server_may_be_stale(error))?)
            }
            None => None,
        };
        Ok(JetStreamLog { stream, watchdog })
    }
}

/// The JetStream servers that are up and have not replied. Returns `None` while the replies do not show which servers
/// there are.
fn silent_servers(replies: &[Server]) -> Option<Vec<String>> {
    if replies.iter().any(|server| server.has_jetstream() && server.cluster_size().is_none()) {
        // A JetStream server outside a cluster is the only server, so none is missing.
        return Some(Vec::new());
    }
    let known = replies.iter().find_map(Server::meta_group_if_leader)?.online_servers();
    Some(known.filter(|&name| replies.iter().all(|server| server.name != name)).map(str::to_owned).collect())
}
