//! Reaching NATS, and finding or creating the stream. Both wait for as long as it takes, and say so.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::api::{Api, Failure, REQUEST_TIMEOUT, code};
use super::settings::{self, MAX_MESSAGE_BYTES, Settings};
use super::stream::Stream;
use super::{Credential, JetStreamLog, Reserved, STREAM, accounts};
use crate::bus::Bus;
use crate::log::{Divergence, LogError, Outage};
use crate::{Entropy, Epoch, Index, NodeId};

/// The first version with atomic batches.
const OLDEST_SERVER: (u32, u32) = (2, 12);

/// A server that is silent for three of these is left for another.
const PING_INTERVAL: Duration = Duration::from_millis(1500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The client drops what does not fit, so this is enough for the smallest records to fill the 32 MiB that flow control
/// lets a server send ahead. Room that is not used takes no memory.
const SUBSCRIPTION_CAPACITY: usize = 256 * 1024;

#[derive(Debug, Clone)]
pub struct Options {
    pub urls: Vec<String>,
    /// What the server's monitoring calls this client.
    pub name: String,
    /// With one, only TLS will do, and only these authorities are trusted.
    pub ca: Option<PathBuf>,
    /// Without one, what the first URL holds.
    pub credential: Option<Credential>,
}

impl Options {
    /// `urls` are separated by commas.
    pub fn new(urls: &str, name: impl Into<String>) -> Self {
        let urls = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        Self { urls: urls.map(str::to_owned).collect(), name: name.into(), ca: None, credential: None }
    }

    /// The node that the credential is confined to.
    pub fn node(&self) -> Option<NodeId> {
        self.credential.as_ref()?.node()
    }
}

/// What to do about a stream that is not there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Open {
    /// For a control service that remembers no log.
    Create { replicas: usize },
    /// For a node, and for any service that remembers a log. With an `epoch`, no other log will do.
    Wait { epoch: Option<Epoch> },
}

/// A connection to NATS that mends itself. Clones share it.
#[derive(Debug, Clone)]
pub struct Connection(Api);

/// Waits until a server answers. Fails only on what waiting cannot mend, such as a bad URL or too old a server.
pub async fn connect(options: Options) -> Result<Connection, LogError> {
    let bad_url = |problem: &dyn Display| {
        LogError::Unusable(format!("the address of NATS must look like nats://HOST:PORT: {problem}"))
    };
    let servers: Result<Vec<ServerAddr>, _> = options.urls.iter().map(|url| url.parse()).collect();
    let servers = servers.map_err(|error| bad_url(&error))?;
    if servers.is_empty() {
        return Err(bad_url(&"none was given"));
    }
    // A URL can hold a password, so it is never shown whole.
    let hosts: Vec<String> = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
    let hosts = hosts.join(", ");

    let (lost, losses) = watch::channel(0);
    let mut wait = Wait::new(Notices::default());
    let client = loop {
        match client_options(&options, &servers[0], lost.clone()).connect(servers.as_slice()).await {
            Ok(client) => break client,
            Err(error) => match error.kind() {
                ConnectErrorKind::Dns | ConnectErrorKind::Io | ConnectErrorKind::TimedOut => {
                    wait.pause(format!("waiting for NATS at {hosts}: {error}")).await;
                }
                _ => return Err(LogError::Unusable(format!("cannot connect to NATS at {hosts}: {error}"))),
            },
        }
    };
    check_server(&client, &hosts)?;
    Ok(Connection(Api { client, losses, node: options.node() }))
}

fn client_options(given: &Options, server: &ServerAddr, lost: watch::Sender<u64>) -> ConnectOptions {
    let mut options = match (&given.credential, server.username(), server.password()) {
        (Some(credential), ..) => credential.options(),
        (None, Some(user), Some(password)) => ConnectOptions::with_user_and_password(user.into(), password.into()),
        (None, Some(token), None) => ConnectOptions::with_token(token.into()),
        (None, None, _) => ConnectOptions::new(),
    };
    if let Some(node) = given.node() {
        options = options.custom_inbox_prefix(accounts::inbox(node));
    }
    if let Some(ca) = &given.ca {
        options = options.require_tls(true).add_root_certificates(ca.clone());
    }
    options
        .name(&given.name)
        .ping_interval(PING_INTERVAL)
        .connection_timeout(CONNECT_TIMEOUT)
        .subscription_capacity(SUBSCRIPTION_CAPACITY)
        .reconnect_delay_callback(|attempt| pause(attempt.saturating_sub(1) as u32))
        .event_callback(move |event| {
            if matches!(event, Event::Disconnected) {
                tracing::warn!("lost the connection to NATS; reconnecting");
                lost.send_modify(|losses| *losses += 1);
            }
            std::future::ready(())
        })
}

fn check_server(client: &Client, hosts: &str) -> Result<(), LogError> {
    let server = client.server_info();
    let mut numbers = server.version.split('.').map(|number| number.parse::<u32>().unwrap_or(0));
    let problem = if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_SERVER {
        let (major, minor) = OLDEST_SERVER;
        format!("is version {}, and orch needs nats-server {major}.{minor} or later", server.version.escape_debug())
    } else if !server.jetstream && server.cluster.is_none() {
        "has JetStream off; start it with --jetstream".to_owned()
    } else if server.max_payload < MAX_MESSAGE_BYTES {
        format!("has a max_payload of {} bytes; raise it to 1MB", server.max_payload)
    } else {
        return Ok(());
    };
    Err(LogError::Unusable(format!("NATS at {hosts} {problem}")))
}

