//! The port on which an agent serves other nodes. Anyone on the network can reach the port, so all work is limited
//! until a record has named the caller.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use futures::{StreamExt, future::ready, stream};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream, transport::Server};

use super::{
    error::{Result, TransferError},
    peer::{Caller, PeerApi},
    source::Answers,
    tls::{PeerIdentity, fingerprint},
    wire::{
        Answer, Ask, MapRequest, Refusal,
        answer::Body,
        peer_server::{Peer as PeerService, PeerServer},
    },
};
use crate::{
    host::error::IoContext,
    model::{error::ModelError, failure::Failure, node::Peer},
    work::tasks::Tasks,
};

/// The time allowed for a handshake, for a call's first message, and for a ping to be answered.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_HANDSHAKES: usize = 64;
/// The most calls that are being authorised at once, since each costs reads from the API server.
const MAX_OPENING: usize = 16;
const MAX_ASK_BYTES: usize = 16 << 10;
/// After this long a connection takes no new call, so that idle ones are closed. A running call goes on.
const CONNECTION_AGE: Duration = Duration::from_mins(1);

pub struct Listener {
    socket: TcpListener,
    tls: TlsAcceptor,
    pub peer: Peer,
}

impl Listener {
    pub async fn bind(address: SocketAddr, identity: &PeerIdentity) -> Result<Self> {
        let action = format!("listen for other nodes on {address}");
        let socket = TcpListener::bind(address).await.doing(&action)?;
        let peer = Peer { address: socket.local_addr().doing(action)?, fingerprint: identity.fingerprint() };
        Ok(Self { socket, tls: Arc::new(identity.server()?).into(), peer })
    }

    pub fn serve(self, tasks: &Tasks, peer_api: Arc<dyn PeerApi>) {
        let Self { socket, tls, .. } = self;
        let service = Service { peer_api, opening: Semaphore::new(MAX_OPENING) };
        let accepted = stream::unfold(socket, async |socket| Some((socket.accept().await, socket)));
        let secured = accepted.map(move |accepted| secure(tls.clone(), accepted)).buffer_unordered(MAX_HANDSHAKES);
        let server = Server::builder()
            .http2_keepalive_interval(Some(CLIENT_TIMEOUT))
            .http2_keepalive_timeout(Some(CLIENT_TIMEOUT))
            .max_concurrent_streams(4)
            .max_connection_age(CONNECTION_AGE)
            .add_service(PeerServer::new(service).max_decoding_message_size(MAX_ASK_BYTES));
        tasks.background(async move {
            if let Err(error) = server.serve_with_incoming(secured.filter_map(ready).map(io::Result::Ok)).await {
                tracing::error!("the server for other nodes failed: {error}");
            }
        });
    }
}

async fn secure(tls: TlsAcceptor, accepted: io::Result<(TcpStream, SocketAddr)>) -> Option<TlsStream<TcpStream>> {
    let Ok((stream, from)) = accepted else {
        // The process may be out of descriptors.
        tokio::time::sleep(Duration::from_secs(1)).await;
        return None;
    };
    stream.set_nodelay(true).ok()?;
    let secured = timeout(CLIENT_TIMEOUT, tls.accept(stream)).await.ok()?;
    secured.inspect_err(|error| tracing::debug!(%from, "no handshake: {error}")).ok()
}

struct Service {
    peer_api: Arc<dyn PeerApi>,
    opening: Semaphore,
}

type Reply = std::result::Result<Response<BoxStream<Answer>>, Status>;

impl Service {
    /// Opens a call and streams its answers. Errors travel as answers, so that a gRPC status only ever
    /// means that the link failed.
    async fn reply(&self, open: impl Future<Output = Result<Answers>>) -> Response<BoxStream<Answer>> {
        let opened = match self.opening.try_acquire() {
            Ok(_permit) => open.await,
            Err(_) => Err(ModelError::Waiting("other transfers to begin".into()).into()),
        };
        let answers = opened.unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
        let refusal = |error: TransferError| {
            Body::Refusal(Refusal { reason: format!("{:?}", error.reason()), message: error.to_string() })
        };
        Response::new(Box::pin(answers.map(move |body| Ok(Answer { body: Some(body.unwrap_or_else(refusal)) }))))
    }
}

#[tonic::async_trait]
impl PeerService for Service {
    async fn read(&self, call: Request<Streaming<Ask>>) -> Reply {
        let (caller, mut asks) = (caller_of(&call), call.into_inner());
        let first = timeout(CLIENT_TIMEOUT, asks.message()).await.ok().and_then(Result::ok).flatten();
        let digests = asks.take_while(|ask| ready(ask.is_ok())).map(|ask| ask.unwrap_or_default().digests).boxed();
        let open = async {
            let order = first.and_then(|ask| ask.order).ok_or(ModelError::Missing("an order"))?;
            self.peer_api.clone().read(caller?, order, digests).await
        };
        Ok(self.reply(open).await)
    }

    async fn map(&self, call: Request<MapRequest>) -> Reply {
        let caller = caller_of(&call);
        Ok(self.reply(async { self.peer_api.clone().map(caller?, call.into_inner()).await }).await)
    }
}

fn caller_of<T>(call: &Request<T>) -> Result<Caller> {
    call.peer_certs()
        .and_then(|chain| chain.first().map(fingerprint))
        .map(Caller::Peer)
        .ok_or(ModelError::Missing("a certificate").into())
}
