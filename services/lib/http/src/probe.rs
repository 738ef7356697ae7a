//! One HTTP/1.1 request, of whose response only the status and the headers matter.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper::http::{Request, response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const MAX_HEAD_BYTES: usize = 32 * 1024;
const MAX_HEADERS: usize = 128;
/// The start of the body is read and dropped, so that a server with a short response does not see a reset connection.
const MAX_DRAINED_BYTES: usize = 64 * 1024;
const DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

/// Sends `request` over `stream`, and returns the head of the response. No error quotes what the server sent.
pub async fn probe<S>(stream: S, request: Request<String>) -> io::Result<response::Parts>
where
    S: AsyncRead + AsyncWrite + Unpin,
{
    let mut builder = http1::Builder::new();
    builder.title_case_headers(true).max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS);
    let stream = TokioIo::new(WriteFirst { stream, has_written: false, reader: None });
    let (mut sender, connection) = builder.handshake(stream).await.map_err(to_io_error)?;
    let exchange = async {
        let (head, body) = sender.send_request(request).await.map_err(to_io_error)?.into_parts();
        let _ = tokio::time::timeout(DRAIN_TIMEOUT, drain(body)).await;
        Ok(head)
    };
    // The connection does the reading and writing. If it ends first, `exchange` fails with the reason, so this future
    // never finishes.
    let drive = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! {
        head = exchange => head,
        never = drive => never,
    }
}

async fn drain(mut body: Incoming) {
    let mut drained = 0;
    while drained < MAX_DRAINED_BYTES
        && let Some(Ok(frame)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
    {
        drained += frame.data_ref().map_or(0, |data| data.len());
    }
}

fn to_io_error(error: hyper::Error) -> io::Error {
    if error.is_parse() {
        io::Error::other(format!("the answer is not HTTP: {error}"))
    } else if let Some(cause) = std::error::Error::source(&error) {
        io::Error::other(cause.to_string())
    } else {
        io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed before an answer came")
    }
}

/// A stream that is not read until it has been written to.
///
/// A server such as `printf ... | nc -l` responds as soon as it accepts. If a response arrives before the request has
/// been sent, hyper reports a protocol error, so the health check would fail now and then.
struct WriteFirst<S> {
    stream: S,
    has_written: bool,
    reader: Option<Waker>,
}

impl<S: AsyncRead + Unpin> AsyncRead for WriteFirst<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        if !self.has_written {
            self.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WriteFirst<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.has_written = true;
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn a_response_that_arrives_before_the_request_leaves_counts() {
        let (client, mut server) = tokio::io::duplex(1024);
        server.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").await.unwrap();
        assert_eq!(probe(client, Request::new(String::new())).await.unwrap().status, 204);
    }
}