impl Connection {
    pub fn bus(&self) -> Bus {
        Bus::over_nats(self.0.client.clone())
    }

    /// For what else lives in NATS, such as the archive's object store.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Waits until the stream is there. An existing one is checked, and never changed.
    pub async fn open_log(&self, how: Open) -> Result<JetStreamLog, LogError> {
        let mut wait = Wait::new(Notices::default());
        loop {
            let error = match self.0.stream_info().await {
                Ok(info) if info.config.is_restoring() => {
                    let reason = "a restore is filling it; if that has stopped, run `orchctl log restore` again";
                    LogError::Unavailable(Outage::Other(reason.to_owned()))
                }
                Ok(info) => return self.adopt(&info.config, how),
                Err(failure) => LogError::from(failure),
            };
            let reason = match how {
                _ if error.is_transient() => error.to_string(),
                Open::Wait { epoch: None } => "no control service has created it yet".to_owned(),
                Open::Wait { epoch: Some(epoch) } => format!(
                    "this service has used the log with epoch {epoch}, and NATS does not have it. Bring it back, or \
                     delete the `state` folder in this service's data directory"
                ),
                Open::Create { replicas } => match self.create(replicas).await {
                    // Another service may have been quicker, so the epoch is always read back.
                    Ok(()) => "it has just been created".to_owned(),
                    Err(error) if error.is_transient() => error.to_string(),
                    Err(error) => return Err(error),
                },
            };
            wait.pause(format!("waiting for the stream {STREAM}: {reason}")).await;
        }
    }

    /// Makes the stream of a restored log, whose first record is to be at `first`. It replaces no log but an empty one.
    pub async fn reserve_log(&self, epoch: Epoch, first: Index, replicas: usize) -> Result<Reserved, LogError> {
        Reserved::new(self.0.clone(), epoch, first, replicas).await
    }

    async fn create(&self, replicas: usize) -> Result<(), LogError> {
        let settings = settings::new_stream(Epoch::random(&mut Entropy::from_os()), replicas);
        match self.0.call(&format!("STREAM.CREATE.{STREAM}"), &settings, REQUEST_TIMEOUT).await {
            Ok(IgnoredAny) => Ok(()),
            Err(Failure::Refused(refusal)) => match refusal.err_code {
                code::STREAM_EXISTS => Ok(()),
                code::NO_PEERS => Err(LogError::Unavailable(refusal.outage())),
                _ if refusal.code == 503 => Err(LogError::Unavailable(refusal.outage())),
                _ => Err(LogError::Unusable(format!(
                    "NATS refused to create the stream {STREAM} with {replicas} replicas: {}",
                    refusal.description
                ))),
            },
            Err(failure) => Err(failure.into()),
        }
    }

    fn adopt(&self, settings: &Settings, how: Open) -> Result<JetStreamLog, LogError> {
        let found = settings.epoch()?;
        settings.check()?;
        if self.0.node.is_some() && !settings.allow_direct {
            let problem = format!("a node's credential needs allow_direct on the stream {STREAM}; edit it in NATS");
            return Err(LogError::Unusable(problem));
        }
        match how {
            Open::Wait { epoch: Some(expected) } if expected != found => {
                return Err(Divergence::Epoch { expected, found }.into());
            }
            Open::Create { replicas } if replicas > settings.num_replicas => {
                let has = settings.num_replicas;
                tracing::warn!("the stream {STREAM} has {has} replicas, not {replicas}; edit it in NATS to add more");
            }
            _ => {}
        }
        Ok(JetStreamLog(Arc::new(Stream::new(self.0.clone(), found))))
    }
}

/// How long to pause after `failures` failures in a row: not at all at first, and at most a second. The jitter keeps
/// the clients that one outage stopped from all coming back at once.
pub fn pause(failures: u32) -> Duration {
    Duration::from_millis((failures.min(10).pow(2) * 10).into()).mul_f64(rand::random_range(0.5..1.0))
}

/// Paces retries, and tells the operator about a wait that lasts.
pub struct Wait {
    failures: u32,
    since: Instant,
    notices: Notices,
}

/// When the next notice is due. Waits can share it, so that thousands of readers do not each report it.
pub type Notices = Arc<Mutex<Option<Instant>>>;

impl Wait {
    pub fn new(notices: Notices) -> Self {
        Self { failures: 0, since: Instant::now(), notices }
    }

    pub async fn pause(&mut self, reason: impl Display) {
        if self.notice_is_due() {
            tracing::warn!("{reason}");
        }
        sleep(pause(self.failures)).await;
        self.failures = self.failures.saturating_add(1);
    }

    fn notice_is_due(&self) -> bool {
        let (now, mut next) = (Instant::now(), self.notices.lock());
        let due = now >= self.since + Duration::from_secs(1) && next.is_none_or(|next| now >= next);
        if due {
            *next = Some(now + Duration::from_secs(30));
        }
        due
    }
}
