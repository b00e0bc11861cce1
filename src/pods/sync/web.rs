//! The HTTP client for tenants' sources: no proxy, no credentials but those given, and only checked addresses.
//! Blocks.

use std::{fmt::Display, sync::Arc, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response, Uri, header};
use ureq::{
    Agent, Body,
    config::Config,
    tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem},
    unversioned::{
        resolver::{ResolvedSocketAddrs, Resolver},
        transport::{DefaultConnector, NextTimeout},
    },
};

use super::network;
use crate::{
    model::{
        error::ModelError,
        source::{
            credentials::{Login, Secret},
            url::Url,
        },
    },
    pods::error::{PodError, Result},
};

const MAX_REDIRECTS: usize = 10;

pub type Headers = Vec<(String, String)>;

/// Headers that go only to the scheme, host and port of `origin`.
#[derive(Clone)]
pub struct Credentials {
    pub origin: Url,
    pub headers: Headers,
}

impl Credentials {
    pub fn basic(origin: &Url, login: &Login) -> Self {
        Self { origin: origin.clone(), headers: vec![(header::AUTHORIZATION.to_string(), basic_authorization(login))] }
    }
}

pub struct Answer {
    pub response: Response<Body>,
    /// Where the redirects ended.
    pub url: Url,
    /// Credentials were given, but none for the origin of `url`.
    withheld: bool,
}

impl Answer {
    /// Returns the error for an unexpected status.
    pub fn status_error(&self, what: impl Display) -> PodError {
        let (status, origin) = (self.response.status(), self.url.origin());
        let hint = if self.withheld && matches!(status.as_u16(), 401 | 403) {
            format!("; it is {origin}, and credentials go only to the scheme, host and port that they are for")
        } else {
            String::new()
        };
        PodError::fetch(what, format!("the server answered {status}{hint}"))
    }
}

/// Puts every connection through the address guard.
#[derive(Debug)]
struct CheckedResolver;

impl Resolver for CheckedResolver {
    fn resolve(&self, uri: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        const MAX_ADDRESSES: usize = 16;
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let mut addresses = self.empty();
        for address in network::resolve(uri.host().unwrap_or_default(), port)?.into_iter().take(MAX_ADDRESSES) {
            addresses.push(address);
        }
        Ok(addresses)
    }
}

pub struct Client {
    agent: Agent,
    deadline: Instant,
}

impl Client {
    pub fn new(ca_certificate: Option<&str>, deadline: Instant) -> Result<Self> {
        #[expect(deprecated, reason = "kube uses ring too, and with two providers built in rustls cannot choose")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&authorities(ca_certificate)?))
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .http_status_as_error(false)
            // ureq's own redirects keep credentials across ports.
            .max_redirects(0)
            .user_agent(concat!("cistern/", env!("CARGO_PKG_VERSION")));
        Ok(Self { agent: Agent::with_parts(config.build(), DefaultConnector::new(), CheckedResolver), deadline })
    }

    /// Sends one GET, or a POST of `body`, to `url` exactly as it is written. `what` stands for the URL in errors.
    pub fn send(&self, what: &str, url: &str, headers: &Headers, body: Option<&str>) -> Result<Response<Body>> {
        let start = if body.is_some() { Request::post(url) } else { Request::get(url) };
        let request = headers.iter().fold(start, |request, (name, value)| request.header(name, value));
        let sent = match body {
            Some(body) => request.body(body).map(|request| self.run(request)),
            None => request.body(()).map(|request| self.run(request)),
        };
        match sent {
            Ok(Ok(response)) => Ok(response),
            // These errors would quote the URL, with any token in its query.
            Err(_) | Ok(Err(ureq::Error::BadUri(_) | ureq::Error::Protocol(_))) => {
                Err(PodError::fetch(what, "the request or its answer is not valid HTTP"))
            }
            Ok(Err(error)) => Err(PodError::fetch(what, error)),
        }
    }

    fn run(&self, request: Request<impl ureq::AsSendBody>) -> Result<Response<Body>, ureq::Error> {
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        self.agent.run(self.agent.configure_request(request).timeout_global(Some(time_left)).build())
    }

    /// Sends a request and follows its redirects, but never from HTTPS to HTTP. Each request carries the first of
    /// `credentials` that is for its origin.
    pub fn follow(
        &self,
        what: &str,
        url: &Url,
        headers: &Headers,
        mut credentials: Vec<Credentials>,
        body: Option<&str>,
    ) -> Result<Answer> {
        let mut url = url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let own = credentials.iter().find(|credentials| credentials.origin.has_origin_of(&url));
            let mut all: Headers = own.iter().flat_map(|own| &own.headers).chain(headers).cloned().collect();
            // Without this header a server is free to choose any encoding.
            all.push((header::ACCEPT_ENCODING.to_string(), "identity".into()));
            let response = self.send(what, &url.with_query(), &all, body)?;
            let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let Some(location) = response.headers().get(header::LOCATION).filter(|_| is_redirect) else {
                return Ok(Answer { response, url, withheld: own.is_none() && !credentials.is_empty() });
            };
            let joined = url.join(&String::from_utf8_lossy(location.as_bytes()));
            let (next, login) = joined.map_err(|error| PodError::fetch(what, error))?;
            if url.scheme == "https" && next.scheme != "https" {
                return Err(PodError::fetch(what, "it redirects from HTTPS to HTTP"));
            }
            credentials.splice(..0, login.map(|login| Credentials::basic(&next, &login)));
            url = next;
        }
        Err(PodError::fetch(what, format!("it leads through more than {MAX_REDIRECTS} redirects")))
    }
}

fn authorities(ca_certificate: Option<&str>) -> Result<Vec<Certificate<'static>>, ModelError> {
    let Some(pem) = ca_certificate else {
        let system = rustls_native_certs::load_native_certs().certs;
        return Ok(system.iter().map(|der| Certificate::from_der(der).to_owned()).collect());
    };
    let certificates = parse_pem(pem.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let certificates: Vec<_> = certificates.collect();
    if certificates.is_empty() {
        return Err(ModelError::invalid("caCertificate", "it holds no certificate in PEM"));
    }
    Ok(certificates)
}

pub fn basic_authorization(Login { user, password }: &Login) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", password.as_ref().map_or("", Secret::expose))))
}
