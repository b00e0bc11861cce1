//! Sets Amazon's SDK up for one bucket: with no credentials but those given, and over a `Transport`.
//!
//! The smaller S3 clients put a key into a type that rewrites it, and so cannot fetch `./a` or `a//b`.

use std::{
    error::Error,
    io::{self, Read},
};

use aws_runtime::auth::PayloadSigningOverride;
use aws_sdk_s3::{
    Client, Config,
    config::{
        BehaviorVersion, ConfigBag, Credentials, Intercept, Region, RequestChecksumCalculation,
        ResponseChecksumValidation, RuntimeComponents, StalledStreamProtectionConfig,
        endpoint::{Endpoint, EndpointFuture, Params, ResolveEndpoint},
        http::{HttpRequest, HttpResponse},
        interceptors::BeforeTransmitInterceptorContextMut,
        retry::RetryConfig,
        timeout::TimeoutConfig,
    },
    error::{BoxError, ConnectorError, ProvideErrorMetadata, SdkError},
    primitives::SdkBody,
};
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_types::endpoint::EndpointAuthScheme;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::BodyExt;

use super::{compression::plain_body, transport::Transport};
use crate::model::source::s3::S3;

const REGION_HEADER: &str = "x-amz-bucket-region";
/// The SDK parses every header that it knows, and fails on one that an uploader has filled with nonsense.
const USED_HEADERS: [&str; 3] = ["content-encoding", "retry-after", REGION_HEADER];
const MAX_DOCUMENT_BYTES: u64 = 16 << 20;
const MAX_MESSAGE_CHARS: usize = 200;

/// What a client's successful answers hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fetches {
    /// Listings, or nothing, as for a write.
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
        // Many stores refuse the headers of Amazon's newer checksums.
        .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
        // The caller's own retries and timeouts cover a whole download, and go by its deadline.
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

/// Signs a request with this SHA-256 of its body, in hex, which saves the SDK from computing it again.
#[derive(Debug)]
pub struct PayloadDigest(pub String);

impl Intercept for PayloadDigest {
    fn name(&self) -> &'static str {
        "PayloadDigest"
    }

    fn modify_before_signing(
        &self,
        _: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        config.interceptor_state().store_put(PayloadSigningOverride::Precomputed(self.0.clone()));
        Ok(())
    }
}

/// An answer that the SDK has taken for an error.
pub struct Rejection {
    pub status: u16,
    /// S3's name for the error, if the answer has one.
    pub code: String,
    /// The status and the server's own words, as a clause.
    pub problem: String,
    /// The bucket's region, if the answer names it.
    pub region: Option<String>,
    pub retry_after: Option<String>,
}

impl Rejection {
    /// Reads the answer out of an error. Fails with the cause if there was no answer.
    pub fn of(error: &SdkError<impl ProvideErrorMetadata + Error + 'static, HttpResponse>) -> io::Result<Self> {
        let Some(response) = error.raw_response() else {
            let causes = std::iter::successors(Some(error as &dyn Error), |error| (*error).source());
            return Err(match causes.last().unwrap_or(error) {
                last if let Some(cause) = last.downcast_ref::<io::Error>() => {
                    io::Error::new(cause.kind(), cause.to_string())
                }
                last => io::Error::other(last.to_string()),
            });
        };
        let said: String = [error.code(), error.message()].into_iter().flatten().collect::<Vec<_>>().join(": ");
        let said: String = said.chars().take(MAX_MESSAGE_CHARS).collect();
        let quoted = if said.is_empty() { said } else { format!(" ({said:?})") };
        let header = |name| response.headers().get(name).map(String::from);
        Ok(Self {
            status: response.status().as_u16(),
            code: error.code().unwrap_or_default().into(),
            problem: format!("the server answered {}{quoted}", StatusCode::from(response.status())),
            region: header(REGION_HEADER),
            retry_after: header("retry-after"),
        })
    }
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
        let (head, body) = request.try_into_http1x().map_err(io::Error::other)?.into_parts();
        let mut request = http::Request::from_parts(head, body.collect().await.map_err(io::Error::other)?.to_bytes());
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
