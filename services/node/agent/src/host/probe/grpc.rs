//! One call of gRPC's health checking protocol. Its two messages have one field each, so they are encoded by hand.

use std::io;

use bytes::Bytes;
use orch_http::http::{HeaderMap, Request};
use orch_model::job::Tls;
use orch_model::service::CheckStatus;
use orch_node_core::{CheckResult, NetworkCheck};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{authority, connect, connect_tls};

const METHOD: &str = "/grpc.health.v1.Health/Check";
/// The protobuf tags of field 1, as a string and as a varint.
const TEXT_FIELD: u8 = 0x0a;
const NUMBER_FIELD: u8 = 0x08;
/// The names of `ServingStatus`, indexed by its value.
const STATUSES: [&str; 4] = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];
const MAX_REPLY_BYTES: usize = 4096;

pub async fn check(target: &NetworkCheck, service: &str, tls: Option<&Tls>) -> io::Result<CheckResult> {
    let (stream, scheme) = (connect(target).await?, if tls.is_some() { "https" } else { "http" });
    let request = Request::post(format!("{scheme}://{}{METHOD}", authority(target)));
    let request =
        request.header("content-type", "application/grpc").header("te", "trailers").header("user-agent", "orch");
    let request = request.body(()).map_err(io::Error::other)?;
    let outcome = match tls {
        Some(tls) => call(connect_tls(stream, target, tls, Some(b"h2")).await?, request, service).await,
        None => call(stream, request, service).await,
    };
    // The server's own error message must not reach the log.
    outcome.map_err(|error| match error.reason() {
        Some(reason) => io::Error::other(format!("the answer is no gRPC: {reason}")),
        None => error.into_io().unwrap_or_else(|| io::Error::other("the answer is no gRPC")),
    })
}

async fn call(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<()>,
    service: &str,
) -> Result<CheckResult, h2::Error> {
    let (client, connection) = h2::client::handshake(stream).await?;
    let exchange = async {
        let (response, mut sending) = client.ready().await?.send_request(request, false)?;
        sending.send_data(encode_request(service), true)?;
        let ((head, mut body), mut reply) = (response.await?.into_parts(), Vec::new());
        while let Some(chunk) = body.data().await {
            reply.extend_from_slice(&chunk?);
            if reply.len() > MAX_REPLY_BYTES {
                return Ok(CheckResult::critical("the answer is too long"));
            }
        }
        // An error's status can come in the headers, with no trailers.
        Ok(decode_reply(&body.trailers().await?.unwrap_or(head.headers), &reply))
    };
    // The connection does the reading and writing. If it ends first, the exchange learns why.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = exchange => outcome,
        never = drive => never,
    }
}

fn encode_request(service: &str) -> Bytes {
    let (mut message, mut length) = (vec![TEXT_FIELD], service.len());
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.as_bytes());
    // A gRPC frame begins with a flag for compression, and the message's length.
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into()
}

fn decode_reply(trailers: &HeaderMap, reply: &[u8]) -> CheckResult {
    let code = trailers.get("grpc-status").and_then(|code| code.to_str().ok()?.parse::<u8>().ok());
    let status = match (code, reply) {
        (Some(0), [0, _, _, _, _, NUMBER_FIELD, status, ..]) => STATUSES.get(usize::from(*status)),
        (Some(0), _) => None,
        (Some(5), _) => return CheckResult::critical("gRPC NOT_FOUND: the server does not know this grpc_service"),
        (Some(12), _) => return CheckResult::critical("gRPC UNIMPLEMENTED: the server has no health service"),
        (Some(code), _) => return CheckResult::critical(&format!("gRPC status {code}")),
        (None, _) => return CheckResult::critical("the answer is no gRPC"),
    };
    let status = *status.unwrap_or(&STATUSES[0]);
    CheckResult::new(
        if status == "SERVING" { CheckStatus::Passing } else { CheckStatus::Critical },
        &format!("gRPC {status}"),
    )
}
