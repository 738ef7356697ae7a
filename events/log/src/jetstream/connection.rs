//! Connects to NATS. It retries for as long as that takes, and logs why it is waiting.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use futures_util::future::BoxFuture;
use orch_model::NodeId;
use orch_rpc::Bus;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::api::Api;
use super::scrub::{Scrubber, StreamKind};
use super::settings::MAX_MESSAGE_BYTES;
use super::watch::{Login, Poller, ServerChecks, version_problem};
use super::{Credential, accounts};
use crate::{LogError, Outage};

/// The client moves to another server after three pings get no reply.
const PING_INTERVAL: Duration = Duration::from_millis(1500);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The client drops messages that do not fit in a subscription's queue. This capacity holds the 32 MiB that flow
/// control lets a server send ahead, even in the smallest records. Unused capacity takes no memory.
const SUBSCRIPTION_CAPACITY: usize = 256 * 1024;

#[derive(Debug, Clone)]
pub struct Options {
    pub urls: Vec<String>,
    /// What the server's monitoring calls this client.
    pub name: String,
    /// A file of certificate authorities. If it is given, TLS is required, and only these authorities are trusted.
    pub ca: Option<PathBuf>,
    /// If this is `None`, the user and password or the token in the first URL are used.
    pub credential: Option<Credential>,
    /// How to check the servers. This is `None` for a node, which leaves that to the control services.
    pub server_checks: Option<ServerChecks>,
}

impl Options {
    /// `urls` are separated by commas.
    pub fn new(urls: &str, name: impl Into<String>) -> Self {
        let urls = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let urls = urls.map(str::to_owned).collect();
        let server_checks = Some(ServerChecks::default());
        Self { urls, name: name.into(), ca: None, credential: None, server_checks }
    }

    /// The node that the credential is confined to.
    pub fn node(&self) -> Option<NodeId> {
        self.credential.as_ref()?.node()
    }

    pub(super) fn servers(&self) -> Result<Vec<ServerAddr>, LogError> {
        let bad_url = |problem: &dyn Display| {
            LogError::Unusable(format!("the address of NATS must look like nats://HOST:PORT: {problem}"))
        };
        let servers: Result<Vec<ServerAddr>, _> = self.urls.iter().map(|url| url.parse()).collect();
        let servers = servers.map_err(|error| bad_url(&error))?;
        if servers.is_empty() {
            return Err(bad_url(&"none was given"));
        }
        Ok(servers)
    }
}

/// A connection to NATS that reconnects by itself. Clones share it.
#[derive(Debug, Clone)]
pub struct Connection {
    pub(super) api: Api,
    pub(super) server_checks: Option<ServerChecks>,
    pub(super) poller: Arc<Poller>,
    /// The scrubber of the archive's stream.
    pub(super) archive: Arc<Scrubber>,
}

/// Waits until a server accepts the connection. Fails only if waiting cannot help, as with a bad URL or a server that
/// is too old.
pub fn connect(options: Options) -> BoxFuture<'static, Result<Connection, LogError>> {
    // A future that is not boxed is compiled again in each crate that awaits it, and this one is large.
    Box::pin(connect_with_retries(options))
}

async fn connect_with_retries(options: Options) -> Result<Connection, LogError> {
    let servers = options.servers()?;
    // A URL can hold a password, so it is never shown whole.
    let hosts: Vec<String> = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
    let hosts = hosts.join(", ");

    let (lost, disconnects) = watch::channel(0);
    let (lame_duck_sender, lame_duck_notices) = watch::channel(());
    let mut backoff = Backoff::new(WarningThrottle::default());
    let client = loop {
        let lost = lost.clone();
        let lame_duck_sender = lame_duck_sender.clone();
        let on_event = move |event| {
            match event {
                Event::Disconnected => {
                    tracing::warn!("lost the connection to NATS; reconnecting");
                    lost.send_modify(|disconnects| *disconnects += 1);
                }
                Event::LameDuckMode => lame_duck_sender.send_replace(()),
                _ => {}
            }
            std::future::ready(())
        };
        match client_options(&options, &servers[0]).event_callback(on_event).connect(servers.clone()).await {
            Ok(client) => break client,
            Err(error) if is_outage(&error) => backoff.pause(format!("waiting for NATS at {hosts}: {error}")).await,
            Err(error) => {
                let advice = advice(&error, &options);
                return Err(LogError::Unusable(format!("cannot connect to NATS at {hosts}: {error}{advice}")));
            }
        }
    };
    check_server(&client, &hosts)?;

    let login = match &options.credential {
        Some(credential) if credential.public_key().is_some() => Login::OrchCredential,
        None if servers[0].username().is_none() => Login::Anonymous,
        _ => Login::Other,
    };
    let api = Api {
        _lame_duck_watch: reconnect_on_lame_duck(client.clone(), lame_duck_notices),
        client,
        disconnects,
        credential_node: options.node(),
    };
    let server_checks = options.server_checks.clone().filter(|_| api.credential_node.is_none());
    let monitors = server_checks.as_ref().map(|server_checks| server_checks.monitors.clone()).unwrap_or_default();
    let poller = Arc::new(Poller::new(api.clone(), options, monitors, login));
    Ok(Connection { archive: Arc::new(Scrubber::new(api.clone(), StreamKind::Archive)), api, server_checks, poller })
}

