//! Connections to servers: no proxy, only checked addresses, and no wait without end.
//!
//! An error of the kind `ConnectionAborted` means that a connection broke or fell silent, and that another may work.

use std::{
    convert::Infallible,
    error::Error,
    future::Future,
    io::{self, Read},
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
    time::{Duration, Instant},
};

use bytes::{Buf, Bytes};
use futures::{StreamExt, future::select_ok, stream};
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::{
    BodyExt, Full, StreamBody,
    combinators::{BoxBody, UnsyncBoxBody},
};
use hyper::body::{Frame, Incoming};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::Client,
    rt::{TokioExecutor, TokioIo},
};
use tokio::{net::TcpStream, runtime::Handle, time::timeout};

use super::{network, tls};
use crate::{
    model::error::Result,
    work::{rate_limit::RateLimit, tasks::locked},
};

pub const MAX_SILENCE: Duration = Duration::from_mins(2);
/// A larger request is sent in pieces of this size, each of which shows that the server still reads.
const PIECE_BYTES: usize = 256 << 10;
const MAX_ADDRESSES: usize = 16;
/// How long each of a host's addresses is tried alone, before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

type BoxError = Box<dyn Error + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Transport {
    client: Client<HttpsConnector<GuardedConnector>, UnsyncBoxBody<Bytes, Infallible>>,
    runtime: Handle,
    pub deadline: Instant,
    /// Paces the bodies of requests.
    pub upload_limit: Option<Arc<RateLimit>>,
}

impl Transport {
    /// Blocks, and must be called on one of the runtime's blocking threads.
    pub fn new(ca_certificate: Option<&str>, deadline: Instant) -> Result<Self> {
        let https = HttpsConnectorBuilder::new().with_tls_config(tls::config(ca_certificate)?).https_or_http();
        let client = Client::builder(TokioExecutor::new())
            // curl and browsers pass over such headers too.
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .build(https.enable_http1().wrap_connector(GuardedConnector));
        Ok(Self { client, runtime: Handle::current(), deadline, upload_limit: None })
    }

    /// Sends one request, to its URL exactly as that is written.
    pub async fn send(&self, mut request: Request<Bytes>) -> io::Result<Response<Incoming>> {
        let name = HeaderValue::from_static(concat!("cistern/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(header::USER_AGENT, name);
        let last_sent = Arc::new(Mutex::new(Instant::now()));
        let mut answer = self.client.request(request.map(|body| self.in_pieces(body, last_sent.clone())));
        let answer = loop {
            let waiting_since = Instant::now();
            match self.in_time(&mut answer).await {
                Err(_) if *locked(&last_sent) > waiting_since => {}
                answer => break answer?,
            }
        };
        answer.map_err(|error| {
            let cause = root_cause(&error);
            let is_garbled = error.source().and_then(|cause| cause.downcast_ref()).is_some_and(hyper::Error::is_parse);
            if is_garbled {
                io::Error::other(format!("the answer is not valid HTTP ({cause}); check the scheme and the port"))
            } else if error.is_connect() {
                io::Error::other(tls::explain(&cause).map_or(cause, String::from))
            } else {
                broken(&error)
            }
        })
    }

    fn in_pieces(&self, body: Bytes, last_sent: Arc<Mutex<Instant>>) -> UnsyncBoxBody<Bytes, Infallible> {
        if body.len() <= PIECE_BYTES {
            return Full::new(body).boxed_unsync();
        }
        let limit = self.upload_limit.clone();
        let pieces = stream::iter((0..body.len()).step_by(PIECE_BYTES)).then(move |start| {
            let piece = body.slice(start..body.len().min(start + PIECE_BYTES));
            let (limit, last_sent) = (limit.clone(), last_sent.clone());
            async move {
                if let Some(limit) = limit {
                    limit.admit(piece.len()).await;
                }
                *locked(&last_sent) = Instant::now();
                Ok(Frame::data(piece))
            }
        });
        StreamBody::new(pieces).boxed_unsync()
    }

    /// Runs `work` to its end on the calling thread, which must not be one of the runtime's workers.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub fn reader(
        &self,
        body: impl hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
    ) -> Body {
        Body { transport: self.clone(), frames: body.map_err(Into::into).boxed(), unread: Bytes::new() }
    }

    async fn in_time<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        // A timeout lets work that is ready pass, and a fast server's always is.
        if time_left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let silent = |_| io::Error::new(io::ErrorKind::ConnectionAborted, "the server has fallen silent");
        timeout(time_left.min(MAX_SILENCE), work).await.map_err(silent)
    }
}

/// The body of an answer, for a blocking thread to read. One that is cut short gives an error.
pub struct Body {
    transport: Transport,
    frames: BoxBody<Bytes, BoxError>,
    unread: Bytes,
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(frame) = self.transport.block_on(self.transport.in_time(self.frames.frame()))? else {
                return Ok(0);
            };
            self.unread = frame.map_err(|error| broken(&*error))?.into_data().unwrap_or_default();
        }
        (&mut self.unread).reader().read(buffer)
    }
}

fn broken(error: &(dyn Error + 'static)) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, format!("the connection broke off: {}", root_cause(error)))
}

/// The errors on the way down say only which layer they passed.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

/// Puts every connection through the address guard. hyper's own connector would skip it for a literal address.
#[derive(Clone, Debug)]
struct GuardedConnector;

impl tower::Service<Uri> for GuardedConnector {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(connect(uri))
    }
}

async fn connect(uri: Uri) -> io::Result<TokioIo<TcpStream>> {
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
    let addresses =
        tokio::task::spawn_blocking(move || network::resolve(uri.host().unwrap_or_default(), port)).await??;
    let attempts = addresses.into_iter().take(MAX_ADDRESSES).zip(0..).map(|(address, turn)| {
        Box::pin(async move {
            tokio::time::sleep(HEAD_START * turn).await;
            TcpStream::connect(address).await
        })
    });
    let (stream, _) = select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    Ok(TokioIo::new(stream))
}
