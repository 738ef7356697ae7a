//! A websocket to the API that never blocks, so that one thread can keep both of its directions going.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use anyhow::{Context, Result, bail};
use orch_http::tls::Trust;
use orch_http::tls::rustls::{ClientConnection, StreamOwned};
use tungstenite::client::IntoClientRequest;
use tungstenite::{HandshakeError, WebSocket};
use ureq::http::HeaderMap;

use crate::client::{CONNECT_TIMEOUT, Refusal, TIMEOUT};

pub type Socket = WebSocket<Link>;

pub enum Link {
    Plain(TcpStream),
    Encrypted(Box<StreamOwned<ClientConnection, TcpStream>>),
}

/// `url` starts with `http`. No proxy is used.
pub fn connect(url: &str, headers: HeaderMap, trust: &Trust) -> Result<Socket> {
    let mut request = url.replacen("http", "ws", 1).into_client_request()?;
    request.headers_mut().extend(headers);
    let (uri, is_tls) = (request.uri(), url.starts_with("https"));
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let addresses = (host, uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 })).to_socket_addrs()?;
    let tcp = addresses.into_iter().find_map(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).ok());
    let mut tcp = tcp.with_context(|| format!("no answer from {host}; this command cannot go through a proxy"))?;
    tcp.set_read_timeout(Some(TIMEOUT)).and(tcp.set_write_timeout(Some(TIMEOUT))).and(tcp.set_nodelay(true))?;
    let link = if is_tls {
        let mut session = ClientConnection::new(trust.client_config()?.into(), host.to_owned().try_into()?)?;
        session.complete_io(&mut tcp)?;
        Link::Encrypted(Box::new(StreamOwned::new(session, tcp)))
    } else {
        Link::Plain(tcp)
    };
    match tungstenite::client(request, link) {
        Ok((socket, _)) => Ok(socket.get_ref().tcp().set_nonblocking(true).map(|()| socket)?),
        Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => {
            Err(Refusal::new(response.status(), response.body().as_deref().unwrap_or_default()).into())
        }
        Err(HandshakeError::Failure(error)) => Err(error.into()),
        Err(HandshakeError::Interrupted(_)) => bail!("the server did not answer in time"),
    }
}

impl Link {
    pub fn tcp(&self) -> &TcpStream {
        match self {
            Self::Plain(tcp) => tcp,
            Self::Encrypted(stream) => &stream.sock,
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(tcp) => tcp,
            Self::Encrypted(stream) => stream,
        }
    }
}

impl Read for Link {
    /// rustls's own stream reads nothing while it has something to write, and the server may wait for the opposite.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let StreamOwned { conn, sock } = match self {
            Self::Plain(tcp) => return tcp.read(buffer),
            Self::Encrypted(stream) => &mut **stream,
        };
        while conn.wants_read() && conn.read_tls(sock)? > 0 {
            conn.process_new_packets().map_err(io::Error::other)?;
        }
        conn.reader().read(buffer)
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}