/// Tries once to log in as the user of [`MONITOR_ACCOUNT`](accounts::MONITOR_ACCOUNT). Returns `Ok(None)` if NATS
/// refuses.
pub async fn connect_as_monitor(options: &Options) -> Result<Option<Client>, LogError> {
    let login = ConnectOptions::with_user_and_password(accounts::MONITOR_USER.into(), String::new());
    let login = with_transport(login.custom_inbox_prefix(accounts::MONITOR_INBOX), options);
    match login.connect(options.servers()?).await {
        Err(error) if is_outage(&error) => Err(LogError::Unavailable(Outage::Disconnected)),
        result => Ok(result.ok()),
    }
}

fn advice(error: &ConnectError, options: &Options) -> &'static str {
    match (error.kind(), &options.credential) {
        (ConnectErrorKind::AuthorizationViolation, None) => "; give orch a credential that NATS knows",
        (ConnectErrorKind::AuthorizationViolation, Some(_)) => {
            "; the credential was revoked, or NATS has not loaded the accounts.conf that names it"
        }
        _ => "",
    }
}

fn is_outage(error: &ConnectError) -> bool {
    matches!(error.kind(), ConnectErrorKind::Dns | ConnectErrorKind::Io | ConnectErrorKind::TimedOut)
}

/// Spawns a task that reconnects when the server enters lame-duck mode. Such a server is about to shut down and accepts
/// no new clients, so reconnecting leads to another server.
fn reconnect_on_lame_duck(client: Client, mut lame_duck_notices: watch::Receiver<()>) -> Arc<JoinSet<()>> {
    let mut task = JoinSet::new();
    task.spawn(async move {
        while lame_duck_notices.changed().await.is_ok() {
            let server = client.server_info();
            if server.lame_duck_mode && server.cluster.is_some() {
                tracing::info!("NATS server {} is shutting down; moving to another", server.server_name);
                drop(client.force_reconnect().await);
            }
        }
    });
    Arc::new(task)
}

fn client_options(given: &Options, server: &ServerAddr) -> ConnectOptions {
    let mut options = match (&given.credential, server.username(), server.password()) {
        (Some(credential), ..) => credential.options(),
        (None, Some(user), Some(password)) => ConnectOptions::with_user_and_password(user.into(), password.into()),
        (None, Some(token), None) => ConnectOptions::with_token(token.into()),
        (None, None, _) => ConnectOptions::new(),
    };
    if let Some(node) = given.node() {
        options = options.custom_inbox_prefix(accounts::inbox(node));
    }
    with_transport(options, given).subscription_capacity(SUBSCRIPTION_CAPACITY)
}

pub(super) fn with_transport(mut options: ConnectOptions, given: &Options) -> ConnectOptions {
    if let Some(ca) = &given.ca {
        options = options.require_tls(true).add_root_certificates(ca.clone());
    }
    options
        .name(&given.name)
        .ping_interval(PING_INTERVAL)
        .connection_timeout(CONNECT_TIMEOUT)
        .reconnect_delay_callback(|attempt| backoff_delay(attempt.saturating_sub(1) as u32))
}

fn check_server(client: &Client, hosts: &str) -> Result<(), LogError> {
    let server = client.server_info();
    let problem = if let Some(problem) = version_problem(&server.version) {
        problem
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
        Bus::over_nats(self.api.client.clone())
    }

    /// The underlying client, for other uses of NATS such as the archive's object store.
    pub fn client(&self) -> &Client {
        &self.api.client
    }

    pub(crate) fn archive_scrubber(&self) -> Arc<Scrubber> {
        self.archive.clone()
    }
}

/// The backoff after `failures` failures in a row: none at first, and at most a second. The jitter keeps the clients
/// that one outage stopped from all retrying at once.
pub fn backoff_delay(failures: u32) -> Duration {
    Duration::from_millis((failures.min(10).pow(2) * 10).into()).mul_f64(rand::random_range(0.5..1.0))
}

/// Sleeps between retries, and logs a warning if the retries go on for more than a second.
pub struct Backoff {
    failures: u32,
    since: Instant,
    warning_throttle: WarningThrottle,
}

/// The time at which the next warning may be logged. Backoffs can share it, so that thousands of readers do not each
/// log the same outage.
pub type WarningThrottle = Arc<Mutex<Option<Instant>>>;

impl Backoff {
    pub fn new(warning_throttle: WarningThrottle) -> Self {
        Self { failures: 0, since: Instant::now(), warning_throttle }
    }

    pub async fn pause(&mut self, reason: impl Display) {
        if self.warning_is_due() {
            tracing::warn!("{reason}");
        }
        sleep(backoff_delay(self.failures)).await;
        self.failures = self.failures.saturating_add(1);
    }

    fn warning_is_due(&self) -> bool {
        let now = Instant::now();
        let mut next = self.warning_throttle.lock();
        let due = now >= self.since + Duration::from_secs(1) && next.is_none_or(|next| now >= next);
        if due {
            *next = Some(now + Duration::from_secs(30));
        }
        due
    }
}
