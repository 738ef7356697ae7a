//! Finds out whether NATS lets a client with no credential into orch's account.

use std::time::Duration;

use async_nats::{Client, ConnectOptions, ServerAddr};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{BoxFuture, join, join_all};
use tokio::time::{sleep, timeout};

use super::connection::{Connection, Options, with_transport};
use crate::LogError;

/// How long a message may take between two clients. In a cluster, a subscription takes a moment to spread.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(2);
const SEND_PAUSE: Duration = Duration::from_millis(50);

impl Connection {
    /// Tries to connect without a credential to each server in `options`, which must be the options of this connection.
    pub fn is_open_to_anyone<'a>(&'a self, options: &'a Options) -> BoxFuture<'a, Result<bool, LogError>> {
        Box::pin(async move {
            let servers = options.servers()?;
            if options.credential.is_none() && servers[0].username().is_none() {
                return Ok(true);
            }
            // A server that asks for no credential ignores the one that it is given, so the only way to tell is to try
            // without one.
            Ok(join_all(servers.iter().map(|server| self.admits_anonymous_client(server, options)))
                .await
                .contains(&true))
        })
    }

    async fn admits_anonymous_client(&self, server: &ServerAddr, options: &Options) -> bool {
        let mut url = server.clone().into_inner();
        let _ = (url.set_username(""), url.set_password(None));
        let Ok(server) = ServerAddr::from_url(url) else { return false };
        let Ok(anonymous) = with_transport(ConnectOptions::new(), options).connect(vec![server]).await else {
            return false;
        };
        let (reads, writes) = join(reaches(self.client(), &anonymous), reaches(&anonymous, self.client())).await;
        reads || writes
    }
}

/// Whether a message from `sender` reaches `receiver`, as it does only within one account.
async fn reaches(sender: &Client, receiver: &Client) -> bool {
    let subject = receiver.new_inbox();
    let Ok(mut inbox) = receiver.subscribe(subject.clone()).await else { return false };
    let sending = async {
        while sender.publish(subject.clone(), Bytes::new()).await.is_ok() {
            sleep(SEND_PAUSE).await;
        }
    };
    tokio::select! {
        received = timeout(DELIVERY_TIMEOUT, inbox.next()) => matches!(received, Ok(Some(_))),
        () = sending => false,
    }
}
