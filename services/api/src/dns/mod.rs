//! DNS for the names under `consul`, over UDP and TCP. `docs/jobs/services.md` describes it for users.
//!
//! Queries are answered from this service's view without waiting for the log, so names keep resolving while NATS is
//! down. This file does the I/O, `wire` parses and encodes messages, and `zone` resolves a name.

mod udp;
mod wire;
mod zone;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use orch_model::secret::{Secret, secure_random_bytes};
use orch_model::{Entropy, Timestamp};
use simple_dns::RCODE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::wire::{ParseFailure, Request};
use self::zone::{NamedRecord, QueryType, Records};
use crate::Api;
use crate::access::{Caller, Identity, Need};

/// The most datagrams and TCP connections that are handled at once. Others wait in the kernel's queues.
const MAX_DATAGRAMS: usize = 1_024;
const MAX_CONNECTIONS: usize = 256;
/// The most queries that wait for an upstream server. It is below both limits above, so that a dead upstream cannot
/// delay the queries for names under `consul`.
const MAX_FORWARDED: usize = 192;
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a TCP connection may take for one query.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest chain of CNAMEs that is followed.
const MAX_ALIASES: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// The servers that other names are forwarded to, in order. With none, those queries are refused.
    pub upstreams: Vec<SocketAddr>,
    /// The ACL token whose rights apply to all queries. Without one, the anonymous policy applies.
    pub token: Option<Secret>,
}

pub struct Dns {
    udp: udp::Socket,
    tcp: TcpListener,
    settings: Settings,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Transport {
    Udp,
    Tcp,
}

struct Resolver<'a> {
    api: &'a Api,
    caller: Caller,
    upstreams: &'a [SocketAddr],
    forwarding: Semaphore,
}

impl Dns {
    pub async fn bind(address: SocketAddr, settings: Settings) -> io::Result<Self> {
        let tcp = TcpListener::bind(address).await?;
        Ok(Self { udp: udp::Socket::bind(tcp.local_addr()?).await?, tcp, settings })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }

    /// Serves queries forever.
    pub(crate) async fn serve(self, api: &Api) {
        let Self { udp, tcp, settings: Settings { upstreams, token } } = self;
        let need = Need::Any(&[Need::READ_OBJECT, Need::READ_NODE]);
        let caller = Caller::new(Identity::of_token(token), need, None, api.config.access.acl);
        let resolver = Resolver { api, caller, upstreams: &upstreams, forwarding: Semaphore::new(MAX_FORWARDED) };
        tokio::join!(resolver.serve_udp(&udp), resolver.serve_tcp(tcp));
    }
}

