//! Polls NATS servers for their settings, which JetStream's own API does not show.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_nats::Client;
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::join_all;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::servers::{Login, Server};
use crate::jetstream::accounts::{IMPORTED_VARZ, VARZ};
use crate::jetstream::api::{Api, request_many};
use crate::jetstream::connection::{Options, connect_as_monitor};

const FIRST_REPLY_TIMEOUT: Duration = Duration::from_secs(2);

/// Once one server has replied, the others get this long. It is short because a dead server never replies.
const LATER_REPLY_TIMEOUT: Duration = Duration::from_millis(300);

/// NATS logs each refused login as an error, so a login is retried no sooner than this on the same connection.
const LOGIN_RETRY: Duration = Duration::from_mins(1);

/// A server's monitoring endpoint.
#[async_trait]
pub trait Monitor: Debug + Send + Sync {
    /// Returns the body of `/varz`, or an error message that includes the address. It returns within a few seconds.
    async fn varz(&self) -> Result<String, String>;
}

/// The result of one poll.
#[derive(Debug, Clone, Default)]
pub struct ServerPoll {
    pub servers: Vec<Server>,
    /// The errors from monitoring endpoints.
    pub problems: Vec<String>,
}

#[derive(Debug)]
pub struct Poller {
    api: Api,
    options: Options,
    monitors: Vec<Arc<dyn Monitor>>,
    pub login: Login,
    system_login: Mutex<Option<SystemLogin>>,
}

/// The last attempt to log in to the system account of a NATS that asks for no credential.
#[derive(Debug)]
struct SystemLogin {
    /// The serial number of the main connection at the time.
    connection_number: u64,
    at: Instant,
    client: Option<Client>,
}

impl Poller {
    pub fn new(api: Api, options: Options, monitors: Vec<Arc<dyn Monitor>>, login: Login) -> Self {
        Self { api, options, monitors, login, system_login: Mutex::new(None) }
    }

    pub fn monitor_count(&self) -> usize {
        self.monitors.len()
    }

    /// Polls the servers, and stops waiting for more replies once `is_complete` holds.
    pub async fn poll(&self, is_complete: impl Fn(&[Server]) -> bool) -> ServerPoll {
        let mut poll = ServerPoll::default();
        for reply in join_all(self.monitors.iter().map(|monitor| monitor.varz())).await {
            let unreadable = |_| "an address in --nats-monitor is not that of NATS's monitoring".to_owned();
            match reply.and_then(|body| serde_json::from_str(&body).map_err(unreadable)) {
                Ok(server) => poll.servers.push(server),
                Err(problem) => poll.problems.push(problem),
            }
        }
        // Without a cluster, only the connected server counts. It is recognised by its id, because a monitoring address
        // can lead to another server of the same name.
        if !self.api.clustered() {
            let id = self.api.client.server_info().server_id;
            if poll.servers.extract_if(.., |server| server.id != id).count() > 0 {
                poll.problems.push("an address in --nats-monitor is that of another NATS server".to_owned());
            }
        }
        if !is_complete(&poll.servers)
            && !request_settings(&self.api.client, IMPORTED_VARZ, &mut poll.servers, &is_complete).await
            && let Some(client) = self.system_client().await
        {
            request_settings(&client, VARZ, &mut poll.servers, &is_complete).await;
        }
        poll.servers.retain(Server::has_jetstream);
        poll
    }

    async fn system_client(&self) -> Option<Client> {
        if self.login != Login::Anonymous {
            return None;
        }
        let mut last = self.system_login.lock().await;
        let connection = self.api.connection_number();
        let is_current = |last: &&SystemLogin| {
            let is_connected = |client: &Client| client.connection_state() == async_nats::connection::State::Connected;
            last.connection_number == connection
                && last.client.as_ref().map_or(last.at.elapsed() < LOGIN_RETRY, is_connected)
        };
        if let Some(last) = last.as_ref().filter(is_current) {
            return last.client.clone();
        }
        // Only a refusal is remembered. After any other failure, the next poll tries again.
        let client = connect_as_monitor(&self.options).await.ok()?;
        last.insert(SystemLogin { connection_number: connection, at: Instant::now(), client }).client.clone()
    }
}

/// Requests the settings on `subject`, adds the replies to `servers`, and returns whether any server replied.
async fn request_settings(
    client: &Client,
    subject: &str,
    servers: &mut Vec<Server>,
    is_complete: impl Fn(&[Server]) -> bool,
) -> bool {
    #[derive(Deserialize)]
    struct VarzReply {
        data: Server,
    }

    let mut deadline = Instant::now() + FIRST_REPLY_TIMEOUT;
    let mut has_replied = false;
    let Ok(Some(mut replies)) = timeout_at(deadline, request_many(client, subject.to_owned())).await else {
        return false;
    };
    while !is_complete(servers)
        && let Ok(Some(reply)) = timeout_at(deadline, replies.next()).await
        && let Ok(VarzReply { data }) = serde_json::from_slice(&reply.payload)
    {
        servers.retain(|known| known.id != data.id);
        servers.push(data);
        deadline = Instant::now() + LATER_REPLY_TIMEOUT;
        has_replied = true;
    }
    has_replied
}
