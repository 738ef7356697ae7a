//! Runs a TCP, HTTP or gRPC check.
//!
//! It connects to the address that it is given and to no other: it uses no proxy, and follows a redirect only to
//! another path on the same server. Only the status is taken from a response, so no body can reach the log.

mod grpc;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use orch_http::http::{self, header::LOCATION};
use orch_http::tls::Trust;
use orch_model::job::{HttpProbe, Tls};
use orch_model::service::CheckStatus;
use orch_node_core::{CheckRequest, CheckResult, NetworkCheck};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rustix::io::Errno;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;

const MAX_REDIRECTS: usize = 5;
const ESCAPED_IN_TARGET: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Returns `None` if the node itself ran out of resources, which says nothing about the task.
pub async fn run(target: &NetworkCheck, timeout: Duration) -> Option<CheckResult> {
    let attempt = async {
        match target.request.as_deref() {
            Some(CheckRequest::Http(request)) => fetch(target, request).await,
            Some(CheckRequest::Grpc { service, tls }) => grpc::check(target, service, tls.as_ref()).await,
            None => connect(target).await.map(|_| CheckResult::new(CheckStatus::Passing, "connected")),
        }
    };
    let is_out_of_resources =
        |error| matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS));
    match &tokio::time::timeout(timeout, attempt).await {
        Ok(Ok(result)) => Some(result.clone()),
        Ok(Err(error)) if is_out_of_resources(error) => None,
        Ok(Err(error)) => Some(CheckResult::critical(&format!("{}: {error}", authority(target)))),
        Err(_) => Some(CheckResult::critical(&format!("{} did not answer within {timeout:?}", authority(target)))),
    }
}

async fn connect(target: &NetworkCheck) -> io::Result<TcpStream> {
    TcpStream::connect((target.host.as_str(), target.port)).await
}

fn authority(NetworkCheck { host, port, .. }: &NetworkCheck) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

async fn fetch(target: &NetworkCheck, request: &HttpProbe) -> io::Result<CheckResult> {
    let mut request = request.clone();
    for _ in 0..=MAX_REDIRECTS {
        let message = http_request(target, &request)?;
        let stream = connect(target).await?;
        let response = match &request.tls {
            Some(tls) => orch_http::probe(connect_tls(stream, target, tls, None).await?, message).await?,
            None => orch_http::probe(stream, message).await?,
        };
        let code = response.status.as_u16();
        let location = response.headers.get(LOCATION).map(|location| String::from_utf8_lossy(location.as_bytes()));
        let origin = format!("{}://{}", if request.tls.is_some() { "https" } else { "http" }, authority(target));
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
        return Ok(CheckResult::new(status, &format!("HTTP {code}")));
    }
    Err(io::Error::other(format!("more than {MAX_REDIRECTS} redirects")))
}

/// Variables are interpolated after the job is validated, so the method and the headers can still turn out to be
/// invalid.
fn http_request(target: &NetworkCheck, probe: &HttpProbe) -> io::Result<http::Request<String>> {
    let HttpProbe { method, path, headers, body, .. } = probe;
    let slash = if path.starts_with('/') { "" } else { "/" };
    let uri = format!("{slash}{}", utf8_percent_encode(path, ESCAPED_IN_TARGET));
    let mut request = http::Request::builder().method(method.as_str()).uri(uri);

    let (host, length) = (authority(target), body.len().to_string());
    let mut defaults = vec![("Host", &*host), ("User-Agent", "orch"), ("Accept", "*/*"), ("Connection", "close")];
    if !body.is_empty() || method == "POST" {
        defaults.push(("Content-Length", &length));
    }
    defaults.retain(|(name, _)| !headers.keys().any(|given| given.eq_ignore_ascii_case(name)));
    let given = headers.iter().flat_map(|(name, values)| values.iter().map(|value| (name.as_str(), value.as_str())));
    for (name, value) in defaults.into_iter().chain(given) {
        request = request.header(name, value);
    }
    let invalid = |_| io::Error::other("the method, the path or a header holds a character that HTTP does not allow");
    request.body(body.clone()).map_err(invalid)
}

/// `protocol` is the one to offer through ALPN.
async fn connect_tls(
    stream: TcpStream,
    target: &NetworkCheck,
    tls: &Tls,
    protocol: Option<&[u8]>,
) -> io::Result<tokio_rustls::client::TlsStream<TcpStream>> {
    let name = tls.server_name.as_ref().unwrap_or(&target.host).to_string();
    let name = ServerName::try_from(name).map_err(io::Error::other)?;
    let trust = if tls.skip_verify { Trust::Anyone } else { Trust::System };
    let mut config = trust.client_config().map_err(io::Error::other)?;
    config.alpn_protocols.extend(protocol.map(Vec::from));
    TlsConnector::from(Arc::new(config)).connect(name, stream).await
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Checks a server that gives these responses, and returns the result and the requests that the server got.
    async fn check(request: HttpProbe, responses: &[&str]) -> (CheckResult, Vec<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, request) = (listener.local_addr().unwrap().port(), Some(Box::new(CheckRequest::Http(request))));
        let (target, mut requests) = (NetworkCheck { host: "127.0.0.1".into(), port, request }, Vec::new());
        let serve = async {
            for response in responses {
                let (mut stream, mut received) = (listener.accept().await.unwrap().0, Vec::with_capacity(4096));
                stream.read_buf(&mut received).await.unwrap();
                requests.push(String::from_utf8(received).unwrap());
                stream.write_all(response.as_bytes()).await.unwrap();
            }
        };
        let (result, ()) = tokio::join!(run(&target, Duration::from_secs(60)), serve);
        (result.unwrap(), requests)
    }

    fn get(path: &str) -> HttpProbe {
        HttpProbe { method: "GET".into(), path: path.into(), ..HttpProbe::default() }
    }

    #[tokio::test]
    async fn the_status_decides_and_only_redirects_to_the_same_server_are_followed() {
        use CheckStatus::*;
        let moved = "HTTP/1.1 302 Found\r\nLocation: /new\r\n\r\n";
        for (responses, expected) in [
            (&["HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 204 OK\r\n\r\n"][..], Passing),
            (&["HTTP/1.0 429 Slow\r\n\r\n"], Warning),
            (&[moved, "HTTP/1.1 500 No\r\n\r\n"], Critical),
            (&["HTTP/1.1 302 Found\r\nLocation: //elsewhere.invalid/\r\n\r\n"], Passing),
            (&[moved; MAX_REDIRECTS + 1], Critical),
            (&["SSH-2.0\r\n"], Critical),
            (&[""], Critical),
        ] {
            assert_eq!(check(get("/"), responses).await.0.status(), expected, "{responses:?}");
        }
    }

    #[tokio::test]
    async fn a_jobs_path_and_headers_cannot_inject_lines_into_the_request() {
        let headers = [("host".into(), vec!["web.invalid".to_owned()])].into();
        let request = HttpProbe { method: "POST".into(), body: "hi".into(), headers, ..get("a b\r\n") };
        let sent = check(request.clone(), &["HTTP/1.1 200 OK\r\n\r\n"]).await.1.remove(0);
        assert!(sent.starts_with("POST /a%20b%0D%0A HTTP/1.1\r\nUser-Agent"), "{sent}");
        assert!(sent.ends_with("Content-Length: 2\r\nHost: web.invalid\r\n\r\nhi"), "{sent}");

        let headers = [("A".into(), vec!["b\r\nC: d".to_owned()])].into();
        assert_eq!(check(HttpProbe { headers, ..request }, &[]).await.0.status(), CheckStatus::Critical);
    }
}