impl Resolver<'_> {
    fn serve_udp<'a>(&'a self, socket: &'a udp::Socket) -> BoxFuture<'a, ()> {
        let datagrams = stream::repeat(socket).then(udp::Socket::receive);
        Box::pin(datagrams.for_each_concurrent(MAX_DATAGRAMS, move |received| async move {
            let Ok((query, sender)) = received else { return };
            if let Some(reply) = self.reply(&query, Transport::Udp).await {
                drop(socket.reply(&reply, &sender).await);
            }
        }))
    }

    fn serve_tcp(&self, listener: TcpListener) -> BoxFuture<'_, ()> {
        let accept = |mut tcp: TcpListener| async { Some((axum::serve::Listener::accept(&mut tcp).await.0, tcp)) };
        Box::pin(stream::unfold(listener, accept).for_each_concurrent(
            MAX_CONNECTIONS,
            move |mut connection| async move {
                while let Ok(Ok(())) = timeout(IDLE_TIMEOUT, self.answer_one_query(&mut connection)).await {}
            },
        ))
    }

    async fn answer_one_query(&self, connection: &mut TcpStream) -> io::Result<()> {
        let query = read_framed(connection).await?;
        write_framed(connection, &self.reply(&query, Transport::Tcp).await.ok_or(io::ErrorKind::InvalidData)?).await
    }

    async fn reply(&self, query: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let request = match Request::read(query, transport) {
            Ok(request) => request,
            Err(ParseFailure::Ignored) => return None,
            Err(ParseFailure::Refused(reply)) => return Some(reply),
        };
        let records = match zone::Name::parse(&request.labels) {
            Some(name) => self.follow_alias(self.look_up(&name, request.kind).await, request.kind, transport).await,
            None if self.upstreams.is_empty() => Records::none(RCODE::Refused),
            None => match self.forward(query, transport).await {
                Some(reply) => return Some(reply),
                None => Records::none(RCODE::ServerFailure),
            },
        };
        request.reply(records, !self.upstreams.is_empty())
    }

    /// Adds the records that a CNAME leads to, because a stub resolver such as `getaddrinfo` does not send a second
    /// query.
    async fn follow_alias(&self, mut records: Records, kind: QueryType, transport: Transport) -> Records {
        let mut alias = zone::alias(&records.answers).filter(|_| matches!(kind, QueryType::A | QueryType::Aaaa));
        for _ in 0..MAX_ALIASES {
            let Some(target) = alias.take() else { break };
            if let Some(name) = zone::Name::parse(&wire::labels(&target)) {
                let answers = self.look_up(&name, kind).await.answers;
                alias = zone::alias(&answers);
                records.followed.extend(answers.into_iter().map(|data| (target.clone(), data)));
            } else if !self.upstreams.is_empty() {
                let Some(followed) = self.query_upstream(target, kind, transport).await else {
                    return Records::none(RCODE::ServerFailure);
                };
                records.followed.extend(followed);
            }
        }
        records
    }

    async fn query_upstream(
        &self,
        name: simple_dns::Name<'_>,
        kind: QueryType,
        transport: Transport,
    ) -> Option<Vec<NamedRecord>> {
        wire::addresses_in(&self.forward(&wire::query(name, kind)?, transport).await?)
    }

    async fn look_up(&self, name: &zone::Name<'_>, kind: QueryType) -> Records {
        // A view that has never caught up with the log knows neither the services nor whether ACLs are enabled.
        if !self.api.has_caught_up.load(Ordering::Relaxed) && self.api.catch_up().await.is_err() {
            return Records::none(RCODE::ServerFailure);
        }
        let targets = {
            let view = self.api.replica.read();
            if self.caller.reauthorize(view.cluster.access(), Timestamp::now()).is_err() {
                return Records::none(RCODE::Refused);
            }
            name.find(&view.cluster, &self.caller)
        };
        zone::records(targets, kind, &mut Entropy::from_os())
    }

    /// Forwards a query to the upstreams. It gets a random id and a new source port, so its sender cannot forge the
    /// reply.
    async fn forward(&self, query: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let _permit = self.forwarding.try_acquire().ok()?;
        let own_id = secure_random_bytes::<2>();
        let (client_id, rest) = query.split_first_chunk::<2>()?;
        let query = [&own_id, rest].concat();
        for &upstream in self.upstreams {
            match timeout(UPSTREAM_TIMEOUT, exchange(upstream, &query, transport)).await {
                Ok(Ok(reply)) if reply.starts_with(&own_id) => return Some([client_id, &reply[2..]].concat()),
                _ => tracing::debug!(%upstream, "a DNS upstream has not answered"),
            }
        }
        None
    }
}

async fn exchange(upstream: SocketAddr, query: &[u8], transport: Transport) -> io::Result<Vec<u8>> {
    if transport == Transport::Tcp {
        let mut connection = TcpStream::connect(upstream).await?;
        write_framed(&mut connection, query).await?;
        return read_framed(&mut connection).await;
    }
    let any = if upstream.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0)).await?;
    socket.connect(upstream).await?;
    socket.send(query).await?;
    let mut reply = Vec::with_capacity(u16::MAX.into());
    socket.recv_buf(&mut reply).await?;
    Ok(reply)
}

async fn read_framed(connection: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; connection.read_u16().await?.into()];
    connection.read_exact(&mut message).await?;
    Ok(message)
}

async fn write_framed(connection: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    connection.write_all(&[&length.to_be_bytes(), message].concat()).await
}
