//! One call of gRPC's health checking protocol. Its two messages have one field each, so they are spelt out here.

use std::io;

use bytes::Bytes;
use orch_http::http::{HeaderMap, Request};
use orch_model::job::Tls;
use orch_model::service::CheckStatus;
use orch_node_core::{Dial, Finding};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{authority, connect, secure};

const METHOD: &str = "/grpc.health.v1.Health/Check";
/// The first field of a message, as text and as a number.
const TEXT_FIELD: u8 = 0x0a;
const NUMBER_FIELD: u8 = 0x08;
/// Each at the number that stands for it.
const STATUSES: [&str; 4] = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];
const MAX_ANSWER_BYTES: usize = 4096;

pub async fn check(dial: &Dial, service: &str, tls: Option<&Tls>) -> io::Result<Finding> {
    let (stream, scheme) = (connect(dial).await?, if tls.is_some() { "https" } else { "http" });
    let request = Request::post(format!("{scheme}://{}{METHOD}", authority(dial)));
    let request =
        request.header("content-type", "application/grpc").header("te", "trailers").header("user-agent", "orch");
    let request = request.body(()).map_err(io::Error::other)?;
    let found = match tls {
        Some(tls) => call(secure(stream, dial, tls, Some(b"h2")).await?, request, service).await,
        None => call(stream, request, service).await,
    };
    // A server's own words for an error must not reach the log.
    found.map_err(|error| match error.reason() {
        Some(reason) => io::Error::other(format!("the answer is no gRPC: {reason}")),
        None => error.into_io().unwrap_or_else(|| io::Error::other("the answer is no gRPC")),
    })
}

async fn call(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<()>,
    service: &str,
) -> Result<Finding, h2::Error> {
    let (client, connection) = h2::client::handshake(stream).await?;
    let exchange = async {
        let (response, mut sending) = client.ready().await?.send_request(request, false)?;
        sending.send_data(question(service), true)?;
        let ((head, mut body), mut answer) = (response.await?.into_parts(), Vec::new());
        while let Some(chunk) = body.data().await {
            answer.extend_from_slice(&chunk?);
            if answer.len() > MAX_ANSWER_BYTES {
                return Ok(Finding::critical("the answer is too long"));
            }
        }
        // An error can come in the head, with no trailers.
        Ok(finding(&body.trailers().await?.unwrap_or(head.headers), &answer))
    };
    // The connection does the reading and writing. If it ends first, the exchange learns why.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        found = exchange => found,
        never = drive => never,
    }
}

fn question(service: &str) -> Bytes {
    let (mut message, mut length) = (vec![TEXT_FIELD], service.len());
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.as_bytes());
    // A frame says that it is not compressed, and how long it is.
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into()
}

fn finding(trailers: &HeaderMap, answer: &[u8]) -> Finding {
    let code = trailers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse::<u8>().ok());
    let status = match (code, answer) {
        (Some(0), [0, _, _, _, _, NUMBER_FIELD, status, ..]) => STATUSES.get(usize::from(*status)),
        (Some(0), _) => None,
        (Some(5), _) => return Finding::critical("gRPC NOT_FOUND: the server does not know this grpc_service"),
        (Some(12), _) => return Finding::critical("gRPC UNIMPLEMENTED: the server has no health service"),
        (Some(code), _) => return Finding::critical(&format!("gRPC status {code}")),
        (None, _) => return Finding::critical("the answer is no gRPC"),
    };
    let status = *status.unwrap_or(&STATUSES[0]);
    Finding::new(
        if status == "SERVING" { CheckStatus::Passing } else { CheckStatus::Critical },
        &format!("gRPC {status}"),
    )
}
