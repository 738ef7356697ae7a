//! The network's part of a check: one TCP connection, or one HTTP request or gRPC call on it.
//!
//! It connects to the address that it is given and to no other: there is no proxy, and a redirect is followed only to
//! another path there. Only the status is taken from an answer, so no body can reach the log.

mod grpc;

use std::fmt::Write as _;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use orch_model::job::{HttpProbe, Tls};
use orch_model::service::CheckStatus;
use orch_node_core::{Dial, Finding, Request};
use rustix::io::Errno;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, ClientConfig, DigitallySignedStruct, SignatureScheme};

const MAX_REDIRECTS: usize = 5;
const MAX_HEAD_BYTES: usize = 32 * 1024;
const MAX_HEADERS: usize = 128;
/// How much of an answer is read and dropped, so that hanging up does not break a small one off.
const MAX_DRAINED_BYTES: u64 = 64 * 1024;
const DRAIN_TIME: Duration = Duration::from_millis(50);

/// `None` when the node itself lacked the means, which says nothing about the task.
pub async fn dial(dial: &Dial, timeout: Duration) -> Option<Finding> {
    let attempt = async {
        match dial.request.as_deref() {
            Some(Request::Http(request)) => fetch(dial, request).await,
            Some(Request::Grpc { service, tls }) => grpc::check(dial, service, tls.as_ref()).await,
            None => connect(dial).await.map(|_| Finding::new(CheckStatus::Passing, "connected")),
        }
    };
    let is_own = |error| matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS));
    match &tokio::time::timeout(timeout, attempt).await {
        Ok(Ok(finding)) => Some(finding.clone()),
        Ok(Err(error)) if is_own(error) => None,
        Ok(Err(error)) => Some(Finding::critical(&format!("{}: {error}", authority(dial)))),
        Err(_) => Some(Finding::critical(&format!("{} did not answer within {timeout:?}", authority(dial)))),
    }
}

async fn connect(dial: &Dial) -> io::Result<TcpStream> {
    TcpStream::connect((dial.host.as_str(), dial.port)).await
}

fn authority(Dial { host, port, .. }: &Dial) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

async fn fetch(dial: &Dial, request: &HttpProbe) -> io::Result<Finding> {
    let mut request = request.clone();
    for _ in 0..=MAX_REDIRECTS {
        let (message, stream) = (message(dial, &request)?, connect(dial).await?);
        let (code, location) = match &request.tls {
            Some(tls) => exchange(secure(stream, dial, tls, None).await?, &message).await?,
            None => exchange(stream, &message).await?,
        };
        let origin = format!("{}://{}", if request.tls.is_some() { "https" } else { "http" }, authority(dial));
        let path = location.as_deref().map(|location| location.strip_prefix(&origin).unwrap_or(location));
        let status = match (code, path.filter(|path| path.starts_with('/') && !path.starts_with("//"))) {
            (301..=303 | 307 | 308, Some(path)) => {
                request.path = path.into();
                if code <= 303 && request.method != "HEAD" {
                    (request.method, request.body) = ("GET".into(), String::new());
                }
                continue;
            }
            (200..400, _) => CheckStatus::Passing,
            (429, _) => CheckStatus::Warning,
            _ => CheckStatus::Critical,
        };
        return Ok(Finding::new(status, &format!("HTTP {code}")));
    }
    Err(io::Error::other(format!("more than {MAX_REDIRECTS} redirects")))
}

/// What was filled in after the job was checked could still break out of its line.
fn message(dial: &Dial, request: &HttpProbe) -> io::Result<String> {
    let HttpProbe { method, path, headers, body, .. } = request;
    let breaks_out = headers.values().flatten().any(|value| value.contains(char::is_control));
    if breaks_out || method.is_empty() || !method.chars().all(|c| c.is_ascii_graphic()) {
        return Err(io::Error::other("the method or a header holds a character that HTTP does not allow"));
    }
    let mut message = format!("{method} {}", if path.starts_with('/') { "" } else { "/" });
    for byte in path.bytes() {
        let _ = if byte.is_ascii_graphic() { message.write_char(byte.into()) } else { write!(message, "%{byte:02X}") };
    }
    message.push_str(" HTTP/1.1\r\n");

    let (host, length) = (authority(dial), body.len().to_string());
    let given = headers.iter().flat_map(|(name, values)| values.iter().map(|value| (name.as_str(), value.as_str())));
    let own = [("Host", &*host), ("User-Agent", "orch"), ("Accept", "*/*"), ("Connection", "close")];
    let own = own.into_iter().chain((!body.is_empty() || method == "POST").then_some(("Content-Length", &*length)));
    let own = own.filter(|(name, _)| !headers.keys().any(|given| given.eq_ignore_ascii_case(name)));
    for (name, value) in own.chain(given) {
        let _ = write!(message, "{name}: {value}\r\n");
    }
    Ok(message + "\r\n" + body)
}

