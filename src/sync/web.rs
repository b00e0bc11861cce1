//! The HTTP client for tenants' sources: no proxy, no credentials but those given, and only checked addresses.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Response, Uri};
use ureq::{
    Agent, Body,
    config::{Config, RedirectAuthHeaders},
    tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem},
    unversioned::{
        resolver::{ResolvedSocketAddrs, Resolver},
        transport::{DefaultConnector, NextTimeout},
    },
};

use super::{Job, network};
use crate::model::{
    error::{Error, Result},
    source::{Login, Secret, Web},
};

#[derive(Debug)]
struct CheckedResolver;

impl Resolver for CheckedResolver {
    fn resolve(&self, uri: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        const MOST_ADDRESSES: usize = 16;
        let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 });
        let mut addresses = self.empty();
        for address in network::resolve(uri.host().unwrap_or_default(), port)?.into_iter().take(MOST_ADDRESSES) {
            addresses.push(address);
        }
        Ok(addresses)
    }
}

pub struct Client<'a> {
    agent: Agent,
    job: &'a Job,
}

impl<'a> Client<'a> {
    /// A redirect keeps the credentials only on the same host, and never leads from HTTPS to HTTP.
    pub fn new(web: &Web, most_redirects: u32, job: &'a Job) -> Result<Self> {
        #[expect(deprecated, reason = "kube uses ring too, and with two providers built in rustls cannot choose")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::new_with_certs(&authorities(web)?))
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(None)
            .https_only(web.url.scheme == "https")
            .http_status_as_error(false)
            .max_redirects(most_redirects)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .user_agent(concat!("cistern/", env!("CARGO_PKG_VERSION")));
        Ok(Self { agent: Agent::with_parts(config.build(), DefaultConnector::new(), CheckedResolver), job })
    }

    /// `what` stands for the URL in errors. It blocks.
    pub fn get(
        &self,
        what: &str,
        url: &str,
        headers: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Response<Body>> {
        let request = self.agent.get(url).config().timeout_global(Some(self.job.time_left())).build();
        headers.into_iter().fold(request, |request, (name, value)| request.header(name, value)).call().map_err(
            |error| match error {
                // These would quote an address, with any token in it.
                ureq::Error::RequireHttpsOnly(_) => Error::fetch(what, "it redirects from HTTPS to HTTP"),
                ureq::Error::BadUri(_) | ureq::Error::Protocol(_) => {
                    Error::fetch(what, "its answer, or its redirect, is not valid HTTP")
                }
                error => Error::fetch(what, error),
            },
        )
    }
}

fn authorities(web: &Web) -> Result<Vec<Certificate<'static>>> {
    let Some(pem) = &web.ca_certificate else {
        let system = rustls_native_certs::load_native_certs().certs;
        return Ok(system.iter().map(|der| Certificate::from_der(der).to_owned()).collect());
    };
    let certificates = parse_pem(pem.as_bytes()).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    Some(certificates.collect::<Vec<_>>())
        .filter(|found| !found.is_empty())
        .ok_or_else(|| Error::invalid("caCertificate", "it holds no certificate in PEM"))
}

pub fn basic_authorization(Login { user, password }: &Login) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", password.as_ref().map_or("", Secret::expose))))
}
