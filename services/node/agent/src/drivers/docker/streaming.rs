//! Async requests to the engine, for responses that are slow or streamed.

use std::io;

use orch_keeper::engine::{self, Engine, EngineError};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::UnixStream;

use crate::host::pool::Pool;

const MAX_LINE_BYTES: u64 = 64 * 1024;

/// Sends the request line and headers, and returns the connection, to which the caller writes `length` bytes of body. A
/// thread of the pool is used only for that first step, so a slow response does not occupy one.
pub async fn request(
    engine: &Engine,
    pool: &Pool,
    (method, path): (&'static str, String),
    (header, value): (&'static str, String),
    length: u64,
) -> Result<UnixStream, EngineError> {
    let engine = engine.clone();
    let stream = pool.run(move || engine.send(method, &path, (header, &value), length)).await?;
    stream.set_nonblocking(true)?;
    Ok(UnixStream::from_std(stream)?)
}

/// Reads a response with one JSON message on each line, and calls `progress` for each. An error can come at any point,
/// even after status 200.
pub async fn read_messages(stream: UnixStream, mut progress: impl FnMut(&Value)) -> Result<(), EngineError> {
    let mut stream = BufReader::new(stream);
    let mut line = Vec::new();
    let mut status = None;
    while (&mut stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await? > 0 {
        match (status, serde_json::from_slice::<Value>(&line)) {
            (None, _) => status = Some(engine::status(&line)?),
            (Some(200), Ok(message)) => match message["error"].as_str() {
                Some(error) => return Err(EngineError::Refused { status: 500, message: error.into() }),
                None => progress(&message),
            },
            (Some(status), Ok(_)) => return Err(EngineError::refused(status, &line)),
            (Some(_), Err(_)) => {}
        }
        line.clear();
    }
    match status {
        Some(200) => Ok(()),
        Some(status) => Err(EngineError::refused(status, b"")),
        None => Err(EngineError::Silent(io::ErrorKind::UnexpectedEof.into())),
    }
}
