//! The client for another node's peer server.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, stream};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;
use tonic::{
    Response, Status, Streaming,
    transport::{Channel, Endpoint},
};

use super::{
    chunks::PIECE,
    error::{Result, TransferError},
    peer::{Caller, PeerApi},
    source::{Answers, Digests},
    tls::{NAME, PeerIdentity},
    wire::{Answer, Ask, MapRequest, Order, Refusal, answer::Body, peer_client::PeerClient},
};
use crate::model::{
    error::ModelError,
    failure::{Fault, Reason},
    node::NodeReport,
};

/// The time allowed for a connection to be made, and for a ping to be answered.
const LINK_TIMEOUT: Duration = Duration::from_secs(20);
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// The most that is in flight, which fills 25 Gbit/s at a round trip of a millisecond.
const WINDOW: u32 = 4 << 20;
const FRAME: u32 = 256 << 10;

pub struct RemotePeer {
    node: String,
    channel: Channel,
}

impl RemotePeer {
    pub async fn connect(identity: &PeerIdentity, node: &str, report: Option<NodeReport>) -> Result<Arc<Self>> {
        let link = |problem: String| TransferError::Link { node: node.into(), problem };
        let peer = report.and_then(|report| report.peer);
        let peer = peer.ok_or_else(|| link("it reports no peer address; its agent needs --peer-ip".into()))?;
        let (address, tls) = (peer.address, TlsConnector::from(Arc::new(identity.client(&peer.fingerprint)?)));
        let dial = tower::service_fn(move |_| {
            let tls = tls.clone();
            let handshake = async move {
                let stream = TcpStream::connect(address).await?;
                stream.set_nodelay(true)?;
                let name = ServerName::try_from(NAME).map_err(std::io::Error::other)?;
                tls.connect(name, stream).await.map(TokioIo::new)
            };
            // The channel redials by itself, as after a long wait for a permit, so each dial has its own timeout.
            async move { timeout(LINK_TIMEOUT, handshake).await? }
        });
        let endpoint = Endpoint::from_static("http://cistern")
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(LINK_TIMEOUT)
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .max_frame_size(FRAME);
        match timeout(LINK_TIMEOUT, endpoint.connect_with_connector(dial)).await {
            Ok(Ok(channel)) => Ok(Arc::new(Self { node: node.into(), channel })),
            Ok(Err(error)) => Err(link(format!("cannot connect to {address}: {}", root_cause(&error)))),
            Err(_) => Err(link(format!("{address} did not answer within {}s", LINK_TIMEOUT.as_secs()))),
        }
    }

    fn client(&self) -> PeerClient<Channel> {
        PeerClient::new(self.channel.clone()).max_decoding_message_size(2 * PIECE)
    }

    fn answers(self: Arc<Self>, reply: Result<Response<Streaming<Answer>>, Status>) -> Result<Answers> {
        let answers = reply.map_err(|status| self.broken(&status))?.into_inner();
        let opened = answers.map(move |answer| match answer.map_err(|status| self.broken(&status))?.body {
            Some(Body::Refusal(Refusal { reason, message })) => Err(ModelError::Reported(Fault {
                reason: serde_json::from_value(reason.into()).unwrap_or(Reason::Unavailable),
                message: format!("on node {}: {message}", self.node),
            })
            .into()),
            body => body.ok_or_else(|| TransferError::Damaged("an answer is of an unknown kind".into())),
        });
        Ok(opened.boxed())
    }

    fn broken(&self, status: &Status) -> TransferError {
        let problem = std::error::Error::source(status).map_or_else(|| status.message().into(), root_cause);
        TransferError::Link { node: self.node.clone(), problem }
    }
}

#[async_trait]
impl PeerApi for RemotePeer {
    async fn read(self: Arc<Self>, _: Caller, order: Order, digests: Digests) -> Result<Answers> {
        let first = stream::iter([Ask { order: Some(order), digests: Vec::new() }]);
        let asks: stream::BoxStream<'static, Ask> = first.chain(digests.map(with_digests)).boxed();
        let mut client = self.client();
        // Boxed here, where the compiler can still prove that the future is `Send`.
        let reply = client.read(asks).boxed().await;
        self.answers(reply)
    }

    async fn map(self: Arc<Self>, _: Caller, request: MapRequest) -> Result<Answers> {
        let reply = self.client().map(request).await;
        self.answers(reply)
    }
}

fn with_digests(digests: Vec<u8>) -> Ask {
    Ask { order: None, digests }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
