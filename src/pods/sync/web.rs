//! The HTTP client for tenants' sources: follows redirects, and sends no credentials but those given. Blocks.

use std::{fmt::Display, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{Request, Response, header};
use percent_encoding::{CONTROLS, percent_encode};

use super::retry::{Failure, with_retries};
use crate::{
    host::error::IoContext,
    model::source::{
        credentials::{Login, Secret},
        url::Url,
    },
    pods::error::{PodError, Result},
    web::transport::{Body, Transport},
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
    /// Returns the failure for an unexpected status.
    pub fn status_error(&self, what: impl Display) -> Failure {
        let (status, origin) = (self.response.status(), self.url.origin());
        let hint = if self.withheld && matches!(status.as_u16(), 401 | 403) {
            format!("; it is {origin}, and credentials go only to the scheme, host and port that they are for")
        } else {
            String::new()
        };
        let error = PodError::fetch(what, format!("the server answered {status}{hint}"));
        Failure::of_status(error, status.as_u16(), self.header(&header::RETRY_AFTER))
    }

    pub fn header(&self, name: &header::HeaderName) -> Option<&str> {
        self.response.headers().get(name)?.to_str().ok()
    }
}

pub struct Client(Transport);

impl Client {
    pub fn new(ca_certificate: Option<&str>, deadline: Instant) -> Result<Self> {
        Ok(Self(Transport::new(ca_certificate, deadline)?))
    }

    pub fn with_retries<T>(&self, attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
        with_retries(self.0.deadline, attempt)
    }

    /// Sends one GET, or a POST of `body`. `what` stands for the URL in errors.
    fn send(&self, what: &str, url: &Url, headers: &Headers, body: Option<&str>) -> Result<Response<Body>> {
        let start = if body.is_some() { Request::post(url.with_query()) } else { Request::get(url.with_query()) };
        let request = headers.iter().fold(start, |request, (name, value)| request.header(name, value));
        let request = request.body(body.unwrap_or_default().to_owned().into());
        let request = request.map_err(|error| PodError::fetch(what, error))?;
        let response = self.0.block_on(self.0.send(request)).doing(format_args!("fetch {what}"))?;
        Ok(response.map(|body| self.0.reader(body)))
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
            let response = self.send(what, &url, &all, body)?;
            let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let Some(location) = response.headers().get(header::LOCATION).filter(|_| is_redirect) else {
                return Ok(Answer { response, url, withheld: own.is_none() && !credentials.is_empty() });
            };
            let joined = url.join(&percent_encode(location.as_bytes(), CONTROLS).to_string());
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

pub fn basic_authorization(Login { user, password }: &Login) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", password.as_ref().map_or("", Secret::expose))))
}
