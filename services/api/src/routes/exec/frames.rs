//! The messages of Nomad's exec protocol.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use orch_rpc::exec::{ExecInput, MAX_EXEC_CHUNK_BYTES};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::http::any_case;

/// A message from the client. One with neither field is a heartbeat.
#[derive(Deserialize)]
struct FromClient {
    stdin: Option<Stdin>,
    tty_size: Option<Size>,
}

#[derive(Deserialize)]
struct Stdin {
    data: Option<String>,
    close: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    height: u16,
    width: u16,
}

/// Parses a message from the client into the inputs for the node, with long data split into chunks.
pub fn input(message: &[u8]) -> Result<Vec<ExecInput>> {
    let invalid = || Error::Invalid { name: "a message", expected: r#"JSON such as {"stdin": {"data": BASE64}}"# };
    let FromClient { stdin, tty_size } = any_case::from_slice(message).map_err(|_| invalid())?;
    let mut inputs = Vec::from_iter(tty_size.map(|size| ExecInput::Resize { rows: size.height, columns: size.width }));
    if let Some(Stdin { data, close }) = stdin {
        let data = BASE64.decode(data.unwrap_or_default()).map_err(|_| invalid())?;
        inputs.extend(data.chunks(MAX_EXEC_CHUNK_BYTES).map(Bytes::copy_from_slice).map(ExecInput::Data));
        inputs.extend((close == Some(true)).then_some(ExecInput::End));
    }
    Ok(inputs)
}

/// A message with data of `stream`, which is `stdout` or `stderr`.
pub fn output(stream: &str, data: &[u8]) -> Value {
    json!({stream: {"data": BASE64.encode(data)}})
}

/// The last messages of a session: they close both streams, and give the exit code.
pub fn exit(code: i32) -> [Value; 3] {
    let exited = json!({"exited": true, "result": {"exit_code": code}});
    [json!({"stdout": {"close": true}}), json!({"stderr": {"close": true}}), exited]
}