/// Returns the status, and where it redirects to.
async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin, message: &str) -> io::Result<(u16, Option<String>)> {
    stream.write_all(message.as_bytes()).await?;
    stream.flush().await?;
    let mut received = Vec::with_capacity(1024);
    while received.len() < MAX_HEAD_BYTES {
        if stream.read_buf(&mut received).await? == 0 {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection closed before an answer came"));
        }
        if let Some(head) = parse_head(&received)? {
            let (mut rest, mut sink) = (stream.take(MAX_DRAINED_BYTES), tokio::io::sink());
            let _ = tokio::time::timeout(DRAIN_TIME, tokio::io::copy(&mut rest, &mut sink)).await;
            return Ok(head);
        }
    }
    Err(io::Error::other("the answer's head is too long"))
}

/// `None` until the head is whole. Those of interim answers are passed over.
fn parse_head(mut received: &[u8]) -> io::Result<Option<(u16, Option<String>)>> {
    loop {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Response::new(&mut headers);
        let parsed =
            head.parse(received).map_err(|error| io::Error::other(format!("the answer is no HTTP: {error}")))?;
        let (httparse::Status::Complete(length), Some(code)) = (parsed, head.code) else { return Ok(None) };
        if code >= 200 {
            let location = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("location"));
            return Ok(Some((code, location.map(|header| String::from_utf8_lossy(header.value).into_owned()))));
        }
        received = &received[length..];
    }
}

/// `protocol` is the one to agree on in the handshake.
async fn secure(
    stream: TcpStream,
    dial: &Dial,
    tls: &Tls,
    protocol: Option<&[u8]>,
) -> io::Result<tokio_rustls::client::TlsStream<TcpStream>> {
    let name = tls.server_name.as_ref().unwrap_or(&dial.host).to_string();
    let name = ServerName::try_from(name).map_err(io::Error::other)?;
    let mut config = tls_config(tls.skip_verify)?;
    config.alpn_protocols.extend(protocol.map(Vec::from));
    TlsConnector::from(Arc::new(config)).connect(name, stream).await
}

/// It trusts the host's roots, or anybody.
pub fn tls_config(skip_verify: bool) -> io::Result<ClientConfig> {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what the NATS client uses too")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let builder = if skip_verify {
        let schemes = builder.crypto_provider().signature_verification_algorithms.supported_schemes();
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate { schemes }))
    } else {
        builder.with_root_certificates(super::roots::current())
    };
    Ok(builder.with_no_client_auth())
}

/// For `tls_skip_verify`.
#[derive(Debug)]
struct AnyCertificate {
    schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// Checks a server that gives these answers, and returns the finding with the requests that it got.
    async fn check(request: HttpProbe, answers: &[&str]) -> (Finding, Vec<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, request) = (listener.local_addr().unwrap().port(), Some(Box::new(Request::Http(request))));
        let (target, mut requests) = (Dial { host: "127.0.0.1".into(), port, request }, Vec::new());
        let serve = async {
            for answer in answers {
                let (mut stream, mut received) = (listener.accept().await.unwrap().0, Vec::with_capacity(4096));
                stream.read_buf(&mut received).await.unwrap();
                requests.push(String::from_utf8(received).unwrap());
                stream.write_all(answer.as_bytes()).await.unwrap();
            }
        };
        let (finding, ()) = tokio::join!(dial(&target, Duration::from_secs(60)), serve);
        (finding.unwrap(), requests)
    }

    fn get(path: &str) -> HttpProbe {
        HttpProbe { method: "GET".into(), path: path.into(), ..HttpProbe::default() }
    }

    #[tokio::test]
    async fn the_status_decides_and_only_redirects_to_the_same_server_are_followed() {
        use CheckStatus::*;
        let moved = "HTTP/1.1 302 Found\r\nLocation: /new\r\n\r\n";
        for (answers, expected) in [
            (&["HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 OK\r\n\r\n"][..], Passing),
            (&["HTTP/1.0 429 Slow\r\n\r\n"], Warning),
            (&[moved, "HTTP/1.1 500 No\r\n\r\n"], Critical),
            (&["HTTP/1.1 302 Found\r\nLocation: //elsewhere.invalid/\r\n\r\n"], Passing),
            (&[moved; MAX_REDIRECTS + 1], Critical),
            (&["SSH-2.0\r\n"], Critical),
            (&[""], Critical),
        ] {
            assert_eq!(check(get("/"), answers).await.0.status(), expected, "{answers:?}");
        }
    }

    #[tokio::test]
    async fn users_text_stays_in_its_place() {
        let headers = [("host".into(), vec!["web.invalid".to_owned()])].into();
        let request = HttpProbe { method: "POST".into(), body: "hi".into(), headers, ..get("a b\r\n") };
        let sent = check(request.clone(), &["HTTP/1.1 200 OK\r\n\r\n"]).await.1.remove(0);
        assert!(sent.starts_with("POST /a%20b%0D%0A HTTP/1.1\r\nUser-Agent"), "{sent}");
        assert!(sent.ends_with("Content-Length: 2\r\nhost: web.invalid\r\n\r\nhi"), "{sent}");

        let headers = [("A".into(), vec!["b\r\nC: d".to_owned()])].into();
        assert_eq!(check(HttpProbe { headers, ..request }, &[]).await.0.status(), CheckStatus::Critical);
    }
}
