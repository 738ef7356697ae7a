//! A non-blocking websocket to the API, so that one thread can both read and write.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use anyhow::{Context, Result, bail};
use orch_http::tls::Trust;
use orch_http::tls::rustls::{ClientConnection, StreamOwned};
use tungstenite::client::IntoClientRequest;
use tungstenite::{HandshakeError, WebSocket};
use ureq::http::HeaderMap;

use super::{ApiError, CONNECT_TIMEOUT, TIMEOUT};

pub type Socket = WebSocket<Transport>;

pub enum Transport {
    Plain(TcpStream),
    Encrypted(Box<StreamOwned<ClientConnection, TcpStream>>),
}

/// `url` has the scheme `http` or `https`. The connection never goes through a proxy.
pub fn connect(url: &str, headers: HeaderMap, trust: &Trust) -> Result<Socket> {
    let mut request = url.replacen("http", "ws", 1).into_client_request()?;
    request.headers_mut().extend(headers);
    let uri = request.uri();
    let is_tls = url.starts_with("https");
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let addresses = (host, uri.port_u16().unwrap_or(if is_tls { 443 } else { 80 })).to_socket_addrs()?;
    let tcp = addresses.into_iter().find_map(|address| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).ok());
    let mut tcp = tcp.with_context(|| format!("no answer from {host}; this command cannot go through a proxy"))?;
    tcp.set_read_timeout(Some(TIMEOUT))?;
    tcp.set_write_timeout(Some(TIMEOUT))?;
    tcp.set_nodelay(true)?;
    let transport = if is_tls {
        let mut session = ClientConnection::new(trust.client_config()?.into(), host.to_owned().try_into()?)?;
        session.complete_io(&mut tcp)?;
        Transport::Encrypted(Box::new(StreamOwned::new(session, tcp)))
    } else {
        Transport::Plain(tcp)
    };
    match tungstenite::client(request, transport) {
        Ok((socket, _)) => {
            socket.get_ref().tcp().set_nonblocking(true)?;
            Ok(socket)
        }
        Err(HandshakeError::Failure(tungstenite::Error::Http(response))) => {
            Err(ApiError::new(response.status(), response.body().as_deref().unwrap_or_default()).into())
        }
        Err(HandshakeError::Failure(error)) => Err(error.into()),
        Err(HandshakeError::Interrupted(_)) => bail!("the server did not answer in time"),
    }
}

impl Transport {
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

impl Read for Transport {
    /// rustls's own `read` first flushes pending writes. That would deadlock with a server that reads no more input
    /// until its output has been read.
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

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}
