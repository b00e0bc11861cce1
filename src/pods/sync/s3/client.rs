//! Sets Amazon's SDK up for one bucket: with no credentials but those given, and over the sync's own connections.
//!
//! The smaller S3 clients put a key into a type that rewrites it, and so cannot fetch `./a` or `a//b`.

use std::io::{self, Read};

use aws_sdk_s3::{
    Client, Config,
    config::{
        BehaviorVersion, Credentials, Region, ResponseChecksumValidation, StalledStreamProtectionConfig,
        endpoint::{Endpoint, EndpointFuture, Params, ResolveEndpoint},
        http::{HttpRequest, HttpResponse},
        retry::RetryConfig,
        timeout::TimeoutConfig,
    },
    error::ConnectorError,
    primitives::SdkBody,
};
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_types::endpoint::EndpointAuthScheme;
use http::{HeaderValue, Response, header};
use http_body_util::Full;

use crate::{
    model::source::s3::S3,
    pods::sync::web::{compression::plain_body, transport::Transport},
};

pub const REGION_HEADER: &str = "x-amz-bucket-region";
/// The SDK parses every header that it knows, and fails on one that an uploader has filled with nonsense.
const USED_HEADERS: [&str; 3] = ["content-encoding", "retry-after", REGION_HEADER];
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;

/// What a client's successful answers hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fetches {
    Listings,
    Objects,
}

pub fn client(source: &S3, transport: &Transport, fetches: Fetches) -> Client {
    let connector = SharedHttpConnector::new(Connector { transport: transport.clone(), fetches });
    let config = Config::builder()
        .behavior_version(BehaviorVersion::latest())
        // The endpoint gives the region that is signed. This one would have to be a DNS label.
        .region(Region::from_static("unused"))
        .endpoint_resolver(FixedEndpoint::of(source))
        .http_client(http_client_fn(move |_, _| connector.clone()))
        .response_checksum_validation(ResponseChecksumValidation::WhenRequired)
        // The sync's own retries and timeouts cover a whole download, and go by its deadline.
        .retry_config(RetryConfig::disabled())
        .timeout_config(TimeoutConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    let config = match &source.keys {
        Some((access, secret)) => {
            config.credentials_provider(Credentials::new(access, secret.expose(), None, None, "source"))
        }
        None => config.allow_no_auth(),
    };
    Client::from_conf(config.build())
}

/// Replaces the SDK's rules, which would read a meaning into the names of the bucket and the region.
#[derive(Debug)]
struct FixedEndpoint(Endpoint);

impl FixedEndpoint {
    fn of(source: &S3) -> Self {
        let signing = EndpointAuthScheme::with_capacity("sigv4", 1).put("signingRegion", source.region.clone());
        Self(Endpoint::builder().url(source.bucket_url()).auth_scheme(signing).build())
    }
}

impl ResolveEndpoint for FixedEndpoint {
    fn resolve_endpoint<'a>(&'a self, _: &'a Params) -> EndpointFuture<'a> {
        EndpointFuture::ready(Ok(self.0.clone()))
    }
}

#[derive(Clone, Debug)]
struct Connector {
    transport: Transport,
    fetches: Fetches,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let this = self.clone();
        HttpConnectorFuture::new(async move {
            this.exchange(request).await.map_err(|error| ConnectorError::io(error.into()))
        })
    }
}

impl Connector {
    async fn exchange(self, request: HttpRequest) -> io::Result<HttpResponse> {
        let mut request = request.try_into_http1x().map_err(io::Error::other)?.map(|_| Full::default());
        // Without this header, Google's store decompresses an object that was uploaded compressed.
        request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        let response = self.transport.send(request).await?;
        let mut answer = Response::builder().status(response.status());
        for (name, value) in response.headers() {
            if USED_HEADERS.contains(&name.as_str()) && value.to_str().is_ok() {
                answer = answer.header(name, value);
            }
        }
        let body = if self.fetches == Fetches::Objects && response.status().is_success() {
            SdkBody::from_body_1_x(response.into_body())
        } else {
            // The SDK would read a listing or an error into memory, whatever its size.
            let response = response.map(|body| self.transport.reader(body));
            let read = move || {
                let mut document = Vec::new();
                plain_body(response)?.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut document)?;
                let is_short = document.len() as u64 <= MAX_DOCUMENT_BYTES;
                if is_short { Ok(document) } else { Err(io::Error::other("the answer is larger than 16 MiB")) }
            };
            tokio::task::spawn_blocking(read).await??.into()
        };
        answer.body(body).map_err(io::Error::other)?.try_into().map_err(io::Error::other)
    }
}
