//! Reaching NATS. It waits for as long as that takes, and says so.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use orch_model::NodeId;
use orch_rpc::Bus;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::api::Api;
use super::scrub::{Content, Scrubber};
use super::settings::MAX_MESSAGE_BYTES;
use super::watch::{Login, Oversight, Surveyor, version_problem};
use super::{Credential, accounts};
use crate::{LogError, Outage};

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
    /// `None` for a node, which leaves it to the control services to check the servers.
    pub oversight: Option<Oversight>,
}

impl Options {
    /// `urls` are separated by commas.
    pub fn new(urls: &str, name: impl Into<String>) -> Self {
        let urls = urls.split(',').map(str::trim).filter(|url| !url.is_empty());
        let (urls, oversight) = (urls.map(str::to_owned).collect(), Some(Oversight::default()));
        Self { urls, name: name.into(), ca: None, credential: None, oversight }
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
        Some(servers.map_err(|error| bad_url(&error))?)
            .filter(|servers| !servers.is_empty())
            .ok_or_else(|| bad_url(&"none was given"))
    }
}

/// A connection to NATS that mends itself. Clones share it.
#[derive(Debug, Clone)]
pub struct Connection {
    pub(super) api: Api,
    pub(super) oversight: Option<Oversight>,
    pub(super) surveyor: Arc<Surveyor>,
    pub(super) archive: Arc<Scrubber>,
}

/// Waits until a server answers. Fails only on what waiting cannot mend, such as a bad URL or too old a server.
pub async fn connect(options: Options) -> Result<Connection, LogError> {
    let servers = options.servers()?;
    // A URL can hold a password, so it is never shown whole.
    let hosts: Vec<String> = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
    let hosts = hosts.join(", ");

    let (lost, losses) = watch::channel(0);
    let (warn, warnings) = watch::channel(());
    let mut wait = Wait::new(Notices::default());
    let client = loop {
        let (lost, warn) = (lost.clone(), warn.clone());
        let on_event = move |event| {
            match event {
                Event::Disconnected => {
                    tracing::warn!("lost the connection to NATS; reconnecting");
                    lost.send_modify(|losses| *losses += 1);
                }
                Event::LameDuckMode => warn.send_replace(()),
                _ => {}
            }
            std::future::ready(())
        };
        match client_options(&options, &servers[0]).event_callback(on_event).connect(servers.as_slice()).await {
            Ok(client) => break client,
            Err(error) if is_outage(&error) => wait.pause(format!("waiting for NATS at {hosts}: {error}")).await,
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
    let api =
        Api { _lame_duck_watch: leave_lame_ducks(client.clone(), warnings), client, losses, node: options.node() };
    let oversight = options.oversight.clone().filter(|_| api.node.is_none());
    let monitors = oversight.as_ref().map(|oversight| oversight.monitors.clone()).unwrap_or_default();
    let surveyor = Arc::new(Surveyor::new(api.clone(), options, monitors, login));
    Ok(Connection { archive: Arc::new(Scrubber::new(api.clone(), Content::Archive)), api, oversight, surveyor })
}

/// One try to log in as the user of [`MONITOR_ACCOUNT`](accounts::MONITOR_ACCOUNT). It gives `Ok(None)` if NATS refuses.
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

/// A server that is about to shut down warns its clients, and takes no new ones. So reconnecting leads to another.
fn leave_lame_ducks(client: Client, mut warnings: watch::Receiver<()>) -> Arc<JoinSet<()>> {
    let mut task = JoinSet::new();
    task.spawn(async move {
        while warnings.changed().await.is_ok() {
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
        .reconnect_delay_callback(|attempt| pause(attempt.saturating_sub(1) as u32))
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

    /// For what else lives in NATS, such as the archive's object store.
    pub fn client(&self) -> &Client {
        &self.api.client
    }

    pub(crate) fn archive_scrubber(&self) -> Arc<Scrubber> {
        self.archive.clone()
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
