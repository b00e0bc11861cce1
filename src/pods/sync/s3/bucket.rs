//! The S3 client: lists and gets the objects of one bucket, addressed by path.

use std::time::Instant;

use http::{Response, StatusCode};
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use ureq::Body;

use super::sigv4::{Request, escape};
use crate::{
    model::source::s3::S3,
    pods::{
        error::{PodError, Result},
        sync::{compression::text_of, web::Client},
    },
};

const MAX_PAGE_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Page {
    #[serde(default)]
    pub contents: Vec<Object>,
    pub is_truncated: bool,
    pub next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Object {
    pub key: String,
    pub e_tag: String,
    pub size: u64,
}

pub struct Bucket<'a> {
    source: &'a S3,
    client: Client,
}

impl<'a> Bucket<'a> {
    pub fn new(source: &'a S3, deadline: Instant) -> Result<Self> {
        Ok(Self { source, client: Client::new(source.ca_certificate.as_deref(), deadline)? })
    }

    /// Returns one page of the objects whose keys start with `prefix`.
    pub fn page(&self, prefix: &str, token: Option<&str>) -> Result<Page> {
        let resume = token.map(|token| format!("continuation-token={}&", escape(token))).unwrap_or_default();
        let response = self.get("", &format!("{resume}list-type=2&prefix={}", escape(prefix)), None)?;
        let text = text_of(response, MAX_PAGE_BYTES).map_err(|error| PodError::fetch(self.name_of(prefix), error))?;
        quick_xml::de::from_str(&text)
            .map_err(|_| PodError::fetch(self.name_of(prefix), "the answer is not a listing; check endpointUrl"))
    }

    /// Starts to download an object. Fails if the object has changed since it was listed.
    pub fn open(&self, object: &Object) -> Result<Response<Body>> {
        self.get(&object.key, "", Some(("if-match".into(), object.e_tag.clone())))
    }

    fn get(&self, key: &str, query: &str, condition: Option<(String, String)>) -> Result<Response<Body>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct ErrorBody {
            code: String,
        }
        let S3 { endpoint, bucket, region, keys, .. } = self.source;
        let (host, time) = (endpoint.authority(), Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string());
        let escaped = key.split('/').map(escape).collect::<Vec<_>>().join("/");
        let path = format!("{}/{bucket}/{escaped}", endpoint.path.trim_end_matches('/'));
        let request = Request { host: &host, path: &path, query, region, time: &time };
        let signed = keys.iter().flat_map(|(access, secret)| request.headers(access, secret));
        let url = format!("{}://{host}{path}{}{query}", endpoint.scheme, if query.is_empty() { "" } else { "?" });
        let response = self.client.send(&self.name_of(key), &url, &signed.chain(condition).collect(), None)?;
        let status = response.status();
        if status == StatusCode::OK {
            return Ok(response);
        }
        let text = text_of(response, MAX_PAGE_BYTES).unwrap_or_default();
        let code =
            quick_xml::de::from_str::<ErrorBody>(&text).map(|error| format!(" ({:?})", error.code)).unwrap_or_default();
        Err(PodError::fetch(self.name_of(key), format!("the server answered {status}{code}")))
    }

    /// Names a key in errors.
    pub fn name_of(&self, key: &str) -> String {
        format!("s3://{}/{}", self.source.bucket, key.escape_debug())
    }
}
