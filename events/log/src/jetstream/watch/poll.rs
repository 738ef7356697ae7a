//! Asking NATS servers for their settings, which nothing in JetStream's own API shows.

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
use crate::jetstream::api::{Api, scatter};
use crate::jetstream::connection::{Options, connect_as_monitor};

const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Once one server has answered, the others get this long. It is short because a dead one never answers.
const LATER_ANSWER_TIMEOUT: Duration = Duration::from_millis(300);

/// NATS logs each refused login as an error, so one is not tried again sooner on the same connection.
const LOGIN_RETRY: Duration = Duration::from_mins(1);

/// A server's monitoring endpoint.
#[async_trait]
pub trait Monitor: Debug + Send + Sync {
    /// The body of its `/varz`, or else what went wrong, with its address. It returns within a few seconds.
    async fn varz(&self) -> Result<String, String>;
}

#[derive(Debug, Clone, Default)]
pub struct Survey {
    pub servers: Vec<Server>,
    /// Why a monitoring endpoint gave no answer.
    pub problems: Vec<String>,
}

#[derive(Debug)]
pub struct Surveyor {
    api: Api,
    options: Options,
    monitors: Vec<Arc<dyn Monitor>>,
    pub login: Login,
    system_login: Mutex<Option<SystemLogin>>,
}

/// The last try to get into the system account of a NATS that asks for no credential.
#[derive(Debug)]
struct SystemLogin {
    beside_connection: u64,
    at: Instant,
    client: Option<Client>,
}

impl Surveyor {
    pub fn new(api: Api, options: Options, monitors: Vec<Arc<dyn Monitor>>, login: Login) -> Self {
        Self { api, options, monitors, login, system_login: Mutex::new(None) }
    }

    pub fn monitors(&self) -> usize {
        self.monitors.len()
    }

    /// Waits for more answers only until `is_complete`.
    pub async fn survey(&self, is_complete: impl Fn(&[Server]) -> bool) -> Survey {
        let mut survey = Survey::default();
        for answer in join_all(self.monitors.iter().map(|monitor| monitor.varz())).await {
            let unreadable = |_| "an address in --nats-monitor is not that of NATS's monitoring".to_owned();
            match answer.and_then(|body| serde_json::from_str(&body).map_err(unreadable)) {
                Ok(server) => survey.servers.push(server),
                Err(problem) => survey.problems.push(problem),
            }
        }
        // A lone server is known by its id, since a monitor's address can lead to another of the same name.
        if !self.api.clustered() {
            let id = self.api.client.server_info().server_id;
            if survey.servers.extract_if(.., |server| server.id != id).count() > 0 {
                survey.problems.push("an address in --nats-monitor is that of another NATS server".to_owned());
            }
        }
        if !is_complete(&survey.servers)
            && !ask_all(&self.api.client, IMPORTED_VARZ, &mut survey.servers, &is_complete).await
            && let Some(client) = self.system_client().await
        {
            ask_all(&client, VARZ, &mut survey.servers, &is_complete).await;
        }
        survey.servers.retain(Server::has_jetstream);
        survey
    }

    async fn system_client(&self) -> Option<Client> {
        if self.login != Login::Anonymous {
            return None;
        }
        let (mut last, connection) = (self.system_login.lock().await, self.api.connection());
        let stands = |last: &&SystemLogin| {
            let is_connected = |client: &Client| client.connection_state() == async_nats::connection::State::Connected;
            last.beside_connection == connection
                && last.client.as_ref().map_or(last.at.elapsed() < LOGIN_RETRY, is_connected)
        };
        if let Some(last) = last.as_ref().filter(stands) {
            return last.client.clone();
        }
        // Only a refusal is remembered. After any other failure, the next survey tries again.
        let client = connect_as_monitor(&self.options).await.ok()?;
        last.insert(SystemLogin { beside_connection: connection, at: Instant::now(), client }).client.clone()
    }
}

/// Adds to `servers`, and says whether any answered.
async fn ask_all(
    client: &Client,
    subject: &str,
    servers: &mut Vec<Server>,
    is_complete: impl Fn(&[Server]) -> bool,
) -> bool {
    #[derive(Deserialize)]
    struct Answer {
        data: Server,
    }

    let (mut deadline, mut has_answered) = (Instant::now() + FIRST_ANSWER_TIMEOUT, false);
    let Ok(Some(mut answers)) = timeout_at(deadline, scatter(client, subject.to_owned())).await else { return false };
    while !is_complete(servers)
        && let Ok(Some(answer)) = timeout_at(deadline, answers.next()).await
        && let Ok(Answer { data }) = serde_json::from_slice(&answer.payload)
    {
        servers.retain(|known| known.id != data.id);
        servers.push(data);
        (deadline, has_answered) = (Instant::now() + LATER_ANSWER_TIMEOUT, true);
    }
    has_answered
}
